//! What sguard makes slurmctld send on a large cluster with a long queue, beside plain Slurm.

use std::sync::OnceLock;
use std::thread;

use sguard_e2e::{Cluster, POLL, REGISTRATION, Requests, wait_for};

use crate::measure::report;

/// Its jobs have scratch, and share their node with ordinary jobs.
const SCRATCH_CLASS: &str = "[class.work]\npartitions = [\"open\"]\nscratch = \"plain\"\n";
const CONTROLD: &str = "/run/sguard/sguard-controld.pid";
const TASKS_PER_ARRAY: usize = 1000;
/// Of IPv4 and TCP, with timestamps.
const HEADER_BYTES: u64 = 52;
const PHI_JOBS: u64 = 3;

/// A phi job's cost on the small cluster, if this run has measured it.
static SMALL_PHI_JOB: OnceLock<Cost> = OnceLock::new();

pub fn small() -> bool {
    let (is_met, phi_job) = measure(2004, 20_000);
    SMALL_PHI_JOB.get_or_init(|| phi_job);
    is_met
}

pub fn large() -> bool {
    let (is_met, large) = measure(10_000, 100_000);
    let Some(small) = SMALL_PHI_JOB.get() else {
        println!("skip a phi job's bytes / the small cluster's: run scale-small too");
        return is_met;
    };
    let ratio = large.bytes as f64 / small.bytes as f64;
    let [large, small] = [&large, small].map(Cost::without_polls);
    is_met
        & report(
            "a phi job's bytes / the small cluster's",
            &format!("{ratio:.2}"),
            "<= 1.1",
            ratio <= 1.1 && large <= small,
            &format!("{large} and {small} requests for {PHI_JOBS} jobs"),
        )
}

/// What slurmctld has sent and served, for the work and for both daemons meanwhile.
struct Cost {
    bytes: u64,
    requests: Requests,
}

impl Cost {
    fn of(cluster: &Cluster, work: impl FnOnce()) -> Self {
        let sent = || {
            let shown = cluster.admin("nft list counter inet bench sent | grep packets");
            let counts = Vec::from_iter(shown.split(' ').filter_map(|it| it.parse::<u64>().ok()));
            counts[1] - counts[0] * HEADER_BYTES
        };
        let (requests, bytes) = (cluster.requests(), sent());
        work();
        Self { bytes: sent() - bytes, requests: cluster.requests_since(&requests) }
    }

    fn kilobytes(&self) -> f64 {
        self.bytes as f64 / 1e3
    }

    /// The daemon polls at the same rate with or without jobs.
    fn without_polls(&self) -> u64 {
        self.requests.iter().filter(|(kind, _)| *kind != POLL).map(|(_, count)| count).sum()
    }

    fn by_type(&self) -> String {
        let short = |kind: &str| kind.split_once('_').map_or(kind, |it| it.1).to_lowercase();
        let counts = self.requests.iter().map(|(kind, count)| format!("{count} {}", short(kind)));
        Vec::from_iter(counts).join(", ")
    }
}

/// Returns whether all targets are met, and the cost of the phi jobs.
fn measure(nodes: usize, jobs: usize) -> (bool, Cost) {
    let (plain, guarded) = (Cluster::without_sguard(), Cluster::with_phi("", SCRATCH_CLASS));
    grow(&plain, &guarded, nodes, jobs);
    let [own, base] = thread::scope(|scope| {
        let own = scope.spawn(|| costs(&guarded, "--data-class=work", "--data-class=phi"));
        let base = costs(&plain, "", "--partition=secure --exclusive");
        [own.join().unwrap(), base]
    });
    println!("     with {nodes} nodes and {jobs} held jobs, slurmctld sends:");
    let row = |at: usize, what: &str, divisor: u64, target: &str, most: f64| {
        let [sent, plain] = [&own[at], &base[at]].map(|it| it.kilobytes() / divisor as f64);
        let detail = format!("plain {plain:.1} kB; {}", own[at].by_type());
        report(what, &format!("{sent:.1} kB"), target, sent < most, &detail)
    };
    let twice_plain = |at: usize, what| row(at, what, 1, "2 x plain", 2.0 * base[at].kilobytes());
    let [requests, plain_requests] =
        [&own[3], &base[3]].map(|it| it.without_polls() as f64 / PHI_JOBS as f64);
    let is_met = row(0, "an idle minute", 1, "< 2 MB", 2000.0)
        & twice_plain(1, "eight sruns of 15 s")
        & twice_plain(2, "five ordinary jobs beside one with scratch")
        & row(3, &format!("a phi batch job, the mean of {PHI_JOBS}"), PHI_JOBS, "< 30 kB", 30.0)
        & report(
            "its requests, without the daemon's polls",
            &format!("{requests:.1}"),
            "<= 8",
            requests <= 8.0,
            &format!("plain {plain_requests:.1}"),
        );
    let [.., phi_jobs] = own;
    (is_met, phi_jobs)
}

