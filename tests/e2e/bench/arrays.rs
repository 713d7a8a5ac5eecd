//! An array of empty jobs, which shows all that sguard adds to a job's start and end.

use std::collections::BTreeMap;

use sguard_e2e::{Cluster, PHI};

use crate::baselines::with_empty_hooks;
use crate::confined::wait_until_idle;
use crate::measure::{medians, report};

const TASKS: usize = 200;
const ROUNDS: usize = 3;
const EXCLUSIVE: &str = "--partition=secure --exclusive";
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

pub fn times() -> bool {
    let (plain, empty, guarded) = (Cluster::without_sguard(), with_empty_hooks(), Cluster::start());
    // The simulator wipes its GPUs with the host's own cores, which a real GPU does not.
    let unwiped = Cluster::with_phi("gpu_wipe = false", "");
    let measure = |what: &str, guarded: &Cluster, [bare, own]: [&str; 2], most: f64| {
        let sides = [(&plain, bare), (&empty, bare), (guarded, own)];
        let [plain, empty, guarded] = medians(&sides, ROUNDS, |(cluster, it)| seconds(cluster, it));
        let (ratio, of_hooks) = (guarded / plain, guarded / empty);
        let detail = format!(
            "medians {guarded:.1} s and {plain:.1} s; {of_hooks:.2} of empty hooks ({empty:.1} s)"
        );
        report(what, &format!("{ratio:.2}"), &format!("<= {most}"), ratio <= most, &detail)
    };
    measure("array of ordinary jobs / plain Slurm", &guarded, ["", ""], 1.05)
        & measure("array of phi jobs / plain --exclusive", &guarded, [EXCLUSIVE, PHI], 1.5)
        & measure("the same without the simulated GPUs' wipe", &unwiped, [EXCLUSIVE, PHI], 1.5)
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
