//! The BPF programs that enforce a job's rules.
//!
//! A TCP connection is checked when it begins: by `connect` if the job opens it, and in
//! `callers.rs` if a peer does. `egress` checks every other packet, and counts TCP's payload.

use std::io;
use std::os::fd::OwnedFd;

use sguard_sys::bpf::{self, Hook};

use crate::assembler::Operation::Subtract;
use crate::assembler::Register::{R0, R1, R2, R3, R4, Stack};
use crate::assembler::Test::{Equal, Greater, NotEqual};
use crate::assembler::Width::{U8, U16, U32, U64};
use crate::assembler::{Assembler, DROP, Helper, Label, PASS};
use crate::callers::{bind, ingress, lookup, socket_events};
use crate::flow::{self, CONTEXT, Direction, HEADER_BYTES, Job, PORT, PROTOCOL, PURPOSE, SPARE};
use crate::maps::{Count, Maps};
use crate::rules::Purpose::{
    self, Accounting, Console, Controller, Daemon, Notice, Peer, Slurmd, Ssh, Stranger,
};
use crate::rules::{Allowed, TCP, UDP};
use crate::{field, handshake};

/// A refusal, or a reply to slurmctld, takes one or two kilobytes.
const MOST_NOTICE_BYTES: u64 = 4 << 20;
/// Slurm stores text from some requests, which can be read outside the job. This limit is enough to
/// submit 100,000 jobs.
const MOST_CONTROLLER_BYTES: u64 = 1 << 30;
/// A copy of `sacctmgr` can set a job's comment, and no plugin sees that. This is enough for a week
/// in which `sacct` is asked every ten seconds.
const MOST_ACCOUNTING_BYTES: u64 = 64 << 20;
/// slurmd passes a request on to any node. This is enough to start 500,000 steps, or for sbcast to
/// send a container's image.
const MOST_SLURMD_BYTES: u64 = 16 << 30;
/// With more nodes, comparing a packet with each takes longer than looking up its socket.
const MOST_COMPARED_NODES: usize = 64;

const LOOPBACK_DEVICE: u32 = 1;

#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    pub hook: Hook,
    write: fn(&mut Assembler, &Job),
}

const CONNECT4: Program = Program { name: "connect4", hook: Hook::Connect4, write: connect };
const CONNECT6: Program = Program { name: "connect6", hook: Hook::Connect6, write: connect };
const INGRESS: Program = Program { name: "ingress", hook: Hook::Ingress, write: ingress };
const BIND4: Program = Program { name: "bind4", hook: Hook::Bind4, write: bind };
const BIND6: Program = Program { name: "bind6", hook: Hook::Bind6, write: bind };
const EVENTS: Program = Program { name: "events", hook: Hook::SocketEvents, write: socket_events };
/// Attached to the node's network namespace, as it runs before the kernel has found a socket.
pub const LOOKUP: Program = Program { name: "lookup", hook: Hook::SocketLookup, write: lookup };
const EGRESS: Program = Program { name: "egress", hook: Hook::Egress, write: egress };
/// Attached to the root cgroup, as sshd created its socket before the session joined the job.
pub const SSH: Program = Program { name: "ssh", hook: Hook::Egress, write: ssh };

impl Program {
    pub const ALL: [Self; 9] =
        [CONNECT4, CONNECT6, INGRESS, BIND4, BIND6, EVENTS, LOOKUP, EGRESS, SSH];

    pub fn of_job(allowed: &Allowed) -> impl Iterator<Item = Self> + use<> {
        let ingress = (!allowed.has_whole_node).then_some(INGRESS);
        [CONNECT4, CONNECT6, BIND4, BIND6, EVENTS, EGRESS].into_iter().chain(ingress)
    }

    pub fn load(self, allowed: &Allowed, maps: &Maps) -> io::Result<OwnedFd> {
        let load = |error| {
            let mut code = Assembler::new();
            code.set(CONTEXT, R1);
            (self.write)(&mut code, &Job { allowed, maps, hook: self.hook, error });
            bpf::load(self.hook, &code.finish()?)
        };
        let error = match self.hook {
            Hook::Connect4 | Hook::Connect6 => libc::EHOSTUNREACH,
            Hook::Bind4 | Hook::Bind6 => libc::EADDRINUSE,
            _ => return load(None),
        };
        // Before Linux 5.18 a program cannot choose the error, which is then EPERM.
        load(Some(error)).or_else(|_| load(None))
    }
}

