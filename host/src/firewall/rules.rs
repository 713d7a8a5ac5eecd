//! The text of sguard's nftables table. It holds only numbers and addresses.
//!
//! Rules go by the owner of a socket, as a node with such a job runs no other class. They keep no
//! state, since connection tracking would slow every packet: a connection can begin only with a
//! SYN or a SYN-ACK, and those are what is judged.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sguard_policy::Destination;
use sguard_slurm::{Ports, Run};

pub const TABLE: &str = "sguard";
/// Each of a job's sets of denied destinations takes this many.
const MOST_DESTINATIONS: usize = 32;

const ANSWER: &str = "tcp flags & (syn | ack) == syn | ack";
const NO_NEW_CONNECTION: &str = "tcp flags & (syn | ack) != syn";

/// A set's name, the packets that go into it, and its key after the address with that key's type.
const DENIAL_SETS: [(&str, &str, &str, &str); 3] = [
    ("in", ANSWER, " . meta l4proto . tcp sport", " . inet_proto . inet_service"),
    (
        "out",
        "meta l4proto { tcp, udp }",
        " . meta l4proto . th dport",
        " . inet_proto . inet_service",
    ),
    ("other", "meta l4proto != { tcp, udp }", " . meta l4proto", " . inet_proto"),
];
const FAMILIES: [(&str, &str); 2] = [("ip", "ipv4_addr"), ("ip6", "ipv6_addr")];

/// Of the stored form of [`Allowed`]. Another is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Version {
    #[serde(rename = "1")]
    First,
}

/// All that a job's owner may reach from this node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowed {
    pub(super) version: Version,
    pub uid: u32,
    /// The job's other nodes.
    pub nodes: BTreeSet<IpAddr>,
    pub controllers: BTreeSet<IpAddr>,
    pub controller_ports: Ports,
    pub accounting: BTreeSet<IpAddr>,
    pub accounting_port: Ports,
    pub resolvers: BTreeSet<IpAddr>,
    /// Where an srun may wait, and on which ports.
    pub srun_hosts: Vec<Destination>,
    pub srun_ports: Ports,
    pub egress: Vec<Destination>,
    pub ingress: Vec<Destination>,
}

/// The beginning of the names of a run's chains, sets and counter.
pub fn prefix(run: Run) -> String {
    format!("job_{}_{}", run.job, run.restart)
}

/// Holds the owner's id while slurmstepd connects to srun.
pub fn window_set(run: Run) -> String {
    format!("{}_launching", prefix(run))
}

/// One transaction that leaves the table with the rules of `jobs`, whatever state it was in.
/// What has been counted for them stays.
pub fn script(jobs: &BTreeMap<Run, Allowed>, ended: Option<Run>) -> String {
    let mut script = format!("add table inet {TABLE}\n");
    if jobs.is_empty() {
        return script + &format!("delete table inet {TABLE}\n");
    }
    let mut say = |verb: &str, kind: &str, name: &str, rest: &str| {
        script += &format!("{verb} {kind} inet {TABLE} {name} {rest}\n");
    };
    // Before NAT, so that it judges the address that the job asked for.
    say("add", "chain", "output", "{ type filter hook output priority -110; policy accept; }");
    say("flush", "chain", "output", "");
    for run in jobs.keys().copied().chain(ended) {
        objects(run).iter().for_each(|(kind, name, rest)| say("add", kind, name, rest));
        chains(run).iter().for_each(|chain| say("flush", "chain", chain, ""));
    }
    ended.into_iter().flat_map(objects).for_each(|(kind, name, _)| say("delete", kind, &name, ""));
    for (&run, allowed) in jobs {
        let [pass, count] = chains(run);
        allowed.rules(run).iter().for_each(|rule| say("add", "rule", &pass, rule));
        counting(run).iter().for_each(|rule| say("add", "rule", &count, rule));
    }
    output(jobs).iter().for_each(|rule| say("add", "rule", "output", rule));
    script
}

/// What any of a user's jobs allows passes. The rest is counted for each of them, and refused.
pub fn output(jobs: &BTreeMap<Run, Allowed>) -> Vec<String> {
    let jumps = (0..2).flat_map(|stage| {
        jobs.iter()
            .map(move |(&run, it)| format!("meta skuid {} jump {}", it.uid, chains(run)[stage]))
    });
    let refusals = [&format!("{ANSWER} drop"), "reject with icmpx type admin-prohibited"];
    let users = BTreeSet::from_iter(jobs.values().map(|allowed| allowed.uid));
    let refusals = users.iter().flat_map(|uid| refusals.map(|it| format!("meta skuid {uid} {it}")));
    // A listener whose queue is full answers with a SYN cookie, which has no socket and no owner.
    let cookie = format!("{ANSWER} tcp sport >= 1024");
    let mut cookies = vec![format!("{cookie} socket transparent {{ 0, 1 }} accept")];
    cookies.extend(jobs.keys().map(|&run| format!("{cookie} jump {}", chains(run)[0])));
    cookies.push(format!("{cookie} drop"));
    // The bulk of the traffic, let through before the owner of its socket is looked up.
    let nodes = jobs.values().flat_map(|allowed| &allowed.nodes).copied().collect();
    let mut bulk = vec!["oif lo tcp dport >= 1024 accept".to_owned()];
    bulk.extend(hosts(&nodes).map(|to| format!("{to} tcp flags & syn == 0 accept")));
    bulk.into_iter().chain(jumps).chain(refusals).chain(cookies).collect()
}

