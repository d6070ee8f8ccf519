//! No loss is silent, and room for one more line raises no alarm.

use kfd_events::sim::{Dialect, Simulator};
use kfd_events::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

fn events(items: &[Item], kind: EventKind) -> u64 {
    items.iter().filter(|item| item.name() == kind.name()).count() as u64
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1024), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_burst_that_loses_a_line_is_marked_in_its_lane(
        dialect in prop::sample::select(Dialect::ALL),
        bursts in vec((0..2usize, 0..3u8, 1..400u64, 0..45u32), 1..8),
    ) {
        let simulator = simulator(dialect);
        let mut subscription = on(&simulator).subscribe().unwrap();
        for (gpu, kind, count, bits) in bursts {
            let (dropped, began) = (simulator.dropped(), BootTime::now());
            let (lane, detail) = match kind {
                0 => (Lane::Migrations, migrated(&simulator, 1 << bits)),
                1 => (Lane::Queues, eviction()),
                _ => (Lane::Device, Detail::gpu_pre_reset(1, Some(&"x".repeat(bits as usize + 1)))),
            };
            (0..count).for_each(|_| simulator.raise(gpu, Pid::this(), &detail));
            let ended = BootTime::now();
            let losses = losses(&drain(&mut subscription));
            if simulator.dropped() > dropped {
                prop_assert_eq!((losses[0].lane, losses[0].gpu), (lane, simulator.gpus()[gpu].id));
                prop_assert!(losses[0].since <= ended && began <= losses[0].until);
            } else if count < 10 {
                prop_assert_eq!(losses, []);
            }
        }
    }
}

#[test]
fn the_alarm_begins_where_the_longest_line_no_longer_fits() {
    // Each line is 32 bytes, and the longest of the lane is 38.
    let line = b"9 1234567890123456 -4242 1a2b 0\n";
    for (dialect, lines, alarms) in [
        (Dialect::Linux6_1, vec![30, 31, 33], [0, 1, 1]),
        (Dialect::Linux6_12, vec![30, 31, 33], [0, 1, 1]),
        // Its version is that of 6.12, so only a long read shows its larger buffer.
        (Dialect::Linux6_13, vec![31, 40, 31], [1, 0, 0]),
        (Dialect::Linux6_16, vec![31, 32, 254], [0, 0, 0]),
        (Dialect::Linux6_19, vec![31, 255, 300], [0, 1, 1]),
    ] {
        let simulator = simulator(dialect);
        let mut subscription = on(&simulator).subscribe().unwrap();
        let burst = |&count: &usize| {
            (0..count).for_each(|_| simulator.raise_raw(0, 9, line));
            losses(&drain(&mut subscription)).len()
        };
        assert_eq!(lines.iter().map(burst).collect::<Vec<_>>(), alarms, "{dialect:?}");
    }
}

#[test]
fn no_backported_line_hides_an_overflow_of_the_small_buffer() {
    let simulator = simulator(Dialect::Linux6_12);
    let mut subscription = on(&simulator).subscribe().unwrap();
    simulator.raise_raw(0, 6, b"6 1 -2 @3(4) 0->1a2b 0 -12\n");
    simulator.raise_raw(0, 12, b"c 2a python3\n");
    assert_eq!(names(&drain(&mut subscription)), ["process_start", "migrate_end"]);
    (0..100).for_each(|_| simulator.raise(0, Pid::this(), &eviction()));
    assert!(simulator.dropped() > 0);
    assert_eq!(losses(&drain(&mut subscription)).len(), 1);
}

#[test]
fn an_old_line_outweighs_a_new_version_and_a_long_read_outweighs_both() {
    let simulator = simulator(Dialect::Linux6_19);
    let mut subscription = on(&simulator).subscribe().unwrap();
    // 32 bytes, with no error field. 32 of them fill the small buffer.
    let line = b"6 123456789 -42 @3(4) 0->1a2b 0\n";
    let alarms = [32, 33, 32].map(|count| {
        (0..count).for_each(|_| simulator.raise_raw(0, 6, line));
        losses(&drain(&mut subscription)).len()
    });
    assert_eq!(alarms, [1, 0, 0]);
}

