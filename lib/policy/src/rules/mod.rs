//! The keys of a `[class.NAME]` table. Each is one [`Rule`] in the list of one file here.
//!
//! The parser, the decision, `sguard policy show`, `sguard classes`, `sguard explain` and the prolog
//! all work from these lists. docs/architecture.md says how to add a rule.

mod general;
mod job;
mod limits;
mod members;
mod nodes;
mod protections;
mod stores;
mod trust;

use jiff::Timestamp;
use sguard_types::{Console, Mode, Waivable};
use toml::de::DeValue;

pub use self::job::{Breach, Job};
use crate::class::Named;
use crate::syntax::Section;
use crate::{Class, Defaults, Policy, Request, Stage};

/// In the order in which keys are read and shown, and in which a refusal gives its reasons.
const LISTS: &[&[Rule]] = &[
    // First, as `sensitive` sets the defaults of later keys.
    general::RULES,
    members::RULES,
    nodes::RULES,
    stores::RULES,
    protections::RULES,
    limits::RULES,
    trust::RULES,
];

pub fn all() -> impl Iterator<Item = &'static Rule> {
    LISTS.iter().copied().flatten()
}

/// One key of a class. An entry takes the fields that it leaves out from [`Rule::DEFAULT`].
pub struct Rule {
    pub key: &'static str,
    read: fn(&mut Key, &mut Class),
    /// The value, as `sguard policy show` prints it.
    pub show: fn(&Class) -> String,
    /// Whether the rule restricts this class at all. If not, its check is skipped.
    is_set: fn(&Class) -> bool,
    /// Whether a class that sets the rule needs squeue's view of each job at the job's start.
    needs_queue: bool,
    check: Check,
    /// The key's line in `sguard classes`, if it is set. The JSON has only keys with such a line.
    term: Option<TermOf>,
    /// What `sguard explain` says of the rule if the job is admitted in this mode.
    pub when_met: fn(&Class, Mode) -> Option<&'static str>,
    /// Whether the first class is less strict than the second, whose stores it reads.
    pub is_weaker: fn(&Class, &Class) -> bool,
}

/// A label, and the text after it.
type Term = (&'static str, String);
type TermOf = fn(&Policy, &Class, Timestamp) -> Option<Term>;

enum Check {
    /// The key is applied elsewhere, or judged by another key's check.
    None,
    One(for<'j> fn(&'j Job) -> Option<Breach<'j>>),
    Many(for<'j> fn(&'j Job) -> Vec<Breach<'j>>),
}

impl Rule {
    /// Fails closed: without `read` the key is unknown, and the prolog looks at the queue.
    const DEFAULT: Self = Self {
        key: "",
        read: |_, _| {},
        show: |_| String::new(),
        is_set: |_| true,
        needs_queue: true,
        check: Check::None,
        term: None,
        when_met: |_, _| None,
        is_weaker: |_, _| false,
    };

    /// For a key that needs no more of a starting job than its owner, account and partition.
    const NO_QUEUE: Self = Self { needs_queue: false, ..Self::DEFAULT };
}

struct Key<'k, 't> {
    name: &'static str,
    table: &'k mut Section<'t>,
    /// Only its settings are complete.
    policy: &'k Policy,
}

impl Key<'_, '_> {
    /// The value; `None` if the key is absent, or is wrong and has been reported.
    fn get<T>(&mut self, convert: impl FnOnce(&DeValue) -> Result<T, String>) -> Option<T> {
        self.table.get(self.name, convert)
    }

    /// Leaves `field` at its default if [`Self::get`] gives no value.
    fn set<T>(&mut self, field: &mut T, convert: impl FnOnce(&DeValue) -> Result<T, String>) {
        if let Some(value) = self.get(convert) {
            *field = value;
        }
    }

    /// A list of at least one name. `otherwise` says what leaving the key out would do.
    fn names(&mut self, otherwise: &str) -> Option<Vec<String>> {
        let remedy = format!("name one, or leave the key out to {otherwise}");
        self.get(|value| crate::syntax::value::some_names(value, &remedy))
    }
}

impl<'p, 'r> Job<'p, 'r> {
    /// A new job gets its class's defaults for what the request leaves out.
    pub fn new(policy: &'p Policy, (name, class): Named<'p>, request: &'r Request<'r>) -> Self {
        let (defaults, is_member) = (Defaults::default(), class.admits(request.owner));
        let mut job = Self { policy, name, class, request, defaults, is_member };
        if request.stage == Stage::New {
            job.defaults.study = stores::default_study(&job);
            job.defaults.partition = nodes::default_partition(&job);
            job.defaults.qos = limits::default_qos(&job);
            // After the partition, whose DefaultTime counts.
            job.defaults.time_limit = limits::default_time(&job);
        }
        job
    }

    /// Every rule that the job breaks, whether or not a permit waives the rule.
    pub fn breaches(&self) -> Vec<Breach<'_>> {
        let mut breaches = Vec::new();
        for (at, rule) in all().enumerate() {
            match rule.check {
                Check::None => {}
                _ if self.class.unset_rules.contains(&at) => {}
                Check::One(check) => breaches.extend(check(self)),
                Check::Many(check) => breaches.append(&mut check(self)),
            }
        }
        breaches
    }
}

