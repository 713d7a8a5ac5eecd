//! Where a class's jobs may run, and beside whom.

use sguard_types::text::{listed, quoted, shown_or};
use sguard_types::{Isolation, Mode, SHELL_PARTITION, Sharing, Waivable};

use super::{Breach, Check, Job, Rule, is_subset};
use crate::NodeFault;
use crate::refusal::{ReasonKind, Wording, use_partition};
use crate::syntax::value;

pub const RULES: &[Rule] = &[
    Rule {
        key: "partitions",
        read: |key, class| {
            key.table.expect(key.name);
            let remedy = "name at least one partition";
            key.set(&mut class.partitions, |it| value::some_names(it, remedy));
            if class.partitions.iter().any(|name| name == SHELL_PARTITION) {
                let message = "each confined class with limited egress may use it; leave it out";
                key.table
                    .reject(key.name, &format!("\"{SHELL_PARTITION}\" is not listed: {message}"));
            }
        },
        show: |class| class.partitions.join(", "),
        // Also judges `regions`, `nodes` and `features`.
        check: Check::Many(placement),
        term: Some(|policy, class, _| {
            Some(("partitions", shown_or(policy.usable_partitions(class), "")))
        }),
        when_met: |_, mode| {
            (mode == Mode::Enforce).then_some("the partition is one of the class's")
        },
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "regions",
        read: |key, class| class.regions = key.names("allow any").map(value::lower),
        show: |class| shown_or(class.regions.iter().flatten(), "any"),
        is_set: |class| class.regions.is_some(),
        term: Some(|_, class, _| Some(("regions", class.regions.as_ref()?.join(", ")))),
        is_weaker: |reader, owner| {
            owner.regions.is_some()
                && !(reader.regions.is_some() && is_subset(&reader.regions, &owner.regions))
        },
        ..Rule::NO_QUEUE
    },
    Rule {
        key: "nodes",
        read: |key, class| class.nodes = key.get(value::nodes),
        show: |class| {
            shown_or(class.nodes.iter().map(|it| listed(it.patterns())), "those of its partitions")
        },
        is_set: |class| class.nodes.is_some(),
        ..Rule::DEFAULT
    },
    Rule {
        key: "features",
        read: |key, class| key.set(&mut class.features, |it| value::list(it, feature)),
        show: |class| shown_or(&class.features, "none"),
        is_set: |class| !class.features.is_empty(),
        term: Some(|_, class, _| Some(("features", class.features.join(", ")))),
        ..Rule::DEFAULT
    },
    Rule {
        key: "isolation",
        read: |key, class| key.set(&mut class.protections.isolation, value::choice),
        show: |class| class.protections.isolation.to_string(),
        is_set: |class| class.protections.excludes_others(),
        check: Check::One(isolation),
        is_weaker: |reader, owner| reader.protections.isolation < owner.protections.isolation,
        ..Rule::DEFAULT
    },
];

/// A feature becomes part of the job's `--constraint`, where punctuation has a meaning.
fn feature(name: String) -> Result<String, String> {
    if name.contains(|c: char| "&|,*[]()".contains(c) || c.is_whitespace()) {
        let name = quoted(&name);
        return Err(format!("{name} is not one feature; list each that a node must have"));
    }
    Ok(name)
}

pub fn default_partition<'p>(job: &Job<'p, '_>) -> Option<&'p str> {
    let needs_own = match job.request.partition {
        Some(SHELL_PARTITION) => !has_shell_nodes(job),
        // Snakemake looks up Slurm's default partition, and names it for each job that it submits.
        Some(asked) if job.request.parent.is_some() && is_slurms_default(job, asked) => {
            !job.class.has_partition(asked)
        }
        _ => job.request.partitions().next().is_none(),
    };
    if !needs_own {
        return None;
    }
    // If no partition lies in the class's regions, the first is taken so that `regions` refuses it.
    let first = job.class.partitions.first().map(String::as_str);
    job.policy.usable_partitions(job.class).next().or(first)
}

fn is_slurms_default(job: &Job, partition: &str) -> bool {
    job.request.layout.is_some_and(|it| it.default_partition.as_deref() == Some(partition))
}

/// Whether the job can be a session. The parts of a heterogeneous job cannot: they trust each
/// other's nodes, and a shell node runs other users' sessions too.
fn has_shell_nodes(job: &Job) -> bool {
    let suits = |layout| job.policy.suits_sessions(job.class, layout);
    job.class.mode == Mode::Enforce && !job.request.is_part && job.request.layout.is_some_and(suits)
}

