//! Which host names a job with limited egress can look up.

use sguard_e2e::{Cluster, PHI, quote};

use crate::network::listen;

/// On open1. It notes each question, and knows one IPv4 address for every name: that of the host
/// whose name comes before the first dot, or else open2's.
fn start_resolver(cluster: &Cluster) {
    let resolver = "import socket
hosts = {name: address for address, name in map(str.split, open('/etc/hosts'))}
server = socket.socket(type=socket.SOCK_DGRAM); server.bind(('', 53))
while True:
    asked, caller = server.recvfrom(512)
    with open('/data/asked', 'ab') as log: log.write(asked)
    question = asked[12:asked.index(0, 12) + 5]
    address = socket.inet_aton(hosts.get(question[1:1 + question[0]].decode(), hosts['open2']))
    answer = bytes.fromhex('c00c000100010000003c0004') + address if question[-3] == 1 else b''
    server.sendto(asked[:2] + bytes([0x81, 0x80, 0, 1, 0, bool(answer), 0, 0, 0, 0]) + question + answer, caller)";
    let start = format!(
        "setsid --fork /usr/bin/python3 -c {} &>/dev/null; until ss -Hlun | grep -q :53; do sleep 0.05; done",
        quote(resolver)
    );
    cluster.on("open1", &start).succeeds();
    cluster.admin(
        "echo nameserver 10.88.0.11 >/etc/resolv.conf; sed -i 's/^hosts:.*/hosts: files dns/' /etc/nsswitch.conf",
    );
}

#[test]
fn a_job_finds_its_nodes_by_each_name_where_only_dns_has_them() {
    let cluster = Cluster::with_phi("", "[network]\nnode_suffixes = [\"-ib\"]");
    start_resolver(&cluster);
    listen(&cluster, &["open2"]);
    let own_line = "echo 10.88.0.21 secure1.example.org secure1 >/tmp/hosts; mount --bind /tmp/hosts /etc/hosts";
    cluster.on("secure1", own_line).succeeds();
    let look = "for name in secure2 secure2.example.org secure2-ib controller login; do
            getent ahostsv4 $name | awk 'NR == 1 { print $1 }' | grep . || echo unknown
        done; echo >/dev/tcp/secure2-ib/8443";
    assert_eq!(
        cluster.batch("--nodes=2", look),
        "10.88.0.22\n10.88.0.22\n10.88.0.12\n10.88.0.1\nunknown"
    );
}

#[test]
fn a_job_finds_a_node_whose_host_has_another_name() {
    let cluster = Cluster::start();
    cluster.reconfigure(
        r"sed -i -E 's/^NodeName=\S+(.*)/NodeName=open[1-2],gpu[1-2] NodeHostname=open[1-2],secure[1-2]\1/; s/Nodes=secure/Nodes=gpu/' slurm.conf",
    );
    let look = "for name in $(scontrol show hostnames); do getent ahostsv4 $name | awk 'NR == 1 { print $1 }'; done";
    assert_eq!(cluster.batch("--nodes=2", look), "10.88.0.21\n10.88.0.22");
}

#[test]
fn a_job_finds_the_names_that_it_needs_and_no_resolver_hears_of_another() {
    let cluster = Cluster::with_phi("", "[network]\nhostnames = [\"mirror.example.org\"]");
    start_resolver(&cluster);
    let look = "getent ahostsv4 mirror.example.org | head -n 1; getent hosts MARKER.example.org || echo unknown";
    let is_told = || cluster.on("controller", "grep -a MARKER /data/asked").status == 0;
    let said = cluster.srun("clinician", PHI, look).succeeds();
    assert!(said.starts_with("10.88.0.12 ") && said.ends_with("unknown") && !is_told(), "{said}");

    cluster.edit_policy("sed -i '/^sensitive/a egress = [\"10.88.0.11:53\"]' sguard.toml");
    assert!(!cluster.srun("clinician", PHI, look).succeeds().contains("unknown") && is_told());
    // As on a node that knows only the stub of systemd-resolved.
    cluster.admin("echo nameserver 127.0.0.53 >/etc/resolv.conf");
    assert!(!cluster.srun("clinician", PHI, look).succeeds().contains("unknown"));
    let advice = cluster.on("secure1", "sguard doctor --only firewall").succeeds();
    assert!(advice.contains("no address for \"mirror.example.org\""), "{advice}");
}

#[test]
fn a_job_that_is_not_confined_cannot_ask_the_name_cache_either() {
    let cluster = Cluster::with_phi("confine = false\negress = []", "");
    cluster.on("secure1", "mkdir /run/nscd; touch /run/nscd/socket").succeeds();
    let seen = || {
        cluster.srun("clinician", "--data-class=phi -w secure1", "ls /run/nscd || true").succeeds()
    };
    assert_eq!(seen(), "");
    cluster.edit_policy("sed -i 's/^egress = .*/egress = \"any\"/' sguard.toml");
    assert_eq!(seen(), "socket");
}
