//! Checks of what classes require of nodes and of images.

use std::collections::BTreeSet;

use sguard_attest::inventory::Baseline;
use sguard_attest::posture::Posture;
use sguard_attest::read_gpus;
use sguard_attest::verdicts::{Verdicts, postures_now};
use sguard_state::files::check_trusted;
use sguard_types::Requirement;
use sguard_types::text::{listed, quoted};

use crate::{Findings, Site};

pub fn posture(site: &Site, found: &mut Findings) {
    let (Ok(policy), Some(node)) = (&site.policy, &site.node) else { return found.no_policy() };
    let classes = site.classes_of_partitions(policy);
    let wanted = classes.iter().flat_map(|class| &class.node_requires).copied().collect();
    let posture =
        Posture::measure(&wanted, &policy.posture, || read_gpus(node, &site.conf, &policy.health));
    for (requirement, cause) in &posture.lacks {
        found.warning(
            format!("the node does not meet \"{}\": {cause}", requirement.name()),
            "fix the cause; until then the node takes no job of a class with this requirement",
        );
    }
}

pub fn trusted_nodes(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return found.no_policy() };
    let Some(layout) = site.layout.as_ref().filter(|_| !policy.requirements().is_empty()) else {
        return;
    };
    let remedy = "fix the cause; until then jobs of classes with `node_requires` do not start";
    let postures = postures_now(&[], policy.attestation.as_ref());
    let Some(postures) = found.require(postures, remedy) else { return };
    let verdicts = policy.attestation.as_ref().and_then(|it| Verdicts::read(&site.conf, it).ok());
    for (name, class) in &policy.classes {
        let fitness =
            policy.fitness((name, class), policy.usable_partitions(class), layout, &postures);
        for requirement in &class.node_requires {
            let lacking = fitness.unfit().filter(|(_, lacks)| lacks.contains(requirement));
            let nodes = BTreeSet::from_iter(lacking.map(|(node, _)| node));
            let Some(&first) = nodes.first() else { continue };
            let failure = verdicts.as_ref().and_then(|it| it.nodes.get(first)?.failure.as_ref());
            let remedy = match (requirement, failure) {
                (Requirement::Attested, Some(cause)) => &format!("the verifier says: {cause}"),
                (Requirement::Attested, None) => {
                    "there is no verdict yet; check that slurmd and sguard-controld are running"
                }
                _ => "run `sguard doctor --only posture` on one of these nodes to see why",
            };
            let (needed, nodes) = (quoted(requirement.name()), listed(&nodes));
            let message = format!("class \"{name}\" requires {needed}, and is kept off {nodes}");
            found.warning(message, remedy);
        }
    }
}

pub fn inventory(_: &Site, found: &mut Findings) {
    let remedy = "find out who made the change; if it is intended, run `sguard inventory --accept`";
    match Baseline::read() {
        Ok(None) => {}
        Ok(Some(baseline)) => baseline.changes.iter().for_each(|it| found.warning(it, remedy)),
        Err(cause) => {
            found.warning(cause, "record a new baseline with `sguard inventory --accept`")
        }
    }
}

pub fn images(site: &Site, found: &mut Findings) {
    let Ok(policy) = &site.policy else { return found.no_policy() };
    let rules = site.classes_of_partitions(policy).into_iter().flat_map(|class| &class.images);
    for path in BTreeSet::from_iter(rules.flat_map(|it| it.folders.iter().chain(&it.keys))) {
        let remedy = "fix the cause; until then images that depend on it are refused";
        found.require(check_trusted(path, None), remedy);
    }
}
