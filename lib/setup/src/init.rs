//! `sguard init` writes a first policy, and lists the lines that Slurm needs. It changes no file
//! that Slurm reads.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::json;
use sguard_slurm::read_layout;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_types::text::{listed, quoted};
use sguard_types::{Layout, NodeFacts, SHELL_PARTITION, host_list};

use crate::local::write_file;
use crate::slurm_files::{PLUGSTACK_LINE, Plan, private_data_with_jobs, shell};

// Each starter has an ordinary class on partition "open", and a sensitive one on "secure".
pub const HIPAA: &str = include_str!("../../../slurm-conf/starters/hipaa.toml");
pub const CUI: &str = include_str!("../../../slurm-conf/starters/cui.toml");
pub const FINANCIAL: &str = include_str!("../../../slurm-conf/starters/financial.toml");
const WITHOUT_STARTER: &str = include_str!("../../../slurm-conf/starters/plain.toml");

#[derive(Serialize)]
pub struct Initialised {
    /// What `sguard enable` will add to Slurm's files.
    pub files: Vec<Additions>,
    pub policy: PathBuf,
    /// The wrapper scripts, which run the site's prologs or epilogs and sguard's.
    pub scripts: Vec<PathBuf>,
    /// False if the policy existed already.
    pub written: bool,
    /// The policy has a sensitive class, and the cluster will have no nodes for its sessions.
    pub lacks_shell_nodes: bool,
}

#[derive(Serialize)]
pub struct Additions {
    pub file: PathBuf,
    pub lines: Vec<String>,
}

/// `starter_text` is the text of a starter policy, such as [`HIPAA`]. `partition` is for its
/// sensitive class, `shell_nodes` are for sessions, and `output` is the file for the policy.
pub fn init(
    starter_text: Option<&str>,
    partition: Option<&str>,
    shell_nodes: Option<&str>,
    output: Option<&Path>,
) -> Result<Initialised> {
    let conf = SlurmConf::here().context("run this on the controller, or set SLURM_CONF")?;
    let (policy, mut plan) = (output.map_or_else(paths::policy, PathBuf::from), Plan::of(&conf)?);
    let is_new = !policy.exists();
    if is_new {
        let layout = read_layout().context("slurmctld has to be running")?;
        let mut text = first_policy(starter_text, partition, &layout)?;
        text.extend(starter_text.map(|_| shell_table(shell_nodes, &conf, &layout)).transpose()?);
        write_file(&policy, text.as_bytes(), 0o644)?;
    } else if starter_text.is_some() {
        let policy = policy.display();
        bail!("{policy} exists, and is not overwritten; name another file with --output");
    }
    plan.write_wrappers()?;
    let scripts = plan.wrappers.iter().map(|(file, _)| file.clone()).collect();
    let parsed = sguard_policy_file::read_draft(&policy).and_then(|text| text.parse()).ok();
    plan.partition = parsed.as_ref().and_then(|policy| shell::partition_line(&conf, policy));
    let lacks_shell_nodes = parsed
        .is_some_and(|it| it.classes.values().any(|class| class.sensitive))
        && plan.partition.is_none()
        && !conf.partitions.contains_key(SHELL_PARTITION);
    Ok(Initialised {
        files: additions(&conf, plan),
        policy,
        scripts,
        written: is_new,
        lacks_shell_nodes,
    })
}

/// The policy's `[shell]` table. It is commented out if there is no node for it.
fn shell_table(named: Option<&str>, conf: &SlurmConf, layout: &Layout) -> Result<String> {
    for node in host_list::expand(named.unwrap_or_default()).map_err(anyhow::Error::msg)? {
        let shown = quoted(&node);
        ensure!(
            conf.gpus_of(&node).is_some(),
            "slurm.conf has no node {shown}; add its NodeName line, and start slurmd there"
        );
        let has_other = |it: &NodeFacts| it.partitions.iter().any(|name| name != SHELL_PARTITION);
        ensure!(
            !layout.nodes.get(&node).is_some_and(has_other),
            "node {shown} is in a partition; take it out, as a shell node runs only sessions"
        );
    }
    let purpose = "# runs `sguard shell` and `sguard logs`; a small node that is in no partition";
    Ok(match named.map(String::from).or_else(|| shell::free_node(conf, layout)) {
        Some(nodes) => format!("\n[shell]\nnodes = {}             {purpose}\n", json!(nodes)),
        None => format!("\n# [shell]\n# nodes = \"shell1\"           {purpose}\n"),
    })
}

