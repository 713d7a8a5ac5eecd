//! `sguard data lineage`.

use anyhow::{Result, anyhow};
use serde_json::json;
use sguard_data::Sha256;
use sguard_report::lineage::{Lineage, Subject, Tracer};
use sguard_types::text::{listed, printable, quoted};

use crate::audit::verify::Log;
use crate::{Output, trail};

#[derive(clap::Args)]
#[command(after_help = "It reads only the audit log, and exits with 1 if that does not verify.")]
#[group(id = "subject", required = true, multiple = false, args = ["store", "export", "sha256"])]
pub struct Arguments {
    /// A store, by its name
    #[arg(long, value_name = "NAME")]
    store: Option<String>,
    /// An export, by the id in its folder's name
    #[arg(long, value_name = "ID", value_parser = super::id)]
    export: Option<String>,
    /// An exported file, by what sha256sum prints for it
    #[arg(long, value_name = "CHECKSUM")]
    sha256: Option<Sha256>,
    #[command(flatten)]
    log: Log,
}

pub fn run(Arguments { store, export, sha256, log }: &Arguments, out: &mut Output) -> Result<bool> {
    let subject = match (store, export) {
        (Some(name), _) => Subject::Store(name.clone()),
        (_, Some(id)) => Subject::Export(id.clone()),
        _ => Subject::File(sha256.unwrap_or_default().to_string()),
    };
    let mut tracer = Tracer::new(subject);
    let hosts = log.read(&[], |_, line| tracer.see(line))?;
    let is_whole = !log.is_part()? && hosts.iter().all(|host| host.findings.is_empty());
    let lineage = tracer.finish(is_whole).map_err(|cause| anyhow!(printable(&cause, 500)))?;
    let message = format!(
        "{} job(s) of {} user(s) and {} store(s) could have fed {}",
        lineage.jobs.len(),
        lineage.users.len(),
        lineage.stores.len(),
        printable(&lineage.subject, 200)
    );
    trail::note("data lineage", message.clone(), json!({}))?;
    match out.json {
        true => out.document(&lineage)?,
        false => {
            lines(&lineage).try_for_each(|line| out.line(printable(&line, 2000)))?;
            out.line(format_args!("sguard: {message}"))?;
        }
    }
    Ok(is_whole)
}

fn lines(lineage: &Lineage) -> impl Iterator<Item = String> {
    let stores = lineage.stores.iter().map(|it| match it.until {
        Some(until) => format!("store  {}, as it was until {until:.0}", quoted(&it.store)),
        None => format!("store  {}", quoted(&it.store)),
    });
    let ingests = lineage.ingests.iter().map(|it| {
        format!(
            "ingest {} into {} at {:.0} by {}, from: {}",
            it.id,
            quoted(&it.store),
            it.time,
            it.user,
            it.origin
        )
    });
    let exports = lineage.exports.iter().map(|it| {
        format!(
            "export {} from {}, asked for by {} and approved by {}",
            it.id,
            quoted(&it.store),
            it.asked_by,
            it.approved_by
        )
    });
    let users =
        lineage.users.iter().map(|(user, jobs)| format!("user   {user}, with {jobs} job(s)"));
    let jobs = lineage.jobs.iter().map(|it| {
        let (reads, writes) = (listed(&it.access.stores), listed(&it.access.writable));
        format!(
            "job    {} of {} at {:.0} could read {reads} and write {writes}",
            it.job, it.access.user, it.started
        )
    });
    let limits = lineage.limits.iter().map(|text| format!("limit  {text}"));
    stores.chain(ingests).chain(exports).chain(users).chain(jobs).chain(limits)
}
