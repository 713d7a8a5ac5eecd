//! The fscrypt v2 ioctls.

use std::fs::File;
use std::path::Path;
use std::{io, mem};

use linux_raw_sys::{general as kernel, ioctl as request};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl};
use rustix::mm::{mlock, munlock};
use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use crate::fs::failed;

const ADD_KEY: Opcode = request::FS_IOC_ADD_ENCRYPTION_KEY as Opcode;
const REMOVE_KEY: Opcode = request::FS_IOC_REMOVE_ENCRYPTION_KEY_ALL_USERS as Opcode;
const GET_STATUS: Opcode = request::FS_IOC_GET_ENCRYPTION_KEY_STATUS as Opcode;
const SET_POLICY: Opcode = request::FS_IOC_SET_ENCRYPTION_POLICY as Opcode;
const GET_POLICY: Opcode = request::FS_IOC_GET_ENCRYPTION_POLICY_EX as Opcode;
const KEY_BYTES: usize = 64;

/// The kernel's name for a key. It reveals nothing of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyId(#[serde(with = "hex")] [u8; 16]);

impl KeyId {
    fn specifier(self) -> kernel::fscrypt_key_specifier {
        let mut specifier: kernel::fscrypt_key_specifier = zeroed();
        specifier.type_ = kernel::FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER;
        specifier.u.identifier = self.0;
        specifier
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyStatus {
    Absent,
    Present,
    /// Removed, but open files are still readable.
    InUse,
}

/// The kernel's argument structs, which hold only integers.
trait Plain {}
impl Plain for kernel::fscrypt_key_specifier {}
impl Plain for kernel::fscrypt_policy_v2 {}
impl Plain for kernel::fscrypt_get_policy_ex_arg {}
impl Plain for kernel::fscrypt_get_key_status_arg {}
impl Plain for kernel::fscrypt_remove_key_arg {}
impl Plain for AddKey {}

fn zeroed<T: Plain>() -> T {
    // SAFETY: zero is a valid value of every integer.
    unsafe { mem::zeroed() }
}

#[repr(C)]
struct AddKey {
    header: kernel::fscrypt_add_key_arg,
    key: [u8; KEY_BYTES],
}

/// Adds a new random key to the file system. Outside the kernel the key exists only in this
/// function, in memory that cannot be swapped out.
pub fn add_random_key(file_system: &File) -> io::Result<KeyId> {
    let mut argument: Box<AddKey> = Box::new(zeroed());
    argument.header.key_spec.type_ = kernel::FSCRYPT_KEY_SPEC_TYPE_IDENTIFIER;
    argument.header.raw_size = KEY_BYTES as u32;
    let memory = argument.key.as_mut_ptr().cast();
    // SAFETY: the range is the key's own memory.
    unsafe { mlock(memory, KEY_BYTES) }?;
    let added = crate::fill_random(&mut argument.key).and_then(|()| {
        // SAFETY: the request takes this header with `raw_size` bytes behind it.
        Ok(unsafe { ioctl(file_system, Updater::<ADD_KEY, AddKey>::new(&mut argument)) }?)
    });
    argument.key.zeroize();
    // SAFETY: the range is the key's own memory. A page that stays locked does no harm.
    let _ = unsafe { munlock(memory, KEY_BYTES) };
    // SAFETY: for this type of specifier the kernel fills in `identifier`.
    added.map(|()| KeyId(unsafe { argument.header.key_spec.u.identifier }))
}

/// Puts an empty directory, and all that is ever made in it, under `key`.
pub fn encrypt(dir: &File, key: KeyId) -> io::Result<()> {
    let mut policy = kernel::fscrypt_policy_v2 {
        version: kernel::FSCRYPT_POLICY_V2 as u8,
        contents_encryption_mode: kernel::FSCRYPT_MODE_AES_256_XTS as u8,
        filenames_encryption_mode: kernel::FSCRYPT_MODE_AES_256_CTS as u8,
        flags: kernel::FSCRYPT_POLICY_FLAGS_PAD_32 as u8,
        master_key_identifier: key.0,
        ..zeroed()
    };
    // SAFETY: the request reads the policy struct that `version` names.
    Ok(unsafe { ioctl(dir, Updater::<SET_POLICY, _>::new(&mut policy)) }?)
}

pub fn key_of(dir: &File) -> io::Result<KeyId> {
    let mut argument: kernel::fscrypt_get_policy_ex_arg = zeroed();
    argument.policy_size = size_of_val(&argument.policy) as u64;
    // SAFETY: the request writes at most `policy_size` bytes of policy.
    unsafe { ioctl(dir, Updater::<GET_POLICY, _>::new(&mut argument)) }?;
    // SAFETY: every byte of the union is initialised, and the version is checked below.
    let policy = unsafe { argument.policy.v2 };
    match u32::from(policy.version) {
        kernel::FSCRYPT_POLICY_V2 => Ok(KeyId(policy.master_key_identifier)),
        _ => Err(io::Error::other("it has an fscrypt policy that sguard did not set")),
    }
}

/// Succeeds also if the key is absent already, or if open files keep it in use.
pub fn remove_key(file_system: &File, key: KeyId) -> io::Result<()> {
    let mut argument = kernel::fscrypt_remove_key_arg { key_spec: key.specifier(), ..zeroed() };
    // SAFETY: the request takes this struct.
    match unsafe { ioctl(file_system, Updater::<REMOVE_KEY, _>::new(&mut argument)) } {
        Err(Errno::NOKEY) => Ok(()),
        removed => Ok(removed?),
    }
}

pub fn key_status(file_system: &File, key: KeyId) -> io::Result<KeyStatus> {
    let mut argument = kernel::fscrypt_get_key_status_arg { key_spec: key.specifier(), ..zeroed() };
    // SAFETY: the request takes this struct.
    unsafe { ioctl(file_system, Updater::<GET_STATUS, _>::new(&mut argument)) }?;
    Ok(match argument.status {
        kernel::FSCRYPT_KEY_STATUS_ABSENT => KeyStatus::Absent,
        kernel::FSCRYPT_KEY_STATUS_PRESENT => KeyStatus::Present,
        _ => KeyStatus::InUse,
    })
}

/// Fails unless a directory in `dir` can be encrypted.
pub fn probe(dir: &Path) -> io::Result<()> {
    // Asked for a directory's policy, a file system that can encrypt answers ENODATA, and any other
    // file system gives another error.
    let cause = match key_of(&File::open(dir).map_err(failed("open", dir))?) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NODATA) => return Ok(()),
        Err(_) => "cannot encrypt; it must be on ext4 with the \"encrypt\" feature",
        Ok(_) => "is encrypted itself",
    };
    Err(io::Error::new(io::ErrorKind::Unsupported, format!("{} {cause}", dir.display())))
}
