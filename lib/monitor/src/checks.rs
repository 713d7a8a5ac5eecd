//! Runs a check of the site's own, such as NHC.

use sguard_health::{Finding, Source};
use sguard_policy::{Check, Response, Signal};
use sguard_policy_file::site_command::{Ran, Runner};

use crate::{Watch, seconds};

/// Gives what it printed, if it failed.
pub fn run(watch: &Watch, name: &str, check: &Check, runner: &mut Runner) -> Option<String> {
    let variables = [("SGUARD_NODE", watch.node.name())];
    let finding = |name, why, response| {
        let mut finding = Finding::new(Signal::Check, name, format!(": {why}"));
        finding.response = response;
        finding
    };
    let (finding, output) =
        match runner.run(&check.command, &variables, seconds(check.timeout_seconds)) {
            Ok(Ran { failure: None, .. }) => (None, None),
            Ok(Ran { failure: Some(why), output }) => {
                (Some(finding(format!("check {name}"), why, check.response)), Some(output))
            }
            // A slip in the policy says nothing about the node, and would be on all of them.
            Err(error) => (
                Some(finding(format!("cannot check {name}"), error.to_string(), Response::Warn)),
                None,
            ),
        };
    let source = Source::Check(name.into());
    watch.update(|ledger, now, it| ledger.observe(source, Vec::from_iter(finding), now, it));
    output.filter(|output| !output.is_empty())
}

/// Ends the faults of those that the policy no longer has.
pub fn forget_removed(watch: &Watch) {
    let site = watch.site();
    let names = Vec::from_iter(site.policy.iter().flat_map(|it| it.checks.keys().cloned()));
    watch.update(|ledger, now, _| ledger.keep_checks(&names, now));
}
