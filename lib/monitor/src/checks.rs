//! Turns the result of a site's own check (`[check.NAME]`, such as NHC) into a fault.

use std::io;

use sguard_health::{Finding, Source};
use sguard_policy::{Check, Response, Signal};
use sguard_policy_file::site_command::Ran;

use crate::Monitor;

/// The environment variables that a check gets.
pub fn variables(monitor: &Monitor) -> [(&'static str, &str); 1] {
    [("SGUARD_NODE", monitor.node.name())]
}

/// Raises or clears the check's fault after one run. Returns what the check printed, if it failed.
pub fn observe(
    monitor: &Monitor,
    name: &str,
    check: &Check,
    ran: io::Result<Ran>,
) -> Option<String> {
    let finding = |name, why, response| {
        let mut finding = Finding::new(Signal::Check, name, format!(": {why}"));
        finding.response = response;
        finding
    };
    let (finding, output) = match ran {
        Ok(Ran { failure: None, .. }) => (None, None),
        Ok(Ran { failure: Some(why), output }) => {
            (Some(finding(format!("check {name}"), why, check.response)), Some(output))
        }
        // A check that cannot start is most likely a mistake in the policy, which would drain
        // every node at once. So it only warns.
        Err(error) => {
            (Some(finding(format!("cannot check {name}"), error.to_string(), Response::Warn)), None)
        }
    };
    let source = Source::Check(name.into());
    monitor.update(|health, now, it| health.observe(source, Vec::from_iter(finding), now, it));
    output.filter(|output| !output.is_empty())
}

/// Clears the faults of checks that have been removed from the policy.
pub fn forget_removed(monitor: &Monitor) {
    let config = monitor.config();
    let names = Vec::from_iter(config.policy.iter().flat_map(|it| it.checks.keys().cloned()));
    monitor.update(|health, now, _| health.keep_checks(&names, now));
}