/// Stops at the first breach that no permit covers: on a wrong partition the nodes are wrong too,
/// and saying so adds nothing. Of the breaches before it, each permit needs only one.
fn placement<'j>(job: &'j Job) -> Vec<Breach<'j>> {
    let of_partitions = partition(job).into_iter().chain(region(job));
    let any_node = std::iter::once_with(|| no_usable_node(job)).flatten();
    let mut found = Vec::<Breach>::new();
    for breach in of_partitions.chain(named_nodes(job)).chain(any_node) {
        let is_last = breach.waivable.is_none_or(|rule| job.permit_for(rule).is_none());
        if is_last || found.iter().all(|earlier| earlier.waivable != breach.waivable) {
            found.push(breach);
        }
        if is_last {
            break;
        }
    }
    found
}

fn use_own_partition(job: &Job) -> String {
    use_partition(&Vec::from_iter(job.policy.usable_partitions(job.class)))
}

fn partition<'j>(job: &'j Job) -> Option<Breach<'j>> {
    // A session is set up differently, so the shell partition cannot be one of several.
    let is_forbidden = |&asked: &&str| {
        !job.class.has_partition(asked) || asked == SHELL_PARTITION && !job.is_session()
    };
    let forbidden = move || job.partitions().filter(is_forbidden);
    forbidden().next()?;
    Some(job.breach("partitions", move || {
        let (class, asked) = (job.name, quoted(&Vec::from_iter(forbidden()).join(",")));
        (format!("class \"{class}\" may not run on partition {asked}"), use_own_partition(job))
    }))
}

fn region<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let regions = job.class.regions.as_ref()?;
    let asked = job.partitions().find(|it| !job.class.allows_region(job.policy.region_of(it)))?;
    Some(job.breach("regions", move || {
        let (class, asked, regions) = (job.name, quoted(asked), listed(regions));
        let problem =
            format!("partition {asked} is not in a region of class \"{class}\" ({regions})");
        (problem, use_own_partition(job))
    }))
}

/// Each fault of each node that the job names, or has been given.
fn named_nodes<'j>(job: &'j Job) -> impl Iterator<Item = Breach<'j>> {
    job.request.nodes.iter().flat_map(move |node| {
        let faults = job.request.layout.map(|it| job.policy.node_faults(job.class, it, node));
        let wording = move |fault| {
            let (class, node) = (job.name, quoted(node));
            let problem = format!("class \"{class}\" may not run on node {node}, which {fault}");
            (problem, "name other nodes or none, and no reservation of these".into())
        };
        faults.into_iter().flatten().flatten().map(move |fault| node_breach(job, fault, wording))
    })
}

/// Slurm would refuse such a job too, but would not say why.
fn no_usable_node<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let layout = job.request.layout.filter(|_| job.class.restricts_nodes())?;
    let mut first = None;
    for node in job.partitions().flat_map(|name| layout.nodes_of(name)) {
        // One node without a fault is enough.
        let fault = job.policy.node_fault(job.class, layout, node)?;
        first.get_or_insert((node, fault));
    }
    let (node, fault) = first?;
    Some(node_breach(job, fault, move |fault| {
        let (class, node) = (job.name, quoted(node));
        let problem = format!("no node of the partition suits class \"{class}\": {node} {fault}");
        (problem, "ask your admin to run `sguard policy check`".into())
    }))
}

fn node_breach<'j>(
    job: &'j Job,
    fault: NodeFault,
    wording: impl FnOnce(NodeFault) -> Wording + 'j,
) -> Breach<'j> {
    let waivable = match fault {
        // An override of `partitions` leads to nodes that ordinary classes use too.
        NodeFault::OutsidePartitions | NodeFault::General { .. } => Some(Waivable::Partitions),
        NodeFault::NotListed | NodeFault::LacksFeature(_) => None,
    };
    Breach { waivable, ..job.breach(fault.key(), || wording(fault)) }
}

fn isolation<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let (class, request) = (job.name, job.request);
    let is_dedicated =
        |node: &String| request.layout.is_some_and(|it| job.policy.is_dedicated(class, it, node));
    let is_broken = request.sharing != Sharing::None
        && !job.is_session()
        && match job.class.protections.isolation {
            Isolation::Shared => false,
            Isolation::User => request.sharing != Sharing::ByLabel,
            Isolation::Class => !request.nodes.iter().all(is_dedicated),
            Isolation::Node => true,
        };
    let wording = move || {
        let problem =
            format!("class \"{class}\" needs nodes of its own, and the job would share them");
        (problem, "release it or, if it is held again, submit it anew with --exclusive".into())
    };
    is_broken.then(|| job.breach("isolation", wording).with_kind(ReasonKind::SharedNode))
}
