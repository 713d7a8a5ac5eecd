//! The entry points of a SPANK plugin, and its `--data-class` option.

use std::ffi::{OsStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, ptr};

use super::guard::guarded;
use super::{c_string, log_error, memory, sys};
use crate::JobId;
use crate::class_option::{CLASS_OPTION_VARIABLE, CLASS_VARIABLE};

pub trait SpankPlugin {
    /// Runs as root on the node, in each task's process. An error stops the task.
    fn before_task(task: &mut Task) -> Result<(), String>;
}

const SUCCESS: c_int = sys::SLURM_SUCCESS as c_int;

/// Set while the inherited variable stands in for `SBATCH_DATA_CLASS`.
static VARIABLE_RULES: AtomicBool = AtomicBool::new(false);

fn class_option() -> sys::spank_option {
    // Slurm copies these strings and never writes to them.
    sys::spank_option {
        name: c"data-class".as_ptr().cast_mut(),
        arginfo: c"NAME".as_ptr().cast_mut(),
        usage: c"class of the data that the job handles (also SBATCH_DATA_CLASS)"
            .as_ptr()
            .cast_mut(),
        has_arg: 1,
        val: 0,
        cb: Some(class_given),
    }
}

/// Slurm hands the option down in this variable, to a job's own jobs and to the later parts of a
/// heterogeneous job. It ranks it as it does its own: above #SBATCH, below the command line.
fn inherited_variable() -> String {
    format!("SLURM_SPANK_{CLASS_OPTION_VARIABLE}")
}

/// Lets a script's own line beat an inherited class, which would else replace it without a word.
unsafe extern "C" fn class_given(_: c_int, value: *const c_char, _: c_int) -> c_int {
    early_hook(|| {
        // SAFETY: Slurm passes the option's value, which lasts for this call.
        let value = unsafe { memory::bytes(value) };
        let name = inherited_variable();
        let differs = env::var_os(&name).is_some_and(|old| Some(old.as_encoded_bytes()) != value);
        if differs && in_client() && !VARIABLE_RULES.load(Ordering::Relaxed) {
            // SAFETY: a client reads its options before it starts any thread.
            unsafe { env::remove_var(name) };
        }
        Ok(())
    })
}

fn check(status: sys::spank_err_t, what: &str) -> Result<(), String> {
    match status {
        sys::SLURM_SUCCESS => Ok(()),
        _ => Err(format!("sguard: cannot {what}: SPANK error {status}")),
    }
}

fn context() -> sys::spank_context_t {
    // SAFETY: takes no arguments, and may be called from any hook.
    unsafe { sys::spank_context() }
}

/// sbatch, salloc or srun.
fn in_client() -> bool {
    [sys::S_CTX_LOCAL, sys::S_CTX_ALLOCATOR].contains(&context())
}

fn set_in_client(name: &str, value: &OsStr) {
    // SAFETY: called only while a client reads its options, before it starts any thread.
    unsafe { env::set_var(name, value) };
}

