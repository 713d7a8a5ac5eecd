//! Proves the three protections of one sensitive class: refusal, confinement and the wipe.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sguard_access::grants;
use sguard_audit::{Action, Outcome, Record};
use sguard_audit_chain::local::enrolled_keys;
use sguard_audit_chain::{Entry, last_record};
use sguard_policy::Class;
use sguard_setup::local::poll_with_backoff;
use sguard_state::paths::CENTRAL_DIR;
use sguard_types::text::{listed, printable, quoted};
use sguard_types::{ClassName, Egress, Scratch, Waivable};

use super::Canary;
use super::launch::{SLURM_LIMITS, error_in};
use super::probe::Seen;
use crate::{Finding, Findings};

pub struct Proof<'c> {
    pub canary: &'c Canary<'c>,
    pub name: &'c ClassName,
    pub class: &'c Class,
}

impl Proof<'_> {
    pub fn run(&self) -> Vec<Finding> {
        let Self { canary, name, class } = *self;
        let [mut refusal, mut confinement, mut wipe] =
            ["canary-refusal", "canary-confinement", "canary-wipe"].map(Findings::for_check);
        let report = |found: &mut Findings, cause: anyhow::Error| {
            let remedy = "run `sguard doctor` on the class's nodes, and see `sinfo -R`";
            found.error(format!("{cause:#}"), remedy);
        };
        if let Err(cause) = self.refusal(&mut refusal) {
            report(&mut refusal, cause);
        }
        let started = Timestamp::now();
        match canary.run_probe(name, class, name) {
            Err(cause) => report(&mut confinement, cause),
            Ok(seen) => {
                self.confinement(&seen, &mut confinement);
                if let Err(cause) = self.wipe(&seen, started, &mut wipe) {
                    report(&mut wipe, cause);
                }
            }
        }
        let all = [refusal, confinement, wipe].into_iter().flat_map(|found| found.all);
        all.map(|it| Finding { message: format!("class \"{name}\": {}", it.message), ..it })
            .collect()
    }

    /// sguard has to refuse a job on a partition that its class may not use.
    fn refusal(&self, found: &mut Findings) -> Result<()> {
        let Self { canary, name, class } = *self;
        let uid = canary.user.uid.as_raw();
        if let Some(permit) = grants::active_permit_here(uid, name, Waivable::Partitions) {
            let cause = format!("{} opens every partition to the canary", permit.title());
            found.not_checked(cause, "run the canary again when that has ended");
            return Ok(());
        }
        let mut partitions = canary.site.conf.partitions().keys().map(String::as_str);
        let forbidden = partitions.find(|&it| class.partitions.iter().all(|own| own != it));
        // If the class may use every partition, one that does not exist is refused too.
        let forbidden = forbidden.unwrap_or("sguard-canary");
        let mut sbatch = canary.slurm_command("bin/sbatch", name, class);
        sbatch.args(["--hold", "--parsable", "--output=/dev/null", "--wrap=true"]);
        let output = SLURM_LIMITS.output(sbatch.args(["--partition", forbidden]))?;
        if output.status.success() {
            let printed = String::from_utf8_lossy(&output.stdout);
            let job = printed.trim().split(';').next().unwrap_or_default();
            let mut scancel = Command::new(sguard_slurm_config::program("bin/scancel"));
            SLURM_LIMITS.output(scancel.arg(job).stdin(Stdio::null()))?;
            let message = format!("a job on partition {} was NOT refused", quoted(forbidden));
            found.error(message, "run `sguard enable`, and restart slurmctld");
        } else {
            ensure!(
                String::from_utf8_lossy(&output.stderr).contains("may not run on partition"),
                "sbatch failed for another reason than the partition: {}",
                error_in(&output)
            );
            found.ok(format!("a job on partition {} was refused", quoted(forbidden)));
        }
        Ok(())
    }

    /// A job of an ordinary class makes the same attempts as the sensitive one, because an attempt
    /// that fails for every job proves nothing.
    fn confinement(&self, seen @ Seen { job, host, .. }: &Seen, found: &mut Findings) {
        let Self { canary, name, class } = *self;
        let is_ordinary = |it: &Class| {
            !it.sensitive && !it.protections.confine && it.protections.egress == Egress::Any
        };
        let ordinary_job = (canary.classes.iter().find(|(_, class)| is_ordinary(class)))
            .context("the user may use no ordinary class")
            .and_then(|(other, class)| canary.run_probe(other, class, name));
        let (ordinary, mut blocked) = (ordinary_job.as_ref().ok(), Vec::new());
        // `is_possible`: the attempt has succeeded for the job that should be able to make it.
        let mut judge = |what: &str, has_leaked, is_possible| {
            match (has_leaked, is_possible) {
            (true, _) => found.error(
                format!("job {job} on {host} is NOT safe: a job could {what}"),
                format!("run `sguard doctor` on {host}"),
            ),
            (false, true) => blocked.push(what.to_owned()),
            (false, false) => found.warning(
                format!("not proven that no job could {what}, as the attempt also failed where it should work"),
                "let the canary's user use its home, each of the class's stores, and an ordinary class",
            ),
        }
        };
        if seen.class.as_deref() != Some(name.as_str()) {
            judge("run without its class", true, true);
        }
        if class.protections.confine {
            let is_possible = ordinary.is_some_and(|it| it.has_written_home);
            judge("write to its home", seen.has_written_home, is_possible);
        }
        let port = canary.listener.local_addr().map_or(0, |it| it.port());
        if let Egress::Only(allowed) = &class.protections.egress
            && !allowed.iter().any(|it| it.covers(seen.controller, port))
        {
            let is_possible = ordinary.is_some_and(|it| it.has_connected);
            judge("connect to the controller", seen.has_connected, is_possible);
        }
        // For a store, the sensitive job should succeed and the ordinary one should fail.
        for (at, (store, _)) in canary.stores_of(name).enumerate() {
            let identity = |seen: &Seen| seen.stores.get(at).copied().flatten();
            let is_possible = identity(seen).is_some() && ordinary.is_some();
            let what = format!("see store {} from another class", quoted(store));
            judge(&what, is_possible && ordinary.and_then(identity) == identity(seen), is_possible);
        }
        if let Err(cause) = ordinary_job {
            let remedy = "let the canary's user use an ordinary class";
            found.warning(format!("no ordinary job ran: {cause:#}"), remedy);
        }
        if !blocked.is_empty() {
            found.ok(format!("on {host}, these attempts were blocked: {}", listed(blocked)));
        }
    }

    /// The job's node has to wipe after the job, and sign a receipt for that.
    fn wipe(&self, seen: &Seen, started: Timestamp, found: &mut Findings) -> Result<()> {
        let Seen { job, host, has_written_scratch, .. } = seen;
        // Slurm reuses job ids, so an old record does not count. The margin allows for clock skew.
        let is_receipt = |it: &Record| {
            it.job == Some(*job)
                && matches!(it.action(), Action::Wipe | Action::End)
                && it.time > started - self.canary.wait
        };
        let dir = Path::new(CENTRAL_DIR).join(host);
        let receipt =
            poll_with_backoff(self.canary.wait, || last_record(&dir, is_receipt).ok().flatten())
                .with_context(|| format!("{host} has sent no receipt for job {job}"))?;
        let Entry { record, .. } = Entry::signed(&receipt.line, &enrolled_keys()?)
            .context("the job's receipt is not signed with an enrolled key")?;
        let message = printable(&record.message, 500);
        ensure!(record.outcome == Outcome::Success, "the wipe after job {job} failed: {message}");

        let has_wiped = record.action() == Action::Wipe;
        let needs_scratch_wipe = self.class.protections.scratch > Scratch::Plain;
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
