//! The queued job that a change applies to.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::mem;
use std::ptr::NonNull;

use sguard_slurm::{Error, Stamp};
use sguard_types::JobId;

use crate::job_desc::value_of;
use crate::libslurm;

pub struct Identity {
    pub id: JobId,
    pub account: Option<String>,
    /// `None` for a job that was queued before sguard was turned on.
    pub stamp: Option<Stamp>,
    /// A job has nodes from its start until it has been requeued.
    pub has_nodes: bool,
}

/// slurmctld's private record of a job.
pub struct QueuedJob<'a>(NonNull<c_void>, PhantomData<&'a c_void>);

impl QueuedJob<'_> {
    /// # Safety
    /// `raw` is NULL, or a `job_record_t` that slurmctld keeps locked while this value lives.
    pub(super) unsafe fn new(raw: *mut c_void) -> Option<Self> {
        NonNull::new(raw).map(|record| Self(record, PhantomData))
    }

    /// Slurm looks up the owner's name during this call, so make it only when necessary.
    pub fn identify(&self) -> Result<Identity, Error> {
        type EnvOfJob = unsafe extern "C" fn(*mut c_void, bool) -> *mut *mut c_char;
        let symbol = libslurm::symbol(c"job_common_env_vars")
            .ok_or_else(|| Error::Stamp("this slurmctld does not show it".into()))?;
        // SAFETY: the symbol is not NULL, and slurmctld.h gives the function this signature.
        let env_of_job = unsafe { mem::transmute::<NonNull<c_void>, EnvOfJob>(symbol) };
        // SAFETY: by `new`'s contract the record is valid, and locked against other threads.
        let array = unsafe { env_of_job(self.0.as_ptr(), false) };
        // SAFETY: the function always returns an array that ends in NULL, where the count stops.
        let count = (0..).take_while(|&at| !unsafe { *array.add(at) }.is_null()).count();
        // SAFETY: the array has `count` strings, and is freed only after their last use.
        let entries = unsafe { libslurm::entries(array, count) };
        let id = value_of(entries.clone(), "SLURM_JOB_ID").and_then(|id| id.parse().ok());
        let stamp = value_of(entries.clone(), Stamp::VARIABLE).map(|text| Stamp::decode(&text));
        let has_nodes = value_of(entries.clone(), "SLURM_JOB_NODELIST")
            .is_some_and(|nodes| sguard_slurm::given(&nodes).is_some());
        let account = value_of(entries, "SLURM_JOB_ACCOUNT")
            .and_then(|name| sguard_slurm::given(&name).map(String::from));
        // SAFETY: Slurm allocated the array and its `count` strings for us. What was read from
        // them above was copied, so nothing borrows from the array any more.
        unsafe { libslurm::free_array(array, count) };
        let id = id.ok_or(Error::Environment("SLURM_JOB_ID"))?;
        Ok(Identity { id, account, stamp: stamp.transpose()?, has_nodes })
    }
}
