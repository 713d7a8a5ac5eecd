//! What a job with limited egress can reach, and who can reach it.

use sguard_e2e::{Cluster, PHI, WHOLE_NODES, quote, wait_for};

/// The last lies past the ports that Linux hands out, so no connection of Slurm's can hold it.
const PORTS: [u16; 5] = [25, 53, 443, 8443, 61234];

/// On each host and port, TCP and UDP, all that arrives is added to one shared file.
pub fn listen(cluster: &Cluster, hosts: &[&str]) {
    let ports = PORTS.map(|port| port.to_string()).join(" ");
    let script = format!(
        "for port in {ports}; do for how in TCP6-LISTEN:$port,fork UDP6-RECV:$port; do
            setsid --fork socat -u $how,ipv6only=0,reuseaddr OPEN:/data/arrived,creat,append &>>/tmp/socat.log
         done; done
         until test $(ss -Hltunp | grep -c socat) = {}; do
            if grep ' E ' /tmp/socat.log; then exit 1; fi; sleep 0.05
         done",
        2 * PORTS.len()
    );
    hosts.iter().for_each(|host| drop(cluster.on(host, &script).succeeds()));
}

/// Sends to each of `targets`, written as bash does after `/dev/`, and checks what arrives.
fn assert_reaches(cluster: &Cluster, job: u32, targets: &[(&str, bool)]) {
    cluster.admin(": >/data/arrived");
    let all = Vec::from_iter(targets.iter().map(|(target, _)| *target)).join(" ");
    let script =
        format!("for to in {all}; do if (echo $to >/dev/$to) 2>/dev/null; then echo $to; fi; done");
    let mut expected =
        Vec::from_iter(targets.iter().filter(|(_, passes)| *passes).map(|(target, _)| *target));
    let sent =
        cluster.srun("clinician", &format!("--jobid={job} --overlap -N1 -n1 -w secure1"), &script);
    assert_eq!(Vec::from_iter(sent.succeeds().lines()), expected);
    expected.sort();
    wait_for("all that passed to arrive", || {
        (Vec::from_iter(cluster.admin("LC_ALL=C sort /data/arrived").lines()) == expected)
            .then_some(())
    });
}

