//! `sguard disable`.

use anyhow::Result;
use serde_json::json;
use sguard_setup::disable::{check_disabled, disable};

use super::{HostArguments, say};
use crate::Output;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    hosts: HostArguments,
    /// Do not ask slurmctld, for example if it will not start. Queued sensitive jobs then run unprotected
    #[arg(long)]
    force: bool,
    /// Only check that sguard is disabled on this host, so that its packages can be removed
    #[arg(long)]
    pub check: bool,
}

pub fn run(Arguments { hosts, force, check }: &Arguments, out: &mut Output) -> Result<bool> {
    if *check {
        return check_disabled().map(|()| true);
    }
    let hosts = disable(hosts.options(), *force, |text| say(out, format_args!("warning: {text}")))?;
    let kept = "the policy, the keys and the audit log are kept";
    say(out, format_args!("disabled, and Slurm's settings are restored; {kept}"))?;
    if out.json {
        out.document(&json!({ "hosts": hosts }))?;
    }
    Ok(true)
}
