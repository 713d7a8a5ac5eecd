//! A steward's review of one export, the decision, and the release. Each step is in the audit log
//! before it takes effect.

use std::fs::File;
use std::io::{self, Write};

use indicatif::ProgressBar;
use sguard_access::grants;
use sguard_access::people::People;
use sguard_audit::admin;
use sguard_audit::event::{Export as Step, ExportSummary};
use sguard_types::Waivable;
use sguard_types::text::counted;

use super::queue::Queue;
use super::release::Examined;
use super::{Export, State};
use crate::error::ensure;
use crate::scan::Scanner;
use crate::{Error, FilePath, OpenStore, Result};

/// One export, which no other command can work on meanwhile.
pub struct Review<'q> {
    queue: &'q Queue<'q>,
    store: OpenStore<'q>,
    pub export: Export,
    _lock: File,
}

/// What a scan of an export's files has shown.
#[derive(Default)]
pub struct Inspection<'e> {
    /// Each file, and in the same order each path with its identifiers masked.
    pub files: Vec<Examined<'e>>,
    pub masked_paths: Vec<FilePath>,
    /// What a steward has to accept explicitly.
    pub concerns: Vec<String>,
    is_entitled: bool,
}

impl<'q> Review<'q> {
    pub fn open(queue: &'q Queue, id: &str) -> Result<Self> {
        let store = queue.store_of(id)?;
        let (export, _lock) = Export::open(&store, id)?;
        Ok(Self { queue, store, export, _lock })
    }