#[test]
fn a_job_reaches_slurm_its_own_nodes_and_its_allowlist_and_nothing_else() {
    let cluster =
        Cluster::with_phi(r#"egress = ["10.88.0.11:443", "fd88::11/128:8443", "10.88.0.12"]"#, "");
    listen(&cluster, &["controller", "login", "open1", "open2", "secure1", "secure2"]);
    cluster.admin("echo nameserver 10.88.0.11 >/etc/resolv.conf");
    let targets = [
        ("tcp/login/8443", false),
        ("udp/login/8443", false),
        ("tcp/fd88::2/8443", false),
        ("udp/fd88::2/8443", false),
        // Where srun itself may listen.
        ("tcp/login/61234", false),
        ("tcp/::ffff:10.88.0.2/8443", false),
        ("udp/::ffff:10.88.0.2/8443", false),
        ("tcp/controller/61234", false),
        // Its resolver.
        ("udp/open1/53", false),
        ("tcp/open1/53", false),
        ("udp/login/53", false),
        ("tcp/open1/443", true),
        ("udp/open1/443", true),
        ("tcp/open1/8443", false),
        ("tcp/fd88::11/8443", true),
        ("tcp/fd88::11/443", false),
        ("tcp/open2/25", true),
        ("tcp/secure2/8443", true),
        ("udp/secure2/61234", true),
        ("tcp/secure2/25", false),
        ("tcp/127.0.0.1/8443", true),
        ("tcp/::1/8443", true),
        ("tcp/127.0.0.1/25", false),
    ];
    let job = cluster.allocate("clinician", "--data-class=phi --nodes=2");
    assert_reaches(&cluster, job, &targets);
    assert_eq!(cluster.step(job, "squeue --noheader --format=%i").succeeds(), "1");
    let terminal = format!("script -qec 'srun --jobid={job} -N1 -n1 --pty tty' /dev/null");
    assert!(cluster.user("clinician", &terminal).succeeds().contains("/dev/pts/"));
    cluster.cancel(job);

    assert_eq!(cluster.batch("--nodes=2", "srun hostname | sort"), "secure1\nsecure2");
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    assert_reaches(&cluster, job, &[("tcp/secure2/8443", false), ("udp/secure2/8443", false)]);
    cluster.cancel(job);
    cluster.edit_policy("sed -i 's/^egress = .*/egress = \"any\"/' sguard.toml");
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    assert_reaches(&cluster, job, &targets.map(|(target, _)| (target, true)));
}

#[test]
fn only_listed_callers_reach_a_job_with_a_whole_node() {
    only_listed_callers_reach(WHOLE_NODES);
}

#[test]
fn only_listed_callers_reach_a_job_that_shares_its_node() {
    only_listed_callers_reach("");
}

#[test]
fn only_a_controller_can_call_an_srun_in_a_job() {
    for isolation in [WHOLE_NODES, ""] {
        let cluster = Cluster::with_phi(isolation, "");
        let script = quote(
            "ln -s /usr/bin/srun /tmp/wrapped; /tmp/wrapped sh -c 'touch started; sleep 600'",
        );
        cluster.submit("clinician", &format!("{PHI} -w secure1 -D /data/phi --wrap={script}"));
        cluster.until("test -e /vault/trial/started");
        let ports = "ss -Hltnp | awk '/\"srun\"/ { sub(/.*:/, \"\", $4); print $4 }'";
        let ports = cluster.on("secure1", ports).succeeds();
        let reached = |host| {
            let call = |port: &&str| {
                let call = format!("socat -u /dev/null TCP:secure1:{port},connect-timeout=2");
                cluster.on(host, &call).status == 0
            };
            ports.lines().filter(call).count()
        };
        assert_eq!([reached("controller"), reached("login")], [ports.lines().count().max(1), 0]);
    }
}

#[test]
fn what_a_job_sends_to_the_slurmd_of_its_nodes_is_on_record() {
    let cluster = Cluster::start();
    listen(&cluster, &["secure1", "secure2"]);
    // Each piece is small enough to leave before slurmd finds that it makes no sense.
    let send = "import socket
for host in ['127.0.0.1', 'secure1', 'secure2'] * 10:
    for port in 6818, 8443:
        with socket.create_connection((host, port)) as to:
            to.sendall((9996).to_bytes(4, 'big') + bytes(9996))";
    let job = cluster.allocate("clinician", "--data-class=phi --nodes=2");
    let options = format!("--jobid={job} -N1 -n1 -w secure1");
    cluster.srun("clinician", &options, &format!("/usr/bin/python3 -c {}", quote(send))).succeeds();
    cluster.cancel(job);
    let sent = wait_for("the count", || {
        let mut records = cluster.audit(&format!("--job {job} --event console")).into_iter();
        let last = records
            .find(|it| it["host.name"] == "secure1" && it["sguard.details"]["final"] == true)?;
        last["sguard.details"]["slurm_bytes"].as_u64()
    });
    assert!((300_000..500_000).contains(&sent), "{sent}");
}

#[test]
fn no_source_route_takes_a_connection_to_another_host() {
    let cluster = Cluster::start();
    let hosts = ["open1", "secure2"];
    let count =
        "nft 'add table ip seen; add chain ip seen in { type filter hook prerouting priority 0; }
        add rule ip seen in ip hdrlength > 5 tcp dport 8443 counter'";
    hosts.iter().for_each(|host| drop(cluster.on(host, count).succeeds()));
    // The newest kernels let only root give a source route. Another option then stands in.
    let send = "from socket import *
to = socket(); to.settimeout(1)
try: to.setsockopt(IPPROTO_IP, IP_OPTIONS, bytes([1, 131, 7, 4]) + inet_aton('10.88.0.11'))
except PermissionError: to.setsockopt(IPPROTO_IP, IP_OPTIONS, bytes([1, 7, 7, 4, 0, 0, 0, 0]))
to.connect_ex(('secure2', 8443))";
    let arrives = || {
        cluster.batch("--nodes=2", &format!("/usr/bin/python3 -c {}", quote(send)));
        let seen = |host| cluster.on(host, "nft list table ip seen").succeeds();
        hosts.into_iter().any(|host| !seen(host).contains("packets 0 "))
    };
    assert!(!arrives());
    cluster.record("deny", "(ip-options)");
    cluster.edit_policy("sed -i '/^sensitive/a egress = \"any\"' sguard.toml");
    assert!(arrives());
}

#[test]
fn a_job_cannot_shut_out_the_callers_of_its_nodes_services() {
    let cluster = Cluster::start();
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    // In a namespace of its own, the job chooses which port the kernel hands out.
    let listen = "import socket
open('/proc/sys/net/ipv4/ip_local_port_range', 'w').write('6818 6818')
server = socket.create_server(('', 0)); print(server.getsockname()[1])";
    let port = cluster.step(job, &format!("unshare -rn /usr/bin/python3 -c {}", quote(listen)));
    assert_eq!(port.succeeds(), "6818");
    assert_eq!(cluster.step(job, "echo called").succeeds(), "called");
}

#[test]
fn a_job_takes_no_port_on_which_callers_pass_unjudged() {
    let cluster = Cluster::with_whole_nodes();
    // These leave the same ports free on the node's other addresses.
    let services = "for port in 8888 61234; do
        setsid --fork socat TCP4-LISTEN:$port,bind=127.0.0.1,fork /dev/null &>/dev/null
        until ss -Hltn | grep -q :$port; do sleep 0.05; done
    done";
    cluster.on("secure1", services).succeeds();
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    let listen = |address: &str, family: &str| {
        let code = format!("from socket import *; create_server({address}, family={family})");
        cluster.step(job, &format!("/usr/bin/python3 -c {}", quote(&code)))
    };
    listen("('10.88.0.21', 8888)", "AF_INET").fails_with(&["Address already in use"]);
    listen("('fd88::21', 8888)", "AF_INET6").fails_with(&["Address already in use"]);
    // The kernel could hand this port out, so it becomes the job's.
    listen("('10.88.0.21', 61234)", "AF_INET").succeeds();
    cluster.on("open2", "echo >/dev/tcp/secure1/61234").fails_with(&["refused"]);
    cluster.record("deny", "from 10.88.0.12 to its port 61234");
    cluster.cancel(job);

    cluster.edit_policy(r#"sed -i '/^sensitive/a egress = "any"\nconsole = "any"' sguard.toml"#);
    let listen = "from socket import *; create_server(('10.88.0.21', 8888))";
    let listen = format!("/usr/bin/python3 -c {}", quote(listen));
    cluster.srun("clinician", "--data-class=phi -w secure1", &listen).succeeds();
}

fn only_listed_callers_reach(isolation: &str) {
    let keys = "egress = [\"10.88.0.12\"]\ningress = [\"10.88.0.2:8888\", \"fd88::2\"]";
    let cluster = Cluster::with_phi(&format!("{keys}\n{isolation}"), "");
    let serve = |job: u32| {
        let script = "for port in 8888 9999 61234; do socat TCP6-LISTEN:$port,ipv6only=0,fork,reuseaddr SYSTEM:'echo MARKER; cat >>/data/phi/heard' & done; wait";
        cluster
            .user(
                "clinician",
                &format!("srun --jobid={job} bash -c {} &>/dev/null &", quote(script)),
            )
            .succeeds();
        cluster.until(
            "sguard-sandbox on secure1 -- ss -Hltn | grep -cE ':(8888|9999|61234) ' | grep -x 3",
        );
    };
    let pulls = |(host, from, _): &(&str, &str, bool)| {
        cluster.on(host, &format!("socat -t 5 - TCP:{from},connect-timeout=2 </dev/null")).stdout
            == "MARKER"
    };
    let callers = [
        ("login", "secure1:8888", true),
        ("login", "secure1:9999", false),
        ("login", "[fd88::21]:9999", true),
        ("open1", "[fd88::21]:8888", false),
        ("controller", "secure1:8888", false),
        // Where an srun could listen.
        ("controller", "secure1:61234", false),
        // The job may call it, which is not the same.
        ("open2", "secure1:8888", false),
    ];
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    serve(job);
    callers.iter().for_each(|caller| assert_eq!(pulls(caller), caller.2, "{caller:?}"));
    // Sooner than the caller's first retry, which comes after a second.
    cluster
        .on("open2", "socat - TCP:secure1:8888,connect-timeout=0.9")
        .fails_with(&["Connection refused"]);
    let crowd = "for _ in {1..40}; do socat -u TCP:secure1:8888,connect-timeout=2 - 2>/dev/null & done; wait";
    assert_eq!(
        cluster.on("open2", crowd).succeeds(),
        "",
        "more callers than the listener's queue takes"
    );
    // As under such a flood, the kernel now answers callers by itself.
    cluster.on("secure1", "echo 2 >/proc/sys/net/ipv4/tcp_syncookies").succeeds();
    for host in ["open2", "login"] {
        let _ = cluster.on(host, "hostname | socat -t 2 - TCP:secure1:8888,connect-timeout=2");
    }
    cluster.until("grep login /vault/trial/heard");
    assert_eq!(cluster.admin("cat /vault/trial/heard"), "login");
    cluster.record("deny", "from 10.88.0.12 to its port 8888");
    cluster.cancel(job);

    cluster.edit_policy("sed -i 's/^egress = .*/egress = \"any\"/; /^ingress/d' sguard.toml");
    serve(cluster.allocate("clinician", "--data-class=phi -w secure1"));
    assert!(callers.iter().all(pulls));
}

#[test]
fn denials_are_counted_and_recorded_with_their_destinations_at_a_bounded_rate() {
    let cluster = Cluster::start();
    let job = cluster.allocate("clinician", PHI);
    cluster.step(job, "echo >/dev/udp/fd88::2/514").fails_with(&["not permitted"]);
    assert_eq!(cluster.record("deny", "1 packet so far: [fd88::2]:514 (udp)")["sguard.job"], job);

    cluster
        .step(job, "for port in {1..3000}; do echo 2>/dev/null >/dev/udp/login/$port || true; done")
        .succeeds();
    cluster.cancel(job);
    let last = cluster.record("deny", "denied 3001 packets in all");
    let destinations = last["sguard.details"]["destinations"].as_array().unwrap();
    assert_eq!(destinations.len(), 33);
    assert!(
        destinations
            .iter()
            .any(|it| it["address"] == "10.88.0.2" && it["port"] == 1 && it["packets"] == 1)
    );
    let records = cluster.audit(&format!("--job {job}"));
    assert!(records.iter().filter(|record| record["event.action"] == "deny").count() <= 4);
}

#[test]
fn no_packet_gets_out_while_the_site_flushes_its_firewall_and_the_daemon_is_dead() {
    let cluster = Cluster::start();
    listen(&cluster, &["login"]);
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    cluster.kill("secure1", "/run/sguard/sguard-healthd.pid");
    let send = "until test -e /data/phi/stop; do
        touch /data/phi/sending; (echo LEAK >/dev/udp/login/8443; echo LEAK >/dev/tcp/login/8443) 2>/dev/null || true
    done";
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.step(job, send).succeeds());
        cluster.until("test -e /vault/trial/sending");
        cluster.on("secure1", "for _ in {1..20}; do nft flush ruleset; done").succeeds();
        cluster.admin("rm /vault/trial/sending");
        cluster.until("test -e /vault/trial/sending && touch /vault/trial/stop");
    });
    // The same user on the same node, outside the job, gets through.
    cluster
        .on("secure1", "runuser -u clinician -- bash -c 'echo outside >/dev/tcp/login/8443'")
        .succeeds();
    cluster.until("grep outside /data/arrived");
    assert_eq!(cluster.admin("cat /data/arrived"), "outside");
}

