//! The records' way through real rsyslog, by RELP over TLS.

use sguard_e2e::{Cluster, wait_for};

const RSYSLOG: &str = "/run/rsyslogd.pid";
const START: &str = "rm -f /run/rsyslogd.pid; rsyslogd -f /run/rsyslog.conf";

fn run_job_until_its_node_has_the_receipt(cluster: &Cluster, job: u32) {
    cluster.user("clinician", "srun --data-class=phi -w secure1 true").succeeds();
    let own = format!("sguard audit show --job {job} --event wipe /var/lib/sguard/audit");
    cluster.until(&format!("sguard-sandbox on secure1 -- {own} | grep wipe"));
}

/// Each begins a file, for which a full disk has no room.
fn new_records(cluster: &Cluster, host: &str) {
    cluster.on(host, "for _ in 1 2 3; do sguard audit rotate; done").succeeds();
}

fn until_it_has_all_of(cluster: &Cluster, controller: &str, host: &str) {
    let own = cluster.on(host, "sguard audit show --json /var/lib/sguard/audit").succeeds();
    wait_for(&format!("{controller} to have all records of {host}"), || {
        let copy =
            cluster.on(controller, &format!("sguard audit show --json /var/log/sguard/{host}"));
        own.lines().all(|line| copy.stdout.contains(line)).then_some(())
    });
}

#[test]
fn no_full_disk_loses_a_record() {
    let cluster = Cluster::start();
    let fill =
        |dir| format!("mount -o remount,size=16m {dir}; cat /dev/zero >{dir}/filler || true");
    cluster.on("secure1", &fill("/var/spool/rsyslog")).succeeds();
    new_records(&cluster, "secure1");
    cluster.metric("secure1", &["sguard_audit_failing{step=\"forward\"} 1"]);

    cluster.admin(&fill("/var/log/sguard"));
    new_records(&cluster, "secure2");
    cluster.until("grep 'No space left' /var/log/slurm/controller.syslog");
    cluster.stop("controller", RSYSLOG);
    cluster.admin(&format!("rm /var/log/sguard/filler; {START}"));
    cluster.on("secure1", "rm /var/spool/rsyslog/filler").succeeds();
    for host in ["secure1", "secure2"] {
        until_it_has_all_of(&cluster, "controller", host);
    }
    cluster.until("sguard audit verify");
}

#[test]
fn a_backup_controller_gets_the_records_from_before_and_gathers_while_the_primary_is_away() {
    let cluster = Cluster::with("--backup", sguard_e2e::EXAMPLE_POLICY);
    until_it_has_all_of(&cluster, "backup", "secure1");

    // As on a site whose backup has gathered nothing so far, with more than is ever sent again.
    cluster.on("backup", "rm /etc/rsyslog.d/sguard-controller.conf; systemctl restart rsyslog; rm -r /var/log/sguard/*").succeeds();
    // The copy is killed, on a host where a socket would start rsyslog.
    let with_socket = "#!/bin/bash\necho \"$*\" >>/tmp/asked; PATH=${PATH#*:}
        [[ $1 = is-active && $2 = syslog.socket ]] || exec systemctl ${*/syslog.socket}";
    cluster.write("/tmp/stand-ins/systemctl", with_socket);
    cluster.write("/tmp/stand-ins/tar", "#!/bin/sh\nkill -KILL $PPID");
    assert_ne!(cluster.on("controller", "PATH=/tmp/stand-ins:$PATH sguard enable").status, 0);
    cluster.admin("grep -x 'stop syslog.socket rsyslog' /tmp/asked");
    cluster
        .until("grep -x 'start syslog.socket rsyslog' /tmp/asked && systemctl is-active rsyslog");

    cluster.admin(
        "mkdir /var/log/sguard/lost+found; touch /var/log/sguard/lost+found/early; sguard enable",
    );
    cluster.on("backup", "test -e /var/log/sguard/lost+found/early").succeeds();
    // Without this listener a node's two senders can clash as they start; see its comment.
    let listens = |host| cluster.on(host, "ss -Hltn | grep 127.0.0.1:601").status == 0;
    assert_eq!(["secure1", "backup"].map(listens), [true, false]);

    cluster.kill("controller", RSYSLOG);
    new_records(&cluster, "secure1");
    until_it_has_all_of(&cluster, "backup", "secure1");
    cluster.admin(START);
    until_it_has_all_of(&cluster, "controller", "secure1");
    for host in ["controller", "backup"] {
        assert_ne!(
            cluster.on(host, "sort /var/log/sguard/secure1/* | uniq --repeated").succeeds(),
            ""
        );
        let once = "sguard audit show --json --node secure1 | uniq --repeated; sguard audit verify >/dev/null";
        assert_eq!(cluster.on(host, once).succeeds(), "");
        cluster.on(host, "sguard report --from=$(date -uI) --to=$(date -uI -d tomorrow) --output=/tmp/report.json").succeeds();
    }
}

