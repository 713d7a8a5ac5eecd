//! What leaves a job by srun, sattach, X11 and ssh.

use sguard_e2e::{Cluster, PHI, SSH_OPTIONS, quote, wait_for};

const REFUSAL: [&str; 2] = ["shows output only on a terminal", "sguard data export"];
const LIMIT: u64 = 16 << 20;
/// Lines of 4,000 characters, 40 MB in all.
const FLOOD: &str = "head -c 30M /dev/zero | base64 -w 4000";

fn with_record(keys: &str) -> Cluster {
    let cluster = Cluster::with_phi(keys, "");
    cluster.admin("echo MARKER >/vault/trial/record");
    cluster
}

fn set_console(cluster: &Cluster, value: &str) {
    let edit = format!("/^console =/d; /^sensitive/a console = \"{value}\"");
    cluster.edit_policy(&format!("sed -i {} sguard.toml", quote(&edit)));
}

/// Runs the clinician's command on a terminal that `script` copies to a file, as one who is set
/// on it would. Gives the size of that copy.
fn copy_from_terminal(cluster: &Cluster, command: &str) -> u64 {
    let script =
        format!("script -qec {} /dev/null >~/copy || true; stat -c %s ~/copy", quote(command));
    cluster.user("clinician", &script).succeeds().parse().unwrap()
}

/// The details of the job's last console record.
fn counts(cluster: &Cluster, job: u32) -> serde_json::Value {
    let last = || {
        let records = cluster.audit(&format!("--job {job} --event console"));
        records.into_iter().find(|it| it["sguard.details"]["final"] == true)
    };
    wait_for("the console's record", last)["sguard.details"].clone()
}

/// A batch job whose own srun runs `script`. Gives the job once that step runs.
fn with_step(cluster: &Cluster, script: &str) -> u32 {
    let step = quote(&format!("srun bash -c {}", quote(script)));
    let job = cluster.submit("clinician", &format!("{PHI} -D /data/phi -w secure1 --wrap={step}"));
    cluster.until(&format!("grep -s MARKER /vault/trial/slurm-{job}.out"));
    job
}

#[test]
fn srun_shows_output_on_a_terminal_and_puts_none_in_a_file_or_a_pipe() {
    let cluster = with_record("");
    let ways = [
        "cat /data/phi/record >~/copy",
        "cat /data/phi/record | cat >~/copy; exit ${PIPESTATUS[0]}",
        "-o ~/copy cat /data/phi/record",
        "-e ~/copy bash -c 'cat /data/phi/record >&2'",
    ];
    let is_copied = || cluster.on("login", "grep MARKER ~clinician/copy").status == 0;
    let job = cluster.allocate("clinician", PHI);
    for srun in [format!("srun {PHI}"), format!("srun --jobid={job}")] {
        for way in ways {
            cluster.user("clinician", &format!("{srun} {way}")).fails_with(&REFUSAL);
            assert!(!is_copied(), "{srun} {way}");
        }
    }
    let pretended = format!("SGUARD_JOB={job} SGUARD_CLASS=phi srun --jobid={job} {}", ways[0]);
    cluster.user("clinician", &pretended).fails_with(&REFUSAL);
    assert_eq!(cluster.step(job, "cat /data/phi/record").succeeds(), "MARKER");
    let on_node = format!("srun --jobid={job} -o /data/phi/%t.out cat /data/phi/record >~/copy");
    cluster.user("clinician", &on_node).succeeds();
    assert_eq!(cluster.admin("cat /vault/trial/0.out"), "MARKER");
    assert_eq!(cluster.user("student", "srun hostname | cut -c -4").succeeds(), "open");
    cluster.cancel(job);

    set_console(&cluster, "any");
    let job = cluster.allocate("clinician", PHI);
    for way in ways {
        cluster.user("clinician", &format!("rm ~/copy; srun --jobid={job} {way}")).succeeds();
        assert!(is_copied(), "{way}");
    }
}

