//! slurm.conf and the files written like it. Read from disk, so it works while slurmctld is down.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use sguard_policy::host_list;

use crate::{Error, Release, command};

pub(crate) const DEEPEST_INCLUDE: usize = 16;

/// Keys in lower case.
type Pairs = Vec<(String, String)>;

#[derive(Clone, Debug, Default)]
pub struct SlurmConf {
    file: PathBuf,
    /// It, and those that it includes.
    files: Vec<PathBuf>,
    settings: Pairs,
    partitions: BTreeMap<String, Partition>,
    partition_defaults: Partition,
    /// The lines that begin with `NodeName`.
    nodes: Vec<Pairs>,
}

#[derive(Clone, Debug, Default)]
pub struct Partition(Pairs);

impl Partition {
    pub fn get(&self, key: &str) -> Option<&str> {
        values(&self.0, key).next_back()
    }
}

impl SlurmConf {
    /// Where Slurm's own commands would look for slurm.conf.
    pub fn locate() -> PathBuf {
        env::var_os("SLURM_CONF").map(PathBuf::from).unwrap_or_else(|| {
            let places = [Self::usual_file(), "/run/slurm/conf/slurm.conf".into()];
            places.into_iter().find(|file| file.exists()).unwrap_or_else(Self::usual_file)
        })
    }

    /// Where it is if neither the environment nor slurmctld gives it.
    pub fn usual_file() -> PathBuf {
        let under_prefix = Path::new(sguard_sys::PREFIX).join("etc/slurm.conf");
        let usual = PathBuf::from("/etc/slurm/slurm.conf");
        if !usual.exists() && under_prefix.exists() { under_prefix } else { usual }
    }

    /// Whether this host's is slurmd's copy of the controller's.
    pub fn is_configless() -> bool {
        let file = Self::locate();
        file.ends_with("conf-cache/slurm.conf") || file.ends_with("run/slurm/conf/slurm.conf")
    }

    /// `sguard.toml`, beside slurm.conf. slurmctld does not pass it on, so a configless host has it
    /// where slurm.conf would be.
    pub fn policy_file() -> PathBuf {
        let conf = if Self::is_configless() { Self::usual_file() } else { Self::locate() };
        conf.with_file_name("sguard.toml")
    }

    pub fn read(file: &Path) -> Result<Self, Error> {
        let mut conf = Self { file: file.into(), ..Self::default() };
        conf.include(file, 0)?;
        Ok(conf)
    }

    /// The settings that slurmctld is running with. They hold no partitions.
    pub fn ask_controller() -> Result<Self, Error> {
        let shown = command::stdout("bin/scontrol", &["show", "config"])?;
        let settings = shown.lines().filter_map(|line| {
            let (key, value) = line.split_once(" = ")?;
            Some((key.trim().to_lowercase(), value.trim().to_owned()))
        });
        let settings = settings.filter(|(_, value)| value != "(null)").collect();
        Ok(Self { file: Self::locate(), settings, ..Self::default() })
    }

