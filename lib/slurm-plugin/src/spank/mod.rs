//! The entry points of a SPANK plugin, and its `--data-class` option.

mod handle;
mod leaked_pipes;

use std::env;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering};

use sguard_slurm::class_option::{CLASS_OPTION_VARIABLE, CLASS_VARIABLE};

pub use self::handle::{Client, Kind, Srun, Task};
use crate::guard::{SUCCESS, guarded, status};
use crate::{libslurm, sys};

pub const CLASS_OPTION: &CStr = c"data-class";

/// The hooks, in the order in which Slurm calls them.
pub trait SpankPlugin {
    /// Runs in sbatch and salloc before they read their options.
    fn before_options();

    /// Runs in sbatch, salloc and srun after they have read their options.
    fn in_client(client: &mut Client);

    /// Runs in srun after it has read its options, once for each part of a heterogeneous job. An
    /// error stops srun.
    fn in_srun(srun: &mut Srun) -> Result<(), String>;

    /// Runs as root in the thread of slurmstepd that goes on to open the output and fork the tasks.
    /// An error is only logged.
    fn before_step(task: &mut Task) -> Result<(), String>;

    /// Runs as root on the node, in each task's process. An error stops the task.
    fn before_task(task: &mut Task) -> Result<(), String>;

    /// Runs in the thread of `before_step` for each task, before any task is allowed to start. An
    /// error stops a step of srun's, and is only logged for other steps.
    fn after_fork(task: &mut Task) -> Result<(), String>;

    /// Runs as the user in each task's process. An error stops the task.
    fn as_user(task: &mut Task) -> Result<(), String>;

    /// Runs in the thread of `before_step`, even if no task started. An error is only logged.
    fn after_step(task: &mut Task) -> Result<(), String>;
}

/// Set once `SBATCH_DATA_CLASS` has been copied into the [`inherited_variable`].
static IS_CLASS_FROM_VARIABLE: AtomicBool = AtomicBool::new(false);

fn class_option() -> sys::spank_option {
    // Slurm copies these strings and never writes to them.
    let usage = c"class of the data that the job handles (also SBATCH_DATA_CLASS)";
    let [name, arginfo, usage] = [CLASS_OPTION, c"NAME", usage].map(|it| it.as_ptr().cast_mut());
    sys::spank_option { name, arginfo, usage, has_arg: 1, val: 0, cb: Some(class_given) }
}

/// The variable in which Slurm passes the option on to jobs that a job submits, and to the later
/// parts of a heterogeneous job. The variable overrides #SBATCH, and the command line overrides it.
fn inherited_variable() -> String {
    format!("SLURM_SPANK_{CLASS_OPTION_VARIABLE}")
}

