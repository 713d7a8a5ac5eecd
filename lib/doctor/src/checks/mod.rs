//! The table of all checks. A new check is a function in the file for its subject, and a row here.

mod audit;
mod confinement;
mod controller;
mod exposure;
mod node;
mod policy;
mod slurm;
mod stores;
mod trust;

use sguard_setup::hosts::is_this_host;
use sguard_setup::local::is_root;
use sguard_state::daemon::Daemon;

use self::User::{Anybody, Root};
use crate::deadline::Limit;
use crate::{Finding, Findings, Site};

/// In the order of the output. Each row has the check's name, the hosts on which it runs, who can
/// run it, its function, and the line that is printed if the function finds nothing.
#[rustfmt::skip]
pub const CHECKS: &[Check] = &[
    Check("policy", CONTROLLERS_AND_NODES, Anybody, policy::content,
        "sguard.toml is valid and enforced"),
    Check("policy-owner", CONTROLLERS_AND_NODES, Anybody, policy::owner,
        "only root and SlurmUser can change the policy, slurm.conf and StateSaveLocation"),
    Check("partitions", CONTROLLERS_AND_NODES, Anybody, policy::partitions,
        "each class's partitions exist and can keep its jobs apart"),
    Check("groups", CONTROLLERS, Anybody, policy::groups,
        "the policy's groups and users exist"),
    Check("accounts", CONTROLLERS, Root, policy::accounts,
        "the policy's accounts and QOS exist, and no sub-account is left out"),
    Check("contradictions", CONTROLLERS, Anybody, policy::contradictions,
        "no rules contradict each other, and each class has nodes"),
    Check("running-jobs", CONTROLLERS, Root, policy::running_jobs,
        "each running job would still be admitted"),

    Check("job-submit-plugin", ALL, Anybody, slurm::job_submit_plugin,
        "JobSubmitPlugins ends with sguard"),
    Check("spank-plugin", ALL, Anybody, slurm::spank_plugin,
        "plugstack.conf requires spank_sguard.so"),
    Check("namespace-plugin", CONTROLLERS_AND_NODES, Anybody, slurm::namespace_plugin,
        "sbcast writes inside a job's view"),
    Check("prolog", ALL, Anybody,
        |site, found| slurm::script(site, found, "Prolog", "sguard-prolog"),
        "Prolog runs sguard-prolog"),
    Check("epilog", ALL, Anybody,
        |site, found| slurm::script(site, found, "Epilog", "sguard-epilog"),
        "Epilog runs sguard-epilog"),
    Check("prolog-ctld", ALL, Anybody,
        |site, found| slurm::script(site, found, "PrologSlurmctld", "sguard-prolog-ctld"),
        "PrologSlurmctld runs sguard-prolog-ctld"),
    Check("accounts-enforced", CONTROLLERS, Anybody, slurm::accounts_enforced,
        "Slurm enforces the accounts and QOS that the policy relies on"),
    Check("prolog-flags", ALL, Anybody, slurm::prolog_flags,
        "the prolog ends before any task starts"),
    Check("process-tracking", ALL, Anybody, slurm::process_tracking,
        "no process outlives its job"),
    Check("device-limits", NODES, Anybody, slurm::device_limits,
        "a job can use only the GPUs that it was given"),
    Check("slurm-release", ALL, Anybody, slurm::release,
        "the plugins are built for the installed Slurm"),
    Check("job-privacy", CONTROLLERS, Anybody, slurm::job_privacy,
        "Slurm does not show sensitive jobs to other users, or store their scripts"),

    Check("controld", CONTROLLERS, Root, |_, found| audit::daemon(Daemon::Controld, found),
        "sguard-controld is running"),
    Check("healthd", NODES, Root, |_, found| audit::daemon(Daemon::Healthd, found),
        "sguard-healthd is running"),
    Check("rsyslog", CONTROLLERS_AND_NODES, Root, audit::rsyslog,
        "rsyslog accepts audit records"),
    Check("audit-disk", CONTROLLERS_AND_NODES, Root, audit::disk,
        "the audit log's disks have free space, and take writes"),

    Check("slurmctld", CONTROLLERS, Anybody, controller::slurmctld,
        "slurmctld is running with sguard's settings"),
    Check("snapshot", CONTROLLERS, Root, controller::snapshot,
        "the job_submit plugin has the current policy"),
    Check("faulty-nodes", CONTROLLERS, Root, controller::faulty_nodes,
        "no node has a start fault that stops jobs"),
    Check("grants", CONTROLLERS, Root, controller::grants,
        "the ledger of grants can be read"),
    Check("central-log", CONTROLLERS, Root, audit::central_log,
        "rsyslog collects the hosts' audit records here"),
    Check("audit-keys", CONTROLLERS, Root, audit::keys,
        "each host in the audit log has an enrolled key"),
    Check("policy-copies", PRIMARY, Root, controller::policy_copies,
        "each host's latest audit record shows this policy"),

    Check("scratch", NODES, Root, node::scratch,
        "each class can get the scratch that it asks for"),
    Check("gpu-driver", NODES, Root, node::gpu_driver,
        "the node's GPUs can be read and wiped"),
    Check("site-commands", CONTROLLERS_AND_NODES, Root, node::site_commands,
        "the programs that the policy names exist, and only root can change them"),
    Check("start-faults", NODES, Root, node::start_faults,
        "the disks that jobs need take writes, and no job has met a fault here"),
    Check("clean", NODES, Root, node::clean,
        "no wipe is outstanding"),

    Check("posture", NODES, Root, trust::posture,
        "the node meets what its classes require"),
    Check("trusted-nodes", CONTROLLERS, Root, trust::trusted_nodes,
        "each class's nodes meet its requirements"),
    Check("inventory", NODES, Root, trust::inventory,
        "no part of the node differs from its baseline"),
    Check("images", NODES, Root, trust::images,
        "only root can change the classes' image folders and keys"),

    Check("namespaces", NODES, Root, confinement::namespaces,
        "the kernel can confine a job"),
    Check("job-container", CONTROLLERS_AND_NODES, Anybody, confinement::job_container,
        "no Slurm plugin takes a job out of its view"),
    Check("firewall", NODES, Root, confinement::firewall,
        "a job's egress and console can be limited"),
    Check("shell-node", NODES, Anybody, confinement::shell_node,
        "a shell node can keep users' sessions apart"),
    Check("swap", NODES, Root, confinement::swap,
        "no confined job's memory can reach a disk in clear text"),
    Check("stores", ALL, Anybody, stores::stores,
        "the stores that jobs need here are mounted, and none is open outside jobs"),
    Check("ssh", NODES, Root, exposure::ssh,
        "an ssh session cannot bypass a job's view"),
    Check("channels", NODES, Root, exposure::local_services,
        "a confined job can reach no local service"),

    Check("core-dumps", NODES, Anybody, exposure::core_dumps,
        "no handler gets a sensitive job's core dump"),
    Check("store-transport", ALL, Anybody, exposure::store_transport,
        "no sensitive store is mounted without encryption in transit"),
    Check("public-address", NODES, Anybody, exposure::public_address,
        "this node has only private addresses"),
];

