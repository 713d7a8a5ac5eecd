//! What a researcher waits for: a session, a log, and an array of small tasks.

use sguard_e2e::{Cluster, PHI};

use crate::measure::{medians, milliseconds, report};

/// 50 projects of 100 files each.
const FILL_HOME: &str = "cd; for dir in project{1..50}; do mkdir $dir; echo code | tee $dir/{1..100}.py >/dev/null; done";

fn seconds(cluster: &Cluster, command: &str) -> Vec<f64> {
    let script = format!("cd; before=$EPOCHREALTIME; {command}; echo $before $EPOCHREALTIME");
    let shown = cluster.user("clinician", &script).succeeds();
    vec![milliseconds(shown.lines().last().unwrap())[0] / 1e3]
}

/// From the command to its end, while one job holds all secure nodes.
pub fn start() -> bool {
    let cluster = Cluster::with_shell_node(&[], "");
    cluster.user("clinician", FILL_HOME).succeeds();
    let first = seconds(&cluster, "sguard shell -- true")[0];
    let options = format!("{PHI} -N2 --exclusive -D /data/phi --wrap='echo up; sleep 600'");
    let job = cluster.submit("clinician", &options);
    cluster.until(&format!("grep up /vault/trial/slurm-{job}.out"));
    let commands = ["srun true", "sguard shell -- true", &format!("sguard logs {job}")];
    let [plain, shell, logs] = medians(&commands, 21, |command| seconds(&cluster, command));
    let figures =
        [("a user's first session", first), ("sguard shell", shell), ("sguard logs", logs)];
    let met = figures.map(|(what, time)| {
        let detail = format!("{:.1} times an ordinary srun on an idle node", time / plain);
        report(what, &format!("{time:.2} s"), "<= 2 s", time <= 2.0, &detail)
    });
    met == [true; 3]
}

/// Both partitions have eight CPUs.
pub fn array() -> bool {
    let sides =
        [(Cluster::start(), ""), (Cluster::start(), PHI), (Cluster::with_whole_nodes(), PHI)];
    let [ordinary, shared, whole] = medians(&sides, 3, |(cluster, class)| {
        cluster.until_all_idle();
        let array = format!(
            "sbatch -Q -o /dev/null -a 1-32 {class} --wrap='sleep 2'
            while test -n \"$(squeue -h -o %i)\"; do sleep 0.2; done"
        );
        seconds(cluster, &array)
    });
    let ratio = shared / ordinary;
    let detail = format!("medians {shared:.1} s and {ordinary:.1} s; {whole:.1} s on whole nodes");
    let what = "array of one-CPU phi tasks / ordinary";
    report(what, &format!("{ratio:.2}"), "<= 1.1", ratio <= 1.1, &detail)
}
