//! The commands and policies that the manual shows. `packages.rs` runs the installation page's.

use std::fs;

use sguard_e2e::{Cluster, EXAMPLE_POLICY, PHI, blocks, phi_with, shipped};

/// What stands in for a reader's own names.
const NAMES: [(&str, &str); 16] = [
    (" [DIR]", ""),
    ("42", "1"),
    ("trial1", "trial42"),
    (" JOB", " 1"),
    ("STORE", "trial"),
    ("USER", "clinician"),
    ("TEXT", "a"),
    ("COPY/NODE", "/mnt/gpu7/var/lib/sguard/audit/secure1"),
    ("./from-gpu7/gpu7", "/mnt/gpu7/var/lib/sguard/audit/secure1"),
    (" NODE", " secure1"),
    ("HOST", "secure1"),
    ("ssh gpu7", "ssh open1"),
    ("clush -a", "clush -S -w open[1-2],secure[1-2]"),
    ("COMMAND", "true"),
    ("$when", "--from 2020-01-01 --to 2100-01-01"),
    ("srun --gpus=1", "srun -w open1 --gpus=1"),
];

fn pages() -> Vec<String> {
    let names = fs::read_dir(shipped("docs"))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut pages =
        Vec::from_iter(names.map(|name| format!("docs/{name}")).chain(["README.md".into()]));
    // It moves the store that the others use.
    pages.sort_by_key(|page| (page.ends_with("confinement.md"), page.clone()));
    pages
}

fn commands(block: &str) -> Vec<String> {
    block.replace("\\\n", "").replace("|\n", "|").lines().map(String::from).collect()
}

#[test]
fn each_command_runs() {
    let cluster = Cluster::with("--accounting", &phi_with("file_records = \"paths\"", ""));
    cluster.srun("clinician", &format!("{PHI} -w secure1"), "touch /data/phi/a").succeeds();
    cluster.receipt(1);
    cluster.write("train.sh", "#!/bin/sh\n");
    cluster.admin(
        "cp train.sh job.sh; cp /etc/slurm/sguard.toml draft.toml; ln -s /etc/slurm/sguard.keys .; mkdir -p /mnt/gpu7/var/lib/sguard
         ssh secure1 cp -r /var/lib/sguard/audit /mnt/gpu7/var/lib/sguard",
    );
    let (makefile, mut count) = (fs::read_to_string(shipped("Makefile")).unwrap(), 0);
    let targets = Vec::from_iter(
        makefile.lines().find_map(|line| line.strip_prefix(".PHONY:")).unwrap().split(' '),
    );
    for page in pages() {
        // A console block shows what some state of the cluster gives, so its commands need only be understood.
        let shown = blocks(&page, "console").concat();
        let shown = shown
            .lines()
            .filter_map(|line| line.strip_prefix("$ "))
            .map(|line| (line.to_owned(), false));
        for (line, must_succeed) in commands(&blocks(&page, "sh").concat())
            .into_iter()
            .map(|line| (line, true))
            .chain(shown)
        {
            if let Some((_, rest)) = line.split(" #").next().unwrap().split_once("make ") {
                assert!(targets.contains(&rest.split(' ').next().unwrap()), "{page}: {line}");
                continue;
            }
            if page.ends_with("install.md") || line.contains("target/release/sguard-sandbox") {
                continue;
            }
            let line = NAMES.iter().fold(line, |line, (from, to)| line.replace(from, to));
            let run = || match page.ends_with("jobs.md") || page.ends_with("researcher.md") {
                true => cluster.user("clinician", &format!("cp train.sh ~; cd; {line}")),
                false => cluster.on("controller", &format!("set -o pipefail; {line}")),
            };
            // These show a refusal, or may meet a job or a record that is still on its way.
            let may_find = ["explain", "report", "verify", "gpu-marker find"]
                .iter()
                .any(|it| line.contains(it));
            let outcome = run();
            let has_found =
                outcome.status == 1 && (!must_succeed || may_find && !outcome.stdout.is_empty());
            assert!(outcome.status == 0 || has_found, "{page}: {outcome:#?}");
            count += 1;
        }
    }
    assert!(count > 40, "{count}");
}

#[test]
fn each_policy_is_valid() {
    let starters = fs::read_dir(shipped("slurm-conf/starters"))
        .unwrap()
        .map(|it| fs::read_to_string(it.unwrap().path()).unwrap());
    let classes = EXAMPLE_POLICY.split("[store.trial]").next().unwrap();
    let fragments = pages().into_iter().flat_map(|page| blocks(&page, "toml"));
    let whole =
        |text: String| if text.contains("version =") { text } else { format!("{classes}{text}") };
    for text in starters.chain(fragments.map(whole)) {
        let main = sguard_policy::Source { file: "sguard.toml".into(), text: text.clone() };
        let policy = sguard_policy::PolicyText { main, included: None }
            .parse()
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert!(policy.contradictions(None).is_empty(), "{text}");
    }
}

#[test]
fn each_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    for page in pages() {
        for link in fs::read_to_string(shipped(&page)).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() {
                shipped(&page)
            } else {
                shipped(&page).with_file_name("").join(file)
            };
            let text = fs::read_to_string(file).unwrap_or_else(|_| panic!("{page}: {link}"));
            assert!(
                part.is_empty()
                    || text.lines().any(|line| line.starts_with('#') && anchor(line) == part),
                "{page}: {link}"
            );
        }
    }
}
