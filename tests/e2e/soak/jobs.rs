//! Ten thousand jobs of three classes, and what must hold afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use sguard_e2e::Cluster;

use crate::faults;

const JOBS: usize = 10_000;
const TABLES: &str = "[class.lab]\npartitions = [\"open\"]\nscratch = \"plain\"\n\
    [health]\nmax_drained_percent = 100\nmax_returns = 100\n";

/// 50 jobs, and two that must be refused. Each job notes where it ran and as what, and so gives
/// evidence that does not come from the log.
const BATCH: &str = r#"
    submit() {
        local class=$1 store=$2; shift 2
        local note="echo \$SLURM_JOB_ID \$SGUARD_CLASS \$SLURM_JOB_NODELIST >>/data/$store/ran"
        id=$(sbatch --parsable --output=/dev/null --time=60 --data-class=$class "$@" --wrap="$note") && echo $id $class || true
    }
    for _ in {1..38}; do submit public public; done
    submit public public --gpus=1; submit public public --nodes=2
    for _ in {1..5}; do submit lab public; done
    for _ in {1..3}; do submit phi phi; done
    submit phi phi --gpus=2; submit phi phi --nodes=2 --account=trial42
    submit phi phi --partition=open; submit public public --partition=secure"#;

fn queued(cluster: &Cluster) -> Option<usize> {
    let listed = cluster.on("controller", "squeue --noheader --format=%i");
    (listed.status == 0).then(|| listed.stdout.lines().count())
}

/// Nobody lifts a hold meanwhile, so a job that sguard has held for good makes this fail.
fn wait_for_queue(cluster: &Cluster, most: usize) {
    let (mut least, mut since) = (usize::MAX, Instant::now());
    loop {
        match queued(cluster) {
            Some(count) if count <= most => return,
            Some(count) if count < least => (least, since) = (count, Instant::now()),
            _ => assert!(
                since.elapsed() < Duration::from_secs(400),
                "the queue is stuck: {}",
                cluster.admin(
                    "squeue -O JobID,State,Reason,admin_comment:300 | head -30; sinfo -R -o '%N %E'"
                )
            ),
        }
        thread::sleep(Duration::from_secs(1));
    }
}

struct StopOnDrop<'f>(&'f AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn run() {
    let (cluster, is_over, started) =
        (Cluster::with_phi("", TABLES), AtomicBool::new(false), Instant::now());
    cluster.admin("touch /{vault/trial,data/public}/ran; chmod 666 /{vault,data}/*/ran");
    // A step that ends while slurmctld stalls waits for 60 s. By default, Slurm then drains its node.
    cluster.reconfigure("printf '%s\\n' MinJobAge=30 UnkillableStepTimeout=180 >>slurm.conf");
    faults::NODES.iter().for_each(|node| cluster.separate_spool(node));
    let slurmds = || {
        faults::NODES.map(|node| {
            cluster.on(node, "pid=$(cat /run/slurmd.pid); kill -0 $pid; echo $pid").succeeds()
        })
    };
    let (first_slurmds, mut accepted) = (slurmds(), BTreeMap::new());
    let done = thread::scope(|scope| {
        let (injector, stop) =
            (scope.spawn(|| faults::run(&cluster, &is_over)), StopOnDrop(&is_over));
        while accepted.len() < JOBS && !injector.is_finished() {
            let (before, batch) = (accepted.len(), cluster.user("clinician", BATCH).succeeds());
            let jobs = batch.lines().map(|line| line.split_once(' ').unwrap());
            accepted.extend(jobs.map(|(job, class)| (job.to_owned(), class.to_owned())));
            assert!(accepted.len() - before <= 50, "a job in the wrong partition was accepted");
            if accepted.len() / 1000 > before / 1000 {
                println!("{} jobs after {} s", accepted.len(), started.elapsed().as_secs());
            }
            wait_for_queue(&cluster, 300);
        }
        drop(stop);
        injector.join().unwrap()
    });
    wait_for_queue(&cluster, 0);

    let (noted, mut ran) = (cluster.admin("cat /{vault/trial,data/public}/ran"), BTreeSet::new());
    for line in noted.lines() {
        let [job, class, nodes] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a job ran with no class: {line}")
        };
        assert!(
            nodes.starts_with(if class == "phi" { "secure" } else { "open" }),
            "in the wrong place: {line}"
        );
        assert!(accepted.get(job).is_none_or(|asked| asked == class), "in the wrong class: {line}");
        assert!(ran.insert(job), "job {job} ran twice");
    }
    let lost = Vec::from_iter(accepted.keys().filter(|job| !ran.contains(job.as_str())));
    assert!(lost.is_empty(), "these never ran: {lost:?}");
    assert_eq!(slurmds(), first_slurmds);
    assert_eq!(
        cluster.on("controller", "sguard audit show --event hold | grep 'held at its'").stdout,
        ""
    );
    cluster.until("test -z \"$(sinfo --noheader --list-reasons)\"");
    assert_eq!(
        cluster.on("controller", "grep -ri 'panic\\|segfault\\|fatal:' /var/log/slurm").stdout,
        ""
    );
    faults::NODES.iter().for_each(|node| cluster.assert_clean(node));

    let totals = report_without_exceptions(&cluster)["totals"].take();
    let sensitive = accepted.values().filter(|class| *class == "phi").count() as u64;
    assert!(
        totals["jobs"].as_u64() >= Some(accepted.len() as u64)
            && totals["receipts"].as_u64() >= Some(sensitive),
        "{totals}"
    );
    println!(
        "ok   {} jobs ran once each with no hold to lift, {sensitive} of them sensitive, in {} s, amid {done:?}",
        accepted.len(),
        started.elapsed().as_secs()
    );
    println!(
        "ok   none in a wrong place, no crash, {} receipts and none missing, {} records verify",
        totals["receipts"], totals["records_verified"]
    );
}

/// The last records take a while to arrive, and until then the report has exceptions.
fn report_without_exceptions(cluster: &Cluster) -> Value {
    let started = Instant::now();
    loop {
        let ran =
            cluster.on("controller", "sguard report --from 2020-01-01 --to $(date -u +%F) --json");
        let report: Value = serde_json::from_str(&ran.stdout).unwrap();
        if ran.status == 0 {
            return report;
        }
        if started.elapsed() > Duration::from_secs(60) {
            let jobs =
                report["exceptions"].as_array().unwrap().iter().filter_map(|it| it["job"].as_u64());
            jobs.take(3).for_each(|job| {
                println!("{}", cluster.admin(&format!("sguard audit show --job {job}")))
            });
            panic!("the report has exceptions: {:#}", report["exceptions"]);
        }
        thread::sleep(Duration::from_secs(2));
    }
}
