//! How two jobs recognise each other as peers, without asking anybody where the other's nodes are.
//!
//! Each puts the id of its peer group in an option of the TCP handshake. A listener drops a call
//! without its own id, and a caller drops such an answer. Only root can choose a packet's options,
//! and the rules let these packets go only between the class's nodes, so the id need not be secret.

use crate::assembler::Operation::{And, Or};
use crate::assembler::Register::{R0, R1, R2, R3, R4, R5, Stack};
use crate::assembler::Test::{Equal, NotEqual};
use crate::assembler::Width::{U8, U16, U32};
use crate::assembler::{Assembler, DROP, Helper, Label, PASS};
use crate::field;
use crate::flow::{
    self, CONTEXT, Direction, HEADER_BYTES, Job, OPTION, PORT, PROTOCOL, PURPOSE, SPARE,
};
use crate::rules::{Peers, Purpose, TCP};

/// `TCP_SYN_SENT`.
pub const CALLING: u32 = 2;

/// The `BPF_SOCK_OPS_*` values.
#[derive(Clone, Copy)]
pub enum Event {
    Connect = 3,
    Answered = 4,
    Accepted = 5,
    Timeout = 8,
    NewState = 10,
    Listen = 11,
    SizeOptions = 14,
    WriteOptions = 15,
}

// The kernel reports some events only to a program that has asked for them on the socket.
const TIMEOUTS: i32 = 1;
const NEW_STATES: i32 = 1 << 2;
const OPTIONS: i32 = 1 << 6;

const OPTION_BYTES: i32 = 16;
/// An experimental option as in RFC 6994: its kind, its length, and two bytes that name it.
const OPTION_START: [u8; 4] = [254, OPTION_BYTES as u8, b's', b'g'];

/// Each word of the option, with its place on the stack.
fn words(peers: &Peers) -> impl Iterator<Item = (i16, u32)> {
    let words = [&OPTION_START].into_iter().chain(peers.id.as_chunks().0);
    (OPTION..).step_by(4).zip(words.map(|&word| u32::from_ne_bytes(word)))
}

fn ask_for(code: &mut Assembler, events: i32) {
    code.load(U32, R2, CONTEXT, field::EVENT_CALLBACKS);
    code.compute(R2, Or, events);
    code.set(R1, CONTEXT);
    code.call(Helper::SockOpsCbFlagsSet);
}

/// For the event [`Event::Listen`]: asks for the listener's end, and to write its answers' options.
pub fn follow_listener(code: &mut Assembler, job: &Job) {
    ask_for(code, NEW_STATES | job.allowed.peers.as_ref().map_or(0, |_| OPTIONS));
}

/// For each event of a connection. Ends the program.
pub fn follow_connection(code: &mut Assembler, job: &Job) {
    let [is_made, connect, size, write, timeout] = [(); 5].map(|()| code.label());
    code.load(U32, R1, CONTEXT, field::EVENT);
    let of_peers = [
        (Event::Connect, connect),
        (Event::Answered, is_made),
        (Event::SizeOptions, size),
        (Event::WriteOptions, write),
        (Event::Timeout, timeout),
    ];
    let of_peers = of_peers.into_iter().filter(|_| job.allowed.peers.is_some());
    for (event, label) in of_peers.chain([(Event::Accepted, is_made)]) {
        code.jump_if_32(R1, Equal, event as u32, label);
    }
    code.jump(PASS);

    // Otherwise the program would run for each packet that the connection sends.
    code.place(is_made);
    code.load(U32, R2, CONTEXT, field::EVENT_CALLBACKS);
    code.compute(R2, And, !(TIMEOUTS | NEW_STATES | OPTIONS));
    code.set(R1, CONTEXT);
    code.call(Helper::SockOpsCbFlagsSet);
    code.jump(PASS);

    let Some(peers) = &job.allowed.peers else { return };
    code.place(connect);
    ask_for(code, TIMEOUTS | OPTIONS);
    code.jump(PASS);

    code.place(size);
    reserve_option(code, job);

    code.place(write);
    words(peers).for_each(|(place, word)| code.store(U32, Stack, place, word as i32));
    code.set(R1, CONTEXT);
    code.set_stack_address(R2, OPTION);
    code.set(R3, OPTION_BYTES);
    code.set(R4, 0);
    code.call(Helper::StoreHdrOpt);
    code.jump(PASS);

    code.place(timeout);
    give_up_on_stranger(code, job);
}

