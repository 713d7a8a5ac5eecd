//! The same stream of jobs and the same random restarts of slurmctld, with and without sguard.

use std::thread;
use std::time::{Duration, Instant};

use sguard_e2e::Cluster;

use crate::baselines::with_empty_hooks;
use crate::confined::PLAIN;
use crate::measure::{random, report};

const SLURMCTLD: &str = "/run/slurmctld.pid";
const ROUNDS: usize = 9;
const RESTARTS_PER_ROUND: usize = 6;
/// A job that still holds its node this long after a round is stranded.
const SETTLING: Duration = Duration::from_secs(35);

#[derive(Default)]
struct Counts {
    jobs: usize,
    stranded: usize,
    requeued: usize,
    held: usize,
    ran_twice_after_stop: usize,
    ran_twice_after_crash: usize,
}

fn has_crashes(round: usize) -> bool {
    round % 3 == 2
}

pub fn run() -> bool {
    let (plain, hooked, guarded) =
        (Cluster::without_sguard(), with_empty_hooks(), Cluster::start());
    let sides = [(&plain, PLAIN), (&hooked, PLAIN), (&guarded, "--data-class=phi")];
    let [plain, hooked, guarded] = thread::scope(|scope| {
        let threads = sides.map(|(cluster, options)| scope.spawn(move || count(cluster, options)));
        threads.map(|thread| thread.join().unwrap())
    });
    let figure = |what, of: fn(&Counts) -> usize| {
        let detail = format!("of {} jobs; {} with empty hooks", guarded.jobs, of(&hooked));
        let (own, most) = (of(&guarded), of(&plain));
        report(what, &own.to_string(), &format!("<= {most}"), own <= most, &detail)
    };
    let results = [
        figure("restarts: jobs stranded", |it| it.stranded),
        figure("restarts: jobs stranded or requeued", |it| it.stranded + it.requeued),
        figure("restarts: jobs held", |it| it.held),
        figure("restarts: jobs run twice, without a crash", |it| it.ran_twice_after_stop),
    ];
    // There is no target, as any job that starts after slurmctld's last save runs again.
    let [plain, hooked, guarded] = [plain, hooked, guarded].map(|it| it.ran_twice_after_crash);
    let detail = format!("{plain} without sguard, {hooked} with empty hooks");
    report("restarts: jobs run twice after a crash", &guarded.to_string(), "none", true, &detail);
    !results.contains(&false)
}

/// `options` are those of every third job.
fn count(cluster: &Cluster, options: &str) -> Counts {
    // Slurm has to keep every job until they are counted.
    cluster.reconfigure("echo MinJobAge=3600 >>slurm.conf");
    let mut counts = Counts::default();
    let jobs = |options: &str| cluster.admin(&format!("squeue --noheader {options}"));
    let placed = || jobs("--states=running,configuring --format=%i");
    for round in 0..ROUNDS {
        let end = if has_crashes(round) { Cluster::kill } else { Cluster::stop };
        cluster.admin("touch /data/streaming");
        thread::scope(|scope| {
            scope.spawn(|| cluster.user("clinician", &stream(round, options)).succeeds());
            for restart in 0..RESTARTS_PER_ROUND {
                // slurmctld starts no batch job during its first two seconds.
                thread::sleep(Duration::from_millis(2500 + random((round, restart), 2000) as u64));
                end(cluster, "controller", SLURMCTLD);
                cluster.start_slurmctld();
            }
            cluster.admin("rm /data/streaming");
        });
        let (ended, mut earlier) = (Instant::now(), String::new());
        while ended.elapsed() < SETTLING {
            earlier = placed();
            thread::sleep(Duration::from_secs(5));
        }
        for job in placed().lines().filter(|job| earlier.lines().any(|it| it == *job)) {
            cluster.admin(&format!("scancel {job}"));
            counts.stranded += 1;
        }
    }
    counts.held = jobs("--states=pending --format=%Q").lines().filter(|it| *it == "0").count();
    let restarts = jobs("--states=all --Format=RestartCnt:");
    counts.jobs = restarts.lines().count();
    counts.requeued = restarts.lines().filter(|it| *it != "0").count();

    // Only a requeued job's next run shows whether it runs twice, so Slurm's pause is skipped.
    cluster.until(
        "for job in $(squeue --noheader --format='%i %r' | sed -n 's/ BeginTime//p'); do
             scontrol update JobId=$job StartTime=now
         done; ! squeue --noheader --format=%Q | grep -qvx 0",
    );
    let ran_twice = |round| {
        let outputs = format!("/data/public/{round}.*.out {}/{round}.*.out", cluster.store());
        let runs = cluster.admin(&format!("grep --no-filename --count ^ran {outputs}"));
        runs.lines().filter(|runs| runs.parse::<u32>().unwrap() > 1).count()
    };
    counts.ran_twice_after_stop = (0..ROUNDS).filter(|&it| !has_crashes(it)).map(ran_twice).sum();
    counts.ran_twice_after_crash = (0..ROUNDS).filter(|&it| has_crashes(it)).map(ran_twice).sum();
    counts
}

/// Submits about four jobs a second. Each names its own output, as a crash makes Slurm reuse ids.
fn stream(round: usize, options: &str) -> String {
    format!(
        "while test -e /data/streaming; do
             if ((++number % 3)); then set -- --chdir=/data/public; else set -- --chdir=/data/phi {options}; fi
             sbatch \"$@\" --time=10 --output={round}.$number.out --open-mode=append --wrap='echo ran' || true
             sleep 0.2
         done"
    )
}
