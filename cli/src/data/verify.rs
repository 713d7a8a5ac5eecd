//! `sguard data verify`.

use anyhow::{Result, ensure};
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_audit::Action;
use sguard_data::verify::{Expected, Fault};
use sguard_types::text::quoted;

use super::display::{Rows, bytes_bar};
use super::steward::{Steward, merged, outcome};
use crate::Output;

#[derive(clap::Args)]
pub struct Arguments {
    /// By its name in the policy
    store: String,
    /// Only the files of this ingest
    #[arg(long, value_name = "ID", value_parser = super::id)]
    manifest: Option<String>,
    /// List the files that are in no manifest, and exit with 1 for them
    #[arg(long, conflicts_with = "manifest")]
    strict: bool,
}

pub fn run(
    Arguments { store, manifest, strict }: &Arguments,
    caller: &Caller,
    out: &mut Output,
) -> Result<bool> {
    let steward = Steward::new(caller, Action::Verify)?;
    let place = steward.place(store)?;
    let expected = Expected::read(&place, manifest.as_deref())?;
    ensure!(
        !expected.manifests.is_empty(),
        "{} has no such manifest of store {} on this host; `sguard data ingest` makes one",
        steward.policy.data.path.display(),
        quoted(store)
    );
    let (progress, mut rows) = (bytes_bar("checking", || expected.bytes()), Rows::new(out));
    let totals = expected.check(&place, &progress, |path, fault| {
        let text = match &fault {
            Fault::Changed => "changed".into(),
            Fault::Missing => "missing".into(),
            Fault::Unreadable { cause } => format!("not read: {cause}"),
            Fault::Unlisted if *strict => "in no manifest".into(),
            Fault::Unlisted => return Ok(()),
        };
        rows.add(
            &progress,
            format_args!("{path}: {text}"),
            &merged(json!({ "path": path }), &fault),
        )
    })?;
    drop(progress);
    let is_intact = totals.changed + totals.missing + totals.unreadable == 0
        && !(*strict && totals.unlisted > 0);
    let text = format!(
        "store {} {} its {} manifest(s): {} intact, {} changed, {} missing, {} not read; {} in no manifest",
        quoted(store),
        if is_intact { "matches" } else { "does NOT match" },
        expected.manifests.len(),
        totals.intact,
        totals.changed,
        totals.missing,
        totals.unreadable,
        totals.unlisted
    );
    steward.record(
        store,
        outcome(is_intact),
        text.clone(),
        merged(json!({ "event": "end", "subject": manifest }), &totals),
    )?;
    let summary = json!({ "store": store, "matches": is_intact, "manifests": expected.manifests });
    rows.finish(format_args!("sguard: {text}"), &merged(summary, &totals))?;
    Ok(is_intact)
}
