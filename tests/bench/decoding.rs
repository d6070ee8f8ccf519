//! The decoder alone.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use kfd_events::{Decoder, Item};

use crate::baseline::Baseline;
use crate::lines::{FAULT, cycle};
use crate::measure::{cpu_of, medians, verdict};

const LINES: usize = 10_000;
const PASSES: usize = 20;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn against_sscanf() {
    let (baseline, text) = (Baseline::build(), cycle(&FAULT, LINES));
    let scan = baseline.scanner(&text);
    // As the kernel delivers them: whole lines, about a kilobyte at a time.
    let reads: Vec<String> =
        text.split_inclusive('\n').collect::<Vec<_>>().chunks(18).map(<[&str]>::concat).collect();
    let (mut decoder, mut allocations) = (Decoder::new(), 0);
    let mut decode = || {
        let (before, mut events) = (ALLOCATIONS.get(), 0);
        for read in &reads {
            decoder.feed(read.as_bytes(), None, |item| {
                events += usize::from(matches!(black_box(&item), Item::Event(_)))
            });
        }
        assert_eq!(events, LINES);
        allocations += ALLOCATIONS.get() - before;
    };
    let per_line = |pass: &mut dyn FnMut()| {
        cpu_of(|| (0..PASSES).for_each(|_| pass())) / (LINES * PASSES) as f64
    };
    let [theirs, ours] = medians(15, [&mut || per_line(&mut &scan), &mut || per_line(&mut decode)]);
    println!(
        "sscanf {theirs:.0} ns a line, decoder {ours:.1} ns: {:.1} times faster, {allocations} allocations",
        theirs / ours
    );
    verdict("10 times faster, no allocation", theirs / ours >= 10.0 && allocations == 0);
}
