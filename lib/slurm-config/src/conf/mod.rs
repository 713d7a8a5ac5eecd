//! slurm.conf, and the other files with its syntax. Reading them works while slurmctld is down.

mod settings;

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub use self::settings::{ends_with_sguard, keeps_labels_apart, private_data_hides_jobs};
use crate::Error;

const DEEPEST_INCLUDE: usize = 16;

/// A parsed configuration file, with everything that it includes.
#[derive(Clone, Debug, Default)]
pub struct SlurmConf {
    pub file: PathBuf,
    /// `file`, and each file that it includes.
    pub files: Vec<PathBuf>,
    settings: Pairs,
    /// Each `PartitionName` line, with the defaults that apply to it.
    pub partitions: BTreeMap<String, Pairs>,
    partition_defaults: Pairs,
    /// The lines that begin with `NodeName`.
    nodes: Vec<Pairs>,
    node_sets: BTreeMap<String, Pairs>,
}

/// Keys in lower case, with their values, in the order of the file.
#[derive(Clone, Debug, Default)]
pub struct Pairs(Vec<(String, String)>);

impl Pairs {
    /// The value that counts: the last one given.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).next_back()
    }

    fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &str> {
        let matching = self.0.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(key));
        matching.map(|(_, value)| value.as_str())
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

    /// The path of slurm.conf if neither `SLURM_CONF` nor a configless setup gives one.
    pub fn usual_file() -> PathBuf {
        let under_prefix = Path::new(crate::PREFIX).join("etc/slurm.conf");
        let usual = PathBuf::from("/etc/slurm/slurm.conf");
        if !usual.exists() && under_prefix.exists() { under_prefix } else { usual }
    }

    /// Whether this host's slurm.conf is the copy that slurmd fetched from the controller.
    pub fn is_configless() -> bool {
        let file = Self::locate();
        file.ends_with("conf-cache/slurm.conf") || file.ends_with("run/slurm/conf/slurm.conf")
    }

    /// Reads the file that [`Self::locate`] finds.
    pub fn here() -> Result<Self, Error> {
        Self::read(&Self::locate())
    }

    pub fn read(file: &Path) -> Result<Self, Error> {
        let mut conf = Self { file: file.into(), ..Self::default() };
        conf.include(file, 0)?;
        Ok(conf)
    }

    /// Parses `KEY = VALUE` lines, as `scontrol show config` prints them. They have no partitions.
    pub fn from_show_config(shown: &str) -> Self {
        let settings = shown.lines().filter_map(|line| {
            let (key, value) = line.split_once(" = ")?;
            Some((key.trim().to_lowercase(), value.trim().to_owned()))
        });
        let settings = Pairs(settings.filter(|(_, value)| value != "(null)").collect());
        Self { file: Self::locate(), settings, ..Self::default() }
    }

    fn include(&mut self, file: &Path, depth: usize) -> Result<(), Error> {
        self.files.push(file.into());
        for line in logical_text(file, depth)?.lines() {
            if let Some(included) = included_file(line) {
                let cluster = self.get("ClusterName").unwrap_or_default().to_lowercase();
                self.include(&self.beside(&included.replace("%c", &cluster)), depth + 1)?;
                continue;
            }
            let pairs = pairs(line);
            match pairs.first().map(|(key, name)| (key.as_str(), name.clone())) {
                Some(("partitionname", name)) if name.eq_ignore_ascii_case("default") => {
                    self.partition_defaults.0.extend(pairs);
                }
                Some(("partitionname", name)) => {
                    let all = [self.partition_defaults.0.clone(), pairs].concat();
                    self.partitions.insert(name, Pairs(all));
                }
                Some(("nodename", _)) => self.nodes.push(Pairs(pairs)),
                Some(("nodeset", name)) => drop(self.node_sets.insert(name, Pairs(pairs))),
                Some(("downnodes" | "frontendname", _)) => {}
                _ => self.settings.0.extend(pairs),
            }
        }
        Ok(())
    }

    /// `name` as Slurm resolves it: relative to the directory of this file.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.file.parent().unwrap_or(Path::new("")).join(name)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key)
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.settings.all(key)
    }

    /// Whether the comma-separated value of `key` holds `item`, bare or as in `task/ITEM`.
    pub fn lists(&self, key: &str, item: &str) -> bool {
        let mut entries = self.get(key).unwrap_or_default().split(',');
        entries.any(|entry| entry.rsplit('/').next().is_some_and(|e| e.eq_ignore_ascii_case(item)))
    }
}

/// The text of `file` without comments. A line that ends in a backslash is joined to the next.
pub(crate) fn logical_text(file: &Path, depth: usize) -> Result<String, Error> {
    if depth > DEEPEST_INCLUDE {
        return Err(Error::IncludeLoop { file: file.into() });
    }
    // Opening it would wait for a writer.
    if file.metadata().is_ok_and(|it| it.file_type().is_fifo()) {
        return Err(Error::Pipe { file: file.into() });
    }
    let bytes = fs::read(file).map_err(|cause| Error::Read { file: file.into(), cause })?;
    let mut text = String::new();
    for line in String::from_utf8_lossy(&bytes).lines() {
        let comment = line.match_indices('#').find(|&(at, _)| !line[..at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end().replace("\\#", "#");
        match line.strip_suffix('\\') {
            Some(start) => text += start,
            None => text += &(line + "\n"),
        }
    }
    Ok(text)
}

pub(crate) fn included_file(line: &str) -> Option<&str> {
    let (word, file) = line.trim().split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then_some(file.trim())
}

fn pairs(line: &str) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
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
        let times: Vec<_> = conf.partitions.values().map(|p| p.get("MaxTime")).collect();
        assert_eq!(times, [Some("60"), Some("30"), None]);
    }

    #[test]
    fn a_node_is_found_in_the_ranges_of_its_line() {
        let text = "NodeName=DEFAULT Gres=gpu:2\nNodeName=r[1-2]n[001-500] NodeAddr=a[1-1000]\n\
                    NodeName=big NodeAddr=b Gres=gpu:8\nNodeName=c[1-9] NodeAddr=shared\n";
        let conf = read(&[("slurm.conf", text)]).unwrap();
        let found = conf.of_nodes("NodeAddr", ["big", "c7", "r2n003", "r2n3"]);
        assert_eq!(Vec::from_iter(found.values()), ["b", "shared", "a503"]);
        assert_eq!(["r1n500", "big", "c0"].map(|it| conf.gpus_of(it)), [Some(2), Some(8), None]);
        assert_eq!(conf.node_count(), 1010);
    }

    #[test]
    fn a_partitions_nodes_are_found_through_sets_and_features() {
        let text = "NodeName=a[1-2] Features=x,locked\nNodeName=b[1-2]\nNodeSet=room Feature=locked\n\
                    NodeSet=one Nodes=b1\nPartitionName=p Nodes=room,one,b2\nPartitionName=q Nodes=ALL\n";
        let conf = read(&[("slurm.conf", text)]).unwrap();
        assert_eq!([conf.nodes_of("p"), conf.nodes_of("q")], [["a1", "a2", "b1", "b2"]; 2]);
    }

    #[test]
    fn a_file_that_includes_itself_is_an_error() {
        let result = read(&[("slurm.conf", "include slurm.conf")]);
        assert!(matches!(result, Err(Error::IncludeLoop { .. })));
    }
}
