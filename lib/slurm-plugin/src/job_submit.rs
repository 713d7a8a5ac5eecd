//! The entry points of a job_submit plugin.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::guard::guarded;
pub use super::job_desc::text::TextKind;
use super::{JobDesc, QueuedJob, log_error, memory, sys};
use sguard_slurm_config::ends_with_sguard;

/// slurmctld holds its locks during `submit` and `modify`: neither may wait for anything.
/// An error refuses the request, and is the text that the user sees.
pub trait JobSubmitPlugin {
    fn load(state_save_location: &Path) -> Result<(), String>;
    fn unload();
    fn submit(job: &mut JobDesc) -> Result<(), String>;
    fn modify(change: &mut JobDesc, job: &QueuedJob, by_uid: u32) -> Result<(), String>;
}

const ACCEPTED: c_int = sys::SLURM_SUCCESS as c_int;
/// Slurm prints the code's text after ours, and this is the one that fits.
const REFUSED: c_int = sys::ESLURM_ACCESS_DENIED as c_int;
const NO_REQUEST: &str = "sguard: job refused: slurmctld passed no request";

static IS_LAST: AtomicBool = AtomicBool::new(false);
static HIDES_JOBS: AtomicBool = AtomicBool::new(false);
static TAKES_TOKENS: AtomicBool = AtomicBool::new(true);
static SLURM_USER: AtomicU32 = AtomicU32::new(0);

/// slurm.h has it as a macro that bindgen cannot read.
const PRIVATE_DATA_JOBS: u16 = 1;

/// During a submission: whether slurmctld keeps each user's jobs from the others.
pub fn hides_jobs() -> bool {
    HIDES_JOBS.load(Ordering::Relaxed)
}

/// Whether a change's host is always slurmctld's own finding. A JSON web token names none, and
/// before 23.11 slurmctld then keeps the one that the client has sent.
pub fn knows_host_of_change() -> bool {
    cfg!(host_of_token_is_known) || !TAKES_TOKENS.load(Ordering::Relaxed)
}

pub fn is_root_or_slurm_user(uid: u32) -> bool {
    uid == 0 || uid == SLURM_USER.load(Ordering::Relaxed)
}

/// Whether no plugin runs after sguard's, and could change what it has settled.
pub fn is_last() -> bool {
    IS_LAST.load(Ordering::Relaxed)
}

/// Never fails: slurmctld would exit. A plugin that did not load refuses each job instead.
///
/// # Safety
/// slurmctld has read its configuration, and does not change it during this call.
#[doc(hidden)]
pub unsafe fn init<P: JobSubmitPlugin>() -> c_int {
    let loaded = guarded(|| {
        // SAFETY: nothing writes to the configuration, by the terms above.
        let (location, plugins) =
            unsafe { (sys::slurm_conf.state_save_location, sys::slurm_conf.job_submit_plugins) };
        // SAFETY: strings of that configuration.
        let (location, plugins) = unsafe { (memory::bytes(location), memory::bytes(plugins)) };
        let plugins = String::from_utf8_lossy(plugins.unwrap_or_default());
        IS_LAST.store(ends_with_sguard(&plugins), Ordering::Relaxed);
        // SAFETY: as for the first two. A change of either needs a restart of slurmctld.
        let (other_auth, slurm_user) =
            unsafe { (sys::slurm_conf.authalttypes, sys::slurm_conf.slurm_user_id) };
        TAKES_TOKENS.store(!other_auth.is_null(), Ordering::Relaxed);
        SLURM_USER.store(slurm_user, Ordering::Relaxed);
        let location = location.ok_or("sguard: no StateSaveLocation")?;
        P::load(Path::new(OsStr::from_bytes(location)))
    });
    loaded.unwrap_or_else(|message| log_error(&message));
    ACCEPTED
}

#[doc(hidden)]
pub fn fini<P: JobSubmitPlugin>() -> c_int {
    let unloaded = guarded(|| {
        P::unload();
        Ok(())
    });
    unloaded.unwrap_or_else(|message| log_error(&message));
    ACCEPTED
}

