//! The programs that decide who may connect to a job's listening sockets.
//!
//! It is not enough to drop the job's replies. Under a flood the kernel replies with a SYN cookie,
//! which bypasses the cgroup's programs, and the peer could then send the job commands.
//!
//! `lookup` runs once for each connection, and can refuse it. But it goes by the port alone, which
//! is ambiguous when jobs share a node. So such jobs also get `ingress`, which knows exactly whose
//! socket a packet is for. It can only drop a packet, and it runs for each, which costs fast traffic
//! 2 to 3%. `lookup` then refuses the caller's next try, a second later.

use std::{fs, io};

use crate::assembler::Operation::And;
use crate::assembler::Register::{self, R0, R1, R2, R3, R4, Stack};
use crate::assembler::Test::{Equal, NotEqual};
use crate::assembler::Width::{U8, U16, U32, U64};
use crate::assembler::{Assembler, DROP, Helper, Label, PASS};
use crate::field;
use crate::flow::{
    self, CALLER_PORT, CONTEXT, Direction, FLOW, HEADER_BYTES, Job, PORT, PROTOCOL, PURPOSE, SPARE,
};
use crate::handshake::{self, Event};
use crate::maps::{Count, Maps, PortOwner};
use crate::rules::{Purpose, TCP};

/// `TCP_LISTEN`.
const LISTENING: u32 = 10;

/// The first bytes of the names of the programs that slurmctld connects back to: srun and salloc.
const CALLED_BACK: [&[u8; 4]; 2] = [b"srun", b"sall"];

/// Call this in an srun inside a job, before it listens. [`bind`] recognises srun by its name, and
/// a site's wrapper can run it under another.
pub fn rename_process_to_srun() -> io::Result<()> {
    fs::write("/proc/self/comm", CALLED_BACK[0])
}

/// Marks the sockets of an srun, and keeps a job without `ingress` from binding a service's port, on
/// which `lookup` lets every caller in. The kernel would allow that port on another address, or once
/// the service has stopped.
pub fn bind(code: &mut Assembler, &Job { allowed, maps, error, .. }: &Job) {
    let [is_free, is_srun] = [(); 2].map(|()| code.label());
    code.call(Helper::GetCurrentUidGid);
    code.jump_if_32(R0, Equal, 0, PASS);
    code.load(U32, R1, CONTEXT, field::CALLING_TYPE);
    code.jump_if(R1, NotEqual, libc::SOCK_STREAM, PASS);
    if allowed.has_whole_node {
        code.load(U32, R2, CONTEXT, field::GIVEN_PORT);
        code.port_to_host(R2);
        take_owner(code, maps);
        code.jump_if(R2, NotEqual, PortOwner::Service as i32, is_free);
        flow::refuse(code, error);
    }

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
    let [listening, of_peer] = [(); 2].map(|()| code.label());
    code.load(U64, R1, CONTEXT, field::PACKET_SOCKET);
    code.jump_if(R1, Equal, 0, PASS);
    code.load(U32, R2, R1, field::SOCKET_STATE);
    code.jump_if_32(R2, Equal, LISTENING, listening);
    code.jump_if_32(R2, NotEqual, handshake::CALLING, PASS);
    handshake::check_answer(code, job);

    code.place(listening);
    // The register holds the port only until the flow is on the stack.
    code.load(U32, PURPOSE, R1, field::SOCKET_PORT);
    flow::pass_if_owned_by_root(code);
    flow::take_header(code, Direction::Inbound);
    code.store(U16, Stack, PORT, PURPOSE);
    let is_srun = |code: &mut _, other| require_srun(code, job.maps, field::PACKET_SOCKET, other);
    let deny = judge(code, job, is_srun, of_peer);
    code.place(of_peer);
    handshake::pass_if_from_peer(code, job, deny);

    code.place(deny);
    code.set(R2, HEADER_BYTES);
    flow::read_packet(code, CALLER_PORT, 2);
    code.set_map(R1, &job.maps.refused_calls);
    code.set_stack_address(R2, FLOW);
    code.set_stack_address(R3, FLOW);
    code.set(R4, 0);
    code.call(Helper::MapUpdateElem);
    flow::count_denial(code, job.maps, Direction::Inbound);
    code.jump(DROP);
}

