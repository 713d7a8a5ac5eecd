//! `sguard data ingest`, which writes a manifest, and `sguard data verify`, which checks it.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_data::ingest;
use sguard_data::verify::{self, Fault};

use super::display::Rows;
use crate::output::{Output, merged};
use crate::parse;

#[derive(clap::Args)]
#[command(after_help = "An ingest never changes a source and never replaces a file in the store. \
                        If it is interrupted, run it again.")]
pub struct Ingest {
    /// Files and folders to copy. FOLDER/. copies a folder's content without the folder. The
    /// store's own path copies nothing, and makes a manifest of the files already there
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The store's name in the policy
    #[arg(long, value_name = "NAME")]
    store: String,
    /// The folder within the store to copy into [default: the store's top folder]
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
    /// Where the data comes from, for the manifest and the audit log
    #[arg(long, value_name = "TEXT", value_parser = parse::text)]
    origin: String,
}

pub fn ingest(arguments: Ingest, caller: &Caller, out: &mut Output) -> Result<bool> {
    let Ingest { sources, store, into, origin } = arguments;
    let (into, mut rows) = (into.unwrap_or_default(), Rows::new(out));
    let done = ingest::run(caller, &sources, &store, &into, &origin, |path, cause| {
        let details = json!({ "left_out": cause.to_string() });
        // A closed stdout is no reason to stop the copy half-way.
        let _ = rows.add(&path, details, format_args!("{path}: skipped: {cause}"));
    })?;
    let (head, totals) = &done.details;
    let text = format!("{}. Manifest: {}", done.message, totals.manifest.display());
    rows.finish(merged(head, totals), text)?;
    Ok(done.is_success)
}

#[derive(clap::Args)]
pub struct Verify {
    /// The store's name in the policy
    store: String,
    /// Check only the files of the ingest with this id
    #[arg(long, value_name = "ID", value_parser = super::id)]
    manifest: Option<String>,
    /// Also list the files that are in no manifest, and exit with 1 if there are any
    #[arg(long, conflicts_with = "manifest")]
    strict: bool,
}

pub fn verify(arguments: Verify, caller: &Caller, out: &mut Output) -> Result<bool> {
    let (Verify { store, manifest, strict }, mut rows) = (arguments, Rows::new(out));
    let done = verify::run(caller, &store, manifest, strict, |path, fault| {
        let text = match &fault {
            Fault::Changed => "changed",
            Fault::Missing => "missing",
            Fault::Unreadable { cause } => &format!("not read: {cause}"),
            Fault::Unlisted => "in no manifest",
        };
        rows.add(path, &fault, format_args!("{path}: {text}"))
    })?;
    let (manifests, totals) = done.details;
    let summary = json!({ "store": store, "matches": done.is_success, "manifests": manifests });
    rows.finish(merged(summary, totals), done.message)?;
    Ok(done.is_success)
}
