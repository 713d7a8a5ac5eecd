//! Judges what a canary job was able to do. A job of an ordinary class makes the same attempts,
//! because an attempt that fails for every job proves nothing.

use anyhow::Context;
use sguard_policy::Class;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Egress};

use super::Canary;
use super::probe::Seen;
use crate::finding::Findings;

/// Something that must not be possible.
struct Attempt {
    /// Completes "a job could ...".
    what: String,
    has_succeeded: bool,
    /// Whether it succeeded for the job that should be able to do it.
    is_possible: bool,
}

impl Canary<'_> {
    pub fn check_confinement(
        &self,
        name: &ClassName,
        class: &Class,
        seen: &Seen,
        found: &mut Findings,
    ) {
        let is_ordinary = |it: &Class| {
            !it.sensitive && !it.protections.confine && it.protections.egress == Egress::Any
        };
        let ordinary = (self.classes.iter().find(|(_, class)| is_ordinary(class)))
            .context("the user may use no ordinary class")
            .and_then(|(other, class)| self.run_probe(other, class, name));

        let (Seen { job, host, .. }, mut proven) = (seen, Vec::new());
        for attempt in self.attempts(name, class, seen, ordinary.as_ref().ok()) {
            match attempt {
                Attempt { has_succeeded: true, what, .. } => found.error(
                    format!("job {job} on {host} is NOT safe: a job could {what}"),
                    format!("run `sguard doctor` on {host}"),
                ),
                Attempt { is_possible: true, what, .. } => proven.push(what),
                Attempt { what, .. } => found.warning(
                    format!("not proven that no job could {what}, as the attempt also failed where it should work"),
                    "let the canary's user use its home, each of the class's stores, and an ordinary class",
                ),
            }
        }
        if let Err(cause) = ordinary {
            let remedy = "let the canary's user use an ordinary class";
            found.warning(format!("no ordinary job ran: {cause:#}"), remedy);
        }
        if !proven.is_empty() {
            found.ok(format!("on {host}, these attempts were blocked: {}", listed(proven)));
        }
    }

    fn attempts(
        &self,
        name: &ClassName,
        class: &Class,
        seen: &Seen,
        ordinary: Option<&Seen>,
    ) -> Vec<Attempt> {
        let mut all = Vec::new();
        let mut add = |what: &str, has_succeeded, is_possible| {
            all.push(Attempt { what: what.into(), has_succeeded, is_possible });
        };
        if seen.class.as_deref() != Some(name.as_str()) {
            add("run without its class", true, true);
        }
        if class.protections.confine {
            let is_possible = ordinary.is_some_and(|it| it.has_written_home);
            add("write to its home", seen.has_written_home, is_possible);
        }
        let port = self.listener.local_addr().map_or(0, |it| it.port());
        if let Egress::Only(allowed) = &class.protections.egress
            && !allowed.iter().any(|it| it.covers(seen.controller, port))
        {
            let is_possible = ordinary.is_some_and(|it| it.has_connected);
            add("connect to the controller", seen.has_connected, is_possible);
        }
        // Here the roles are reversed: the sensitive job should succeed, and the ordinary one fail.
        for (at, (store, _)) in self.stores_of(name).enumerate() {
            let identity = |seen: &Seen| seen.stores.get(at).copied().flatten();
            let is_possible = identity(seen).is_some() && ordinary.is_some();
            let has_succeeded = is_possible && ordinary.and_then(identity) == identity(seen);
            add(
                &format!("see store {} from another class", quoted(store)),
                has_succeeded,
                is_possible,
            );
        }
        all
    }
}
