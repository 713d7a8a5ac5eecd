//! Man pages and shell completions, from the same texts as `--help`.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

pub fn write(command: clap::Command, share: &Path) -> Result<bool> {
    let dir = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(command.clone().disable_help_subcommand(true), dir("man/man1")?)?;
    // The completion generators would also list the hidden commands.
    let shown = Vec::from_iter(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    let mut command = clap::Command::new("sguard").args(command.get_arguments()).subcommands(shown);
    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "sguard"),
        (Shell::Zsh, "zsh/site-functions", "_sguard"),
        (Shell::Fish, "fish/vendor_completions.d", "sguard.fish"),
    ] {
        let mut file = File::create(dir(folder)?.join(name))?;
        clap_complete::generate(shell, &mut command, "sguard", &mut file);
    }
    Ok(true)
}
