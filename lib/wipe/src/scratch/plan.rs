//! Picks the scratch method for a job, and the paths of its scratch.

use std::collections::VecDeque;
use std::{io, slice};

use sguard_policy::ScratchSettings;
use sguard_state::files::check_trusted;
use sguard_state::scratch::{Holder, ScratchDir};
use sguard_sys::boot_id;
use sguard_sys::dir_check::nearest_existing;
use sguard_sys::fs::{context, ensure_dir};
use sguard_types::{Run, Scratch, ScratchMethod, Size};

use super::{destroy, methods, with_suffix};
use crate::tree;

#[derive(Clone, Copy)]
pub struct ScratchRequest<'a> {
    pub settings: &'a ScratchSettings,
    pub kind: Scratch,
    pub limit: Option<Size>,
}

/// A method that is worth a try, or why the node plainly lacks it. `None` is plain scratch.
type Probed = io::Result<Option<ScratchMethod>>;

impl<'a> ScratchRequest<'a> {
    /// The methods that would meet the request, best first. It creates nothing.
    pub fn usable_methods(self) -> io::Result<Vec<Probed>> {
        let Self { settings, kind, limit } = self;
        let root = &settings.path;
        let existing = nearest_existing(root);
        if existing == root {
            check_trusted(root, None)?;
        }
        let methods = match kind {
            Scratch::None | Scratch::Plain => vec![None],
            _ => settings.methods_for(kind, limit).into_iter().map(Some).collect(),
        };
        let probe = |method| methods::probe(method, limit, existing).map_err(of_method(method));
        Ok(methods.into_iter().map(|method| probe(method).map(|()| method)).collect())
    }

    /// The error for a node on which every method has failed.
    pub fn unmet(self, failures: &[String]) -> io::Error {
        let causes = match failures {
            [] => format!("no method under [scratch] gives \"{}\" of that size", self.kind),
            failures => failures.join("; "),
        };
        io::Error::new(io::ErrorKind::Unsupported, causes)
    }

    pub fn candidates(self, run: Run, is_confined: bool) -> io::Result<Candidates<'a>> {
        let untried = self.usable_methods()?.into();
        Ok(Candidates {
            request: self,
            run,
            is_confined,
            untried,
            failures: Vec::new(),
            no_space: None,
        })
    }
}

/// Plans one job's scratch with each method in turn. Only a try tells whether a method works, as
/// some kernels advertise fscrypt and lack it.
pub struct Candidates<'a> {
    request: ScratchRequest<'a>,
    run: Run,
    is_confined: bool,
    untried: VecDeque<Probed>,
    failures: Vec<String>,
    /// The first of those that was for lack of space.
    no_space: Option<String>,
}

impl Candidates<'_> {
    /// Creates only the directory that holds all scratch. When no method is left, the error says
    /// why each one failed. A full disk fails one after the other, so that is said once.
    pub fn plan_next(&mut self) -> io::Result<ScratchDir> {
        while let Some(probed) = self.untried.pop_front() {
            match probed.and_then(|method| self.plan(method)) {
                Ok(planned) => return Ok(planned),
                Err(error) => self.failures.push(error.to_string()),
            }
        }
        Err(self.request.unmet(self.no_space.as_ref().map_or(&self.failures, slice::from_ref)))
    }

    /// Notes why a planned scratch could not be created, and removes all of it.
    pub fn discard(&mut self, scratch: &ScratchDir, error: io::Error) -> io::Result<()> {
        let is_full = error.kind() == io::ErrorKind::StorageFull;
        let failure = of_method(scratch.method())(error).to_string();
        if is_full {
            self.no_space.get_or_insert_with(|| failure.clone());
        }
        self.failures.push(failure);
        destroy(scratch)?;
        methods::leftover(scratch).map_or(Ok(()), |leftover| tree::remove(&leftover))
    }

    fn plan(&self, method: Option<ScratchMethod>) -> io::Result<ScratchDir> {
        let ScratchRequest { settings, limit, .. } = self.request;
        ensure_dir(&settings.path, 0o711)?;
        let path = settings.path.join(self.run.to_string());
        let holder = Holder {
            path: with_suffix(&path, &format!("-{}", hex::encode(sguard_sys::random::<8>()?))),
            method,
            max_bytes: limit,
            is_made: false,
            boot: boot_id()?,
            passed_over: self.failures.clone(),
        };
        Ok(ScratchDir {
            path: if self.is_confined { with_suffix(&path, ".private") } else { path.clone() },
            encrypted: method.is_some_and(|method| method.gives() == Scratch::Encrypted),
            key: None,
            link: self.is_confined.then_some(path),
            holder: (method.is_some() || limit.is_some()).then_some(holder),
        })
    }
}

fn of_method(method: Option<ScratchMethod>) -> impl Fn(io::Error) -> io::Error {
    context(method.map_or("plain", ScratchMethod::name))
}
