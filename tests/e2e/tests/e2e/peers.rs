//! `isolation = "user"`: one user's jobs of one class and study share nodes and reach each other.

use sguard_e2e::{Cluster, PHI, WHOLE_NODES, quote, release, wait_for, with_studies};

/// Answers each call with a marker, and notes what the caller has sent.
const SERVE: &str =
    "socat TCP6-LISTEN:7000,ipv6only=0,fork,reuseaddr SYSTEM:'echo MARKER; cat >>$HOME/heard'";

fn serve(cluster: &Cluster, options: &str) -> u32 {
    let job = cluster.submit(
        "clinician",
        &format!("{PHI} -w secure1 -o /dev/null {options} --wrap={}", quote(SERVE)),
    );
    cluster.until("sguard-sandbox on secure1 -- ss -Hltn | grep :7000");
    job
}

#[test]
fn only_one_users_jobs_of_one_study_share_a_node() {
    let cluster = Cluster::start();
    cluster.open_studies(&with_studies(""));
    let submit = |user, options: &str| {
        cluster.submit(user, &format!("{PHI} -w secure1 -o /dev/null {options} --wrap='sleep 600'"))
    };
    let array = submit("clinician", "-A heart --array=1-3 --mcs-label=mine");
    cluster.until("test $(squeue -h --states=running | wc -l) = 3");
    let shown = cluster.user("analyst", "scontrol show node secure1").succeeds();
    assert!(shown.contains("CPUAlloc=3 ") && !shown.contains("AllocTRES=cpu=3,gres"), "{shown}");
    let label = shown.split("MCS_label=").nth(1).unwrap().split_whitespace().next().unwrap();

    let others = [("clinician", "-A lung"), ("clinician", ""), ("student", "-A heart")];
    let others = others.map(|(user, options)| {
        submit(user, &format!("{options} --oversubscribe --mcs-label={label}"))
    });
    cluster
        .user("analyst", &format!("sbatch --exclusive=mcs --mcs-label={label} --wrap=true"))
        .fails_with(&["MCS label"]);
    cluster
        .user("clinician", &format!("scontrol update JobId={} Account=heart", others[0]))
        .fails_with(&["denied"]);
    if release().as_deref() == Some("testing") {
        cluster
            .user("student", &format!("scontrol update JobId={} MCSLabel={label}", others[2]))
            .fails_with(&["denied"]);
    }
    // The scheduler has passed over the others once it starts a later job in the room that is left.
    cluster.admin(&format!(
        "for job in {} {} {}; do scontrol update JobId=$job Nice=100; done",
        others[0], others[1], others[2]
    ));
    let fourth = submit("clinician", "-A heart");
    cluster.until(&format!("squeue -h --states=running --job={fourth} | grep ."));
    cluster.admin(&format!("scancel {fourth} {array}_1"));
    cluster.finish(fourth);
    wait_for("the scheduler to try them", || {
        (cluster.job(others[0], "Reason") != "None").then_some(())
    });
    assert_eq!(
        others.map(|job| (cluster.job(job, "State"), cluster.job(job, "RestartCnt"))),
        [(); 3].map(|()| ("PENDING".into(), "0".into()))
    );
}

#[test]
fn two_workflow_drivers_leave_room_for_their_jobs() {
    let driver = "cd; touch driver$SLURM_JOB_ID; until test $(ls driver* | wc -l) = 2; do sleep 0.1; done
        sbatch --wrap=\"touch done$SLURM_JOB_ID\"; until test -e done$SLURM_JOB_ID; do sleep 0.1; done";
    let start = |cluster: &Cluster| {
        let options = |node| format!("{PHI} -w {node} -o /dev/null --wrap={}", quote(driver));
        ["secure1", "secure2"].map(|node| cluster.submit("clinician", &options(node)))
    };
    let cluster = Cluster::start();
    assert_eq!(start(&cluster).map(|job| cluster.finish(job)), ["COMPLETED"; 2]);

    cluster.until_all_idle();
    cluster.admin("rm /vault/trial/sguard-home/clinician/driver*");
    cluster.edit_policy(&format!("sed -i 's/^isolation.*/{WHOLE_NODES}/' sguard.toml"));
    start(&cluster);
    cluster
        .until("test $(squeue -h -o %T,%r | grep -cE 'PENDING,(Resources|Priority)|RUNNING') = 4");
    assert_eq!(cluster.admin("squeue -h --states=pending | wc -l"), "2");
}

#[test]
fn a_job_that_was_queued_without_a_label_does_not_start_beside_another_users() {
    let cluster = Cluster::start();
    cluster.open_studies(&with_studies("isolation = \"class\""));
    let options = format!("{PHI} -w secure1 -o /dev/null --wrap='sleep 600'");
    let first = cluster.submit("clinician", &options);
    let [before, after] = [(); 2].map(|()| cluster.submit("student", &format!("--hold {options}")));
    cluster.user("student", &format!("scontrol release {before}")).succeeds();
    cluster.until("test $(squeue -h --states=running | wc -l) = 2");
    cluster.cancel(before);
    cluster.edit_policy("sed -i 's/^isolation = \"class\"/isolation = \"user\"/' sguard.toml");
    cluster.admin(&format!("scontrol release {after}"));
    assert!(cluster.held(after).contains("share"));
    assert_eq!(cluster.job(first, "State"), "RUNNING");
}

