//! The entry points of a SPANK plugin, and its `--data-class` option.

use std::env;
use std::ffi::{OsStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use super::guard::guarded;
pub use super::srun::Srun;
pub use super::task::{Kind, Task};
use super::{log_error, memory, sys};
use sguard_slurm::class_option::{CLASS_OPTION_VARIABLE, CLASS_VARIABLE};

/// The hooks, in their order.
pub trait SpankPlugin {
    /// Runs in srun, once it has read its options, and for each part of a heterogeneous job. An error stops it.
    fn in_srun(_: &mut Srun) -> Result<(), String> {
        Ok(())
    }

    /// Runs as root in the thread of slurmstepd that goes on to open the output and fork the tasks.
    /// An error is only logged.
    fn before_step(_: &mut Task) -> Result<(), String> {
        Ok(())
    }

    /// Runs as root on the node, in each task's process. An error stops the task.
    fn before_task(task: &mut Task) -> Result<(), String>;

    /// Runs in that thread again, for each task, before any is let go. An error stops an srun's step.
    fn after_fork(_: &mut Task) -> Result<(), String> {
        Ok(())
    }

    /// Runs as the user in each task's process. An error stops the task.
    fn as_user(_: &mut Task) -> Result<(), String> {
        Ok(())
    }

    /// Runs in that thread again, also if no task was started. An error is only logged.
    fn after_step(_: &mut Task) -> Result<(), String> {
        Ok(())
    }
}

const SUCCESS: c_int = sys::SLURM_SUCCESS as c_int;

/// Set while the inherited variable stands in for `SBATCH_DATA_CLASS`.
static VARIABLE_RULES: AtomicBool = AtomicBool::new(false);

pub(super) fn class_option() -> sys::spank_option {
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

pub(super) fn check(status: sys::spank_err_t, what: &str) -> Result<(), String> {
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

pub(super) fn set_in_client(name: &str, value: &OsStr) {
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
/// Nothing slips through that way, as `before_task` checks what earlier hooks have done.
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
fn hand_down_option() -> Result<(), String> {
    if let Some(class) = env::var_os(CLASS_OPTION_VARIABLE)
        && in_client()
        && env::var_os(CLASS_VARIABLE).is_some()
    {
        set_in_client(CLASS_VARIABLE, &class);
    }
    Ok(())
}

#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Hook {
    AfterOptions,
    BeforeTask,
    AsUser,
    AfterFork,
    Exit,
}

/// # Safety
/// As for [`init`].
#[doc(hidden)]
pub unsafe fn call<P: SpankPlugin>(hook: Hook, handle: sys::spank_t) -> c_int {
    let (task, is_on_node) = (&mut Task(handle), context() == sys::S_CTX_REMOTE);
    let may_fail = |verdict: Result<(), String>| {
        verdict.inspect_err(|message| log_error(message)).map_or(sys::SLURM_ERROR, |()| SUCCESS)
    };
    match hook {
        Hook::AfterOptions if is_on_node => early_hook(|| P::before_step(task)),
        Hook::AfterOptions if context() == sys::S_CTX_LOCAL => {
            early_hook(|| hand_down_option().and_then(|()| P::in_srun(&mut Srun(handle))))
        }
        Hook::AfterOptions => early_hook(hand_down_option),
        Hook::BeforeTask => may_fail(guarded(|| P::before_task(task))),
        Hook::AsUser => may_fail(guarded(|| P::as_user(task))),
        Hook::AfterFork if task.kind() == Kind::Srun => may_fail(guarded(|| P::after_fork(task))),
        Hook::AfterFork => early_hook(|| P::after_fork(task)),
        Hook::Exit if is_on_node => early_hook(|| P::after_step(task)),
        Hook::Exit => SUCCESS,
    }
}

/// Exports a [`SpankPlugin`] under the name `sguard`.
#[macro_export]
macro_rules! export_spank_plugin {
    ($plugin:ty) => {
        const _: () = {
            use ::std::ffi::{c_char, c_int};
            use $crate::spank as entry;
            use $crate::sys::spank_t;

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

            $crate::export_spank_plugin!($plugin, slurm_spank_init_post_opt, AfterOptions);
            $crate::export_spank_plugin!($plugin, slurm_spank_task_init_privileged, BeforeTask);
            $crate::export_spank_plugin!($plugin, slurm_spank_task_init, AsUser);
            $crate::export_spank_plugin!($plugin, slurm_spank_task_post_fork, AfterFork);
            $crate::export_spank_plugin!($plugin, slurm_spank_exit, Exit);
        };
    };
    ($plugin:ty, $symbol:ident, $hook:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(handle: spank_t, _: c_int, _: Arguments) -> c_int {
            // SAFETY: the handle is the one that Slurm passed to this hook.
            unsafe { entry::call::<$plugin>(entry::Hook::$hook, handle) }
        }
    };
}
