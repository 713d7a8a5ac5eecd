//! `sguard explain`: the decision on one job, real or made up, and the rules behind it.

use std::path::PathBuf;

use anyhow::Result;
use sguard_access::people::uid_or_own;
use sguard_explain::job::{self, Judged};
use sguard_policy::{Citation, Explanation, Paths, Policy, Request};
use sguard_policy_file::Loaded;
use sguard_types::text::quoted;
use sguard_types::{Container, TimeLimit, host_list};

use crate::Output;
use crate::policy::report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A job in the queue, such as 12 or 12_3, in place of the options that describe one
    #[arg(long, value_name = "ID", conflicts_with = "MadeUp")]
    job: Option<String>,
    #[command(flatten)]
    made_up: MadeUp,
    /// A draft policy to use in place of the policy in force
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

#[derive(clap::Args)]
struct MadeUp {
    /// The job's owner [default: you]
    #[arg(short, long)]
    user: Option<String>,
    /// The class, as for sbatch
    #[arg(long, visible_alias = "class", value_name = "NAME")]
    data_class: Option<String>,
    /// The account [default: the owner's default account]
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// The partition [default: the class's first]
    #[arg(short, long)]
    partition: Option<String>,
    /// The QOS [default: the class's first]
    #[arg(short, long)]
    qos: Option<String>,
    /// The time limit, such as 2-00:00:00
    #[arg(short, long)]
    time: Option<TimeLimit>,
    /// The number of GPUs
    #[arg(short = 'G', long, value_name = "COUNT")]
    gpus: Option<u64>,
    /// Nodes that the job asks for by name
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// A batch job's output file
    #[arg(short, long, value_name = "FILE")]
    output: Option<String>,
    /// An image as for pyxis, or a bundle's path. Only `sguard image check` verifies its signature
    #[arg(long, visible_alias = "container", value_name = "IMAGE")]
    container_image: Option<String>,
}

pub fn run(Arguments { job, made_up, policy }: Arguments, out: &mut Output) -> Result<bool> {
    let loaded = match Loaded::live(policy) {
        Ok(loaded) => loaded,
        Err(error) => return report(&error, out),
    };
    let policy = &loaded.policy;
    let Judged { decision, warnings } = match job {
        Some(id) => job::queued(policy, &id)?,
        None => made_up.judge(policy)?,
    };
    let explanation = Explanation::new(&loaded.text, &decision, made_up.partition.as_deref());
    Report { explanation, policy: &policy.digest, warnings }.print(out)?;
    Ok(decision.is_ok())
}

impl MadeUp {
    fn judge<'p>(&self, policy: &'p Policy) -> Result<Judged<'p>> {
        let uid = uid_or_own(self.user.as_deref())?;
        let nodes = host_list::expand(self.nodelist.as_deref().unwrap_or_default());
        let work_dir = std::env::current_dir().unwrap_or_default();
        let (work_dir, output) = (work_dir.to_str(), self.output.as_deref());
        let options = Request {
            class: self.data_class.as_deref(),
            account: self.account.as_deref(),
            partition: self.partition.as_deref(),
            qos: self.qos.as_deref(),
            time_limit: self.time,
            gpus: self.gpus.unwrap_or(0),
            nodes: &nodes.map_err(anyhow::Error::msg)?,
            containers: &Vec::from_iter(self.container_image.clone().map(Container::Image)),
            paths: Paths { work_dir, output, error: None },
            ..Request::default()
        };
        job::made_up(policy, uid, options)
    }
}

#[derive(serde::Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    explanation: Explanation<'a>,
    policy: &'a str,
    warnings: Vec<String>,
}

impl Report<'_> {
    fn print(&self, out: &mut Output) -> std::io::Result<()> {
        if out.json {
            return out.document(self);
        }
        for warning in &self.warnings {
            out.line(format_args!("sguard: warning: {warning}"))?;
        }
        let Explanation { verdict, class, partition, rules, .. } = &self.explanation;
        let link = if *verdict == "refused" { "; the job's class would be" } else { " as class" };
        let class = class.map(|class| format!("{link} \"{class}\"")).unwrap_or_default();
        let place = partition.map(|name| format!(", on partition {}", quoted(name)));
        out.line(format_args!("sguard: {verdict}{class}{}", place.unwrap_or_default()))?;
        for Citation { rule, file, line, message, remedy } in rules {
            let place = file.as_ref().zip(*line);
            let place = place.map(|(file, line)| format!(" ({}:{line})", file.display()));
            out.line(format_args!("  rule {rule}{}: {message}", place.unwrap_or_default()))?;
            remedy.iter().try_for_each(|remedy| out.line(format_args!("    -> {remedy}")))?;
        }
        out.line(format_args!("  policy {}", self.policy))
    }
}
