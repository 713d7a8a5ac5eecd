//! With `JobSubmitPlugins=stopwatch,sguard,stopwatch`, it logs the nanoseconds that the plugin
//! between its two calls took for each accepted job.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::OpenOptions;
use std::io::Write;
use std::time::Instant;

const LOG: &str = "/tmp/stopwatch";

sguard_slurm_plugin::plugin_identity!(b"stopwatch\0", b"job_submit/stopwatch\0");

thread_local! {
    static STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
}

#[unsafe(no_mangle)]
extern "C" fn job_submit(_: *mut c_void, _: u32, _: *mut c_void) -> c_int {
    let Some(elapsed) = STARTED.take().map(|started| started.elapsed()) else {
        STARTED.set(Some(Instant::now()));
        return 0;
    };
    let log = OpenOptions::new().append(true).create(true).open(LOG);
    let line = format!("{}\n", elapsed.as_nanos());
    log.and_then(|mut log| log.write_all(line.as_bytes())).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn job_modify(_: *mut c_void, _: *mut c_void, _: u32) -> c_int {
    0
}
