//! Enrolls the keys with which the hosts sign their audit records.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use sguard_audit_chain::Keys;
use sguard_state::paths;

use super::copy_of;
use crate::hosts::{Hosts, Outputs, without_domain};
use crate::step::Role::Controller;
use crate::step::Step;

/// Returns the names that the hosts have in the audit log.
pub fn enroll<'o>(hosts: &Hosts, printed_keys: &'o Outputs) -> Result<BTreeSet<&'o str>> {
    let mut senders = BTreeSet::new();
    for (sender, text) in printed_keys {
        let keys = Keys::parse(text).map_err(|cause| anyhow!("the keys of {sender}: {cause}"))?;
        for claimed in keys.hosts() {
            // A host may have another name in the log than in Slurm, but not another host's.
            let is_claimed = |name: &str| without_domain(name).eq_ignore_ascii_case(claimed);
            if !is_claimed(sender) && hosts.all.iter().any(|other| is_claimed(&other.name)) {
                bail!("{sender} has sent a key in the name of {claimed}");
            }
        }
        senders.extend(text.split_whitespace().nth(1));
    }
    let all = String::from_iter(printed_keys.iter().map(|(_, text)| text.as_str()));
    let file = paths::enrolled_keys();
    sguard_audit_chain::local::enroll(&Keys::parse(&all)?, &file)?;
    // A backup controller needs the keys to verify its own copy of the log.
    hosts.run(hosts.with_role(Controller), &[Step::Write(copy_of(&file, &file, 0o644)?)])?;
    Ok(senders)
}
