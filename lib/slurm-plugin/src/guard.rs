//! Keeps a panic from unwinding into Slurm.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::libslurm::log_error;
use crate::sys;

#[cfg(not(panic = "unwind"))]
compile_error!("sguard's plugins need panic = \"unwind\": an abort would take slurmctld down");

/// Runs `hook`. A panic is logged and becomes a refusal, like any other error.
pub fn guarded<T>(hook: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    // Unwind safety: after a panic the job is refused, so nothing uses a half-changed request.
    catch_unwind(AssertUnwindSafe(hook)).unwrap_or_else(|panic| {
        let cause = (panic.downcast_ref::<&str>().copied())
            .or(panic.downcast_ref::<String>().map(String::as_str));
        log_error(&format!("sguard: panic: {}", cause.unwrap_or("no message")));
        Err("sguard: job refused: internal error, not a fault in your job.\n\
             sguard: ask your admin to look for \"sguard: panic\" in Slurm's log."
            .into())
    })
}

pub const SUCCESS: c_int = sys::SLURM_SUCCESS as c_int;

/// Logs an error, and gives the value that a hook returns to Slurm.
pub fn status(result: Result<(), String>) -> c_int {
    result.inspect_err(|message| log_error(message)).map_or(sys::SLURM_ERROR, |()| SUCCESS)
}
