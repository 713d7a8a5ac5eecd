//! Keeps a process out of the kernel's keyrings. Keyrings outlast a job and have no namespace, so a
//! job could leave data there for a later job of another class.

use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter, sock_fprog,
};
use nix::errno::Errno;

/// For each `AUDIT_ARCH`, the number of `add_key`; `request_key` and `keyctl` are the next two. A
/// 64-bit process can also make 32-bit system calls, so those numbers are listed too.
const FIRST_CALL: [(u32, u32); 7] = [
    (0xc000_003e, 248), // x86-64
    (0x4000_0003, 286), // i386
    (0xc000_00b7, 217), // AArch64
    (0x4000_0028, 309), // Arm
    (0xc000_0015, 269), // POWER
    (0xc000_00f3, 217), // RISC-V
    (0x4000_00f3, 217), // RISC-V, 32 bits
];
/// The x32 ABI uses x86-64's numbers with this bit set.
const X32: u32 = 0x4000_0000;
/// Offsets in `struct seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCH_AT: u32 = 4;

/// Installs a seccomp filter for this thread and all that it starts. The keyring calls then fail
/// with ENOSYS, which programs expect in a container. It needs `CAP_SYS_ADMIN`.
pub fn deny() -> io::Result<()> {
    let mut filter = filter();
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Without this flag, a kernel before 5.16 turns on a Spectre mitigation that slows the job.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let mode = libc::c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
    // SAFETY: `program` points to `len` instructions, which the kernel copies before it returns.
    let status = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    Ok(Errno::result(status).map(drop)?)
}

/// The filter reads no argument, so the kernel can cache its result for each system call.
fn filter() -> Vec<sock_filter> {
    let jump = |test, k, jt, jf| sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt, jf, k };
    let plain = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let load = |offset| plain(BPF_LD | BPF_W | BPF_ABS, offset);
    let allow = plain(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW);
    let refuse = plain(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    let mut filter = vec![load(ARCH_AT)];
    for (arch, first) in FIRST_CALL {
        let judge = [
            load(NUMBER_AT),
            plain(BPF_ALU | BPF_AND | BPF_K, !X32),
            jump(BPF_JGE, first, 0, 2),
            jump(BPF_JGT, first + 2, 1, 0),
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
        std::thread::spawn(move || deny().map(|()| calls.map(exists))).join().unwrap().unwrap()
    }

    #[test]
    fn each_call_of_the_keyrings_is_gone_for_the_thread() {
        assert_eq!(exist_behind_filter(KEYRING_CALLS), [false; 3]);
        assert_eq!(KEYRING_CALLS.map(exists), [true; 3]);
    }

    #[test]
    fn the_neighbouring_calls_stay() {
        assert_eq!(exist_behind_filter([libc::SYS_waitid, libc::SYS_ioprio_set]), [true; 2]);
    }
}