/// The option's callback. It removes an inherited class that differs from the script's own line,
/// because the inherited class would silently override that line.
unsafe extern "C" fn class_given(_: c_int, value: *const c_char, _: c_int) -> c_int {
    early_hook(|| {
        // SAFETY: Slurm passes NULL or the option's value, a C string that lasts for this call.
        let value = unsafe { libslurm::bytes(value) };
        let name = inherited_variable();
        let differs = env::var_os(&name).is_some_and(|old| Some(old.as_encoded_bytes()) != value);
        if differs && in_client() && !IS_CLASS_FROM_VARIABLE.load(Ordering::Relaxed) {
            // SAFETY: no other thread can use the environment, because a client reads its options
            // before it starts any thread.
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
    // SAFETY: the function takes no arguments, and may be called from any hook.
    unsafe { sys::spank_context() }
}

fn in_client() -> bool {
    [sys::S_CTX_LOCAL, sys::S_CTX_ALLOCATOR].contains(&context())
}

fn set_in_client(name: &str, value: &OsStr) {
    // SAFETY: no other thread can use the environment, because each caller runs while a client
    // reads its options, which is before the client starts any thread.
    unsafe { env::set_var(name, value) };
}

/// sbatch takes a zeroed 256 KiB buffer for each variable that it sets, and a SPANK option makes
/// it set more. After the first, glibc would serve them from the heap and clear them page by page,
/// which costs more than loading this plugin. Pinning glibc's own default threshold prevents that.
fn keep_large_buffers_mapped() {
    // SAFETY: it only sets a parameter of the allocator, before the client starts any thread.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

/// Logs an error, and returns it to Slurm only in a client, because on a node Slurm would drain the
/// node. No task escapes that way: `before_task` checks the work of the earlier hooks.
fn early_hook(hook: impl FnOnce() -> Result<(), String>) -> c_int {
    let status = status(guarded(hook));
    if status != SUCCESS && in_client() { status } else { SUCCESS }
}

/// # Safety
/// `handle` is the one that Slurm passed to the running hook.
unsafe fn offer_class_option(handle: sys::spank_t) -> Result<(), String> {
    if context() == sys::S_CTX_ALLOCATOR {
        keep_large_buffers_mapped();
    }
    let is_step = context() == sys::S_CTX_LOCAL && env::var_os("SLURM_JOB_ID").is_some();
    if let Some(class) = env::var_os(CLASS_VARIABLE).filter(|class| !class.is_empty())
        && in_client()
        && !is_step
    {
        set_in_client(&inherited_variable(), &class);
        IS_CLASS_FROM_VARIABLE.store(true, Ordering::Relaxed);
    }
    // SAFETY: by the contract `handle` is the running hook's. Slurm copies the option, whose
    // strings are static.
    check(unsafe { sys::spank_option_register(handle, &mut class_option()) }, "offer --data-class")
}

/// If the command line overrode `SBATCH_DATA_CLASS`, jobs that this job submits must not see the
/// old value.
fn update_class_variable() {
    if let Some(class) = env::var_os(CLASS_OPTION_VARIABLE)
        && env::var_os(CLASS_VARIABLE).is_some()
    {
        set_in_client(CLASS_VARIABLE, &class);
    }
}

#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Hook {
    Init,
    AfterOptions,
    BeforeTask,
    AsUser,
    AfterFork,
    Exit,
}

/// # Safety
/// `handle` is the one that Slurm passed to the running hook.
#[doc(hidden)]
pub unsafe fn call<P: SpankPlugin>(hook: Hook, handle: sys::spank_t) -> c_int {
    let (task, is_on_node) = (&mut Task(handle), context() == sys::S_CTX_REMOTE);
    match hook {
        Hook::Init => {
            if is_on_node && cfg!(not(keeps_pipes_from_steps)) {
                let failed = |error| format!("sguard: cannot close slurmd's leaked pipes: {error}");
                // SAFETY: only slurmstepd calls a hook in this context, and this is `slurm_spank_init`.
                early_hook(|| unsafe { leaked_pipes::close() }.map_err(failed));
            }
            early_hook(|| {
                if context() == sys::S_CTX_ALLOCATOR {
                    P::before_options();
                }
                // SAFETY: by the contract `handle` is the running hook's.
                unsafe { offer_class_option(handle) }
            })
        }
        Hook::AfterOptions if is_on_node => early_hook(|| P::before_step(task)),
        Hook::AfterOptions if in_client() => early_hook(|| {
            update_class_variable();
            P::in_client(&mut Client(handle));
            if context() == sys::S_CTX_LOCAL { P::in_srun(&mut Srun(handle)) } else { Ok(()) }
        }),
        Hook::AfterOptions => SUCCESS,
        Hook::BeforeTask => status(guarded(|| P::before_task(task))),
        Hook::AsUser => status(guarded(|| P::as_user(task))),
        Hook::AfterFork if task.kind() == Kind::Srun => status(guarded(|| P::after_fork(task))),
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
            use $crate::spank::{Hook, call};
            use $crate::sys::spank_t;

            $crate::plugin_identity!(b"sguard\0", b"spank\0");

            #[unsafe(export_name = "spank_plugin_version")]
            static SPANK_PLUGIN_VERSION: u32 = 1;

            $crate::export_spank_plugin!($plugin, slurm_spank_init, Init);
            $crate::export_spank_plugin!($plugin, slurm_spank_init_post_opt, AfterOptions);
            $crate::export_spank_plugin!($plugin, slurm_spank_task_init_privileged, BeforeTask);
            $crate::export_spank_plugin!($plugin, slurm_spank_task_init, AsUser);
            $crate::export_spank_plugin!($plugin, slurm_spank_task_post_fork, AfterFork);
            $crate::export_spank_plugin!($plugin, slurm_spank_exit, Exit);
        };
    };
    ($plugin:ty, $symbol:ident, $hook:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(handle: spank_t, _: c_int, _: *mut *mut c_char) -> c_int {
            // SAFETY: the handle is the one that Slurm passed to this hook.
            unsafe { call::<$plugin>(Hook::$hook, handle) }
        }
    };
}
