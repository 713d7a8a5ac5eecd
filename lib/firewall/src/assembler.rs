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
    R6 = 6,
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

/// The kernel's functions, under their numbers in `linux/bpf.h`. bpf-helpers(7) describes them.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    MapUpdateElem = 2,
    GetCurrentUidGid = 15,
    GetCurrentComm = 16,
    SkbLoadBytes = 26,
    GetSocketUid = 47,
    GetCurrentCgroupId = 80,
    SkStorageGet = 107,
    RingbufOutput = 130,
    SetRetval = 187,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_NUMBER: u8 = 0x62;
const STORE_REGISTER: u8 = 0x63;
const ATOMIC_ADD: u8 = 0xdb;
const TO_BIG_ENDIAN: u8 = 0xdc;
const ARITHMETIC: u8 = 0x07;
const JUMP: u8 = 0x05;
const JUMP_32: u8 = 0x06;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const FROM_REGISTER: u8 = 0x08;

#[derive(Clone, Copy, Default)]
struct Instruction {
    code: u8,
    target: u8,
    source: u8,
    offset: i16,
    number: i32,
    jumps_to: Option<Label>,
}

#[derive(Default)]
pub struct Assembler {
    code: Vec<Instruction>,
    /// For each label, the instruction that follows it.
    labels: Vec<Option<usize>>,
}

impl Assembler {
    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, Label(label): Label) {
        self.labels[label] = Some(self.code.len());
    }

    fn emit(&mut self, code: u8, target: Register, offset: i16, from: Operand) {
        let (source, number) = match from {
            Operand::Register(register) => (register as u8, 0),
            Operand::Number(number) => (0, number),
        };
        let target = target as u8;
        self.code.push(Instruction { code, target, source, offset, number, jumps_to: None });
    }

    /// For the instructions that take either kind of operand.
    fn combine(&mut self, code: u8, target: Register, with: Operand) {
        let kind = if matches!(with, Operand::Register(_)) { FROM_REGISTER } else { 0 };
        self.emit(code | kind, target, 0, with);
    }

    pub fn set(&mut self, target: Register, value: impl Into<Operand>) {
        self.combine(ARITHMETIC | 0xb0, target, value.into());
    }

    pub fn add(&mut self, target: Register, value: impl Into<Operand>) {
        self.combine(ARITHMETIC, target, value.into());
    }

    pub fn subtract(&mut self, target: Register, value: Register) {
        self.combine(ARITHMETIC | 0x10, target, value.into());
    }

    pub fn and(&mut self, target: Register, mask: i32) {
        self.combine(ARITHMETIC | 0x50, target, mask.into());
    }

    pub fn shift_left(&mut self, target: Register, bits: i32) {
        self.combine(ARITHMETIC | 0x60, target, bits.into());
    }

    pub fn shift_right(&mut self, target: Register, bits: i32) {
        self.combine(ARITHMETIC | 0x70, target, bits.into());
    }

    /// Turns a port from the network's byte order into the host's.
    pub fn port_to_host(&mut self, target: Register) {
        self.emit(TO_BIG_ENDIAN, target, 0, 16.into());
    }

    fn load_wide(&mut self, target: Register, source: u8, low: i32, high: i32) {
        let (code, target) = (LOAD_WIDE, target as u8);
        self.code.push(Instruction { code, target, source, number: low, ..Default::default() });
        self.code.push(Instruction { number: high, ..Default::default() });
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
        self.emit(LOAD | width as u8, target, offset, base.into());
    }

    pub fn store(&mut self, width: Width, base: Register, offset: i16, value: impl Into<Operand>) {
        let value = value.into();
        let code = if let Operand::Number(_) = value { STORE_NUMBER } else { STORE_REGISTER };
        self.emit(code | width as u8, base, offset, value);
    }

    /// Adds to a `u64` in memory.
    pub fn add_atomically(&mut self, base: Register, offset: i16, value: Register) {
        self.emit(ATOMIC_ADD, base, offset, value.into());
    }

    pub fn call(&mut self, helper: Helper) {
        self.emit(CALL, Register::R0, 0, (helper as i32).into());
    }

    pub fn exit_with(&mut self, result: i32) {
        self.set(Register::R0, result);
        self.emit(EXIT, Register::R0, 0, 0.into());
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

    /// Leaves out unreachable instructions, as the kernel rejects a program that has any. Jumps may
    /// go only forward.
    pub fn finish(self) -> io::Result<Vec<[u8; 8]>> {
        let broken = || io::Error::other("the firewall's program is too long, or has a bad jump");
        let mut is_reached = vec![false; self.code.len() + 1];
        is_reached[0] = true;
        let (mut kept, mut new_places) = (Vec::new(), Vec::new());
        for (place, &instruction) in self.code.iter().enumerate() {
            new_places.push(kept.len());
            if is_reached[place] {
                let to = instruction.jumps_to.map(|Label(label)| self.labels[label]);
                let to = to.map(|to| to.filter(|&to| to > place).ok_or_else(broken)).transpose()?;
                to.into_iter().for_each(|to| is_reached[to] = true);
                is_reached[place + 1] |= ![JUMP, EXIT].contains(&instruction.code);
                kept.push((instruction, to));
            }
        }
        let encode = |(place, (mut instruction, to)): (usize, (Instruction, Option<usize>))| {
            if let Some(to) = to {
                let distance = new_places.get(to).ok_or_else(broken)? - place - 1;
                instruction.offset = distance.try_into().map_err(|_| broken())?;
            }
            Ok(instruction.encode())
        };
        kept.into_iter().enumerate().map(encode).collect()
    }
}

impl Instruction {
    fn encode(self) -> [u8; 8] {
        let registers = match cfg!(target_endian = "little") {
            true => self.source << 4 | self.target,
            false => self.target << 4 | self.source,
        };
        let mut bytes = [self.code, registers, 0, 0, 0, 0, 0, 0];
        bytes[2..4].copy_from_slice(&self.offset.to_ne_bytes());
        bytes[4..].copy_from_slice(&self.number.to_ne_bytes());
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dead_code_is_left_out_of_a_jumps_distance() {
        let mut code = Assembler::default();
        let end = code.label();
        code.jump_if(Register::R1, Test::Equal, 7, end);
        code.exit_with(0);
        code.set_wide(Register::R2, 9);
        code.place(end);
        code.exit_with(1);
        let code = code.finish().unwrap();
        assert_eq!(Vec::from_iter(code.iter().map(|it| it[0])), [0x15, 0xb7, 0x95, 0xb7, 0x95]);
        assert_eq!(code[0][2..4], 2_i16.to_ne_bytes());
    }

    #[test]
    fn a_label_that_was_never_placed_is_an_error() {
        let mut code = Assembler::default();
        let nowhere = code.label();
        code.jump(nowhere);
        assert!(code.finish().is_err());
    }
}