/// The options are those of a job with scratch, and of a phi job.
fn costs(cluster: &Cluster, scratch: &str, phi: &str) -> [Cost; 4] {
    let run = |script: &str| drop(cluster.user("clinician", script).succeeds());
    // It waits by slurmctld's log, so that it sends no request of its own.
    let batch_job = |options: &str| {
        let job = cluster.submit("clinician", &format!("{options} --output=/dev/null --wrap=true"));
        cluster.until(&format!(
            "tail -n 50 /var/log/slurm/slurmctld.log | grep '_job_complete: JobId={job} done'"
        ));
    };
    let wait_for_epilogs = || run("sleep 2");
    let idle = Cost::of(cluster, || run("sleep 60"));
    let sruns = Cost::of(cluster, || {
        run("for _ in {1..8}; do srun --mem=100 sleep 15 & all+=($!); done
             for one in ${all[@]}; do wait $one; done");
        wait_for_epilogs();
    });
    let neighbour = cluster.submit(
        "clinician",
        &format!("{scratch} -w open1 --mem=100 --output=/dev/null --wrap='sleep 600'"),
    );
    cluster.until("sguard-sandbox on open1 -- pgrep -fx 'sleep 600'");
    let ordinary = Cost::of(cluster, || {
        (0..5).for_each(|_| batch_job("-w open1 --mem=100"));
        wait_for_epilogs();
    });
    cluster.admin(&format!("scancel {neighbour}"));
    cluster.finish(neighbour);
    let phi = Cost::of(cluster, || {
        (0..PHI_JOBS).for_each(|_| batch_job(&format!("{phi} --chdir=/data/phi")));
        wait_for_epilogs();
    });
    [idle, sruns, ordinary, phi]
}

/// Gives both clusters this many nodes, most of them powered down, and the same held jobs.
fn grow(plain: &Cluster, guarded: &Cluster, nodes: usize, jobs: usize) {
    guarded.stop("controller", CONTROLD);
    for cluster in [plain, guarded] {
        cluster.stop("controller", "/run/slurmctld.pid");
        cluster.admin(&format!(
            "cat >>$SLURM_CONF <<END
NodeName=n[5-{nodes}] CPUs=128 Gres=gpu:8 State=CLOUD
PartitionName=large Nodes=n[5-{nodes}]
PrivateData=jobs,cloud
SuspendTime=9999
SuspendProgram=/bin/true
ResumeProgram=/bin/true
MaxJobCount={}
END
             nft -f - <<END
table inet bench {{
    counter sent {{}}
    chain output {{
        type filter hook output priority 0
        tcp sport 6817 counter name sent accept
        tcp dport != 6817 meta skuid slurm counter name sent
    }}
}}
END",
            2 * jobs
        ));
    }
    plain.start_slurmctld();
    // An update of some of an array's tasks gives each a record of its own.
    let last = TASKS_PER_ARRAY - 1;
    let submit = format!("sbatch --parsable --hold --array=0-{last} --wrap=true");
    for _ in 0..jobs / TASKS_PER_ARRAY {
        let script = format!("scontrol update JobId=$({submit})_[1-{last}] Comment=split");
        plain.user("student", &script).succeeds();
    }
    plain.stop("controller", "/run/slurmctld.pid");
    let [from, to] = [plain, guarded].map(|it| it.path("/var/spool/slurmctld/"));
    let mut copy = std::process::Command::new("sh");
    let copied = copy.args(["-c", r#"cp -a "$0"job_state "$0"hash.* "$1""#]).args([from, to]);
    assert!(copied.status().unwrap().success());

    for cluster in [plain, guarded] {
        cluster.start_slurmctld();
        assert_eq!(cluster.admin("sinfo -h -N | wc -l"), nodes.to_string());
        assert_eq!(cluster.admin("squeue -h -O JobID -r | sort -u | wc -l"), jobs.to_string());
    }
    // The daemon starts last, so that all the lists which a start causes are read at once.
    guarded.until(&format!("sdiag | grep 'Jobs pending: *{jobs}'"));
    let has_registered = |count: &u64| *count >= 4;
    wait_for("the nodes to register", || {
        guarded.requests().remove(REGISTRATION).filter(has_registered)
    });
    guarded.start_daemon("controller", "sguard-controld");
    guarded.until_no_lists();
}
