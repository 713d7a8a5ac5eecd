//! The programs that keep callers from a job's listening sockets.
//!
//! To drop the job's answers would not do. Under a flood the kernel answers with a SYN cookie, past
//! all of a cgroup's programs, and the caller could then send the job commands.
//!
//! `ingress` knows exactly whose socket is called, but runs for each packet, which costs fast
//! traffic 2 to 3%. So a job with a whole node has `bind`, `listen` and `lookup`, which run once for
//! each connection. They go by the port alone, which jobs on one node could both use.

use super::flow::{self, CONTEXT, Direction, PORT, PROTOCOL, PURPOSE};
use super::maps::{Maps, PortOwner};
use super::programs::{end, field, pass_if_roots, refuse};
use super::rules::{Allowed, TCP};
use crate::bpf::Register::{R0, R1, R2, Stack};
use crate::bpf::Test::{Equal, NotEqual};
use crate::bpf::Width::{U8, U16, U32, U64};
use crate::bpf::{Assembler, Helper, Label};

/// A socket's state, and the event of its coming into that.
const LISTENING: u32 = 10;
const BEGINS_TO_LISTEN: u32 = 11;

pub fn ingress(allowed: &Allowed, maps: &Maps) -> Assembler {
    let mut code = flow::begin();
    let [pass, drop] = [(); 2].map(|()| code.label());
    code.load(U64, R1, CONTEXT, field::PACKET_SOCKET);
    code.jump_if(R1, Equal, 0, pass);
    code.load(U32, R2, R1, field::SOCKET_STATE);
    code.jump_if_32(R2, NotEqual, LISTENING, pass);
    // Kept there only until the flow is on the stack.
    code.load(U32, PURPOSE, R1, field::SOCKET_PORT);
    pass_if_roots(&mut code, pass);
    flow::take_header(&mut code, Direction::Inbound, drop);
    code.store(U16, Stack, PORT, PURPOSE);
    judge(code, allowed, maps, pass, drop)
}

/// Keeps the job off a service's port, where `lookup` judges no caller. The kernel would allow it
/// on another address, or once the service has stopped.
pub fn bind(maps: &Maps, error: Option<i32>) -> Assembler {
    let mut code = flow::begin();
    let [pass, drop] = [(); 2].map(|()| code.label());
    code.call(Helper::GetCurrentUidGid);
    code.jump_if_32(R0, Equal, 0, pass);
    code.load(U32, R1, CONTEXT, field::CALLING_TYPE);
    code.jump_if(R1, NotEqual, libc::SOCK_STREAM, pass);
    code.load(U32, R2, CONTEXT, field::GIVEN_PORT);
    code.port_to_host(R2);
    require_owner(&mut code, maps, PortOwner::Service, pass);
    refuse(&mut code, error, drop);
    end(code, pass, drop)
}

/// Notes each port on which the job listens. It stays the job's until the job ends.
pub fn listen(maps: &Maps) -> Assembler {
    let mut code = flow::begin();
    let [pass, drop] = [(); 2].map(|()| code.label());
    code.load(U32, R1, CONTEXT, field::EVENT);
    code.jump_if_32(R1, NotEqual, BEGINS_TO_LISTEN, pass);
    code.load(U32, R2, CONTEXT, field::EVENT_PORT);
    require_owner(&mut code, maps, PortOwner::Nobody, pass);
    code.store(U8, R1, 0, PortOwner::Job as i32);
    end(code, pass, drop)
}

pub fn lookup(allowed: &Allowed, maps: &Maps) -> Assembler {
    let mut code = flow::begin();
    let [ipv6, has_address, pass, drop] = [(); 4].map(|()| code.label());
    code.load(U32, R1, CONTEXT, field::LOOKUP_PROTOCOL);
    code.jump_if_32(R1, NotEqual, TCP.into(), pass);
    code.load(U32, R2, CONTEXT, field::LOOKUP_PORT);
    require_owner(&mut code, maps, PortOwner::Job, pass);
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
    judge(code, allowed, maps, pass, drop)
}

/// Of the port in `R2`. Leaves the address of its entry in `R1`.
fn require_owner(code: &mut Assembler, maps: &Maps, owner: PortOwner, other: Label) {
    code.and(R2, u16::MAX.into());
    code.set_memory(R1, &maps.ports);
    code.add(R1, R2);
    code.load(U8, R2, R1, 0);
    code.jump_if(R2, NotEqual, owner as i32, other);
}

fn judge(
    mut code: Assembler,
    allowed: &Allowed,
    maps: &Maps,
    pass: Label,
    drop: Label,
) -> Assembler {
    flow::match_rules(&mut code, maps, &allowed.inbound(), pass);
    flow::count_denial(&mut code, maps, Direction::Inbound);
    code.jump(drop);
    end(code, pass, drop)
}
