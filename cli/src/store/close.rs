//! `sguard store close`, on the controller and for the whole cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;
use sguard_audit::Action::Command;
use sguard_audit::Outcome;
use sguard_data::Place;
use sguard_policy::{Policy, PolicyText, Store};
use sguard_slurm::QueueEntry;
use sguard_slurm_config::SlurmConf;
use sguard_types::Mode;
use sguard_types::text::{listed, quoted};

use super::edit;
use super::on_host::{Action, Task};
use super::survey::Survey;
use crate::policy::Loaded;
use crate::setup::Hosts;
use crate::setup::enable::Choice;
use crate::setup::step::{self, Role, Step};
use crate::{Output, trail};

/// Beside a store that is a directory, so that it is on the same file system.
const BESIDE: &str = "sguard-vault";
/// For a store that is a mount. It is each host's own, so `root_squash` does not matter.
const LOCAL: &str = "/vault";
const MOST_SHOWN: usize = 20;

type Surveys<'h> = BTreeMap<&'h str, Survey>;

#[derive(Serialize)]
struct Closed {
    store: String,
    source: PathBuf,
    /// `rename`, `remount`, or nothing if the data was there already.
    moved_by: Option<&'static str>,
    hosts: usize,
    /// What keeps it open.
    remains: Vec<String>,
    warnings: Vec<String>,
}

pub fn run(name: &str, choice: &Choice, out: &mut Output) -> Result<bool> {
    trail::require()?;
    let hosts = Hosts::of(&SlurmConf::here()?, choice, true)?;
    let loaded = Loaded::file(None)?;
    let closed = close_on_record(&hosts, &loaded, Place::named(&loaded.policy, name)?.0)?;
    match out.json {
        true => out.document(&closed)?,
        false => closed.lines().try_for_each(|line| out.line(format_args!("sguard: {line}")))?,
    }
    Ok(closed.remains.is_empty())
}

/// For `sguard enable`: closes each store of an enforced class whose `source` is named, and is not
/// there yet. Gives what to tell the admin.
pub fn close_enforced(hosts: &Hosts) -> Result<Vec<String>> {
    let loaded = Loaded::file(None)?;
    let policy = &loaded.policy;
    let mut stores = Vec::from_iter(policy.stores.iter().filter(|(_, store)| {
        policy.is_secret(store) && policy.classes[&store.class].mode == Mode::Enforce
    }));
    stores.sort_by_key(|(_, store)| &store.path);
    let mut lines = Vec::from_iter(policy.open_store_warnings().map(|it| format!("warning: {it}")));
    stores.retain(|(_, store)| store.source.as_ref().is_some_and(|it| !it.exists()));
    let mut elsewhere = Vec::new();
    for (name, store) in stores {
        match store.path.is_dir().then(|| close_on_record(hosts, &loaded, name)) {
            Some(Ok(closed)) => lines.extend(closed.lines()),
            Some(Err(cause)) => {
                lines.push(format!("warning: {cause:#}; then run {}", Store::close_command(name)))
            }
            None => elsewhere.push(quoted(name)),
        }
    }
    if !elsewhere.is_empty() {
        lines.push(format!(
            "warning: this host does not have store {}; run `sguard store close` for each that has yet to be moved to its `source`",
            listed(elsewhere)
        ));
    }
    Ok(lines)
}

fn close_on_record(hosts: &Hosts, loaded: &Loaded, name: &str) -> Result<Closed> {
    let closed = close(hosts, loaded, name);
    let closed = closed.with_context(|| format!("store {} is not closed", quoted(name)));
    let (is_well, message) = match &closed {
        Ok(closed) => (closed.remains.is_empty(), closed.summary()),
        Err(cause) => (false, cause.to_string()),
    };
    let outcome = if is_well { Outcome::Success } else { Outcome::Failure };
    let mut record =
        trail::by_admin(Command, outcome, message, json!({ "result_of": "store close" }))?;
    record.stores = vec![name.into()];
    trail::keep(record)?;
    closed
}

fn close(hosts: &Hosts, Loaded { text: old_text, policy }: &Loaded, name: &str) -> Result<Closed> {
    let store = &policy.stores[name];
    check_can_close(policy, store)?;
    let before = take(hosts, old_text, name, None, Action::Look)?;
    let holder = (before.iter().filter(|(_, it)| it.path.is_some()))
        .max_by_key(|(_, it)| (it.is_mount, it.is_filled, it.unmounted.is_none()));
    let has_source = before.values().any(|it| it.has_source);
    let (first, others, moved_by) = match holder {
        Some((_, it)) if it.is_mount => (Action::Remount, Action::Remount, Some("remount")),
        Some((_, it)) if it.is_filled || !has_source => {
            (Action::RenameFirst, Action::Rename, Some("rename"))
        }
        _ if has_source => (Action::Lock, Action::Lock, None),
        _ => bail!("no host has {}; make it, or mount it", store.path.display()),
    };
    let holder = holder.filter(|_| moved_by.is_some());
    let source = match (&store.source, holder) {
        (Some(source), _) => source.clone(),
        (None, holder) => choose_source(name, holder.map(|(_, it)| it))?,
    };
    let has_login_host = hosts.all.iter().any(|host| host.role == Role::Login);
    if let Some((host, found)) = holder {
        ensure!(
            !found.is_mount || has_login_host,
            "each host has its own mount of it; name the hosts that users log in to with --login"
        );
        if let Some(cause) = found.unmounted.as_ref().filter(|_| !found.is_mount) {
            bail!("on {host}, {cause}; mount it first");
        }
        check_unused(policy, store, &before)?;
    }

    let text = match store.source {
        Some(_) => old_text.clone(),
        None => edit::with_source(old_text, name, &source)?,
    };
    // The policy first, so that a run that is cut short leaves the place written down.
    step::take_all(&[Step::Policy(text.clone())])?;
    // One host alone, as the others may share the directory.
    if let Some((host, _)) = holder
        && let Err(cause) = take(hosts, &text, name, Some(host), first)
    {
        let found = take(hosts, &text, name, Some(host), Action::Look);
        let is_unmoved = |it: &Survey| it.is_filled || it.is_mount || !it.has_source;
        if found.is_ok_and(|found| found.values().all(is_unmoved)) {
            step::take_all(&[Step::Policy(old_text.clone())])?;
        }
        return Err(cause);
    }
    let after = (hosts.take_once(None, &[Step::Policy(text.clone())]))
        .and_then(|_| take(hosts, &text, name, None, others))
        .context("some hosts are left to do; mend this, and run the command again")?;

    let mut remains = what_keeps_open(&after);
    if !has_login_host {
        remains.push(
            "no login host was checked, where a shell that is in the store would keep its access; \
             run `sguard store close` for it with --login HOSTS"
                .into(),
        );
    }
    let warnings = swap_warnings(&after);
    Ok(Closed { store: name.into(), source, moved_by, hosts: after.len(), remains, warnings })
}

