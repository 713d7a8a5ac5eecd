//! The code that a job's programs share. It puts a flow (address, port and protocol) on the stack,
//! matches the flow against rules, and counts it if it is denied.

use std::net::Ipv4Addr;

use sguard_sys::bpf::{Hook, Map};
use sguard_types::{Destination, Ports};

use crate::assembler::Operation::{And, ShiftLeft, ShiftRight};
use crate::assembler::Register::{self, R0, R1, R2, R3, R4, Stack};
use crate::assembler::Test::{Equal, Greater, Less, NotEqual};
use crate::assembler::Width::{U8, U16, U32, U64};
use crate::assembler::{Assembler, DROP, Helper, Label, PASS};
use crate::field;
use crate::maps::{Count, Maps, flow, mapped};
use crate::rules::{Allowed, Hosts, Rule, TCP};

/// The packet, or the address that `connect` was given.
pub const CONTEXT: Register = Register::R6;
/// What the matching rule says that the connection is for.
pub const PURPOSE: Register = Register::R7;
/// The length of the packet's IP header.
pub const HEADER_BYTES: Register = Register::R8;
const IS_IPV4: Register = Register::R9;

// The stack.
pub const FLOW: i16 = -24;
const ADDRESS: i16 = FLOW + flow::ADDRESS;
pub const PORT: i16 = FLOW + flow::PORT;
pub const PROTOCOL: i16 = FLOW + flow::PROTOCOL;
pub const CALLER_PORT: i16 = FLOW + flow::CALLER_PORT;
/// Eight bytes for a key or a value.
pub const SPARE: i16 = -32;
const HEADER: i16 = -72;
/// Sixteen bytes for a TCP option.
pub const OPTION: i16 = -88;

/// The third word of an IPv4 address that is mapped into IPv6.
const MAPPED: u32 = 0xffff_u32.to_be();
const IPV4: u32 = (libc::ETH_P_IP as u16).to_be() as u32;
/// The first byte of an IPv4 header that has no options.
const PLAIN_IPV4: u32 = 0x45;
/// Stands for a packet with IP options. No protocol has this number.
pub const WITH_OPTIONS: u8 = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Outbound,
    Inbound,
}

pub struct Job<'a> {
    pub allowed: &'a Allowed,
    pub maps: &'a Maps,
    pub hook: Hook,
    /// The error of a refused system call, if the kernel lets a program choose it.
    pub error: Option<i32>,
}

/// Starts a flow with the address that is `words` 32-bit words long, at `offset` from `base`.
pub fn take_address(code: &mut Assembler, base: Register, offset: i16, words: i16) {
    (0..3).for_each(|at| code.store(U64, Stack, FLOW + 8 * at, 0));
    code.store(U32, Stack, ADDRESS + 8, MAPPED as i32);
    for word in 0..words {
        code.load(U32, R1, base, offset + 4 * word);
        code.store(U32, Stack, ADDRESS + 4 * (4 - words + word), R1);
    }
}

/// Copies `length` bytes of the packet, from the offset in `R2`, to the stack. A packet that is too
/// short is dropped.
pub fn read_packet(code: &mut Assembler, to: i16, length: i32) {
    code.set(R1, CONTEXT);
    code.set_stack_address(R3, to);
    code.set(R4, length);
    code.call(Helper::SkbLoadBytes);
    code.jump_if_32(R0, NotEqual, 0, DROP);
}

/// Jumps to `other` unless the packet is TCP over IPv4 without options. Leaves its destination in
/// network byte order: the address in `R2` and the port in `R4`. It starts no flow.
pub fn take_tcp_destination(code: &mut Assembler, other: Label) {
    code.require(U32, CONTEXT, field::PACKET_ETHERTYPE, IPV4, other);
    code.load(U32, R3, CONTEXT, field::PACKET_START);
    code.load(U32, R4, CONTEXT, field::PACKET_END);
    code.set(R1, R3);
    code.add(R1, 24);
    code.jump_if(R1, Greater, R4, other);
    code.require(U8, R3, 0, PLAIN_IPV4, other);
    code.require(U8, R3, 9, TCP.into(), other);
    code.load(U32, R2, R3, 16);
    code.load(U16, R4, R3, 22);
}

