//! The part of the probe that copies a thread's registers and the top of its stack, on x86-64.

use std::os::fd::{AsRawFd, OwnedFd};

use crate::event::units::BootTime;
use crate::host::stacks::assembler::*;
use crate::sys::bpf::{self, Queue};

/// The probe copies a process's stack once in this time at most, which bounds its cost in a storm.
pub(crate) const INTERVAL_NS: u64 = 20_000_000;
/// Processes share this many places in which to make a copy, by their pids.
const SLOTS: u32 = 32;
const CAPACITY: u32 = 64;
const PAGE_BYTES: usize = 4096;
const PAGES: usize = 5;

// Where each part of a copy begins, in words. The registers are the kernel's `pt_regs`.
const TIME: usize = 0;
const IDS: usize = 1;
const SAVED_REGISTERS: usize = 2;
const STACK: usize = SAVED_REGISTERS + 21;
const WORDS: usize = STACK + PAGES * PAGE_BYTES / 8;

// DWARF's numbers for registers, and the place of each register in `pt_regs`.
pub(super) const STACK_POINTER: usize = 7;
pub(super) const RETURN_ADDRESS: usize = 16;
pub(super) const REGISTERS: usize = 17;
const PLACES: [usize; REGISTERS] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];

// The BPF registers that helpers leave alone.
const SOURCE: u8 = 7;
const SLOT: u8 = 8;

#[derive(Debug)]
pub(crate) struct Capture(Box<[u64; WORDS]>);

impl Capture {
    pub(crate) fn time(&self) -> BootTime {
        BootTime::from_nanos(self.0[TIME])
    }

    pub(crate) fn thread(&self) -> u32 {
        self.0[IDS] as u32
    }

    pub(super) fn registers(&self) -> [u64; REGISTERS] {
        PLACES.map(|place| self.0[SAVED_REGISTERS + place])
    }

    /// A page that could not be copied reads as zeroes.
    pub(super) fn word_at(&self, address: u64) -> Option<u64> {
        let first = self.registers()[STACK_POINTER] & !(PAGE_BYTES as u64 - 1);
        let offset = address.checked_sub(first).filter(|offset| offset % 8 == 0)?;
        self.0[STACK..].get(usize::try_from(offset / 8).ok()?).copied()
    }
}

#[derive(Debug)]
pub(crate) struct Captures {
    slots: OwnedFd,
    queue: Queue<WORDS>,
}

impl Captures {
    pub(crate) fn new() -> Option<Self> {
        cfg!(target_arch = "x86_64").then_some(())?;
        let slots = bpf::array(size_of::<[u64; WORDS]>() as u32, SLOTS).ok()?;
        Some(Self { slots, queue: Queue::new(CAPACITY).ok()? })
    }

    pub(crate) fn pop(&self) -> Option<Capture> {
        self.queue.pop().map(|words| Capture(words.into()))
    }

    /// The instructions that make a copy. The program's stack has the time and the task's ids at the first two
    /// offsets, and a free word at the third.
    pub(crate) fn assemble(&self, [time, ids, key]: [i16; 3]) -> Vec<Instruction> {
        let at = |word: usize| 8 * word as i16;
        let into_slot = |word: usize| [copy(1, SLOT), add(1, at(word).into())];

        let mut copying = vec![fetch(1, FRAME_POINTER, ids), put(SLOT, at(IDS), 1)];
        copying.extend([call(GET_CURRENT_TASK_BTF), copy(1, 0), call(TASK_PT_REGS), copy(3, 0)]);
        copying.extend(into_slot(SAVED_REGISTERS));
        copying.extend([set(2, at(STACK - SAVED_REGISTERS).into()), call(PROBE_READ_KERNEL)]);
        copying.push(fetch(SOURCE, SLOT, at(SAVED_REGISTERS + PLACES[STACK_POINTER])));

        // Each page is read by itself, because the read of a range fails as a whole at the stack's end.
        let mut of_stack = vec![mask(SOURCE, -(PAGE_BYTES as i32))];
        for page in 0..PAGES {
            of_stack.extend(into_slot(STACK + page * PAGE_BYTES / 8));
            of_stack.extend([set(2, PAGE_BYTES as i32), copy(3, SOURCE), call(PROBE_READ_USER)]);
            of_stack.push(add(SOURCE, PAGE_BYTES as i32));
        }
        of_stack.extend(load(1, Part::Map, self.queue.descriptor()));
        of_stack.extend([copy(2, SLOT), set(3, 0), call(MAP_PUSH_ELEM)]);
        // A kernel thread has no stack pointer of this kind.
        copying.extend(unless(Test::Zero(SOURCE), of_stack));

        // Of two CPUs that find the slot free at once, only one can swap its own time in.
        let mut claiming =
            vec![copy(SOURCE, 0), swap_if_unchanged(SLOT, at(TIME), 1), subtract(0, SOURCE)];
        claiming.extend(unless(Test::NotZero(0), copying));
        let mut timing =
            vec![copy(SLOT, 0), fetch(0, SLOT, at(TIME)), fetch(1, FRAME_POINTER, time)];
        timing.extend([copy(2, 1), subtract(2, 0)]);
        timing.extend(unless(Test::Below(2, INTERVAL_NS as i32), claiming));

        let mut program = vec![
            fetch(1, FRAME_POINTER, ids),
            shift_right(1, 32),
            mask(1, SLOTS as i32 - 1),
            store(key, 1),
        ];
        program.extend([load(1, Part::Map, self.slots.as_raw_fd()), point(2, key)].concat());
        program.push(call(MAP_LOOKUP_ELEM));
        program.extend(unless(Test::Zero(0), timing));
        program
    }
}
