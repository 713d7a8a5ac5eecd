//! `sguard audit refusals`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use sguard_audit::Outcome;
use sguard_audit_chain::{Entry, entries};

use super::{require_log, require_undamaged};
use crate::Output;
use crate::tally::Tally;

/// Those that observe mode let through are kept apart from the real ones.
pub fn run(dir: &Path, out: &mut Output) -> Result<bool> {
    require_log(dir)?;
    let (found, damaged) = entries(dir, |_, record| !record.rules.is_empty())?;
    let (mut waived, mut refused) = (Tally::default(), Tally::default());
    for Entry { record, .. } in &found {
        let tally = if record.outcome == Outcome::Success { &mut waived } else { &mut refused };
        let user = record.user.as_ref().or(record.uid.as_ref()).map_or("?", String::as_str);
        let job = record.job.map(|job| job.to_string());
        for rule in &record.rules {
            tally.add(
                rule.clone(),
                || record.message.clone(),
                user,
                record.account.as_deref(),
                job.as_deref(),
            );
        }
    }
    if out.json {
        out.document(&json!({ "observed": waived.to_json(), "refused": refused.to_json() }))?;
    } else {
        for (heading, tally) in
            [("Let through by observe mode", waived), ("Refused or held", refused)]
        {
            out.line(format_args!("{heading}:{}", if tally.is_empty() { " none" } else { "" }))?;
            tally.print(out)?;
        }
    }
    require_undamaged(&damaged).map(|()| true)
}
