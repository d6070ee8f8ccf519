//! The few BPF instructions that are needed, so that no compiler is.
//!
//! A helper takes its arguments in registers 1 to 5, and answers in register 0. An offset is one
//! into the program's own stack, and is negative.

use std::os::fd::RawFd;

pub(super) type Instruction = [u8; 8];

// The numbers of the kernel's helper functions.
pub(super) const GET_CURRENT_PID_TGID: i32 = 14;
pub(super) const GET_CURRENT_COMM: i32 = 16;
pub(super) const GET_STACK: i32 = 67;
const MAP_PUSH_ELEM: i32 = 87;
pub(super) const KTIME_GET_BOOT_NS: i32 = 125;
pub(super) const SNPRINTF: i32 = 165;

/// A register that helpers leave alone.
pub(super) const CONTEXT: u8 = 6;
const FRAME_POINTER: u8 = 10;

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

/// Replaces the address in a register with the word at that address.
pub(super) fn follow(register: u8) -> Instruction {
    encode(0x79, register, register, 0, 0)
}

/// Ends the program if the `bool` that was saved at this offset of its context is false.
pub(super) fn exit_unless(offset: i16) -> [Instruction; 4] {
    let read = encode(0x79, 0, CONTEXT, offset, 0);
    // Only the lowest byte of a register that holds a `bool` is defined.
    let keep_lowest_byte = encode(0x57, 0, 0, 0, 0xff);
    let skip_unless_zero = encode(0x55, 0, 0, 1, 0);
    [read, keep_lowest_byte, skip_unless_zero, exit()]
}

fn exit() -> Instruction {
    encode(0x95, 0, 0, 0, 0)
}

pub(super) fn store(offset: i16, register: u8) -> Instruction {
    encode(0x7b, FRAME_POINTER, register, offset, 0)
}

pub(super) fn store_number(offset: i16, number: i32) -> Instruction {
    encode(0x7a, FRAME_POINTER, 0, offset, number)
}

pub(super) fn point(register: u8, offset: i16) -> [Instruction; 2] {
    [copy(register, FRAME_POINTER), encode(0x07, register, 0, 0, offset.into())]
}

pub(super) fn load(register: u8, part: Part, map: RawFd) -> [Instruction; 2] {
    [encode(0x18, register, part as u8, 0, map), [0; 8]]
}

pub(super) fn push_and_exit(queue: RawFd, record: i16) -> impl Iterator<Item = Instruction> {
    let end = [set(3, 0), call(MAP_PUSH_ELEM), set(0, 0), exit()];
    load(1, Part::Map, queue).into_iter().chain(point(2, record)).chain(end)
}
