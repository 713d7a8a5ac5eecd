//! Many jobs on each kind of scratch, whose prologs and epilogs are killed at random steps.

use std::thread;

use sguard_e2e::{BACK_ENDS, Cluster};

use crate::measure::{random, report};

const NODES: [&str; 2] = ["secure1", "secure2"];
const JOBS_EACH: usize = 100;

/// Gives the jobs that left a marker. Each looks for the last one's first, and fails if it is there.
fn jobs_on(cluster: &Cluster, node: &str) -> Vec<u32> {
    let kill =
        |which: &str, call: usize| cluster.admin(&format!("echo {call} >/data/{node}.{which}"));
    let resume = |job| {
        cluster.finish(job);
        cluster.undrain(node);
    };
    let run = |round: usize| {
        let (class, _) = BACK_ENDS[random((node, round), BACK_ENDS.len())];
        kill("epilog", 60 + random((node, round, "epilog"), 500));
        if round.is_multiple_of(4) {
            kill("prolog", 60 + random((node, round, "prolog"), 900));
            let _ = cluster.srun("clinician", &format!("--data-class={class} -w {node}"), "true");
            cluster.until(&format!("test -z \"$(squeue --noheader --nodelist={node})\""));
            cluster.undrain(node);
        }
        kill("prolog", 1 << 30);
        let job = cluster.marked_job(class, node);
        cluster.admin(&format!("scancel {job}"));
        resume(job);
        job
    };
    (0..JOBS_EACH).map(run).collect()
}

pub fn run() -> bool {
    let cluster = Cluster::with_back_ends("");
    let killed = |which| format!("sguard-kill-at $(</data/$SLURMD_NODENAME.{which}) $real");
    let tally = "case $? in 0) ;; 137) echo >>/data/kills; exit 1 ;; *) echo >>/data/failures; exit 1 ;; esac";
    // A job is about to start, so the raw disk must hold no marker now.
    let search = "sync; cd /var/lib/sandbox; tar --sparse -c scratch.img | grep -aq MARKER && echo >>/data/leaks; true";
    cluster.wrap("prolog", &format!("{}; {tally}; {search}", killed("prolog")));
    cluster.wrap("epilog", &format!("{}; {tally}", killed("epilog")));
    cluster.admin("touch /data/{kills,failures,leaks}");
    let cluster = &cluster;
    let jobs = thread::scope(|scope| {
        NODES
            .map(|node| scope.spawn(move || jobs_on(cluster, node)))
            .map(|it| it.join().unwrap())
            .concat()
    });
    let by_others = jobs.iter().filter(|&&job| cluster.receipt(job)["by"] != "epilog").count();
    let count = |what| cluster.admin(&format!("wc -l </data/{what}")).parse::<usize>().unwrap();
    let at_the_end = NODES.iter().flat_map(|node| cluster.leaks(node)).filter(|&leak| leak).count();
    let (leaks, failures) = (count("leaks") + at_the_end, count("failures"));
    let detail = format!(
        "{} kills, {failures} other failures; all have a receipt, {by_others} from the daemon or a later prolog",
        count("kills")
    );
    let what = format!("markers that survive {} jobs with kills", jobs.len());
    report(&what, &leaks.to_string(), "0", leaks + failures == 0, &detail)
}
