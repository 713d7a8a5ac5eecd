//! `sguard store close` moves a store from its `path`, where users reach it outside jobs, to its
//! `source`, in a directory that only root can enter. It runs on the controller for all hosts.

mod edit_policy;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use sguard_audit::event::Command;
use sguard_audit::{Event, Outcome, admin};
use sguard_policy::{Policy, PolicyText, Store};
use sguard_policy_file::Loaded;
use sguard_slurm::QueueEntry;
use sguard_slurm_config::SlurmConf;
use sguard_types::text::{counted, listed, quoted};

use crate::MOST_SHOWN;
use crate::hosts::{HostOptions, Hosts};
use crate::step::store::{Action, Method, Survey, Task};
use crate::step::{Role, Step};

/// The default parent of a renamed store. It is beside the store, and so on the same file system.
const VAULT_BESIDE_STORE: &str = "sguard-vault";
/// The default parent of a remounted store. It is local to each host, so `root_squash` is harmless.
const LOCAL_VAULT: &str = "/vault";

type Surveys<'h> = BTreeMap<&'h str, Survey>;

#[derive(Serialize)]
pub struct Closed {
    store: String,
    source: PathBuf,
    /// `None` if the data was at its source already.
    moved_by: Option<Method>,
    hosts: usize,
    /// The ways by which users may still reach the store, each with its remedy.
    #[serde(rename = "remains")]
    pub openings: Vec<String>,
    warnings: Vec<String>,
}

impl Closed {
    fn summary(&self) -> String {
        let state = if self.openings.is_empty() { "closed" } else { "NOT closed everywhere" };
        let (store, source) = (quoted(&self.store), self.source.display());
        let hosts = counted(self.hosts, "host");
        format!("store {store} is {state}: its files are in {source}; checked on {hosts}")
    }

    pub fn lines(&self) -> Vec<String> {
        let warnings = self.warnings.iter().map(|text| format!("warning: {text}"));
        let advice = self.moved_by.map(|method| match method {
            Method::Rename => "point your backups, and other programs that read the store as root, at the new location".into(),
            Method::Remount => "/etc/fstab is updated wherever it named the mount; point your backups, and anything else that mounts the store, at the new location".into(),
        });
        [vec![self.summary()], self.openings.clone(), warnings.chain(advice).collect()].concat()
    }
}

pub fn close(name: &str, options: HostOptions) -> Result<Closed> {
    admin::require()?;
    let hosts = Hosts::find(&SlurmConf::here()?, options, true)?;
    let loaded = Loaded::file(None)?;
    close_and_record(&hosts, &loaded, sguard_data::store::named(&loaded.policy, name)?.0)
}

/// The audit log gets a failure too.
pub(crate) fn close_and_record(hosts: &Hosts, loaded: &Loaded, name: &str) -> Result<Closed> {
    let closing = Closing { hosts, loaded, name, store: &loaded.policy.stores[name] };
    let closed = closing.run().with_context(|| format!("store {} is not closed", quoted(name)));
    let (is_closed, message) = match &closed {
        Ok(closed) => (closed.openings.is_empty(), closed.summary()),
        Err(cause) => (false, cause.to_string()),
    };
    let event = Event::Command(Command::finished("store close"));
    let mut record = admin::draft(event, Outcome::of(is_closed), message)?;
    record.stores = vec![name.into()];
    admin::note(record)?;
    closed
}

struct Closing<'a> {
    hosts: &'a Hosts,
    /// The policy as it was before this command.
    loaded: &'a Loaded,
    name: &'a str,
    store: &'a Store,
}

impl<'a> Closing<'a> {
    fn run(&self) -> Result<Closed> {
        // 1. Find the store on every host, and check that it can move. Nothing is changed yet.
        check_can_close(&self.loaded.policy, self.store)?;
        let before = self.ask(None, &self.loaded.text, Action::None)?;
        let first = self.first_to_move(&before)?;
        let source = self.choose_source(first.map(|(_, survey)| survey))?;
        if let Some((host, survey)) = first {
            self.check_can_move(host, survey)?;
            self.check_unused()?;
        }

        // 2. The policy names the source before the data moves, in case this run is interrupted.
        let text = match self.store.source {
            Some(_) => self.loaded.text.clone(),
            None => edit_policy::with_source(&self.loaded.text, self.name, &source)?,
        };
        Step::WritePolicy(text.clone()).run()?;

        // 3. One host moves the store alone, because the others may share the directory.
        if let Some((host, survey)) = first {
            self.move_first(host, survey.method(), &text)?;
        }

        // 4. Every host gets the policy, closes its own way to the store, and reports what is open.
        let moved_by = first.map(|(_, survey)| survey.method());
        let after = (self.hosts.run(self.hosts.distinct(), &[Step::WritePolicy(text.clone())]))
            .and_then(|_| self.ask(None, &text, Action::Finish(moved_by)))
            .context("some hosts are not done; fix this, and run the command again")?;
        let (openings, warnings) = (self.openings(&after), replacement_warnings(&after));
        let (store, hosts) = (self.name.into(), after.len());
        Ok(Closed { store, source, moved_by, hosts, openings, warnings })
    }

