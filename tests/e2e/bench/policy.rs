//! The memory that it takes to load a policy.

use sguard_e2e::{Cluster, EXAMPLE_POLICY};

use crate::measure::report;

pub fn memory() -> bool {
    let cluster = Cluster::start();
    // Seconds, and the peak in MiB.
    let check = |more: String, said: &str| {
        cluster.write("/tmp/policy.toml", &format!("{EXAMPLE_POLICY}{more}"));
        let measured = cluster.admin(&format!(
            "/usr/bin/time -qf '%e %M' -o /tmp/time sguard policy check --offline /tmp/policy.toml 2>&1 |
                 grep -F '{said}' >/dev/null
             cat /tmp/time"
        ));
        let (seconds, peak) = measured.split_once(' ').unwrap();
        (seconds.parse::<f64>().unwrap(), peak.parse::<f64>().unwrap() / 1024.0)
    };
    let class = |n| format!("[class.c{n}]\npartitions = [\"open\"]\nnodes = \"n[1-65000]\"\n");
    let key = |n| format!("k{n}{} = 1\n", ".a".repeat(70));
    let (_, example) = check(String::new(), "is valid");
    let figures = [
        ("memory, 1,000 classes of 65,000 nodes", (0..1000).map(class).collect(), "1002 classes"),
        ("memory, refusing 1,750,000 tables", (0..25_000).map(key).collect(), "past the limit"),
    ];
    let met = figures.map(|(what, text, said)| {
        let (seconds, peak) = check(text, said);
        let detail =
            format!("{peak:.1} MiB in {seconds} s; the example policy takes {example:.1} MiB");
        let more = peak - example;
        report(what, &format!("{more:+.1} MiB"), "< 10 more", more < 10.0, &detail)
    });
    !met.contains(&false) & in_slurmctld(&(0..1000).map(class).collect::<String>())
}

/// slurmctld's peak after it has decided on a job, with these classes and without them.
fn in_slurmctld(classes: &str) -> bool {
    let [example, large] = ["", classes].map(|more| {
        let cluster = Cluster::with_policy(&format!("{EXAMPLE_POLICY}{more}"));
        cluster.submit("student", "--hold --wrap=true");
        let peak =
            cluster.admin("awk '/^VmHWM/ { print $2 }' /proc/$(cat /run/slurmctld.pid)/status");
        peak.parse::<f64>().unwrap() / 1024.0
    });
    let (more, detail) = (large - example, format!("{large:.1} MiB and {example:.1} MiB"));
    let what = "slurmctld's memory with those 1,000 classes";
    report(what, &format!("{more:+.1} MiB"), "< 10 more", more < 10.0, &detail)
}
