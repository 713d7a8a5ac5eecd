//! Stands in for pyxis, which no distribution packages. It has that plugin's name and the two options
//! that choose a container, and each task prints what pyxis would start, in the hook in which it would.

use std::ffi::{CStr, c_char, c_int};

use sguard_slurm::container::PYXIS_OPTIONS;
use sguard_slurm_plugin::sys;

sguard_slurm_plugin::plugin_identity!(b"pyxis\0", b"spank\0");

#[unsafe(export_name = "spank_plugin_version")]
static SPANK_PLUGIN_VERSION: u32 = 1;

fn options() -> [sys::spank_option; 2] {
    PYXIS_OPTIONS.map(|option| {
        let text = option.name.as_ptr().cast_mut();
        sys::spank_option { name: text, arginfo: text, usage: text, has_arg: 1, val: 0, cb: None }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_init(
    handle: sys::spank_t,
    _: c_int,
    _: *mut *mut c_char,
) -> c_int {
    for mut option in options() {
        // SAFETY: the handle is the one that Slurm passed, and the option is copied.
        unsafe { sys::spank_option_register(handle, &mut option) };
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_task_init(
    handle: sys::spank_t,
    _: c_int,
    _: *mut *mut c_char,
) -> c_int {
    for mut option in options() {
        let mut value = std::ptr::null_mut();
        // SAFETY: the handle is the one that Slurm passed, and both other arguments outlive the call.
        unsafe { sys::spank_option_getopt(handle, &mut option, &mut value) };
        if !value.is_null() {
            // SAFETY: Slurm left a string of its own there.
            println!("pyxis starts {}", unsafe { CStr::from_ptr(value) }.to_string_lossy());
        }
    }
    0
}