/// sbatch takes a zeroed 256 KiB buffer for each variable that it sets, and a SPANK option makes
/// it set more. After the first, glibc would serve them from the heap and clear them page by page,
/// which costs more than loading this plugin. Pinning glibc's own default threshold prevents that.
fn keep_large_buffers_mapped() {
    // SAFETY: it only sets a parameter of the allocator, before the client starts any thread.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

/// Logs an error, and reports it to Slurm only in a client: on a node it would drain the node.
/// Nothing slips through that way, as `before_task` relies on no earlier hook.
fn early_hook(hook: impl FnOnce() -> Result<(), String>) -> c_int {
    match guarded(hook).inspect_err(|message| log_error(message)) {
        Err(_) if in_client() => sys::SLURM_ERROR,
        _ => SUCCESS,
    }
}

/// # Safety
/// `handle` is the one that Slurm passed to the running hook.
#[doc(hidden)]
pub unsafe fn init(handle: sys::spank_t) -> c_int {
    early_hook(|| {
        if context() == sys::S_CTX_ALLOCATOR {
            keep_large_buffers_mapped();
        }
        let is_step = context() == sys::S_CTX_LOCAL && env::var_os("SLURM_JOB_ID").is_some();
        if let Some(class) = env::var_os(CLASS_VARIABLE).filter(|class| !class.is_empty())
            && in_client()
            && !is_step
        {
            set_in_client(&inherited_variable(), &class);
            VARIABLE_RULES.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handle is current, and the option is copied.
        let status = unsafe { sys::spank_option_register(handle, &mut class_option()) };
        check(status, "offer --data-class")
    })
}

/// A variable that the command line overruled must not come back in jobs that this job submits.
#[doc(hidden)]
pub fn after_options() -> c_int {
    early_hook(|| {
        if let Some(class) = env::var_os(CLASS_OPTION_VARIABLE)
            && in_client()
            && env::var_os(CLASS_VARIABLE).is_some()
        {
            set_in_client(CLASS_VARIABLE, &class);
        }
        Ok(())
    })
}

/// # Safety
/// As for [`init`].
#[doc(hidden)]
pub unsafe fn before_task<P: SpankPlugin>(handle: sys::spank_t) -> c_int {
    let verdict = guarded(|| P::before_task(&mut Task(handle)));
    verdict.inspect_err(|message| log_error(message)).map_or(sys::SLURM_ERROR, |()| SUCCESS)
}

/// A task that is about to run. It exists only during the hook, so its handle is always current.
pub struct Task(sys::spank_t);

impl Task {
    /// `item` is one that Slurm writes to a `uint32_t`.
    fn number(&self, item: sys::spank_item_t) -> Result<u32, String> {
        let mut number = 0_u32;
        // SAFETY: the handle is current, and both callers name an item of that type.
        let status = unsafe { sys::spank_get_item(self.0, item, &raw mut number) };
        check(status, "identify the task").map(|()| number)
    }

    pub fn job(&self) -> Result<JobId, String> {
        let id = self.number(sys::S_JOB_ID)?;
        JobId::new(id).ok_or_else(|| format!("sguard: {id} is not a job id"))
    }

    pub fn is_batch_script(&self) -> bool {
        self.number(sys::S_JOB_STEPID) == Ok(sys::SLURM_BATCH_SCRIPT)
    }

    /// What the step was started with. Users can set it to anything.
    pub fn class_option(&self) -> Option<String> {
        let mut value = ptr::null_mut();
        // SAFETY: the handle is current, and both other arguments outlive the call.
        let status = unsafe { sys::spank_option_getopt(self.0, &mut class_option(), &mut value) };
        check(status, "read --data-class").ok()?;
        // SAFETY: Slurm left NULL or a string of its own there, which is copied at once.
        unsafe { memory::bytes(value) }.map(|text| String::from_utf8_lossy(text).into_owned())
    }

    /// Sets a variable in the task's environment; `None` removes it.
    pub fn set_env(&mut self, name: &str, value: Option<&OsStr>) -> Result<(), String> {
        let variable = c_string(name.as_bytes());
        let status = match value.map(|value| c_string(value.as_encoded_bytes())) {
            // SAFETY: the handle is current, and both strings end in NUL and are copied.
            Some(value) => unsafe {
                sys::spank_setenv(self.0, variable.as_ptr(), value.as_ptr(), 1)
            },
            // SAFETY: the handle is current, and the name ends in NUL.
            None => unsafe { sys::spank_unsetenv(self.0, variable.as_ptr()) },
        };
        check(status, &format!("set {name}"))
    }
}

/// Exports a [`SpankPlugin`] under the name `sguard`.
#[macro_export]
macro_rules! export_spank_plugin {
    ($plugin:ty) => {
        const _: () = {
            use ::std::ffi::{c_char, c_int};
            use $crate::plugin::spank as entry;
            use $crate::plugin::sys::spank_t;

            type Arguments = *mut *mut c_char;

            $crate::plugin_identity!(b"sguard\0", b"spank\0");

            #[unsafe(export_name = "spank_plugin_version")]
            static SPANK_PLUGIN_VERSION: u32 = 1;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn slurm_spank_init(
                handle: spank_t,
                _: c_int,
                _: Arguments,
            ) -> c_int {
                // SAFETY: the handle is the one that Slurm passed to this hook.
                unsafe { entry::init(handle) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn slurm_spank_init_post_opt(_: spank_t, _: c_int, _: Arguments) -> c_int {
                entry::after_options()
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn slurm_spank_task_init_privileged(
                handle: spank_t,
                _: c_int,
                _: Arguments,
            ) -> c_int {
                // SAFETY: the handle is the one that Slurm passed to this hook.
                unsafe { entry::before_task::<$plugin>(handle) }
            }
        };
    };
}