#[test]
fn the_node_ends_a_stream_at_the_limit_and_records_its_bytes() {
    let cluster = with_record("console_limit = \"16M\"");
    let flood = format!("srun {PHI} bash -c {}", quote(FLOOD));
    assert!((LIMIT / 2..LIMIT + 65_536).contains(&copy_from_terminal(&cluster, &flood)));
    cluster.admin("grep -aq 'as much output as class \"phi\" lets out' ~clinician/copy");
    let cut = counts(&cluster, 1);
    assert!(cut["cut"] == true && cut["limit"] == LIMIT, "{cut}");
    assert!((LIMIT - (1 << 20)..=LIMIT).contains(&cut["bytes"].as_u64().unwrap()), "{cut}");

    set_console(&cluster, "any");
    assert!(copy_from_terminal(&cluster, &flood) > 40_000_000);
}

#[test]
fn the_steps_of_a_job_share_its_limit() {
    let cluster = with_record("console_limit = \"16M\"");
    // Steps share their job's limit, and the job runs on without a console.
    let job = cluster.allocate("clinician", PHI);
    let part = format!("srun --jobid={job} bash -c 'head -c 7M /dev/zero | base64 -w 4000'");
    assert!(copy_from_terminal(&cluster, &part) > 9_000_000);
    assert!(copy_from_terminal(&cluster, &part) < 8_000_000);
    cluster.step(job, "cat /data/phi/record").fails_with(&["as much output as class"]);
    assert_eq!(cluster.job(job, "State"), "RUNNING");
    cluster.cancel(job);
}

#[test]
fn an_srun_inside_the_job_is_neither_checked_nor_counted() {
    let cluster = with_record("console_limit = \"16M\"");
    let script = format!("srun --export=NONE /bin/bash -c {} | wc -c", quote(FLOOD));
    assert!(cluster.batch("--nodes=2", &script).parse::<u64>().unwrap() > 80_000_000);
    assert_eq!(counts(&cluster, 1)["bytes"], 0);
}

#[test]
fn sattach_shows_output_only_on_a_terminal() {
    let cluster = with_record("console_limit = \"16M\"");
    let job = with_step(&cluster, "while cat record; do sleep 0.1; done");
    cluster.user("clinician", &format!("sattach {job}.0 >~/copy")).fails_with(&REFUSAL);
    let layout = format!("sattach --layout {job}.0 | cat");
    assert!(cluster.user("clinician", &layout).succeeds().contains("secure1"));
}

#[test]
fn sattach_shows_output_only_up_to_the_limit() {
    let cluster = with_record("console_limit = \"16M\"");
    let wait = "until test -e go; do cat record; sleep 0.1; done";
    let job = with_step(&cluster, &format!("{wait}; {FLOOD}"));
    // Its stream ends, but sattach itself waits to be stopped.
    let attach = format!("echo $$ >~/attached; exec sattach {job}.0");
    let size = std::thread::scope(|scope| {
        let copy = scope.spawn(|| copy_from_terminal(&cluster, &attach));
        cluster.until("grep MARKER ~clinician/copy");
        cluster.admin("touch /vault/trial/go");
        cluster.finish(job);
        let _ = cluster.on("login", "kill -9 $(cat ~clinician/attached)");
        copy.join().unwrap()
    });
    assert!((1 << 20..LIMIT + 65_536).contains(&size), "{size}");
    assert_eq!(counts(&cluster, job)["cut"], true);
    assert_eq!(cluster.finish(job), "COMPLETED");
    assert!(cluster.output(job).len() > 40_000_000, "the job's own output is whole");
}

