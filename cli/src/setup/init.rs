//! `sguard init`: a first policy, and the lines that Slurm needs. It changes nothing that Slurm reads.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sguard_slurm::read_layout;
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_types::Layout;
use sguard_types::text::{listed, quoted};

use super::edit::write;
use super::plan::{PLUGSTACK_LINE, Plan, private_data};
use crate::Output;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Starter {
    /// Patient data
    Hipaa,
    /// Controlled unclassified information
    Cui,
    /// Customers' financial data
    Financial,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Add a sensitive class for this kind of data
    #[arg(long, ignore_case = true)]
    starter: Option<Starter>,
    /// The partition for that class [default: the last that shares no node with another]
    #[arg(long, value_name = "NAME", requires = "starter")]
    partition: Option<String>,
    /// Where to write the policy. A file that exists stays [default: sguard.toml beside slurm.conf]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, out: &mut Output) -> Result<bool> {
    let conf = SlurmConf::here().context("run this on the controller, or set SLURM_CONF")?;
    let (file, plan) = (arguments.output.clone().unwrap_or_else(paths::policy), Plan::of(&conf)?);
    let is_new = !file.exists();
    ensure!(
        is_new || arguments.starter.is_none(),
        "{} exists, and stays as it is; name another file with --output",
        file.display()
    );
    if is_new {
        let layout = read_layout().context("slurmctld has to be running")?;
        write(&file, first_policy(arguments, &layout)?.as_bytes(), 0o644)?;
    }
    plan.write_wrappers()?;

    let settings =
        Vec::from_iter(plan.settings.iter().map(|(key, value)| format!("{key}={value}")));
    // Its file may lie on another host, or be closed to this user.
    let slurmdbd = conf.beside("slurmdbd.conf");
    let private = match SlurmConf::read(&slurmdbd) {
        _ if !conf.has_accounting() => None,
        Ok(own) => private_data(&own),
        Err(_) if sguard_slurm::slurmdbd_hides_jobs().is_ok_and(|hides| hides) => None,
        Err(_) => Some("jobs # and the flags that it has".into()),
    };
    let private = Vec::from_iter(private.map(|value| format!("PrivateData={value}")));
    let lines = [
        (Some(conf.file()).filter(|_| !settings.is_empty()), settings),
        (plan.plugstack.as_deref(), vec![PLUGSTACK_LINE.into()]),
        (plan.cgroup.as_deref(), vec!["ConstrainDevices=yes".into()]),
        (Some(slurmdbd.as_path()).filter(|_| !private.is_empty()), private),
    ];
    let lines = Vec::from_iter(lines.iter().filter_map(|(file, lines)| Some(((*file)?, lines))));
    let wrappers = Vec::from_iter(plan.wrappers.iter().map(|(file, _)| file));
    if out.json {
        let files = Vec::from_iter(
            lines.iter().map(|(file, lines)| json!({ "file": file, "lines": lines })),
        );
        out.document(
            &json!({ "policy": file, "written": is_new, "files": files, "scripts": wrappers }),
        )?;
        return Ok(true);
    }
    out.line(match is_new {
        true => format!(
            "sguard: wrote {}, in observe mode; edit it, and run `sguard policy check`",
            file.display()
        ),
        false => format!("sguard: {} exists, and stays as it is", file.display()),
    })?;
    for file in wrappers {
        out.line(format_args!(
            "sguard: wrote {}, which runs your scripts and sguard's",
            file.display()
        ))?;
    }
    if lines.is_empty() {
        out.line("sguard: Slurm's files have all that sguard needs")?;
        return Ok(true);
    }
    out.line("sguard: `sguard enable` then puts these lines on each host, in place of those with the same keys")?;
    for (file, lines) in lines {
        out.line(format_args!("\n# {}\n{}", file.display(), lines.join("\n")))?;
    }
    Ok(true)
}

fn first_policy(arguments: &Arguments, layout: &Layout) -> Result<String> {
    let nodes =
        |name: &str| layout.partitions.get(name).map(|it| &it.nodes).cloned().unwrap_or_default();
    let names = BTreeSet::from_iter(layout.partitions.keys().map(String::as_str));
    let is_apart = |name: &&str| {
        names.iter().all(|other| other == name || nodes(other).is_disjoint(&nodes(name)))
    };
    let text = match arguments.starter {
        None => "",
        Some(Starter::Hipaa) => include_str!("../../../slurm-conf/starters/hipaa.toml"),
        Some(Starter::Cui) => include_str!("../../../slurm-conf/starters/cui.toml"),
        Some(Starter::Financial) => include_str!("../../../slurm-conf/starters/financial.toml"),
    };
    let guess = names
        .iter()
        .copied()
        .filter(is_apart)
        .rfind(|&it| Some(it) != layout.default_partition.as_deref());
    let secure = match arguments.partition.as_deref() {
        _ if text.is_empty() => None,
        Some(name) if !names.contains(name) => {
            anyhow::bail!("there is no partition {}; use one of {}", quoted(name), listed(&names))
        }
        named => Some(named.or(guess).context("no partition has nodes of its own; make one for the sensitive class, and name it with --partition")?),
    };
    let mut open = Vec::from_iter(names.iter().copied().filter(|&name| Some(name) != secure));
    open.sort_by_key(|&name| Some(name) != layout.default_partition.as_deref());
    ensure!(!open.is_empty(), "no partition is left for ordinary jobs; write the policy by hand");

    let text = if text.is_empty() {
        include_str!("../../../slurm-conf/starters/plain.toml")
    } else {
        text
    };
    let fill = |line: &str| match (line.split_once(r#"partitions = ["open"]"#), secure) {
        (Some((head, tail)), _) => format!("{head}partitions = {}{tail}\n", json!(open)),
        (None, Some(name)) => {
            let name = json!(name).to_string();
            line.replace(r#""secure""#, &name) + "\n"
        }
        (None, None) => format!("{line}\n"),
    };
    Ok(text.lines().map(fill).collect())
}
