//! An array of empty jobs, which shows all that sguard adds to a job's start and end.

use std::collections::BTreeMap;

use sguard_e2e::{Cluster, PHI};

use crate::baselines::with_empty_hooks;
use crate::confined::{PLAIN, wait_until_idle};
use crate::measure::{medians, report};

const TASKS: usize = 200;
const HOOKS: [&str; 3] = ["prolog-ctld", "prolog", "epilog"];

fn seconds(cluster: &Cluster, options: &str) -> Vec<f64> {
    wait_until_idle(cluster);
    let script = format!(
        "cd /data/phi; before=$EPOCHREALTIME; sbatch -Q -o /dev/null -a 1-{TASKS} {options} --wrap=true
        while test -n \"$(squeue -h -o %i)\"; do sleep 0.2; done; echo $before $EPOCHREALTIME"
    );
    let shown = cluster.user("clinician", &script).succeeds();
    vec![crate::measure::milliseconds(&shown)[0] / 1e3]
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
    compare("array of ordinary jobs", Cluster::start(), ["", ""], 9, 1.05)
}

pub fn phi() -> bool {
    // The simulator wipes its GPUs with the host's own cores, which a real GPU does not.
    let unwiped = || Cluster::with_phi("gpu_wipe = false", "");
    compare("array of phi jobs", Cluster::start(), [PLAIN, PHI], 3, 1.5)
        & compare("the same with no GPU wipe", unwiped(), [PLAIN, PHI], 3, 1.5)
}

/// Every program that the three hooks start for one job, themselves included.
pub fn programs() -> bool {
    let cluster = Cluster::start();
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
