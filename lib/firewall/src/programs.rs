//! The BPF programs that enforce a job's rules.
//!
//! A TCP connection is checked when it begins: by `connect` if the job opens it, and in [`callers`]
//! if a peer does. `egress` checks every other packet, and counts the bytes that TCP carries.

use std::io;
use std::os::fd::OwnedFd;

use sguard_sys::bpf::{self, Hook};

use crate::assembler::Register::{R0, R1, R2, R3, R4, Stack};
use crate::assembler::Test::{Equal, Greater, NotEqual};
use crate::assembler::Width::{U8, U16, U32, U64};
use crate::assembler::{Assembler, Helper, Label};
use crate::flow::{
    self, CONTEXT, Direction, HEADER_BYTES, PORT, PROTOCOL, PURPOSE, SPARE, end,
    pass_if_owned_by_root, refuse,
};
use crate::maps::{Count, Maps};
use crate::rules::{Allowed, Purpose, TCP, UDP};
use crate::{callers, field};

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Connect4,
    Connect6,
    Ingress,
    Bind4,
    Bind6,
    Listen,
    /// Attached to the node's network namespace, as it runs before the kernel has found a socket.
    Lookup,
    Egress,
    /// Attached to the root cgroup, as sshd created its socket before the session joined the job.
    Ssh,
}

impl Program {
    pub const ALL: [Self; 9] = [
        Self::Connect4,
        Self::Connect6,
        Self::Ingress,
        Self::Bind4,
        Self::Bind6,
        Self::Listen,
        Self::Lookup,
        Self::Egress,
        Self::Ssh,
    ];

    /// The programs that are attached to the job's cgroup.
    pub fn of_job(allowed: &Allowed) -> [Self; 6] {
        let callers = if allowed.has_whole_node { Self::Listen } else { Self::Ingress };
        [Self::Connect4, Self::Connect6, Self::Bind4, Self::Bind6, callers, Self::Egress]
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Connect4 => "connect4",
            Self::Connect6 => "connect6",
            Self::Ingress => "ingress",
            Self::Bind4 => "bind4",
            Self::Bind6 => "bind6",
            Self::Listen => "listen",
            Self::Lookup => "lookup",
            Self::Egress => "egress",
            Self::Ssh => "ssh",
        }
    }

    pub fn hook(self) -> Hook {
        match self {
            Self::Connect4 => Hook::Connect4,
            Self::Connect6 => Hook::Connect6,
            Self::Ingress => Hook::Ingress,
            Self::Bind4 => Hook::Bind4,
            Self::Bind6 => Hook::Bind6,
            Self::Listen => Hook::SocketEvents,
            Self::Lookup => Hook::SocketLookup,
            Self::Egress | Self::Ssh => Hook::Egress,
        }
    }

    pub fn load(self, allowed: &Allowed, maps: &Maps) -> io::Result<OwnedFd> {
        let (job, hook) = (Job { allowed, maps }, self.hook());
        let load = |code: Assembler| bpf::load(hook, &code.finish()?);
        match self {
            // Before Linux 5.18 a program cannot choose the error, which is then EPERM.
            Self::Connect4 | Self::Connect6 => load(job.connect(hook, Some(libc::EHOSTUNREACH)))
                .or_else(|_| load(job.connect(hook, None))),
            Self::Bind4 | Self::Bind6 => load(callers::bind(maps, Some(libc::EADDRINUSE)))
                .or_else(|_| load(callers::bind(maps, None))),
            Self::Ingress => load(callers::ingress(allowed, maps)),
            Self::Listen => load(callers::listen(maps)),
            Self::Lookup => load(callers::lookup(allowed, maps)),
            Self::Egress => load(job.egress()),
            Self::Ssh => load(job.ssh()),
        }
    }
}

#[derive(Clone, Copy)]
struct Job<'a> {
    allowed: &'a Allowed,
    maps: &'a Maps,
}

