//! What a class requires of its nodes' posture, and of its container images.

use std::path::PathBuf;

use sguard_types::text::{listed, quoted, shown_or};
use sguard_types::{ImageFault, ImageRules, is_repository};

use super::{Breach, Check, Job, Rule};
use crate::fitness::untrusted_node;
use crate::syntax::{Section, value};

/// The image rules travel in each job's stamp, which has to stay small.
const MOST_SOURCES: usize = 32;
/// Each key can cost a job step one run of cosign.
const MOST_KEYS: usize = 8;

pub const RULES: &[Rule] = &[
    Rule {
        key: "node_requires",
        read: |key, class| {
            let trust = key.trust;
            key.set(&mut class.node_requires, |it| trust.requirements(it));
        },
        show: |class| shown_or(class.node_requires.iter().map(|it| it.name()), "nothing"),
        is_set: |class| !class.node_requires.is_empty(),
        check: Check::One(node_requires),
        term: Some(|_, class, _| {
            let names = class.node_requires.iter().map(|it| it.name());
            (!class.node_requires.is_empty()).then(|| ("nodes meet", listed(names)))
        }),
        is_weaker: |reader, owner| !reader.node_requires.is_superset(&owner.node_requires),
        ..Rule::DEFAULT
    },
    Rule {
        key: "images",
        read: |key, class| class.images = key.table.table(key.name, read_images),
        show: |class| shown_or(class.images.as_ref().map(show_images), "any"),
        check: Check::One(images),
        term: Some(|_, class, _| {
            Some(("containers", class.images.as_ref()?.remedy(ImageFault::OtherRegistry)))
        }),
        is_weaker: |reader, owner| owner.images.is_some() && reader.images.is_none(),
        ..Rule::NO_QUEUE
    },
];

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
    let registries =
        table.get("registries", |it| at_most(MOST_SOURCES, value::list(it, registry)?));
    let folders = table.get("folders", |it| at_most(MOST_SOURCES, value::list(it, path)?));
    let keys = table.get("keys", |it| at_most(MOST_KEYS, value::list(it, path)?));
    ImageRules {
        registries: registries.unwrap_or_default(),
        folders: folders.unwrap_or_default(),
        keys: keys.unwrap_or_default(),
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
