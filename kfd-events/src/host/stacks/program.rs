//! The BPF program of the probes, and the records that it writes.
//!
//! It is small enough to assemble here, so neither a compiler nor the kernel's types are needed.

use std::os::fd::RawFd;

use crate::model::text::Text;
use crate::model::units::{BootTime, Pid};

/// The deepest frame that tells a cause is about the twentieth.
const FRAMES: usize = 40;
// Where each part of a record begins, in words.
const TIME: usize = 0;
const IDS: usize = 1;
const KIND: usize = 2;
const NAME: usize = 3;
const STACK: usize = 5;
pub(super) const WORDS: usize = STACK + FRAMES;

// The numbers of the kernel's helper functions.
const GET_CURRENT_PID_TGID: i32 = 14;
const GET_CURRENT_COMM: i32 = 16;
const GET_STACK: i32 = 67;
const MAP_PUSH_ELEM: i32 = 87;
const KTIME_GET_BOOT_NS: i32 = 125;

// Operations. A helper takes its arguments in registers 1 to 5, and answers in register 0.
const ADD: u8 = 0x07;
const LOAD_WIDE: u8 = 0x18;
const STORE_NUMBER: u8 = 0x7a;
const STORE: u8 = 0x7b;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const CONTEXT: u8 = 6;
const FRAME_POINTER: u8 = 10;
/// As the source of a wide load, this says that the number is a map's descriptor.
const MAP_DESCRIPTOR: u8 = 1;

/// Which probe wrote a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A task is about to raise an eviction.
    Entry,
    /// It has done so.
    Return,
    /// A task has asked for another's VRAM.
    Claim,
}

/// A task, and where it was in the kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Hit {
    pub(super) pid: Option<Pid>,
    pub(super) name: Text,
    pub(super) stack: Vec<u64>,
}

pub(super) struct Record(pub(super) [u64; WORDS]);

impl Record {
    pub(super) fn kind(&self) -> Kind {
        [Kind::Entry, Kind::Return]
            .into_iter()
            .find(|&kind| kind as u64 == self.0[KIND])
            .unwrap_or(Kind::Claim)
    }

    pub(super) fn time(&self) -> BootTime {
        BootTime::from_nanos(self.0[TIME])
    }

    pub(super) fn thread(&self) -> u32 {
        self.0[IDS] as u32
    }

    pub(super) fn hit(&self) -> Hit {
        let name = self.0[NAME..STACK].iter().flat_map(|word| word.to_ne_bytes());
        Hit {
            pid: Pid::new((self.0[IDS] >> 32) as u32),
            name: Text::new(Vec::from_iter(name.take_while(|&byte| byte != 0))),
            stack: self.0[STACK..].iter().copied().take_while(|&address| address != 0).collect(),
        }
    }
}

fn instruction(operation: u8, target: u8, source: u8, offset: i16, number: i32) -> [u8; 8] {
    let registers =
        if cfg!(target_endian = "little") { source << 4 | target } else { target << 4 | source };
    let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), number.to_ne_bytes());
    [operation, registers, a, b, c, d, e, f]
}

/// A program that fills a record on its own stack, and pushes it unless the queue is full.
pub(super) fn assemble(kind: Kind, queue: RawFd) -> Vec<[u8; 8]> {
    let offset = |word: usize| -8 * (WORDS - word) as i16;
    let set = |register, number| instruction(SET, register, 0, 0, number);
    let copy = |target, source| instruction(COPY, target, source, 0, 0);
    let call = |helper| instruction(CALL, 0, 0, 0, helper);
    let keep_answer = |word| instruction(STORE, FRAME_POINTER, 0, offset(word), 0);
    let store = |word, number| instruction(STORE_NUMBER, FRAME_POINTER, 0, offset(word), number);
    let point = |register, word| {
        [copy(register, FRAME_POINTER), instruction(ADD, register, 0, 0, offset(word).into())]
    };

    let mut program = vec![copy(CONTEXT, 1), store(KIND, kind as i32)];
    program.extend([call(KTIME_GET_BOOT_NS), keep_answer(TIME)]);
    program.extend([call(GET_CURRENT_PID_TGID), keep_answer(IDS)]);
    program.extend(point(1, NAME));
    program.extend([set(2, 8 * (STACK - NAME) as i32), call(GET_CURRENT_COMM)]);
    if kind == Kind::Entry {
        program.extend(point(2, STACK));
        program.extend([copy(1, CONTEXT), set(3, 8 * FRAMES as i32), set(4, 0), call(GET_STACK)]);
    } else {
        program.extend((STACK..WORDS).map(|word| store(word, 0)));
    }
    program.extend([instruction(LOAD_WIDE, 1, MAP_DESCRIPTOR, 0, queue), [0; 8]]);
    program.extend(point(2, TIME));
    program.extend([set(3, 0), call(MAP_PUSH_ELEM), set(0, 0), instruction(EXIT, 0, 0, 0, 0)]);
    program
}
