//! The snapshot, prepared so that a decision takes only a few look-ups in memory.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sguard_policy::{Class, Fitness, Policy, Snapshot, UserFacts};
use sguard_policy_file::snapshot;
use sguard_sys::thread::locked;
use sguard_types::{ClassName, Layout, Permit};

/// After `sguard-controld` was too slow, slurmctld does not wait for it again this soon. Else
/// the waits would add up, over a line of new users or the tasks of an array.
const BACK_OFF: Duration = Duration::from_secs(1);

static LAST_TIMEOUT: Mutex<Option<Instant>> = Mutex::new(None);

pub struct Facts {
    snapshot: Snapshot,
    /// Shared between snapshots that differ only in their users.
    derived: Arc<Derived>,
    fitness: BTreeMap<ClassName, Fitness>,
}

struct Derived {
    policy: Policy,
    checks_images: bool,
    guards_any_class: bool,
    shapes: BTreeMap<ClassName, Shape>,
    /// By each name that a submission's host can have.
    hosts: BTreeMap<String, Host>,
    /// What `sguard-controld` said of users whom the snapshot has yet to bring. It holds only for
    /// the groups that this policy names.
    answers: Mutex<BTreeMap<u32, UserFacts>>,
}

/// What a class's jobs are given, in Slurm's notation.
pub struct Shape {
    pub features: String,
    pub barred_nodes: String,
    pub takes_whole_nodes: bool,
}

pub struct Host {
    pub node: String,
    /// The one class that can run there, if it is handed down.
    pub sole_class: Option<ClassName>,
}

impl Derived {
    fn new(policy: Policy, layout: &Layout) -> Self {
        let shapes = policy.classes.iter().map(|(name, class)| {
            let placement = policy.placement(name, class, layout);
            let (features, barred_nodes) = (class.features.join("&"), placement.barred.join(","));
            (
                name.clone(),
                Shape { features, barred_nodes, takes_whole_nodes: placement.takes_whole_nodes },
            )
        });
        let mut hosts = BTreeMap::new();
        for (node, facts) in &layout.nodes {
            let first = policy.classes_on(layout, node).next();
            let sole_class = first.filter(|name| {
                policy.classes[*name].is_inherited() && policy.is_dedicated(name, layout, node)
            });
            for alias in BTreeSet::from_iter(facts.aliases.iter().chain([node])) {
                hosts.insert(
                    alias.clone(),
                    Host { node: node.clone(), sole_class: sole_class.cloned() },
                );
            }
        }
        let checks_images = policy.classes.values().any(|class| class.images.is_some());
        let guards_any_class = policy.classes.values().any(Class::is_inherited);
        Self {
            shapes: shapes.collect(),
            hosts,
            checks_images,
            guards_any_class,
            policy,
            answers: Mutex::default(),
        }
    }
}

impl Facts {
    pub fn read(file: &Path, last: Option<&Self>) -> Result<Self, String> {
        let snapshot = snapshot::read_snapshot(file).map_err(|error| error.to_string())?;
        let text = snapshot.policy.as_ref().ok_or("sguard-controld has found no valid policy")?;
        let is_same = |last: &&Self| {
            last.snapshot.policy == snapshot.policy && last.snapshot.layout == snapshot.layout
        };
        let derived = match last.filter(is_same) {
            Some(last) => Arc::clone(&last.derived),
            None => Arc::new(Derived::new(
                text.parse().map_err(|error| error.to_string())?,
                &snapshot.layout,
            )),
        };
        let policy = &derived.policy;
        let fitness =
            policy.classes.iter().filter(|(_, class)| class.enforces_node_requirements()).map(
                |class| {
                    let partitions = policy.usable_partitions(class.1);
                    (
                        class.0.clone(),
                        policy.fitness(class, partitions, &snapshot.layout, &snapshot.postures),
                    )
                },
            );
        Ok(Self { fitness: fitness.collect(), snapshot, derived })
    }

    pub fn checks_images(&self) -> bool {
        self.derived.checks_images
    }

    /// `None` unless the class's jobs are kept to some nodes by what those meet.
    pub fn fitness(&self, class: &ClassName) -> Option<&Fitness> {
        self.fitness.get(class)
    }

    pub fn policy(&self) -> &Policy {
        &self.derived.policy
    }

    pub fn is_log_full(&self) -> bool {
        self.snapshot.is_log_full
    }

    pub fn layout(&self) -> &Layout {
        &self.snapshot.layout
    }

    pub fn permits(&self, uid: u32) -> &[Permit] {
        self.snapshot.permits.get(&uid).map_or(&[], Vec::as_slice)
    }

    pub fn shape(&self, class: &ClassName) -> Option<&Shape> {
        self.derived.shapes.get(class)
    }

    fn trusts(&self, then: Timestamp) -> bool {
        self.policy().controller.trusts(then, Timestamp::now())
    }

    pub fn is_fresh(&self) -> bool {
        self.trusts(self.snapshot.written_at)
    }

    /// `None` if the snapshot lacks the user and `sguard-controld` does not answer in time.
    pub fn user(&self, uid: u32) -> Option<Cow<'_, UserFacts>> {
        let is_recent = |user: &&UserFacts| self.trusts(user.checked_at);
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

    /// To be called once this snapshot is the one in use, or a user would be in neither.
    pub fn forget_overtaken_answers(&self) {
        locked(&self.derived.answers).retain(|uid, answer| {
            self.snapshot.users.get(uid).is_none_or(|known| known.checked_at < answer.checked_at)
        });
    }

    /// An error if it is not known yet, and could give the job its class.
    pub fn default_account(&self, uid: u32) -> Result<Option<&str>, &'static str> {
        match &self.snapshot.default_accounts {
            Some(accounts) => Ok(accounts.get(&uid).map(String::as_str)),
            None if self.policy().has_accounts() && self.policy().enforces_any() => {
                Err("default accounts are not known yet; try again, or name the account")
            }
            None => Ok(None),
        }
    }

    /// Whether any class is sensitive and enforced.
    pub fn guards_any_class(&self) -> bool {
        self.derived.guards_any_class
    }

    /// By any name that a request's host can have.
    pub fn compute_host(&self, name: &str) -> Option<&Host> {
        self.derived.hosts.get(name)
    }
}
