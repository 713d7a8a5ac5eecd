//! Checks of what classes require of nodes and of images.

use std::collections::BTreeSet;

use sguard_attest::inventory::Baseline;
use sguard_attest::posture::Posture;
use sguard_attest::read_gpus;
use sguard_attest::verdicts::{Verdicts, postures_now};
use sguard_policy::{Class, Policy};
use sguard_state::files::check_trusted;
use sguard_types::Requirement;
use sguard_types::text::{listed, quoted};

use super::policy::without_policy;
use super::{Check, Finding, Scope, Site, error, warning};

pub const CHECKS: &[Check] = &[
    Check {
        name: "posture",
        scope: Scope::Node,
        needs_root: true,
        sound: "the node meets what its classes require",
        run: posture,
    },
    Check {
        name: "trusted-nodes",
        scope: Scope::Controller,
        needs_root: true,
        sound: "each class's nodes meet what it requires",
        run: trusted_nodes,
    },
    Check {
        name: "inventory",
        scope: Scope::Node,
        needs_root: true,
        sound: "no part differs from a baseline",
        run: inventory,
    },
    Check {
        name: "images",
        scope: Scope::Node,
        needs_root: true,
        sound: "only root can change the classes' image folders and keys",
        run: images,
    },
];

/// All of them, if slurmctld does not answer.
pub fn classes_here<'p>(site: &Site, policy: &'p Policy) -> Vec<&'p Class> {
    match site.layout.as_ref().zip(site.node.as_ref()) {
        Some((layout, node)) => {
            policy.classes_on(layout, node.name()).map(|it| &policy.classes[it]).collect()
        }
        None => policy.classes.values().collect(),
    }
}

fn posture(site: &Site) -> Vec<Finding> {
    let (Ok(policy), Some(node)) = (&site.policy, &site.node) else { return without_policy() };
    let wanted =
        classes_here(site, policy).into_iter().flat_map(|it| &it.node_requires).copied().collect();
    let posture =
        Posture::measure(&wanted, &policy.posture, || read_gpus(node, &site.conf, &policy.health));
    let finding = |(requirement, cause): (&Requirement, _)| {
        let message = format!("it does not meet \"{}\": {cause}", requirement.name());
        warning(message, "mend that; until then it takes no job of a class that requires it")
    };
    posture.lacks.iter().map(finding).collect()
}

fn trusted_nodes(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    let Some(layout) = site.layout.as_ref().filter(|_| !policy.requirements().is_empty()) else {
        return Vec::new();
    };
    let postures = match postures_now(&[], policy.attestation.as_ref()) {
        Ok(postures) => postures,
        Err(cause) => return vec![error(cause, "mend that; until then such jobs do not start")],
    };
    let verdicts = policy.attestation.as_ref().and_then(|it| Verdicts::read(&site.conf, it).ok());
    let mut findings = Vec::new();
    for class @ (name, rules) in &policy.classes {
        let fitness = policy.fitness(class, policy.usable_partitions(rules), layout, &postures);
        for requirement in &rules.node_requires {
            let lacking = fitness.unfit().filter(|(_, lacks)| lacks.contains(requirement));
            let nodes = BTreeSet::from_iter(lacking.map(|(node, _)| node));
            let Some(&first) = nodes.first() else { continue };
            let remedy = match (
                requirement,
                verdicts.as_ref().and_then(|it| it.nodes.get(first)?.failure.as_ref()),
            ) {
                (Requirement::Attested, Some(cause)) => format!("the verifier says: {cause}"),
                (Requirement::Attested, None) => {
                    "there is no verdict yet; see that slurmd and sguard-controld run".into()
                }
                _ => "`sguard doctor` on each says why".into(),
            };
            let message = format!(
                "class \"{name}\" requires {}, and is kept off {}",
                quoted(requirement.name()),
                listed(&nodes)
            );
            findings.push(warning(message, remedy));
        }
    }
    findings
}

fn inventory(_: &Site) -> Vec<Finding> {
    let remedy = "find out who changed it; `sguard inventory --accept` makes it the baseline";
    match Baseline::read() {
        Ok(baseline) => {
            baseline.iter().flat_map(|it| &it.changes).map(|it| warning(it, remedy)).collect()
        }
        Err(cause) => vec![warning(cause, "`sguard inventory --accept` begins anew")],
    }
}

fn images(site: &Site) -> Vec<Finding> {
    let Ok(policy) = &site.policy else { return without_policy() };
    let rules = classes_here(site, policy).into_iter().flat_map(|class| &class.images);
    let paths = BTreeSet::from_iter(rules.flat_map(|it| it.folders.iter().chain(&it.keys)));
    let causes = paths.into_iter().filter_map(|path| check_trusted(path, None).err());
    causes
        .map(|cause| error(cause, "mend that; until then the images that rest on it are refused"))
        .collect()
}
