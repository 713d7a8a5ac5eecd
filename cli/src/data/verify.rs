//! `sguard data verify`.

use anyhow::Result;
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_data::verify::{self, Fault};

use super::display::Rows;
use crate::output::{Output, merged};

#[derive(clap::Args)]
pub struct Arguments {
    /// The store's name in the policy
    store: String,
    /// Check only the files of the ingest with this id
    #[arg(long, value_name = "ID", value_parser = super::id)]
    manifest: Option<String>,
    /// Also list the files that are in no manifest, and exit with 1 if there are any
    #[arg(long, conflicts_with = "manifest")]
    strict: bool,
}

pub fn run(arguments: Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    let (Arguments { store, manifest, strict }, mut rows) = (arguments, Rows::new(out));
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
