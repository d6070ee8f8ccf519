//! Items that a user makes for a test of their own.

use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::{Header, Reader, Writer};
use kfd_events::*;

fn at(nanos: u64) -> BootTime {
    BootTime::from_nanos(nanos)
}

fn gpu() -> GpuId {
    GpuId::new(0x1a2b).unwrap()
}

fn event(nanos: u64, pid: u32, detail: Detail) -> Item {
    Item::Event(Event::new(at(nanos), gpu(), Pid::new(pid), detail))
}

#[test]
fn every_handmade_item_survives_a_recording() {
    let range = AddressRange { start: 0x7f00_0000, size: 8192 };
    let moved =
        Migration::new(range, Location::System, Location::Gpu(gpu()), MigrationTrigger::Prefetch);
    let items = [
        event(1, 42, Detail::vm_fault(Tid::new(43), "a\\b c")),
        event(2, 0, Detail::thermal_throttle(ThrottleReasons::from_bits(4), 7)),
        event(3, 0, Detail::gpu_pre_reset(1, Some("RAS error"))),
        event(4, 0, Detail::gpu_post_reset(1)),
        event(5, 42, Detail::migrate_start(moved, None, Some(Location::System))),
        event(6, 42, Detail::migrate_end(moved, Outcome::Succeeded)),
        event(7, 42, Detail::migrate_end(moved, Outcome::NotReported)),
        event(8, 42, Detail::migrate_end(moved, Outcome::Failed(12))),
        event(9, 42, Detail::page_fault_start(4096, Access::Write)),
        event(10, 42, Detail::page_fault_end(4096, Resolution::Migrated)),
        event(11, 42, Detail::queue_eviction(EvictionTrigger::Svm)),
        event(12, 42, Detail::queue_restore(true)),
        event(13, 42, Detail::queue_restore(false)),
        event(14, 42, Detail::unmap_from_gpu(range, UnmapTrigger::UnmapFromCpu)),
        event(15, 0, Detail::process_start(Tid::new(43), "worker")),
        event(16, 42, Detail::process_end(Tid::new(43), "worker")),
        Item::Loss(Loss::new(gpu(), Lane::Queues, LossCause::Channel, Some(3), at(16), at(17))),
        Item::Note(Note::new(at(18), Fact::RegionStart(RegionMark::new(1, "step")))),
        Item::Note(Note::new(at(19), Fact::Counters(Counters::new(Pid::this(), at(1), 5)))),
    ];
    let mut writer = Writer::new(Vec::new(), &Header::default()).unwrap();
    items.iter().for_each(|item| writer.write(item).unwrap());
    let file = writer.finish().unwrap();
    let replayed: Vec<Item> = Reader::new(&file[..]).unwrap().map(Result::unwrap).collect();
    assert_eq!(replayed[..items.len()], items);
}

#[test]
fn a_report_of_handmade_items_can_be_displayed() {
    let mut summary = Summary::new(&Header::default());
    summary.push(&event(1_000_000_000, 42, Detail::queue_eviction(EvictionTrigger::Ttm)));
    summary.push(&event(4_000_000_000, 42, Detail::queue_restore(false)));
    for id in 0..7 {
        let mark = RegionMark::new(id, format!("r{id}"));
        summary.push(&Item::Note(Note::new(at(4_000_000_000), Fact::RegionStart(mark))));
    }
    let report = Report::new([summary]);
    assert!(report.to_string().contains("stopped at least 3.00 s"), "{report}");
    let regions = |text: String| text.matches("region \"r").count();
    assert_eq!((regions(format!("{report}")), regions(format!("{report:#}"))), (5, 7));
}
