//! Every read and write through a pointer in slurmctld's `job_desc_msg_t`.

use std::ffi::c_char;
use std::mem;

use crate::{libslurm, sys};

/// Picks one string of the request.
type Field = fn(&mut sys::job_desc_msg_t) -> &mut *mut c_char;

/// A request to submit or change a job. In a change, a field that is `None` stays as it is.
///
/// Outside this file, code may copy the request's pointers, but never assigns one or a list's size.
pub struct JobDesc<'a>(pub(super) &'a mut sys::job_desc_msg_t);

impl JobDesc<'_> {
    /// # Safety
    /// `raw` is NULL, or a request that slurmctld has unpacked and that is ours alone while this
    /// value lives. Each string and list in it is then NULL, or comes from Slurm's allocator.
    pub(crate) unsafe fn new(raw: *mut sys::job_desc_msg_t) -> Option<Self> {
        // SAFETY: by the contract `raw` is NULL, or valid and not shared.
        unsafe { raw.as_mut() }.map(Self)
    }

    /// `field` must be a string of this request, as it is in each call from the parent module.
    pub(super) fn bytes(&self, field: *const c_char) -> Option<&[u8]> {
        // SAFETY: by `new`'s contract it is NULL or a C string, and freeing it takes `&mut self`.
        unsafe { libslurm::bytes(field) }
    }

    pub(super) fn arguments(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        // SAFETY: by `new`'s contract `argv` is NULL or holds `argc` strings, which nothing frees.
        unsafe { libslurm::entries(self.0.argv, self.0.argc as usize) }
    }

    pub(super) fn environment(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        // SAFETY: by `new`'s contract it is NULL or holds `env_size` strings, which nothing frees.
        unsafe { libslurm::entries(self.0.environment, self.0.env_size as usize) }
    }

    pub(super) fn spank_env(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        // SAFETY: the list and its size are slurmctld's, or were set together by `set_spank_env`,
        // which cannot run while `self` is borrowed.
        unsafe { libslurm::entries(self.0.spank_job_env, self.0.spank_job_env_size as usize) }
    }

    pub(super) fn set_spank_env(&mut self, entries: &[Vec<u8>]) {
        let old = mem::replace(&mut self.0.spank_job_env, libslurm::new_array(entries));
        let old_count = mem::replace(&mut self.0.spank_job_env_size, entries.len() as u32);
        // SAFETY: Slurm's allocator made the old list of `old_count` strings. The request has let
        // go of it, and `&mut self` rules out any borrow of it.
        unsafe { libslurm::free_array(old, old_count as usize) };
    }

    pub(super) fn replace(&mut self, field: Field, text: &str) {
        // SAFETY: the field is NULL or from Slurm's allocator, and `&mut self` rules out borrows.
        unsafe { libslurm::replace(field(self.0), text.as_bytes()) };
    }

    pub(super) fn append(&mut self, field: Field, separator: u8, text: &str) {
        // SAFETY: it is NULL or a C string from Slurm's allocator; `&mut self` rules out borrows.
        unsafe { libslurm::append(field(self.0), separator, text) };
    }
}