#[test]
fn no_outage_of_rsyslog_holds_up_a_job_or_loses_a_record() {
    let cluster = Cluster::unconfined("", "");
    let kill_and_start = || {
        cluster.kill("secure1", RSYSLOG);
        cluster.on("secure1", START).succeeds();
    };
    let has_sent_all = "sguard-sandbox on secure1 -- sh -c 'cd /var/lib/sguard/audit/*; grep \"offset.:$(cat *.jsonl | wc -c),\" forwarded'";

    // The records wait in the chain, then in the node's disk queue, which outlasts a kill.
    ["secure1", "controller"].iter().for_each(|host| cluster.stop(host, RSYSLOG));
    run_job_until_its_node_has_the_receipt(&cluster, 1);
    cluster.metric("secure1", &["sguard_audit_failing{step=\"forward\"} 1"]);
    cluster.on("secure1", START).succeeds();
    cluster.until("sguard-sandbox on secure1 -- grep -r 'key destroyed' /var/spool/rsyslog");
    kill_and_start();
    cluster.admin(START);
    cluster.receipt(1);

    // These are lost in the socket.
    cluster.on("secure1", &format!("kill -STOP $(cat {RSYSLOG})")).succeeds();
    run_job_until_its_node_has_the_receipt(&cluster, 2);
    cluster.until(has_sent_all);
    kill_and_start();
    cluster.receipt(2);

    cluster.until("test $(sguard audit show --event submit | wc -l) = 2");
    assert_ne!(cluster.admin("sort /var/log/sguard/secure1/* | uniq --repeated"), "");
    cluster.admin("sguard audit verify");
}

#[test]
fn a_users_line_does_not_arrive() {
    let cluster = Cluster::unconfined("", "");
    let forge = r#"logger --socket /run/sguard/audit.sock -t sguard-audit '{"host.name":"open1"}'"#;
    cluster.user("student", &format!("srun -w open1 {forge}")).succeeds();
    cluster.record("end", "nothing to wipe");
    cluster.admin("sguard audit verify");
}

#[test]
fn a_long_record_arrives_whole() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("for n in $(seq 50); do printf 'é%063d = 1\\n' $n; done | sed 's/^[^ ]*/\"&\"/' >>/etc/slurm/sguard.toml");
    assert!(cluster.record("policy", "rejected").to_string().len() > 8192);
    cluster.until("test $(sguard audit show | grep -c rejected) = 5");
    cluster.admin("sguard audit verify");
}

fn shipped(name: &str) -> String {
    std::fs::read_to_string(sguard_e2e::shipped(&format!("slurm-conf/rsyslog-{name}.conf")))
        .unwrap()
}

