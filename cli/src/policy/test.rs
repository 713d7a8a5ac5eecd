//! `sguard policy test`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use sguard_policy::parse_cases;
use sguard_policy_file::Loaded;
use sguard_types::text::{counted, quoted};

use super::report;
use crate::Output;

pub fn run(cases: &Path, policy: Option<PathBuf>, out: &mut Output) -> Result<bool> {
    let read = || {
        Ok((Loaded::file(policy)?.policy, parse_cases(&sguard_policy_file::read_source(cases)?)?))
    };
    let (policy, cases) = match read() {
        Ok(both) => both,
        Err(error) => return report(&error, out),
    };
    let now = Timestamp::now();
    let results: Vec<_> =
        cases.iter().map(|case| (&case.name, case.failure(&policy, now))).collect();
    let failed = results.iter().filter(|(_, failure)| failure.is_some()).count();
    let passed = results.len() - failed;
    if out.json {
        let cases = results.iter().map(|(name, failure)| json!({ "name": name, "passed": failure.is_none(), "failure": failure }));
        out.document(&json!({ "passed": passed, "failed": failed, "policy": policy.digest, "cases": Vec::from_iter(cases) }))?;
        return Ok(failed == 0);
    }
    for (name, failure) in &results {
        failure.iter().try_for_each(|failure| {
            out.line(format_args!("FAIL case {}: {failure}", quoted(name)))
        })?;
    }
    out.line(format_args!("sguard: {} passed, {failed} failed", counted(passed, "case")))?;
    Ok(failed == 0)
}
