//! `sguard doctor --canary` submits real jobs, to prove that refusal, confinement and the wipe work.

mod launch;
pub mod probe;

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nix::unistd::User;
use sguard_access::grants;
use sguard_access::people::People;
use sguard_audit::{Action, Outcome, Record};
use sguard_audit_chain::local::enrolled_keys;
use sguard_audit_chain::{Entry, last_record};
use sguard_policy::{Class, Owner, Policy};
use sguard_setup::local::is_root;
use sguard_state::paths::CENTRAL_DIR;
use sguard_sys::thread::poll;
use sguard_types::text::{listed, printable, quoted};
use sguard_types::{ClassName, Egress, Scratch, Waivable};

use self::launch::{SLURM_LIMITS, error_in};
use self::probe::Seen;
use crate::{Finding, Findings, Site};

#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The owner of the jobs, in place of `user` under `[canary]` in the policy.
    pub user: Option<&'a str>,
    /// How long each job may wait for a node, and then for its wipe receipt.
    pub wait: Duration,
}

struct Canary<'s> {
    site: &'s Site,
    policy: &'s Policy,
    user: User,
    /// The classes that the user may use.
    classes: Vec<(&'s ClassName, &'s Class)>,
    /// The jobs try to connect to this port on the controller.
    listener: TcpListener,
    wait: Duration,
}

pub(crate) fn run(site: &Site, options: Options) -> Vec<Finding> {
    let mut found = Findings::for_check("canary");
    let remedy = "fix the cause; until then nothing is proven";
    let Some(canary) = found.require(Canary::new(site, options), remedy) else { return found.all };
    let sensitive = canary.policy.classes.iter().filter(|(_, class)| class.is_inherited());
    let (usable, barred): (Vec<_>, Vec<_>) =
        sensitive.partition(|(name, _)| canary.classes.iter().any(|it| it.0 == *name));
    if !barred.is_empty() {
        let (classes, user) = (listed(barred.iter().map(|it| it.0)), &canary.user.name);
        let message = format!("class {classes} is not proven, as {user} may not use it");
        found.warning(message, format!("make {user} a member of the class"));
    }
    found.all.extend(usable.into_iter().flat_map(|(name, class)| canary.prove(name, class)));
    found.all
}

impl<'s> Canary<'s> {
    fn new(site: &'s Site, options: Options) -> Result<Self> {
        ensure!(site.is_controller && is_root(), "the canary needs root on the controller");
        let policy = site.policy.as_ref().ok().context("the canary needs a valid policy")?;
        let name = (options.user.or(policy.canary.user.as_deref()))
            .context("no user is named for the canary; set `user` under [canary] in the policy")?;
        let user =
            User::from_name(name)?.with_context(|| format!("there is no user {}", quoted(name)))?;
        ensure!(!user.uid.is_root(), "the canary must be an ordinary user");
        let groups = People::new(policy)?.with_uid(user.uid.as_raw())?.groups.clone();
        let owner = Owner::Known { name: Some(name), groups: &groups };
        let classes = Vec::from_iter(policy.classes.iter().filter(|(_, it)| it.admits(owner)));
        ensure!(
            classes.iter().any(|(_, class)| class.is_inherited()),
            "{name} may use no sensitive class that is enforced; set mode = \"enforce\", and make {name} a member"
        );
        // A port below 1024, because a job may reach srun's ports, which are above.
        let listener = (900..1024)
            .find_map(|port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok())
            .context("no port from 900 to 1023 is free")?;
        Ok(Self { site, policy, user, classes, listener, wait: options.wait })
    }

    /// Proves the three protections of one sensitive class.
    fn prove(&self, name: &ClassName, class: &Class) -> Vec<Finding> {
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
        let forbidden = partitions.find(|&it| class.partitions.iter().all(|own| own != it));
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
        let needs_scratch_wipe = class.protections.scratch > Scratch::Plain;
        ensure!(
            !needs_scratch_wipe || has_wiped && *has_written_scratch,
            "job {job} had no scratch that was wiped"
        );
        if has_wiped {
            found.ok(format!("{host} signed a receipt for job {job}: {message}"));
        } else {
            let remedy = "give the class encrypted scratch";
            found.warning(format!("nothing was wiped: {message}"), remedy);
        }
        Ok(())
    }
}
