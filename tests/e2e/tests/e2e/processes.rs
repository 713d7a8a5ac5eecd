//! Every process of a job is in its view, and none runs if it cannot be.

use serde_json::{Value, json};
use sguard_e2e::{Cluster, PAM_SGUARD, PHI, SSH_OPTIONS, quote};

/// Notes its namespaces in the store, and tries to write home.
const WITNESS: &str = "#!/bin/sh
echo $(readlink /proc/self/ns/mnt /proc/self/ns/ipc /proc/self/ns/user) >>/data/phi/namespaces
touch /home/clinician/leak-$$ 2>/dev/null
exit 0";

#[test]
fn script_steps_task_prologs_and_task_epilogs_are_all_in_the_jobs_namespaces() {
    let leaks = |cluster: Cluster| {
        cluster.write("/usr/local/bin/witness", WITNESS);
        let hooks = "--task-prolog=/usr/local/bin/witness --task-epilog=/usr/local/bin/witness";
        cluster.batch(
            "-w secure1",
            &format!("witness; srun --export=NONE {hooks} /usr/local/bin/witness"),
        );
        let counts = cluster.admin("sort /vault/trial/namespaces | uniq -c | awk '{ print $1 }'");
        assert_eq!(counts, "4");
        cluster.admin("ls ~clinician | wc -l")
    };
    assert_eq!(leaks(Cluster::start()), "0");
    assert_eq!(leaks(Cluster::unconfined("", "")), "4");
}

#[test]
fn what_would_act_for_the_job_outside_its_view_is_refused() {
    let ways = r#"
        echo MARKER >/tmp/record; cp /bin/true /tmp/program
        sbcast /tmp/record ~/by-sbcast || true
        srun --bcast=$HOME/by-bcast /tmp/program || true
        echo MARKER | socat -u - UNIX-CONNECT:/run/user/$(id -u)/bus || true
        setuid-touch /data/phi/by-root || true
        chmod u+w /var/spool/slurmd/job*/slurm_script && echo wrote to the spool"#;
    let outcome = |cluster: Cluster| {
        let services = "install -m 4755 /bin/touch /usr/local/bin/setuid-touch; mkdir -p /run/user/20001
            setsid --fork socat -u UNIX-LISTEN:/run/user/20001/bus,mode=666 CREATE:/home/clinician/by-bus &>/dev/null
            until test -e /run/user/20001/bus; do :; done";
        cluster.on("secure1", services).succeeds();
        let said = cluster.batch("-w secure1", &format!("{ways} || true"));
        (
            cluster
                .admin("(ls ~clinician; find /vault/trial -type f -user root -printf %f) | xargs"),
            said,
        )
    };
    let (leaks, said) = outcome(Cluster::start());
    assert_eq!(leaks, "");
    assert!(said.contains("Read-only file system"), "{said}");
    assert!(!said.contains("wrote to the spool"), "{said}");
    let (leaks, said) = outcome(Cluster::unconfined("", ""));
    assert!(
        leaks.starts_with("by-bcast") && leaks.ends_with("by-bus by-sbcast by-root"),
        "{leaks}"
    );
    assert!(said.contains("wrote to the spool"), "{said}");
}

#[test]
fn an_ssh_session_is_confined_as_the_job_that_adopts_it_or_denied() {
    let cluster = Cluster::start();
    cluster.start_sshd(&["secure1", "secure2", "open1"]);
    cluster.admin("echo MARKER >/vault/trial/record");
    let client = format!("ssh {SSH_OPTIONS}");
    let ssh = |node: &str, script: &str| {
        let mut shown =
            cluster.user("clinician", &format!("{client} -tt {node} {}", quote(script)));
        shown.stdout.retain(|it| it != '\r');
        shown
    };
    let look = "exec 2>/dev/null; echo $SGUARD_CLASS; cat /data/phi/record /tmp/own; touch /data/finance/leak && echo wrote outside; true";
    let (phi, _) = (
        cluster.allocate("clinician", "--data-class=phi -N2"),
        cluster.allocate("clinician", "-w open1"),
    );
    cluster.srun("clinician", &format!("--jobid={phi} -N2"), "echo own >/tmp/own").succeeds();

    assert_eq!(ssh("secure1", look).succeeds(), "phi\nMARKER\nown");
    assert_eq!(ssh("open1", look).succeeds(), "public\nwrote outside");
    ssh("secure1", "echo >/dev/tcp/open1/22").fails_with(&["No route"]);
    assert_eq!(
        cluster.step(phi, &format!("{client} secure2 {}", quote(look))).succeeds(),
        "phi\nMARKER\nown"
    );
    assert!(ssh("secure1", "sguard status").succeeds().contains("is confined"));
    assert!(
        cluster.on("secure1", "sguard doctor").succeeds().contains("action_adopt_failure=deny")
    );

    // Such an sshd would let a session in without asking pam_sguard.so.
    cluster.admin("sed -i 's/UsePAM yes/UsePAM no/' /etc/ssh/sshd_config");
    cluster.step(phi, &format!("{client} secure2 true")).fails_with(&["No route"]);
    cluster.on("secure1", "sguard doctor").fails_with(&["UsePAM yes"]);
    cluster.admin("sed -i 's/UsePAM no/UsePAM yes/' /etc/ssh/sshd_config");

    cluster.set_pam("pam_permit.so", PAM_SGUARD);
    let unadopted = ssh("secure1", look);
    assert!(!unadopted.stdout.contains("MARKER"), "{unadopted:?}");
    unadopted.fails_with(&["no job has adopted this session"]);

    cluster.set_pam("pam_slurm_adopt.so", "pam_permit.so");
    assert_eq!(ssh("secure1", look).succeeds(), "\nwrote outside");
    // So the job itself may not open such a session.
    cluster.step(phi, &format!("{client} secure2 true")).fails_with(&["No route"]);
    cluster.on("secure1", "sguard doctor").fails_with(&["pam_sguard.so"]);
    cluster.cancel(phi);
    cluster.assert_clean("secure1");
}