fn what_keeps_open(surveys: &Surveys) -> Vec<String> {
    let causes = surveys.iter().flat_map(|(host, found)| {
        let paths = listed(found.exposures.iter().map(|path| path.to_string_lossy()));
        let open = (!found.exposures.is_empty()).then(|| {
            format!(
                "on {host} it is still open at {paths}; unmount or empty that, and run this again"
            )
        });
        let used = (!found.in_source.is_empty()).then(|| {
            let all = listed(found.in_source.iter().map(ToString::to_string));
            format!("on {host} it is still open to {all}; end that, and run this again")
        });
        open.into_iter().chain(used)
    });
    causes.take(MOST_SHOWN).collect()
}

/// One for each cause, as most hosts share the directories.
fn swap_warnings(surveys: &Surveys) -> Vec<String> {
    let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
    for (&host, found) in surveys {
        found.swappable.iter().for_each(|cause| _ = hosts.entry(cause).or_default().insert(host));
    }
    let warning = |(cause, hosts)| {
        format!(
            "on {}, a user could put another directory in the store's place: {cause}",
            listed(hosts)
        )
    };
    hosts.into_iter().map(warning).take(MOST_SHOWN).collect()
}

/// On `only`, or on every host.
fn take<'h>(
    hosts: &'h Hosts,
    text: &PolicyText,
    name: &str,
    only: Option<&str>,
    action: Action,
) -> Result<Surveys<'h>> {
    let task = Task { policy: text.clone(), store: name.into(), action };
    let printed = hosts.take_once(only, &[Step::Store(task)])?;
    printed.into_iter().map(|(host, text)| Ok((host, serde_json::from_str(&text)?))).collect()
}

fn check_can_close(policy: &Policy, store: &Store) -> Result<()> {
    ensure!(
        policy.is_secret(store),
        "its class is not sensitive, so it is meant to be seen outside jobs"
    );
    let is_around = |(_, it): &(_, &Store)| {
        it.path != store.path
            && store.path.starts_with(&it.path)
            && it.source.is_none()
            && policy.is_secret(it)
    };
    match policy.stores.iter().find(is_around) {
        Some((outer, _)) => {
            bail!(
                "it lies in another store, and moves with it; run {}",
                Store::close_command(outer)
            )
        }
        None => Ok(()),
    }
}

fn choose_source(name: &str, found: Option<&Survey>) -> Result<PathBuf> {
    let is_plain = Path::new(name).file_name().is_some_and(|it| it == name);
    let parent = found.filter(|_| is_plain).and_then(|found| match found.is_mount {
        true => Some(PathBuf::from(LOCAL)),
        false => Some(found.path.as_ref()?.with_file_name(BESIDE)),
    });
    Ok(parent.context("its name cannot name a directory; give it a `source` yourself")?.join(name))
}

fn check_unused(policy: &Policy, store: &Store, surveys: &Surveys) -> Result<()> {
    for job in QueueEntry::placed()? {
        let reads =
            |name| policy.classes.get(name).is_some_and(|it| it.reads.contains(&store.class));
        ensure!(
            !job.class().as_ref().is_some_and(|class| *class == store.class || reads(class)),
            "job {} may use it; wait until no job of its class runs",
            job.label
        );
    }
    let all = surveys.iter().flat_map(|(host, found)| {
        found.in_path.iter().map(move |process| format!("{process} on {host}"))
    });
    let all = Vec::from_iter(all);
    ensure!(all.is_empty(), "what works in it would keep its access; first end {}", listed(all));
    Ok(())
}

impl Closed {
    fn summary(&self) -> String {
        let state = if self.remains.is_empty() { "closed" } else { "NOT closed everywhere" };
        format!(
            "store {} is {state}: its data lies at {}, and {} host(s) were checked",
            quoted(&self.store),
            self.source.display(),
            self.hosts
        )
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        let advice = self.moved_by.map(|method| match method {
            "remount" => "/etc/fstab is changed where it named the mount; give the new place to backups, and to whatever else mounts it",
            _ => "give the new place to backups, and to whatever else reads it as root",
        });
        let warnings = Vec::from_iter(self.warnings.iter().map(|it| format!("warning: {it}")));
        [self.summary()]
            .into_iter()
            .chain(self.remains.clone())
            .chain(warnings)
            .chain(advice.map(String::from))
    }
}
