//! The entry points of a job_submit plugin.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use sguard_slurm_config::{ends_with_sguard, keeps_labels_apart};

use crate::guard::{SUCCESS, guarded, status};
pub use crate::job_desc::text::TextKind;
use crate::libslurm::{self, log_error};
use crate::{JobDesc, QueuedJob, sys};

/// slurmctld holds its locks during `submit` and `modify`: neither may wait for anything.
/// An error refuses the request, and is the text that the user sees.
pub trait JobSubmitPlugin {
    fn load(state_save_location: &Path) -> Result<(), String>;
    fn unload();
    /// May give a notice for the user of an accepted job.
    fn submit(job: &mut JobDesc) -> Result<Option<String>, String>;
    fn modify(change: &mut JobDesc, job: &QueuedJob, by_uid: u32) -> Result<(), String>;
}

/// NULL, or a request that meets the contract of `JobDesc::new`.
pub type Desc = *mut sys::job_desc_msg_t;
/// NULL, or a job record that meets the contract of `QueuedJob::new`.
pub type Job = *mut c_void;
/// NULL, or a writable slot that holds NULL or a string from Slurm's allocator.
pub type Reply = *mut *mut c_char;

/// Slurm prints this code's text, "Access/permission denied", after our message.
const REFUSED: c_int = sys::ESLURM_ACCESS_DENIED as c_int;
const NO_REQUEST: &str = "sguard: job refused: slurmctld passed no request";

static IS_LAST: AtomicBool = AtomicBool::new(false);
static HIDES_JOBS: AtomicBool = AtomicBool::new(false);
static KEEPS_LABELS_APART: AtomicBool = AtomicBool::new(false);
static TAKES_TOKENS: AtomicBool = AtomicBool::new(true);
static SLURM_USER: AtomicU32 = AtomicU32::new(0);

/// slurm.h has it as a macro that bindgen cannot read.
const PRIVATE_DATA_JOBS: u16 = 1;

/// Whether slurmctld hides each user's jobs from other users. Valid during a submission.
pub fn hides_jobs() -> bool {
    HIDES_JOBS.load(Ordering::Relaxed)
}

/// Whether a job may have any MCS label, and then shares nodes only with jobs that have the same.
/// Valid during a submission.
pub fn takes_any_label() -> bool {
    KEEPS_LABELS_APART.load(Ordering::Relaxed)
}

/// Whether slurmctld itself finds out the host of each change. A JSON web token names no host, and
/// before 23.11 slurmctld then keeps the name that the client sent.
pub fn knows_host_of_change() -> bool {
    cfg!(host_of_token_is_known) || !TAKES_TOKENS.load(Ordering::Relaxed)
}

pub fn is_root_or_slurm_user(uid: u32) -> bool {
    uid == 0 || uid == SLURM_USER.load(Ordering::Relaxed)
}

/// Whether sguard is the last job_submit plugin, so that no other can change a job after it.
pub fn is_last() -> bool {
    IS_LAST.load(Ordering::Relaxed)
}

/// Always reports success, or slurmctld would exit. A plugin that did not load refuses each job.
///
/// # Safety
/// slurmctld has read its configuration, and does not change it during this call.
#[doc(hidden)]
pub unsafe fn init<P: JobSubmitPlugin>() -> c_int {
    status(guarded(|| {
        // SAFETY: by the contract nothing writes to `slurm_conf` during this copy.
        let conf = unsafe { (&raw const sys::slurm_conf).read() };
        // SAFETY: each is NULL or a C string of the configuration, which outlasts this call.
        let [location, plugins] = [conf.state_save_location, conf.job_submit_plugins]
            .map(|text| unsafe { libslurm::bytes(text) });
        let plugins = String::from_utf8_lossy(plugins.unwrap_or_default());
        IS_LAST.store(ends_with_sguard(&plugins), Ordering::Relaxed);
        // A change of either setting needs a restart of slurmctld.
        TAKES_TOKENS.store(!conf.authalttypes.is_null(), Ordering::Relaxed);
        SLURM_USER.store(conf.slurm_user_id, Ordering::Relaxed);
        let location = location.ok_or("sguard: no StateSaveLocation")?;
        P::load(Path::new(OsStr::from_bytes(location)))
    }));
    SUCCESS
}

#[doc(hidden)]
pub fn fini<P: JobSubmitPlugin>() -> c_int {
    status(guarded(|| {
        P::unload();
        Ok(())
    }));
    SUCCESS
}

