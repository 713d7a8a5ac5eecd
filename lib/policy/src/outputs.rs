//! Where a job's output goes, judged by the text of its paths. Symlinks are left to the node.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use sguard_types::{Access, Mode};

use crate::rules::Rules;
use crate::{Defaults, Owner, Reason, Store, StoreUser};

/// As the user typed them. What is `None` is not judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paths<'a> {
    pub work_dir: Option<&'a str>,
    pub output: Option<&'a str>,
    pub error: Option<&'a str>,
}

impl Paths<'_> {
    /// The file that Slurm writes if a batch job names none.
    pub const DEFAULT_OUTPUT: &'static str = "slurm-%j.out";
}

static NO_GROUPS: BTreeSet<String> = BTreeSet::new();

impl<'p> Rules<'p, '_> {
    /// The limited store that takes the job's output or, failing that, holds its directory.
    pub fn study(&self) -> Option<&'p str> {
        let Paths { work_dir, output, error } = self.request.paths;
        if !self.policy.has_limited_stores() {
            return None;
        }
        let mut stores = [output, error, work_dir].into_iter().flatten().filter_map(|path| {
            self.policy.store_at(&self.resolve(path)).filter(|(_, it)| it.members.is_limited())
        });
        stores.find(|&(name, store)| self.may_write(store, Some(name))).map(|(name, _)| name)
    }

    pub fn outputs(&self, defaults: &Defaults) -> Option<Reason> {
        let Paths { output, error, .. } = self.request.paths;
        let study = defaults.study.or(self.request.study);
        let mut files = [("output", output), ("error", error)].into_iter();
        files.find_map(|(option, file)| self.output(option, &self.resolve(file?), study))
    }

    fn output(&self, option: &'static str, file: &Path, study: Option<&str>) -> Option<Reason> {
        let store = self.policy.store_at(file).map(|(_, store)| store);
        let access = store.and_then(|store| self.policy.access_to(&self.visitor(study), store));
        let class = || self.name.clone();
        match (access, store) {
            (Some(Access::Write), _) => None,
            _ if file == Path::new("/dev/null") => None,
            (_, Some(store))
                if store.members.groups.is_some()
                    && matches!(self.request.owner, Owner::Unknown) =>
            {
                Some(Reason::GroupsUnknown { class: class() })
            }
            _ if self.class.protections.confine => Some(Reason::OutputOutsideStores {
                class: class(),
                option,
                store: self.open_store(),
            }),
            (Some(_), Some(store)) => Some(Reason::OutputInClosedStore {
                class: class(),
                option,
                owner: store.class.clone(),
            }),
            _ => None,
        }
    }

    /// A store that would take the job's output.
    fn open_store(&self) -> Option<PathBuf> {
        let job = self.visitor(self.request.study);
        let mut open = self.policy.access(&job).filter(|(_, store, access)| {
            // A new job makes a limited store its study by sending its output there.
            let may_choose = self.request.stage == crate::Stage::New && store.members.is_limited();
            *access == Access::Write
                || (*access == Access::Read && may_choose && store.class == *self.name)
        });
        open.next().map(|(_, store, _)| store.path.clone())
    }

    fn may_write(&self, store: &Store, study: Option<&str>) -> bool {
        self.policy.access_to(&self.visitor(study), store) == Some(Access::Write)
    }

    pub fn visitor<'v>(&'v self, study: Option<&'v str>) -> StoreUser<'v> {
        StoreUser {
            class: Some(self.name),
            mode: Mode::Enforce,
            is_confined: self.class.protections.confine,
            account: self.request.account,
            groups: match self.request.owner {
                Owner::Known { groups, .. } => groups,
                _ => &NO_GROUPS,
            },
            study,
        }
    }

    /// Of Slurm's patterns only the user's name is known by now. The others stay as they are.
    fn resolve(&self, typed: &str) -> PathBuf {
        let mut typed = std::borrow::Cow::from(typed);
        if let (true, Owner::Known { name: Some(user), .. }) =
            (typed.contains("%u"), self.request.owner)
        {
            typed = typed.replace("%u", user).into();
        }
        let start = Path::new(self.request.paths.work_dir.unwrap_or_default());
        let mut path = PathBuf::with_capacity(start.as_os_str().len() + typed.len() + 1);
        for part in start.components().chain(Path::new(&*typed).components()) {
            match part {
                Component::ParentDir => drop(path.pop()),
                Component::CurDir => {}
                part => path.push(part),
            }
        }
        path
    }
}
