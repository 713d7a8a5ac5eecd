//! A steward's review of one export, the decision, and the release. Each step is in the audit log
//! before it takes effect.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};

use anyhow::{Context, Error, Result, anyhow, ensure};
use indicatif::ProgressBar;
use sguard_access::grants;
use sguard_access::people::People;
use sguard_audit::event::Export as Step;
use sguard_types::Waivable;
use sguard_types::text::counted;

use super::{EXPORT, Examined, Export, Queue, Request, State};
use crate::feedback::bytes_bar;
use crate::scan::Scanner;
use crate::{FilePath, OpenStore};

/// One export, which no other command can work on meanwhile.
pub struct Review<'q> {
    queue: &'q Queue<'q>,
    store: OpenStore<'q>,
    pub export: Export,
    _lock: File,
}

#[derive(Default)]
pub struct Inspection {
    /// Each file, and in the same order each path with its identifiers masked.
    pub files: Vec<Examined>,
    pub masked_paths: Vec<FilePath>,
    /// What a steward has to accept explicitly.
    pub concerns: Vec<String>,
    is_entitled: bool,
}

impl<'q> Review<'q> {
    pub fn open(queue: &'q Queue, id: &str) -> Result<Self> {
        let store = queue.store_of(id)?;
        let _lock = store.records.try_lock(id, &format!("export {id}"))?;
        let export = Export::read(&store.records.file(id, EXPORT))?;
        Ok(Self { queue, store, export, _lock })
    }

    /// Empty for a closed export, whose files may have changed since.
    pub fn show(&self) -> Result<Inspection> {
        if !self.export.state.is_open() {
            return Ok(Inspection::default());
        }
        let mut inspection = self.inspect()?;
        inspection.concerns.extend(self.check_destination().err().map(|it| format!("{it:#}")));
        Ok(inspection)
    }

    /// Writes one file's content to `to`, exactly as it would be released.
    pub fn view(&self, path: &FilePath, to: &mut impl Write) -> Result<()> {
        let Export { id, request, .. } = &self.export;
        self.may_approve().map_err(|cause| self.refuse(cause))?;
        let unknown = || format!("the export has no file {path}; give the path as `show` lists it");
        let at = request.files.iter().position(|it| it.path == *path).with_context(unknown)?;
        let message = format!("viewed file {} of export {id}", at + 1);
        self.queue.record(&self.export, Step::View, &message)?;
        let (tree, hidden) = (self.export.as_researcher(&self.store)?, ProgressBar::hidden());
        let file = Examined::of(&tree, &request.files[at], None, &hidden);
        file.context(format!("cannot show {}", request.files[at].path))?.copy_to(&tree, to, &hidden)
    }

    /// Concerns refuse the approval unless `accept` gives a reason. `on_concerns` is then called.
    pub fn approve(
        mut self,
        accept: Option<String>,
        and_release: bool,
        on_concerns: impl FnOnce(&Inspection) -> io::Result<()>,
    ) -> Result<Export> {
        self.may_approve().map_err(|cause| self.refuse(cause))?;
        self.record_if_unusable(self.check_destination())?;
        let inspection = self.inspect()?;
        let concerns = inspection.concerns.join("; ");
        let despite = match &accept {
            _ if concerns.is_empty() => ". Its scan is clean".into(),
            Some(why) => format!(", though {concerns}. Reason: {why}"),
            None => {
                on_concerns(&inspection)?;
                let remedy = "Reject the export, or approve it with --accept REASON";
                return Err(self.refuse(format!("{concerns}. {remedy}")));
            }
        };
        self.export.decide(State::Approved, &self.queue.steward.caller.person, accept);
        self.export.despite_no_access = !inspection.is_entitled;
        let (title, user) = (self.export.title(), &self.export.asked_by);
        let message = format!("approved {title}, for {user}{despite}");
        self.queue.record(&self.export, Step::Approve, &message)?;
        self.export.save(&self.store)?;
        if and_release { self.finish(Some(inspection.files)) } else { Ok(self.export) }
    }

    /// Releases an export that was approved earlier.
    pub fn release(self) -> Result<Export> {
        let Export { state, asked_by, despite_no_access, .. } = &self.export;
        match state {
            State::Released => Ok(self.export),
            State::Approved if *despite_no_access || self.is_entitled()? => self.finish(None),
            State::Approved => Err(self.refuse(format!(
                "{asked_by} may no longer use the store; approve it again, or reject it"
            ))),
            _ => Err(self.refuse(format!("it is {state}, and not approved"))),
        }
    }

    pub fn reject(mut self, reason: String) -> Result<Export> {
        let Export { id, state, asked_by, request, .. } = &self.export;
        ensure!(state.is_open(), "export {id} is {state} already");
        let mut left = "";
        if *state == State::Approved && self.export.has_copied_anything() {
            (self.queue.warn)(&format!("what was copied stays in {}", request.to));
            left = ", though some or all of it has left already";
        }
        let title = self.export.title();
        let message = format!("rejected {title}, for {asked_by}{left}. Reason: {reason}");
        self.export.decide(State::Rejected, &self.queue.steward.caller.person, Some(reason));
        self.queue.record(&self.export, Step::Reject, &message)?;
        self.export.save(&self.store)?;
        Ok(self.export)
    }

