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
use sguard_state::paths::CENTRAL_DIR;
use sguard_sys::thread::poll;
use sguard_types::text::{listed, printable, quoted};
use sguard_types::{ClassName, Egress, SHELL_PARTITION, Scratch, Waivable};

use super::Canary;
use super::launch::{SLURM_LIMITS, error_in};
use super::probe::Seen;
use crate::{Finding, Findings};

impl Canary<'_> {
    pub fn prove(&self, name: &ClassName, class: &Class) -> Vec<Finding> {
        let [mut refusal, mut confinement, mut wipe] =
            ["canary-refusal", "canary-confinement", "canary-wipe"].map(Findings::for_check);
        let remedy = "run `sguard doctor` on the class's nodes, and see `sinfo -R`";
        let refused = self.refusal(name, class, &mut refusal);
        refusal.require(refused, remedy);
        let started = Timestamp::now();
        if let Some(seen) = confinement.require(self.run_probe(name, class, name), remedy) {
            self.confinement(name, class, &seen, &mut confinement);
            let wiped = self.wipe(class, &seen, started, &mut wipe);
            wipe.require(wiped, remedy);
        }
        let all = [refusal, confinement, wipe].into_iter().flat_map(|found| found.all);
        all.map(|it| Finding { message: format!("class \"{name}\": {}", it.message), ..it })
            .collect()
    }

    /// sguard has to refuse a job on a partition that its class may not use.
    fn refusal(&self, name: &ClassName, class: &Class, found: &mut Findings) -> Result<()> {
        let uid = self.user.uid.as_raw();
        if let Some(permit) = grants::active_permit_here(uid, name, Waivable::Partitions) {
            let cause = format!("{} opens every partition to the canary", permit.title());
            found.not_checked(cause, "run the canary again when that has ended");
            return Ok(());
        }
        let mut partitions = self.site.conf.partitions.keys().map(String::as_str);
        let forbidden = partitions.find(|&it| it != SHELL_PARTITION && !class.has_partition(it));
        // If the class may use every partition, one that does not exist is refused too.
        let forbidden = forbidden.unwrap_or("sguard-canary");
        let mut sbatch = self.slurm_command("bin/sbatch", name, class);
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
            let (stderr, cause) = (String::from_utf8_lossy(&output.stderr), error_in(&output));
            let is_refused = stderr.contains("may not run on partition");
            ensure!(is_refused, "sbatch failed for another reason than the partition: {cause}");
            found.ok(format!("a job on partition {} was refused", quoted(forbidden)));
        }
        Ok(())
    }

    /// A job of an ordinary class makes the same attempts as the sensitive one, because an attempt
    /// that fails for every job proves nothing.
    fn confinement(&self, name: &ClassName, class: &Class, seen: &Seen, found: &mut Findings) {
        let Seen { job, host, .. } = seen;
        let is_ordinary = |it: &Class| {
            !it.sensitive && !it.protections.confine && it.protections.egress == Egress::Any
        };
        let ordinary_job = (self.classes.iter().find(|(_, class)| is_ordinary(class)))
            .context("the user may use no ordinary class")
            .and_then(|(other, class)| self.run_probe(other, class, name));
        let (ordinary, mut blocked) = (ordinary_job.as_ref().ok(), Vec::new());
        // `is_possible`: the attempt has succeeded for the job that should be able to make it.
        let mut judge = |what: &str, has_leaked, is_possible| {
            if has_leaked {
                let message = format!("job {job} on {host} is NOT safe: a job could {what}");
                found.error(message, format!("run `sguard doctor` on {host}"));
            } else if is_possible {
                blocked.push(what.to_owned());
            } else {
                found.warning(
                    format!("not proven that no job could {what}, as the attempt also failed where it should work"),
                    "let the canary's user use its home, each of the class's stores, and an ordinary class",
                );
            }
        };
        if seen.class.as_deref() != Some(name.as_str()) {
            judge("run without its class", true, true);
        }
        if class.protections.confine {
            let is_possible = ordinary.is_some_and(|it| it.has_written_home);
            judge("write to its home", seen.has_written_home, is_possible);
        }
        let port = self.listener.local_addr().map_or(0, |it| it.port());
        if let Egress::Only(allowed) = &class.protections.egress
            && !allowed.iter().any(|it| it.covers(seen.controller, port))
        {
            let is_possible = ordinary.is_some_and(|it| it.has_connected);
            judge("connect to the controller", seen.has_connected, is_possible);
        }
        // For a store, the sensitive job should succeed and the ordinary one should fail.
        for (at, (store, _)) in self.stores_of(name).enumerate() {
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
    fn wipe(
        &self,
        class: &Class,
        seen: &Seen,
        since: Timestamp,
        found: &mut Findings,
    ) -> Result<()> {
        let Seen { job, host, has_written_scratch, .. } = seen;
        // Slurm reuses job ids, so an old record does not count. The margin allows for clock skew.
        let is_receipt = |it: &Record| {
            it.job == Some(*job)
                && matches!(it.action(), Action::Wipe | Action::End)
                && it.time > since - self.wait
        };
        let dir = Path::new(CENTRAL_DIR).join(host);
        let receipt = poll(self.wait, || last_record(&dir, is_receipt).ok().flatten())
            .with_context(|| format!("{host} has sent no receipt for job {job}"))?;
        let Entry { record, .. } = Entry::signed(&receipt.line, &enrolled_keys()?)
            .context("the job's receipt is not signed with an enrolled key")?;
        let message = printable(&record.message, 500);
        ensure!(record.outcome == Outcome::Success, "the wipe after job {job} failed: {message}");

        let has_wiped = record.action() == Action::Wipe;
        if class.protections.scratch > Scratch::Plain {
            ensure!(has_wiped && *has_written_scratch, "job {job} had no scratch that was wiped");
        }
        if has_wiped {
            found.ok(format!("{host} signed a receipt for job {job}: {message}"));
        } else {
            let remedy = "give the class encrypted scratch";
            found.warning(format!("nothing was wiped: {message}"), remedy);
        }
        Ok(())
    }
}
