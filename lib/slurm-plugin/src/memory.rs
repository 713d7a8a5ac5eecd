//! Strings that Slurm owns. Slurm frees them, so Slurm's allocator has to make them.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use super::{c_string, sys};

/// # Safety
/// `text` is NULL or a C string that stays unchanged for `'a`.
pub unsafe fn bytes<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: not NULL here, and the caller vouches for the rest.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
/// `array` is NULL or holds `count` entries that meet the terms of [`bytes`].
pub unsafe fn entries<'a>(array: *mut *mut c_char, count: usize) -> Vec<&'a [u8]> {
    if array.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller vouches for the length.
    let pointers = unsafe { slice::from_raw_parts(array, count) };
    // SAFETY: the caller vouches for each entry.
    pointers.iter().filter_map(|&entry| unsafe { bytes(entry) }).collect()
}

fn duplicate(text: &[u8]) -> *mut c_char {
    // SAFETY: the argument ends in NUL and is only copied.
    unsafe { sys::slurm_xstrdup(c_string(text).as_ptr()) }
}

/// # Safety
/// `slot` holds NULL or memory from Slurm's allocator that nothing else refers to.
unsafe fn free<T>(slot: &mut *mut T) {
    // SAFETY: as above. xfree accepts NULL, and leaves NULL in the slot.
    unsafe { sys::slurm_xfree(ptr::from_mut(slot).cast()) };
}

/// Copies a string and frees it.
///
/// # Safety
/// `text` is NULL, or a C string from Slurm's allocator that nothing else refers to.
pub unsafe fn take(mut text: *mut c_char) -> Option<Vec<u8>> {
    // SAFETY: the caller vouches for the string, which is copied before it is freed.
    let copy = unsafe { bytes(text) }.map(Vec::from);
    // SAFETY: passed on from the caller.
    unsafe { free(&mut text) };
    copy
}

/// # Safety
/// As for [`free`].
pub unsafe fn replace(slot: &mut *mut c_char, text: &[u8]) {
    let copy = duplicate(text);
    // SAFETY: passed on from the caller.
    unsafe { free(slot) };
    *slot = copy;
}

/// Adds `text`, after `separator` if the slot holds some already. Empty text changes nothing.
///
/// # Safety
/// As for [`free`], and the slot holds NULL or a C string.
pub unsafe fn append(slot: &mut *mut c_char, separator: u8, text: &str) {
    if text.is_empty() {
        return;
    }
    // SAFETY: the caller vouches for the string, which is copied before it is freed.
    let mut joined = unsafe { bytes(*slot) }.unwrap_or_default().to_vec();
    joined.extend((!joined.is_empty()).then_some(separator));
    joined.extend(text.as_bytes());
    // SAFETY: passed on from the caller.
    unsafe { replace(slot, &joined) };
}

/// The entries in Slurm's memory, with a NULL after the last.
pub fn new_array(entries: &[Vec<u8>]) -> *mut *mut c_char {
    let (count, size) = (entries.len() + 1, size_of::<*mut c_char>());
    let caller = c"sguard".as_ptr();
    // SAFETY: both names end in NUL. As `may_fail` is false, the result is never NULL.
    let array = unsafe { sys::slurm_xcalloc(count, size, true, false, caller, 0, caller) }.cast();
    // SAFETY: that many zeroed pointers were allocated just now.
    let slots: &mut [*mut c_char] = unsafe { slice::from_raw_parts_mut(array, count) };
    for (slot, entry) in slots.iter_mut().zip(entries) {
        *slot = duplicate(entry);
    }
    array
}

/// # Safety
/// `array` is NULL, or it and its `count` entries each meet the terms of [`free`].
pub unsafe fn free_array(mut array: *mut *mut c_char, count: usize) {
    if array.is_null() {
        return;
    }
    // SAFETY: the caller vouches for the length.
    for entry in unsafe { slice::from_raw_parts_mut(array, count) } {
        // SAFETY: the caller vouches for each entry.
        unsafe { free(entry) };
    }
    // SAFETY: the caller vouches for the array, and the loop's borrow of it has ended.
    unsafe { free(&mut array) };
}