/// Decides what a connection is for, and notes that with its socket.
fn connect(code: &mut Assembler, &Job { allowed, maps, hook, error }: &Job) {
    let [of_daemon, note, deny] = [(); 3].map(|()| code.label());
    match hook {
        Hook::Connect4 => flow::take_address(code, CONTEXT, field::GIVEN_IPV4, 1),
        _ => flow::take_address(code, CONTEXT, field::GIVEN_IPV6, 4),
    }
    code.load(U32, R1, CONTEXT, field::GIVEN_PORT);
    code.port_to_host(R1);
    code.store(U16, Stack, PORT, R1);
    code.store(U8, Stack, PROTOCOL, i32::from(TCP));
    // slurmstepd's real user stays root while it acts as the job's owner.
    code.call(Helper::GetCurrentUidGid);
    code.load(U32, R1, CONTEXT, field::CALLING_TYPE);
    code.jump_if_32(R0, Equal, 0, of_daemon);

    // To connect a UDP socket sends nothing. Programs do it to learn their own address.
    code.jump_if(R1, NotEqual, libc::SOCK_STREAM, PASS);
    flow::match_rules(code, maps, &allowed.outbound(), note);
    code.jump(deny);

    code.place(of_daemon);
    code.set(PURPOSE, Daemon as i32);
    code.jump_if(R1, NotEqual, libc::SOCK_STREAM, note);
    flow::match_rules(code, maps, &allowed.outbound_of_daemon(), note);
    code.set(PURPOSE, Notice as i32);
    code.call(Helper::GetCurrentCgroupId);
    code.store(U64, Stack, SPARE, R0);
    flow::look_up(code, &maps.refused, SPARE);
    code.jump_if(R0, NotEqual, 0, note);
    if allowed.console_limit != Some(0) {
        code.set(PURPOSE, Console as i32);
        code.set_memory(R1, &maps.counts);
        code.load(U64, R1, R1, Count::ConsoleIsCut.offset());
        code.jump_if(R1, Equal, 0, note);
    }

    code.place(deny);
    flow::count_denial(code, maps, Direction::Outbound);
    flow::refuse(code, error);

    code.place(note);
    code.load(U64, R2, CONTEXT, field::CALLING_SOCKET);
    flow::find_purpose(code, maps, true, DROP);
    code.store(U32, R0, 0, PURPOSE);
}

fn egress(code: &mut Assembler, job: &Job) {
    let &Job { allowed, maps, .. } = job;
    let slurmd_port = allowed.slurmd_port.unwrap_or_default();
    let [not_tcp, by_purpose, accepted, count] = [(); 4].map(|()| code.label());
    pass_own_traffic(code, allowed, slurmd_port);
    flow::take_header(code, Direction::Outbound);
    code.require(U8, Stack, PROTOCOL, TCP.into(), not_tcp);
    code.require(U32, CONTEXT, field::PACKET_DEVICE, LOOPBACK_DEVICE, by_purpose);
    flow::take_port(code, 2);
    code.jump_if_32(R1, NotEqual, slurmd_port.into(), PASS);
    code.place(by_purpose);
    flow::take_purpose(code, maps, field::PACKET_SOCKET, accepted);
    drop_payload_before_answer(code, count);

    // A peer opened this connection, so `connect` has not seen it.
    code.place(accepted);
    flow::take_port(code, 0);
    let callers = [allowed.inbound(), allowed.callbacks(), allowed.of_peers()];
    flow::match_rules(code, maps, &callers.concat(), count);
    flow::pass_if_owned_by_root(code);
    flow::count_denial(code, maps, Direction::Inbound);
    code.jump(DROP);

    code.place(count);
    count_payload(code, job, &[Console, Notice, Controller, Accounting, Slurmd]);

    code.place(not_tcp);
    let [of_job, judge] = [(); 2].map(|()| code.label());
    flow::pass_if_owned_by_root(code);
    flow::take_purpose(code, maps, field::PACKET_SOCKET, of_job);
    code.jump_if(PURPOSE, Equal, Daemon as i32, PASS);
    code.place(of_job);
    code.require(U8, Stack, PROTOCOL, UDP.into(), judge);
    flow::take_port(code, 2);
    code.place(judge);
    flow::match_rules(code, maps, &allowed.outbound(), PASS);
    flow::count_denial(code, maps, Direction::Outbound);
    code.jump(DROP);
}

