//! `sguard policy check`.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use sguard_policy::Contradiction;
use sguard_policy_file::Loaded;
use sguard_setup::fit;
use sguard_types::text::counted;

use super::report;
use crate::Output;

/// More than anyone fixes at once.
const MOST_SHOWN: usize = 200;

pub fn run(file: Option<PathBuf>, offline: bool, out: &mut Output) -> Result<bool> {
    let Loaded { text, policy } = match Loaded::file(file) {
        Ok(loaded) => loaded,
        Err(error) => return report(&error, out),
    };
    let mut warnings = policy.scratch_warnings();
    warnings.extend(policy.open_store_warnings().take(MOST_SHOWN));
    warnings.extend(fit::ending_agreements(&policy, Timestamp::now()));
    let mut found =
        if offline { policy.contradictions(None) } else { fit::on_cluster(&policy, &mut warnings) };
    let count = found.len();
    found.truncate(MOST_SHOWN);
    let places = text.locate(found.iter().map(|contradiction| contradiction.rule.as_str()));
    let mut found: Vec<_> = places.into_iter().zip(found).collect();
    found.sort_by(|(one, _), (other, _)| one.cmp(other));

    let file = &text.main.file;
    if out.json {
        let problems = found.iter().map(|(place, Contradiction { rule, problem, remedy })| {
            let (file, line) = place.as_ref().map_or((file, None), |it| (&it.file, Some(it.line)));
            let message = format!("{problem}; {remedy}");
            json!({ "file": file, "line": line, "rule": rule, "message": message })
        });
        let (problems, digest) = (Vec::from_iter(problems), &policy.digest);
        out.document(&json!({ "file": file, "valid": count == 0, "digest": digest, "problems": problems, "warnings": warnings }))?;
        return Ok(count == 0);
    }
    for warning in warnings {
        out.line(format_args!("sguard: warning: {warning}"))?;
    }
    for (place, Contradiction { problem, remedy, .. }) in found {
        let place = place.map_or(file.display().to_string(), |place| place.to_string());
        out.line(format_args!("sguard: {place}: {problem}; {remedy}"))?;
    }
    let (file, mode) = (file.display(), policy.mode.name());
    let (classes, stores) =
        (counted(policy.classes.len(), "class"), counted(policy.stores.len(), "store"));
    out.line(match count {
        0 => format!("sguard: {file} is valid: {classes}, {stores}, {mode} mode"),
        _ => format!("sguard: {file} would load, but has {}", counted(count, "contradiction")),
    })?;
    Ok(count == 0)
}
