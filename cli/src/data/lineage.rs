//! `sguard data lineage`.

use anyhow::{Result, anyhow};
use sguard_report::lineage::{Export, Ingest, Job, Lineage, Subject, Tracer};
use sguard_types::text::{counted, listed, printable, quoted};

use crate::Output;
use crate::audit::verify::Log;

#[derive(clap::Args)]
#[command(
    after_help = "The answer comes from the audit log alone. Exits with 1 if the log does not verify."
)]
#[group(id = "subject", required = true, multiple = false, args = ["store", "export", "sha256"])]
pub struct Arguments {
    /// Trace the store with this name
    #[arg(long, value_name = "NAME")]
    store: Option<String>,
    /// Trace the export with this id, which is also in the name of the export's folder
    #[arg(long, value_name = "ID", value_parser = super::id)]
    export: Option<String>,
    /// Trace the exported file with this checksum, as sha256sum prints it
    #[arg(long, value_name = "CHECKSUM", value_parser = checksum)]
    sha256: Option<String>,
    #[command(flatten)]
    log: Log,
}

fn checksum(typed: &str) -> Result<String, &'static str> {
    let bytes = <[u8; 32] as hex::FromHex>::from_hex(typed.trim());
    bytes.map(hex::encode).or(Err("give 64 hex digits, as sha256sum does"))
}

pub fn run(Arguments { store, export, sha256, log }: &Arguments, out: &mut Output) -> Result<bool> {
    let subject = match (store, export) {
        (Some(name), _) => Subject::Store(name.clone()),
        (_, Some(id)) => Subject::Export(id.clone()),
        _ => Subject::File(sha256.clone().unwrap_or_default()),
    };
    let mut tracer = Tracer::new(subject);
    let is_whole = log.open(&[])?.read(|_, line| tracer.see(line))?.is_whole;
    let lineage = tracer.finish(is_whole).map_err(|cause| anyhow!(printable(&cause, 500)))?;
    let message = lineage.record()?;
    let lines = lines(&lineage).map(|line| printable(&line, 2000));
    out.print(&lineage, lines.chain([format!("sguard: {message}")]))?;
    Ok(is_whole)
}

fn lines(lineage: &Lineage) -> impl Iterator<Item = String> {
    let stores = lineage.stores.iter().map(|it| match it.until {
        Some(until) => format!("store  {}, up to {until:.0}", quoted(&it.store)),
        None => format!("store  {}", quoted(&it.store)),
    });
    let ingests = lineage.ingests.iter().map(|Ingest { id, store, time, user, origin, .. }| {
        format!("ingest {id} into {} at {time:.0} by {user}, from: {origin}", quoted(store))
    });
    let exports = lineage.exports.iter().map(|export| {
        let Export { id, store, asked_by, approved_by, .. } = export;
        let store = quoted(store);
        format!("export {id} from {store}, asked for by {asked_by} and approved by {approved_by}")
    });
    let users = lineage.users.iter();
    let users = users.map(|(user, jobs)| format!("user   {user}, with {}", counted(jobs, "job")));
    let jobs = lineage.jobs.iter().map(|Job { job, access, started, .. }| {
        let (user, reads, writes) =
            (&access.user, listed(&access.stores), listed(&access.writable));
        format!("job    {job} of {user} at {started:.0} could read {reads} and write {writes}")
    });
    let limits = lineage.limits.iter().map(|text| format!("limit  {text}"));
    stores.chain(ingests).chain(exports).chain(users).chain(jobs).chain(limits)
}
