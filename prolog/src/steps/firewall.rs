//! Gives the job its firewall: which addresses it may reach, under which names, and how much its
//! console may carry.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::thread;

use anyhow::{Result, ensure};
use sguard_confine::host_names::{Names, own_domains};
use sguard_confine::layers::{NAME_CACHE, rdma_covers};
use sguard_confine::node_addresses;
use sguard_firewall::Peers;
use sguard_policy::{Class, PeerGroup};
use sguard_slurm::{layout_of, nodes_of_all_parts, patiently};
use sguard_state::job_record::JobRecord;
use sguard_sys::thread::or_resume_panic;
use sguard_types::text::quoted;
use sguard_types::{Console, Destination, Egress, Isolation, Protections, SHELL_PARTITION};
use sguard_view::Layer;

use super::Setup;
use crate::Start;
use crate::not_started::{NotStarted, unanswered};

pub fn plan(setup: &mut Setup) -> Result<()> {
    let Setup { start, protections, .. } = *setup;
    let Start { job, conf, policy, .. } = start;
    let class = setup.record.class.as_ref().and_then(|name| policy.classes.get(name));
    if protections.egress == Egress::Any && (protections.console == Console::Any || job.uid == 0) {
        return Ok(());
    }
    let problem = "its network cannot be limited, as it belongs to root, like slurmd";
    ensure!(
        job.uid != 0,
        NotStarted::Job { problem: problem.into(), remedy: "submit it as another user" }
    );
    let mut names = Names::default();
    let for_slurm = sguard_firewall::for_slurm(job.uid, conf, |host| names.resolve(host))?;
    let allowed = setup.firewall_rules.insert(for_slurm);
    allowed.nodes.extend(node_addresses(start, &mut names)?);
    allowed.has_whole_node = protections.isolation == Isolation::Node && !setup.record.is_session;
    setup.record.address = own_address(start, &names);
    allowed.console = protections.console;
    let limit = class.map_or(Console::DEFAULT_LIMIT, |class| class.console_limit);
    allowed.console_limit = match protections.console {
        Console::Any => None,
        Console::Terminal => Some(limit.bytes()),
        Console::None => Some(0),
    };
    let Egress::Only(egress) = &protections.egress else {
        allowed.reaches_all = true;
        return Ok(());
    };
    (allowed.egress, allowed.ingress) = (egress.clone(), protections.ingress.clone());
    allowed.web_proxies = web_proxies(class, protections);
    allowed.peers = peers(start, protections, setup.record, &mut names)?;
    names.resolve_optional(policy.network.hostnames.clone())?;
    let mut layers = names.layers(allowed)?;
    // A confined job's /run has no nscd anyway.
    if !protections.confine && !policy.confine.keep.iter().any(|it| it.ends_with("run/nscd")) {
        layers.extend(Path::new(NAME_CACHE).canonicalize().map(|dir| (dir, Layer::Cover)));
    }
    if !class.is_some_and(|class| class.fabric_partitioned) {
        layers.extend(rdma_covers()?);
    }
    setup.firewall_layers = layers;
    Ok(())
}

pub fn web_proxies(class: Option<&Class>, protections: &Protections) -> Vec<Destination> {
    let class = class.filter(|_| protections.console != Console::None);
    class.map(|class| class.web_proxies.clone()).unwrap_or_default()
}

pub fn has_peers(protections: &Protections) -> bool {
    protections.isolation == Isolation::User && protections.egress != Egress::Any
}

