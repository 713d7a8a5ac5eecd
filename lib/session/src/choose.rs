//! Works out the class, account and directory of a session from the little that its user has said.
//! slurmctld then judges the session, so a wrong guess here ends in a refusal.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::getuid;
use sguard_access::people::{People, default_account};
use sguard_policy::{Class, Policy, Store, StoreUser, UserFacts};
use sguard_slurm::class_option::CLASS_VARIABLE;
use sguard_slurm::{QueueEntry, accounts_of, comment};
use sguard_state::status::{self, Status};
use sguard_sys::users;
use sguard_types::text::{listed, quoted};
use sguard_types::{ClassName, Console, Mode};

use crate::Session;

/// As typed.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub class: Option<String>,
    pub account: Option<String>,
    /// A store to work in.
    pub study: Option<String>,
}

pub struct Chooser<'p> {
    policy: &'p Policy,
    user: UserFacts,
    /// The job in which this process runs.
    job: Option<Status>,
}

impl<'p> Chooser<'p> {
    pub fn new(policy: &'p Policy) -> Result<Self> {
        let user = People::new(policy)?.with_uid(getuid().as_raw())?.clone();
        Ok(Self { policy, user, job: status::own()? })
    }

    pub fn session(&self, wish: Wish) -> Result<Session<'p>> {
        let named = wish.study.as_deref().map(|name| self.store_named(name)).transpose()?;
        let here = env::current_dir().unwrap_or_default();
        let around = self.policy.store_at(&here).map(|(_, store)| store);
        let around = around.filter(|store| self.policy.is_secret(store));
        let store = named.or(around);
        let usual_account = variable("SBATCH_ACCOUNT");
        let (name, class) = match (&wish.class, store) {
            (Some(typed), _) => self.class_named(typed)?,
            (None, Some(store)) => self.class_named(store.class.as_str())?,
            (None, None) => self.usual_class(wish.account.as_ref().or(usual_account.as_ref()))?,
        };
        let store = store.filter(|store| named.is_some() || store.class == *name);
        let is_common = |it: &&Store| it.class == *name && !it.members.is_limited();
        let dir = match store {
            Some(store) if !here.starts_with(&store.path) => store.path.clone(),
            Some(_) => here,
            None if is_in_home(&here) => here,
            None => self.policy.stores.values().find(is_common).map_or(here, |it| it.path.clone()),
        };
        let account = wish.account.or_else(|| self.account_for(class, store)).or(usual_account);
        let session = self.placed(name, account, dir);
        named.map_or(Ok(()), |store| self.check_sees(&session, store))?;
        Ok(session)
    }

    /// Otherwise the session would start, and find the store empty.
    fn check_sees(&self, session: &Session, store: &Store) -> Result<()> {
        let class = &self.policy.classes[&session.class];
        let job = StoreUser {
            class: Some(&session.class),
            mode: class.mode,
            is_confined: class.protections.confine,
            account: session.account.as_deref(),
            groups: &self.user.groups,
            study: None,
        };
        let Some(remedy) = self.policy.way_to_see(&job, store) else { return Ok(()) };
        bail!(
            "a session would find no data in {}; to use that store, {remedy}",
            store.path.display()
        )
    }

    /// A session like the one that the user has open on a shell node.
    pub fn like_open_session(&self) -> Result<Option<Session<'p>>> {
        let open = QueueEntry::sessions_of(getuid().as_raw())?.into_iter().next();
        Ok(open.and_then(|open| {
            let study = open.admin_comment.get::<String>(comment::STUDY);
            let dir = study.and_then(|name| Some(self.policy.stores.get(&name)?.path.clone()));
            let (class, _) = self.policy.classes.get_key_value(&open.class()?)?;
            Some(self.placed(class, open.account, dir.unwrap_or("/".into())))
        }))
    }

    fn placed(&self, class: &ClassName, account: Option<String>, dir: PathBuf) -> Session<'p> {
        let (policy, groups) = (self.policy, self.user.groups.clone());
        Session { policy, groups, class: class.clone(), account, dir, may_wait: true }
    }

    /// The session in which to use `file`. `None` if this process can use the file itself, or no
    /// session could.
    pub fn session_for(&self, file: &Path, wish: Wish) -> Result<Option<Session<'p>>> {
        let study = match self.store_of(file)? {
            Some((name, store)) if self.is_out_of_sight(store) => Some(name.to_owned()),
            _ => return Ok(None),
        };
        self.session(Wish { study, ..wish }).map(Some)
    }

    fn store_of(&self, file: &Path) -> Result<Option<(&'p str, &'p Store)>> {
        let file = normalised(file)?;
        // A symlink can lead to a closed store's top, which exists.
        let through_links =
            || self.policy.store_at(&file.ancestors().find_map(|it| it.canonicalize().ok())?);
        Ok(self.policy.store_at(&file).or_else(through_links))
    }

    /// Whether the file is meant to be in the user's lasting home, which this process does not have.
    pub fn is_in_lasting_home(&self, file: &Path) -> Result<bool> {
        Ok(self.has_hidden_files()
            && !self.is_confined()
            && is_in_home(&normalised(file)?)
            && self.store_of(file)?.is_none())
    }

    /// Whether the user has a class whose files can be seen only in a job.
    pub fn has_hidden_files(&self) -> bool {
        self.own_classes().next().is_some()
    }

    /// Enough sessions to see each closed store that the user may use. If an open session keeps one
    /// off the shell nodes, it does not wait for a compute node.
    pub fn sessions_for_all_stores(&self) -> Vec<Session<'p>> {
        let mut sessions = Vec::<Session>::new();
        let stores = self.policy.stores.values().filter(|store| self.is_out_of_sight(store));
        for store in stores.filter(|store| self.may_use(store)) {
            let account = self.account_for(&self.policy.classes[&store.class], Some(store));
            let is_known = |it: &Session| it.class == store.class && it.account == account;
            if (account.is_some() || store.members.accounts.is_none())
                && !sessions.iter().any(is_known)
            {
                // Outside any study, a session sees all of the user's.
                sessions.push(Session {
                    may_wait: false,
                    ..self.placed(&store.class, account, "/".into())
                });
            }
        }
        sessions
    }

    /// In a session, and given the right account.
    fn may_use(&self, store: &Store) -> bool {
        let groups = store.members.groups.as_ref();
        let has_console = |class: &Class| class.protections.console != Console::None;
        self.own_classes().any(|(name, class)| *name == store.class && has_console(class))
            && groups.is_none_or(|groups| !groups.is_disjoint(&self.user.groups))
    }

    pub fn is_confined(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.confined)
    }

    fn is_out_of_sight(&self, store: &Store) -> bool {
        let sees =
            |job: &Status| job.writable.iter().chain(&job.read_only).any(|it| *it == store.path);
        !store.is_open() && !self.is_confined() && !self.job.as_ref().is_some_and(sees)
    }

    fn store_named(&self, typed: &str) -> Result<&'p Store> {
        let store = self.policy.stores.get(&typed.trim().to_lowercase());
        store.with_context(|| {
            let own = self.policy.stores.iter().filter(|(_, store)| self.may_use(store));
            format!(
                "there is no store {}; yours are: {}",
                quoted(typed),
                listed(own.map(|(name, _)| name))
            )
        })
    }

    fn class_named(&self, typed: &str) -> Result<(&'p ClassName, &'p Class)> {
        let class = self.policy.classes.get_key_value(&*typed.trim().to_ascii_lowercase());
        class.with_context(|| {
            format!("there is no class {}; `sguard classes` lists yours", quoted(typed))
        })
    }

    /// The user's classes whose files can be seen only in a job.
    fn own_classes(&self) -> impl Iterator<Item = (&'p ClassName, &'p Class)> {
        let classes = self.policy.classes.iter().filter(|(_, class)| needs_session(class));
        classes.filter(|(_, class)| class.admits((&self.user).into()))
    }

    fn usual_class(&self, account: Option<&String>) -> Result<(&'p ClassName, &'p Class)> {
        let of_job =
            self.job.as_ref().filter(|job| job.confined).and_then(|job| job.class.as_ref());
        let of_account = account.and_then(|it| self.policy.class_of_account(it));
        let of_variable = variable(CLASS_VARIABLE);
        if let Some(name) = of_job.or(of_account).map(ToString::to_string).or(of_variable) {
            return self.class_named(&name);
        }
        let own = Vec::from_iter(self.own_classes());
        ensure!(
            !own.is_empty(),
            "no sensitive class is open to you; if you have a grant for one, name it with --data-class"
        );
        if let [only] = own[..] {
            return Ok(only);
        }
        match default_account(getuid().as_raw())?.and_then(|it| self.policy.class_of_account(&it)) {
            Some(name) => self.class_named(name.as_str()),
            None => bail!(
                "use --data-class with one of your classes: {}",
                listed(own.iter().map(|(name, _)| name))
            ),
        }
    }

    /// One of the user's accounts, if the store or the class takes only some.
    fn account_for(&self, class: &Class, store: Option<&Store>) -> Option<String> {
        let of_store = store.and_then(|store| store.members.accounts.clone());
        let needed = of_store
            .or(class.require_account.then(|| BTreeSet::from_iter(class.accounts.clone())))?;
        if let Some(usual) = variable("SBATCH_ACCOUNT").filter(|it| needed.contains(it)) {
            return Some(usual);
        }
        // Without slurmdbd there is no list, and Slurm takes any account.
        let own = accounts_of(self.user.name.as_deref()?).unwrap_or_default();
        needed.into_iter().find(|account| own.is_empty() || own.contains(account))
    }
}

/// Whether the class's jobs can have files that no login host shows.
pub fn needs_session(class: &Class) -> bool {
    class.mode == Mode::Enforce && (class.sensitive || class.protections.confine)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Absolute and without `..`. A closed store shows no directory, so the kernel cannot resolve it.
fn normalised(path: &Path) -> Result<PathBuf> {
    let mut clean = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == std::path::Component::ParentDir {
            clean.pop();
        } else {
            clean.push(part);
        }
    }
    Ok(clean)
}

fn is_in_home(path: &Path) -> bool {
    let home = users::home(getuid().as_raw()).filter(|home| home.parent().is_some());
    home.iter()
        .cloned()
        .chain(home.iter().flat_map(|it| it.canonicalize()))
        .any(|it| path.starts_with(it))
}