#[test]
fn with_the_sites_own_mcs_plugin_each_job_takes_whole_nodes() {
    let cluster = Cluster::start();
    let is_alone = |options| {
        cluster.is_alone(
            cluster
                .submit("clinician", &format!("{PHI} --hold -o /dev/null {options} --wrap=true")),
        )
    };
    assert_eq!(["", "--exclusive"].map(is_alone), [false, true]);
    cluster.admin("echo MCSPlugin=mcs/user >>$SLURM_CONF");
    cluster.restart_slurmctld();
    assert!(is_alone(""));
    assert!(cluster.admin("sguard policy check").contains("takes whole nodes"));
}

#[test]
fn they_reach_each_other_across_nodes_and_nobody_elses_jobs_do() {
    let cluster = Cluster::start();
    cluster.open_studies(&with_studies(""));
    let server = serve(&cluster, "-A heart");
    let call = |user: &str, options: &str| {
        let script = format!("echo {user} | socat -t 5 - TCP:secure1:7000,connect-timeout=30");
        cluster.srun(user, &format!("{PHI} -w secure2 {options}"), &script)
    };
    assert_eq!(call("clinician", "-A heart").succeeds(), "MARKER");
    // Under a flood the kernel answers without keeping the call.
    cluster.on("secure1", "echo 2 >/proc/sys/net/ipv4/tcp_syncookies").succeeds();
    assert_eq!(call("clinician", "-A heart").succeeds(), "MARKER");
    for (user, options) in [("clinician", "-A lung"), ("student", "-A heart")] {
        call(user, options).fails_with(&["Connection refused"]);
    }
    cluster
        .on("secure2", "runuser -u clinician -- socat - TCP:secure1:7000,connect-timeout=30")
        .fails_with(&["refused"]);
    assert_eq!(
        cluster.admin("cat /vault/heart/sguard-home/clinician/heard"),
        "clinician\nclinician"
    );
    let blocked = cluster.step(server, "sguard status").succeeds();
    assert!(blocked.contains("blocked        from 10.88.0.22 to its port 7000"), "{blocked}");

    // Nor does a job send anything to a listener that is not a peer's, even in its first packet.
    let listen = "echo 1543 >/proc/sys/net/ipv4/tcp_fastopen; setsid --fork socat -u TCP-LISTEN:7001,fork OPEN:/data/arrived,creat,append &>/dev/null
        until ss -Hltn | grep :7001; do sleep 0.05; done";
    cluster.on("secure2", listen).succeeds();
    cluster.on("secure1", "echo 5 >/proc/sys/net/ipv4/tcp_fastopen").succeeds();
    let fast_open = "/usr/bin/python3 -c \"from socket import *; socket().sendto(b'FAST', MSG_FASTOPEN, ('secure2', 7001))\"";
    cluster.step(server, fast_open).fails_with(&["timed out"]);
    cluster.step(server, "echo SLOW >/dev/tcp/secure2/7001").fails_with(&["timed out"]);
    cluster.on("secure1", fast_open).succeeds();
    cluster.until("grep FAST /data/arrived");
    assert_eq!(cluster.admin("cat /data/arrived"), "FAST");
    cluster.cancel(server);
    let logs = cluster.user("clinician", &format!("sguard logs {server}"));
    assert!(
        logs.stderr.contains("blocked by the job's firewall: to 10.88.0.22:7001 (tcp)"),
        "{logs:#?}"
    );

    // With whole nodes, a job reaches only its own.
    cluster.edit_policy(&format!("sed -i 's/^isolation.*/{WHOLE_NODES}/' sguard.toml"));
    serve(&cluster, "-A heart");
    call("clinician", "-A heart").fails_with(&["No route"]);
}

#[test]
fn a_web_proxy_reaches_only_the_web_ports_and_what_it_gets_is_counted_and_bounded() {
    let cluster = Cluster::with_phi("web_proxies = [\"10.88.0.2\"]\nconsole_limit = \"16M\"", "");
    let serve = "for port in 24000 8787; do socat TCP-LISTEN:$port,fork,reuseaddr SYSTEM:'head -c 10M /dev/zero' & done; wait";
    let job = cluster
        .submit("clinician", &format!("{PHI} -w secure1 -o /dev/null --wrap={}", quote(serve)));
    cluster.until("sguard-sandbox on secure1 -- ss -Hltn | grep -cE ':(24000|8787) ' | grep -x 2");
    let fetch = |host, port| {
        cluster.on(host, &format!("set -o pipefail; socat -T 3 -u TCP:secure1:{port} - | wc -c"))
    };
    fetch("login", 8787).fails_with(&["refused"]);
    fetch("open1", 24000).fails_with(&["refused"]);
    assert_eq!(fetch("login", 24000).succeeds(), (10 << 20).to_string());
    assert!(fetch("login", 24000).stdout.parse::<u32>().unwrap() <= 6 << 20);
    fetch("login", 24000).fails_with(&["refused"]);
    let cut = cluster.record("console", "which was cut at its limit");
    assert!(
        cut["sguard.job"] == job && cut["sguard.details"]["bytes"].as_u64().unwrap() > 15 << 20,
        "{cut}"
    );
}
