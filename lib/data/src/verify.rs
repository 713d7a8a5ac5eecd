//! Checks a store against its manifests.

use std::io;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use sguard_access::caller::Caller;
use sguard_audit::Event;
use sguard_audit::event::{Verify, VerifyTotals};
use sguard_state::paths::HOMES;
use sguard_types::text::{counted, quoted};

use crate::checksum::HashingReader;
use crate::export::REQUEST_DIR;
use crate::feedback::bytes_bar;
use crate::manifest::{Expected, Head};
use crate::steward::Steward;
use crate::{FilePath, OpenStore, Summary};

#[derive(PartialEq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Fault {
    Changed,
    Missing,
    Unreadable {
        cause: String,
    },
    /// The file is in no manifest, like any result of a job.
    Unlisted,
}

/// Checks the files of one manifest, or of all. With `strict`, an unlisted file is a fault too.
pub fn run(
    caller: &Caller,
    store: &str,
    manifest: Option<String>,
    strict: bool,
    mut report: impl FnMut(&FilePath, Fault) -> io::Result<()>,
) -> Result<Summary<(Vec<Head>, VerifyTotals)>> {
    let steward = Steward::new(caller, |subject| Event::Verify(Verify::Refuse { subject }))?;
    let store = steward.open_store(store)?;
    let expected = Expected::read(&store, manifest.as_deref())?;
    let (name, dir) = (quoted(store.name), steward.policy.data.path.display());
    if expected.manifests.is_empty() {
        let remedy = "`sguard data ingest` makes one";
        bail!("store {name} has no such manifest in {dir} on this host; {remedy}");
    }
    let progress = bytes_bar("checking", || expected.files.values().map(|it| it.0).sum());
    let totals = compare(&store, &expected, &progress, |path, fault| {
        if strict || fault != Fault::Unlisted { report(path, fault) } else { Ok(()) }
    })?;
    let VerifyTotals { intact, changed, missing, unreadable, unlisted } = totals;
    let is_success = changed + missing + unreadable == 0 && !(strict && unlisted > 0);
    let message = format!(
        "store {name} {} its {}: {intact} intact, {changed} changed, {missing} missing, \
         {unreadable} not read; {unlisted} in no manifest",
        if is_success { "matches" } else { "does NOT match" },
        counted(expected.manifests.len(), "manifest"),
    );
    let event = Event::Verify(Verify::End { subject: manifest, totals: totals.clone() });
    steward.note(store.name, event, is_success, &message)?;
    Ok(Summary { message, is_success, details: (expected.manifests, totals) })
}

/// Calls `report` for each path that differs from what is expected.
pub fn compare(
    store: &OpenStore,
    expected: &Expected,
    progress: &ProgressBar,
    mut report: impl FnMut(&FilePath, Fault) -> io::Result<()>,
) -> io::Result<VerifyTotals> {
    let mut totals = VerifyTotals::default();
    let mut found = |path: &FilePath, fault| {
        *match fault {
            None => &mut totals.intact,
            Some(Fault::Changed) => &mut totals.changed,
            Some(Fault::Missing) => &mut totals.missing,
            Some(Fault::Unreadable { .. }) => &mut totals.unreadable,
            Some(Fault::Unlisted) => &mut totals.unlisted,
        } += 1;
        fault.map_or(Ok(()), |fault| report(path, fault))
    };
    let unreadable = |error: io::Error| Fault::Unreadable { cause: error.to_string() };
    for (path, &(bytes, sha256)) in &expected.files {
        let is_intact = store.tree.file(path).and_then(|(file, stat)| {
            let sum = || HashingReader::new(progress.wrap_read(file)).finish(path);
            Ok(stat.bytes == bytes && sum()?.0.sha256 == sha256)
        });
        let fault = match is_intact {
            Ok(is_intact) => (!is_intact).then_some(Fault::Changed),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(Fault::Missing),
            Err(error) => Some(unreadable(error)),
        };
        found(path, fault)?;
    }
    let everything = store.tree.walk(&FilePath::default());
    for (path, stat) in everything.take_while(|_| expected.is_whole_store) {
        match stat {
            _ if path.starts_with(REQUEST_DIR) || expected.files.contains_key(&path) => {}
            _ if path.starts_with(HOMES) => {}
            Ok(stat) if stat.kind.is_dir() => {}
            Ok(_) => found(&path, Some(Fault::Unlisted))?,
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
            Err(error) => found(&path, Some(unreadable(error)))?,
        }
    }
    Ok(totals)
}
