//! Turns the failure of a site's own check (`[check.NAME]`, such as NHC) into a fault.

use std::io;

use sguard_health::{Finding, Source};
use sguard_policy::{Check, Response, Signal};
use sguard_policy_file::site_command::Ran;

use crate::Monitor;

impl Monitor {
    pub fn check_variables(&self) -> [(&'static str, &str); 1] {
        [("SGUARD_NODE", self.node.name())]
    }

    /// Raises or clears the check's fault. Returns a note with what a failed check has printed.
    pub fn observe_check(&self, name: &str, check: &Check, ran: io::Result<Ran>) -> Option<String> {
        let (verb, response, failure, output) = match ran {
            Ok(ran) => ("check", check.response, ran.failure, ran.output),
            // A check that cannot start is most likely a mistake in the policy, which would drain
            // every node at once. So it only warns.
            Err(error) => ("cannot check", Response::Warn, Some(error.to_string()), String::new()),
        };
        let finding =
            |why| Finding::new(Signal::Check, format!("{verb} {name}"), format!(": {why}"));
        let found = Vec::from_iter(failure.iter().map(|why| Finding { response, ..finding(why) }));
        self.update(|health, now, it| health.observe(Source::Check(name.into()), found, now, it));
        (failure.is_some() && !output.is_empty()).then(|| format!("check {name} printed: {output}"))
    }

    pub fn forget_removed_checks(&self) {
        let config = self.config();
        let names = Vec::from_iter(config.policy.iter().flat_map(|it| it.checks.keys().cloned()));
        self.update(|health, now, _| health.keep_checks(&names, now));
    }
}
