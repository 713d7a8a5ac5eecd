//! The table of all checks. A new check is a function in the file for its subject, and a row here.

mod audit;
mod channels;
mod confinement;
mod controller;
mod exposure;
mod firewall;
mod node;
mod policy;
mod privacy;
mod slurm;
mod stores;
mod trust;

use sguard_setup::local::is_root;
use sguard_setup::ssh::is_this_host;

use self::Hosts::{All, Controllers, ControllersAndNodes, Nodes, Primary};
use self::User::{Anybody, Root};
use crate::finding::{Finding, Findings};
use crate::site::Site;

/// In the order of the output. Each row has the check's name, the hosts on which it runs, who can
/// run it, its function, and the line that is printed if the function finds nothing.
#[rustfmt::skip]
pub const CHECKS: &[Check] = &[
    check("policy", ControllersAndNodes, Anybody, policy::content,
        "sguard.toml is valid and enforced"),
    check("policy-owner", ControllersAndNodes, Anybody, policy::owner,
        "only root and SlurmUser can change the policy, slurm.conf and StateSaveLocation"),
    check("partitions", ControllersAndNodes, Anybody, policy::partitions,
        "each class's partitions exist and can keep its jobs apart"),
    check("groups", Controllers, Anybody, policy::groups,
        "the policy's groups and users exist"),
    check("accounts", Controllers, Root, policy::accounts,
        "the policy's accounts and QOS exist, and no sub-account is left out"),
    check("contradictions", Controllers, Anybody, policy::contradictions,
        "no rules contradict each other, and each class has nodes"),
    check("running-jobs", Controllers, Root, policy::running_jobs,
        "each running job would still be admitted"),

    check("job-submit-plugin", All, Anybody, slurm::job_submit_plugin,
        "JobSubmitPlugins ends with sguard"),
    check("spank-plugin", All, Anybody, slurm::spank_plugin,
        "plugstack.conf requires spank_sguard.so"),
    check("namespace-plugin", ControllersAndNodes, Anybody, slurm::namespace_plugin,
        "sbcast writes inside a job's view"),
    check("prolog", All, Anybody, slurm::prolog,
        "Prolog runs sguard-prolog"),
    check("epilog", All, Anybody, slurm::epilog,
        "Epilog runs sguard-epilog"),
    check("prolog-ctld", All, Anybody, slurm::prolog_ctld,
        "PrologSlurmctld runs sguard-prolog-ctld"),
    check("accounts-enforced", Controllers, Anybody, slurm::accounts_enforced,
        "Slurm enforces the accounts and QOS that the policy relies on"),
    check("prolog-flags", All, Anybody, slurm::prolog_flags,
        "the prolog ends before any task starts"),
    check("process-tracking", All, Anybody, slurm::process_tracking,
        "no process outlives its job"),
    check("device-limits", Nodes, Anybody, slurm::device_limits,
        "a job can use only the GPUs that it was given"),
    check("slurm-release", All, Anybody, slurm::release,
        "the plugins are built for the installed Slurm"),
    check("job-privacy", Controllers, Anybody, privacy::job_privacy,
        "Slurm does not show sensitive jobs to other users, or store their scripts"),

    check("controld", Controllers, Root, audit::controld,
        "sguard-controld is running"),
    check("healthd", Nodes, Root, audit::healthd,
        "sguard-healthd is running"),
    check("rsyslog", ControllersAndNodes, Root, audit::rsyslog,
        "rsyslog accepts audit records"),
    check("audit-disk", ControllersAndNodes, Root, audit::disk,
        "the audit log has free disk space"),

    check("slurmctld", Controllers, Anybody, controller::slurmctld,
        "slurmctld is running with sguard's settings"),
    check("snapshot", Controllers, Root, controller::snapshot,
        "the job_submit plugin has the current policy"),
    check("grants", Controllers, Root, controller::grants,
        "the ledger of grants can be read"),
    check("central-log", Controllers, Root, audit::central_log,
        "rsyslog collects the hosts' audit records here"),
    check("audit-keys", Controllers, Root, audit::keys,
        "each host in the audit log has an enrolled key"),
    check("policy-copies", Primary, Root, controller::policy_copies,
        "each host's latest audit record shows this policy"),

    check("scratch", Nodes, Root, node::scratch,
        "each class can get the scratch that it asks for"),
    check("gpu-driver", Nodes, Root, node::gpu_driver,
        "the node's GPUs can be read and wiped"),
    check("site-commands", ControllersAndNodes, Root, node::site_commands,
        "the programs that the policy names exist, and only root can change them"),
    check("clean", Nodes, Root, node::clean,
        "no wipe is outstanding"),

    check("posture", Nodes, Root, trust::posture,
        "the node meets what its classes require"),
    check("trusted-nodes", Controllers, Root, trust::trusted_nodes,
        "each class's nodes meet its requirements"),
    check("inventory", Nodes, Root, trust::inventory,
        "no part of the node differs from its baseline"),
    check("images", Nodes, Root, trust::images,
        "only root can change the classes' image folders and keys"),

    check("namespaces", Nodes, Root, confinement::namespaces,
        "the kernel can confine a job"),
    check("job-container", ControllersAndNodes, Anybody, confinement::job_container,
        "no Slurm plugin takes a job out of its view"),
    check("firewall", Nodes, Root, firewall::firewall,
        "a job's egress and console can be limited"),
    check("swap", Nodes, Root, confinement::swap,
        "no confined job's memory can reach a disk in clear text"),
    check("stores", All, Anybody, stores::stores,
        "the stores that jobs need here are mounted, and none is open outside jobs"),
    check("ssh", Nodes, Root, channels::ssh,
        "an ssh session cannot bypass a job's view"),
    check("channels", Nodes, Root, channels::local_services,
        "a confined job can reach no local service"),

    check("core-dumps", Nodes, Anybody, exposure::core_dumps,
        "no handler gets a sensitive job's core dump"),
    check("store-transport", All, Anybody, exposure::store_transport,
        "no sensitive store is mounted without encryption in transit"),
    check("public-address", Nodes, Anybody, exposure::public_address,
        "this node has only private addresses"),
];

