//! The parts of the kernel's BPF that the firewall needs: maps, programs on cgroups, and pins.

#[allow(unsafe_code)]
mod sys;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use self::sys::NewMap;
pub use self::sys::{Map, attach, open_pinned, pin};

/// Where a program runs, for each socket that was made in its cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Ingress = 0,
    Egress = 1,
    SocketEvents = 3,
    Bind4 = 8,
    Bind6 = 9,
    Connect4 = 10,
    Connect6 = 11,
    /// For each packet in a network namespace that belongs to no connection yet.
    SocketLookup = 36,
}

/// The verifier gives up whenever the thread has a signal waiting, even one that it will ignore.
const LOAD_ATTEMPTS: usize = 20;

/// If the kernel's verifier rejects the program, the error has the last line of its log.
pub fn load(hook: Hook, code: &[[u8; 8]]) -> io::Result<OwnedFd> {
    // The values of `enum bpf_prog_type`.
    let kind = match hook {
        Hook::Ingress | Hook::Egress => 8,
        Hook::SocketEvents => 13,
        Hook::Bind4 | Hook::Bind6 | Hook::Connect4 | Hook::Connect6 => 18,
        Hook::SocketLookup => 30,
    };
    let load = |log: &mut [u8]| {
        let mut attempts =
            (0..LOAD_ATTEMPTS).map(|_| sys::load_program(kind, hook as u32, code, log));
        let is_interrupted = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
        attempts
            .find(|it| !it.as_ref().is_err_and(is_interrupted))
            .unwrap_or(Err(io::ErrorKind::WouldBlock.into()))
    };
    load(&mut []).map_err(|error| {
        let mut log = vec![0; 1 << 20];
        let _ = load(&mut log);
        let log = String::from_utf8_lossy(&log);
        // The very last line holds only statistics.
        let cause = log.trim_end_matches('\0').lines().nth_back(1).unwrap_or_default();
        io::Error::new(error.kind(), format!("the kernel refuses a BPF program: {error} {cause}"))
    })
}

impl Map {
    fn sized(kind: u32, key_bytes: u32, value_bytes: u32, capacity: u32) -> io::Result<Self> {
        Self::create(NewMap { kind, key_bytes, value_bytes, capacity, ..NewMap::default() })
    }

    /// A hash map that refuses new keys once it is full.
    pub fn hash(key_bytes: u32, value_bytes: u32, capacity: u32) -> io::Result<Self> {
        Self::sized(1, key_bytes, value_bytes, capacity)
    }

    /// A hash map that drops its least recently used keys once it is full.
    pub fn cache(key_bytes: u32, value_bytes: u32, capacity: u32) -> io::Result<Self> {
        Self::sized(9, key_bytes, value_bytes, capacity)
    }

    /// One value, under the key `0_u32`, which programs use as plain memory.
    pub fn memory(bytes: u32) -> io::Result<Self> {
        Self::sized(2, 4, bytes, 1)
    }

    /// A ring buffer. `epoll` finds it readable once a program has written to it.
    pub fn ring_buffer() -> io::Result<Self> {
        const LARGEST_PAGE: u32 = 64 << 10;
        Self::sized(27, 0, 0, LARGEST_PAGE)
    }

    /// A `u32` for each socket, which is freed with it. The key is a descriptor of the socket.
    pub fn socket_storage() -> io::Result<Self> {
        const NO_PREALLOCATION: u32 = 1;
        // The kernel wants the types of key and value in BTF. Both are the integer defined here.
        let (magic, version, flags) = (0xeb9f_u16.to_ne_bytes(), 1, 0);
        let sizes_and_offsets = [24_u32, 0, 16, 16, 5].map(u32::to_ne_bytes).concat();
        let (name_at, kind, bytes, bits) = (1_u32, 1 << 24, 4, 32);
        let integer = [name_at, kind, bytes, bits].map(u32::to_ne_bytes).concat();
        let types = [&magic[..], &[version, flags], &sizes_and_offsets, &integer, b"\0u32\0"];
        let types = sys::load_types(&types.concat())?;
        Self::create(NewMap {
            kind: 24,
            key_bytes: 4,
            value_bytes: 4,
            flags: NO_PREALLOCATION,
            types: types.as_raw_fd(),
            key_type: 1,
            value_type: 1,
            ..NewMap::default()
        })
    }

    pub fn open(pinned: &Path) -> io::Result<Self> {
        Self::of(open_pinned(pinned)?)
    }

    pub fn entries(&self) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (mut entries, mut last) = (Vec::new(), None);
        while let Some(key) = self.key_after(last.as_deref())? {
            entries.extend(self.get(&key)?.map(|value| (key.clone(), value)));
            last = Some(key);
        }
        Ok(entries)
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::os::unix::thread::JoinHandleExt;
    use std::thread;
    use std::time::Duration;

    use nix::sys::signal::{SigHandler, Signal, signal};

    use super::*;

    #[test]
    fn a_signal_does_not_keep_a_program_from_loading() {
        extern "C" fn ignore(_: i32) {}
        // SAFETY: the handler does nothing.
        unsafe { signal(Signal::SIGURG, SigHandler::Handler(ignore)) }.unwrap();
        // So many instructions keep the verifier busy while the signals arrive.
        let (allow, exit) = ([0xb7, 0, 0, 0, 1, 0, 0, 0], [0x95, 0, 0, 0, 0, 0, 0, 0]);
        let code = [vec![allow; 200_000], vec![exit]].concat();
        let loading = thread::spawn(move || load(Hook::Egress, &code));
        for _ in 0..LOAD_ATTEMPTS / 2 {
            // SAFETY: the thread is not yet joined, so its id is valid.
            unsafe { libc::pthread_kill(loading.as_pthread_t(), libc::SIGURG) };
            thread::sleep(Duration::from_millis(5));
        }
        loading.join().unwrap().unwrap();
    }
}