/// # Safety
/// The contracts of [`Desc`] and [`Reply`] hold, and slurmctld does not change its configuration.
#[doc(hidden)]
pub unsafe fn submit<P: JobSubmitPlugin>(desc: Desc, reply: Reply) -> c_int {
    // SAFETY: by the contract `desc` is NULL or ours alone, and `job` ends with this call.
    let job = unsafe { JobDesc::new(desc) };
    // Read each time, because `scontrol reconfigure` can change it without reloading the plugin.
    // SAFETY: by the contract nothing writes to `slurm_conf` during this call.
    let private_data = unsafe { sys::slurm_conf.private_data };
    HIDES_JOBS.store(private_data & PRIVATE_DATA_JOBS != 0, Ordering::Relaxed);
    // SAFETY: as above.
    let mcs = unsafe { [sys::slurm_conf.mcs_plugin, sys::slurm_conf.mcs_plugin_params] };
    // SAFETY: each is NULL or a C string of the configuration, which outlasts this call.
    let mcs = mcs.map(|text| unsafe { libslurm::bytes(text) });
    let verdict = guarded(|| {
        let [plugin, parameters] = mcs.map(|it| String::from_utf8_lossy(it.unwrap_or_default()));
        KEEPS_LABELS_APART.store(keeps_labels_apart(&plugin, &parameters), Ordering::Relaxed);
        P::submit(&mut job.ok_or(NO_REQUEST)?)
    });
    // SAFETY: by the contract `reply` is NULL, or a writable slot for a string of Slurm's.
    unsafe { answer(reply, verdict) }
}

/// Gives Slurm the status, and adds a refusal's message or a notice to what the user is shown.
///
/// # Safety
/// The contract of [`Reply`] holds.
unsafe fn answer(reply: Reply, verdict: Result<Option<String>, String>) -> c_int {
    let (status, message) = match verdict {
        Ok(None) => return SUCCESS,
        Ok(Some(notice)) => (SUCCESS, notice),
        Err(refusal) => (REFUSED, refusal),
    };
    // SAFETY: by the contract `reply` is NULL or writable, and the borrow ends with this call.
    match unsafe { reply.as_mut() } {
        // SAFETY: the slot holds NULL or an earlier plugin's message, which Slurm allocated and
        // nothing else refers to.
        Some(slot) => unsafe { libslurm::append(slot, b'\n', &message) },
        None => log_error(&message),
    }
    status
}

/// # Safety
/// The contracts of [`Desc`], [`Job`] and [`Reply`] hold.
#[doc(hidden)]
pub unsafe fn modify<P: JobSubmitPlugin>(desc: Desc, job: Job, by_uid: u32, reply: Reply) -> c_int {
    // SAFETY: by the contract `desc` is NULL or ours alone, and `change` ends with this call.
    let change = unsafe { JobDesc::new(desc) };
    // SAFETY: by the contract the record is NULL or locked, and `job` ends with this call.
    let job = unsafe { QueuedJob::new(job) };
    let verdict = guarded(|| {
        let (mut change, job) = change.zip(job).ok_or(NO_REQUEST)?;
        P::modify(&mut change, &job, by_uid).map(|()| None)
    });
    // Without slurmdbd, Slurm fails a change of partition or account with whatever errno holds.
    // SAFETY: `__errno_location` always gives a valid pointer to this thread's own errno.
    unsafe { *libc::__errno_location() = 0 };
    // SAFETY: by the contract `reply` is NULL, or a writable slot for a string of Slurm's.
    unsafe { answer(reply, verdict) }
}

#[cfg(modify_has_reply)]
#[doc(hidden)]
#[macro_export]
macro_rules! export_job_modify {
    ($plugin:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn job_modify(desc: Desc, job: Job, uid: u32, reply: Reply) -> c_int {
            // SAFETY: slurmctld passes an unpacked request that only this thread uses, a job record
            // that it keeps locked, and a slot for a string from its allocator.
            unsafe { entry::modify::<$plugin>(desc, job, uid, reply) }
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
        unsafe extern "C" fn job_modify(desc: Desc, job: Job, uid: u32) -> c_int {
            // SAFETY: slurmctld passes an unpacked request that only this thread uses, and a job
            // record that it keeps locked. The reply may be NULL.
            unsafe { entry::modify::<$plugin>(desc, job, uid, ::std::ptr::null_mut()) }
        }
    };
}

/// Exports a [`JobSubmitPlugin`] as `job_submit/sguard`.
#[macro_export]
macro_rules! export_job_submit_plugin {
    ($plugin:ty) => {
        const _: () = {
            use ::std::ffi::c_int;
            use $crate::job_submit::{self as entry, Desc, Job, Reply};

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
            unsafe extern "C" fn job_submit(desc: Desc, _uid: u32, reply: Reply) -> c_int {
                // SAFETY: slurmctld passes an unpacked request that only this thread uses, and a
                // slot for a string from its allocator. It holds its configuration lock meanwhile.
                unsafe { entry::submit::<$plugin>(desc, reply) }
            }

            $crate::export_job_modify!($plugin);
        };
    };
}
