//! The snapshot, prepared so that a decision takes only a few look-ups in memory.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use sguard_policy::{Class, Fitness, Policy, Snapshot, UserFacts};
use sguard_policy_file::snapshot;
use sguard_sys::thread::locked;
use sguard_types::{ClassName, Layout, Moment, SHELL_PARTITION, host_list};

/// After a look-up has timed out, the plugin does not wait for another this soon. Otherwise the
/// waits would add up, over many new users or the tasks of an array.
const BACK_OFF: Duration = Duration::from_secs(1);

/// The longest node list that the plugin expands, as slurmctld holds its locks meanwhile. A longer
/// list is left to the check at the job's start.
pub const MOST_NODES: usize = 1024;

/// What a class needs grows with the cluster, so only this many classes are prepared in advance.
/// Any other is prepared at its first job, which takes some milliseconds with 10,000 nodes.
const PREPARED_CLASSES: usize = 32;

/// For each class, a value that is worked out when it is first needed.
type ByClass<T> = BTreeMap<ClassName, OnceLock<T>>;

static LAST_TIMEOUT: Mutex<Option<Instant>> = Mutex::new(None);

/// One snapshot from `sguard-controld`, with what the plugin derives from it.
pub struct Facts {
    pub snapshot: Snapshot,
    /// Shared between snapshots that differ only in their users.
    pub derived: Arc<Derived>,
    /// For each class that has `node_requires` and enforces it.
    fitness: ByClass<Fitness>,
}

/// What depends only on the policy and the cluster's layout.
pub struct Derived {
    policy: Policy,
    pub checks_images: bool,
    /// Whether any class is sensitive and enforced.
    pub has_inherited_class: bool,
    restrictions: ByClass<Restrictions>,
    /// The compute nodes, by each name or address under which a request can come from them.
    pub hosts: BTreeMap<String, Host>,
    /// Answers of `sguard-controld` about users who are not in the snapshot yet. They list only the
    /// groups that this policy names.
    answers: Mutex<BTreeMap<u32, UserFacts>>,
}

/// What the plugin adds to each job of a class, in Slurm's notation.
pub struct Restrictions {
    pub features: String,
    pub barred_nodes: String,
    pub takes_whole_nodes: bool,
}

pub struct Host {
    pub node: String,
    /// Set if only one class can run on the node, and jobs that are submitted there inherit it.
    pub sole_class: Option<ClassName>,
    pub is_shell_node: bool,
}

impl Derived {
    fn new(policy: Policy, layout: &Layout) -> Self {
        let mut hosts = BTreeMap::new();
        for (node, facts) in &layout.nodes {
            let first = policy.classes_on(layout, node).next();
            let sole_class = first.filter(|name| {
                policy.classes[*name].is_inherited() && policy.is_dedicated(name, layout, node)
            });
            let is_shell_node = facts.partitions.contains(SHELL_PARTITION);
            for alias in BTreeSet::from_iter(facts.aliases.iter().chain([node])) {
                let host =
                    Host { node: node.clone(), sole_class: sole_class.cloned(), is_shell_node };
                hosts.insert(alias.clone(), host);
            }
        }
        Self {
            restrictions: policy
                .classes
                .keys()
                .map(|name| (name.clone(), OnceLock::new()))
                .collect(),
            hosts,
            checks_images: policy.classes.values().any(|class| class.images.is_some()),
            has_inherited_class: policy.classes.values().any(Class::is_inherited),
            policy,
            answers: Mutex::default(),
        }
    }
}

impl Facts {
    pub fn read(file: &Path, last: Option<&Self>) -> Result<Self, Box<dyn Error>> {
        let snapshot = snapshot::read_snapshot(file)?;
        let text = snapshot.policy.as_ref().ok_or("sguard-controld has found no valid policy")?;
        let is_same = |last: &&Self| {
            last.snapshot.policy == snapshot.policy && last.snapshot.layout == snapshot.layout
        };
        let derived = match last.filter(is_same) {
            Some(last) => Arc::clone(&last.derived),
            None => Arc::new(Derived::new(text.parse()?, &snapshot.layout)),
        };
        let policy = &derived.policy;
        let requiring = policy.classes.iter().filter(|(_, it)| it.enforces_node_requirements());
        let fitness = requiring.map(|(name, _)| (name.clone(), OnceLock::new())).collect();
        let facts = Self { snapshot, derived, fitness };
        facts.prepare(last);
        Ok(facts)
    }