    /// Empty for a closed export, whose files may have changed since.
    pub fn show(&self) -> Result<Inspection<'_>> {
        if !self.export.state.is_open() {
            return Ok(Inspection::default());
        }
        let mut inspection = self.inspect()?;
        inspection.concerns.extend(self.check_destination().err().map(|it| it.to_string()));
        Ok(inspection)
    }

    /// Writes one file's content to `to`, exactly as it would be released.
    pub fn view(&self, path: &FilePath, to: &mut impl Write) -> Result<()> {
        let Export { id, request, .. } = &self.export;
        self.record_if_refused(self.may_approve())?;
        let at = request.files.iter().position(|it| it.path == *path);
        let at = at.ok_or(Error::NoSuchFile(path.clone()))?;
        self.record(&self.export, Step::View, format!("viewed file {} of export {id}", at + 1))?;
        Ok(self.export.view(&self.store, &request.files[at], to)?)
    }

    /// Concerns refuse the approval unless `accept` gives a reason. `on_concerns` is then called.
    pub fn approve(
        &self,
        accept: Option<String>,
        and_release: bool,
        on_concerns: impl FnOnce(&Inspection) -> io::Result<()>,
    ) -> Result<Export> {
        self.record_if_refused(self.may_approve())?;
        self.record_if_unusable(self.check_destination())?;
        let inspection = self.inspect()?;
        let concerns = inspection.concerns.join("; ");
        let despite = match &accept {
            _ if concerns.is_empty() => ". Its scan is clean".into(),
            Some(why) => format!(", though {concerns}. Reason: {why}"),
            None => {
                on_concerns(&inspection)?;
                return self.record_if_refused(Err(Error::Concerns(concerns)));
            }
        };
        let mut export = self.export.clone();
        export.decide(State::Approved, &self.queue.steward.caller.person, accept);
        export.despite_no_access = !inspection.is_entitled;
        let message = format!("approved {}, for {}{despite}", export.title(), export.asked_by);
        self.record(&export, Step::Approve, message)?;
        export.save(&self.store)?;
        if and_release { self.finish(export, Some(&inspection.files)) } else { Ok(export) }
    }

    /// Releases an export that was approved earlier.
    pub fn release(&self) -> Result<Export> {
        let export = self.export.clone();
        if export.state == State::Released {
            return Ok(export);
        }
        let wrong_state = Error::WrongState(export.state.name(), State::Approved.name());
        self.record_if_refused(ensure(export.state == State::Approved, wrong_state))?;
        let may_have_it = export.despite_no_access || self.is_entitled()?;
        self.record_if_refused(ensure(
            may_have_it,
            Error::NoLongerEntitled(export.asked_by.clone()),
        ))?;
        self.finish(export, None)
    }

    pub fn reject(&self, reason: String) -> Result<Export> {
        let mut export = self.export.clone();
        ensure(
            export.state.is_open(),
            Error::AlreadyClosed(export.id.clone(), export.state.name()),
        )?;
        let mut left = "";
        if export.state == State::Approved && export.has_copied_anything() {
            self.queue.feedback.warn(&format!("what was copied stays in {}", export.request.to));
            left = ", though some or all of it has left already";
        }
        let (title, user) = (export.title(), &export.asked_by);
        let message = format!("rejected {title}, for {user}{left}. Reason: {reason}");
        export.decide(State::Rejected, &self.queue.steward.caller.person, Some(reason));
        self.record(&export, Step::Reject, message)?;
        export.save(&self.store)?;
        Ok(export)
    }

    /// An export that is approved and not yet released can be approved again.
    fn may_approve(&self) -> Result<()> {
        let (steward, Export { state, asked_by, .. }) = (&self.queue.steward, &self.export);
        ensure(state.is_open(), Error::WrongState(state.name(), State::Waiting.name()))?;
        steward.may_decide(&self.store)?;
        ensure(!steward.caller.is(asked_by), Error::OwnExport)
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

    fn inspect(&self) -> Result<Inspection<'_>> {
        let mut scanner = Scanner::new(&self.queue.steward.policy.patterns)?;
        let files = self.export.examine(&self.store, Some(&mut scanner), &self.bar("scanning"));
        let (files, is_entitled) = (self.record_if_unusable(files)?, self.is_entitled()?);
        let scans = || files.iter().map(|it| &it.scanned);
        let found = scans().filter(|it| !it.findings.is_empty()).count();
        let unseen =
            scans().filter(|it| it.not_understood.is_some() || it.unread.is_some()).count();
        let concerns = [
            (found > 0).then(|| {
                format!("the scan found likely identifiers in {}", counted(found, "file"))
            }),
            (unseen > 0)
                .then(|| format!("the scan could not see into {}", counted(unseen, "file"))),
            (!is_entitled).then(|| format!("{} may not use the store today", self.export.asked_by)),
        ];
        let masked_paths = files.iter().map(|it| scanner.masked(&it.entry.path)).collect();
        let concerns = concerns.into_iter().flatten().collect();
        Ok(Inspection { files, masked_paths, concerns, is_entitled })
    }

    /// Copies the files out, and marks the export as released.
    fn finish(&self, mut export: Export, examined: Option<&[Examined]>) -> Result<Export> {
        self.copy_out(&export, examined).map_err(|cause| Error::StillApproved(cause.into()))?;
        export.state = State::Released;
        let approver = export.decided_by.as_ref().map(ToString::to_string).unwrap_or_default();
        let (title, user) = (export.title(), &export.asked_by);
        let message = format!("released {title}, asked for by {user} and approved by {approver}");
        self.record(&export, Step::Release, message)?;
        export.save(&self.store)?;
        Ok(export)
    }

    fn copy_out(&self, export: &Export, examined: Option<&[Examined]>) -> Result<()> {
        self.record_if_unusable(self.check_destination())?;
        if self.record_if_unusable(export.is_copied(&self.bar("checking")))? {
            return Ok(());
        }
        let files = match examined {
            Some(files) => files,
            None => &self.record_if_unusable(export.examine(
                &self.store,
                None,
                &self.bar("checking"),
            ))?,
        };
        self.record(export, Step::Begin, format!("began to release export {}", export.id))?;
        self.record_if_unusable(export.release(&self.store, files, &self.bar("releasing")))
    }

    fn check_destination(&self) -> Result<()> {
        self.export.check_destination(&self.queue.steward.policy)
    }

    fn bar(&self, activity: &str) -> ProgressBar {
        self.queue.feedback.bytes_bar(activity, &|| self.export.bytes())
    }

    fn record(
        &self,
        export: &Export,
        step: fn(ExportSummary) -> Step,
        message: String,
    ) -> io::Result<()> {
        admin::keep(self.queue.new_record(export, step, message)?)
    }

    fn record_if_refused<T>(&self, verdict: Result<T>) -> Result<T> {
        let id = &self.export.id;
        let verdict = self.queue.steward.record_if_refused(self.store.name, Some(id), verdict);
        verdict.map_err(|cause| Error::ExportRefused(id.clone(), cause.into()))
    }

    /// For an error that can name a file. The caller gets it, and the audit log a general cause.
    fn record_if_unusable<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        result.map_err(|cause| {
            let _ = self.record_if_refused::<()>(Err(Error::UnusableFile));
            Error::ExportRefused(self.export.id.clone(), Box::new(cause.into()))
        })
    }
}
