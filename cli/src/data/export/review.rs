//! A steward's look at one export, the decision, and the release.

use std::io;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::ProgressBar;
use serde_json::json;
use sguard_access::grants;
use sguard_access::people::People;
use sguard_audit::Outcome;
use sguard_data::export::{Examined, Export, State};
use sguard_data::scan::Scanner;
use sguard_data::{Name, Place};
use sguard_types::Waivable;
use sguard_types::text::printable;

use super::tray::{describe, details, take_in};
use crate::Output;
use crate::data::display::{bytes_bar, scan_lines};
use crate::data::steward::{Steward, merged};

pub struct Review<'s> {
    steward: &'s Steward<'s>,
    place: Place<'s>,
    export: Export,
    _lock: std::fs::File,
}

impl<'s> Review<'s> {
    pub fn open(steward: &'s Steward, id: &str) -> Result<Self> {
        if Export::store_of(&steward.policy, id).is_none() {
            take_in(steward, |_| Ok(()))?;
        }
        let store = Export::store_of(&steward.policy, id);
        let place = steward.place(store.with_context(|| {
            format!("there is no export {id}; see `sguard data export list`")
        })?)?;
        let (export, _lock) = Export::open(&place, id)?;
        Ok(Self { steward, place, export, _lock })
    }

    fn record(&self, export: &Export, event: &str, message: String) -> io::Result<()> {
        self.steward.record(
            self.place.name,
            Outcome::Success,
            message,
            details(self.steward, export, event)?,
        )
    }

    fn judged<T>(&self, verdict: Result<T>) -> Result<T> {
        let id = &self.export.id;
        self.steward
            .judged(self.place.name, Some(id), verdict)
            .with_context(|| format!("export {id} is refused"))
    }

    /// The log gets no file's name.
    fn on_files<T>(&self, result: io::Result<T>) -> Result<T> {
        result.or_else(|error| {
            let cause = anyhow!("a file is not as it was asked for, or cannot be read or written");
            self.judged(Err(cause)).map_err(|refusal| anyhow!("{refusal}: {error}"))
        })
    }

    fn require(&self, state: State) -> Result<()> {
        let is = self.export.state;
        ensure!(is == state, "it is {}, and not {}", is.name(), state.name());
        Ok(())
    }

    /// One that is approved and has not left can be approved again.
    fn require_open(&self) -> Result<()> {
        if self.export.state.is_open() { Ok(()) } else { self.require(State::Waiting) }
    }

    fn check_destination(&self) -> io::Result<()> {
        self.export.check_destination(&self.steward.policy)
    }

    fn bar(&self, work: &'static str) -> ProgressBar {
        bytes_bar(work, || self.export.bytes())
    }

    /// Also gives the lines that tell of what was found.
    fn scan(&self) -> Result<(Vec<Examined<'_>>, Vec<String>)> {
        let mut scanner = Scanner::new(&self.steward.policy.patterns)?;
        let files = self.export.examine(&self.place, Some(&mut scanner), &self.bar("scanning"));
        let files = self.on_files(files)?;
        let unclean = files.iter().filter(|it| !it.scanned.is_clean());
        let lines = unclean.map(|it| scan_lines(&scanner.masked(&it.entry.path), &it.scanned));
        let lines = lines.collect();
        Ok((files, lines))
    }

    /// What a steward has to accept in so many words.
    fn concerns(&self, files: &[Examined], is_entitled: bool) -> Vec<String> {
        let count = |has: fn(&Examined) -> bool| files.iter().filter(|it| has(it)).count();
        let found = count(|it| !it.scanned.findings.is_empty());
        let unseen = count(|it| it.scanned.not_understood.is_some() || it.scanned.unread.is_some());
        let concerns = [
            (found > 0).then(|| format!("{found} file(s) have likely identifiers")),
            (unseen > 0).then(|| format!("the scan could not see into {unseen} file(s)")),
            (!is_entitled).then(|| format!("{} may not use the store today", self.export.asked_by)),
        ];
        concerns.into_iter().flatten().collect()
    }

    fn is_entitled(&self) -> Result<bool> {
        let (policy, store, uid) =
            (&self.steward.policy, self.place.store, self.export.asked_by.uid);
        let mut people = People::new(policy)?;
        let user = people.with_uid(uid)?;
        let has_class = policy.classes.get(&store.class).is_some_and(|it| it.admits(user.into()))
            || grants::active_permit_here(uid, &store.class, Waivable::Members).is_some();
        Ok(has_class
            && store.members.groups.as_ref().is_none_or(|groups| !groups.is_disjoint(&user.groups)))
    }

    pub fn show(&self, out: &mut Output) -> Result<bool> {
        let export = &self.export;
        // The store may since have moved on from one that is closed.
        let (files, found) = if export.state.is_open() { self.scan()? } else { Default::default() };
        let mut concerns = Vec::new();
        if export.state.is_open() {
            concerns = self.concerns(&files, self.is_entitled()?);
            concerns.extend(self.check_destination().err().map(|cause| cause.to_string()));
        }
        if out.json {
            let scans = Vec::from_iter(files.iter().map(|it| merged(json!(it.entry), &it.scanned)));
            let shown = merged(json!(export), &json!({ "concerns": concerns }));
            out.document(&if scans.is_empty() {
                shown
            } else {
                merged(shown, &json!({ "files": scans }))
            })?;
            return Ok(concerns.is_empty());
        }
        out.line(format_args!("{}, is {}", describe(export), export.state.name()))?;
        out.line(format_args!("  by  {}\n  to  {}", export.asked_by, export.destination()))?;
        out.line(format_args!("  for {}", printable(&export.request.reason, 500)))?;
        for file in &export.request.files {
            out.line(format_args!("{:.16} {:>12} {}", file.sha256, file.bytes, file.path))?;
        }
        found.iter().try_for_each(|it| out.line(it))?;
        concerns.iter().try_for_each(|it| out.line(format_args!("sguard: {it}")))?;
        Ok(concerns.is_empty())
    }