/// Starts a flow with the packet's protocol and the address of its peer.
///
/// IPv4 options and IPv6 extension headers count as protocols of their own, because a source route
/// can take a packet to another host than the one that `connect` allowed.
pub fn take_header(code: &mut Assembler, direction: Direction) {
    let (ipv6, done) = (code.label(), code.label());
    let (at_ipv4, at_ipv6) = if direction == Direction::Inbound { (12, 8) } else { (16, 24) };
    code.set(R2, 0);
    code.require(U32, CONTEXT, field::PACKET_ETHERTYPE, IPV4, ipv6);

    read_packet(code, HEADER, 20);
    take_address(code, Stack, HEADER + at_ipv4, 1);
    code.load(U8, HEADER_BYTES, Stack, HEADER);
    code.compute(HEADER_BYTES, And, 0x0f);
    code.compute(HEADER_BYTES, ShiftLeft, 2);
    code.load(U8, R1, Stack, HEADER + 9);
    code.jump_if(HEADER_BYTES, Equal, 20, done);
    code.set(R1, i32::from(WITH_OPTIONS));
    code.jump(done);

    code.place(ipv6);
    read_packet(code, HEADER, 40);
    take_address(code, Stack, HEADER + at_ipv6, 4);
    code.set(HEADER_BYTES, 40);
    code.load(U8, R1, Stack, HEADER + 6);

    code.place(done);
    code.store(U8, Stack, PROTOCOL, R1);
}

/// Jumps to `matched` with the purpose of the first rule that fits the flow, or else goes on.
pub fn match_rules(code: &mut Assembler, maps: &Maps, rules: &[Rule], matched: Label) {
    find_family(code);
    for rule in rules {
        let next = code.label();
        if !rule.protocols.is_empty() {
            let fits = code.label();
            code.load(U8, R1, Stack, PROTOCOL);
            rule.protocols.iter().for_each(|&it| code.jump_if_32(R1, Equal, it.into(), fits));
            code.jump(next);
            code.place(fits);
        }
        if let Some(Ports(first, last)) = rule.ports {
            code.load(U16, R1, Stack, PORT);
            code.jump_if_32(R1, Less, first.into(), next);
            code.jump_if_32(R1, Greater, last.into(), next);
        }
        match rule.hosts {
            Hosts::All => {}
            Hosts::OwnNodes => require_own_node(code, maps, next),
            Hosts::OwnNodesWithSafeSsh => {
                code.set_memory(R1, &maps.ssh_is_safe);
                code.load(U8, R1, R1, 0);
                code.jump_if(R1, Equal, 0, next);
                require_own_node(code, maps, next);
            }
            Hosts::PeerNodes => {
                look_up(code, &maps.peer_nodes, ADDRESS);
                code.jump_if(R0, Equal, 0, next);
            }
            Hosts::Network(network) => require_network(code, network, next),
        }
        code.set(PURPOSE, rule.purpose as i32);
        code.jump(matched);
        code.place(next);
    }
}

pub fn find_family(code: &mut Assembler) {
    let done = code.label();
    code.set(IS_IPV4, 0);
    for (word, wanted) in [(0, 0), (1, 0), (2, MAPPED)] {
        code.require(U32, Stack, ADDRESS + 4 * word, wanted, done);
    }
    code.set(IS_IPV4, 1);
    code.place(done);
}

fn require_network(code: &mut Assembler, network: Destination, otherwise: Label) {
    let is_ipv4 = network.address.is_ipv4();
    code.jump_if(IS_IPV4, NotEqual, i32::from(is_ipv4), otherwise);
    let bits = u32::from(network.prefix) + if is_ipv4 { 96 } else { 0 };
    let mask = u128::MAX.checked_shl(128 - bits).unwrap_or(0);
    let wanted = mapped(network.address).to_bits() & mask;
    for word in if is_ipv4 { 3 } else { 0 }..4 {
        let part = |all: u128| ((all >> (96 - 32 * word)) as u32).to_be();
        code.load(U32, R1, Stack, ADDRESS + 4 * word);
        code.compute(R1, And, part(mask) as i32);
        code.jump_if_32(R1, NotEqual, part(wanted), otherwise);
    }
}

fn require_own_node(code: &mut Assembler, maps: &Maps, otherwise: Label) {
    let (not_loopback, done) = (code.label(), code.label());
    let loopback = Destination { address: Ipv4Addr::LOCALHOST.into(), prefix: 8, port: None };
    require_network(code, loopback, not_loopback);
    code.jump(done);
    code.place(not_loopback);
    look_up(code, &maps.nodes, ADDRESS);
    code.jump_if(R0, Equal, 0, otherwise);
    code.place(done);
}

/// Leaves in `R0` the address of the value, or 0, for the key that is at `key` on the stack.
pub fn look_up(code: &mut Assembler, map: &Map, key: i16) {
    code.set_map(R1, map);
    code.set_stack_address(R2, key);
    code.call(Helper::MapLookupElem);
}