/// A fast path with the same result, for TCP over IPv4 within the job. It calls no kernel
/// helper, as that would cost MPI about one percent.
fn pass_own_traffic(code: &mut Assembler, allowed: &Allowed, slurmd_port: u16) {
    let other = code.label();
    flow::take_tcp_destination(code, other);
    code.jump_if_32(R4, Equal, slurmd_port.to_be().into(), other);
    code.load(U32, R1, CONTEXT, field::PACKET_DEVICE);
    code.jump_if_32(R1, Equal, LOOPBACK_DEVICE, PASS);
    for node in allowed.uncounted_nodes().take(MOST_COMPARED_NODES) {
        code.jump_if_32(R2, Equal, node.to_bits().to_be(), PASS);
    }
    code.place(other);
}

fn ssh(code: &mut Assembler, job: &Job) {
    flow::take_purpose(code, job.maps, field::PACKET_SOCKET, PASS);
    code.jump_if(PURPOSE, NotEqual, Ssh as i32, PASS);
    flow::take_header(code, Direction::Outbound);
    count_payload(code, job, &[Ssh]);
}

/// Counts the payload of a TCP packet that has one of these purposes, and drops it at a limit.
fn count_payload(code: &mut Assembler, &Job { allowed, maps, .. }: &Job, purposes: &[Purpose]) {
    let counted = code.label();
    purposes.iter().for_each(|&it| code.jump_if(PURPOSE, Equal, it as i32, counted));
    code.jump(PASS);
    code.place(counted);
    take_payload_bytes(code);
    // Acknowledgements pass, and so does the reset that ends the connection.
    code.jump_if(R2, Equal, 0, PASS);

    code.set_memory(R1, &maps.counts);
    let cut = code.label();
    for &purpose in purposes {
        let next = code.label();
        code.jump_if(PURPOSE, NotEqual, purpose as i32, next);
        let (count, limit, over) = match purpose {
            Controller => (Count::ControllerBytes, Some(MOST_CONTROLLER_BYTES), DROP),
            Accounting => (Count::AccountingBytes, Some(MOST_ACCOUNTING_BYTES), DROP),
            Slurmd => (Count::SlurmdBytes, Some(MOST_SLURMD_BYTES), DROP),
            Notice => (Count::NoticeBytes, Some(MOST_NOTICE_BYTES), DROP),
            _ => {
                code.load(U64, R3, R1, Count::ConsoleIsCut.offset());
                code.jump_if(R3, NotEqual, 0, DROP);
                (Count::ConsoleBytes, allowed.console_limit, cut)
            }
        };
        if let Some(limit) = limit {
            code.load(U64, R3, R1, count.offset());
            code.add(R3, R2);
            code.set_wide(R4, limit);
            code.jump_if(R3, Greater, R4, over);
        }
        code.add_atomically(R1, count.offset(), R2);
        code.jump(PASS);
        code.place(next);
    }
    code.jump(DROP);

    code.place(cut);
    code.store(U64, R1, Count::ConsoleIsCut.offset(), 1);
    flow::announce(code, maps);
    code.jump(DROP);
}

/// Leaves in `R2` the length of the TCP packet's payload.
fn take_payload_bytes(code: &mut Assembler) {
    flow::take_tcp_header_bytes(code);
    code.load(U32, R2, CONTEXT, field::PACKET_LENGTH);
    code.compute(R2, Subtract, R1);
    code.compute(R2, Subtract, HEADER_BYTES);
}

/// With TCP Fast Open a connection's first packet has a payload, before any peer has answered.
fn drop_payload_before_answer(code: &mut Assembler, other: Label) {
    code.jump_if(PURPOSE, Equal, Stranger as i32, DROP);
    code.jump_if(PURPOSE, NotEqual, Peer as i32, other);
    code.load(U64, R2, CONTEXT, field::PACKET_SOCKET);
    code.jump_if(R2, Equal, 0, DROP);
    code.require(U32, R2, field::SOCKET_STATE, handshake::CALLING, PASS);
    take_payload_bytes(code);
    code.jump_if(R2, Equal, 0, PASS);
    code.jump(DROP);
}