impl Job<'_> {
    /// Decides what a connection is for, and notes that with its socket.
    fn connect(self, hook: Hook, error: Option<i32>) -> Assembler {
        let Self { allowed, maps } = self;
        let mut code = flow::begin();
        let [of_daemon, note, deny, pass, drop] = [(); 5].map(|()| code.label());
        match hook {
            Hook::Connect4 => flow::take_address(&mut code, CONTEXT, field::GIVEN_IPV4, 1),
            _ => flow::take_address(&mut code, CONTEXT, field::GIVEN_IPV6, 4),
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
        code.jump_if(R1, NotEqual, libc::SOCK_STREAM, pass);
        flow::match_rules(&mut code, maps, &allowed.outbound(), note);
        code.jump(deny);

        code.place(of_daemon);
        code.set(PURPOSE, Purpose::Daemon as i32);
        code.jump_if(R1, NotEqual, libc::SOCK_STREAM, note);
        flow::match_rules(&mut code, maps, &allowed.outbound_of_daemon(), note);
        code.set(PURPOSE, Purpose::Notice as i32);
        code.call(Helper::GetCurrentCgroupId);
        code.store(U64, Stack, SPARE, R0);
        code.set_map(R1, &maps.refused);
        code.set_stack_address(R2, SPARE);
        code.call(Helper::MapLookupElem);
        code.jump_if(R0, NotEqual, 0, note);
        if allowed.console_limit != Some(0) {
            code.set(PURPOSE, Purpose::Console as i32);
            code.set_memory(R1, &maps.counts);
            code.load(U64, R1, R1, Count::ConsoleIsCut.offset());
            code.jump_if(R1, Equal, 0, note);
        }

        code.place(deny);
        flow::count_denial(&mut code, maps, Direction::Outbound);
        refuse(&mut code, error, drop);

        code.place(note);
        code.load(U64, R2, CONTEXT, field::CALLING_SOCKET);
        flow::find_purpose(&mut code, maps, true, drop);
        code.store(U32, R0, 0, PURPOSE);
        end(code, pass, drop)
    }

    fn egress(self) -> Assembler {
        let Self { allowed, maps } = self;
        let mut code = flow::begin();
        let [not_tcp, by_purpose, accepted, count, pass, drop] = [(); 6].map(|()| code.label());
        self.pass_own_traffic(&mut code, pass);
        flow::take_header(&mut code, Direction::Outbound, drop);
        code.load(U8, R1, Stack, PROTOCOL);
        code.jump_if_32(R1, NotEqual, TCP.into(), not_tcp);
        code.load(U32, R1, CONTEXT, field::PACKET_DEVICE);
        code.jump_if_32(R1, NotEqual, LOOPBACK_DEVICE, by_purpose);
        self.take_port(&mut code, 2, drop);
        code.jump_if_32(R1, NotEqual, self.slurmd_port().into(), pass);
        code.place(by_purpose);
        self.take_purpose(&mut code, accepted);
        code.jump(count);

        // A peer opened this connection, so `connect` has not seen it.
        code.place(accepted);
        self.take_port(&mut code, 0, drop);
        flow::match_rules(
            &mut code,
            maps,
            &[allowed.inbound(), allowed.callbacks()].concat(),
            count,
        );
        pass_if_owned_by_root(&mut code, pass);
        flow::count_denial(&mut code, maps, Direction::Inbound);
        code.jump(drop);

        code.place(count);
        let counted = [
            Purpose::Console,
            Purpose::Notice,
            Purpose::Controller,
            Purpose::Accounting,
            Purpose::Slurmd,
        ];
        self.count(&mut code, &counted, pass, drop);

        code.place(not_tcp);
        let [of_job, judge] = [(); 2].map(|()| code.label());
        pass_if_owned_by_root(&mut code, pass);
        self.take_purpose(&mut code, of_job);
        code.jump_if(PURPOSE, Equal, Purpose::Daemon as i32, pass);
        code.place(of_job);
        code.load(U8, R1, Stack, PROTOCOL);
        code.jump_if_32(R1, NotEqual, UDP.into(), judge);
        self.take_port(&mut code, 2, drop);
        code.place(judge);
        flow::match_rules(&mut code, maps, &allowed.outbound(), pass);
        flow::count_denial(&mut code, maps, Direction::Outbound);
        code.jump(drop);
        end(code, pass, drop)
    }

    /// A fast path with the same result, for TCP over IPv4 within the job. It calls no kernel
    /// helper, as that would cost MPI about one percent.
    fn pass_own_traffic(self, code: &mut Assembler, pass: Label) {
        let other = code.label();
        flow::take_tcp_destination(code, other);
        code.jump_if_32(R4, Equal, self.slurmd_port().to_be().into(), other);
        code.load(U32, R1, CONTEXT, field::PACKET_DEVICE);
        code.jump_if_32(R1, Equal, LOOPBACK_DEVICE, pass);
        for node in self.allowed.uncounted_nodes().take(MOST_COMPARED_NODES) {
            code.jump_if_32(R2, Equal, node.to_bits().to_be(), pass);
        }
        code.place(other);
    }

    fn slurmd_port(self) -> u16 {
        self.allowed.slurmd_port.unwrap_or_default()
    }

    fn ssh(self) -> Assembler {
        let mut code = flow::begin();
        let [pass, drop] = [(); 2].map(|()| code.label());
        self.take_purpose(&mut code, pass);
        code.jump_if(PURPOSE, NotEqual, Purpose::Ssh as i32, pass);
        flow::take_header(&mut code, Direction::Outbound, drop);
        self.count(&mut code, &[Purpose::Ssh], pass, drop);
        end(code, pass, drop)
    }

    /// Counts the payload of a TCP packet that has one of these purposes, and drops it at a limit.
    fn count(self, code: &mut Assembler, purposes: &[Purpose], pass: Label, drop: Label) {
        let counted = code.label();
        purposes.iter().for_each(|&it| code.jump_if(PURPOSE, Equal, it as i32, counted));
        code.jump(pass);
        code.place(counted);
        // The upper half of this byte is the length of TCP's header, in words.
        code.set(R2, HEADER_BYTES);
        code.add(R2, 12);
        flow::read_packet(code, SPARE, 1, drop);
        code.load(U8, R1, Stack, SPARE);
        code.shift_right(R1, 4);
        code.shift_left(R1, 2);
        code.load(U32, R2, CONTEXT, field::PACKET_LENGTH);
        code.subtract(R2, R1);
        code.subtract(R2, HEADER_BYTES);
        // Acknowledgements pass, and so does the reset that ends the connection.
        code.jump_if(R2, Equal, 0, pass);

        code.set_memory(R1, &self.maps.counts);
        let cut = code.label();
        for &purpose in purposes {
            let next = code.label();
            code.jump_if(PURPOSE, NotEqual, purpose as i32, next);
            let (count, limit) = match purpose {
                Purpose::Controller => {
                    (Count::ControllerBytes, Some((MOST_CONTROLLER_BYTES, drop)))
                }
                Purpose::Accounting => {
                    (Count::AccountingBytes, Some((MOST_ACCOUNTING_BYTES, drop)))
                }
                Purpose::Slurmd => (Count::SlurmdBytes, Some((MOST_SLURMD_BYTES, drop))),
                Purpose::Notice => (Count::NoticeBytes, Some((MOST_NOTICE_BYTES, drop))),
                _ => {
                    code.load(U64, R3, R1, Count::ConsoleIsCut.offset());
                    code.jump_if(R3, NotEqual, 0, drop);
                    (Count::ConsoleBytes, self.allowed.console_limit.map(|limit| (limit, cut)))
                }
            };
            if let Some((limit, over)) = limit {
                code.load(U64, R3, R1, count.offset());
                code.add(R3, R2);
                code.set_wide(R4, limit);
                code.jump_if(R3, Greater, R4, over);
            }
            code.add_atomically(R1, count.offset(), R2);
            code.jump(pass);
            code.place(next);
        }
        code.jump(drop);

        code.place(cut);
        code.store(U64, R1, Count::ConsoleIsCut.offset(), 1);
        code.set_map(R1, &self.maps.cut);
        code.set_stack_address(R2, SPARE);
        code.set(R3, 1);
        code.set(R4, 0);
        code.call(Helper::RingbufOutput);
        code.jump(drop);
    }

    /// Adds to the flow the port at `offset` of the TCP or UDP header, and leaves it in `R1`.
    fn take_port(self, code: &mut Assembler, offset: i32, too_short: Label) {
        code.set(R2, HEADER_BYTES);
        code.add(R2, offset);
        flow::read_packet(code, PORT, 2, too_short);
        code.load(U16, R1, Stack, PORT);
        code.port_to_host(R1);
        code.store(U16, Stack, PORT, R1);
    }

    /// Loads the purpose of the packet's socket.
    fn take_purpose(self, code: &mut Assembler, has_none: Label) {
        flow::take_purpose(code, self.maps, field::PACKET_SOCKET, has_none);
    }
}