#[derive(Clone, Copy)]
enum Hosts {
    All,
    ControllersAndNodes,
    Controllers,
    /// The first controller in slurm.conf.
    Primary,
    Nodes,
}

#[derive(PartialEq)]
enum User {
    Anybody,
    Root,
}

pub struct Check {
    pub name: &'static str,
    hosts: Hosts,
    user: User,
    run: fn(&Site, &mut Findings),
    passed: &'static str,
}

const fn check(
    name: &'static str,
    hosts: Hosts,
    user: User,
    run: fn(&Site, &mut Findings),
    passed: &'static str,
) -> Check {
    Check { name, hosts, user, run, passed }
}

impl Check {
    /// Empty if the check is not for this host.
    pub fn findings(&self, site: &Site) -> Vec<Finding> {
        let is_primary =
            || site.conf.controller_hosts().next().is_some_and(|it| is_this_host(it.0));
        let applies = match self.hosts {
            All => true,
            ControllersAndNodes => site.is_controller || site.node.is_some(),
            Controllers => site.is_controller,
            Primary => site.is_controller && is_primary(),
            Nodes => site.node.is_some(),
        };
        if !applies {
            return Vec::new();
        }
        let mut found = Findings::for_check(self.name);
        if self.user == Root && !is_root() {
            found.warning("not checked", "run `sguard doctor` as root");
        } else {
            (self.run)(site, &mut found);
        }
        if found.all.is_empty() {
            found.ok(self.passed);
        }
        found.all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::CHECKS;

    #[test]
    fn a_name_picks_one_check() {
        let mut seen = HashSet::new();
        for check in CHECKS {
            assert!(seen.insert(check.name), "two checks are named {}", check.name);
        }
    }
}