    /// Prepares the first classes, and those that `last` had prepared, while no job waits for it.
    fn prepare(&self, last: Option<&Self>) {
        let earlier = last.iter().flat_map(|it| &it.derived.restrictions);
        let used = earlier.filter(|(_, it)| it.get().is_some()).map(|(name, _)| name);
        for name in self.policy().classes.keys().take(PREPARED_CLASSES).chain(used) {
            self.restrictions(name);
            self.fitness(name);
        }
    }

    pub fn restrictions(&self, name: &ClassName) -> Option<&Restrictions> {
        let class = self.policy().classes.get(name)?;
        Some(self.derived.restrictions.get(name)?.get_or_init(|| {
            let placement = self.policy().placement(name, class, &self.snapshot.layout);
            Restrictions {
                features: class.features.join("&"),
                barred_nodes: host_list::compress(&placement.barred),
                takes_whole_nodes: placement.takes_whole_nodes,
            }
        }))
    }

    pub fn fitness(&self, name: &ClassName) -> Option<&Fitness> {
        let (policy, Snapshot { layout, postures, .. }) = (self.policy(), &self.snapshot);
        let (fitness, class) = (self.fitness.get(name)?, policy.classes.get(name)?);
        Some(fitness.get_or_init(|| {
            policy.fitness((name, class), policy.usable_partitions(class), layout, postures)
        }))
    }

    pub fn policy(&self) -> &Policy {
        &self.derived.policy
    }

    fn trusts(&self, then: Moment) -> bool {
        self.policy().controller.trusts(then, sguard_sys::now())
    }

    pub fn is_fresh(&self) -> bool {
        self.trusts(self.snapshot.written())
    }

    /// `None` if the snapshot lacks the user and `sguard-controld` does not answer in time.
    pub fn user(&self, uid: u32) -> Option<Cow<'_, UserFacts>> {
        let is_recent = |user: &&UserFacts| user.checked().is_some_and(|then| self.trusts(then));
        if let Some(known) = self.snapshot.users.get(&uid).filter(is_recent) {
            return Some(Cow::Borrowed(known));
        }
        if let Some(answered) = locked(&self.derived.answers).get(&uid).filter(is_recent) {
            return Some(Cow::Owned(answered.clone()));
        }
        let may_wait = locked(&LAST_TIMEOUT).is_none_or(|at| at.elapsed() > BACK_OFF);
        let answer = snapshot::look_up(uid, may_wait);
        if may_wait && answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            *locked(&LAST_TIMEOUT) = Some(Instant::now());
        }
        let user = answer.ok()??;
        locked(&self.derived.answers).insert(uid, user.clone());
        Some(Cow::Owned(user))
    }

    /// Call this only once this snapshot is in use. Before that, a user would be in neither place.
    pub fn forget_outdated_answers(&self) {
        locked(&self.derived.answers).retain(|uid, answer| {
            let known = self.snapshot.users.get(uid).and_then(UserFacts::checked);
            known.zip(answer.checked()).is_none_or(|(known, answer)| known.is_before(answer))
        });
    }

    /// Fails if default accounts are not known yet, and one could decide the job's class.
    pub fn default_account(&self, uid: u32) -> Result<Option<&str>, &'static str> {
        match &self.snapshot.default_accounts {
            Some(accounts) => Ok(accounts.get(&uid).map(String::as_str)),
            None if self.policy().has_accounts() && self.policy().enforces_any() => {
                Err("default accounts are not known yet; try again, or name the account")
            }
            None => Ok(None),
        }
    }
}