#[test]
fn ssh_needs_a_terminal() {
    let cluster = with_record("console_limit = \"16M\"");
    cluster.start_sshd(&["secure1"]);
    let copies = [
        format!("ssh {SSH_OPTIONS} secure1 cat /data/phi/record >~/copy"),
        format!("scp {SSH_OPTIONS} secure1:/data/phi/record ~/copy"),
    ];
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    cluster.user("clinician", &copies[0]).fails_with(&REFUSAL);
    // sshd passes on nothing that the SFTP server says to stderr.
    cluster.user("clinician", &copies[1]).fails_with(&["Connection closed"]);
    cluster.admin("test ! -s ~clinician/copy");
    cluster.admin("sed -i '1i Subsystem sftp internal-sftp' /etc/ssh/sshd_config");
    let login = format!("ssh -tt {SSH_OPTIONS} secure1 true");
    cluster.user("clinician", &login).fails_with(&["login refused", "internal-sftp"]);
    cluster.on("secure1", "sguard doctor").fails_with(&["internal-sftp"]);
    cluster.admin("sed -i 1d /etc/ssh/sshd_config");
    let look = "cat /data/phi/record | cat; echo preload=$LD_PRELOAD";
    let shown =
        cluster.user("clinician", &format!("ssh -tt {SSH_OPTIONS} secure1 {}", quote(look)));
    assert_eq!(shown.succeeds(), "MARKER\r\npreload=");
    cluster.cancel(job);

    set_console(&cluster, "any");
    cluster.allocate("clinician", "--data-class=phi -w secure1");
    for copy in copies {
        assert_eq!(cluster.user("clinician", &format!("{copy}; cat ~/copy")).succeeds(), "MARKER");
    }
}

#[test]
fn ssh_shares_the_jobs_limit() {
    let cluster = with_record("console_limit = \"16M\"");
    cluster.start_sshd(&["secure1"]);
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    let flood = format!("ssh -t {SSH_OPTIONS} secure1 {}", quote(FLOOD));
    assert!((LIMIT / 2..LIMIT + 65_536).contains(&copy_from_terminal(&cluster, &flood)));
    cluster.user("clinician", &flood).fails_with(&["as much output as class"]);
    cluster.cancel(job);
    assert_eq!(counts(&cluster, job)["cut"], true);
    cluster.assert_clean("secure1");
}

#[test]
fn x11_is_counted_as_console() {
    let cluster = with_record("console_limit = \"16M\"");
    cluster.reconfigure("sed -i 's/^PrologFlags=/&X11,/' slurm.conf");
    // All that the X server is sent goes to a file.
    let server =
        "setsid --fork socat -u TCP-LISTEN:6011,fork OPEN:/home/drawn,creat,append &>/dev/null
        until ss -Hltn | grep -q 6011; do sleep 0.05; done";
    cluster.on("login", server).succeeds();
    let draw = format!(
        "{FLOOD} | socat -u - TCP:localhost:$((6000 + $(echo $DISPLAY | tr -dc 0-9.| cut -d. -f1)))"
    );
    let srun = format!(
        "export DISPLAY=login:11; touch ~/.Xauthority; xauth add $DISPLAY . $(mcookie)
         srun {PHI} --x11 bash -c {} || true",
        quote(&draw)
    );
    cluster.user("clinician", &srun).succeeds();
    assert_eq!(counts(&cluster, 1)["cut"], true);
    let size: u64 = cluster.admin("stat -c %s /home/drawn").parse().unwrap();
    assert!((LIMIT / 2..=LIMIT).contains(&size), "{size}");
}

#[test]
fn a_class_with_no_console_runs_batch_jobs_and_shows_nothing_outside_them() {
    let cluster = with_record("console = \"none\"");
    cluster.start_sshd(&["secure1"]);
    let refusal = ["runs batch jobs only"];
    for program in ["srun", "salloc"] {
        cluster.user("clinician", &format!("{program} {PHI} true")).fails_with(&refusal);
    }
    let job = with_step(&cluster, "while cat record; do sleep 0.1; done");
    cluster.step(job, "cat /data/phi/record").fails_with(&refusal);
    cluster.user("clinician", &format!("sattach {job}.0")).fails_with(&refusal);
    cluster.user("clinician", &format!("ssh -tt {SSH_OPTIONS} secure1 true")).fails_with(&refusal);
    // Slurm's own sattach asks nobody.
    copy_from_terminal(&cluster, &format!("timeout 3 /usr/bin/sattach {job}.0"));
    cluster.admin("! grep MARKER ~clinician/copy");
    cluster.record("deny", "10.88.0.2:");
    cluster.cancel(job);
    assert_eq!(counts(&cluster, job)["bytes"], 0);
}