#[test]
fn a_job_that_the_prolog_cannot_confine_is_refused_with_the_cause() {
    let cluster = Cluster::start();
    let run = "touch /data/phi/ran";
    for (breakage, repair, cause) in [
        (
            "mkdir -p /run/sguard/firewall; mount -t tmpfs -o nr_inodes=1,mode=700 none /run/sguard/firewall",
            "umount /run/sguard/firewall",
            "cannot limit the job's network",
        ),
        (
            "rm -r /run/sguard/status; touch /run/sguard/status",
            "rm /run/sguard/status",
            "cannot confine the job",
        ),
    ] {
        cluster.on("secure1", &format!("mkdir -p /run/sguard/status; {breakage}")).succeeds();
        cluster.srun("clinician", "--data-class=phi -w secure1", run).fails_with(&[cause]);
        cluster.assert_nothing_ran();
        cluster.on("secure1", repair).succeeds();
        cluster.retry_on("secure1");
    }
    cluster.assert_clean("secure1");
}

#[test]
fn a_step_that_cannot_enter_a_namespace_runs_no_task() {
    let cluster = Cluster::start();
    let run = "touch /data/phi/ran";
    for kind in ["mnt", "ipc", "user"] {
        let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
        cluster.step(job, "true").succeeds();
        cluster
            .on("secure1", &format!("umount --lazy /run/sguard/views/{job}.0.{kind}"))
            .succeeds();
        cluster
            .step(job, run)
            .fails_with(&["it could not be confined: cannot enter its namespace"]);
        cluster.cancel(job);
    }
    cluster.assert_nothing_ran_or_drained();
    cluster.assert_clean("secure1");
}

#[test]
fn a_batch_job_whose_view_has_gone_fails_with_the_cause() {
    let cluster = Cluster::start();
    let run = "touch /data/phi/ran";
    // Between the prolog and the batch step.
    let breaking_prolog =
        "#!/bin/sh\n/usr/local/sbin/real-prolog && /bin/umount --lazy /run/sguard/views/*.mnt";
    cluster.admin("cp /usr/local/sbin/{sguard,real}-prolog");
    cluster.write("/usr/local/sbin/sguard-prolog", breaking_prolog);
    let job = cluster.submit("clinician", &format!("{PHI} -D /data/phi --wrap='{run}'"));
    assert_eq!(cluster.finish(job), "FAILED");
    assert!(cluster.job(job, "admin_comment").contains("it could not be confined"));
    cluster.assert_nothing_ran_or_drained();
    cluster.assert_clean("secure1");
}

#[test]
fn status_tells_a_job_what_it_may_do() {
    let cluster =
        Cluster::with_phi("egress = [\"10.2.0.0/16:443\"]\ningress = [\"10.88.0.2\"]", "");
    let text = cluster.srun("clinician", PHI, "env -i $(which sguard) status").succeeds();
    for said in [
        "job 1 has class \"phi\", and is confined",
        "may write      /data/phi\n",
        "read-only      /data/public\n",
        "/var/lib/sguard/scratch/1.0: encrypted, and destroyed when the job ends",
        "10.2.0.0/16:443",
        "10.88.0.2/32",
    ] {
        assert!(text.contains(said), "{said}: {text}");
    }
    let shown: Value =
        serde_json::from_str(&cluster.srun("student", "", "sguard status --json").succeeds())
            .unwrap();
    assert_eq!(
        [&shown["class"], &shown["confined"], &shown["egress"], &shown["scratch"]],
        [&json!("public"), &json!(false), &json!("any"), &Value::Null]
    );
    cluster.user("student", "SLURM_JOB_ID=99 sguard status").fails_with(&["not inside a job"]);
}
