//! `sguard report`: asks Slurm and the directory for what the log does not tell, and writes the files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nix::unistd::Group;
use sguard_access::caller::Caller;
use sguard_access::roles::Role;
use sguard_policy::Policy;
use sguard_policy_file::Loaded;
use sguard_policy_file::snapshot::read_snapshot;
use sguard_report::{Gatherer, Period, Report, Site};
use sguard_slurm::QueueEntry;
use sguard_slurm::sacct::{self, PastJob};
use sguard_slurm_config::SlurmConf;
use sguard_state::paths;
use sguard_sys::account::act_as;

use crate::audit::verify::Log;
use crate::{Output, dates};

const ON_ITS_WAY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if the report has exceptions.")]
pub struct Arguments {
    /// The first day, such as 2027-01-01, in UTC; or a time
    #[arg(long, value_name = "DATE", value_parser = dates::first_instant)]
    from: Timestamp,
    /// The last day, all of which is included
    #[arg(long, value_name = "DATE", value_parser = dates::end)]
    to: Timestamp,
    /// Ends in .html, .json or .csv, and may be given again [default: sguard-report.html, .json and .csv]
    #[arg(short, long, value_name = "FILE", value_parser = target)]
    output: Vec<(PathBuf, Form)>,
    /// For the access review and the targets [default: the policy in force]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Saved output of sacct, in place of asking Slurm's accounting
    #[arg(long, value_name = "FILE", long_help = format!("In place of asking Slurm's accounting, the output of:\n  {}", sacct::STARTS))]
    sacct: Option<PathBuf>,
    #[command(flatten)]
    log: Log,
}

#[derive(Clone, Copy)]
enum Form {
    Html,
    Json,
    Csv,
}

fn target(typed: &str) -> Result<(PathBuf, Form), &'static str> {
    let form = match typed.to_lowercase().rsplit_once('.').map(|(_, ending)| ending) {
        Some("html" | "htm") => Form::Html,
        Some("json") => Form::Json,
        Some("csv") => Form::Csv,
        _ => return Err("its name must end in .html, .json or .csv"),
    };
    Ok((typed.into(), form))
}

pub fn run(arguments: Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    dates::check_order(Some(arguments.from), Some(arguments.to));
    let mut targets = arguments.output.clone();
    if targets.is_empty() && !out.json {
        targets.extend(
            ["html", "json", "csv"].iter().flat_map(|it| target(&format!("sguard-report.{it}"))),
        );
    }
    for (file, _) in &targets {
        let dir = std::path::absolute(file)?.with_file_name("");
        ensure!(
            act_as(caller.account()?.as_ref(), || Ok(dir.is_dir()))?,
            "cannot write {}: there is no directory {}",
            file.display(),
            dir.display()
        );
    }
    let report = make(&arguments)?;
    for (file, form) in &targets {
        let written = caller
            .create_private(file)
            .map_err(Into::into)
            .and_then(|to| write(&report, to, *form));
        written.with_context(|| format!("cannot write {}", file.display()))?;
    }
    let exceptions = report.exceptions.total();
    if out.json {
        out.document(&report)?;
    } else {
        report.not_checked.iter().try_for_each(|it| out.line(format_args!("not checked: {it}")))?;
        let files = Vec::from_iter(targets.iter().map(|(file, _)| file.display().to_string()));
        out.line(format_args!(
            "sguard: {} job(s) and {exceptions} exception(s), in {}",
            report.totals.jobs,
            files.join(", ")
        ))?;
    }
    Ok(exceptions == 0)
}

fn write(report: &Report, to: File, form: Form) -> Result<()> {
    let mut to = BufWriter::new(to);
    match form {
        Form::Html => report.write_html(&mut to)?,
        Form::Json => serde_json::to_writer_pretty(&mut to, report)?,
        Form::Csv => report.write_csv(&mut to)?,
    }
    Ok(to.flush()?)
}