    fn include(&mut self, file: &Path, depth: usize) -> Result<(), Error> {
        self.files.push(file.into());
        for line in logical_lines(file, depth)? {
            if let Some(included) = included_file(&line) {
                let cluster = self.get("ClusterName").unwrap_or_default().to_lowercase();
                self.include(&self.beside(&included.replace("%c", &cluster)), depth + 1)?;
                continue;
            }
            let pairs = pairs(&line);
            match pairs.first().map(|(key, name)| (key.as_str(), name.clone())) {
                Some(("partitionname", name)) if name.eq_ignore_ascii_case("default") => {
                    self.partition_defaults.0.extend(pairs);
                }
                Some(("partitionname", name)) => {
                    let all = [self.partition_defaults.0.clone(), pairs].concat();
                    self.partitions.insert(name, Partition(all));
                }
                Some(("nodename", _)) => self.nodes.push(pairs),
                Some(("nodeset" | "downnodes" | "frontendname", _)) => {}
                _ => self.settings.extend(pairs),
            }
        }
        Ok(())
    }

    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// `name` as Slurm resolves it: relative to the directory of this file.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.file.parent().unwrap_or(Path::new("")).join(name)
    }

    /// The value that counts: the last one given.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next_back()
    }

    pub fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &str> {
        values(&self.settings, key)
    }

    /// The scripts that a key such as `Prolog` names. Before 24.05 only the last line counts.
    pub fn scripts(&self, key: &str) -> Vec<&str> {
        match self.all(key).nth(1).is_some()
            && Release::installed().is_ok_and(|it| it >= Release(24, 5))
        {
            true => self.all(key).collect(),
            false => Vec::from_iter(self.get(key)),
        }
    }

    /// Whether the comma-separated value of `key` holds `item`, bare or as in `task/ITEM`.
    pub fn lists(&self, key: &str, item: &str) -> bool {
        let mut entries = self.get(key).unwrap_or_default().split(',');
        entries.any(|entry| entry.rsplit('/').next().is_some_and(|e| e.eq_ignore_ascii_case(item)))
    }

    pub fn has_sguard_last(&self) -> bool {
        ends_with_sguard(self.get("JobSubmitPlugins").unwrap_or_default())
    }

    pub fn partitions(&self) -> &BTreeMap<String, Partition> {
        &self.partitions
    }

    pub fn state_save_location(&self) -> &Path {
        Path::new(self.get("StateSaveLocation").unwrap_or("/var/spool"))
    }

    /// What the `NodeName` lines give each node for `key`. A list of one value goes for all.
    pub fn of_nodes(&self, key: &str) -> BTreeMap<String, String> {
        let expand = |line, key| host_list::expand(values(line, key).next_back()?).ok();
        let mut found = BTreeMap::new();
        for line in &self.nodes {
            let Some(given) = expand(line, key) else { continue };
            found.extend(
                expand(line, "NodeName").into_iter().flatten().zip(given.into_iter().cycle()),
            );
        }
        found
    }

    /// Whether a job can name only an account that exists.
    pub fn enforces_accounts(&self) -> bool {
        let flags = ["associations", "limits", "qos", "safe", "wckeys", "all"];
        self.has_accounting() && flags.iter().any(|it| self.lists("AccountingStorageEnforce", it))
    }

    pub fn node_names(&self) -> impl Iterator<Item = String> {
        let names = self.nodes.iter().filter_map(|line| values(line, "NodeName").next_back());
        names.filter(|it| !it.eq_ignore_ascii_case("DEFAULT")).flat_map(host_list::expand).flatten()
    }

    pub fn node_count(&self) -> usize {
        self.node_names().count()
    }

    /// The GPUs in the node's `Gres`; `None` if no line names the node, as for a dynamic one.
    pub fn gpus_of(&self, node: &str) -> Option<u64> {
        let mut default = None;
        for line in &self.nodes {
            let (names, gres) =
                (values(line, "NodeName").next_back()?, values(line, "Gres").last());
            if names.eq_ignore_ascii_case("DEFAULT") {
                default = gres.or(default);
            } else if host_list::expand(names).is_ok_and(|names| names.iter().any(|it| it == node))
            {
                return Some(gres.or(default).map_or(0, crate::tres::gpus));
            }
        }
        None
    }

    pub fn spool_dir(&self, node: &str, host: &str) -> PathBuf {
        let dir = self.get("SlurmdSpoolDir").unwrap_or("/var/spool/slurmd");
        dir.replace("%n", node).replace("%h", host).into()
    }

    /// `None` if it is in munge's usual place.
    pub fn munge_socket(&self) -> Option<&Path> {
        let mut items = self.get("AuthInfo")?.split(',');
        let path =
            items.find_map(|it| it.strip_prefix("socket=").or(it.starts_with('/').then_some(it)));
        path.map(Path::new)
    }

    /// The plugin, if there is one, that puts the jobs of this node in a namespace of Slurm's.
    pub fn namespace_plugin(&self, node: &str) -> Option<&str> {
        let plugin = self.get("NamespaceType").or(self.get("JobContainerType"))?;
        let is_off = Self::read(&self.beside("job_container.conf")).is_ok_and(|conf| {
            let own = conf.of_nodes("BasePath").remove(node);
            own.as_deref()
                .or(conf.get("BasePath"))
                .is_some_and(|it| it.eq_ignore_ascii_case("none"))
        });
        (!is_off && !plugin.to_lowercase().ends_with("none")).then_some(plugin)
    }

    pub fn has_accounting(&self) -> bool {
        self.lists("AccountingStorageType", "slurmdbd")
    }

    pub fn slurm_user(&self) -> &str {
        self.get("SlurmUser").unwrap_or("root")
    }

    /// Each one's name and, if that is given, its address. The primary is the first.
    pub fn controller_hosts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let named = ["SlurmctldHost", "ControlMachine", "BackupController"]
            .into_iter()
            .flat_map(|key| self.all(key));
        named.map(|text| {
            text.split_once('(').map_or((text, None), |(name, rest)| (name, rest.strip_suffix(')')))
        })
    }

    /// Whether slurmctld, primary or backup, runs on the host with this short name.
    pub fn is_controller(&self, host: &str) -> bool {
        self.controller_hosts()
            .any(|(name, _)| name.split('.').next().is_some_and(|n| n == host || n == "localhost"))
    }

    pub fn serves_configless(&self) -> bool {
        self.lists("SlurmctldParameters", "enable_configless")
    }

    /// That is the default.
    pub fn tracks_by_cgroup(&self) -> bool {
        self.get("ProctrackType").is_none() || self.lists("ProctrackType", "cgroup")
    }

    pub fn constrains_devices(&self) -> bool {
        let is_yes =
            |value: &str| ["yes", "true", "up", "1"].contains(&value.to_lowercase().as_str());
        Self::read(&self.beside("cgroup.conf"))
            .is_ok_and(|it| it.get("ConstrainDevices").is_some_and(is_yes))
    }

    /// Where Slurm finds the plugin file `name`, if it does.
    pub fn find_plugin(&self, name: &Path) -> Option<PathBuf> {
        let dirs: Vec<PathBuf> = match self.get("PluginDir") {
            Some(dirs) => env::split_paths(dirs).collect(),
            None => ["lib/*/slurm-wlm", "lib*/slurm"]
                .iter()
                .filter_map(|dir| glob::glob(&format!("{}/{dir}", sguard_sys::PREFIX)).ok())
                .flat_map(Iterator::flatten)
                .collect(),
        };
        dirs.iter().map(|dir| dir.join(name)).find(|file| file.exists())
    }
}

