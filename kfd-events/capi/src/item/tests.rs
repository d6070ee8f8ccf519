//! Lines are written from the kernel's format strings: hex pages of 4096 bytes, hex GPU ids and
//! thread ids, decimal stamps, pids and triggers.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each reads the member of the asserted kind")]

use std::ffi::CStr;

use kfd_events::sim::Simulator;
use kfd_events::{BootTime, Collector, Decoder, EventMask, Fact, GpuId, Note};

use super::*;
use crate::codes::*;

const READ_AT: u64 = 777;

/// An item as C holds it.
struct Lent(*const kfd_events_item);

impl Lent {
    fn new(item: Item, kind: u32, name: &str) -> Self {
        let lent = Self(lend(item));
        assert_eq!((lent.view().kind, string(lent.view().name)), (kind, name));
        lent
    }

    /// Decodes one line from the descriptor of GPU 0xbeef.
    fn decode(line: &[u8], kind: u32, name: &str) -> Self {
        let mut items = Vec::new();
        let mut decoder = Decoder::new().gpu(GpuId::new(0xbeef).unwrap());
        let read_at = Some(BootTime::from_nanos(READ_AT));
        decoder.feed(&[line, b"\n"].concat(), read_at, |item| items.push(item));
        let [item] = items.try_into().unwrap();
        let lent = Self::new(item, kind, name);
        assert_eq!(bytes(&lent.view().line), line);
        lent
    }

    fn view(&self) -> &kfd_events_item {
        unsafe { &*self.0 }
    }

    fn detail(&self) -> &kfd_events_detail {
        unsafe { &*self.view().detail }
    }

    fn origin(&self) -> (u64, u32, u32) {
        (self.view().time_ns, self.view().gpu_id, self.view().pid)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        unsafe { kfd_events_item_free(self.0) }
    }
}

fn string<'a>(text: *const c_char) -> &'a str {
    unsafe { CStr::from_ptr(text) }.to_str().unwrap()
}

fn bytes(bytes: &kfd_events_bytes) -> &[u8] {
    let with_nul = unsafe { std::slice::from_raw_parts(bytes.data.cast(), bytes.length + 1) };
    with_nul.strip_suffix(&[0]).unwrap()
}

#[test]
fn tasks_keep_their_bytes() {
    for (line, kind, name) in [
        (&b"1 10e1:a b\x1b\xff"[..], KFD_EVENTS_KIND_VM_FAULT, "vm_fault"),
        (b"c 10e1 a b\x1b\xff", KFD_EVENTS_KIND_PROCESS_START, "process_start"),
        (b"d 10e1 a b\x1b\xff", KFD_EVENTS_KIND_PROCESS_END, "process_end"),
    ] {
        let item = Lent::decode(line, kind, name);
        let task = unsafe { item.detail().task };
        assert_eq!((task.tid, bytes(&task.name)), (4321, &b"a b\x1b\xff"[..]));
        assert_eq!(item.origin(), (READ_AT, 48879, KFD_EVENTS_PID_NONE));
        assert!(string(unsafe { kfd_events_item_describe(item.0) }).contains(r"a b\x1b\xff"));
    }
}

#[test]
fn throttles() {
    for (line, expected) in [("2 1000000000:1a", (1 << 36, 26, 1, 0)), ("2 2:1", (2, 1, 0, 1))] {
        let kind = KFD_EVENTS_KIND_THERMAL_THROTTLE;
        let it =
            unsafe { Lent::decode(line.as_bytes(), kind, "thermal_throttle").detail().throttle };
        assert_eq!((it.reason_bits, it.interrupt_total, it.is_thermal, it.is_power), expected);
    }
}

#[test]
fn resets() {
    for (line, kind, name, cause) in [
        ("3 1f RAS error", KFD_EVENTS_KIND_GPU_PRE_RESET, "gpu_pre_reset", "RAS error"),
        ("3 1f", KFD_EVENTS_KIND_GPU_PRE_RESET, "gpu_pre_reset", ""),
        ("4 1f ", KFD_EVENTS_KIND_GPU_POST_RESET, "gpu_post_reset", ""),
    ] {
        let item = Lent::decode(line.as_bytes(), kind, name);
        let reset = unsafe { item.detail().reset };
        assert_eq!((reset.sequence, bytes(&reset.cause)), (31, cause.as_bytes()));
    }
}

#[test]
fn migration_starts() {
    let line = b"5 1000 -42 @7f000(200) 0->beef 1a2b:ffffffff 1";
    let item = Lent::decode(line, KFD_EVENTS_KIND_MIGRATE_START, "migrate_start");
    let it = unsafe { item.detail().migration };
    assert_eq!(item.origin(), (1000, 48879, 42));
    assert_eq!((it.address, it.size_bytes), (0x7f00_0000, 2 << 20));
    assert_eq!((it.from, it.to), (KFD_EVENTS_LOCATION_SYSTEM, 48879));
    assert_eq!((it.prefetch, it.preferred), (6699, KFD_EVENTS_LOCATION_NONE));
    assert_eq!(it.trigger, KFD_EVENTS_MIGRATE_TRIGGER_PAGEFAULT_GPU);
    assert_eq!(it.outcome, KFD_EVENTS_OUTCOME_NOT_REPORTED);
}