fn make(arguments: &Arguments) -> Result<Report> {
    let conf = SlurmConf::here().ok();
    let site = survey(arguments, conf.as_ref())?;
    let period = site.period;
    let saved = arguments
        .sacct
        .as_ref()
        .map(|file| File::open(file).with_context(|| format!("cannot read {}", file.display())));
    let (saved, mut gatherer) = (saved.transpose()?, Gatherer::new(site));
    let hosts = arguments.log.read(&[], |host, line| gatherer.see(host, line))?;

    let mut resized = BTreeSet::new();
    let see = |job: PastJob| {
        let id = job.raw_id.ok_or("it has no column JobIDRaw")?;
        if let Some(started) = job.started_at.filter(|_| job.had_nodes && !resized.contains(&id)) {
            gatherer.see_accounted(id, &job.user, &job.partition.unwrap_or_default(), started);
        }
        resized.extend(job.goes_on_resized.then_some(id));
        Ok(())
    };
    let asked = match (saved, &conf) {
        (Some(saved), _) => {
            Ok(sacct::read_starts(saved, see).map_err(anyhow::Error::msg).context("--sacct")?)
        }
        (None, Some(conf)) if conf.has_accounting() => {
            sacct::ask_starts(period.from, period.until, see)
        }
        (None, Some(_)) => Err("this cluster has none".into()),
        (None, None) => Err("this host has no slurm.conf, and --sacct was not given".into()),
    };
    Ok(gatherer.finish(hosts, asked))
}

fn survey(arguments: &Arguments, conf: Option<&SlurmConf>) -> Result<Site> {
    let mut not_checked = Vec::new();
    let policy = match Loaded::live(arguments.policy.clone()) {
        Err(error) if arguments.policy.is_some() => return Err(error.into()),
        loaded => loaded.ok().map(|it| it.policy),
    };
    // Away from the cluster, a group of the same name is another group.
    let members = policy.as_ref().zip(conf).map(|(policy, conf)| members(policy, conf));
    if members.is_none() {
        not_checked.push(
            "Who may use each class is unknown: that needs the policy, on a host of the cluster."
                .into(),
        );
    }
    let now = Timestamp::now();
    let placed = conf.and_then(|_| QueueEntry::placed().ok());
    if placed.is_none() {
        not_checked.push("slurmctld was not reached, so a job that is still running shows as lacking its receipt.".into());
    }
    let is_live = arguments.log.is_live();
    if is_live && arguments.to > now {
        // A job leaves the queue before its receipt has reached the controller.
        std::thread::sleep(ON_ITS_WAY);
    }
    if arguments.log.is_part()? {
        not_checked.push("Only one host's records were read.".into());
    }
    Ok(Site {
        is_live,
        period: Period { from: arguments.from, until: arguments.to },
        now,
        cluster: conf.and_then(|conf| conf.get("ClusterName")).map(String::from),
        members: members.transpose()?.unwrap_or_default(),
        roles: conf.map(|_| roles()).transpose()?.unwrap_or_default(),
        policy,
        running: placed.map(|jobs| jobs.iter().map(|job| (job.id.get(), job.restarts)).collect()),
        node_count: conf.map_or(0, SlurmConf::node_count),
        not_checked,
    })
}

fn roles() -> Result<BTreeMap<String, BTreeSet<String>>> {
    let members = |name: &str| {
        let group =
            Group::from_name(name).with_context(|| format!("cannot look up group {name}"))?;
        Ok((name.to_owned(), group.into_iter().flat_map(|group| group.mem).collect()))
    };
    Role::ALL.map(Role::group).into_iter().map(members).collect()
}

/// Those whom a group lists, and those whom `sguard-controld` has found in it.
fn members(policy: &Policy, conf: &SlurmConf) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let seen = read_snapshot(&paths::snapshot(conf.state_save_location()))
        .map(|it| it.users)
        .unwrap_or_default();
    let mut members = BTreeMap::new();
    for (name, class) in policy.classes.iter().filter(|(_, class)| class.has_members()) {
        let mut users = BTreeSet::from_iter(class.users.iter().flatten().cloned());
        for group in class.groups.iter().flatten() {
            let listed =
                Group::from_name(group).with_context(|| format!("cannot look up group {group}"))?;
            users.extend(listed.into_iter().flat_map(|group| group.mem));
            users.extend(
                seen.values()
                    .filter(|user| user.groups.contains(group))
                    .filter_map(|user| user.name.clone()),
            );
        }
        members.insert(name.to_string(), users);
    }
    Ok(members)
}
