//! Proves that a canary job's node has wiped after the job, and has signed a receipt for it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sguard_audit::{Action, Outcome, Record};
use sguard_audit_chain::local::enrolled_keys;
use sguard_audit_chain::{Entry, last_record};
use sguard_policy::Class;
use sguard_setup::local::poll;
use sguard_state::paths::CENTRAL_DIR;
use sguard_types::Scratch;
use sguard_types::text::printable;

use super::Canary;
use super::probe::Seen;
use crate::finding::Findings;

impl Canary<'_> {
    pub fn check_wipe(
        &self,
        class: &Class,
        seen: &Seen,
        started: Timestamp,
        found: &mut Findings,
    ) -> Result<()> {
        let Seen { job, host, has_written_scratch, .. } = seen;
        // Slurm reuses job ids, so an old record does not count. The margin allows for clock skew.
        let is_receipt = |it: &Record| {
            it.job == Some(*job)
                && matches!(it.action(), Action::Wipe | Action::End)
                && it.time > started - self.wait
        };
        let dir = Path::new(CENTRAL_DIR).join(host);
        let receipt = poll(self.wait, || last_record(&dir, is_receipt).ok().flatten())
            .with_context(|| format!("{host} has sent no receipt for job {job}"))?;
        let Entry { record, .. } = Entry::signed(&receipt.line, &enrolled_keys()?)
            .context("the job's receipt is not signed with an enrolled key")?;
        let message = printable(&record.message, 500);
        ensure!(record.outcome == Outcome::Success, "the wipe after job {job} failed: {message}");

        let has_wiped = record.action() == Action::Wipe;
        let needs_scratch_wipe = class.protections.scratch > Scratch::Plain;
        ensure!(
            !needs_scratch_wipe || has_wiped && *has_written_scratch,
            "job {job} had no scratch that was wiped"
        );
        match has_wiped {
            true => found.ok(format!("{host} signed a receipt for job {job}: {message}")),
            false => found.warning(
                format!("nothing was wiped: {message}"),
                "give the class encrypted scratch",
            ),
        }
        Ok(())
    }
}
