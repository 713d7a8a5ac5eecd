//! The meaning of single settings, with Slurm's defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};

use sguard_types::Ports;
use sguard_types::host_list::{self, HostList};

use super::{Pairs, SlurmConf};

const CONTROLLER_KEYS: [&str; 3] = ["SlurmctldHost", "ControlMachine", "BackupController"];

impl SlurmConf {
    /// Whether sguard is the last job_submit plugin, so that no other can change a job after it.
    pub fn has_sguard_last(&self) -> bool {
        ends_with_sguard(self.get("JobSubmitPlugins").unwrap_or_default())
    }

    pub fn state_save_location(&self) -> &Path {
        Path::new(self.get("StateSaveLocation").unwrap_or("/var/spool"))
    }

    /// The `key` of each of `nodes` in the `NodeName` lines. A single value applies to its whole line.
    /// The work grows with the lines and with `nodes`, but not with the ranges in the lines.
    pub fn of_nodes<'n>(
        &self,
        key: &str,
        nodes: impl IntoIterator<Item = &'n str>,
    ) -> BTreeMap<String, String> {
        let wanted = BTreeSet::from_iter(nodes);
        let list = |line: &Pairs, key| line.get(key)?.parse::<HostList>().ok();
        let mut found = BTreeMap::new();
        for line in &self.nodes {
            let Some(given) = list(line, key) else { continue };
            let names = list(line, "NodeName").unwrap_or_default();
            let mut add = |node: &str, position: usize| {
                let value = position.checked_rem(given.len()).and_then(|at| given.get(at));
                found.extend(value.map(|value| (node.to_owned(), value)));
            };
            // Goes through the shorter of the two lists.
            if names.len() < wanted.len() {
                let positions = names.names().zip(0..).filter(|(it, _)| wanted.contains(&**it));
                positions.for_each(|(node, at)| add(&node, at));
            } else {
                let positions = wanted.iter().filter_map(|it| Some((it, names.position(it)?)));
                positions.for_each(|(node, at)| add(node, at));
            }
        }
        found
    }

    pub fn of_node(&self, key: &str, node: &str) -> Option<String> {
        self.of_nodes(key, [node]).remove(node)
    }

    /// Whether a job can name only an account that exists.
    pub fn enforces_accounts(&self) -> bool {
        let flags = ["associations", "limits", "qos", "safe", "wckeys", "all"];
        self.has_accounting() && flags.iter().any(|it| self.lists("AccountingStorageEnforce", it))
    }

    fn node_lists(&self) -> impl Iterator<Item = HostList> {
        let names = self.nodes.iter().filter_map(|line| line.get("NodeName"));
        names.filter(|it| !it.eq_ignore_ascii_case("DEFAULT")).flat_map(str::parse)
    }

    pub fn node_names(&self) -> impl Iterator<Item = String> {
        self.node_lists().flat_map(|list| Vec::from_iter(list.names()))
    }

    /// The nodes that a partition's line names, also through node sets and `ALL`.
    pub fn nodes_of(&self, partition: &str) -> Vec<String> {
        let listed = self.partitions.get(partition).and_then(|line| line.get("Nodes"));
        if listed.is_some_and(|it| it.eq_ignore_ascii_case("ALL")) {
            return self.node_names().collect();
        }
        let expand = |list: Option<&str>| host_list::expand(list.unwrap_or_default());
        let of_name = |name: String| match self.node_sets.get(&name) {
            None => vec![name],
            Some(set) => {
                let with_feature =
                    set.get("Feature").into_iter().flat_map(|it| self.nodes_with(it));
                expand(set.get("Nodes")).into_iter().flatten().chain(with_feature).collect()
            }
        };
        expand(listed).into_iter().flatten().flat_map(of_name).collect()
    }

    fn nodes_with(&self, feature: &str) -> impl Iterator<Item = String> {
        let has_it = move |line: &&Pairs| {
            let features = line.get("Features").or(line.get("Feature")).unwrap_or_default();
            features.split(',').any(|it| it == feature)
        };
        let lists = self.nodes.iter().filter(has_it).filter_map(|line| line.get("NodeName"));
        lists.flat_map(host_list::expand).flatten()
    }

    /// A number in the node's line, or else in a line of defaults.
    pub fn number_of_node(&self, key: &str, node: &str) -> Option<u32> {
        self.of_node(key, node).or_else(|| self.of_node(key, "DEFAULT"))?.parse().ok()
    }

    pub fn node_count(&self) -> usize {
        self.node_lists().map(|list| list.len()).sum()
    }

    /// The GPUs in the node's `Gres`; `None` if no line names the node, as for a dynamic one.
    pub fn gpus_of(&self, node: &str) -> Option<u64> {
        let mut default = None;
        for line in &self.nodes {
            let (names, gres) = (line.get("NodeName")?, line.get("Gres").or(default));
            if names.eq_ignore_ascii_case("DEFAULT") {
                default = gres;
            } else if names.parse::<HostList>().is_ok_and(|all| all.contains(node)) {
                return Some(gres.map_or(0, crate::tres::gpus));
            }
        }
        None
    }

    pub fn spool_dir(&self, node: &str, host: &str) -> PathBuf {
        let dir = self.get("SlurmdSpoolDir").unwrap_or("/var/spool/slurmd");
        dir.replace("%n", node).replace("%h", host).into()
    }

    /// `None` if the socket is in munge's default place.
    pub fn munge_socket(&self) -> Option<&Path> {
        let mut items = self.get("AuthInfo")?.split(',');
        let path =
            items.find_map(|it| it.strip_prefix("socket=").or(it.starts_with('/').then_some(it)));
        path.map(Path::new)
    }

    /// Slurm's own plugin, if any, that puts this node's jobs in a namespace.
    pub fn namespace_plugin(&self, node: &str) -> Option<&str> {
        let mut listed = self.get(self.namespace_key())?.split(',');
        let plugin = listed.find(|it| !it.is_empty() && !ends_with_sguard(it))?;
        let conf = Self::read(&self.beside("job_container.conf")).unwrap_or_default();
        let own = conf.of_node("BasePath", node);
        let base_path = own.as_deref().or(conf.get("BasePath"));
        let is_off = base_path.is_some_and(|it| it.eq_ignore_ascii_case("none"));
        (!is_off && !plugin.to_lowercase().ends_with("none")).then_some(plugin)
    }

    pub fn has_own_namespace_plugin(&self) -> bool {
        // From 24.11 on, Slurm ignores a list that has "none".
        self.lists(self.namespace_key(), "sguard") && !self.lists(self.namespace_key(), "none")
    }

    /// `NamespaceType` is the newer name of `JobContainerType`, and overrides it.
    pub fn namespace_key(&self) -> &'static str {
        if self.get("NamespaceType").is_some() { "NamespaceType" } else { "JobContainerType" }
    }

    pub fn has_accounting(&self) -> bool {
        self.lists("AccountingStorageType", "slurmdbd")
    }

    /// Whether `PrivateData` hides each user's jobs from other users. Works for slurmdbd.conf too.
    pub fn hides_jobs(&self) -> bool {
        self.get("PrivateData").is_some_and(private_data_hides_jobs)
    }

    /// The hosts of slurmdbd, primary and backup. There are none without accounting.
    pub fn slurmdbd_hosts(&self) -> Vec<&str> {
        let primary = self.get("AccountingStorageHost").unwrap_or("localhost");
        let hosts = [primary].into_iter().chain(self.get("AccountingStorageBackupHost"));
        hosts.filter(|_| self.has_accounting()).collect()
    }

    /// For slurmdbd.conf. slurmdbd rewrites this file each time it starts.
    pub fn slurmdbd_pid_file(&self) -> &Path {
        self.get("PidFile").unwrap_or("/run/slurmdbd.pid").as_ref()
    }

    pub fn slurm_user(&self) -> &str {
        self.get("SlurmUser").unwrap_or("root")
    }

    /// Each controller's name and, if given, its address. The primary comes first.
    pub fn controller_hosts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        CONTROLLER_KEYS.into_iter().flat_map(|key| self.all(key)).map(|text| {
            text.split_once('(').map_or((text, None), |(name, rest)| (name, rest.strip_suffix(')')))
        })
    }

    /// The place in [`Self::controller_hosts`] of the host with this short name.
    pub fn controller_index(&self, host: &str) -> Option<usize> {
        self.controller_hosts().position(|(name, _)| {
            name.split('.').next().is_some_and(|name| name == host || name == "localhost")
        })
    }

    /// Whether slurmctld, primary or backup, runs on the host with this short name.
    pub fn is_controller(&self, host: &str) -> bool {
        self.controller_index(host).is_some()
    }

    /// Whether the host with this short name is the first controller.
    pub fn is_primary(&self, host: &str) -> bool {
        self.controller_hosts().next().is_none() || self.controller_index(host) == Some(0)
    }

    /// Names and addresses of slurmctld, primary and backup.
    pub fn controllers(&self) -> (Vec<&str>, Ports) {
        let keys = [CONTROLLER_KEYS, ["SlurmctldAddr", "ControlAddr", "BackupAddr"]];
        let hosts = keys.into_iter().flatten().flat_map(|key| self.all(key));
        let hosts = hosts.flat_map(|host| host.split(['(', ')', ','])).filter(|it| !it.is_empty());
        (hosts.collect(), self.ports("SlurmctldPort").unwrap_or(Ports(6817, 6817)))
    }

    /// Names and ports of slurmdbd, primary and backup, to which sacct connects.
    pub fn accounting_hosts(&self) -> (Vec<&str>, Ports) {
        let keys = ["AccountingStorageHost", "AccountingStorageBackupHost"];
        let hosts =
            keys.into_iter().filter(|_| self.has_accounting()).filter_map(|key| self.get(key));
        (hosts.collect(), self.ports("AccountingStoragePort").unwrap_or(Ports(6819, 6819)))
    }

    pub fn slurmd_port(&self) -> u16 {
        self.get("SlurmdPort").and_then(|port| port.parse().ok()).unwrap_or(6818)
    }

    pub fn srun_ports(&self) -> Option<Ports> {
        self.ports("SrunPortRange")
    }

    fn ports(&self, key: &str) -> Option<Ports> {
        Ports::parse(self.get(key)?)
    }

    pub fn serves_configless(&self) -> bool {
        self.lists("SlurmctldParameters", "enable_configless")
    }

    /// Tracking by cgroup is Slurm's default.
    pub fn tracks_by_cgroup(&self) -> bool {
        self.get("ProctrackType").is_none() || self.lists("ProctrackType", "cgroup")
    }

    pub fn constrains_devices(&self) -> bool {
        let cgroup = Self::read(&self.beside("cgroup.conf")).unwrap_or_default();
        let value = cgroup.get("ConstrainDevices").unwrap_or_default();
        ["yes", "true", "up", "1"].iter().any(|yes| yes.eq_ignore_ascii_case(value))
    }

    /// Where Slurm finds the plugin file `name`, if it does.
    pub fn find_plugin(&self, name: &Path) -> Option<PathBuf> {
        let dirs: Vec<PathBuf> = match self.get("PluginDir") {
            Some(dirs) => env::split_paths(dirs).collect(),
            None => ["lib/*/slurm-wlm", "lib*/slurm"]
                .iter()
                .filter_map(|dir| glob::glob(&format!("{}/{dir}", crate::PREFIX)).ok())
                .flat_map(Iterator::flatten)
                .collect(),
        };
        dirs.iter().map(|dir| dir.join(name)).find(|file| file.exists())
    }
}

/// Whether a value of `PrivateData` hides jobs. Slurm searches the value for these substrings.
pub fn private_data_hides_jobs(private_data: &str) -> bool {
    ["job", "all"].iter().any(|word| private_data.to_lowercase().contains(word))
}

/// Whether Slurm, with this `MCSPlugin` and these `MCSParameters`, takes any label and selects
/// nodes by it. The other plugins refuse a label that is not the user's name, group or account.
pub fn keeps_labels_apart(plugin: &str, parameters: &str) -> bool {
    ["", "none", "label"].contains(&&*plugin.to_lowercase().replace("mcs/", ""))
        && !parameters.to_lowercase().contains("noselect")
}

/// Whether the last entry of a list of plugins is sguard's.
pub fn ends_with_sguard(plugins: &str) -> bool {
    plugins.trim_end_matches(',').rsplit([',', '/']).next() == Some("sguard")
}
