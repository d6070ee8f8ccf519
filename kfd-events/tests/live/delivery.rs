//! Delivery in batches, and the descriptor that can be polled.

use std::os::fd::AsFd;

use kfd_events::sim::Simulator;
use kfd_events::*;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::support::*;

/// The page of each migration, and how many more were counted as lost.
fn pages(items: &[Item]) -> (Vec<u64>, u64) {
    let page = |item: &Item| match item {
        Item::Event(Event { detail: Detail::MigrateEnd { migration, .. }, .. }) => {
            Some(migration.range.start / 4096)
        }
        _ => None,
    };
    (
        items.iter().filter_map(page).collect(),
        losses(items).iter().filter_map(|loss| loss.count).sum(),
    )
}

fn until_flushed(collector: &Collector, batches: &Receiver<Batch>) -> Vec<Item> {
    let (marker, mut items) = (Item::Flushed(collector.flush().unwrap()), Vec::new());
    while items.last() != Some(&marker) {
        items.extend(batches.recv_timeout(PATIENCE).unwrap().drain());
    }
    items
}

#[test]
fn a_switch_to_batches_keeps_every_item_and_their_order() {
    for real_time in [false, true] {
        let simulator = Simulator::new();
        let mut collector = on(&simulator).real_time(real_time).start().unwrap();
        storm(&simulator, 0..3000);
        let batches = collector.batches();
        storm(&simulator, 3000..6000);
        assert_eq!(collector.stop().iter().count(), 0);
        let items: Vec<Item> = batches.iter().flat_map(|batch| batch.to_vec()).collect();
        assert_eq!(pages(&items), ((0..6000).collect(), 0));
    }
}

#[test]
fn the_last_memory_event_of_a_burst_arrives_unasked() {
    let simulator = Simulator::new();
    let mut collector = on(&simulator).start().unwrap();
    let batches = collector.batches();
    for page in 0..50 {
        simulator.raise(0, Pid::this(), &migrated(&simulator, page));
        assert_eq!(pages(&batches.recv_timeout(PATIENCE).unwrap()).0, [page]);
    }
}

#[test]
fn batches_that_are_not_taken_fill_the_capacity_and_the_rest_is_counted() {
    let simulator = Simulator::new();
    let mut collector = on(&simulator).capacity(100).start().unwrap();
    let batches = collector.batches();
    storm(&simulator, 0..5000);
    simulator.raise(0, Pid::this(), &eviction());
    let items = until_flushed(&collector, &batches);
    let (kept, lost) = pages(&items);
    assert!(kept.is_sorted() && lost > 4000, "{lost}");
    assert_eq!(kept.len() as u64 + lost, 5000);
    assert!(names(&items).contains(&"queue_eviction"));

    storm(&simulator, 0..10);
    assert_eq!(pages(&until_flushed(&collector, &batches)), ((0..10).collect(), 0));
}

fn is_readable(items: &Pollable, timeout: PollTimeout) -> bool {
    poll(&mut [PollFd::new(items.as_fd(), PollFlags::POLLIN)], timeout).unwrap() == 1
}

#[test]
fn the_descriptor_is_readable_for_items_and_after_the_stop() {
    for real_time in [false, true] {
        let (simulator, patience) = (Simulator::new(), PollTimeout::try_from(PATIENCE).unwrap());
        let collector = on(&simulator).real_time(real_time).start().unwrap();
        let items = collector.pollable().unwrap();
        assert!(!is_readable(&items, PollTimeout::ZERO));

        let (mut seen, mut wakes) = (Vec::new(), 0);
        std::thread::scope(|scope| {
            scope.spawn(|| storm(&simulator, 0..3000));
            while pages(&seen).0.len() < 3000 {
                assert!(is_readable(&items, patience));
                seen.extend(std::iter::from_fn(|| items.try_recv().ok()));
            }
        });
        // A ring can come just after its items were taken.
        while is_readable(&items, PollTimeout::ZERO) {
            wakes += 1;
            while items.try_recv().is_ok() {}
            assert!(wakes < 10, "it stays readable with no items");
        }

        drop(collector);
        while items.try_recv().is_ok() {}
        assert!(items.try_recv().unwrap_err().is_disconnected());
        assert!(is_readable(&items, PollTimeout::ZERO));
    }
}

#[test]
fn items_from_before_the_descriptor_was_made_make_it_readable() {
    let simulator = Simulator::new();
    let collector = on(&simulator).start().unwrap();
    simulator.raise(0, Pid::this(), &eviction());
    while collector.receiver().is_empty() {
        std::thread::yield_now();
    }
    assert!(is_readable(&collector.pollable().unwrap(), PollTimeout::ZERO));
}
