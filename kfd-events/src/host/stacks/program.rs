//! The BPF program of the probes, and the records that it writes.

use std::os::fd::RawFd;

use super::assembler::*;
use super::user::capture::Captures;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};

/// The deepest frame that tells a cause is about the twentieth.
const FRAMES: usize = 40;
// Where each part of a record begins, in words.
const TIME: usize = 0;
const IDS: usize = 1;
const KIND: usize = 2;
const NAME: usize = 3;
const STACK: usize = 5;
pub(super) const WORDS: usize = STACK + FRAMES;

/// Where the kernel's `pt_regs` holds a function's second argument, in bytes.
pub(super) const SECOND_ARGUMENT: Option<i16> = if cfg!(target_arch = "x86_64") {
    Some(104)
} else if cfg!(target_arch = "aarch64") {
    Some(8)
} else {
    None
};

/// Which probe wrote a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// A task is about to raise an eviction.
    Entry,
    /// It has done so.
    Return,
    /// A task waits for a process's buffers, so a worker will evict that process.
    Claim,
    /// A task is pushing a buffer out of the GPU's memory.
    BufferEviction,
    /// It has found host memory for that buffer, and begins to move it.
    BufferMove,
}

/// A task, and where it was in the kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct StackSample {
    pub(super) pid: Option<Pid>,
    pub(super) name: Text,
    pub(super) stack: Vec<u64>,
    pub(super) thread: u32,
    pub(super) time: BootTime,
}

/// The bytes of a C string that a program has written.
pub(super) fn string_in(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).take_while(|&byte| byte != 0).collect()
}

pub(super) struct Record(pub(super) [u64; WORDS]);

impl Record {
    pub(super) fn kind(&self) -> Kind {
        [Kind::Entry, Kind::Return, Kind::BufferEviction, Kind::BufferMove]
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

    pub(super) fn sample(&self) -> StackSample {
        StackSample {
            thread: self.thread(),
            time: self.time(),
            pid: Pid::new((self.0[IDS] >> 32) as u32),
            name: Text::new(string_in(&self.0[NAME..STACK])),
            stack: self.0[STACK..].iter().copied().take_while(|&address| address != 0).collect(),
        }
    }
}

/// A program that fills a record on its own stack, and pushes it unless the queue is full.
/// With `captures`, it also copies the task's own stack.
pub(super) fn assemble(kind: Kind, queue: RawFd, captures: Option<&Captures>) -> Vec<Instruction> {
    let offset = |word: usize| -8 * (WORDS - word) as i16;
    let mut program = vec![copy(CONTEXT, 1)];
    // Every allocation moves a buffer too, and those would fill the queue.
    if let (Kind::BufferMove, Some(is_eviction)) = (kind, SECOND_ARGUMENT) {
        program.extend(exit_unless(is_eviction));
    }
    program.push(store_number(offset(KIND), kind as i32));
    program.extend([call(KTIME_GET_BOOT_NS), store(offset(TIME), 0)]);
    program.extend([call(GET_CURRENT_PID_TGID), store(offset(IDS), 0)]);
    program.extend(point(1, offset(NAME)));
    program.extend([set(2, 8 * (STACK - NAME) as i32), call(GET_CURRENT_COMM)]);
    if !matches!(kind, Kind::Return | Kind::BufferMove) {
        program.extend(point(2, offset(STACK)));
        program.extend([copy(1, CONTEXT), set(3, 8 * FRAMES as i32), set(4, 0), call(GET_STACK)]);
    } else {
        program.extend((STACK..WORDS).map(|word| store_number(offset(word), 0)));
    }
    let words = [offset(TIME), offset(IDS), offset(TIME) - 8];
    program.extend(captures.into_iter().flat_map(|captures| captures.assemble(words)));
    program.extend(push_and_exit(queue, offset(TIME)));
    program
}
