//! `sguard enable`.

use anyhow::Result;
use sguard_setup::enable::{Progress, enable};
use sguard_types::text::{counted, listed};

use super::{HostArguments, say, store};
use crate::Output;

pub fn run(hosts: &HostArguments, out: &mut Output) -> Result<bool> {
    let enabled = enable(hosts.options(), &mut |progress| match progress {
        Progress::Warning(text) => say(out, format_args!("warning: {text}")),
        Progress::HostsReady { hosts, senders } => {
            let (hosts, senders) = (counted(hosts, "host"), counted(senders, "host"));
            let text =
                format!("the policy is on {hosts}; signed audit records arrive from {senders}");
            say(out, text)
        }
        Progress::StoreClosed(closed) => store::print(&closed, out),
    })?;
    let result = match &enabled.enforced[..] {
        [] => "enabled in observe mode; `sguard audit refusals` shows what would be refused",
        classes => &format!(
            "enabled, and enforcing the {} {}; test it with `sguard doctor --canary`",
            if classes.len() == 1 { "class" } else { "classes" },
            listed(classes)
        ),
    };
    say(out, result)?;
    if out.json {
        out.document(&enabled)?;
    }
    Ok(true)
}
