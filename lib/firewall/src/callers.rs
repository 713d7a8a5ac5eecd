//! The programs that decide who may connect to a job's listening sockets.
//!
//! It is not enough to drop the job's replies. Under a flood the kernel replies with a SYN cookie,
//! which bypasses the cgroup's programs, and the peer could then send the job commands.
//!
//! `ingress` knows exactly whose socket a packet is for, but it runs for each packet, which costs
//! fast traffic 2 to 3%. So a job that has a whole node gets `listen` and `lookup`, which run once
//! for each connection. They go by the port alone, which is ambiguous when jobs share a node.

use std::{fs, io};

use crate::assembler::Register::{self, R0, R1, R2, Stack};
use crate::assembler::Test::{Equal, NotEqual};
use crate::assembler::Width::{U8, U16, U32, U64};
use crate::assembler::{Assembler, Helper, Label};
use crate::field;
use crate::flow::{
    self, CONTEXT, Direction, PORT, PROTOCOL, PURPOSE, SPARE, end, pass_if_owned_by_root, refuse,
};
use crate::maps::{Maps, PortOwner};
use crate::rules::{Allowed, Purpose, TCP};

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
pub fn bind(maps: &Maps, error: Option<i32>) -> Assembler {
    let mut code = flow::begin();
    let [is_free, is_srun, pass, drop] = [(); 4].map(|()| code.label());
    code.call(Helper::GetCurrentUidGid);
    code.jump_if_32(R0, Equal, 0, pass);
    code.load(U32, R1, CONTEXT, field::CALLING_TYPE);
    code.jump_if(R1, NotEqual, libc::SOCK_STREAM, pass);
    code.load(U32, R2, CONTEXT, field::GIVEN_PORT);
    code.port_to_host(R2);
    take_owner(&mut code, maps);
    code.jump_if(R2, NotEqual, PortOwner::Service as i32, is_free);
    refuse(&mut code, error, drop);

    // A process that only pretends to be srun opens just its own port, and its replies are counted.
    code.place(is_free);
    code.set_stack_address(R1, SPARE);
    code.set(R2, 8);
    code.call(Helper::GetCurrentComm);
    code.load(U32, R1, Stack, SPARE);
    for name in CALLED_BACK {
        code.jump_if_32(R1, Equal, u32::from_ne_bytes(*name), is_srun);
    }
    code.jump(pass);

    code.place(is_srun);
    code.load(U64, R2, CONTEXT, field::CALLING_SOCKET);
    flow::find_purpose(&mut code, maps, true, pass);
    code.store(U32, R0, 0, Purpose::Notice as i32);
    end(code, pass, drop)
}

pub fn ingress(allowed: &Allowed, maps: &Maps) -> Assembler {
    let mut code = flow::begin();
    let [pass, drop] = [(); 2].map(|()| code.label());
    code.load(U64, R1, CONTEXT, field::PACKET_SOCKET);
    code.jump_if(R1, Equal, 0, pass);
    code.load(U32, R2, R1, field::SOCKET_STATE);
    code.jump_if_32(R2, NotEqual, LISTENING, pass);
    // The register holds the port only until the flow is on the stack.
    code.load(U32, PURPOSE, R1, field::SOCKET_PORT);
    pass_if_owned_by_root(&mut code, pass);
    flow::take_header(&mut code, Direction::Inbound, drop);
    code.store(U16, Stack, PORT, PURPOSE);
    let is_srun_port = |code: &mut _, other| require_srun(code, maps, field::PACKET_SOCKET, other);
    judge(code, allowed, maps, is_srun_port, [pass, drop])
}

/// Notes each port on which the job listens. The port counts as the job's until the job ends.
pub fn listen(maps: &Maps) -> Assembler {
    let mut code = flow::begin();
    let [note, pass, drop] = [(); 3].map(|()| code.label());
    let owner = Register::R8;
    code.load(U32, R1, CONTEXT, field::EVENT);
    code.jump_if_32(R1, NotEqual, BEGINS_TO_LISTEN, pass);
    code.set(owner, PortOwner::Job as i32);
    require_srun(&mut code, maps, field::EVENT_SOCKET, note);
    code.set(owner, PortOwner::Srun as i32);

    code.place(note);
    code.load(U32, R2, CONTEXT, field::EVENT_PORT);
    take_owner(&mut code, maps);
    code.jump_if(R2, Equal, PortOwner::Service as i32, pass);
    code.store(U8, R1, 0, owner);
    end(code, pass, drop)
}

pub fn lookup(allowed: &Allowed, maps: &Maps) -> Assembler {
    let mut code = flow::begin();
    let [ipv6, has_address, pass, drop] = [(); 4].map(|()| code.label());
    let owner = Register::R8;
    code.load(U32, R1, CONTEXT, field::LOOKUP_PROTOCOL);
    code.jump_if_32(R1, NotEqual, TCP.into(), pass);
    code.load(U32, R2, CONTEXT, field::LOOKUP_PORT);
    take_owner(&mut code, maps);
    code.jump_if(R2, Equal, PortOwner::Nobody as i32, pass);
    code.jump_if(R2, Equal, PortOwner::Service as i32, pass);
    code.set(owner, R2);
    code.load(U32, R1, CONTEXT, field::LOOKUP_FAMILY);
    code.jump_if(R1, NotEqual, libc::AF_INET, ipv6);
    flow::take_address(&mut code, CONTEXT, field::CALLER_IPV4, 1);
    code.jump(has_address);
    code.place(ipv6);
    flow::take_address(&mut code, CONTEXT, field::CALLER_IPV6, 4);

    code.place(has_address);
    code.load(U32, R1, CONTEXT, field::LOOKUP_PORT);
    code.store(U16, Stack, PORT, R1);
    code.store(U8, Stack, PROTOCOL, i32::from(TCP));
    let is_srun_port =
        |code: &mut Assembler, other| code.jump_if(owner, NotEqual, PortOwner::Srun as i32, other);
    judge(code, allowed, maps, is_srun_port, [pass, drop])
}

/// Replaces the port in `R2` with its [`PortOwner`], and leaves that entry's address in `R1`.
fn take_owner(code: &mut Assembler, maps: &Maps) {
    code.and(R2, u16::MAX.into());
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
fn judge(
    mut code: Assembler,
    allowed: &Allowed,
    maps: &Maps,
    is_srun_port: impl FnOnce(&mut Assembler, Label),
    [pass, drop]: [Label; 2],
) -> Assembler {
    let deny = code.label();
    flow::match_rules(&mut code, maps, &allowed.inbound(), pass);
    is_srun_port(&mut code, deny);
    flow::match_rules(&mut code, maps, &allowed.callbacks(), pass);
    code.place(deny);
    flow::count_denial(&mut code, maps, Direction::Inbound);
    code.jump(drop);
    end(code, pass, drop)
}
