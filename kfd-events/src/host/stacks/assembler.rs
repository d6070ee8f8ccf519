//! The few BPF instructions that are needed, so that no compiler is.
//!
//! A helper takes its arguments in registers 1 to 5, and answers in register 0. An offset is one
//! into the program's own stack, and is negative.

use std::os::fd::RawFd;

pub(super) type Instruction = [u8; 8];

// The numbers of the kernel's helper functions.
pub(super) const MAP_LOOKUP_ELEM: i32 = 1;
pub(super) const GET_CURRENT_PID_TGID: i32 = 14;
pub(super) const GET_CURRENT_COMM: i32 = 16;
pub(super) const GET_STACK: i32 = 67;
pub(super) const MAP_PUSH_ELEM: i32 = 87;
pub(super) const PROBE_READ_USER: i32 = 112;
pub(super) const PROBE_READ_KERNEL: i32 = 113;
pub(super) const KTIME_GET_BOOT_NS: i32 = 125;
pub(super) const GET_CURRENT_TASK_BTF: i32 = 158;
pub(super) const SNPRINTF: i32 = 165;
pub(super) const TASK_PT_REGS: i32 = 175;

/// A register that helpers leave alone.
pub(super) const CONTEXT: u8 = 6;
pub(super) const FRAME_POINTER: u8 = 10;

/// What a register gets for a map's descriptor.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Map = 1,
    Value = 2,
}

fn encode(operation: u8, target: u8, source: u8, offset: i16, number: i32) -> Instruction {
    let registers =
        if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), number.to_ne_bytes());
    [operation, registers, a, b, c, d, e, f]
}

pub(super) fn set(register: u8, number: i32) -> Instruction {
    encode(0xb7, register, 0, 0, number)
}

pub(super) fn copy(target: u8, source: u8) -> Instruction {
    encode(0xbf, target, source, 0, 0)
}

pub(super) fn call(helper: i32) -> Instruction {
    encode(0x85, 0, 0, 0, helper)
}

pub(super) fn add(register: u8, number: i32) -> Instruction {
    encode(0x07, register, 0, 0, number)
}

pub(super) fn subtract(target: u8, source: u8) -> Instruction {
    encode(0x1f, target, source, 0, 0)
}

pub(super) fn mask(register: u8, bits: i32) -> Instruction {
    encode(0x57, register, 0, 0, bits)
}

pub(super) fn shift_right(register: u8, bits: i32) -> Instruction {
    encode(0x77, register, 0, 0, bits)
}

/// Loads the word at an offset from the address in `base`.
pub(super) fn fetch(target: u8, base: u8, offset: i16) -> Instruction {
    encode(0x79, target, base, offset, 0)
}

pub(super) fn put(base: u8, offset: i16, source: u8) -> Instruction {
    encode(0x7b, base, source, offset, 0)
}

/// Does what [`put`] does, atomically, if the word still equals register 0. That register gets the word as it was.
pub(super) fn swap_if_unchanged(base: u8, offset: i16, source: u8) -> Instruction {
    encode(0xdb, base, source, offset, 0xf1)
}

pub(super) enum Test {
    Zero(u8),
    NotZero(u8),
    /// It compares with a sign.
    Below(u8, i32),
}

pub(super) fn unless(test: Test, body: Vec<Instruction>) -> Vec<Instruction> {
    let (operation, register, number) = match test {
        Test::Zero(register) => (0x15, register, 0),
        Test::NotZero(register) => (0x55, register, 0),
        Test::Below(register, number) => (0xc5, register, number),
    };
    [vec![encode(operation, register, 0, body.len() as i16, number)], body].concat()
}

/// Replaces the address in a register with the word at that address.
pub(super) fn follow(register: u8) -> Instruction {
    fetch(register, register, 0)
}

/// Ends the program if the `bool` that was saved at this offset of its context is false.
pub(super) fn exit_unless(offset: i16) -> Vec<Instruction> {
    // Only the lowest byte of a register that holds a `bool` is defined.
    [vec![fetch(0, CONTEXT, offset), mask(0, 0xff)], unless(Test::NotZero(0), vec![exit()])]
        .concat()
}

fn exit() -> Instruction {
    encode(0x95, 0, 0, 0, 0)
}

pub(super) fn store(offset: i16, register: u8) -> Instruction {
    put(FRAME_POINTER, offset, register)
}

pub(super) fn store_number(offset: i16, number: i32) -> Instruction {
    encode(0x7a, FRAME_POINTER, 0, offset, number)
}

pub(super) fn point(register: u8, offset: i16) -> [Instruction; 2] {
    [copy(register, FRAME_POINTER), add(register, offset.into())]
}

pub(super) fn load(register: u8, part: Part, map: RawFd) -> [Instruction; 2] {
    [encode(0x18, register, part as u8, 0, map), [0; 8]]
}

pub(super) fn push_and_exit(queue: RawFd, record: i16) -> impl Iterator<Item = Instruction> {
    let end = [set(3, 0), call(MAP_PUSH_ELEM), set(0, 0), exit()];
    load(1, Part::Map, queue).into_iter().chain(point(2, record)).chain(end)
}
