//! `sguard explain`: the decision on one job, real or made up, and the rules behind it.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use nix::unistd::geteuid;
use sguard_access::grants;
use sguard_access::people::{People, default_account, uid_or_own};
use sguard_access::queued_job::decide_queued;
use sguard_attest::verdicts;
use sguard_policy::{
    Admission, Citation, Demand, Explanation, Paths, Policy, Reason, Refusal, Request, decide,
};
use sguard_policy_file::Loaded;
use sguard_slurm::{Error, QueueEntry, comment, read_layout};
use sguard_slurm_config::SlurmConf;
use sguard_types::text::{printable, quoted};
use sguard_types::{Container, Layout, Requirement, TimeLimit, host_list};

use crate::Output;
use crate::policy::report;

#[derive(clap::Args)]
pub struct Arguments {
    /// A job in the queue, such as 12 or 12_3, in place of the options that describe one
    #[arg(long, value_name = "ID", conflicts_with = "MadeUp")]
    job: Option<String>,
    #[command(flatten)]
    made_up: MadeUp,
    /// A draft, in place of the policy in force
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

#[derive(clap::Args)]
struct MadeUp {
    /// [default: you]
    #[arg(short, long)]
    user: Option<String>,
    #[arg(long, visible_alias = "class", value_name = "NAME")]
    data_class: Option<String>,
    /// [default: the user's default account]
    #[arg(short = 'A', long)]
    account: Option<String>,
    #[arg(short, long)]
    partition: Option<String>,
    #[arg(short, long)]
    qos: Option<String>,
    /// As for sbatch, such as 2-00:00:00
    #[arg(short, long)]
    time: Option<TimeLimit>,
    #[arg(short = 'G', long, value_name = "COUNT")]
    gpus: Option<u64>,
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// A batch job's output file
    #[arg(short, long, value_name = "FILE")]
    output: Option<String>,
    /// As for pyxis, or a bundle's path. `sguard image check` also reads and verifies it
    #[arg(long, visible_alias = "container", value_name = "IMAGE")]
    container_image: Option<String>,
}

type Decision<'p> = Result<Admission<'p>, Refusal>;

pub fn run(Arguments { job, made_up, policy }: Arguments, out: &mut Output) -> Result<bool> {
    let loaded = match Loaded::live(policy) {
        Ok(loaded) => loaded,
        Err(error) => return report(&error, out),
    };
    let (policy, mut warnings) = (&loaded.policy, Vec::new());
    let mut people = People::new(policy)?;
    let decision = match job.as_deref().map(queued).transpose()? {
        Some(job) => {
            let owner = people.with_uid(job.uid)?;
            let decision = decide_queued(policy, &job, owner, &read_layout()?, false);
            warnings.extend(caveat(&job, &decision));
            warnings.extend(avoided_nodes(&job));
            warnings.extend(too_long_for_a_permit(&job, &decision));
            decision
        }
        None => made_up.decide(policy, &mut people, &mut warnings)?,
    };
    let explanation = Explanation::new(&loaded.text, &decision, made_up.partition.as_deref());
    Report { explanation, policy: &policy.digest, warnings }.print(out)?;
    Ok(decision.is_ok())
}

/// Slurm answers alike for a job that it hides from the caller, and for one that it does not know.
fn queued(name: &str) -> Result<QueueEntry> {
    QueueEntry::named(name).map_err(|error| match &error {
        Error::Command { cause, .. } if !cause.contains("Invalid job id") => error.into(),
        Error::Command { .. } | Error::NoSuchJob(_) => {
            let or_hidden = if geteuid().is_root() { "" } else { ", or it is not yours" };
            anyhow!("there is no job {} in the queue{or_hidden}", printable(name, 64))
        }
        _ => error.into(),
    })
}

/// The queue shows neither a job's stamp nor the nodes that it will get.
fn caveat(job: &QueueEntry, decision: &Decision) -> Option<String> {
    decision.as_ref().ok()?;
    let note = printable(job.admin_comment.note()?, 700);
    if note.starts_with(comment::WAITING) {
        return Some(format!("it is {note}"));
    }
    Some(format!(
        "it can be held again for the nodes that it gets, or if it was submitted under enforcement. \
         At its last start it was {note}"
    ))
}

fn avoided_nodes(job: &QueueEntry) -> Option<String> {
    let avoided = job.admin_comment.get(comment::AVOIDED).unwrap_or_default();
    (job.is_pending() && !avoided.is_empty()).then(|| {
        let nodes = printable(&host_list::compress(&avoided), 300);
        format!("it is kept off {nodes}, for want of what its class requires; it waits if only those would do")
    })
}

fn too_long_for_a_permit(job: &QueueEntry, decision: &Decision) -> Option<String> {
    let permits = &decision.as_ref().ok().filter(|_| job.is_pending())?.permits;
    let permit = permits.iter().min_by_key(|permit| permit.until)?;
    let left = TimeLimit::at_most(permit.until.duration_since(Timestamp::now()));
    (job.time_limit > left).then(|| {
        format!("it would outlast {}, and will be held if it was given a --time", permit.title())
    })
}

fn wait_for_nodes(
    policy: &Policy,
    admission: &Admission,
    request: &Request,
    layout: &Layout,
) -> Option<String> {
    let class = admission.class.filter(|(_, class)| class.enforces_node_requirements())?;
    let is_attested = class.1.node_requires.contains(&Requirement::Attested);
    if is_attested
        && !(geteuid().is_root()
            && SlurmConf::here().ok()?.is_controller(&sguard_sys::host_name().ok()?))
    {
        return Some(
            "only root on the controller can tell whether it would wait for attested nodes".into(),
        );
    }
    let postures =
        verdicts::postures_now(&[], policy.attestation.as_ref().filter(|_| is_attested)).ok()?;
    let partition = admission.defaults.partition.or(request.partition)?;
    let demand =
        Demand { partition, count: 1, named: request.nodes, excluded: &Default::default() };
    let reason = policy
        .fitness(class, partition.split(','), layout, &postures)
        .nodes_to_avoid(demand)
        .err()?;
    Some(format!("a batch job would wait, and any other be refused: {}", reason.problem()))
}

impl MadeUp {
    fn decide<'p>(
        &self,
        policy: &'p Policy,
        people: &mut People,
        warnings: &mut Vec<String>,
    ) -> Result<Decision<'p>> {
        let uid = uid_or_own(self.user.as_deref())?;
        let ask_slurm = || default_account(uid).and_then(|account| Ok((read_layout()?, account)));
        let note = |error: &_| {
            warnings.push(format!("nodes and the default account were left out: {error}"))
        };
        let (layout, default_account) = ask_slurm().inspect_err(note).ok().unzip();
        let nodes = host_list::expand(self.nodelist.as_deref().unwrap_or_default())
            .map_err(|cause| anyhow!(cause))?;
        let work_dir = std::env::current_dir().unwrap_or_default();
        let request = Request {
            paths: Paths {
                work_dir: work_dir.to_str(),
                output: self.output.as_deref(),
                error: None,
            },
            class: self.data_class.as_deref(),
            account: self
                .account
                .as_deref()
                .or(default_account.as_ref().and_then(Option::as_deref)),
            owner: people.with_uid(uid)?.into(),
            partition: self.partition.as_deref(),
            qos: self.qos.as_deref(),
            time_limit: self.time,
            starts_at: Some(Timestamp::now()),
            gpus: self.gpus.unwrap_or(0),
            nodes: &nodes,
            containers: &Vec::from_iter(self.container_image.clone().map(Container::Image)),
            layout: layout.as_ref(),
            permits: &grants::permits_here(uid).unwrap_or_default(),
            ..Request::default()
        };
        let decision = decide(policy, &request);
        if let Some((admission, layout)) = decision.as_ref().ok().zip(layout.as_ref()) {
            warnings.extend(wait_for_nodes(policy, admission, &request, layout));
        }
        let is_stranger = |reason: &Reason| reason.is_not_a_member();
        let reasons = decision.as_ref().err().map_or(&[][..], |refusal| &refusal.reasons);
        if !geteuid().is_root() && reasons.iter().any(is_stranger) {
            warnings.push("grants are left out; `sbatch --test-only` counts them".into());
        }
        Ok(decision)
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
        let class = class.map(|class| format!(" as class \"{class}\"")).unwrap_or_default();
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