fn additions(conf: &SlurmConf, plan: Plan) -> Vec<Additions> {
    let slurmdbd_conf = conf.beside("slurmdbd.conf");
    let private_data = match SlurmConf::read(&slurmdbd_conf) {
        _ if !conf.has_accounting() => None,
        Ok(own) => private_data_with_jobs(&own),
        // The file is on another host, or this user may not read it.
        Err(_) if sguard_slurm::slurmdbd_hides_jobs().is_ok_and(|hides| hides) => None,
        Err(_) => Some("jobs # and the flags that it has".into()),
    };
    let settings = plan.settings.iter().map(|(key, value)| format!("{key}={value}"));
    let settings = settings.chain(plan.partition).collect();
    let one_line = |file, line: &str| Additions { file, lines: vec![line.into()] };
    let all = [
        Some(Additions { file: conf.file.clone(), lines: settings }),
        plan.plugstack.map(|file| one_line(file, PLUGSTACK_LINE)),
        plan.cgroup.map(|file| one_line(file, "ConstrainDevices=yes")),
        private_data.map(|value| one_line(slurmdbd_conf, &format!("PrivateData={value}"))),
    ];
    all.into_iter().flatten().filter(|it| !it.lines.is_empty()).collect()
}

/// The starter's text, with the cluster's own partitions filled in.
fn first_policy(
    starter_text: Option<&str>,
    partition: Option<&str>,
    layout: &Layout,
) -> Result<String> {
    let secure = starter_text.map(|_| sensitive_partition(partition, layout)).transpose()?;
    let names = layout.partitions.keys().map(String::as_str);
    let mut open =
        Vec::from_iter(names.filter(|&name| Some(name) != secure && name != SHELL_PARTITION));
    // A class's first partition is its default, so Slurm's default goes first.
    open.sort_by_key(|&name| Some(name) != layout.default_partition.as_deref());
    ensure!(!open.is_empty(), "no partition is left for ordinary jobs; write the policy by hand");

    let fill = |line: &str| match (line.split_once(r#"partitions = ["open"]"#), secure) {
        (Some((head, tail)), _) => format!("{head}partitions = {}{tail}\n", json!(open)),
        (None, Some(name)) => line.replace(r#""secure""#, &json!(name).to_string()) + "\n",
        (None, None) => format!("{line}\n"),
    };
    Ok(starter_text.unwrap_or(WITHOUT_STARTER).lines().map(fill).collect())
}

/// The named one, or else the last that is not the default and shares no node with another.
fn sensitive_partition<'a>(named: Option<&'a str>, layout: &'a Layout) -> Result<&'a str> {
    let names = Vec::from_iter(layout.partitions.keys().map(String::as_str));
    let nodes = |name: &str| &layout.partitions[name].nodes;
    let is_suitable = |&name: &&str| {
        ![layout.default_partition.as_deref(), Some(SHELL_PARTITION)].contains(&Some(name))
            && names.iter().all(|&other| other == name || nodes(other).is_disjoint(nodes(name)))
    };
    match named {
        Some(name) if names.contains(&name) => Ok(name),
        Some(name) => bail!("there is no partition {}; use one of {}", quoted(name), listed(&names)),
        None => names.iter().copied().rfind(is_suitable).context(
            "no partition has nodes of its own; make one for the sensitive class, and name it with --partition",
        ),
    }
}