/// Only for a node that can have peers: other hosts have no use for the option.
fn reserve_option(code: &mut Assembler, job: &Job) {
    let is_near = code.label();
    let address = [field::EVENT_PEER_IPV4, field::EVENT_PEER_IPV6];
    flow::take_either_address(code, field::EVENT_FAMILY, address);
    code.store(U16, Stack, PORT, i32::from(u16::MAX));
    code.store(U8, Stack, PROTOCOL, i32::from(TCP));
    flow::match_rules(code, job.maps, &job.allowed.of_peers(), is_near);
    code.jump(PASS);
    code.place(is_near);
    code.set(R1, CONTEXT);
    code.set(R2, OPTION_BYTES);
    code.set(R3, 0);
    code.call(Helper::ReserveHdrOpt);
    code.jump(PASS);
}

/// Has `connect` time out at its first retry, a second after the call, and not two minutes later.
fn give_up_on_stranger(code: &mut Assembler, job: &Job) {
    flow::take_purpose(code, job.maps, field::EVENT_SOCKET, PASS);
    code.jump_if(PURPOSE, NotEqual, Purpose::Stranger as i32, PASS);
    let milliseconds = 1;
    code.store(U32, Stack, SPARE, milliseconds);
    code.set(R1, CONTEXT);
    code.set(R2, libc::IPPROTO_TCP);
    code.set(R3, libc::TCP_USER_TIMEOUT);
    code.set_stack_address(R4, SPARE);
    code.set(R5, 4);
    code.call(Helper::Setsockopt);
    code.jump(PASS);
}

/// For a packet to a listener or to a caller. One without the SYN flag passes, as TCP makes no
/// connection of it unless an earlier one has passed.
pub fn pass_if_from_peer(code: &mut Assembler, job: &Job, otherwise: Label) {
    const FLAGS_AT: i32 = 13;
    const SYN: i32 = 2;
    let Some(peers) = &job.allowed.peers else { return code.jump(otherwise) };
    code.set(R2, HEADER_BYTES);
    code.add(R2, FLAGS_AT);
    flow::read_packet(code, SPARE, 1);
    code.load(U8, R1, Stack, SPARE);
    code.compute(R1, And, SYN);
    code.jump_if(R1, Equal, 0, PASS);

    // The kernel writes a program's option after its own.
    flow::take_tcp_header_bytes(code);
    code.set(R2, HEADER_BYTES);
    code.add(R2, R1);
    code.add(R2, -OPTION_BYTES);
    flow::read_packet(code, OPTION, OPTION_BYTES);
    words(peers).for_each(|(place, word)| code.require(U32, Stack, place, word, otherwise));
    code.jump(PASS);
}

/// For a packet to a socket that is calling. Ends the program.
pub fn check_answer(code: &mut Assembler, job: &Job) {
    let [is_stranger, count] = [(); 2].map(|()| code.label());
    flow::take_purpose(code, job.maps, field::PACKET_SOCKET, PASS);
    code.jump_if(PURPOSE, Equal, Purpose::Stranger as i32, DROP);
    code.jump_if(PURPOSE, NotEqual, Purpose::Peer as i32, PASS);
    flow::take_header(code, Direction::Inbound);
    code.require(U8, Stack, PROTOCOL, TCP.into(), DROP);
    pass_if_from_peer(code, job, is_stranger);

    code.place(is_stranger);
    flow::take_port(code, 0);
    flow::take_purpose(code, job.maps, field::PACKET_SOCKET, count);
    code.store(U32, R0, 0, Purpose::Stranger as i32);
    code.place(count);
    flow::find_family(code);
    flow::count_denial(code, job.maps, Direction::Outbound);
    code.jump(DROP);
}