#[test]
fn migration_ends() {
    for (tail, trigger, outcome, errno) in [
        ("0", KFD_EVENTS_MIGRATE_TRIGGER_PREFETCH, KFD_EVENTS_OUTCOME_NOT_REPORTED, 0),
        ("2 0", KFD_EVENTS_MIGRATE_TRIGGER_PAGEFAULT_CPU, KFD_EVENTS_OUTCOME_SUCCEEDED, 0),
        ("3 -12", KFD_EVENTS_MIGRATE_TRIGGER_TTM_EVICTION, KFD_EVENTS_OUTCOME_FAILED, libc::ENOMEM),
    ] {
        let line = format!("6 1000 -42 @10(1) beef->0 {tail}");
        let item = Lent::decode(line.as_bytes(), KFD_EVENTS_KIND_MIGRATE_END, "migrate_end");
        let it = unsafe { item.detail().migration };
        assert_eq!((it.address, it.size_bytes, it.from, it.to), (0x10000, 4096, 48879, 0));
        assert_eq!([it.prefetch, it.preferred], [KFD_EVENTS_LOCATION_NONE; 2]);
        assert_eq!((it.trigger, it.outcome, it.error_number), (trigger, outcome, errno));
    }
}

#[test]
fn page_faults() {
    for (letter, access) in [('R', KFD_EVENTS_ACCESS_READ), ('W', KFD_EVENTS_ACCESS_WRITE)] {
        let line = format!("7 1000 -42 @7f001(beef) {letter}");
        let item =
            Lent::decode(line.as_bytes(), KFD_EVENTS_KIND_PAGE_FAULT_START, "page_fault_start");
        let it = unsafe { item.detail().page_fault_start };
        assert_eq!((it.address, it.access), (0x7f00_1000, access));
    }
    for (letter, how) in
        [('M', KFD_EVENTS_RESOLUTION_MIGRATED), ('U', KFD_EVENTS_RESOLUTION_UPDATED)]
    {
        let line = format!("8 1000 -42 @7f001(beef) {letter}");
        let item = Lent::decode(line.as_bytes(), KFD_EVENTS_KIND_PAGE_FAULT_END, "page_fault_end");
        let it = unsafe { item.detail().page_fault_end };
        assert_eq!((it.address, it.resolution), (0x7f00_1000, how));
    }
}

#[test]
fn evictions_and_restores() {
    for (code, trigger) in [
        (0, KFD_EVENTS_EVICTION_TRIGGER_SVM),
        (1, KFD_EVENTS_EVICTION_TRIGGER_USERPTR),
        (2, KFD_EVENTS_EVICTION_TRIGGER_TTM),
        (3, KFD_EVENTS_EVICTION_TRIGGER_SUSPEND),
        (4, KFD_EVENTS_EVICTION_TRIGGER_CRIU_CHECKPOINT),
        (5, KFD_EVENTS_EVICTION_TRIGGER_CRIU_RESTORE),
        (17, 17),
    ] {
        let line = format!("9 1000 -42 beef {code}");
        let item = Lent::decode(line.as_bytes(), KFD_EVENTS_KIND_QUEUE_EVICTION, "queue_eviction");
        assert_eq!(unsafe { item.detail().eviction.trigger }, trigger);
    }
    for (tail, rescheduled) in [("", 0), (" 0", 0), (" \0", 0), (" R", 1)] {
        let line = format!("a 1000 -42 beef{tail}");
        let item = Lent::decode(line.as_bytes(), KFD_EVENTS_KIND_QUEUE_RESTORE, "queue_restore");
        assert_eq!(unsafe { item.detail().restore.rescheduled }, rescheduled);
    }
}

#[test]
fn unmaps() {
    for (code, trigger) in [
        (0, KFD_EVENTS_UNMAP_TRIGGER_MMU_NOTIFY),
        (1, KFD_EVENTS_UNMAP_TRIGGER_MMU_NOTIFY_MIGRATE),
        (2, KFD_EVENTS_UNMAP_TRIGGER_UNMAP_FROM_CPU),
    ] {
        let line = format!("b 1000 -42 @7f000(10) beef {code}");
        let item = Lent::decode(line.as_bytes(), KFD_EVENTS_KIND_UNMAP_FROM_GPU, "unmap_from_gpu");
        let it = unsafe { item.detail().unmap };
        assert_eq!((it.address, it.size_bytes, it.trigger), (0x7f00_0000, 65536, trigger));
        assert_eq!(bytes(&item.view().extra), b"");
    }
}

