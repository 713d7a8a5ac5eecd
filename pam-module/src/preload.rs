//! Checks that an ssh session has a terminal. Only the session's first program can tell, so
//! `LD_PRELOAD` loads this module into that program too.

use std::env;
use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use sguard_sys::terminal;
use sguard_types::{ClassName, Console, ConsoleRefusal};

type Strings = *mut *const c_char;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: unsafe extern "C" fn(c_int, Strings, Strings) = at_load;

/// # Safety
/// `environment` is the program's own, as the C library passes it.
unsafe extern "C" fn at_load(_: c_int, _: Strings, environment: Strings) {
    // The variable is not set in sshd itself.
    let Some(class) = env::var_os(CHECK_VARIABLE) else { return };
    if let Some(message) = refusal(&class.to_string_lossy()) {
        let _ = writeln!(io::stderr(), "{message}");
        std::process::exit(1);
    }
    // SAFETY: the caller passes the program's own environment, and before `main` it has one thread.
    unsafe { remove_variables(environment, &[CHECK_VARIABLE, "LD_PRELOAD"]) };
}

/// Does not use `unsetenv`: bash has its own, which does nothing this early.
///
/// # Safety
/// `environment` is a writable list of C strings that ends in NULL, and no other thread uses it.
unsafe fn remove_variables(environment: Strings, names: &[&str]) {
    let (mut next, mut kept) = (environment, environment);
    loop {
        // SAFETY: `next` has not passed the NULL.
        let entry = unsafe { next.read() };
        // SAFETY: each entry before the NULL is a C string.
        let text = (!entry.is_null()).then(|| unsafe { CStr::from_ptr(entry) }.to_bytes());
        let name = text.and_then(|text| text.split(|&byte| byte == b'=').next());
        if !names.iter().any(|unwanted| Some(unwanted.as_bytes()) == name) {
            // SAFETY: `kept` is never ahead of `next`.
            unsafe { kept.write(entry) };
            kept = kept.wrapping_add(1);
        }
        if entry.is_null() {
            return;
        }
        next = next.wrapping_add(1);
    }
}

/// The path that this module was loaded from.
pub fn own_file() -> io::Result<OsString> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: the address is only looked up, and `found` has room for the answer.
    if unsafe { libc::dladdr((&raw const AT_LOAD).cast(), found.as_mut_ptr()) } == 0 {
        return Err(io::Error::other("pam_sguard.so cannot find its own file"));
    }
    // SAFETY: after a success the answer is filled in.
    let name = unsafe { found.assume_init() }.dli_fname;
    // SAFETY: it is the loader's own string, which lasts as long as this module.
    Ok(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into())
}

/// Why the session's first program may not run, if its output goes to a file or a pipe.
fn refusal(class: &str) -> Option<String> {
    let class = ClassName::new(class).ok()?;
    terminal::outputs_are_terminals().contains(&false).then(|| {
        let remedy = "log in with plain `ssh NODE` to look at it; \
                      to take results out, ask with `sguard data export`";
        ConsoleRefusal { remedy, ..Console::Terminal.refusal(&class) }.message("ssh refused")
    })
}

/// Holds the job's class while the session's first program has yet to be checked.
pub const CHECK_VARIABLE: &str = "SGUARD_NEEDS_TERMINAL";