/// Starts an rsyslog of this name, with the certificate in `dir`.
fn start_on_login(cluster: &Cluster, name: &str, dir: &str, text: String) {
    let head = format!(
        "global(workDirectory=\"/tmp/{name}\" processInternalMessages=\"on\")\nmodule(load=\"imuxsock\" sysSock.use=\"off\")"
    );
    let text = text
        .replace("/etc/sguard/tls/host", &format!("{dir}/login/host"))
        .replace("/run/sguard", &format!("/tmp/{name}"));
    cluster
        .write(&format!("/data/{name}.conf"), &format!("{head}\n{text}\n*.* /tmp/{name}/errors"));
    cluster
        .on(
            "login",
            &format!("mkdir /tmp/{name}; rsyslogd -f /data/{name}.conf -i /tmp/{name}/pid"),
        )
        .succeeds();
}

#[test]
fn only_a_host_with_a_certificate_gets_a_record_in() {
    let cluster = Cluster::unconfined("", "");
    cluster.admin("/.sandbox/make-certificates.sh /.sandbox/tls login; /.sandbox/make-certificates.sh /data/other login");
    cluster.admin("cp /.sandbox/tls/ca.pem /data");
    let sender = shipped("host").replace("/etc/sguard/tls/ca.pem", "/data/ca.pem");
    let plain =
        sender.replace("tls=\"on\" tls.authMode=\"name\" tls.permittedPeer=\"controller\"", "");
    for (name, dir, text) in [
        ("plain", "/.sandbox/tls", plain),
        ("stranger", "/data/other", sender.clone()),
        ("member", "/.sandbox/tls", sender),
    ] {
        start_on_login(&cluster, name, dir, text);
        let send = format!(
            r#"logger --socket /tmp/{name}/audit.sock -t sguard-audit '{{"host.name":"{name}"}}'"#
        );
        cluster.on("login", &send).succeeds();
    }
    cluster.until("test -d /var/log/sguard/member");
    for name in ["plain", "stranger"] {
        cluster.until(&format!("sguard-sandbox on login -- grep suspended /tmp/{name}/errors"));
        cluster.admin(&format!("test ! -e /var/log/sguard/{name}"));
    }
}

#[test]
fn the_siem_gets_every_record() {
    let cluster = Cluster::unconfined("", "");
    cluster
        .admin("/.sandbox/make-certificates.sh /.sandbox/tls login; cp /.sandbox/tls/ca.pem /data");
    cluster.write(
        "/etc/rsyslog.d/sguard-siem.conf",
        &shipped("siem").replace("\"siem\"", "\"login\""),
    );
    cluster.stop("controller", RSYSLOG);
    cluster
        .admin(&format!("sed -i 's/# call/call/' /etc/rsyslog.d/sguard-controller.conf; {START}"));
    run_job_until_its_node_has_the_receipt(&cluster, 1);
    cluster.receipt(1);
    let siem = shipped("controller")
        .replace("20514", "20515")
        .replace("/etc/sguard/tls/ca.pem", "/data/ca.pem");
    start_on_login(&cluster, "siem", "/.sandbox/tls", siem);
    cluster.until("sguard-sandbox on login -- sguard audit show --job 1 | grep wipe");

    // rsyslog has sent these to a SIEM that never takes them, and forgets them when it ends.
    cluster.on("login", "kill -STOP $(cat /tmp/siem/pid)").succeeds();
    new_records(&cluster, "secure1");
    until_it_has_all_of(&cluster, "controller", "secure1");
    cluster.until("sguard-sandbox on secure1 -- tail -qn 1 /var/lib/sguard/audit/secure1/$(ls /var/log/sguard/secure1 | tail -n 1) | grep -rFf - /var/spool/rsyslog");
    cluster.kill("controller", RSYSLOG);
    cluster.kill("login", "/tmp/siem/pid");
    cluster.on("login", "rsyslogd -f /data/siem.conf -i /tmp/siem/pid").succeeds();
    cluster.admin(START);
    cluster.until("test $(sguard-sandbox on login -- sguard audit show --node secure1 --event command | wc -l) = $(sguard audit show --node secure1 --event command | wc -l)");
}
