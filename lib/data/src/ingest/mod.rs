//! Decides what a steward may copy into a store, and records the ingest.

mod copy;

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use jiff::Timestamp;
use sguard_access::caller::Caller;
use sguard_audit::Event;
use sguard_audit::event::{self, IngestSource, IngestTotals};
use sguard_types::text::{printable, quoted};

pub use self::copy::Ingest;
use crate::feedback::bytes_bar;
use crate::manifest::Head;
use crate::records::new_id;
use crate::steward::{MAX_RECORDED_STORES, Steward};
use crate::store::{self, Located};
use crate::{FilePath, Input, OpenStore, Summary, files_and_size};

/// `into` is a folder of the store, or empty for its top. Calls `report` for each skipped path.
pub fn run(
    caller: &Caller,
    sources: &[PathBuf],
    store: &str,
    into: &Path,
    origin: &str,
    report: impl FnMut(FilePath, Error),
) -> Result<Summary<(Head, IngestTotals)>> {
    let steward = Steward::new(caller, |subject| Event::Ingest(event::Ingest::Refuse { subject }))?;
    let store = steward.open_store(store)?;
    let into = into.strip_prefix(&store.config.path).or(into.strip_prefix(".")).unwrap_or(into);
    let (inputs, from_stores) = open_sources(&steward, &store, sources, into)?;
    let ingest = Ingest::prepare(&store, &inputs, &FilePath::of(into))?;

    let id = new_id()?;
    let head = Head {
        id: id.clone(),
        store: store.name.into(),
        origin: origin.into(),
        sources: inputs.iter().map(Input::real).collect(),
        by: caller.person.clone(),
        at: Timestamp::now(),
    };
    let source = IngestSource { subject: id.clone(), origin: origin.into(), from_stores };
    let begin = Event::Ingest(event::Ingest::Begin(source.clone()));
    steward.record(store.name, begin, true, &format!("ingest {id} begins, from: {origin}"))?;

    let copied = ingest.run(&head, &bytes_bar("copying", || Input::total_bytes(&inputs)), report);
    let end = Event::Ingest(event::Ingest::End { source, totals: copied.as_ref().ok().cloned() });
    if copied.is_err() {
        let message = format!("ingest {id} was cut short");
        let _ = steward.note(store.name, end.clone(), false, &message);
    }
    let totals = copied.context("the ingest was cut short, and can be run again")?;
    let IngestTotals { copied, already_there, left_out, bytes, .. } = totals;
    let files = files_and_size(copied + already_there, bytes);
    let counts = format!("{copied} copied, {already_there} already present, {left_out} skipped");
    let message = format!("ingest {id} has brought in {files}: {counts}");
    steward.note(store.name, end, left_out == 0, &message)?;
    Ok(Summary { message, is_success: left_out == 0, details: (head, totals) })
}

/// Also returns, for the lineage, the names of the other stores that the sources overlap.
fn open_sources(
    steward: &Steward,
    store: &OpenStore,
    sources: &[PathBuf],
    into: &Path,
) -> Result<(Vec<Input>, Vec<String>)> {
    // The store as its own source gives its files a manifest. Root reads them, so nothing is copied.
    if let [only] = sources
        && store::is_top(store.config, only)
    {
        ensure!(into.as_os_str().is_empty(), "cannot copy the store into itself; leave out --into");
        let (tree, typed) = (steward.open_store(store.name)?.tree, store.config.path.join("."));
        let input = Input { tree, within: FilePath::default(), typed: FilePath(typed) };
        return Ok((vec![input], Vec::new()));
    }
    let inputs =
        sources.iter().map(|typed| open_source(steward, store.name, &store.located, typed));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let mut stores = Vec::from_iter(&store.located);
    stores.retain(|it| it.name != store.name && !steward.policy.is_secret(it.config));
    stores.retain(|it| inputs.iter().any(|input| store::overlap(&input.real(), &it.real)));
    let can_record = stores.len() <= MAX_RECORDED_STORES;
    ensure!(can_record, "the sources span more than {MAX_RECORDED_STORES} stores; name fewer");
    Ok((inputs, stores.iter().map(|it| printable(it.name, 200)).collect()))
}

/// Opens a source with the caller's rights. An ingest must not copy out of another sensitive store.
fn open_source(steward: &Steward, target: &str, stores: &[Located], typed: &Path) -> Result<Input> {
    let mut input = Input::find(typed, steward.caller.account()?.as_ref())?;
    let is_secret = |it: &&Located| steward.policy.is_secret(it.config);
    let hidden = store::hidden(&steward.policy, &input)?;
    let closed = store::containing(&hidden, &input.real());
    let around = closed.or(store::containing(stores, &input.real()));
    if let Some(other) = around.filter(|it| it.name != target).filter(is_secret) {
        let rule = "only `sguard data export` copies files out of that store";
        let cause = format!("a source is in store {}; {rule}", quoted(other.name));
        return Err(steward.refuse(target, None, cause));
    }
    // A closed store's `path` must not pass for an empty folder.
    if let Some(Located { name, config, .. }) = closed {
        let remedy = match config.source {
            Some(_) => "name its `source`",
            None => "work on a host that its file server shows it to",
        };
        bail!("store {} is closed, and looks empty from here; {remedy}", quoted(name));
    }
    input.tree.exclude(stores.iter().filter(is_secret).chain(&hidden).map(|it| &it.real));
    Ok(input)
}