/// # Safety
/// `desc` meets the terms of `JobDesc::new`. `reply` is NULL, or a writable slot that holds NULL
/// or a string from Slurm's allocator. slurmctld does not change its configuration during this call.
#[doc(hidden)]
pub unsafe fn submit<P: JobSubmitPlugin>(
    desc: *mut sys::job_desc_msg_t,
    reply: *mut *mut c_char,
) -> c_int {
    // SAFETY: passed on from the caller.
    let job = unsafe { JobDesc::new(desc) };
    // SAFETY: nothing writes to it, by the terms above. `scontrol reconfigure` can change it
    // without loading the plugin anew.
    let private_data = unsafe { sys::slurm_conf.private_data };
    HIDES_JOBS.store(private_data & PRIVATE_DATA_JOBS != 0, Ordering::Relaxed);
    let verdict = guarded(|| P::submit(&mut job.ok_or(NO_REQUEST)?));
    // SAFETY: passed on from the caller.
    verdict.map_or_else(|message| unsafe { refuse(reply, &message) }, |()| ACCEPTED)
}

/// # Safety
/// `reply` is as for [`submit`].
unsafe fn refuse(reply: *mut *mut c_char, message: &str) -> c_int {
    // SAFETY: passed on from the caller.
    match unsafe { reply.as_mut() } {
        // SAFETY: the slot holds NULL or an earlier plugin's notice, which nothing borrows.
        Some(slot) => unsafe { memory::append(slot, b'\n', message) },
        None => log_error(message),
    }
    REFUSED
}

/// # Safety
/// `desc` and `record` meet the terms of `JobDesc::new` and `QueuedJob::new`. `reply` is as for
/// [`submit`].
#[doc(hidden)]
pub unsafe fn modify<P: JobSubmitPlugin>(
    desc: *mut sys::job_desc_msg_t,
    record: *mut c_void,
    by_uid: u32,
    reply: *mut *mut c_char,
) -> c_int {
    // SAFETY: passed on from the caller.
    let (change, job) = unsafe { (JobDesc::new(desc), QueuedJob::new(record)) };
    let verdict = guarded(|| {
        let (mut change, job) = change.zip(job).ok_or(NO_REQUEST)?;
        P::modify(&mut change, &job, by_uid)
    });
    // Without slurmdbd, Slurm fails a change of partition or account with whatever errno holds.
    // SAFETY: it points to this thread's own errno.
    unsafe { *libc::__errno_location() = 0 };
    // SAFETY: passed on from the caller.
    verdict.map_or_else(|message| unsafe { refuse(reply, &message) }, |()| ACCEPTED)
}

#[cfg(modify_has_reply)]
#[doc(hidden)]
#[macro_export]
macro_rules! export_job_modify {
    ($plugin:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn job_modify(
            desc: *mut job_desc_msg_t,
            record: *mut c_void,
            submit_uid: u32,
            reply: *mut *mut c_char,
        ) -> c_int {
            // SAFETY: these are the terms on which slurmctld calls a job_submit plugin.
            unsafe { entry::modify::<$plugin>(desc, record, submit_uid, reply) }
        }
    };
}

/// Slurm 22.05 has no way to tell the user why a change is refused.
#[cfg(not(modify_has_reply))]
#[doc(hidden)]
#[macro_export]
macro_rules! export_job_modify {
    ($plugin:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn job_modify(
            desc: *mut job_desc_msg_t,
            record: *mut c_void,
            submit_uid: u32,
        ) -> c_int {
            // SAFETY: these are the terms on which slurmctld calls a job_submit plugin.
            unsafe { entry::modify::<$plugin>(desc, record, submit_uid, ::std::ptr::null_mut()) }
        }
    };
}

/// Exports a [`JobSubmitPlugin`] as `job_submit/sguard`.
#[macro_export]
macro_rules! export_job_submit_plugin {
    ($plugin:ty) => {
        const _: () = {
            use ::std::ffi::{c_char, c_int, c_void};
            use $crate::job_submit as entry;
            use $crate::sys::job_desc_msg_t;

            $crate::plugin_identity!(b"sguard data classes\0", b"job_submit/sguard\0");

            #[unsafe(no_mangle)]
            unsafe extern "C" fn init() -> c_int {
                // SAFETY: slurmctld loads plugins at start, or under its configuration lock.
                unsafe { entry::init::<$plugin>() }
            }

            #[unsafe(no_mangle)]
            extern "C" fn fini() -> c_int {
                entry::fini::<$plugin>()
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn job_submit(
                desc: *mut job_desc_msg_t,
                _submit_uid: u32,
                reply: *mut *mut c_char,
            ) -> c_int {
                // SAFETY: these are the terms on which slurmctld calls a job_submit plugin.
                unsafe { entry::submit::<$plugin>(desc, reply) }
            }

            $crate::export_job_modify!($plugin);
        };
    };
}