fn values<'a>(pairs: &'a Pairs, key: &str) -> impl DoubleEndedIterator<Item = &'a str> {
    let matching = pairs.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(key));
    matching.map(|(_, value)| value.as_str())
}

/// The lines of `file` without comments, joined where one ends in a backslash.
pub(crate) fn logical_lines(file: &Path, depth: usize) -> Result<Vec<String>, Error> {
    if depth > DEEPEST_INCLUDE {
        return Err(Error::IncludeLoop { file: file.into() });
    }
    let bytes = fs::read(file).map_err(|cause| Error::Read { file: file.into(), cause })?;
    let mut lines = vec![String::new()];
    for line in String::from_utf8_lossy(&bytes).lines() {
        let comment = line.match_indices('#').find(|&(at, _)| !line[..at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end().replace("\\#", "#");
        let continued = line.strip_suffix('\\');
        if let Some(current) = lines.last_mut() {
            current.push_str(continued.unwrap_or(&line));
        }
        if continued.is_none() {
            lines.push(String::new());
        }
    }
    Ok(lines)
}

pub(crate) fn included_file(line: &str) -> Option<&str> {
    let (word, file) = line.trim().split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then_some(file.trim())
}

fn pairs(line: &str) -> Pairs {
    let mut pairs = Pairs::new();
    let mut rest = line;
    while let Some((key, after)) = rest.split_once('=') {
        let after = after.trim_start();
        let split = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"'),
            None => after.split_once(char::is_whitespace),
        };
        let (value, remainder) = split.unwrap_or((after, ""));
        pairs.push((key.trim().to_lowercase(), value.to_owned()));
        rest = remainder;
    }
    pairs
}

pub(crate) fn ends_with_sguard(plugins: &str) -> bool {
    plugins.trim_end_matches(',').rsplit([',', '/']).next() == Some("sguard")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Result<SlurmConf, Error> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(dir.path().join(name), text).unwrap();
        }
        SlurmConf::read(&dir.path().join("slurm.conf"))
    }

    #[test]
    fn settings_are_read_as_slurm_reads_them() {
        let main = "ClusterName=Lab\r\n# Prolog=/no\r\nprolog = /old\r\nINCLUDE %c.conf\r\n\
                    PrologFlags=Alloc,\\\r\ncontain # why\r\nNodeName=n1 Epilog=/not-a-setting\r\n";
        let included = "Prolog=\"/a b\\#1\" TaskPlugin=task/affinity,task/cgroup";
        let conf = read(&[("slurm.conf", main), ("lab.conf", included)]).unwrap();
        assert_eq!(conf.get("Prolog"), Some("/a b#1"));
        assert_eq!(conf.get("Epilog"), None);
        assert!(conf.lists("PrologFlags", "Contain") && conf.lists("TaskPlugin", "cgroup"));
        assert!(!conf.lists("PrologFlags", "DeferBatch"));
    }

    #[test]
    fn partitions_inherit_the_defaults_above_them() {
        let text = "PartitionName=early\nPartitionName=DEFAULT MaxTime=60\n\
                    PartitionName=a\nPartitionName=b MaxTime=30\n";
        let conf = read(&[("slurm.conf", text)]).unwrap();
        let times: Vec<_> = conf.partitions().values().map(|p| p.get("MaxTime")).collect();
        assert_eq!(times, [Some("60"), Some("30"), None]);
    }

    #[test]
    fn a_file_that_includes_itself_is_an_error() {
        let result = read(&[("slurm.conf", "include slurm.conf")]);
        assert!(matches!(result, Err(Error::IncludeLoop { .. })));
    }
}
