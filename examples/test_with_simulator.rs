//! Tests a small tool against every driver dialect, with no GPU.

use kfd_events::sim::{Dialect, Simulator};
use kfd_events::{Collector, Detail, Event, EvictionTrigger, Item, Pid, Receiver};

/// The tool under test.
fn count_retries(items: Receiver<Item>) -> usize {
    let is_retry = |item: &Item| {
        matches!(
            item,
            Item::Event(Event { detail: Detail::QueueRestore { rescheduled: true, .. }, .. })
        )
    };
    items.iter().filter(is_retry).count()
}

fn main() -> Result<(), kfd_events::Error> {
    for &dialect in Dialect::ALL {
        let simulator = Simulator::builder().dialect(dialect).build();
        let collector = Collector::builder().simulator(&simulator).start()?;
        simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Svm));
        for rescheduled in [true, true, false] {
            simulator.raise(0, Pid::this(), &Detail::queue_restore(rescheduled));
        }
        // The oldest driver has no queue events at all.
        let expected = if dialect == Dialect::Linux5_10 { 0 } else { 2 };
        assert_eq!(count_retries(collector.stop()), expected, "{dialect:?}");
        println!("{dialect:?}: {expected} retries, as expected");
    }
    Ok(())
}
