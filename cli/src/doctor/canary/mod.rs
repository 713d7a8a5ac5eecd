//! `sguard doctor --canary`: real jobs, which prove that refusal, confinement and the wipe work.
//! An ordinary job makes the same tries, so that a try which could never succeed proves nothing.

mod launch;
pub mod probe;

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use nix::unistd::{User, geteuid};
use sguard_access::grants;
use sguard_access::people::People;
use sguard_audit::{Action, Outcome};
use sguard_audit_chain::local::enrolled_keys;
use sguard_audit_chain::{Entry, last_record};
use sguard_policy::{Class, Owner, Policy, Store};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths::CENTRAL_DIR;
use sguard_sys::tool::Limits;
use sguard_types::text::{listed, printable, quoted};
use sguard_types::{ClassName, Console, Egress, Scratch, Waivable};

use self::probe::Seen;
use super::{Finding, Row, Site, error, fine, warning};

/// The stores of a class that it looks into.
const MOST_STORES: usize = 20;
/// For a command of Slurm's, beyond the wait for a node. A canary job may take two minutes.
const PATIENCE_SECONDS: u64 = 600;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// On the controller: also prove refusal, confinement and the wipe with real jobs
    #[arg(long)]
    pub canary: bool,
    /// Whose jobs they are [default: `user` under [canary] in the policy]
    #[arg(long, value_name = "USER", env = "SGUARD_CANARY_USER")]
    canary_user: Option<String>,
    /// How long each may wait for a node, and then for its receipt
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = crate::health::release::duration)]
    canary_wait: Duration,
}

struct Canary<'s> {
    site: &'s Site,
    policy: &'s Policy,
    user: User,
    /// Those that it may use.
    classes: Vec<(&'s ClassName, &'s Class)>,
    listener: TcpListener,
    wait: Duration,
}

pub(super) fn rows(site: &Site, arguments: &Arguments) -> Vec<Row> {
    let canary = match Canary::new(site, arguments) {
        Ok(canary) => canary,
        Err(cause) => {
            return vec![Row {
                check: "canary",
                finding: error(format!("{cause:#}"), "mend that; until then nothing is proven"),
            }];
        }
    };
    let sensitive =
        canary.policy.classes.iter().filter(|(_, class)| class.is_inherited()).map(|it| it.0);
    let closed =
        Vec::from_iter(sensitive.filter(|&name| canary.classes.iter().all(|it| it.0 != name)));
    let mut rows = Vec::from_iter((!closed.is_empty()).then(|| {
        let message = format!(
            "class {} is not proven, as {} may not use it",
            listed(closed),
            canary.user.name
        );
        Row { check: "canary", finding: warning(message, "make the canary a member") }
    }));
    for &(name, class) in canary.classes.iter().filter(|(_, class)| class.is_inherited()) {
        let mut add = |check, finding: Finding| {
            rows.push(Row {
                check,
                finding: Finding {
                    message: format!("class \"{name}\": {}", finding.message),
                    ..finding
                },
            });
        };
        let failed = |cause: anyhow::Error| {
            error(format!("{cause:#}"), "run `sguard doctor` on its nodes, and see `sinfo -R`")
        };
        add("canary-refusal", canary.refusal(name, class).unwrap_or_else(failed));
        let started = Timestamp::now();
        match canary.probe(name, class, name) {
            Err(cause) => add("canary-confinement", failed(cause)),
            Ok(seen) => {
                canary
                    .confinement(name, class, &seen)
                    .into_iter()
                    .for_each(|it| add("canary-confinement", it));
                add("canary-wipe", canary.wipe(class, &seen, started).unwrap_or_else(failed));
            }
        }
    }
    rows
}

impl<'s> Canary<'s> {
    fn new(site: &'s Site, arguments: &Arguments) -> Result<Self> {
        ensure!(
            site.is_controller && geteuid().is_root(),
            "the canary needs root on the controller"
        );
        let policy = site.policy.as_ref().ok().context("the canary needs a valid policy")?;
        let name = arguments.canary_user.as_ref().or(policy.canary.user.as_ref());
        let name = name
            .context("no user is named for the canary; set `user` under [canary] in the policy")?;
        let user =
            User::from_name(name)?.with_context(|| format!("there is no user {}", quoted(name)))?;
        ensure!(!user.uid.is_root(), "the canary must be an ordinary user");
        let groups = People::new(policy)?.with_uid(user.uid.as_raw())?.groups.clone();
        let owner = Owner::Known { name: Some(name), groups: &groups };
        let classes =
            Vec::from_iter(policy.classes.iter().filter(|(_, class)| class.admits(owner)));
        ensure!(
            classes.iter().any(|(_, class)| class.is_inherited()),
            "{name} may use no sensitive class that is enforced; set mode = \"enforce\", and make {name} a member"
        );
        // Below srun's ports, which a job may reach.
        let listener =
            (900..1024).find_map(|port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok());
        let listener = listener.context("no port from 900 to 1023 is free")?;
        Ok(Self { site, policy, user, classes, listener, wait: arguments.canary_wait })
    }