    /// Runs `action` on the host `only`, or on every host, and then surveys the store there.
    fn ask(&self, only: Option<&str>, text: &PolicyText, action: Action) -> Result<Surveys<'a>> {
        let task = Task { policy: text.clone(), store: self.name.into(), action };
        let chosen = self.hosts.distinct().filter(|host| only.is_none_or(|it| it == host.name));
        let printed = self.hosts.run(chosen, &[Step::Store(task)])?;
        printed.into_iter().map(|(host, json)| Ok((host, serde_json::from_str(&json)?))).collect()
    }

    fn has_login_host(&self) -> bool {
        self.hosts.with_role(Role::Login).next().is_some()
    }

    /// The host that moves the store. `None` if the data is at its source already.
    fn first_to_move<'s>(&self, surveys: &'s Surveys) -> Result<Option<(&'s str, &'s Survey)>> {
        let has_source = surveys.values().any(|it| it.has_source);
        let likeliest = (surveys.iter().filter(|(_, it)| it.path.is_some()))
            .max_by_key(|(_, it)| (it.is_mount, it.is_filled, it.mount_problem.is_none()));
        match likeliest {
            Some((host, it)) if it.is_mount || it.is_filled || !has_source => Ok(Some((host, it))),
            _ if has_source => Ok(None),
            _ => bail!("no host has {}; create it, or mount it", self.store.path.display()),
        }
    }

    fn choose_source(&self, first: Option<&Survey>) -> Result<PathBuf> {
        if let Some(source) = &self.store.source {
            return Ok(source.clone());
        }
        let is_file_name = Path::new(self.name).file_name().is_some_and(|it| it == self.name);
        let vault = first.filter(|_| is_file_name).and_then(|first| match first.method() {
            Method::Remount => Some(PathBuf::from(LOCAL_VAULT)),
            Method::Rename => Some(first.path.as_ref()?.with_file_name(VAULT_BESIDE_STORE)),
        });
        let problem = "the store's name cannot name a directory; give it a `source` in the policy";
        Ok(vault.context(problem)?.join(self.name))
    }

    fn check_can_move(&self, host: &str, survey: &Survey) -> Result<()> {
        match (survey.method(), &survey.mount_problem) {
            (Method::Remount, _) if !self.has_login_host() => bail!(
                "each host mounts the store separately; name the hosts that users log in to with --login"
            ),
            (Method::Rename, Some(problem)) => bail!("on {host}, {problem}; mount it first"),
            _ => Ok(()),
        }
    }

    /// A process that is inside the store during the move would keep its access.
    fn check_unused(&self) -> Result<()> {
        let (classes, own) = (&self.loaded.policy.classes, &self.store.class);
        let may_use = |it| it == *own || classes.get(&it).is_some_and(|it| it.reads.contains(own));
        for job in QueueEntry::placed()? {
            let remedy = "wait until no job that can read the store is running";
            ensure!(!job.class().is_some_and(may_use), "job {} may use it; {remedy}", job.label);
        }
        let surveys = self.ask(None, &self.loaded.text, Action::FindUsers)?;
        let inside = Vec::from_iter(surveys.iter().flat_map(|(host, survey)| {
            survey.processes.iter().map(move |process| format!("{process} on {host}"))
        }));
        let problem = "a process that is using the store would keep its access";
        ensure!(inside.is_empty(), "{problem}; first stop {}", listed(inside));
        Ok(())
    }

    fn move_first(&self, host: &str, method: Method, text: &PolicyText) -> Result<()> {
        let ask = |action| self.ask(Some(host), text, action);
        let Err(cause) = ask(Action::Move(method)) else { return Ok(()) };
        // If the data has not moved, the policy must not say that it has.
        let is_unmoved = |it: &Survey| it.is_filled || it.is_mount || !it.has_source;
        if ask(Action::None).is_ok_and(|all| all.values().all(is_unmoved)) {
            Step::WritePolicy(self.loaded.text.clone()).run()?;
        }
        Err(cause)
    }

    fn openings(&self, surveys: &Surveys) -> Vec<String> {
        let mut found = Vec::new();
        for (host, Survey { exposures, processes, .. }) in surveys {
            let still_open = format!("on {host} the store is still open");
            if !exposures.is_empty() {
                let paths = listed(exposures.iter().map(|path| path.to_string_lossy()));
                let remedy = "unmount or empty that path, and run this again";
                found.push(format!("{still_open} at {paths}; {remedy}"));
            }
            if !processes.is_empty() {
                let remedy = "stop the process, and run this again";
                found.push(format!("{still_open} to {}; {remedy}", listed(processes)));
            }
        }
        found.truncate(MOST_SHOWN);
        if !self.has_login_host() {
            let problem = "no login host was checked, and a shell there may still be in the store";
            found.push(format!("{problem}; run `sguard store close` for it with --login HOSTS"));
        }
        found
    }
}

fn check_can_close(policy: &Policy, store: &Store) -> Result<()> {
    let problem = "the store's class is not sensitive, so users are meant to see it outside jobs";
    ensure!(policy.is_secret(store), problem);
    for (name, outer) in &policy.stores {
        let is_around = outer.path != store.path && store.path.starts_with(&outer.path);
        if is_around && outer.source.is_none() && policy.is_secret(outer) {
            let command = Store::close_command(name);
            bail!("it is inside another store, and moves with that one; run {command}");
        }
    }
    Ok(())
}

/// One warning for each cause, not for each host, as most hosts share the directories.
fn replacement_warnings(surveys: &Surveys) -> Vec<String> {
    let mut hosts_by_cause = BTreeMap::<_, BTreeSet<_>>::new();
    for (&host, survey) in surveys {
        for cause in &survey.replaceable {
            hosts_by_cause.entry(cause).or_default().insert(host);
        }
    }
    let warning = |(cause, hosts)| {
        let hosts = listed(hosts);
        format!("on {hosts}, a user could put another directory in the store's place: {cause}")
    };
    hosts_by_cause.into_iter().map(warning).take(MOST_SHOWN).collect()
}
