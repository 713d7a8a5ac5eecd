//! The exports that wait for a steward: copies new requests out of the stores, and records steps.

use std::cmp::Reverse;
use std::io;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use sguard_access::caller::Caller;
use sguard_audit::event::{self, ExportSummary};
use sguard_audit::{Event, admin};
use sguard_policy::Store;
use sguard_state::files::open_or_create;
use sguard_sys::users::Person;
use sguard_types::text::printable;

use super::request::{BY_ROOT, check_waiting, make_request_dir};
use super::{EXPORT, Export, Request, State};
use crate::records::StoreRecords;
use crate::steward::Steward;
use crate::{FilePath, OpenStore, Sha256, store};

/// An approval records the checksums of this many of the largest files, so that
/// `sguard data lineage --sha256` finds the export of a model.
const MAX_CHECKSUMS: usize = 100;
/// A user can fill a store with invalid requests.
const MAX_WARNINGS: usize = 20;

type ToEvent = fn(ExportSummary) -> event::Export;

/// The exports of the stores that the caller may open.
pub struct Queue<'c> {
    pub(super) steward: Steward<'c>,
    pub(super) warn: fn(&str),
}

impl<'c> Queue<'c> {
    pub fn open(caller: &'c Caller, warn: fn(&str)) -> Result<Self> {
        let refusal = |subject| Event::Export(event::Export::Refuse { subject });
        Ok(Self { steward: Steward::new(caller, refusal)?, warn })
    }

    /// Calls `visit` for each export. One export at a time is in memory, as each can be large.
    pub fn for_each(&self, mut visit: impl FnMut(Export)) -> Result<()> {
        self.import_all(|store| Export::all(store)?.try_for_each(|export| export.map(&mut visit)))
    }

    /// Opens the store that has the export `id`.
    pub(super) fn store_of(&self, id: &str) -> Result<OpenStore<'_>> {
        let find = || StoreRecords::store_with(&self.steward.policy, id, EXPORT);
        if find().is_none() {
            self.import_all(|_| Ok(()))?;
        }
        let unknown = || format!("there is no export {id}; see `sguard data export list`");
        self.steward.open_store(find().with_context(unknown)?)
    }

    /// Imports the new requests of each of the caller's stores on this host, and then visits it.
    fn import_all(&self, mut visit: impl FnMut(&OpenStore) -> io::Result<()>) -> Result<()> {
        for (name, _) in self.steward.own_stores() {
            let store = OpenStore::open(&self.steward.policy, name);
            match store.and_then(|store| self.import(&store).map(|()| store)) {
                Ok(store) => visit(&store)?,
                Err(error) => (self.warn)(&format!("{error:#}")),
            }
        }
        Ok(())
    }

    /// Saves root's copy of each new request, once the request is in the audit log.
    fn import(&self, store: &OpenStore) -> Result<()> {
        // Researchers may be unable to write in the store's top folder.
        let top = store.tree.folder(&FilePath::default());
        let _ = top.and_then(|top| make_request_dir(&top.with_owners_rights()));
        let is_new = |(id, _): &(String, u32)| !store.records.file(id, EXPORT).exists();
        let ids = Vec::from_iter(Request::ids(&store.tree)?.into_iter().filter(is_new));
        if ids.is_empty() {
            return Ok(());
        }
        // Hosts that share `[data] path` can run different releases, so the lock keeps its name.
        let lock = open_or_create(&store.records.file("tray", "lock"))?;
        lock.lock()?;
        let (mut waiting, mut invalid) = (Vec::new(), Vec::new());
        for export in Export::all(store)? {
            let Export { state, asked_by, .. } = export?;
            waiting.extend((state == State::Waiting).then_some(asked_by.uid));
        }
        // Another command may have imported some while this one waited for the lock.
        for (id, _) in ids.into_iter().filter(is_new) {
            match self.read_request(store, &id, &waiting) {
                Ok(None) => {}
                Err(cause) => invalid.push(format!("request {id} is passed over: {cause:#}")),
                Ok(Some(export)) => {
                    let message = format!("requested {}", export.title());
                    self.record(&export, event::Export::Ask, &message)?;
                    export.save(store)?;
                    waiting.push(export.asked_by.uid);
                }
            }
        }
        invalid.iter().take(MAX_WARNINGS).for_each(|text| (self.warn)(text));
        Ok(())
    }

    /// `waiting` has the requester's user id for each export that waits in the store.
    fn read_request(&self, store: &OpenStore, id: &str, waiting: &[u32]) -> Result<Option<Export>> {
        let Some((request, uid)) = Request::read(&store.tree, id)? else { return Ok(None) };
        let other = StoreRecords::store_with(&self.steward.policy, id, EXPORT);
        ensure!(other.is_none(), "its id is taken; request the export again");
        ensure!(uid != 0, BY_ROOT);
        check_waiting(uid, waiting.iter().filter(|&&it| it == uid).count())?;
        Ok(Some(Export {
            id: id.into(),
            store: store.name.into(),
            asked_by: Person::with_uid(uid),
            seen_at: Timestamp::now(),
            request,
            state: State::Waiting,
            decided_by: None,
            decided_at: None,
            note: None,
            despite_no_access: false,
        }))
    }

    /// Records one `step` of an export. The record holds no path, and not the researcher's reason.
    pub(super) fn record(&self, export: &Export, step: ToEvent, message: &str) -> Result<()> {
        let Request { files, to, .. } = &export.request;
        let stores = store::locate(store::all(&self.steward.policy), Store::location)?;
        let approver = export.decided_by.as_ref().filter(|_| export.state != State::Rejected);
        let mut event = step(ExportSummary {
            subject: export.id.clone(),
            asked_by: export.asked_by.name.clone(),
            approved_by: approver.map(Person::to_string),
            as_of: export.seen_at,
            files: files.len(),
            bytes: export.bytes(),
            list_sha256: Sha256::of(&serde_json::to_vec(files)?).to_string(),
            to_store: store::containing(&stores, to).map(|it| printable(it.name, 200)),
            checksums: Vec::new(),
        });
        if let event::Export::Approve(summary) = &mut event {
            let mut largest = Vec::from_iter(files);
            largest.sort_by_key(|file| Reverse(file.bytes));
            largest.truncate(MAX_CHECKSUMS);
            summary.checksums = largest.iter().map(|it| it.sha256.to_string()).collect();
        }
        let is_request = matches!(event, event::Export::Ask(_));
        let mut record = self.steward.draft(&export.store, Event::Export(event), true, message)?;
        if is_request {
            let Person { uid, name } = &export.asked_by;
            (record.uid, record.user) = (Some(uid.to_string()), Some(name.clone()));
        }
        Ok(admin::keep(record)?)
    }
}
