//! The edge between PAM's C and the module.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use crate::Denied;

type Handle = *mut c_void;
type Text = *const c_char;

const SUCCESS: c_int = 0;
const SESSION_ERROR: c_int = 14;
const ERROR_MESSAGE: c_int = 3;
const LOG_ERROR: c_int = 3;

// Linked by its full name, so that the build needs no development package.
#[link(name = "libpam.so.0", modifiers = "+verbatim")]
unsafe extern "C" {
    fn pam_get_user(handle: Handle, user: *mut Text, prompt: Text) -> c_int;
    fn pam_getenv(handle: Handle, name: Text) -> Text;
    fn pam_putenv(handle: Handle, entry: Text) -> c_int;
    fn pam_prompt(handle: Handle, style: c_int, answer: *mut Text, format: Text, ...) -> c_int;
    fn pam_syslog(handle: Handle, priority: c_int, format: Text, ...);
}

/// A PAM handle. It exists only during a call from PAM, so the handle is always valid.
pub struct Session(Handle);

/// # Safety
/// `text` is NULL, or ends in NUL and lasts for this call.
unsafe fn copy(text: Text) -> Option<OsString> {
    // SAFETY: `text` is not NULL, so by the caller's guarantee it is a valid C string.
    (!text.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).into())
}

impl Session {
    pub fn user(&self) -> Option<String> {
        let mut name = ptr::null();
        // SAFETY: the handle is current, and `name` outlives the call. After a failure it is NULL.
        unsafe { pam_get_user(self.0, &mut name, ptr::null()) };
        // SAFETY: PAM left NULL or a string of its own.
        unsafe { copy(name) }?.into_string().ok()
    }

    pub fn env(&self, name: &str) -> Option<OsString> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is current, and the name ends in NUL.
        let value = unsafe { pam_getenv(self.0, name.as_ptr()) };
        // SAFETY: PAM gave NULL or a string of its own.
        unsafe { copy(value) }
    }

    pub fn set_env(&mut self, name: &str, value: &OsStr) -> io::Result<()> {
        let entry = CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?;
        // SAFETY: the handle is current, and the entry ends in NUL and is copied.
        match unsafe { pam_putenv(self.0, entry.as_ptr()) } {
            SUCCESS => Ok(()),
            code => Err(io::Error::other(format!("cannot set {name}: PAM error {code}"))),
        }
    }

    /// Tells both the user and the system's log.
    fn complain(&self, message: &str) {
        let (format, text) = (c"%s".as_ptr(), CString::new(message).unwrap_or_default());
        // SAFETY: the handle is current, and the format takes exactly one string.
        unsafe { pam_syslog(self.0, LOG_ERROR, format, text.as_ptr()) };
        // SAFETY: the handle is current, the format takes one string, and no answer is asked for.
        unsafe { pam_prompt(self.0, ERROR_MESSAGE, ptr::null_mut(), format, text.as_ptr()) };
    }
}

/// # Safety
/// `pam` is the handle that PAM passes for this call.
#[unsafe(no_mangle)]
unsafe extern "C" fn pam_sm_open_session(pam: Handle, _: c_int, _: c_int, _: *const Text) -> c_int {
    let mut session = Session(pam);
    // Unwind safety: after a panic the session is denied.
    let opened = catch_unwind(AssertUnwindSafe(|| crate::open_session(&mut session)));
    let opened = opened.unwrap_or_else(|_| Err(Denied::because("internal error")));
    let Err(Denied(message)) = opened else { return SUCCESS };
    session.complain(&message);
    SESSION_ERROR
}

#[unsafe(no_mangle)]
extern "C" fn pam_sm_close_session(_: Handle, _: c_int, _: c_int, _: *const Text) -> c_int {
    SUCCESS
}