/// Whether a check is for this host.
type Hosts = fn(&Site) -> bool;
const ALL: Hosts = |_| true;
const CONTROLLERS_AND_NODES: Hosts = |site| site.is_controller || site.node.is_some();
const CONTROLLERS: Hosts = |site| site.is_controller;
const NODES: Hosts = |site| site.node.is_some();
const PRIMARY: Hosts = |site| {
    site.is_controller && site.conf.controller_hosts().next().is_some_and(|it| is_this_host(it.0))
};

#[derive(PartialEq)]
enum User {
    Anybody,
    Root,
}

pub struct Check(&'static str, Hosts, User, fn(&Site, &mut Findings), &'static str);

impl Check {
    pub fn name(&self) -> &'static str {
        self.0
    }

    pub fn is_for(&self, site: &Site) -> bool {
        self.1(site)
    }

    pub fn limit(&self) -> Limit {
        match self.name() {
            "groups" => Limit::long("the user directory"),
            "accounts" | "running-jobs" | "trusted-nodes" => Limit::long("slurmctld"),
            "policy-copies" => Limit::long("the disk of the audit log"),
            "slurmctld" | "job-privacy" => Limit::usual("slurmctld or slurmdbd"),
            "audit-disk" | "central-log" | "audit-keys" => {
                Limit::usual("the disk of the audit log")
            }
            "snapshot" | "faulty-nodes" | "grants" => {
                Limit::usual("the file system of StateSaveLocation")
            }
            "scratch" => Limit::usual("the file system of scratch"),
            "gpu-driver" | "posture" | "inventory" => {
                Limit::usual("the GPU driver or another device")
            }
            "stores" | "store-transport" | "namespaces" => Limit::usual("a store's file system"),
            "firewall" => Limit::usual("the name server"),
            _ => Limit::usual("a file system that the check reads"),
        }
    }

    pub fn findings(&self, site: &Site) -> Vec<Finding> {
        let Self(name, _, user, run, passed) = self;
        let mut found = Findings::for_check(name);
        if *user == Root && !is_root() {
            found.warning("not checked", "run `sguard doctor` as root");
        } else {
            run(site, &mut found);
        }
        if found.all.is_empty() {
            found.ok(passed);
        }
        found.all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::{CHECKS, Check};

    #[test]
    fn a_name_picks_one_check() {
        let mut seen = HashSet::new();
        for Check(name, ..) in CHECKS {
            assert!(seen.insert(name), "two checks are named {name}");
        }
    }
}
