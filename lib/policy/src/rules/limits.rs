//! How much a job may ask for, and for how long.

use jiff::SignedDuration;
use sguard_types::text::{counted, quoted, shown_or};
use sguard_types::{Isolation, TimeLimit};

use super::{Breach, Check, Job, Rule};
use crate::Agreement;
use crate::refusal::use_option;
use crate::syntax::{Section, value};

pub const RULES: &[Rule] = &[
    Rule {
        key: "qos",
        read: |key, class| class.qos = key.names("allow any").map(value::lower),
        show: |class| shown_or(class.qos.iter().flatten(), "any"),
        is_set: |class| class.qos.is_some(),
        check: Check::One(qos),
        term: Some(|_, class, _| Some(("QOS", class.qos.as_ref()?.join(", ")))),
        ..Rule::DEFAULT
    },
    Rule {
        key: "max_time",
        read: |key, class| class.max_time = key.get(value::time_limit),
        show: |class| shown_or(class.max_time, "none"),
        is_set: |class| class.max_time.is_some(),
        check: Check::One(max_time),
        term: Some(|_, class, _| Some(("time", format!("up to {}", class.max_time?)))),
        ..Rule::DEFAULT
    },
    Rule {
        key: "max_gpus",
        read: |key, class| class.max_gpus = key.get(|it| value::integer(it, 0..=1_000_000)),
        show: |class| shown_or(class.max_gpus, "none"),
        is_set: |class| class.max_gpus.is_some(),
        check: Check::One(max_gpus),
        term: Some(|_, class, _| Some(("GPUs", format!("up to {}", class.max_gpus?)))),
        ..Rule::DEFAULT
    },
    Rule {
        key: "agreement",
        read: |key, class| class.agreement = key.table.table(key.name, read_agreement).flatten(),
        show: |class| {
            let show = |it: &Agreement| format!("{}, until {}", it.id, it.expires);
            shown_or(class.agreement.as_ref().map(show), "none")
        },
        is_set: |class| class.agreement.is_some(),
        check: Check::One(agreement),
        term: Some(|_, class, now| {
            let Agreement { id, expires } = class.agreement.as_ref()?;
            let text = match *expires > now {
                true => format!("{id}: jobs must end before {expires}"),
                false => format!("{id}: expired at {expires}, so no job is admitted"),
            };
            Some(("agreement", text))
        }),
        ..Rule::DEFAULT
    },
];

pub fn default_qos<'p>(job: &Job<'p, '_>) -> Option<&'p str> {
    let first = job.class.qos.as_ref()?.first()?;
    job.request.qos_names().next().is_none().then_some(first)
}

fn qos<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let allowed = job.class.qos.as_ref()?;
    let is_allowed = |asked| allowed.iter().any(|qos| qos.eq_ignore_ascii_case(asked));
    let asked = job.request.qos_names().find(|asked| !is_allowed(asked))?;
    Some(job.breach("qos", move || {
        let problem = format!("class \"{}\" may not use QOS {}", job.name, quoted(asked));
        (problem, use_option("qos", allowed) + ", or leave the QOS out")
    }))
}

pub fn default_time(job: &Job) -> Option<TimeLimit> {
    let needs_limit = job.class.max_time.is_some() || job.class.agreement.is_some();
    (needs_limit && job.request.time_limit.is_none()).then(|| job.usual_time_limit())
}

fn max_time<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let (class, max) = (job.name, job.class.max_time?);
    let asked = job.request.time_limit.filter(|&asked| asked > max)?;
    Some(job.breach("max_time", move || {
        let problem = format!("the time limit is {asked}, and class \"{class}\" allows {max}");
        (problem, format!("use --time={max} or less"))
    }))
}

fn max_gpus<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let (class, max) = (job.name, job.class.max_gpus?);
    let asked = job.request.gpus.max(gpus_of_whole_nodes(job).unwrap_or(0));
    let wording = move || {
        let (asked, most) = (counted(asked, "GPU"), counted(max, "GPU"));
        let nodes = "on no more nodes than they need: a whole node comes with its GPUs";
        let problem = format!("the job takes at least {asked}, and class \"{class}\" allows {max}");
        (problem, format!("ask for {most} or fewer, {nodes}"))
    };
    (asked > max.into()).then(|| job.breach("max_gpus", wording))
}

/// With `isolation = "node"`, a job gets all GPUs of its nodes. The job cannot ask for part of a
/// node, so its last node counts as one GPU.
fn gpus_of_whole_nodes(job: &Job) -> Option<u64> {
    let layout =
        job.request.layout.filter(|_| job.class.protections.isolation == Isolation::Node)?;
    let of_partition = |name: &str| Some(layout.partitions.get(name)?.fewest_gpus);
    let of_class = || job.class.partitions.iter().filter_map(|name| of_partition(name)).min();
    let each = job.partitions().filter_map(of_partition).min().or_else(of_class)?;
    let nodes = job.request.node_count.max(job.request.nodes.len() as u64);
    Some(nodes.saturating_sub(1).saturating_mul(each).saturating_add(each.min(1)))
}

fn read_agreement(table: &mut Section) -> Option<Agreement> {
    let (id, expires) = (table.require("id", value::text), table.require("expires", value::moment));
    Some(Agreement { id: id?, expires: expires? })
}

fn agreement<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let Agreement { id, expires } = job.class.agreement.as_ref()?;
    let left = expires.duration_since(job.request.starts_at?);
    let fits = match job.request.time_limit.or(job.defaults.time_limit) {
        Some(TimeLimit::Minutes(minutes)) => SignedDuration::from_mins(minutes.into()) <= left,
        Some(TimeLimit::Unlimited) => false,
        None => left.is_positive(),
    };
    let wording = move || {
        let agreement = format!("agreement {} of class \"{}\"", quoted(id), job.name);
        let problem = format!("the job would not end before {agreement} expires, at {expires}");
        let shorten =
            |max| format!("give it a time limit that ends before then: --time={max} or less");
        let renew = "ask your admin to have the agreement renewed";
        (problem, TimeLimit::at_most(left).map_or(renew.into(), shorten))
    };
    (!fits).then(|| job.breach("agreement", wording))
}
