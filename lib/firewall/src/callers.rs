//! The programs that decide who may connect to a job's listening sockets.
//!
//! It is not enough to drop the job's replies. Under a flood the kernel replies with a SYN cookie,
//! which bypasses the cgroup's programs, and the peer could then send the job commands.
//!
//! `ingress` knows exactly whose socket a packet is for, but it runs for each packet, which costs
//! fast traffic 2 to 3%. So a job that has a whole node gets `listen` and `lookup`, which run once
//! for each connection. They go by the port alone, which is ambiguous when jobs share a node.

use std::{fs, io};

use crate::assembler::Operation::And;
use crate::assembler::Register::{self, R0, R1, R2, Stack};
use crate::assembler::Test::{Equal, NotEqual};
use crate::assembler::Width::{U8, U16, U32, U64};
use crate::assembler::{Assembler, DROP, Helper, Label, PASS};
use crate::field;
use crate::flow::{self, CONTEXT, Direction, Job, PORT, PROTOCOL, PURPOSE, SPARE};
use crate::maps::{Maps, PortOwner};
use crate::rules::{Purpose, TCP};

/// `TCP_LISTEN`, and the event `BPF_SOCK_OPS_TCP_LISTEN_CB`.
const LISTENING: u32 = 10;
const BEGINS_TO_LISTEN: u32 = 11;

/// The first bytes of the names of the programs that slurmctld connects back to: srun and salloc.
const CALLED_BACK: [&[u8; 4]; 2] = [b"srun", b"sall"];

/// Call this in an srun inside a job, before it listens. [`bind`] recognises srun by its name, and
/// a site's wrapper can run it under another.
pub fn rename_process_to_srun() -> io::Result<()> {
    fs::write("/proc/self/comm", CALLED_BACK[0])
}

/// Marks the sockets of an srun, and keeps the job from binding a service's port, on which `lookup`
/// lets every peer in. The kernel would allow that port on another address, or once the service has
/// stopped.
pub fn bind(code: &mut Assembler, &Job { maps, error, .. }: &Job) {
    let [is_free, is_srun] = [(); 2].map(|()| code.label());
    code.call(Helper::GetCurrentUidGid);
    code.jump_if_32(R0, Equal, 0, PASS);
    code.load(U32, R1, CONTEXT, field::CALLING_TYPE);
    code.jump_if(R1, NotEqual, libc::SOCK_STREAM, PASS);
    code.load(U32, R2, CONTEXT, field::GIVEN_PORT);
    code.port_to_host(R2);
    take_owner(code, maps);
    code.jump_if(R2, NotEqual, PortOwner::Service as i32, is_free);
    flow::refuse(code, error);

    // A process that only pretends to be srun opens just its own port, and its replies are counted.
    code.place(is_free);
    code.set_stack_address(R1, SPARE);
    code.set(R2, 8);
    code.call(Helper::GetCurrentComm);
    code.load(U32, R1, Stack, SPARE);
    for name in CALLED_BACK {
        code.jump_if_32(R1, Equal, u32::from_ne_bytes(*name), is_srun);
    }
    code.jump(PASS);

    code.place(is_srun);
    code.load(U64, R2, CONTEXT, field::CALLING_SOCKET);
    flow::find_purpose(code, maps, true, PASS);
    code.store(U32, R0, 0, Purpose::Notice as i32);
}

pub fn ingress(code: &mut Assembler, job: &Job) {
    code.load(U64, R1, CONTEXT, field::PACKET_SOCKET);
    code.jump_if(R1, Equal, 0, PASS);
    code.load(U32, R2, R1, field::SOCKET_STATE);
    code.jump_if_32(R2, NotEqual, LISTENING, PASS);
    // The register holds the port only until the flow is on the stack.
    code.load(U32, PURPOSE, R1, field::SOCKET_PORT);
    flow::pass_if_owned_by_root(code);
    flow::take_header(code, Direction::Inbound);
    code.store(U16, Stack, PORT, PURPOSE);
    judge(code, job, |code, other| require_srun(code, job.maps, field::PACKET_SOCKET, other));
}

/// Notes each port on which the job listens. The port counts as the job's until the job ends.
pub fn listen(code: &mut Assembler, &Job { maps, .. }: &Job) {
    let note = code.label();
    let owner = Register::R8;
    code.require(U32, CONTEXT, field::EVENT, BEGINS_TO_LISTEN, PASS);
    code.set(owner, PortOwner::Job as i32);
    require_srun(code, maps, field::EVENT_SOCKET, note);
    code.set(owner, PortOwner::Srun as i32);

    code.place(note);
    code.load(U32, R2, CONTEXT, field::EVENT_PORT);
    take_owner(code, maps);
    code.jump_if(R2, Equal, PortOwner::Service as i32, PASS);
    code.store(U8, R1, 0, owner);
}

pub fn lookup(code: &mut Assembler, job: &Job) {
    let [ipv6, has_address] = [(); 2].map(|()| code.label());
    let owner = Register::R8;
    code.require(U32, CONTEXT, field::LOOKUP_PROTOCOL, TCP.into(), PASS);
    code.load(U32, R2, CONTEXT, field::LOOKUP_PORT);
    take_owner(code, job.maps);
    code.jump_if(R2, Equal, PortOwner::Nobody as i32, PASS);
    code.jump_if(R2, Equal, PortOwner::Service as i32, PASS);
    code.set(owner, R2);
    code.load(U32, R1, CONTEXT, field::LOOKUP_FAMILY);
    code.jump_if(R1, NotEqual, libc::AF_INET, ipv6);
    flow::take_address(code, CONTEXT, field::CALLER_IPV4, 1);
    code.jump(has_address);
    code.place(ipv6);
    flow::take_address(code, CONTEXT, field::CALLER_IPV6, 4);

    code.place(has_address);
    code.load(U32, R1, CONTEXT, field::LOOKUP_PORT);
    code.store(U16, Stack, PORT, R1);
    code.store(U8, Stack, PROTOCOL, i32::from(TCP));
    judge(code, job, |code, other| code.jump_if(owner, NotEqual, PortOwner::Srun as i32, other));
}

/// Replaces the port in `R2` with its [`PortOwner`], and leaves that entry's address in `R1`.
fn take_owner(code: &mut Assembler, maps: &Maps) {
    code.compute(R2, And, i32::from(u16::MAX));
    code.set_memory(R1, &maps.ports);
    code.add(R1, R2);
    code.load(U8, R2, R1, 0);
}

/// Jumps to `other` unless [`bind`] has marked the socket in this field of the context.
fn require_srun(code: &mut Assembler, maps: &Maps, socket: i16, other: Label) {
    flow::take_purpose(code, maps, socket, other);
    code.jump_if(PURPOSE, NotEqual, Purpose::Notice as i32, other);
}

/// `is_srun_port` jumps to its label unless the port that is called is an srun's.
fn judge(code: &mut Assembler, job: &Job, is_srun_port: impl FnOnce(&mut Assembler, Label)) {
    let deny = code.label();
    flow::match_rules(code, job.maps, &job.allowed.inbound(), PASS);
    is_srun_port(code, deny);
    flow::match_rules(code, job.maps, &job.allowed.callbacks(), PASS);
    code.place(deny);
    flow::count_denial(code, job.maps, Direction::Inbound);
    code.jump(DROP);
}