    /// An export that is approved and not yet released can be approved again.
    fn may_approve(&self) -> Result<()> {
        let (steward, Export { state, asked_by, .. }) = (&self.queue.steward, &self.export);
        ensure!(state.is_open(), "it is {state}, and not waiting");
        steward.may_decide(&self.store)?;
        ensure!(!steward.caller.is(asked_by), "you asked for it, so another steward has to decide");
        Ok(())
    }

    /// Whether the researcher may use the store today.
    fn is_entitled(&self) -> Result<bool> {
        let (policy, store) = (&self.queue.steward.policy, self.store.config);
        let (mut people, uid) = (People::new(policy)?, self.export.asked_by.uid);
        let user = people.with_uid(uid)?;
        let has_class = policy.classes.get(&store.class).is_some_and(|it| it.admits(user.into()))
            || grants::active_permit_here(uid, &store.class, Waivable::Members).is_some();
        let groups = store.members.groups.as_ref();
        Ok(has_class && groups.is_none_or(|groups| !groups.is_disjoint(&user.groups)))
    }

    fn inspect(&self) -> Result<Inspection> {
        let mut scanner = Scanner::new(&self.queue.steward.policy.patterns)?;
        let files = self.export.examine(&self.store, Some(&mut scanner), &self.bar("scanning"));
        let (files, is_entitled) = (self.record_if_unusable(files)?, self.is_entitled()?);
        let scans = || files.iter().map(|it| &it.scanned);
        let found = scans().filter(|it| !it.findings.is_empty()).count();
        let unseen =
            scans().filter(|it| it.not_understood.is_some() || it.unread.is_some()).count();
        let mut concerns = Vec::new();
        let counts = [(found, "found likely identifiers in"), (unseen, "could not see into")];
        for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
            concerns.push(format!("the scan {what} {}", counted(count, "file")));
        }
        if !is_entitled {
            concerns.push(format!("{} may not use the store today", self.export.asked_by));
        }
        let masked_paths = files.iter().map(|it| scanner.masked(&it.entry.path)).collect();
        Ok(Inspection { files, masked_paths, concerns, is_entitled })
    }

    /// Copies the files out, and marks the export as released.
    fn finish(mut self, examined: Option<Vec<Examined>>) -> Result<Export> {
        let remedy = "The export is still approved: fix the cause and release it, or reject it";
        self.copy_out(examined).map_err(|cause| anyhow!("{cause:#}. {remedy}"))?;
        self.export.state = State::Released;
        let approver = self.export.decided_by.as_ref().map_or("", |it| &it.name);
        let (title, user) = (self.export.title(), &self.export.asked_by);
        let message = format!("released {title}, asked for by {user} and approved by {approver}");
        self.queue.record(&self.export, Step::Release, &message)?;
        self.export.save(&self.store)?;
        Ok(self.export)
    }

    fn copy_out(&self, examined: Option<Vec<Examined>>) -> Result<()> {
        let Self { export, store, .. } = self;
        self.record_if_unusable(self.check_destination())?;
        if self.record_if_unusable(export.is_copied(&self.bar("checking")))? {
            return Ok(());
        }
        let files = examined.map_or_else(|| export.examine(store, None, &self.bar("checking")), Ok);
        let files = self.record_if_unusable(files)?;
        let message = format!("began to release export {}", export.id);
        self.queue.record(&self.export, Step::Begin, &message)?;
        self.record_if_unusable(export.release(store, &files, &self.bar("releasing")))
    }

    fn check_destination(&self) -> Result<()> {
        let to = &self.export.request.to;
        Request::check_destination(&self.queue.steward.policy, to)?;
        let folder = self.export.open_destination()?.folder(&FilePath::default());
        Ok(folder.and_then(|it| it.check_writable()).map_err(to.failed("write to"))?)
    }

    fn bar(&self, activity: &str) -> ProgressBar {
        bytes_bar(activity, || self.export.bytes())
    }

    fn refuse(&self, cause: impl Display) -> Error {
        let id = &self.export.id;
        let error = self.queue.steward.refuse(self.store.name, Some(id), cause);
        error.context(format!("export {id} is refused"))
    }

    /// For an error that can name a file. The caller gets it, and the audit log a general cause.
    fn record_if_unusable<T>(&self, result: Result<T>) -> Result<T> {
        let id = &self.export.id;
        if result.is_err() {
            let cause = "a file has changed since the request, or cannot be read or written";
            // The step fails even without the record, and its own error says more.
            let _ = self.queue.steward.record_refusal(self.store.name, Some(id), cause);
        }
        result.with_context(|| format!("export {id} is refused"))
    }
}