#[test]
fn a_firewall_leaves_with_its_job_also_after_a_lost_epilog() {
    let cluster = Cluster::start();
    let job = cluster.allocate("clinician", "--data-class=phi -w secure1");
    cluster.step(job, "echo >/dev/tcp/open1/6818").fails_with(&["No route"]);
    cluster.on("secure1", "mount --bind /bin/true /usr/local/sbin/sguard-epilog").succeeds();
    cluster.cancel(job);
    cluster.until(&format!("sguard audit show --job {job} | grep 'in all: 10.88.0.11:6818'"));
    cluster.on("secure1", "umount /usr/local/sbin/sguard-epilog").succeeds();
    cluster.srun("clinician", "--data-class=phi -w secure1", "true").succeeds();
    cluster.assert_clean("secure1");
    assert_eq!(cluster.on("secure1", "grep -c ' bpf ' /proc/mounts").stdout, "0");
}

#[test]
fn each_of_a_users_two_jobs_on_a_node_has_its_own_rules() {
    let cluster = Cluster::with_phi("isolation = \"class\"", "");
    listen(&cluster, &["login", "secure2"]);
    let wide = cluster.allocate("clinician", "--data-class=phi --nodes=2");
    let narrow = cluster.allocate("clinician", "--data-class=phi -w secure1");
    assert_reaches(&cluster, wide, &[("tcp/secure2/8443", true), ("tcp/login/8443", false)]);
    assert_reaches(&cluster, narrow, &[("tcp/secure2/8443", false)]);
    cluster.cancel(wide);
    assert_reaches(&cluster, narrow, &[("tcp/secure2/8443", false), ("tcp/login/8443", false)]);
    cluster.cancel(narrow);
    cluster.assert_clean("secure1");
}

