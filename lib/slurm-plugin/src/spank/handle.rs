//! What a SPANK hook can see and change, in srun and on a node.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr::{self, NonNull};

use sguard_slurm::container::INTERACTIVE_STEP;
use sguard_types::JobId;

use super::{check, class_option, set_in_client};
use crate::libslurm::{self, c_string};
use crate::sys;

/// The kernel's limit for one variable.
const MOST_VARIABLE_BYTES: usize = 128 << 10;

/// The srun that runs the hook. The value exists only during that hook, so its handle is valid.
pub struct Srun(pub(super) sys::spank_t);

impl Srun {
    /// One of srun's own options, whether the command line or a variable gave it.
    pub fn option(&self, name: &CStr) -> Result<Option<String>, String> {
        // SPANK has no call for this. srun exports its options, and the function that reads one.
        let [Some(options), Some(get)] = [c"opt", c"slurm_option_get"].map(libslurm::symbol) else {
            return Err("sguard: this srun does not tell its options".into());
        };
        type Get = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_char;
        // SAFETY: the symbol is not NULL, and has had this signature in every release since 19.05.
        let get = unsafe { std::mem::transmute::<NonNull<c_void>, Get>(get) };
        // SAFETY: `options` is srun's own struct, which srun has filled in, and `name` ends in NUL.
        let value = unsafe { get(options.as_ptr(), name.as_ptr()) };
        // SAFETY: it returned NULL or a string from Slurm's allocator, which is now ours.
        let value = unsafe { libslurm::take(value) };
        Ok(value.map(|text| String::from_utf8_lossy(&text).into_owned()))
    }

    /// Sets a variable for the step's nodes. Its name must begin with `SLURM`.
    pub fn tell_nodes(&mut self, name: &str, value: &OsStr) {
        set_in_client(name, value);
    }

    pub fn client(&mut self) -> Client {
        Client(self.0)
    }
}

/// The sbatch, srun or salloc that runs the hook. The value exists only during that hook.
pub struct Client(pub(super) sys::spank_t);

impl Client {
    /// Sets a variable for slurmctld's plugins, in case this client submits a new job.
    pub fn tell_controller(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (name, value) = (c_string(name.as_bytes()), c_string(value.as_bytes()));
        // SAFETY: the handle is valid, and both strings end in NUL and are copied.
        let status =
            unsafe { sys::spank_job_control_setenv(self.0, name.as_ptr(), value.as_ptr(), 1) };
        check(status, "describe this command to slurmctld")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Batch,
    /// The step that lasts as long as the job, and adopts ssh sessions.
    Extern,
    Srun,
}

/// A step, or one of its tasks. The value exists only during a hook, so its handle is valid.
pub struct Task(pub(super) sys::spank_t);

impl Task {
    /// `item` must be one for which Slurm writes a `uint32_t`.
    fn number(&self, item: sys::spank_item_t) -> Result<u32, String> {
        let mut number = 0_u32;
        // SAFETY: the handle is valid, and the pointer is to a `u32`, as each caller's item needs.
        let status = unsafe { sys::spank_get_item(self.0, item, &raw mut number) };
        check(status, "identify the task").map(|()| number)
    }

    pub fn job(&self) -> Result<JobId, String> {
        let id = self.number(sys::S_JOB_ID)?;
        JobId::new(id).ok_or_else(|| format!("sguard: {id} is not a job id"))
    }

    pub fn kind(&self) -> Kind {
        match self.number(sys::S_JOB_STEPID) {
            Ok(sys::SLURM_BATCH_SCRIPT) => Kind::Batch,
            Ok(sys::SLURM_EXTERN_CONT) => Kind::Extern,
            _ => Kind::Srun,
        }
    }

    /// The step's name, as squeue writes it after `JOB.`.
    pub fn step_name(&self) -> Result<String, String> {
        Ok(match self.number(sys::S_JOB_STEPID)? {
            sys::SLURM_BATCH_SCRIPT => "batch".into(),
            sys::SLURM_EXTERN_CONT => "extern".into(),
            sys::SLURM_INTERACTIVE_STEP => INTERACTIVE_STEP.into(),
            number => number.to_string(),
        })
    }

    pub fn is_batch_script(&self) -> bool {
        self.kind() == Kind::Batch
    }

    /// For a batch step, Slurm's own copy of the script.
    pub fn program(&self) -> Option<PathBuf> {
        let (mut count, mut words): (c_int, *mut *mut c_char) = (0, ptr::null_mut());
        // SAFETY: the handle is valid, and `S_JOB_ARGV` takes pointers to an `int` and a `char **`.
        let status =
            unsafe { sys::spank_get_item(self.0, sys::S_JOB_ARGV, &raw mut count, &raw mut words) };
        check(status, "read the command").ok()?;
        // SAFETY: Slurm left an array of `count` strings of its own, and the first is copied at once.
        let mut words = unsafe { libslurm::entries(words, count.clamp(0, 1) as usize) };
        words.next().map(|word| OsStr::from_bytes(word).into())
    }

    /// Any plugin's option, which users can set to anything. Slurm gives it only in a task's hooks.
    pub fn option(&self, name: &'static CStr) -> Option<String> {
        let name = name.as_ptr().cast_mut();
        let mut option = sys::spank_option { name, cb: None, ..class_option() };
        let mut value = ptr::null_mut();
        // SAFETY: the handle is valid, and both other arguments outlive the call.
        let status = unsafe { sys::spank_option_getopt(self.0, &mut option, &mut value) };
        check(status, "read an option").ok()?;
        // SAFETY: Slurm left NULL or a string of its own there, which is copied at once.
        unsafe { libslurm::bytes(value) }.map(|text| String::from_utf8_lossy(text).into_owned())
    }

    /// A variable of the job's environment. Users can set it to anything.
    pub fn env(&self, name: &str) -> Option<OsString> {
        let name = c_string(name.as_bytes());
        let mut value = Vec::<c_char>::with_capacity(MOST_VARIABLE_BYTES);
        let (buffer, size) = (value.as_mut_ptr(), MOST_VARIABLE_BYTES as c_int);
        // SAFETY: the handle is valid, the name ends in NUL, and the buffer has room for `size`.
        let status = unsafe { sys::spank_getenv(self.0, name.as_ptr(), buffer, size) };
        check(status, "read a variable").ok()?;
        // SAFETY: on success Slurm has written a string with its NUL there, which is copied at once.
        unsafe { libslurm::bytes(buffer) }.map(|text| OsStr::from_bytes(text).into())
    }

    /// Sets a variable in the task's environment; `None` removes it.
    pub fn set_env(&mut self, name: &str, value: Option<&OsStr>) -> Result<(), String> {
        let key = c_string(name.as_bytes());
        let status = match value.map(|value| c_string(value.as_encoded_bytes())) {
            // SAFETY: the handle is valid, and both strings end in NUL and are copied.
            Some(value) => unsafe { sys::spank_setenv(self.0, key.as_ptr(), value.as_ptr(), 1) },
            // SAFETY: the handle is valid, and the name ends in NUL.
            None => unsafe { sys::spank_unsetenv(self.0, key.as_ptr()) },
        };
        check(status, &format!("set {name}"))
    }
}
