//! The commands that change the whole cluster: `init`, `enable`, `disable` and `store close`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use sguard_setup::hosts::HostOptions;
use sguard_setup::{close, disable, enable, init};
use sguard_types::text::listed;

use crate::Output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum DataKind {
    /// Patient data
    Hipaa,
    /// Controlled unclassified information
    Cui,
    /// Customers' financial data
    Financial,
}

#[derive(clap::Args)]
pub struct InitArguments {
    /// Add a sensitive class for this kind of data
    #[arg(long, ignore_case = true)]
    starter: Option<DataKind>,
    /// The partition for that class [default: the last that shares no node with another]
    #[arg(long, value_name = "NAME", requires = "starter")]
    partition: Option<String>,
    /// The nodes for `sguard shell` and `sguard logs` [default: a node without GPUs that is in no partition]
    #[arg(long, value_name = "NODES", requires = "starter")]
    shell_nodes: Option<String>,
    /// Where to write the policy. An existing file is kept [default: sguard.toml beside slurm.conf]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn init(arguments: &InitArguments, out: &mut Output) -> Result<bool> {
    let text = arguments.starter.map(|kind| match kind {
        DataKind::Hipaa => init::HIPAA,
        DataKind::Cui => init::CUI,
        DataKind::Financial => init::FINANCIAL,
    });
    let [partition, shell_nodes] =
        [&arguments.partition, &arguments.shell_nodes].map(Option::as_deref);
    let done = init::init(text, partition, shell_nodes, arguments.output.as_deref())?;
    let policy = done.policy.display();
    let first = match done.written {
        true => format!("wrote {policy}, in observe mode; edit it, and run `sguard policy check`"),
        false => format!("{policy} exists, and was not changed"),
    };
    out.say(first)?;
    if done.lacks_shell_nodes {
        let effect =
            "so `sguard shell` and `sguard logs` will wait for room on the class's own nodes";
        out.say(format_args!(
            "there is no shell node, {effect}; name one under [shell] in the policy"
        ))?;
    }
    for file in &done.scripts {
        out.say(format_args!("wrote {}, which runs your scripts and sguard's", file.display()))?;
    }
    let last = match done.files.is_empty() {
        true => "Slurm's files have all that sguard needs",
        false => {
            "`sguard enable` will add these lines on each host, replacing lines with the same keys"
        }
    };
    out.say(last)?;
    let shown =
        |it: &init::Additions| format!("\n# {}\n{}", it.file.display(), it.lines.join("\n"));
    out.print(&done, done.files.iter().map(shown))?;
    Ok(true)
}

#[derive(clap::Args)]
pub struct HostArguments {
    /// The hosts that only submit jobs, such as login[1-2]
    #[arg(long, value_name = "HOSTS")]
    login: Option<String>,
    /// Nodes to skip, which must be drained or down. Run this command again before you resume them
    #[arg(long, value_name = "NODES")]
    without: Option<String>,
}

impl HostArguments {
    fn options(&self) -> HostOptions<'_> {
        HostOptions { login: self.login.as_deref(), without: self.without.as_deref() }
    }
}

pub fn enable(hosts: &HostArguments, out: &mut Output) -> Result<bool> {
    let enabled = enable::enable(hosts.options(), &mut |text| out.say(text))?;
    let result = match &enabled.enforced[..] {
        [] => "enabled in observe mode; `sguard audit refusals` shows what would be refused",
        classes => &format!(
            "enabled, and enforcing the {} {}; test it with `sguard doctor --canary`",
            if classes.len() == 1 { "class" } else { "classes" },
            listed(classes)
        ),
    };
    out.print(&enabled, [format!("sguard: {result}")])?;
    Ok(true)
}

#[derive(clap::Args)]
pub struct DisableArguments {
    #[command(flatten)]
    hosts: HostArguments,
    /// Do not ask slurmctld, for example if it will not start. Queued sensitive jobs then run unprotected
    #[arg(long)]
    force: bool,
    /// Only check that sguard is disabled on this host, so that its packages can be removed
    #[arg(long)]
    pub check: bool,
}

pub fn disable(arguments: &DisableArguments, out: &mut Output) -> Result<bool> {
    let DisableArguments { hosts, force, check } = arguments;
    if *check {
        return disable::check_disabled().map(|()| true);
    }
    let hosts = disable::disable(hosts.options(), *force, &mut |text| out.say(text))?;
    let kept = "the policy, the keys and the audit log are kept";
    let result = format!("sguard: disabled, and Slurm's settings are restored; {kept}");
    out.print(&json!({ "hosts": hosts }), [result])?;
    Ok(true)
}

#[derive(clap::Subcommand)]
pub enum StoreCommand {
    /// Move a store to where only root and entitled jobs reach it, on every host. No data is copied
    #[command(after_help = "To choose the location, first set the store's `source` in the policy.")]
    Close {
        /// The store's name in the policy
        store: String,
        #[command(flatten)]
        hosts: HostArguments,
    },
}

pub fn store(command: &StoreCommand, out: &mut Output) -> Result<bool> {
    let StoreCommand::Close { store, hosts } = command;
    let closed = close::close(store, hosts.options())?;
    out.print(&closed, closed.lines().iter().map(|text| format!("sguard: {text}")))?;
    Ok(closed.openings.is_empty())
}

/// `sguard host-steps`, the hidden command that the controller runs on each host through ssh.
pub fn host_steps(out: &mut Output) -> Result<bool> {
    out.line(sguard_setup::run_steps_from(io::stdin().lock())?)?;
    Ok(true)
}
