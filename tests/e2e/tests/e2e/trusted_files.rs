//! Root and slurmctld act only on files that nobody else could have written, and on whole ones.

use sguard_e2e::{Cluster, PHI};

const JOIN: &str = r#"sed 's/"clinical"/"clinical", "student"/' sguard.toml >/tmp/joined; cat /tmp/joined >sguard.toml"#;

#[test]
fn a_policy_that_others_can_write_is_a_broken_edit_until_a_chmod_mends_it() {
    let cluster = Cluster::unconfined("", "");
    cluster.edit_policy(
        "mkdir sguard.d; touch sguard.d/a.toml; sed -i '1i include = \"sguard.d\"' sguard.toml",
    );
    for (path, breakage, mend, problem) in [
        ("/etc/slurm/sguard.d/a.toml", "chown student", "chown root", "belongs to user"),
        ("/etc/slurm/sguard.d", "chmod g+w", "chmod g-w", "can be written by others"),
        ("/etc/slurm", "chmod o+w", "chmod o-w", "can be written by others"),
    ] {
        cluster.admin(&format!("{breakage} {path}"));
        cluster.record("policy", &format!("{path} {problem}"));
        cluster.on("controller", "sguard policy check").fails_with(&[path, problem]);
        cluster.admin(&format!("{mend} {path}"));
    }

    cluster.admin("chmod 666 /etc/slurm/sguard.toml");
    cluster.user("student", &format!("cd /etc/slurm; {JOIN}")).succeeds();
    let rejected = cluster.record("policy", "sguard.toml can be written by others; run chmod go-w");
    assert!(rejected["message"].as_str().unwrap().contains("the last good one stays"));
    cluster.srun("student", PHI, "true").fails_with(&["only for members"]);
    cluster.srun("clinician", PHI, "true").succeeds();
    cluster
        .user("student", "cp -r /etc/slurm/sguard.{toml,d} ~; sguard policy check ~/sguard.toml")
        .succeeds();

    // The same text counts once only root could have written it.
    cluster.edit_policy("chmod 644 sguard.toml");
    cluster.srun("student", PHI, "true").succeeds();
}

#[test]
fn a_half_written_policy_neither_counts_nor_holds_a_job() {
    let cluster = Cluster::unconfined("", "");
    // Valid, but without the class of the job below.
    let half =
        "cd /etc/slurm; sed '/^.class.phi/,$d' sguard.toml >/tmp/half; cp sguard.toml /tmp/whole";
    cluster.admin(&format!("{half}; sguard policy check /tmp/half --offline"));
    let job = cluster.submit("clinician", &format!("{PHI} --hold --wrap=true"));
    let writer = cluster.admin(
        "exec 3>/etc/slurm/sguard.toml; { echo '# new'; cat /tmp/half; } >&3; sleep 600 &>/dev/null & echo $!",
    );
    cluster.record("policy", "is open for writing");
    cluster.on("controller", "sguard policy check").fails_with(&["is open for writing"]);
    cluster.admin(&format!("scontrol release {job}"));
    assert_eq!([cluster.finish(job), cluster.job(job, "RestartCnt")], ["COMPLETED", "0"]);

    cluster.edit_policy(&format!("kill {writer}; tail --pid={writer} -s 0.01 -f /dev/null"));
    cluster.srun("clinician", PHI, "true").fails_with(&["there is no class"]);
}

#[test]
fn root_follows_no_symlink_of_slurm_users() {
    let cluster = Cluster::with_health("");
    let state = "cd \"$(scontrol show config | sed -n 's/^StateSaveLocation *= //p')/sguard\"";
    cluster.admin(&format!(
        "{state}; echo kept >/etc/victim; runuser -u slurm -- ln -s /etc/victim spares.lock"
    ));
    cluster.edit_policy("printf '[incident]\\nspares = [\"open2\"]\\n' >>sguard.toml");
    cluster.until("grep -r 'spares.lock is a symlink' /var/log/slurm");
    assert_eq!(cluster.admin("cat /etc/victim"), "kept");
    cluster.admin(&format!("{state}; rm spares.lock"));
    cluster.wait_for_reason("open2", "sguard: spare");
}

#[test]
fn root_reads_no_state_that_others_can_write() {
    let cluster = Cluster::start();
    let state = "cd \"$(scontrol show config | sed -n 's/^StateSaveLocation *= //p')/sguard\"";
    cluster.admin(&format!("{state}; install -m 666 /dev/null grants.ledger"));
    cluster
        .on("controller", "sguard grant list")
        .fails_with(&["grants.ledger can be written by others"]);
}

#[test]
fn a_state_directory_that_its_group_can_write_is_named_as_the_cause_of_refusals() {
    let cluster = Cluster::unconfined("", "");
    let submit = "runuser -u student -- sbatch --test-only --wrap=true";
    cluster.admin("chmod g+w /var/spool/slurmctld");
    cluster.restart_slurmctld();
    cluster.on("controller", submit).fails_with(&["can change StateSaveLocation", "chmod go-w"]);
    for check in ["policy-owner", "snapshot"] {
        cluster
            .on("controller", &format!("sguard doctor --only {check}"))
            .fails_with(&["/var/spool/slurmctld can be written by others", "StateSaveLocation"]);
    }
    cluster.admin("chmod g-w /var/spool/slurmctld; sguard doctor --only policy-owner");
    cluster.until(submit);
}