#[test]
fn reads_of_8_bytes_lose_nothing_and_still_show_overflow() {
    let simulator = simulator(Dialect::Linux5_10);
    let mut subscription = on(&simulator).subscribe().unwrap();
    // 16 bytes a line, so 64 fit.
    for (count, expected, alarms) in [(50, 50, 0), (100, 64, 1), (1, 1, 0)] {
        (0..count).for_each(|_| {
            simulator.raise(0, Pid::this(), &Detail::vm_fault(Tid::new(0x1092), "trainers"))
        });
        let items = drain(&mut subscription);
        assert_eq!((events(&items, EventKind::VmFault), losses(&items).len()), (expected, alarms));
    }
}

#[test]
fn the_drivers_own_count_is_exact_under_either_id() {
    for dialect in [Dialect::DropCount12, Dialect::DropCount14] {
        let simulator = simulator(dialect);
        let mut subscription = on(&simulator).events(EventMask::MEMORY).subscribe().unwrap();
        (0..1000).for_each(|page| simulator.raise(0, Pid::this(), &migrated(&simulator, page)));
        let items = drain(&mut subscription);
        let Some(Item::Event(Event { detail: Detail::Dropped { count, .. }, .. })) = items.last()
        else {
            panic!("{dialect:?}")
        };
        assert_eq!(events(&items, EventKind::MigrateEnd) + count, 1000);
    }
}

#[test]
fn with_a_stalled_consumer_every_event_is_delivered_or_counted_and_a_reset_arrives() {
    let simulator = Simulator::new();
    let collector = on(&simulator).capacity(100).start().unwrap();
    storm(&simulator, 0..20_000);
    let before = simulator.dropped();
    (0..3000).for_each(|_| simulator.raise(0, Pid::this(), &Detail::vm_fault(Tid::new(1), "x")));
    let faults_queued = 3000 - (simulator.dropped() - before);
    simulator.raise(0, Pid::this(), &eviction());
    simulator.raise(0, Pid::this(), &Detail::gpu_pre_reset(1, None));

    let items: Vec<Item> = collector.stop().iter().collect();
    let counted = |lane: Lane| {
        losses(&items)
            .iter()
            .filter(|loss| loss.lane == lane)
            .filter_map(|loss| loss.count)
            .sum::<u64>()
    };
    assert_eq!(events(&items, EventKind::MigrateEnd) + counted(Lane::Migrations), 20_000);
    assert_eq!(events(&items, EventKind::VmFault) + counted(Lane::VmFaults), faults_queued);
    assert_eq!(events(&items, EventKind::QueueEviction) + counted(Lane::Queues), 1);
    assert_eq!(events(&items, EventKind::GpuPreReset), 1);
    assert!(items.len() < 1000, "{}", items.len());
}

#[test]
fn with_a_slow_consumer_each_count_stands_exactly_where_its_gap_is() {
    for capacity in [1, 64] {
        let simulator = Simulator::new();
        let collector = on(&simulator).capacity(capacity).start().unwrap();
        let receiver = collector.receiver().clone();
        let consumer = std::thread::spawn(move || {
            let (mut next_page, mut gaps) = (0, 0);
            for item in receiver {
                match item {
                    Item::Event(Event { detail: Detail::MigrateEnd { migration, .. }, .. }) => {
                        assert_eq!(migration.range.start, next_page * 4096);
                        next_page += 1;
                    }
                    Item::Loss(Loss { count: Some(count), .. }) => {
                        (next_page, gaps) = (next_page + count, gaps + 1)
                    }
                    _ => {}
                }
                std::thread::sleep(std::time::Duration::from_micros(500));
            }
            (next_page, gaps)
        });
        storm(&simulator, 0..10_000);
        drop(collector);
        let (accounted, gaps) = consumer.join().unwrap();
        assert!(accounted == 10_000 && gaps > 0, "{accounted} in {gaps} gaps");
    }
}

#[test]
fn a_flush_marker_comes_after_the_count_of_what_was_lost_before_it() {
    let simulator = Simulator::new();
    let collector = on(&simulator).capacity(4).start().unwrap();
    storm(&simulator, 0..500);
    let items = flushed(&collector);
    assert_eq!(
        events(&items, EventKind::MigrateEnd)
            + losses(&items).iter().filter_map(|loss| loss.count).sum::<u64>(),
        500
    );
}