    /// A command of Slurm's for a job of this class, as the user.
    fn command(&self, program: &str, name: &ClassName, class: &Class) -> Command {
        let mut command = Command::new(sguard_slurm_config::program(program));
        command
            .uid(self.user.uid.as_raw())
            .gid(self.user.gid.as_raw())
            .current_dir("/")
            .stdin(Stdio::null());
        command.env_clear().env("SLURM_CONF", SlurmConf::locate()).env("HOME", &self.user.dir);
        command.args([
            &format!("--data-class={name}"),
            "--job-name=sguard-canary",
            "--time=2",
            "--nodes=1",
            "--ntasks=1",
        ]);
        command.args(
            class
                .accounts
                .first()
                .filter(|_| class.require_account)
                .map(|it| format!("--account={it}")),
        );
        command
    }

    fn refusal(&self, name: &ClassName, class: &Class) -> Result<Finding> {
        let uid = self.user.uid.as_raw();
        if let Some(permit) = grants::active_permit_here(uid, name, Waivable::Partitions) {
            return Ok(warning(
                format!("not tried: {} opens every partition to the canary", permit.title()),
                "try again when that has ended",
            ));
        }
        let mut partitions = self.site.conf.partitions().keys().map(String::as_str);
        let closed = partitions
            .find(|&it| class.partitions.iter().all(|own| own != it))
            .unwrap_or("sguard-canary");
        let mut sbatch = self.command("bin/sbatch", name, class);
        sbatch.args([
            "--hold",
            "--parsable",
            "--output=/dev/null",
            "--wrap=true",
            "--partition",
            closed,
        ]);
        let tried = Limits::seconds(PATIENCE_SECONDS).output(&mut sbatch)?;
        if tried.status.success() {
            let job = String::from_utf8_lossy(&tried.stdout);
            let mut scancel = Command::new(sguard_slurm_config::program("bin/scancel"));
            scancel.arg(job.trim().split(';').next().unwrap_or_default()).stdin(Stdio::null());
            Limits::seconds(PATIENCE_SECONDS).output(&mut scancel)?;
            return Ok(error(
                format!("a job on partition {} was NOT refused", quoted(closed)),
                "run `sguard enable`, and restart slurmctld",
            ));
        }
        let is_ours = String::from_utf8_lossy(&tried.stderr).contains("may not run on partition");
        ensure!(is_ours, "sbatch failed, and not by the class's rule: {}", complaint(&tried));
        Ok(fine(format!("a job on partition {} was refused", quoted(closed))))
    }

    fn stores_of(&self, name: &ClassName) -> impl Iterator<Item = (&String, &Path)> {
        let own = self.policy.stores.iter().filter(move |(_, store)| store.class == *name);
        own.take(MOST_STORES).map(|(name, store)| (name, store.path.as_path()))
    }

    /// Runs a job of class `name`, which looks for the stores of class `target`.
    fn probe(&self, name: &ClassName, class: &Class, target: &ClassName) -> Result<Seen> {
        let partition = self
            .site
            .layout
            .as_ref()
            .and_then(|layout| layout.partitions.get(class.partitions.first()?));
        let has_gpu = class.protections.gpu_wipe
            && class.max_gpus != Some(0)
            && partition.is_some_and(|it| it.fewest_gpus > 0);
        let command = |program| {
            let mut command = self.command(program, name, class);
            command.args(has_gpu.then_some("--gres=gpu:1"));
            command
        };
        let port = self.listener.local_addr()?.port().to_string();
        let mut probe = vec![env::current_exe()?.into(), "canary-probe".into(), port.into()];
        probe.extend(self.stores_of(target).map(|(_, path)| path.into()));
        let ran = if class.protections.console == Console::None {
            let is_common = |it: &&Store| it.class == *name && !it.members.is_limited();
            let store = self.policy.stores.values().find(is_common);
            let store =
                store.context("a class with no console needs a store for the canary's answer")?;
            launch::as_batch_job(command("bin/sbatch"), &probe, store, self.wait)?
        } else {
            launch::on_terminal(command("bin/srun"), &probe, self.wait)?
        };
        let mut lines = ran.stdout.split(|&byte| byte == b'\n');
        lines
            .find_map(|line| serde_json::from_slice(line).ok())
            .with_context(|| format!("its job did not run: {}", complaint(&ran)))
    }

