//! `sguard audit refusals`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use sguard_audit_chain::{entries, require_log};
use sguard_report::tally::Tally;

use crate::Output;

pub fn run(dir: &Path, out: &mut Output) -> Result<bool> {
    require_log(dir)?;
    let (found, damage) = entries(dir, |_, record| !record.rules.is_empty())?;
    let (waived, refused) = Tally::observed_and_refused(found.iter().map(|entry| &entry.record));
    if out.json {
        out.document(&json!({ "observed": waived.to_json(), "refused": refused.to_json() }))?;
    } else {
        for (heading, tally) in
            [("Let through by observe mode", waived), ("Refused or held", refused)]
        {
            out.line(format_args!("{heading}:{}", if tally.is_empty() { " none" } else { "" }))?;
            tally.lines().try_for_each(|line| out.line(line))?;
        }
    }
    Ok(damage.check().map(|()| true)?)
}