impl Class {
    pub(crate) fn read(table: &mut Section, policy: &Policy) -> Self {
        let (mode, console_limit) = (policy.mode, Console::DEFAULT_LIMIT);
        let mut class = Self { mode, console_limit, ..Self::default() };
        for rule in all() {
            (rule.read)(&mut Key { name: rule.key, table, policy }, &mut class);
        }
        let unset = all().enumerate().filter(|(_, rule)| !(rule.is_set)(&class));
        Self { unset_rules: unset.map(|(at, _)| at).collect(), ..class }
    }

    /// Whether the prolog can judge the class's jobs without asking slurmctld about them.
    pub fn is_plain(&self) -> bool {
        !all().any(|rule| rule.needs_queue && (rule.is_set)(self))
    }

    /// Whether the class has the rule, so that a grant or an override has something to waive.
    pub fn sets(&self, waivable: Waivable) -> bool {
        all().any(|rule| rule.key == waivable.key() && (rule.is_set)(self))
    }

    /// What a researcher needs to know to submit a job of the class, as labelled lines.
    pub fn terms(&self, policy: &Policy, now: Timestamp) -> Vec<Term> {
        let set = all().filter(|rule| (rule.is_set)(self));
        let mut terms = Vec::from_iter(set.filter_map(|rule| rule.term?(policy, self, now)));
        // The one line that every class has comes first.
        terms.sort_by_key(|(label, _)| *label != "partitions");
        terms
    }

    /// The keys behind [`Self::terms`].
    pub fn term_keys() -> impl Iterator<Item = &'static str> {
        all().filter(|rule| rule.term.is_some()).map(|rule| rule.key)
    }
}

/// Whether every name in `inner` is in `outer`. An absent list counts as empty.
fn is_subset(inner: &Option<Vec<String>>, outer: &Option<Vec<String>>) -> bool {
    inner.iter().flatten().all(|name| outer.iter().flatten().any(|other| other == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_of_a_class_has_exactly_one_rule() {
        let mut class = Class::default();
        // JSON leaves these two out at their defaults.
        class.protections.console = sguard_types::Console::None;
        class.protections.ingress.push(std::net::IpAddr::from([10, 0, 0, 1]).into());
        let json = serde_json::to_value(class).unwrap();
        let mut keys = Vec::from_iter(all().map(|rule| rule.key));
        let mut fields = Vec::from_iter(json.as_object().unwrap().keys());
        keys.sort();
        fields.sort();
        assert_eq!(fields, keys);
    }

    #[test]
    fn each_waivable_is_named_as_a_rule() {
        for waivable in Waivable::all() {
            assert!(all().any(|rule| rule.key == waivable.key()), "{waivable:?}");
        }
    }
}