    fn confinement(&self, name: &ClassName, class: &Class, seen: &Seen) -> Vec<Finding> {
        let is_control = |it: &Class| {
            !it.protections.confine && it.protections.egress == Egress::Any && !it.sensitive
        };
        let control = self
            .classes
            .iter()
            .find(|(_, class)| is_control(class))
            .context("the user may use no ordinary class");
        let control = control.and_then(|(other, class)| self.probe(other, class, name));
        let (mut proven, mut findings, port) =
            (Vec::new(), Vec::new(), self.listener.local_addr().map_or(0, |it| it.port()));
        let mut judge = |what: String, has_leaked: bool, could: bool| match (has_leaked, could) {
            (true, _) => findings.push(error(
                format!("job {} on {} is NOT safe: one could {what}", seen.job, seen.host),
                "run `sguard doctor` there",
            )),
            (_, true) => proven.push(what),
            _ => findings.push(warning(
                format!(
                    "not proven that no job could {what}, as nothing showed the try to be possible"
                ),
                "let the canary use each store, its home and an ordinary class",
            )),
        };
        let ordinary = control.as_ref().ok();
        if seen.class.as_deref() != Some(name.as_str()) {
            judge("run without its class".into(), true, true);
        }
        if class.protections.confine {
            judge(
                "write to its home".into(),
                seen.has_written_home,
                ordinary.is_some_and(|it| it.has_written_home),
            );
        }
        if matches!(&class.protections.egress, Egress::Only(allowed) if allowed.iter().all(|it| !it.covers(seen.called, port)))
        {
            judge(
                "connect to the controller".into(),
                seen.has_connected,
                ordinary.is_some_and(|it| it.has_connected),
            );
        }
        for (at, (store, _)) in self.stores_of(name).enumerate() {
            let identity = |seen: &Seen| seen.stores.get(at).copied().flatten();
            let could = identity(seen).is_some() && ordinary.is_some();
            judge(
                format!("see store {} from another class", quoted(store)),
                could && ordinary.and_then(identity) == identity(seen),
                could,
            );
        }
        findings.extend(control.err().map(|cause| {
            warning(
                format!("no ordinary job ran: {cause:#}"),
                "let the canary use an ordinary class",
            )
        }));
        findings.extend(
            (!proven.is_empty())
                .then(|| fine(format!("on {}, no job could {}", seen.host, listed(proven)))),
        );
        findings
    }

    fn wipe(&self, class: &Class, seen: &Seen, since: Timestamp) -> Result<Finding> {
        let (dir, started) = (Path::new(CENTRAL_DIR).join(&seen.host), Instant::now());
        let is_receipt = |it: &sguard_audit::Record| {
            it.job == Some(seen.job)
                && matches!(it.action, Action::Wipe | Action::End)
                && it.time > since - self.wait
        };
        let line = loop {
            match last_record(&dir, is_receipt).ok().flatten() {
                Some(entry) => break entry.line,
                None if started.elapsed() > self.wait => {
                    bail!("{} has sent no receipt for job {}", seen.host, seen.job)
                }
                None => thread::sleep((started.elapsed() / 4).max(Duration::from_millis(100))),
            }
        };
        let Entry { record, .. } = Entry::signed(&line, &enrolled_keys()?)
            .context("its receipt is not signed with an enrolled key")?;
        let (message, wipes_scratch) =
            (printable(&record.message, 500), class.protections.scratch > Scratch::Plain);
        ensure!(
            record.outcome == Outcome::Success,
            "the wipe after job {} failed: {message}",
            seen.job
        );
        if record.action != Action::Wipe && !wipes_scratch {
            return Ok(warning(
                format!("nothing was wiped: {message}"),
                "give the class encrypted scratch",
            ));
        }
        ensure!(
            record.action == Action::Wipe && (seen.has_written_scratch || !wipes_scratch),
            "job {} had no scratch that was wiped",
            seen.job
        );
        Ok(fine(format!("{} signed for job {}: {message}", seen.host, seen.job)))
    }
}

/// sguard's own first line, else Slurm's last.
fn complaint(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    let own = said.lines().find_map(|line| Some(line.split_once("sguard: ")?.1));
    printable(own.or(said.lines().next_back()).unwrap_or_default().trim(), 400)
}
