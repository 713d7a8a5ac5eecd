//! Takes system calls away from this thread and all that it starts. It needs `CAP_SYS_ADMIN`.

use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter, sock_fprog,
};
use nix::errno::Errno;

/// The first and the last number of some system calls, in each `AUDIT_ARCH`. A 64-bit process can
/// also make 32-bit system calls, so those numbers are listed too.
type Calls = [(u32, u32); ARCHITECTURES.len()];

/// x86-64, i386, AArch64, Arm, POWER, and RISC-V with 64 and 32 bits.
const ARCHITECTURES: [u32; 7] =
    [0xc000_003e, 0x4000_0003, 0xc000_00b7, 0x4000_0028, 0xc000_0015, 0xc000_00f3, 0x4000_00f3];

/// `add_key`, `request_key` and `keyctl`.
const KEYRINGS: Calls =
    [(248, 250), (286, 288), (217, 219), (309, 311), (269, 271), (217, 219), (217, 219)];
const LISTEN: Calls =
    [(50, 50), (363, 363), (201, 201), (284, 284), (329, 329), (201, 201), (201, 201)];

/// The x32 ABI uses x86-64's numbers with this bit set.
const X32: u32 = 0x4000_0000;
/// Offsets in `struct seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;

/// Keyrings outlast a job and have no namespace, so a job could leave data there for a later job of
/// another class. The calls fail with ENOSYS, which programs expect in a container.
pub fn deny_keyrings() -> io::Result<()> {
    deny(KEYRINGS, libc::ENOSYS)
}

pub fn deny_listening() -> io::Result<()> {
    deny(LISTEN, libc::EACCES)
}

fn deny(calls: Calls, error: i32) -> io::Result<()> {
    let mut filter = filter(calls, error);
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Without this flag, a kernel before 5.16 turns on a Spectre mitigation that slows the job.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let mode = libc::c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
    // SAFETY: `program` points to `len` instructions, which the kernel copies before it returns.
    let status = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    Ok(Errno::result(status).map(drop)?)
}

/// The filter reads no argument, so the kernel can cache its result for each system call.
fn filter(calls: Calls, error: i32) -> Vec<sock_filter> {
    let jump = |test, k, jt, jf| sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt, jf, k };
    let plain = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset| plain(BPF_LD | BPF_W | BPF_ABS, offset);
    let allow = plain(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW);
    let refuse = plain(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | error as u32);
    let mut filter = vec![load(ARCH_AT)];
    for (arch, (first, last)) in ARCHITECTURES.into_iter().zip(calls) {
        let judge = [
            load(NUMBER_AT),
            plain(BPF_ALU | BPF_AND | BPF_K, !X32),
            jump(BPF_JGE, first, 0, 2),
            jump(BPF_JGT, last, 1, 0),
            refuse,
            allow,
        ];
        filter.push(jump(BPF_JEQ, arch, 0, judge.len() as u8));
        filter.extend(judge);
    }
    filter.push(allow);
    filter
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYRING_CALLS: [libc::c_long; 3] =
        [libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl];

    fn exists(call: libc::c_long) -> bool {
        // SAFETY: with these arguments each call fails, and touches no memory.
        let status = unsafe { libc::syscall(call, -1_i64, 0_i64, 0_i64, 0_i64, 0_i64) };
        Errno::result(status) != Err(Errno::ENOSYS)
    }

    fn exist_behind_filter<const N: usize>(calls: [libc::c_long; N]) -> [bool; N] {
        std::thread::spawn(move || deny_keyrings().map(|()| calls.map(exists)))
            .join()
            .unwrap()
            .unwrap()
    }

    #[test]
    fn each_call_of_the_keyrings_is_gone_for_the_thread() {
        assert_eq!(exist_behind_filter(KEYRING_CALLS), [false; 3]);
        assert_eq!(KEYRING_CALLS.map(exists), [true; 3]);
    }

    #[test]
    fn a_thread_that_may_not_listen_can_still_connect() {
        use std::net::{TcpListener, TcpStream};
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        let restricted = std::thread::spawn(move || {
            deny_listening().unwrap();
            TcpStream::connect(address).unwrap();
            TcpListener::bind("127.0.0.1:0").unwrap_err().kind()
        });
        assert_eq!(restricted.join().unwrap(), io::ErrorKind::PermissionDenied);
    }

    #[test]
    fn the_neighbouring_calls_stay() {
        assert_eq!(exist_behind_filter([libc::SYS_waitid, libc::SYS_ioprio_set]), [true; 2]);
    }
}
