//! Writes BPF instructions, as RFC 9669 defines them.

use std::io;
use std::os::fd::AsRawFd;

use sguard_sys::bpf::Map;

/// A call takes its arguments in `R1` to `R5` and overwrites them, and returns its result in `R0`.
/// `R6` to `R9` keep their values.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    /// Points to the end of the 512-byte stack, so offsets from it are negative.
    Stack,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Number(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

#[derive(Clone, Copy)]
pub enum Width {
    U8 = 0x10,
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

/// All comparisons are unsigned.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0x10,
    Greater = 0x20,
    NotEqual = 0x50,
    Less = 0xa0,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Subtract = 0x10,
    Or = 0x40,
    And = 0x50,
    ShiftLeft = 0x60,
    ShiftRight = 0x70,
}

/// The kernel's functions, under their numbers in `linux/bpf.h`. bpf-helpers(7) describes them.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    MapUpdateElem = 2,
    MapDeleteElem = 3,
    GetCurrentUidGid = 15,
    GetCurrentComm = 16,
    SkbLoadBytes = 26,
    GetSocketUid = 47,
    Setsockopt = 49,
    SockOpsCbFlagsSet = 59,
    GetCurrentCgroupId = 80,
    SkStorageGet = 107,
    RingbufOutput = 130,
    StoreHdrOpt = 143,
    ReserveHdrOpt = 144,
    SetRetval = 187,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

/// The two ends of each program. One that runs past its last instruction reaches `PASS`.
pub const PASS: Label = Label(0);
pub const DROP: Label = Label(1);

const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_NUMBER: u8 = 0x62;
const STORE: u8 = 0x63;
const ATOMIC_ADD: u8 = 0xdb;
const TO_BIG_ENDIAN: u8 = 0xdc;
const ARITHMETIC: u8 = 0x07;
const JUMP: u8 = 0x05;
const JUMP_32: u8 = 0x06;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const FROM_REGISTER: u8 = 0x08;

struct Instruction {
    bytes: [u8; 8],
    jumps_to: Option<Label>,
}

pub struct Assembler {
    code: Vec<Instruction>,
    /// For each label, the instruction that follows it.
    labels: Vec<Option<usize>>,
}

impl Assembler {
    pub fn new() -> Self {
        Self { code: Vec::new(), labels: vec![None; 2] }
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, Label(label): Label) {
        self.labels[label] = Some(self.code.len());
    }

    fn push(&mut self, code: u8, target: Register, source: u8, offset: i16, number: i32) {
        let registers = match cfg!(target_endian = "little") {
            true => source << 4 | target as u8,
            false => (target as u8) << 4 | source,
        };
        let mut bytes = [code, registers, 0, 0, 0, 0, 0, 0];
        bytes[2..4].copy_from_slice(&offset.to_ne_bytes());
        bytes[4..].copy_from_slice(&number.to_ne_bytes());
        self.code.push(Instruction { bytes, jumps_to: None });
    }

    /// For the instructions that take either kind of operand.
    fn combine(&mut self, code: u8, target: Register, with: Operand) {
        match with {
            Operand::Register(from) => self.push(code | FROM_REGISTER, target, from as u8, 0, 0),
            Operand::Number(number) => self.push(code, target, 0, 0, number),
        }
    }

    pub fn set(&mut self, target: Register, value: impl Into<Operand>) {
        self.combine(ARITHMETIC | 0xb0, target, value.into());
    }

    pub fn add(&mut self, target: Register, value: impl Into<Operand>) {
        self.combine(ARITHMETIC, target, value.into());
    }

    pub fn compute(&mut self, target: Register, operation: Operation, value: impl Into<Operand>) {
        self.combine(ARITHMETIC | operation as u8, target, value.into());
    }

    /// Turns a port from the network's byte order into the host's.
    pub fn port_to_host(&mut self, target: Register) {
        self.push(TO_BIG_ENDIAN, target, 0, 0, 16);
    }

    fn load_wide(&mut self, target: Register, source: u8, low: i32, high: i32) {
        self.push(LOAD_WIDE, target, source, 0, low);
        self.push(0, Register::R0, 0, 0, high);
    }

    pub fn set_wide(&mut self, target: Register, value: u64) {
        self.load_wide(target, 0, value as i32, (value >> 32) as i32);
    }

    /// For a helper that takes a map.
    pub fn set_map(&mut self, target: Register, map: &Map) {
        self.load_wide(target, 1, map.fd.as_raw_fd(), 0);
    }

    /// The address of the value of a [`Map::memory`].
    pub fn set_memory(&mut self, target: Register, map: &Map) {
        self.load_wide(target, 2, map.fd.as_raw_fd(), 0);
    }

    pub fn set_stack_address(&mut self, target: Register, offset: i16) {
        self.set(target, Register::Stack);
        self.add(target, i32::from(offset));
    }

    pub fn load(&mut self, width: Width, target: Register, base: Register, offset: i16) {
        self.push(LOAD | width as u8, target, base as u8, offset, 0);
    }

    pub fn store(&mut self, width: Width, base: Register, offset: i16, value: impl Into<Operand>) {
        let width = width as u8;
        match value.into() {
            Operand::Register(from) => self.push(STORE | width, base, from as u8, offset, 0),
            Operand::Number(number) => self.push(STORE_NUMBER | width, base, 0, offset, number),
        }
    }

    /// Adds to a `u64` in memory.
    pub fn add_atomically(&mut self, base: Register, offset: i16, value: Register) {
        self.push(ATOMIC_ADD, base, value as u8, offset, 0);
    }

    pub fn call(&mut self, helper: Helper) {
        self.push(CALL, Register::R0, 0, 0, helper as i32);
    }

    fn branch(&mut self, code: u8, left: Register, right: Operand, to: Label) {
        self.combine(code, left, right);
        self.code.last_mut().into_iter().for_each(|jump| jump.jumps_to = Some(to));
    }

    pub fn jump(&mut self, to: Label) {
        self.branch(JUMP, Register::R0, 0.into(), to);
    }

    pub fn jump_if(&mut self, left: Register, test: Test, right: impl Into<Operand>, to: Label) {
        self.branch(JUMP | test as u8, left, right.into(), to);
    }

    /// Compares only the lower 32 bits.
    pub fn jump_if_32(&mut self, left: Register, test: Test, right: u32, to: Label) {
        self.branch(JUMP_32 | test as u8, left, (right as i32).into(), to);
    }

    /// Loads a value into `R1`, and jumps to `other` unless it is `wanted`.
    pub fn require(&mut self, width: Width, base: Register, at: i16, wanted: u32, other: Label) {
        self.load(width, Register::R1, base, at);
        self.jump_if_32(Register::R1, Test::NotEqual, wanted, other);
    }

    /// Adds the two ends, and leaves out unreachable instructions, as the kernel rejects a program
    /// that has any. Jumps may go only forward.
    pub fn finish(mut self) -> io::Result<Vec<[u8; 8]>> {
        for (end, result) in [(PASS, 1), (DROP, 0)] {
            self.place(end);
            self.set(Register::R0, result);
            self.push(EXIT, Register::R0, 0, 0, 0);
        }
        let broken = || io::Error::other("the firewall's program is too long, or has a bad jump");
        let mut is_reached = vec![false; self.code.len() + 1];
        is_reached[0] = true;
        let (mut kept, mut new_places, mut jumps) = (Vec::new(), Vec::new(), Vec::new());
        for (place, Instruction { bytes, jumps_to }) in self.code.into_iter().enumerate() {
            new_places.push(kept.len());
            if is_reached[place] {
                if let Some(Label(label)) = jumps_to {
                    let to = self.labels[label].filter(|&to| to > place).ok_or_else(broken)?;
                    is_reached[to] = true;
                    jumps.push((kept.len(), to));
                }
                is_reached[place + 1] |= ![JUMP, EXIT].contains(&bytes[0]);
                kept.push(bytes);
            }
        }
        for (jump, to) in jumps {
            let distance = i16::try_from(new_places[to] - jump - 1).map_err(|_| broken())?;
            kept[jump][2..4].copy_from_slice(&distance.to_ne_bytes());
        }
        Ok(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_code_is_left_out_of_a_jumps_distance() {
        let mut code = Assembler::new();
        code.jump_if(Register::R1, Test::Equal, 7, DROP);
        code.jump(PASS);
        code.set_wide(Register::R2, 9);
        let code = code.finish().unwrap();
        let codes = Vec::from_iter(code.iter().map(|it| it[0]));
        assert_eq!(codes, [0x15, JUMP, 0xb7, EXIT, 0xb7, EXIT]);
        assert_eq!(code[0][2..4], 3_i16.to_ne_bytes());
    }

    #[test]
    fn a_label_that_was_never_placed_is_an_error() {
        let mut code = Assembler::new();
        let nowhere = code.label();
        code.jump(nowhere);
        assert!(code.finish().is_err());
    }
}