/// Notes each port on which the job listens. If the job has a whole node, the port counts as the
/// job's until the job ends.
pub fn socket_events(code: &mut Assembler, job: &Job) {
    let &Job { allowed, maps, .. } = job;
    let [note, no_listen, other] = [(); 3].map(|()| code.label());
    let owner = Register::R8;
    code.require(U32, CONTEXT, field::EVENT, Event::Listen as u32, no_listen);
    if !allowed.has_whole_node {
        handshake::follow_listener(code, job);
    }
    code.set(owner, PortOwner::Job as i32);
    require_srun(code, maps, field::EVENT_SOCKET, note);
    code.set(owner, PortOwner::Srun as i32);
    code.jump(note);

    code.place(no_listen);
    code.require(U32, CONTEXT, field::EVENT, Event::NewState as u32, other);
    if allowed.has_whole_node {
        code.jump(PASS);
    }
    code.require(U32, CONTEXT, field::EVENT_ARGUMENT, LISTENING, PASS);
    code.set(owner, PortOwner::Nobody as i32);

    code.place(note);
    code.load(U32, R2, CONTEXT, field::EVENT_PORT);
    take_owner(code, maps);
    code.jump_if(R2, Equal, PortOwner::Service as i32, PASS);
    code.store(U8, R1, 0, owner);
    code.jump(PASS);

    code.place(other);
    if !allowed.has_whole_node {
        handshake::follow_connection(code, job);
    }
}

pub fn lookup(code: &mut Assembler, job: &Job) {
    let owner = Register::R8;
    code.require(U32, CONTEXT, field::LOOKUP_PROTOCOL, TCP.into(), PASS);
    flow::take_either_address(code, field::LOOKUP_FAMILY, [field::CALLER_IPV4, field::CALLER_IPV6]);
    code.load(U32, R1, CONTEXT, field::LOOKUP_PORT);
    code.store(U16, Stack, PORT, R1);
    code.store(U8, Stack, PROTOCOL, i32::from(TCP));
    if !job.allowed.has_whole_node {
        code.load(U32, R1, CONTEXT, field::CALLER_PORT);
        code.store(U16, Stack, CALLER_PORT, R1);
        code.set_map(R1, &job.maps.refused_calls);
        code.set_stack_address(R2, FLOW);
        code.call(Helper::MapDeleteElem);
        code.jump_if_32(R0, Equal, 0, DROP);
    }

    code.load(U32, R2, CONTEXT, field::LOOKUP_PORT);
    take_owner(code, job.maps);
    code.jump_if(R2, Equal, PortOwner::Nobody as i32, PASS);
    code.jump_if(R2, Equal, PortOwner::Service as i32, PASS);
    code.set(owner, R2);
    let is_srun = |code: &mut Assembler, other| {
        code.jump_if(owner, NotEqual, PortOwner::Srun as i32, other);
    };
    let deny = judge(code, job, is_srun, PASS);
    code.place(deny);
    flow::count_denial(code, job.maps, Direction::Inbound);
    code.jump(DROP);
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

/// Passes a caller that may connect, and jumps to `of_peer` for one that could be a peer. For any
/// other it jumps to the label that it returns. `is_srun_port` jumps to its label unless the port
/// that is called is an srun's.
fn judge(
    code: &mut Assembler,
    &Job { allowed, maps, .. }: &Job,
    is_srun_port: impl FnOnce(&mut Assembler, Label),
    of_peer: Label,
) -> Label {
    let [is_listed, no_callback, deny] = [(); 3].map(|()| code.label());
    flow::match_rules(code, maps, &allowed.inbound(), is_listed);
    is_srun_port(code, no_callback);
    flow::match_rules(code, maps, &allowed.callbacks(), PASS);
    code.place(no_callback);
    flow::match_rules(code, maps, &allowed.of_peers(), of_peer);
    code.jump(deny);

    // A proxy would wait for ever for an answer that the console's limit keeps back.
    code.place(is_listed);
    code.jump_if(PURPOSE, NotEqual, Purpose::Console as i32, PASS);
    code.set_memory(R1, &maps.counts);
    code.load(U64, R1, R1, Count::ConsoleIsCut.offset());
    code.jump_if(R1, Equal, 0, PASS);
    code.jump(deny);
    deny
}