fn chains(run: Run) -> [String; 2] {
    ["pass", "count"].map(|name| format!("{}_{name}", prefix(run)))
}

/// Each with its kind, name and definition.
fn objects(run: Run) -> Vec<(&'static str, String, String)> {
    let mut objects = Vec::from(chains(run).map(|name| ("chain", name, String::new())));
    objects.push(("counter", prefix(run), String::new()));
    objects.push(("set", window_set(run), "{ type uid; }".into()));
    for ((name, _, _, key), (family, address)) in denial_sets() {
        let definition =
            format!("{{ type {address}{key}; size {MOST_DESTINATIONS}; flags dynamic; }}");
        objects.push(("set", format!("{}_{name}_{family}", prefix(run)), definition));
    }
    objects
}

type DenialSet = (&'static str, &'static str, &'static str, &'static str);

fn denial_sets() -> impl Iterator<Item = (DenialSet, (&'static str, &'static str))> {
    DENIAL_SETS.into_iter().flat_map(|set| FAMILIES.map(|family| (set, family)))
}

fn counting(run: Run) -> Vec<String> {
    let job = prefix(run);
    let mut rules = vec![format!("counter name {job}")];
    for ((name, packets, key, _), (family, _)) in denial_sets() {
        rules.push(format!(
            "{packets} add @{job}_{name}_{family} {{ {family} daddr{key} counter }} return"
        ));
    }
    rules
}

impl Allowed {
    fn rules(&self, run: Run) -> Vec<String> {
        let (mut rules, srun) = (Vec::new(), self.srun_ports);
        // The low ports are the node's own services, such as mail.
        for near in ["oif lo".to_owned()].into_iter().chain(hosts(&self.nodes)) {
            let open = [
                "tcp dport >= 1024",
                "udp dport >= 1024",
                "tcp dport 22",
                "meta l4proto { icmp, icmpv6 }",
            ];
            rules.extend(open.map(|what| format!("{near} {what} accept")));
        }
        for caller in &self.ingress {
            let port = caller.port.map(|port| format!("tcp sport {port}")).unwrap_or_default();
            rules.push(format!("{} {port} {NO_NEW_CONNECTION} accept", network(caller)));
        }
        // slurmctld calls back an srun that runs in the job.
        rules.extend(
            hosts(&self.controllers)
                .map(|to| format!("{to} tcp sport {srun} {NO_NEW_CONNECTION} accept")),
        );
        // Who may be called need not be able to call.
        rules.push(format!("{ANSWER} return"));

        let services =
            [(&self.controllers, self.controller_ports), (&self.accounting, self.accounting_port)];
        for (servers, ports) in services {
            rules.extend(hosts(servers).map(|to| format!("{to} tcp dport {ports} accept")));
        }
        let on_port = |port| format!("meta l4proto {{ tcp, udp }} th dport {port}");
        rules.extend(hosts(&self.resolvers).map(|to| format!("{to} {} accept", on_port(53))));
        for to in self.srun_hosts.iter().map(network) {
            rules.push(format!("{to} tcp dport {srun} {NO_NEW_CONNECTION} accept"));
            rules.push(format!("{to} tcp dport {srun} meta skuid @{} accept", window_set(run)));
        }
        for to in &self.egress {
            let port = to.port.map(|port| on_port(port.get())).unwrap_or_default();
            rules.push(format!("{} {port} accept", network(to)));
        }
        rules
    }
}

fn family(address: &IpAddr) -> &'static str {
    FAMILIES[usize::from(address.is_ipv6())].0
}

fn network(to: &Destination) -> String {
    format!("{} daddr {}/{}", family(&to.address), to.address, to.prefix)
}

/// A match for each family that is among them.
fn hosts(addresses: &BTreeSet<IpAddr>) -> impl Iterator<Item = String> {
    FAMILIES.into_iter().filter_map(|(wanted, _)| {
        let own = addresses.iter().filter(|address| family(address) == wanted);
        let own = Vec::from_iter(own.map(IpAddr::to_string));
        (!own.is_empty()).then(|| format!("{wanted} daddr {{ {} }}", own.join(", ")))
    })
}
