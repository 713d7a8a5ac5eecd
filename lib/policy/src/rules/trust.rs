//! What a class requires of its nodes' posture, and of its container images.

use std::path::PathBuf;

use sguard_types::text::{listed, quoted, shown_or};
use sguard_types::{ImageFault, ImageRules, Requirement, is_repository};
use strum::VariantArray;
use toml::de::DeValue;

use super::{Breach, Check, Job, Key, Rule};
use crate::placement::untrusted_node;
use crate::syntax::{Section, value};
use crate::{Class, Policy, PostureSettings};

/// The image rules travel in each job's stamp, which has to stay small.
const MOST_SOURCES: usize = 32;
/// Each key can cost a job step one run of cosign.
const MOST_KEYS: usize = 8;

pub const RULES: &[Rule] = &[
    Rule {
        key: "node_requires",
        read: read_requirements,
        show: |class| shown_or(class.node_requires.iter().map(|it| it.name()), "nothing"),
        is_set: |class| !class.node_requires.is_empty(),
        check: Check::One(node_requires),
        term: Some(|_, class, _| {
            Some(("nodes meet", listed(class.node_requires.iter().map(|it| it.name()))))
        }),
        is_weaker: |reader, owner| !reader.node_requires.is_superset(&owner.node_requires),
        ..Rule::DEFAULT
    },
    Rule {
        key: "images",
        read: |key, class| class.images = key.table.table(key.name, read_images),
        show: |class| shown_or(class.images.as_ref().map(show_images), "any"),
        is_set: |class| class.images.is_some(),
        check: Check::One(images),
        term: Some(|_, class, _| {
            Some(("containers", class.images.as_ref()?.remedy(ImageFault::OtherRegistry)))
        }),
        is_weaker: |reader, owner| owner.images.is_some() && reader.images.is_none(),
        ..Rule::NO_QUEUE
    },
];

fn read_requirements(key: &mut Key, class: &mut Class) {
    let Policy { posture: PostureSettings { drivers, vbios }, attestation, .. } = key.policy;
    let read = |typed: String| {
        let found = value::named(&typed.replace('_', "-"), Requirement::VARIANTS)?;
        let missing = match found {
            Requirement::ApprovedDriver if drivers.is_empty() => "`drivers` under [posture]",
            Requirement::ApprovedVbios if vbios.is_empty() => "`vbios` under [posture]",
            Requirement::Attested if attestation.is_none() => "`command` under [attestation]",
            _ => return Ok(found),
        };
        Err(format!("no node could meet \"{}\"; add {missing}", found.name()))
    };
    class.node_requires.extend(key.get(|it| value::list(it, read)).unwrap_or_default());
}

fn node_requires<'j>(job: &'j Job) -> Option<Breach<'j>> {
    job.request.postures?.iter().find_map(|(node, met)| {
        let lacks = Some(job.class.unmet_by(Some(met))).filter(|it| !it.is_empty())?;
        let reason = move || untrusted_node(job.name, node, &lacks);
        Some(Breach { waivable: None, reason: Box::new(reason) })
    })
}

fn images<'j>(job: &'j Job) -> Option<Breach<'j>> {
    let (class, rules) = (job.name, job.class.images.as_ref().filter(|_| job.may_see_details())?);
    let fault = job.request.containers.iter().find_map(|it| rules.judge(it).err())?;
    Some(job.breach("images", move || {
        (format!("class \"{class}\" runs only approved images, and {fault}"), rules.remedy(fault))
    }))
}

fn show_images(ImageRules { registries, folders, keys }: &ImageRules) -> String {
    let paths = |paths: &[PathBuf]| shown_or(paths.iter().map(|path| path.display()), "none");
    let registries = shown_or(registries, "none");
    format!("registries: {registries}; folders: {}; keys: {}", paths(folders), paths(keys))
}

fn read_images(table: &mut Section) -> ImageRules {
    if !table.has("registries") && !table.has("folders") {
        table.expect("registries");
    }
    let path = |typed: String| match typed.len() {
        ..=255 => value::full_path(typed),
        _ => Err(format!("{} is longer than 255 bytes", quoted(&typed))),
    };
    let registries = |it: &DeValue| at_most(MOST_SOURCES, value::list(it, registry)?);
    let paths = |most| move |it: &DeValue| at_most(most, value::list(it, path)?);
    ImageRules {
        registries: table.get("registries", registries).unwrap_or_default(),
        folders: table.get("folders", paths(MOST_SOURCES)).unwrap_or_default(),
        keys: table.get("keys", paths(MOST_KEYS)).unwrap_or_default(),
    }
}

fn at_most<T>(most: usize, items: Vec<T>) -> Result<Vec<T>, String> {
    match items.len() {
        0 => Err("the list is empty; name one, or leave the key out".into()),
        count if count > most => Err(format!("it may list {most}, and lists {count}")),
        _ => Ok(items),
    }
}

fn registry(typed: String) -> Result<String, String> {
    let name = typed.trim_end_matches(['/', '#']).replacen('#', "/", 1).to_ascii_lowercase();
    let examples = "\"images.example.org\" or \"images.example.org:5000/team\"";
    match is_repository(&name) {
        true => Ok(name),
        false => Err(format!("{} is not like {examples}", quoted(&typed))),
    }
}
