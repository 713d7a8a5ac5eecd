//! What the plugins do to the memory of Slurm's programs.

use sguard_e2e::{Cluster, PHI, unconfined};

const TURNS: usize = 20;
const TIMES: u32 = 200;

/// An admission, a refusal and a change, none of which leaves a job behind.
fn ask(cluster: &Cluster, held: u32, times: u32) {
    let script = format!(
        "cd /data/phi; for _ in {{1..{times}}}; do
            sbatch --test-only {PHI} --wrap=true; sbatch {PHI} -p none --wrap=true || true
            scontrol update JobId={held} TimeLimit=5 || true
         done 2>/dev/null"
    );
    cluster.user("clinician", &script).succeeds();
    cluster.admin("echo '# an edit' >>/etc/slurm/sguard.toml");
}

/// By how many KiB slurmctld grows in the median turn, with this value of `JobSubmitPlugins`.
fn growth_with(plugins: &str) -> i64 {
    let cluster = Cluster::start();
    cluster.compile_plugin("job_submit_leaking", include_str!("leaking_job_submit.c"));
    cluster.admin("sed -i /^JobSubmitPlugins/d $SLURM_CONF");
    if !plugins.is_empty() {
        cluster.admin(&format!("echo JobSubmitPlugins={plugins} >>$SLURM_CONF"));
    }
    // Else glibc opens an arena of some 500 KiB whenever more threads than ever before overlap.
    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.admin("MALLOC_ARENA_MAX=1 slurmctld");
    cluster.until_all_idle();
    let held = cluster.submit("clinician", &format!("--hold {PHI} -o /dev/null --wrap=true"));
    let resident_kib = |_| -> i64 {
        ask(&cluster, held, TIMES);
        let shown = "awk '/^RssAnon/ { print $2 }' /proc/$(cat /run/slurmctld.pid)/status";
        cluster.admin(shown).parse().unwrap()
    };
    let sizes = Vec::from_iter((0..TURNS).map(resident_kib));
    // The first half fills the allocator's pools.
    let mut growth = Vec::from_iter(sizes[TURNS / 2 - 1..].windows(2).map(|it| it[1] - it[0]));
    println!("     with the plugins {plugins:?}, slurmctld grew in each turn by {growth:?} KiB");
    // A leak grows in every turn. slurmctld itself grows in rare single steps.
    growth.sort_unstable();
    growth[growth.len() / 2]
}

pub fn growth() {
    let [without, with, leaking] = ["", "sguard", "leaking,sguard"].map(growth_with);
    // malloc hands out 32 bytes or more. This is half of that for each request of a turn.
    let leaks = |kib: i64| (kib - without) * 1024 >= 16 * i64::from(3 * TIMES);
    assert!(leaks(leaking), "the check does not find a leak that was put there");
    assert!(!leaks(with));
    println!("ok   no growth from the plugin");
}

const VALGRIND: &str = "valgrind --leak-check=full --show-leak-kinds=definite,reachable --keep-debuginfo=yes --num-callers=40";

pub fn valgrind() {
    // valgrind lacks the system calls by which a step enters a view, so no job here has one.
    let cluster = Cluster::with_policy(unconfined("", "").split("[store.trial]").next().unwrap());
    let stepd = "/usr/sbin/slurmstepd";
    cluster.admin(&format!("mkdir -m 777 /data/valgrind; mkdir /data/real; cp {stepd} /data/real"));
    let under = |name| format!("{VALGRIND} --log-file=/data/valgrind/{name}.$$");
    cluster.write(
        stepd,
        &format!(
            "#!/bin/sh\nexec /usr/bin/{} --vgdb=no /data/real/slurmstepd \"$@\"\n",
            under("slurmstepd")
        ),
    );
    cluster
        .admin("echo MessageTimeout=100 >>$SLURM_CONF; echo BatchStartTimeout=100 >>$SLURM_CONF");
    cluster.stop("controller", "/run/slurmctld.pid");
    cluster.start_daemon("controller", &format!("{} slurmctld -D", under("slurmctld")));
    cluster.until("runuser -u student -- sbatch --test-only --wrap=true");

    let held = cluster.submit("clinician", &format!("--hold {PHI} -o /dev/null --wrap=true"));
    (0..3).for_each(|_| ask(&cluster, held, 10));
    let sbatch = format!(
        "{} sbatch --parsable {PHI} --chdir=/data/phi --wrap='echo $SGUARD_CLASS'",
        under("sbatch")
    );
    let job = cluster.user("clinician", &sbatch).succeeds().parse().unwrap();
    assert_eq!((cluster.finish(job), cluster.output(job)), ("COMPLETED".into(), "phi".into()));
    let srun = format!("{} srun {PHI} --chdir=/data/phi printenv SGUARD_SCRATCH", under("srun"));
    cluster.user("clinician", &srun).succeeds();
    cluster.stop("controller", "/run/slurmctld.pid");

    // Slurm's own faults are not ours. Each report is a paragraph.
    for program in ["slurmctld", "slurmstepd", "sbatch", "srun"] {
        let logs = cluster.admin(&format!("sed 's/^==[0-9]*== *//' /data/valgrind/{program}.*"));
        assert!(logs.contains("ERROR SUMMARY"), "{program} did not end under valgrind: {logs}");
        let is_ours = |report: &&str| report.contains(" 0x") && report.contains("sguard");
        let (kept, ours): (Vec<_>, Vec<_>) =
            logs.split("\n\n").filter(is_ours).partition(|it| it.contains("still reachable"));
        assert!(
            program != "slurmctld" || !kept.is_empty(),
            "the plugin's frames are not recognised"
        );
        assert!(ours.is_empty(), "in {program}:\n{}", ours.join("\n\n"));
        println!("ok   valgrind finds no fault or leak of the plugin in {program}");
    }
}