/// A session needs this even without peers, to tell its own processes from its neighbours'. The
/// names of the peers' nodes are added to `names`.
fn peers(
    Start { conf, policy, .. }: Start,
    protections: &Protections,
    record: &JobRecord,
    names: &mut Names,
) -> Result<Option<Peers>> {
    let class = record.class.as_ref().and_then(|name| policy.classes.get_key_value(name));
    let Some((name, class)) = class.filter(|_| has_peers(protections) || record.is_session) else {
        return Ok(None);
    };
    let mut nodes = BTreeSet::new();
    if has_peers(protections) {
        let partitions = class.partitions.iter().map(String::as_str).chain([SHELL_PARTITION]);
        let mut endings = policy.network.node_suffixes.clone();
        endings.extend(own_domains(&own_host_name())?);
        nodes = names.add_all(node_addresses::of_partitions(
            conf,
            &Vec::from_iter(partitions),
            &endings,
        )?);
    }
    let id = PeerGroup { uid: record.uid, class: name, studies: &record.studies }.id("");
    Ok(Some(Peers { id, nodes, has_strangers_nearby: record.is_session }))
}

/// Call this after [`node_addresses`].
fn own_address(Start { node, conf, .. }: Start, names: &Names) -> Option<IpAddr> {
    let hosts = conf.of_node("NodeAddr", node.name()).into_iter().chain([node.name().into()]);
    let all = hosts.flat_map(|host| names.known(&host).to_vec());
    all.filter(|it| !it.is_loopback()).min_by_key(IpAddr::is_ipv6)
}

fn own_host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn start_loading(setup: &mut Setup) -> Result<()> {
    let (run, rules) = (setup.record.run, setup.firewall_rules.take());
    setup.firewall_loader =
        rules.map(|rules| thread::spawn(move || sguard_firewall::create(run, &rules)));
    Ok(())
}

pub fn finish_loading(setup: &mut Setup) -> Result<()> {
    let Some(loader) = setup.firewall_loader.take() else { return Ok(()) };
    Ok(or_resume_panic(loader.join())?)
}

/// The addresses of the job's nodes. Their names, this node's among them, are added to `names`.
fn node_addresses(start: Start, names: &mut Names) -> Result<Vec<IpAddr>> {
    let Start { job, node, conf, policy } = start;
    let nodes = match job.leader.is_none() && !job.nodes.is_empty() {
        true => job.nodes.clone(),
        false => {
            patiently(|| nodes_of_all_parts(job.leader.unwrap_or(job.job))).map_err(unanswered)?
        }
    };
    let [hosts, written] = ["NodeHostname", "NodeAddr"]
        .map(|key| conf.of_nodes(key, nodes.iter().map(String::as_str)));
    // MPI and torchrun tell the other nodes their host's name in full.
    let own = own_host_name();
    let domains = own_domains(&own)?;
    names.resolve(&own);

    let (mut all, mut in_full, mut layout) = (Vec::new(), Vec::new(), None);
    let read_layout = || patiently(|| layout_of(&nodes, conf.node_count())).map_err(unanswered);
    for name in &nodes {
        let host = hosts.get(name).unwrap_or(name);
        let known = BTreeSet::from_iter([host].into_iter().chain(written.get(name)));
        let mut found = Vec::from_iter(known.into_iter().flat_map(|it| names.resolve(it)));
        // Only slurmctld knows where a cloud node is.
        if found.is_empty() && name != node.name() {
            let layout = match &mut layout {
                Some(layout) => layout,
                none => none.insert(read_layout()?),
            };
            let aliases = layout.nodes.get(name).into_iter().flat_map(|node| &node.aliases);
            found.extend(aliases.flat_map(|it| names.resolve(it)));
            let unknown = || format!("this node finds no address for node {}", quoted(name));
            ensure!(!found.is_empty(), NotStarted::NotHere(unknown()));
        }
        // Scripts take the names of their nodes from Slurm.
        names.add_alias(name, &found);
        if !host.contains('.') {
            in_full.extend(domains.iter().map(|domain| format!("{host}{domain}")));
        }
        let further = policy.network.node_suffixes.iter().map(|suffix| format!("{name}{suffix}"));
        found.extend(further.flat_map(|it| names.resolve(&it)));
        all.extend(found);
    }
    all.extend(names.resolve_optional(in_full)?);
    Ok(all)
}