#[test]
fn rdma_devices_are_hidden_unless_the_class_says_that_its_fabric_is_partitioned() {
    let cluster = Cluster::start();
    // Stand-ins that read as zeros.
    let devices = "mkdir /dev/infiniband; mknod -m 666 /dev/infiniband/uverbs0 c 1 5; mknod -m 666 /dev/cxi0 c 1 5";
    cluster.on("secure1", devices).succeeds();
    let read = "for device in infiniband/uverbs0 cxi0; do head -c 1 /dev/$device 2>/dev/null || true; done | wc -c";
    let usable = || cluster.srun("clinician", "--data-class=phi -w secure1", read).succeeds();
    assert_eq!(usable(), "0");
    cluster.edit_policy("sed -i '/^sensitive/a fabric_partitioned = true' sguard.toml");
    assert_eq!(usable(), "2");
}

#[test]
fn the_parts_of_a_heterogeneous_job_reach_each_other() {
    let cluster = Cluster::start();
    cluster.reconfigure("sed -i 's/^SchedulerParameters=/&bf_interval=1,/' slurm.conf");
    let script = "srun --het-group=0,1 hostname | sort";
    let job = cluster
        .submit("clinician", &format!("{PHI} -D /data/phi --wrap={} : {PHI}", quote(script)));
    assert_eq!(
        (cluster.finish(job), cluster.output(job)),
        ("COMPLETED".into(), "secure1\nsecure2".into())
    );
}

#[test]
fn sacct_works_in_a_job() {
    let cluster = Cluster::with("--accounting", sguard_e2e::EXAMPLE_POLICY);
    let script = "until sacct -nPX --format=Partition | grep .; do sleep 0.2; done";
    assert_eq!(cluster.batch("", script), "secure");
}
