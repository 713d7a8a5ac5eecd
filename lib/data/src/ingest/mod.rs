//! Decides what a steward may copy into a store, and records the ingest.

mod copy;

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sguard_access::caller::Caller;
use sguard_audit::event::{self, IngestSource, IngestTotals};
use sguard_audit::{Event, Outcome};
use sguard_policy::Store;
use sguard_types::text::printable;

pub use self::copy::Ingest;
use crate::error::ensure;
use crate::manifest::Head;
use crate::steward::{MAX_RECORDED_STORES, Steward};
use crate::store::{self, Located};
use crate::{Error, Feedback, FilePath, Input, OpenStore, Result, Summary, files_and_size, id};

pub struct Options {
    pub sources: Vec<PathBuf>,
    pub store: String,
    /// A folder in the store. Empty for the store's top.
    pub into: PathBuf,
    /// Where the data comes from, in the steward's words.
    pub origin: String,
}

/// Calls `report` for each path that is skipped.
pub fn run(
    caller: &Caller,
    feedback: &dyn Feedback,
    Options { sources, store, into, origin }: Options,
    report: impl FnMut(FilePath, io::Error),
) -> Result<Summary<(Head, IngestTotals)>> {
    let steward = Steward::new(caller, |subject| Event::Ingest(event::Ingest::Refuse { subject }))?;
    let store = steward.open_store(&store)?;
    let into = into.strip_prefix(&store.config.path).or(into.strip_prefix(".")).unwrap_or(&into);
    let (inputs, from_stores) = open_sources(&steward, &store, &sources, into)?;
    let ingest = Ingest::prepare(&store, &inputs, &FilePath::of(into))?;

    let head = Head {
        id: id::random()?,
        store: store.name.into(),
        origin,
        sources: inputs.iter().map(Input::real).collect(),
        by: caller.person.clone(),
        at: Timestamp::now(),
    };
    let Head { id, origin, .. } = &head;
    let source = IngestSource { subject: id.clone(), origin: origin.clone(), from_stores };
    let record =
        |step, outcome, message| steward.record(store.name, Event::Ingest(step), outcome, message);
    let message = format!("ingest {id} begins, from: {origin}");
    record(event::Ingest::Begin(source.clone()), Outcome::Success, message)?;

    let progress = feedback.bytes_bar("copying", &|| Input::total_bytes(&inputs));
    let copied = ingest.run(&head, &progress, report);
    let end = event::Ingest::End { source, totals: copied.as_ref().ok().cloned() };
    let totals = match copied {
        Ok(totals) => totals,
        Err(cause) => {
            let _ = record(end, Outcome::Failure, format!("ingest {id} was cut short"));
            return Err(Error::IngestCutShort(cause));
        }
    };
    let IngestTotals { copied, already_there, left_out, bytes, .. } = totals;
    let message = format!(
        "ingest {id} has brought in {}: {copied} copied, {already_there} already present, {left_out} skipped",
        files_and_size(copied + already_there, bytes),
    );
    record(end, Outcome::of(left_out == 0), message.clone())?;
    Ok(Summary { message, is_success: left_out == 0, details: (head, totals) })
}

/// Also returns, for the lineage, the names of the other stores that the sources overlap.
fn open_sources(
    steward: &Steward,
    store: &OpenStore,
    sources: &[PathBuf],
    into: &Path,
) -> Result<(Vec<Input>, Vec<String>)> {
    let is_the_store = |path: PathBuf| path == store.config.path || path == store.config.location();
    // The store as its own source gives its files a manifest. Root reads them, so nothing is copied.
    if let [only] = sources
        && std::path::absolute(only).is_ok_and(is_the_store)
    {
        ensure(into.as_os_str().is_empty(), Error::StoreIntoItself)?;
        let (tree, typed) = (steward.open_store(store.name)?.tree, store.config.path.join("."));
        let input = Input { tree, within: FilePath::default(), typed: FilePath(typed) };
        return Ok((vec![input], Vec::new()));
    }
    let mut stores = store::locate_all(&steward.policy, Store::location);
    let inputs = sources.iter().map(|typed| open_source(steward, store, &stores, typed));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    stores.retain(|Located { name, config, real }| {
        let overlaps = |it: &Input| it.real().starts_with(real) || real.starts_with(&*it.real());
        *name != store.name && !steward.policy.is_secret(config) && inputs.iter().any(overlaps)
    });
    ensure(stores.len() <= MAX_RECORDED_STORES, Error::TooManyStores(MAX_RECORDED_STORES))?;
    Ok((inputs, stores.iter().map(|it| printable(it.name, 200)).collect()))
}

/// Opens a source with the caller's rights. An ingest must not copy out of another sensitive store.
fn open_source(
    steward: &Steward,
    target: &OpenStore,
    stores: &[Located],
    typed: &Path,
) -> Result<Input> {
    let mut input = Input::find(typed, steward.caller.account()?.as_ref())?;
    let is_secret = |store: &&Located| steward.policy.is_secret(store.config);
    let around = store::containing(stores, &input.real()).filter(|it| it.name != target.name);
    if let Some(store) = around.filter(is_secret) {
        return steward.record_if_refused(
            target.name,
            None,
            Err(Error::SensitiveSource(store.name.into())),
        );
    }
    input.tree.exclude(stores.iter().filter(is_secret).map(|it| &it.real));
    Ok(input)
}
