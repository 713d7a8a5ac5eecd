//! An array of empty jobs, which shows all that sguard adds to a job's start and end.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use sguard_e2e::{Cluster, PHI, WHOLE_NODES};

use crate::baselines::with_empty_hooks;
use crate::confined::PLAIN;
use crate::measure::{medians, milliseconds, report, time_script};

const TASKS: usize = 200;
const NEIGHBOURS: usize = 128;
const HOOKS: [&str; 3] = ["prolog-ctld", "prolog", "epilog"];

fn seconds(cluster: &Cluster, options: &str) -> Vec<f64> {
    cluster.until_all_idle();
    let script = format!(
        "cd /data/phi; before=$EPOCHREALTIME; sbatch -Q -o /dev/null -a 1-{TASKS} {options} --wrap=true
        while test -n \"$(squeue -h -o %i)\"; do sleep 0.2; done; echo $before $EPOCHREALTIME"
    );
    let shown = cluster.user("clinician", &script).succeeds();
    vec![milliseconds(&shown)[0] / 1e3]
}

/// The options are those for the baselines, and those for `guarded`.
fn compare(what: &str, guarded: Cluster, [bare, own]: [&str; 2], rounds: usize, most: f64) -> bool {
    let sides = [(Cluster::without_sguard(), bare), (with_empty_hooks(), bare), (guarded, own)];
    let [plain, empty, guarded] = medians(&sides, rounds, |(cluster, it)| seconds(cluster, it));
    let beside = |name: &str, baseline: f64| {
        let (ratio, detail) =
            (guarded / baseline, format!("medians {guarded:.1} s and {baseline:.1} s"));
        let (what, target) = (format!("{what} / {name}"), format!("<= {most}"));
        report(&what, &format!("{ratio:.2}"), &target, ratio <= most, &detail)
    };
    beside("plain Slurm", plain) & beside("empty hooks", empty)
}

pub fn ordinary() -> bool {
    compare("array of ordinary jobs", Cluster::start(), ["", ""], 27, 1.05)
}

pub fn phi() -> bool {
    // The simulator wipes its GPUs with the host's own cores, which a real GPU does not.
    let unwiped = || Cluster::with_phi(&format!("{WHOLE_NODES}\ngpu_wipe = false"), "");
    compare("array of phi jobs", Cluster::with_whole_nodes(), [PLAIN, PHI], 3, 1.5)
        & compare("the same with no GPU wipe", unwiped(), [PLAIN, PHI], 3, 1.5)
}

/// Starts [`NEIGHBOURS`] long jobs on one node at once. Gives how many stay in their prolog.
fn crowd(cluster: &Cluster) -> usize {
    cluster.admin("scontrol update PartitionName=open OverSubscribe=FORCE:64");
    let sleepers = format!("-a 1-{NEIGHBOURS} -w open2 --mem=10 -o /dev/null --wrap='sleep 600'");
    cluster.submit("student", &sleepers);
    cluster.until(&format!("test $(squeue -h -t running | wc -l) = {NEIGHBOURS}"));
    thread::sleep(Duration::from_secs(20));
    cluster.admin("squeue -h -o %r").lines().filter(|&reason| reason == "Prolog").count()
}

/// A prolog reads the record of every other job on its node.
pub fn neighbours() -> bool {
    let (baseline, cluster) = (crowd(&with_empty_hooks()), Cluster::start());
    let stuck = crowd(&cluster);
    let what = format!("of {NEIGHBOURS} jobs on a node, stuck in the prolog");
    let detail = format!("{baseline} with empty hooks");
    let none_is_stuck = report(&what, &stuck.to_string(), "0", stuck == 0, &detail);

    ["prolog", "epilog"].iter().for_each(|which| time_script(&cluster, which));
    let [alone, crowded] = medians(&["open1", "open2"], 31, |node| {
        cluster.admin("rm -f /data/*.times");
        cluster.srun("student", &format!("-w {node} --mem=10"), "true").succeeds();
        cluster.until("test -s /data/epilog.times && test -z \"$(squeue -h -t completing)\"");
        vec![milliseconds(&cluster.admin("cat /data/{pro,epi}log.times")).iter().sum()]
    });
    let (ratio, detail) = (crowded / alone, format!("medians {crowded:.1} ms and {alone:.1} ms"));
    let what = "prolog and epilog beside those jobs / alone";
    none_is_stuck & report(what, &format!("{ratio:.2}"), "<= 2", ratio <= 2.0, &detail)
}

/// Every program that the three hooks start for one job, themselves included.
pub fn programs() -> bool {
    let cluster = Cluster::with_whole_nodes();
    cluster.admin("mkdir -m 777 /data/traces");
    for hook in HOOKS {
        cluster
            .wrap(hook, "exec strace -ff -qq -z -e trace=execve -o /data/traces/$HOSTNAME $real");
    }
    // A phi job's first node asks slurmctld twice. The driver is used only from child processes:
    // one lists the GPUs, and one wipes each of the node's two.
    let jobs = [("an ordinary job", "", HOOKS.len()), ("a phi job", PHI, HOOKS.len() + 5)];
    let results = jobs.map(|(what, options, most)| {
        cluster.admin("rm -f /data/traces/*");
        let job = cluster.submit("clinician", &format!("{options} -o /dev/null --wrap=true"));
        assert_eq!(cluster.finish(job), "COMPLETED");
        let mut started = BTreeMap::<_, usize>::new();
        for path in cluster.admin("cat /data/traces/* | grep ^execve | cut -d'\"' -f2").lines() {
            *started.entry(path.rsplit('/').next().unwrap().to_owned()).or_default() += 1;
        }
        let count: usize = started.values().sum();
        let (figure, target) = (count.to_string(), format!("<= {most}"));
        report(
            &format!("programs for {what}"),
            &figure,
            &target,
            count <= most,
            &format!("{started:?}"),
        )
    });
    results == [true; 2]
}
