//! The `bpf` system call. Its argument is a union with one layout per command, as in `linux/bpf.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use rustix::path::Arg;

use super::Hook;
use crate::fs::if_present;

const MAP_CREATE: i32 = 0;
const MAP_LOOKUP: i32 = 1;
const MAP_UPDATE: i32 = 2;
const MAP_NEXT_KEY: i32 = 4;
const PROGRAM_LOAD: i32 = 5;
const OBJECT_PIN: i32 = 6;
const OBJECT_GET: i32 = 7;
const OBJECT_INFO: i32 = 15;
const TYPES_LOAD: i32 = 18;
const LINK_CREATE: i32 = 28;

/// # Safety
/// `argument` has the layout that `command` takes. Each address in it is valid for what the
/// command reads or writes there.
unsafe fn bpf<T>(command: i32, argument: &mut T) -> io::Result<RawFd> {
    let (address, size) = (std::ptr::from_mut(argument), size_of::<T>());
    // SAFETY: the size is the argument's, and the caller vouches for the rest.
    Ok(Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, address, size) })? as RawFd)
}

/// # Safety
/// As for [`bpf`], and the command returns a new descriptor.
unsafe fn create<T>(command: i32, mut argument: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller guarantees the layout of `argument` and the addresses in it.
    let fd = unsafe { bpf(command, &mut argument) }?;
    // SAFETY: the kernel has just made this descriptor, and nothing else has it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

#[repr(C)]
#[derive(Default)]
pub struct NewMap {
    pub kind: u32,
    pub key_bytes: u32,
    pub value_bytes: u32,
    pub capacity: u32,
    pub flags: u32,
    pub unused: [u32; 7],
    pub types: RawFd,
    pub key_type: u32,
    pub value_type: u32,
}

/// A map. Its sizes come from the kernel, so every buffer can be checked against them.
pub struct Map {
    pub fd: OwnedFd,
    key_bytes: usize,
    value_bytes: usize,
}

impl Map {
    pub fn create(map: NewMap) -> io::Result<Self> {
        // SAFETY: the layout is the command's, and holds no address.
        Self::of(unsafe { create(MAP_CREATE, map) }?)
    }

    /// `fd` must not be a per-CPU map, whose values are larger than their stated size.
    pub(super) fn of(fd: OwnedFd) -> io::Result<Self> {
        #[repr(C)]
        struct Question(RawFd, u32, u64);
        let mut info = [0_u32; 4];
        let mut question =
            Question(fd.as_raw_fd(), size_of_val(&info) as u32, info.as_mut_ptr() as u64);
        // SAFETY: the layout is the command's, and `info` has the size that is given.
        unsafe { bpf(OBJECT_INFO, &mut question) }?;
        let [_kind, _id, key_bytes, value_bytes] = info.map(|number| number as usize);
        Ok(Self { fd, key_bytes, value_bytes })
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        if_present(self.on_entry(MAP_LOOKUP, Some(key), vec![0; self.value_bytes]))
    }

    pub fn set(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.on_entry(MAP_UPDATE, Some(key), value.to_vec()).map(drop)
    }

    /// Gives the first key if `key` is `None`, and `None` after the last key.
    pub(super) fn key_after(&self, key: Option<&[u8]>) -> io::Result<Option<Vec<u8>>> {
        if_present(self.on_entry(MAP_NEXT_KEY, key, vec![0; self.key_bytes]))
    }

    /// Runs `MAP_LOOKUP` or `MAP_UPDATE` on the value in `data`, or has `MAP_NEXT_KEY` fill it.
    fn on_entry(&self, command: i32, key: Option<&[u8]>, mut data: Vec<u8>) -> io::Result<Vec<u8>> {
        #[repr(C)]
        struct Entry {
            map: RawFd,
            padding: u32,
            key: u64,
            value: u64,
            flags: u64,
        }
        let data_bytes = if command == MAP_NEXT_KEY { self.key_bytes } else { self.value_bytes };
        if data.len() != data_bytes || key.is_some_and(|key| key.len() != self.key_bytes) {
            return Err(Errno::EINVAL.into());
        }
        let (key, value) = (key.map_or(0, |key| key.as_ptr() as u64), data.as_mut_ptr() as u64);
        let mut entry = Entry { map: self.fd.as_raw_fd(), padding: 0, key, value, flags: 0 };
        // SAFETY: the layout is the command's, and both buffers have the sizes that it takes.
        unsafe { bpf(command, &mut entry) }.map(|_| data)
    }
}

/// `types` is in the BPF Type Format.
pub fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Types {
        data: u64,
        log: u64,
        bytes: u32,
        unused: u32,
    }
    let types = Types { data: types.as_ptr() as u64, log: 0, bytes: types.len() as u32, unused: 0 };
    // SAFETY: the layout is the command's, and the size is that of the data.
    unsafe { create(TYPES_LOAD, types) }
}

/// The kernel's verifier writes into `log`, unless that is empty.
pub fn load_program(kind: u32, hook: u32, code: &[[u8; 8]], log: &mut [u8]) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Program {
        kind: u32,
        length: u32,
        code: u64,
        licence: u64,
        log_level: u32,
        log_bytes: u32,
        log: u64,
        unused: [u32; 2],
        name: [u8; 16],
        device: u32,
        hook: u32,
    }
    let program = Program {
        kind,
        length: code.len() as u32,
        code: code.as_ptr() as u64,
        licence: c"MIT OR Apache-2.0".as_ptr() as u64,
        log_level: (!log.is_empty()).into(),
        log_bytes: log.len() as u32,
        log: if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
        unused: [0; 2],
        name: *b"sguard\0\0\0\0\0\0\0\0\0\0",
        device: 0,
        hook,
    };
    // SAFETY: the layout is the command's, both sizes are right, and the licence ends in NUL.
    unsafe { create(PROGRAM_LOAD, program) }
}

/// Has the program run for `target`, which is a network namespace, or a cgroup and all below it,
/// until the pin at `path` is removed.
pub fn attach(program: &OwnedFd, target: &File, hook: Hook, path: &Path) -> io::Result<()> {
    let link = [program.as_raw_fd(), target.as_raw_fd(), hook as i32, 0];
    // SAFETY: the command takes these four numbers, of which the last is for flags.
    let link = unsafe { create(LINK_CREATE, link) }?;
    pin(&link, path)
}

#[repr(C)]
struct Pinned {
    path: u64,
    object: RawFd,
    flags: u32,
}

/// Gives a map, a program or a link a name in a BPF file system, which keeps it alive.
pub fn pin(object: &OwnedFd, path: &Path) -> io::Result<()> {
    let path = path.into_c_str()?;
    let mut pinned = Pinned { path: path.as_ptr() as u64, object: object.as_raw_fd(), flags: 0 };
    // SAFETY: the layout is the command's, and the path ends in NUL.
    unsafe { bpf(OBJECT_PIN, &mut pinned) }.map(drop)
}

pub fn open_pinned(path: &Path) -> io::Result<OwnedFd> {
    let path = path.into_c_str()?;
    // SAFETY: the layout is the command's, and the path ends in NUL.
    unsafe { create(OBJECT_GET, Pinned { path: path.as_ptr() as u64, object: 0, flags: 0 }) }
}