/// Counts a flow that [`match_rules`] or [`find_family`] has seen as denied.
pub fn count_denial(code: &mut Assembler, maps: &Maps, direction: Direction) {
    const ONLY_IF_NEW: i32 = 1;
    let done = code.label();
    code.set_memory(R1, &maps.counts);
    code.set(R2, 1);
    code.add_atomically(R1, Count::DeniedPackets.offset(), R2);
    code.store(U64, Stack, SPARE, 0);
    for (is_ipv4, map) in (0..).zip(&maps.denied[direction as usize]) {
        let [other_family, is_known] = [(); 2].map(|()| code.label());
        code.jump_if(IS_IPV4, NotEqual, is_ipv4, other_family);
        code.set_map(R1, map);
        code.set_stack_address(R2, FLOW);
        code.set_stack_address(R3, SPARE);
        code.set(R4, ONLY_IF_NEW);
        code.call(Helper::MapUpdateElem);
        code.jump_if_32(R0, NotEqual, 0, is_known);
        announce(code, maps);
        code.place(is_known);
        look_up(code, map, FLOW);
        code.jump_if(R0, Equal, 0, done);
        code.set(R1, 1);
        code.add_atomically(R0, 0, R1);
        code.place(other_family);
    }
    code.place(done);
}

/// Wakes whoever waits on [`Maps::news`]. Nobody empties it, so each wake-up has to be forced.
pub fn announce(code: &mut Assembler, maps: &Maps) {
    const FORCE_WAKEUP: i32 = 2;
    code.set_map(R1, &maps.news);
    code.set_stack_address(R2, SPARE);
    code.set(R3, 1);
    code.set(R4, FORCE_WAKEUP);
    code.call(Helper::RingbufOutput);
}

/// Leaves in `R1` the length of the packet's TCP header.
pub fn take_tcp_header_bytes(code: &mut Assembler) {
    // The upper half of this byte is that length, in words.
    code.set(R2, HEADER_BYTES);
    code.add(R2, 12);
    read_packet(code, SPARE, 1);
    code.load(U8, R1, Stack, SPARE);
    code.compute(R1, ShiftRight, 4);
    code.compute(R1, ShiftLeft, 2);
}

/// Adds to the flow the port at `offset` of the TCP or UDP header, and leaves it in `R1`.
pub fn take_port(code: &mut Assembler, offset: i32) {
    code.set(R2, HEADER_BYTES);
    code.add(R2, offset);
    read_packet(code, PORT, 2);
    code.load(U16, R1, Stack, PORT);
    code.port_to_host(R1);
    code.store(U16, Stack, PORT, R1);
}

/// Starts a flow with the address in one of two fields of the context, by the family in a third.
pub fn take_either_address(code: &mut Assembler, family: i16, [ipv4, ipv6]: [i16; 2]) {
    let [is_ipv6, done] = [(); 2].map(|()| code.label());
    code.require(U32, CONTEXT, family, libc::AF_INET as u32, is_ipv6);
    take_address(code, CONTEXT, ipv4, 1);
    code.jump(done);
    code.place(is_ipv6);
    take_address(code, CONTEXT, ipv6, 4);
    code.place(done);
}

/// Leaves in `R0` the address of the [`Purpose`] of the socket in `R2`.
pub fn find_purpose(code: &mut Assembler, maps: &Maps, creates: bool, has_none: Label) {
    code.jump_if(R2, Equal, 0, has_none);
    code.set_map(R1, &maps.purposes);
    code.set(R3, 0);
    code.set(R4, i32::from(creates));
    code.call(Helper::SkStorageGet);
    code.jump_if(R0, Equal, 0, has_none);
}

/// Loads into [`PURPOSE`] the purpose of the socket in this field of the context.
pub fn take_purpose(code: &mut Assembler, maps: &Maps, socket: i16, has_none: Label) {
    code.load(U64, R2, CONTEXT, socket);
    find_purpose(code, maps, false, has_none);
    code.load(U32, PURPOSE, R0, 0);
}

pub fn pass_if_owned_by_root(code: &mut Assembler) {
    code.set(R1, CONTEXT);
    code.call(Helper::GetSocketUid);
    code.jump_if_32(R0, Equal, 0, PASS);
}

/// Fails the system call with `error`, or else with EPERM.
pub fn refuse(code: &mut Assembler, error: Option<i32>) {
    if let Some(error) = error {
        code.set(R1, -error);
        code.call(Helper::SetRetval);
    }
    code.jump(DROP);
}