    pub fn view(&self, path: &Name, out: &mut Output) -> Result<bool> {
        let export = &self.export;
        self.judged(self.require_open().and_then(|()| self.may_approve()))?;
        let at = export.request.files.iter().position(|it| it.path == *path);
        let at = at.with_context(|| {
            format!("the export has no file {path}; give its path as `show` lists it")
        })?;
        self.record(export, "view", format!("looks at file {} of export {}", at + 1, export.id))?;
        export.view(&self.place, &export.request.files[at], &mut out.to)?;
        Ok(true)
    }

    fn may_approve(&self) -> Result<()> {
        self.steward.may_decide(&self.place)?;
        ensure!(
            !self.steward.caller.is(&self.export.asked_by),
            "you asked for it, so another steward has to decide"
        );
        Ok(())
    }

    pub fn approve(
        &self,
        accept: Option<String>,
        no_release: bool,
        out: &mut Output,
    ) -> Result<bool> {
        self.judged(self.require_open().and_then(|()| self.may_approve()))?;
        self.on_files(self.check_destination())?;
        let (files, found) = self.scan()?;
        let is_entitled = self.is_entitled()?;
        let concerns = self.concerns(&files, is_entitled).join("; ");
        let despite = match &accept {
            _ if concerns.is_empty() => ". Its scan is clean".into(),
            Some(why) => format!(", though {concerns}. Reason: {why}"),
            None => {
                if !out.json {
                    found.iter().try_for_each(|it| out.line(it))?;
                }
                return self.judged(Err(anyhow!(
                    "{concerns}. Reject it, or say with --accept why it may leave"
                )));
            }
        };
        let mut export = self.export.clone();
        export.decide(State::Approved, &self.steward.caller.person, accept);
        export.despite_no_access = !is_entitled;
        self.record(
            &export,
            "approve",
            format!("approves {}, for {}{despite}", describe(&export), export.asked_by),
        )?;
        export.save(&self.place)?;
        if no_release { tell(&export, out) } else { self.release(export, Some(&files), out) }
    }

    pub fn release_approved(&self, out: &mut Output) -> Result<bool> {
        if self.export.state == State::Released {
            return tell(&self.export, out);
        }
        self.judged(self.require(State::Approved))?;
        if !(self.export.despite_no_access || self.is_entitled()?) {
            let user = &self.export.asked_by;
            let cause =
                anyhow!("{user} may no longer use the store; approve it again, or reject it");
            return self.judged(Err(cause));
        }
        self.release(self.export.clone(), None, out)
    }

    fn copy_out(&self, export: &Export, examined: Option<&[Examined]>) -> Result<()> {
        self.on_files(self.check_destination())?;
        if !self.on_files(export.has_arrived(&self.bar("checking")))? {
            let examine =
                || self.on_files(export.examine(&self.place, None, &self.bar("checking")));
            let anew = examined.is_none().then(examine).transpose()?;
            let files = examined.or(anew.as_deref()).unwrap_or_default();
            self.record(export, "begin", format!("begins to release export {}", export.id))?;
            self.on_files(export.release(&self.place, files, &self.bar("releasing")))?;
        }
        Ok(())
    }

    fn release(
        &self,
        mut export: Export,
        examined: Option<&[Examined]>,
        out: &mut Output,
    ) -> Result<bool> {
        self.copy_out(&export, examined).map_err(|cause| {
            anyhow!("{cause:#}. It stays approved: mend that and release it, or reject it")
        })?;
        export.state = State::Released;
        let approver = export.decided_by.as_ref().map(ToString::to_string).unwrap_or_default();
        let message = format!(
            "has released {}, asked for by {} and approved by {approver}",
            describe(&export),
            export.asked_by
        );
        self.record(&export, "release", message)?;
        export.save(&self.place)?;
        tell(&export, out)
    }

    pub fn reject(&self, reason: String, out: &mut Output) -> Result<bool> {
        let mut export = self.export.clone();
        if !export.state.is_open() {
            bail!("export {} is {} already", export.id, export.state.name());
        }
        let mut left = "";
        if export.state == State::Approved && export.has_traces() {
            eprintln!("sguard: warning: what was copied stays in {}", export.request.to);
            left = ", though some or all of it has left already";
        }
        let message = format!(
            "rejects {}, for {}{left}. Reason: {reason}",
            describe(&export),
            export.asked_by
        );
        export.decide(State::Rejected, &self.steward.caller.person, Some(reason));
        self.record(&export, "reject", message)?;
        export.save(&self.place)?;
        tell(&export, out)
    }
}

fn tell(export: &Export, out: &mut Output) -> Result<bool> {
    let to = if export.state == State::Released {
        format!(", to {}", export.destination())
    } else {
        String::new()
    };
    match out.json {
        true => {
            out.document(&merged(json!(export), &json!({ "destination": export.destination() })))?
        }
        false => {
            out.line(format_args!("sguard: export {} is {}{to}", export.id, export.state.name()))?
        }
    }
    Ok(true)
}
