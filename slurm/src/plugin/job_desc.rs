//! A request to submit or change a job, and the queued job that a change applies to.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;

use sguard_policy::{ClassName, TimeLimit};

use super::{memory, sys};
use crate::class_option::CLASS_OPTION_VARIABLE;
use crate::{Error, JobId, Stamp};

/// In a change, a field that is `None` stays as it is.
pub struct JobDesc<'a>(&'a mut sys::job_desc_msg_t);

impl<'a> JobDesc<'a> {
    /// # Safety
    /// `raw` is NULL, or a request that slurmctld has unpacked and that is ours alone for `'a`.
    /// Each string in it is then NULL or from Slurm's allocator, which every method relies on.
    pub(super) unsafe fn new(raw: *mut sys::job_desc_msg_t) -> Option<Self> {
        // SAFETY: passed on from the caller.
        unsafe { raw.as_mut() }.map(Self)
    }

    fn text(&self, field: *const c_char) -> Option<Cow<'_, str>> {
        // SAFETY: a field of the request (see `new`), which cannot change while `self` is borrowed.
        unsafe { memory::bytes(field) }.map(String::from_utf8_lossy)
    }

    fn spank_env(&self) -> Vec<&[u8]> {
        // SAFETY: as in `text`; Slurm keeps the size beside the array.
        unsafe { memory::entries(self.0.spank_job_env, self.0.spank_job_env_size as usize) }
    }

    /// The job's owner, whom slurmctld has authenticated.
    pub fn owner(&self) -> u32 {
        self.0.user_id
    }

    /// The value of `--data-class`.
    pub fn class_option(&self) -> Option<Cow<'_, str>> {
        value_of(&self.spank_env(), CLASS_OPTION_VARIABLE)
    }

    pub fn account(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.account)
    }

    pub fn partition(&self) -> Option<Cow<'_, str>> {
        self.text(self.0.partition)
    }

    pub fn time_limit(&self) -> Option<TimeLimit> {
        match self.0.time_limit {
            sys::NO_VAL => None,
            // Slurm reads a limit of 0 as none at all.
            sys::INFINITE | 0 => Some(TimeLimit::Unlimited),
            minutes => Some(TimeLimit::Minutes(minutes)),
        }
    }

    pub fn sets_mail(&self) -> bool {
        u32::from(self.0.mail_type) != sys::NO_VAL16
    }

    pub fn sets_sharing(&self) -> bool {
        u32::from(self.0.shared) != sys::NO_VAL16
    }

    pub fn sets_admin_comment(&self) -> bool {
        !self.0.admin_comment.is_null()
    }

    pub fn set_partition(&mut self, partition: &str) {
        // SAFETY: a field of the request (see `new`), and `&mut self` rules out borrows of it.
        unsafe { memory::replace(&mut self.0.partition, partition.as_bytes()) };
    }

    pub fn set_time_limit(&mut self, limit: TimeLimit) {
        self.0.time_limit = match limit {
            TimeLimit::Minutes(minutes) => minutes,
            TimeLimit::Unlimited => sys::INFINITE,
        };
    }

    pub fn send_no_mail(&mut self) {
        self.0.mail_type = 0;
    }

    pub fn take_whole_nodes(&mut self) {
        self.0.shared = sys::JOB_SHARED_NONE as u16;
    }

    /// Puts `data-class=NAME` in the AdminComment, after whatever else the site keeps there.
    pub fn show_class(&mut self, class: &ClassName) {
        let (comment, ours) = (self.text(self.0.admin_comment), format!("data-class={class}"));
        let words = comment.as_deref().unwrap_or_default().split_terminator(' ');
        let kept = words.filter(|word| !word.starts_with("data-class="));
        let comment = kept.chain([ours.as_str()]).collect::<Vec<_>>().join(" ");
        // SAFETY: as in `set_partition`.
        unsafe { memory::replace(&mut self.0.admin_comment, comment.as_bytes()) };
    }

    /// Replaces any stamp that the client sent.
    pub fn set_stamp(&mut self, stamp: &Stamp) -> Result<(), Error> {
        let entries = stamp.apply_to(&self.spank_env())?;
        let old = std::mem::replace(&mut self.0.spank_job_env, memory::new_array(&entries));
        let old_count = std::mem::replace(&mut self.0.spank_job_env_size, entries.len() as u32);
        // SAFETY: the array came from the request (see `new`), which no longer refers to it.
        unsafe { memory::free_array(old, old_count as usize) };
        Ok(())
    }
}

fn value_of<'e>(entries: &[&'e [u8]], name: &str) -> Option<Cow<'e, str>> {
    let value = |entry: &&'e [u8]| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=");
    entries.iter().rev().find_map(value).map(String::from_utf8_lossy)
}

/// slurmctld's private record of a job.
pub struct QueuedJob<'a>(NonNull<c_void>, PhantomData<&'a c_void>);

impl QueuedJob<'_> {
    /// # Safety
    /// `raw` is NULL, or a `job_record_t` that slurmctld keeps locked while this value lives.
    pub(super) unsafe fn new(raw: *mut c_void) -> Option<Self> {
        NonNull::new(raw).map(|record| Self(record, PhantomData))
    }

    /// The job's id and stamp. Slurm looks up the owner's name on the way, so call it only when
    /// the answer is needed.
    pub fn identify(&self) -> Result<(JobId, Option<Stamp>), Error> {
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
        // SAFETY: the function made the array for us, and `id` and `stamp` do not borrow from it.
        unsafe { memory::free_array(array, count) };
        Ok((id.ok_or(Error::Environment("SLURM_JOB_ID"))?, stamp.transpose()?))
    }
}
