//! The commands that change the whole cluster: `init`, `enable`, `disable` and `store close`.

pub mod disable;
pub mod enable;
pub mod init;
pub mod store;

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use sguard_setup::HostOptions;

use crate::Output;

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

/// Prints at once, as these commands can run for minutes. With --json it prints nothing.
fn say(out: &mut Output, text: impl Display) -> io::Result<()> {
    if !out.json {
        out.line(format_args!("sguard: {text}"))?;
    }
    out.to.flush()
}

/// `sguard host-steps`, the hidden command that the controller runs on each host through ssh.
pub fn host_steps(out: &mut Output) -> Result<bool> {
    out.line(sguard_setup::run_steps_from(io::stdin().lock())?)?;
    Ok(true)
}
