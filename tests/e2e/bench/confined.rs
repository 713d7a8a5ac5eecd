//! A confined job, beside the same job on a cluster without sguard.

use sguard_e2e::{Cluster, PHI};

use crate::measure::{medians, milliseconds, report, time_script};

pub const PLAIN: &str = "--partition=secure --exclusive";

pub fn delay(what: &str, [plain, confined]: [f64; 2], most: f64) -> bool {
    let detail =
        format!("medians {confined:.1} ms and {plain:.1} ms: {:.2} times", confined / plain);
    let more = confined - plain;
    report(what, &format!("{more:+.1} ms"), &format!("<= {most} ms"), more <= most, &detail)
}

/// Slurm places batch jobs once a second, which would drown the rest. That wait is left out.
pub fn batch_start(cluster: &Cluster, options: &str) -> Vec<f64> {
    cluster.until_all_idle();
    let pipe = format!("{}/times", cluster.store());
    cluster.admin(&format!("rm -f {pipe}; mkfifo -m 666 {pipe}"));
    let script = format!(
        "cd /data/phi; printf '#!/bin/bash\\necho $EPOCHREALTIME >times' >~/job
         before=$EPOCHREALTIME; sbatch --quiet {options} ~/job; echo $before $EPOCHREALTIME"
    );
    let submitted = cluster.user("clinician", &script).succeeds();
    let times = format!("{submitted}\n{}", cluster.admin(&format!("cat {pipe}")));
    let placed = cluster.admin(
            "date +%s.%N -d $(grep 'Allocate JobId' /var/log/slurm/slurmctld.log | tail -n 1 | cut -c 2-24)",
        );
    vec![milliseconds(&times.replace('\n', &format!("\n{placed} "))).iter().sum()]
}

pub fn start() -> bool {
    let sides = [(Cluster::without_sguard(), PLAIN), (Cluster::start(), PHI)];
    let by_srun = medians(&sides, 21, |(cluster, options)| {
        cluster.until_all_idle();
        let script = format!("srun {options} bash -c \"echo $EPOCHREALTIME \\$EPOCHREALTIME\"");
        milliseconds(&cluster.user("clinician", &script).succeeds())
    });
    let by_sbatch = medians(&sides, 15, |(cluster, options)| batch_start(cluster, options));
    delay("srun to first instruction, more", by_srun, 100.0)
        & delay("sbatch to first instruction, more", by_sbatch, 100.0)
}

pub fn with_jobs(options: &str) -> [(Cluster, u32); 2] {
    [(Cluster::without_sguard(), PLAIN), (Cluster::with_whole_nodes(), PHI)].map(
        |(cluster, class)| {
            let job = cluster.allocate("clinician", &format!("{class} {options}"));
            (cluster, job)
        },
    )
}

pub fn step() -> bool {
    let sides = with_jobs("");
    let steps = |job| {
        format!(
            "for _ in {{1..10}}; do srun --jobid={job} --overlap bash -c \"echo $EPOCHREALTIME \\$EPOCHREALTIME\"; done"
        )
    };
    let from_login = medians(&sides, 12, |(cluster, job)| {
        milliseconds(&cluster.user("clinician", &steps(*job)).succeeds())
    });
    let from_job = medians(&sides, 12, |(cluster, job)| {
        milliseconds(&cluster.step(*job, &steps(*job)).succeeds())
    });
    delay("a further step from the login host, more", from_login, 5.0)
        & delay("a further step from the job, more", from_job, 5.0)
}

/// A quarter each of the stores is written in place, mounted from a source, read, and hidden.
fn with_stores(count: usize) -> Cluster {
    let store = |n: usize| {
        let source = if n % 4 == 1 {
            format!("source = \"/vault/{n}\"")
        } else {
            "closed_by_server = true".into()
        };
        let class = ["phi", "phi", "public", "finance"][n % 4];
        format!("[store.s{n}]\npath = \"/data/{n}\"\nclass = \"{class}\"\n{source}\n")
    };
    let finance = "[class.finance]\nsensitive = true\npartitions = [\"secure\"]\n".to_owned();
    let cluster = Cluster::with_phi("", &(finance + &String::from_iter((2..count).map(store))));
    cluster.admin(&format!("mkdir /{{data,vault}}/{{0..{count}}}"));
    time_script(&cluster, "prolog");
    cluster
}

pub fn stores() -> bool {
    let [few, hundred, thousand] = medians(&[2, 100, 1000].map(with_stores), 15, |cluster| {
        cluster.until_all_idle();
        cluster.srun("clinician", PHI, "true").succeeds();
        milliseconds(&cluster.admin("cat /data/prolog.times"))
    });
    let (ratio, each) = (thousand / hundred, 1e3 * (thousand - hundred) / 900.0);
    let detail = format!(
        "medians {thousand:.0} ms and {hundred:.0} ms; {few:.0} ms with 2; {each:.0} us a store"
    );
    report(
        "prolog's time, 1,000 stores / 100",
        &format!("{ratio:.2}"),
        "<= 10",
        ratio <= 10.0,
        &detail,
    )
}