#[test]
fn lines_from_other_drivers() {
    let dropped = Lent::decode(b"c 2057866106 -42 19", KFD_EVENTS_KIND_DROPPED, "dropped");
    assert_eq!(unsafe { dropped.detail().dropped.count }, 19);
    let unknown = Lent::decode(b"2a what is this", KFD_EVENTS_KIND_UNKNOWN, "unknown");
    assert_eq!(unsafe { unknown.detail().unknown.id }, 42);
    let longer =
        Lent::decode(b"9 1 -42 beef 1 new", KFD_EVENTS_KIND_QUEUE_EVICTION, "queue_eviction");
    assert_eq!(bytes(&longer.view().extra), b"new");
    let malformed = Lent::decode(b"9 so\0on", KFD_EVENTS_KIND_MALFORMED, "malformed");
    assert_ne!(string(unsafe { malformed.detail().malformed.reason }), "");
    assert_eq!(malformed.origin(), (READ_AT, 48879, KFD_EVENTS_PID_NONE));
    assert!(string(unsafe { kfd_events_item_describe(malformed.0) }).contains(r"so\x00on"));
}

#[test]
fn notes() {
    let (note, gpu) = (|fact| Item::Note(Note::now(fact)), GpuId::new(7).unwrap());
    let added = Lent::new(note(Fact::GpuAdded(gpu)), KFD_EVENTS_KIND_GPU_ADDED, "gpu_added");
    let gone = Lent::new(note(Fact::GpuRemoved(gpu)), KFD_EVENTS_KIND_GPU_REMOVED, "gpu_removed");
    assert_eq!((added.view().gpu_id, gone.view().gpu_id), (7, 7));
    let changed = note(Fact::Subscribed(EventMask::QUEUES));
    let changed = Lent::new(changed, KFD_EVENTS_KIND_SUBSCRIBED, "subscribed");
    assert_eq!(unsafe { changed.detail().subscribed.events }, 0x300);
    Lent::new(note(Fact::End), KFD_EVENTS_KIND_OTHER, "end");
}

#[test]
fn loss_and_flush() {
    let simulator = Simulator::new();
    let collector = Collector::builder().simulator(&simulator).capacity(1).start().unwrap();
    let lines = [10, 20, 30].map(|ns| format!("b {ns} -42 @1(1) 1a2b 0\n")).concat();
    simulator.raise_raw(0, 11, lines.as_bytes());
    collector.flush().unwrap();
    let [_, loss, flushed] = Vec::from_iter(collector.stop()).try_into().unwrap();

    let loss = Lent::new(loss, KFD_EVENTS_KIND_LOSS, "loss");
    let it = unsafe { loss.detail().loss };
    assert_eq!((it.cause, it.events, it.count), (KFD_EVENTS_LOSS_CHANNEL, 0x400, 2));
    assert_eq!((it.since_ns, it.until_ns, loss.view().gpu_id), (20, 30, 6699));
    let flushed = Lent::new(flushed, KFD_EVENTS_KIND_FLUSHED, "flushed");
    assert_eq!(unsafe { flushed.detail().flushed.id }, 1);
    assert_eq!(
        flushed.origin(),
        (KFD_EVENTS_TIME_NONE, KFD_EVENTS_GPU_ID_NONE, KFD_EVENTS_PID_NONE)
    );
}

#[test]
fn masks_are_the_librarys() {
    let kinds = [
        KFD_EVENTS_MASK_VM_FAULT,
        KFD_EVENTS_MASK_THERMAL_THROTTLE,
        KFD_EVENTS_MASK_GPU_PRE_RESET,
        KFD_EVENTS_MASK_GPU_POST_RESET,
        KFD_EVENTS_MASK_MIGRATE_START,
        KFD_EVENTS_MASK_MIGRATE_END,
        KFD_EVENTS_MASK_PAGE_FAULT_START,
        KFD_EVENTS_MASK_PAGE_FAULT_END,
        KFD_EVENTS_MASK_QUEUE_EVICTION,
        KFD_EVENTS_MASK_QUEUE_RESTORE,
        KFD_EVENTS_MASK_UNMAP_FROM_GPU,
        KFD_EVENTS_MASK_PROCESS_START,
        KFD_EVENTS_MASK_PROCESS_END,
    ];
    // A kind that the library gains fails here, until C has it too.
    assert_eq!(Vec::from_iter(EventMask::all().kinds().map(|kind| kind.mask().bits())), kinds);
    assert_eq!(KFD_EVENTS_MASK_HEALTH, EventMask::HEALTH.bits());
    assert_eq!(KFD_EVENTS_MASK_MEMORY, EventMask::MEMORY.bits());
    assert_eq!(KFD_EVENTS_MASK_QUEUES, EventMask::QUEUES.bits());
    assert_eq!(KFD_EVENTS_MASK_PROCESS, EventMask::PROCESS.bits());
    assert_eq!(KFD_EVENTS_MASK_ALL, EventMask::all().bits());
}
