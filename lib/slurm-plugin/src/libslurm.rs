//! Slurm's log, its symbols and its strings. Slurm frees those strings, so its allocator must make them.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;
use std::{ptr, slice};

use crate::sys;

/// Writes each line to the log of the Slurm process, or to a client's stderr.
pub fn log_error(message: &str) {
    for line in message.lines() {
        let line = c_string(line.as_bytes());
        // SAFETY: the format takes exactly one string, and `line` ends in NUL.
        unsafe { sys::slurm_error(c"%s".as_ptr(), line.as_ptr()) };
    }
}

/// A symbol of the Slurm process that no header promises. If it were linked, and a release dropped
/// it, the plugin would not load.
pub fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `RTLD_DEFAULT` is always a valid handle, and `name` ends in NUL.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}

/// `text` up to its first NUL.
pub fn c_string(text: &[u8]) -> CString {
    CString::new(text.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default()
}

/// # Safety
/// `text` is NULL, or a C string that stays unchanged for `'a`.
pub unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: `text` is not NULL here, so by the contract it ends in NUL and lasts for `'a`.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
/// `array` is NULL, or holds `count` entries, each NULL or a C string. All stay unchanged for `'a`.
pub unsafe fn entries<'a>(
    array: *mut *mut c_char,
    count: usize,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + Clone {
    // SAFETY: `array` is not NULL here, so by the contract it holds `count` pointers for `'a`.
    let pointers = (!array.is_null()).then(|| unsafe { slice::from_raw_parts(array, count) });
    // SAFETY: by the contract each entry is NULL, or a C string that stays unchanged for `'a`.
    pointers.unwrap_or_default().iter().filter_map(|&entry| unsafe { bytes(entry) })
}

fn duplicate(text: &[u8]) -> *mut c_char {
    // SAFETY: the argument ends in NUL, lives until the call returns, and is only copied.
    unsafe { sys::slurm_xstrdup(c_string(text).as_ptr()) }
}

/// # Safety
/// `slot` holds NULL, or memory from Slurm's allocator that nothing else refers to.
unsafe fn free<T>(slot: &mut *mut T) {
    // SAFETY: by the contract the memory is ours to free. xfree accepts NULL, and leaves NULL.
    unsafe { sys::slurm_xfree(ptr::from_mut(slot).cast()) };
}

/// Copies a string and frees it.
///
/// # Safety
/// `text` is NULL, or a C string from Slurm's allocator that nothing else refers to.
pub unsafe fn take(mut text: *mut c_char) -> Option<Vec<u8>> {
    // SAFETY: by the contract `text` is NULL or a C string, and the borrow ends with the copy.
    let copy = unsafe { bytes(text) }.map(Vec::from);
    // SAFETY: by the contract Slurm allocated `text`, and only this function refers to it.
    unsafe { free(&mut text) };
    copy
}

/// # Safety
/// `slot` holds NULL, or memory from Slurm's allocator that nothing else refers to.
pub unsafe fn replace(slot: &mut *mut c_char, text: &[u8]) {
    let copy = duplicate(text);
    // SAFETY: by the contract Slurm allocated the old string, and only `slot` refers to it.
    unsafe { free(slot) };
    *slot = copy;
}

/// Adds `text`, after `separator` if the slot is not empty. Empty text changes nothing.
///
/// # Safety
/// `slot` holds NULL, or a C string from Slurm's allocator that nothing else refers to.
pub unsafe fn append(slot: &mut *mut c_char, separator: u8, text: &str) {
    if text.is_empty() {
        return;
    }
    // SAFETY: by the contract the slot holds NULL or a C string, and the borrow ends with the copy.
    let mut joined = unsafe { bytes(*slot) }.unwrap_or_default().to_vec();
    joined.extend((!joined.is_empty()).then_some(separator));
    joined.extend(text.as_bytes());
    // SAFETY: by the contract Slurm allocated the old string, and only `slot` refers to it.
    unsafe { replace(slot, &joined) };
}

/// Copies the entries into Slurm's memory, with a NULL after the last.
pub fn new_array(entries: &[Vec<u8>]) -> *mut *mut c_char {
    let (count, size) = (entries.len() + 1, size_of::<*mut c_char>());
    let caller = c"sguard".as_ptr();
    // SAFETY: the only pointers are the file's and the function's name, which end in NUL.
    let array = unsafe { sys::slurm_xcalloc(count, size, true, false, caller, 0, caller) }.cast();
    // SAFETY: with `may_fail` false, xcalloc returns `count` zeroed pointers, and never NULL.
    let slots: &mut [*mut c_char] = unsafe { slice::from_raw_parts_mut(array, count) };
    for (slot, entry) in slots.iter_mut().zip(entries) {
        *slot = duplicate(entry);
    }
    array
}

/// # Safety
/// `array` is NULL, or holds `count` entries. The array and each entry that is not NULL come from
/// Slurm's allocator, and nothing else refers to them.
pub unsafe fn free_array(mut array: *mut *mut c_char, count: usize) {
    if array.is_null() {
        return;
    }
    // SAFETY: `array` is not NULL here, so by the contract it holds `count` pointers, all ours.
    for entry in unsafe { slice::from_raw_parts_mut(array, count) } {
        // SAFETY: by the contract Slurm allocated the entry, and only the array refers to it.
        unsafe { free(entry) };
    }
    // SAFETY: by the contract Slurm allocated the array, and the loop's borrow of it has ended.
    unsafe { free(&mut array) };
}
