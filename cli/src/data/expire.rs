//! `sguard data expire`.

use anyhow::{Context, Result};
use serde_json::json;
use sguard_access::caller::Caller;
use sguard_audit::event::DueTotals;
use sguard_data::FilePath;
use sguard_data::expire::{self, Fate, Listed, METHOD, METHOD_MEANS};
use sguard_types::text::counted;

use super::display::Rows;
use crate::output::{Output, merged};

#[derive(clap::Args)]
#[command(after_help = "Nothing is deleted without --confirm.")]
pub struct Arguments {
    /// The stores' names in the policy [default: each of your stores that has retention_days]
    #[arg(value_name = "STORE")]
    stores: Vec<String>,
    /// Delete the files of the list with this id, if they are unchanged and still due
    #[arg(long, value_name = "LIST", conflicts_with = "stores", value_parser = super::id)]
    confirm: Option<String>,
}

pub fn run(arguments: &Arguments, caller: &Caller, out: &mut Output) -> Result<bool> {
    match &arguments.confirm {
        Some(id) => confirm(id, caller, Rows::new(out)),
        None => list(&arguments.stores, caller, Rows::new(out)),
    }
}

fn list(names: &[String], caller: &Caller, mut rows: Rows) -> Result<bool> {
    let listed = expire::list_stores(caller, names, |(name, store), path, due| {
        let shown = FilePath::of(&store.path).join(&**path);
        let (details, text) = match due {
            Ok(due) => {
                let day = due.arrived.unwrap_or(due.modified).strftime("%F");
                (json!(due), format!("{day} {:>12} {shown}", due.bytes))
            }
            Err(cause) => {
                let text = format!("{shown}: not looked at: {cause}");
                (json!({ "not_looked_at": cause.to_string() }), text)
            }
        };
        rows.add(path, merged(json!({ "store": name }), details), text)
    })?;
    let is_well = listed.iter().all(|it| it.is_success);
    let (mut lines, mut stores) = (Vec::new(), Vec::new());
    for Listed { store, legal_hold, result, .. } in listed {
        let (text, details) = match result {
            Ok(done) => (done.message + &advice(&done.details), json!(done.details)),
            Err(error) => (format!("{error:#}"), json!({ "refused": format!("{error:#}") })),
        };
        lines.push(text);
        stores.push(merged(json!({ "store": store, "legal_hold": legal_hold }), details));
    }
    lines.extend(lines.is_empty().then(|| "none of your stores has retention_days".into()));
    rows.finish(json!({ "stores": stores }), lines.join("\nsguard: "))?;
    Ok(is_well)
}

/// Says why some old files are not listed, and how to delete those that are.
fn advice(totals: &DueTotals) -> String {
    let later = "tar or rsync set that date at a later arrival";
    let unknown = "the time of arrival is unknown, \
                   so retention counts from the last change of the file or its folder";
    let kept = [(totals.arrived_later, later), (totals.maybe_due, unknown)];
    let kept = kept.into_iter().filter(|(count, _)| *count > 0).map(|(count, why)| {
        format!(". Not listed: {} with an old date, because {why}", counted(count, "file"))
    });
    let next = totals.list.as_ref().map(|id| {
        format!(". To delete exactly the listed files: sguard data expire --confirm {id}")
    });
    kept.chain(next).collect()
}

fn confirm(id: &str, caller: &Caller, mut rows: Rows) -> Result<bool> {
    let done = expire::confirm(caller, id, |file| {
        let text = match file.fate {
            Fate::Kept => "kept: it has changed, or is no longer due",
            Fate::Failed => &format!("not deleted: {}", file.cause.as_deref().unwrap_or_default()),
            Fate::Deleted if file.other_links > 0 => "deleted, but another hard link held its data",
            Fate::Deleting | Fate::Deleted | Fate::Gone => return Ok(()),
        };
        rows.add(&file.path, file, format_args!("{}: {text}", file.path))
    })?;
    let (totals, stop) = done.details;
    let text =
        format!("{}. Receipt: {}\nsguard: {METHOD_MEANS}", done.message, totals.receipt.display());
    let head =
        json!({ "event": "end", "subject": id, "method": METHOD, "method_means": METHOD_MEANS });
    rows.finish(merged(head, totals), text)?;
    stop.map_or(Ok(done.is_success), Err).context("the rest of the list is not deleted")
}
