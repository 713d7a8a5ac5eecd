//! The queued job that a change applies to.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;

use sguard_slurm::{Error, Stamp};
use sguard_types::JobId;

use super::job_desc::value_of;
use super::memory;

pub struct Identity {
    pub id: JobId,
    pub account: Option<String>,
    /// `None` for a job that was queued before sguard was turned on.
    pub stamp: Option<Stamp>,
}

/// slurmctld's private record of a job.
pub struct QueuedJob<'a>(NonNull<c_void>, PhantomData<&'a c_void>);

impl QueuedJob<'_> {
    /// # Safety
    /// `raw` is NULL, or a `job_record_t` that slurmctld keeps locked while this value lives.
    pub(super) unsafe fn new(raw: *mut c_void) -> Option<Self> {
        NonNull::new(raw).map(|record| Self(record, PhantomData))
    }

    /// Slurm looks up the owner's name on the way, so call it only when
    /// the answer is needed.
    pub fn identify(&self) -> Result<Identity, Error> {
        type EnvOfJob = unsafe extern "C" fn(*mut c_void, bool) -> *mut *mut c_char;
        // Looked up by name: were it linked and a release dropped it, slurmctld would not start.
        // SAFETY: the name ends in NUL.
        let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"job_common_env_vars".as_ptr()) };
        // SAFETY: slurmctld.h gives the function this signature, and NULL becomes `None`.
        let function = unsafe { std::mem::transmute::<*mut c_void, Option<EnvOfJob>>(symbol) };
        let function = function.ok_or(Error::Stamp("this slurmctld does not show it".into()))?;
        // SAFETY: the record is valid and locked (see `new`).
        let array = unsafe { function(self.0.as_ptr(), false) };
        // SAFETY: Slurm ends the array with NULL, and counting stops there.
        let count = (0..).take_while(|&at| !unsafe { *array.add(at) }.is_null()).count();
        // SAFETY: the array has `count` strings, and is freed only after their last use.
        let entries = unsafe { memory::entries(array, count) };
        let id = value_of(&entries, "SLURM_JOB_ID").and_then(|id| id.parse().ok());
        let stamp = value_of(&entries, Stamp::VARIABLE).map(|text| Stamp::decode(&text));
        let account = value_of(&entries, "SLURM_JOB_ACCOUNT")
            .and_then(|name| sguard_slurm::given(&name).map(String::from));
        // SAFETY: the function made the array for us, and none of the three borrows from it.
        unsafe { memory::free_array(array, count) };
        Ok(Identity {
            id: id.ok_or(Error::Environment("SLURM_JOB_ID"))?,
            account,
            stamp: stamp.transpose()?,
        })
    }
}
