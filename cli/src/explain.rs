//! `sguard explain`: the decision on one job, real or made up, and the rules behind it.

use std::path::PathBuf;

use anyhow::Result;
use sguard_access::people::uid_or_own;
use sguard_explain::job::{self, Judged};
use sguard_policy::{Citation, Explanation};
use sguard_policy_file::Loaded;
use sguard_types::text::quoted;
use sguard_types::{Container, JobOptions, TimeLimit, host_list};

use crate::Output;
use crate::policy::{report, warning_lines};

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
    let Loaded { text, policy } = match Loaded::live(policy) {
        Ok(loaded) => loaded,
        Err(error) => return report(&error, out),
    };
    let partition = made_up.partition.clone();
    let Judged { decision, warnings } = match job {
        Some(id) => job::queued(&policy, &id)?,
        None => job::made_up(&policy, uid_or_own(made_up.user.as_deref())?, made_up.options()?)?,
    };
    let explanation = Explanation::new(&text, &decision, partition.as_deref());
    let report = Report { explanation, policy: &policy.digest, warnings };
    out.print(&report, report.lines())?;
    Ok(decision.is_ok())
}

impl MadeUp {
    fn options(self) -> Result<JobOptions> {
        let nodes = host_list::expand(&self.nodelist.unwrap_or_default());
        Ok(JobOptions {
            class: self.data_class,
            account: self.account,
            partition: self.partition,
            qos: self.qos,
            time_limit: self.time,
            gpus: self.gpus.unwrap_or(0),
            nodes: nodes.map_err(anyhow::Error::msg)?,
            container: self.container_image.map(Container::Image),
            work_dir: std::env::current_dir().unwrap_or_default().to_str().map(String::from),
            output: self.output,
            ..JobOptions::default()
        })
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
    fn lines(&self) -> Vec<String> {
        let mut lines = warning_lines(&self.warnings);
        let Explanation { verdict, class, partition, rules, .. } = &self.explanation;
        let link = if *verdict == "refused" { "; the job's class would be" } else { " as class" };
        let class = class.map(|class| format!("{link} \"{class}\"")).unwrap_or_default();
        let place = partition.map(|name| format!(", on partition {}", quoted(name)));
        lines.push(format!("sguard: {verdict}{class}{}", place.unwrap_or_default()));
        for Citation { rule, file, line, message, remedy } in rules {
            let place = file.as_ref().zip(*line);
            let place = place.map(|(file, line)| format!(" ({}:{line})", file.display()));
            lines.push(format!("  rule {rule}{}: {message}", place.unwrap_or_default()));
            lines.extend(remedy.iter().map(|remedy| format!("    -> {remedy}")));
        }
        lines.push(format!("  policy {}", self.policy));
        lines
    }
}
