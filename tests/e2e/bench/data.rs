//! Ingest and the scan, beside the tools that a site would use in their place.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use sguard_data::scan::NUMBERS;
use sguard_e2e::{Cluster, EXAMPLE_POLICY, quote};

use crate::disk;
use crate::measure::{medians, random, report};

const GIB: u64 = 1 << 30;
const OWN_PATTERN: &str = "MRN-[0-9]{7}";

/// A table of measurements and notes, with an identifier in one row of 20,000.
fn write_table(file: &Path, bytes: u64) {
    let mut block = String::new();
    for row in 0..400_000 {
        let note = match row % 60_000 {
            0 => "ssn 123-45-6789",
            20_000 => "paid with 4111 1111 1111 1111",
            40_000 => "see MRN-1234567",
            other => {
                ["no change since the last visit", "Follow-up in 6 weeks", "dose raised to 20 mg"]
                    [other % 3]
            }
        };
        let [id, day, value] = [9_999_999, 28, 1 << 50].map(|below| random((row, below), below));
        writeln!(block, "{id},2026-03-{:02},{},{note}", day + 1, value as f64 / 1e13).unwrap();
    }
    let mut to = File::create(file).unwrap();
    (0..bytes).step_by(block.len()).for_each(|at| {
        to.write_all(&block.as_bytes()[..block.len().min((bytes - at) as usize)]).unwrap()
    });
}

/// A cluster whose store and source lie on one real disk.
fn with_data(make: impl Fn(&Path)) -> Cluster {
    let cluster =
        Cluster::with_policy(&format!("{EXAMPLE_POLICY}[pattern.mrn]\nregex = '{OWN_PATTERN}'\n"));
    cluster.admin("mkdir /mnt/disk");
    disk::mount(&cluster, "controller", "/mnt/disk", 24);
    cluster.admin("cd /mnt/disk; mkdir in store; mount --bind store /vault/trial");
    make(&cluster.path("/mnt/disk/in"));
    cluster
}

/// Seconds, and the peak of its memory in MiB. Nothing else is waiting for the disk when it starts.
fn measure(cluster: &Cluster, command: &str) -> (f64, f64) {
    let timed = format!(
        "cd /mnt/disk; rm -rf /vault/trial/*; sync; /usr/bin/time -qf '%e %M' -o /tmp/time bash -c {} >/tmp/said; cat /tmp/time",
        quote(command)
    );
    let said = cluster.admin(&timed);
    let (seconds, memory) = said.split_once(' ').unwrap();
    (seconds.parse().unwrap(), memory.parse::<f64>().unwrap() / 1024.0)
}

/// Reports the speed as a share of the baseline's, and gives the peak of memory too.
fn compare(
    cluster: &Cluster,
    what: &str,
    sides: [&str; 2],
    rounds: usize,
    target: f64,
) -> (bool, f64) {
    let memory = std::cell::Cell::new(0.0_f64);
    let [own, base] = medians(&sides, rounds, |command| {
        let (seconds, peak) = measure(cluster, command);
        memory.set(if *command == sides[0] { memory.get().max(peak) } else { memory.get() });
        vec![seconds]
    });
    let detail = format!("{own:.1} s beside {base:.1} s, medians of {rounds}");
    (
        report(
            what,
            &format!("{:.2}", base / own),
            &format!(">= {target}"),
            base / own >= target,
            &detail,
        ),
        memory.get(),
    )
}

fn at_two_sizes(what: &str, beside: &str, sides: [&str; 2], target: f64) -> bool {
    let [(small, low), (large, high)] = [(1, 5), (10, 3)].map(|(size, rounds)| {
        let cluster = with_data(|dir| write_table(&dir.join("table.csv"), size * GIB));
        compare(&cluster, &format!("{what} of {size} GiB / {beside}"), sides, rounds, target)
    });
    let (ratio, detail) = (high / low, format!("{high:.1} and {low:.1} MiB"));
    report(
        &format!("{what}: memory at 10 GiB / at 1 GiB"),
        &format!("{ratio:.2}"),
        "< 1.1",
        ratio < 1.1,
        &detail,
    ) && small
        && large
}

const INGEST: [&str; 2] = [
    "sguard data ingest in --store trial --origin bench",
    "cp -r in /vault/trial && find /vault/trial -type f -exec sha256sum {} +",
];

pub fn ingest() -> bool {
    at_two_sizes("ingest", "cp and sha256sum", INGEST, 0.8)
}

pub fn ingest_small_files() -> bool {
    let cluster = with_data(|dir| {
        for folder in (0..100).map(|number| dir.join(number.to_string())) {
            fs::create_dir(&folder).unwrap();
            (0..160).for_each(|number| {
                fs::write(folder.join(number.to_string()), [number; 64 << 10]).unwrap()
            });
        }
    });
    compare(&cluster, "ingest of 16,000 files / cp and sha256sum", INGEST, 5, 0.8).0
}

pub fn scan() -> bool {
    // Both must find something. In the C locale grep is at its quickest.
    let grep =
        format!("LC_ALL=C grep -Ec {} in/table.csv", quote(&format!("{}|{OWN_PATTERN}", NUMBERS)));
    at_two_sizes("scan", "grep -E", ["sguard data scan in | grep -F pattern.mrn", &grep], 0.5)
}
