//! Events to raise, and ways to read them back.

use std::time::Duration;

use kfd_events::sim::{Dialect, Simulator};
use kfd_events::*;

/// Only a broken test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn simulator(dialect: Dialect) -> Simulator {
    Simulator::builder().dialect(dialect).build()
}

pub fn on(simulator: &Simulator) -> Builder {
    Collector::builder().simulator(simulator)
}

pub fn eviction() -> Detail {
    Detail::queue_eviction(EvictionTrigger::Svm)
}

pub fn migration(simulator: &Simulator, page: u64) -> Migration {
    let range = AddressRange { start: page * 4096, size: 4096 };
    Migration::new(
        range,
        Location::System,
        Location::Gpu(simulator.gpus()[0].id),
        MigrationTrigger::Prefetch,
    )
}

pub fn migrated(simulator: &Simulator, page: u64) -> Detail {
    Detail::migrate_end(migration(simulator, page), Outcome::Succeeded)
}

pub fn names(items: &[Item]) -> Vec<&'static str> {
    items.iter().map(Item::name).collect()
}

pub fn drain(subscription: &mut Subscription) -> Vec<Item> {
    let mut items = Vec::new();
    while subscription.read(|item| items.push(item)).unwrap() > 0 {}
    items
}

/// Everything up to a flush's marker.
pub fn flushed(collector: &Collector) -> Vec<Item> {
    let marker = Item::Flushed(collector.flush().unwrap());
    std::iter::repeat_with(|| collector.receiver().recv_timeout(PATIENCE).unwrap())
        .take_while(|item| *item != marker)
        .collect()
}

pub fn losses(items: &[Item]) -> Vec<Loss> {
    items
        .iter()
        .filter_map(|item| if let Item::Loss(loss) = item { Some(*loss) } else { None })
        .collect()
}

/// Runs the calling test again in a process of its own, for what affects or counts a whole process.
pub fn alone(test: impl FnOnce()) {
    if std::env::var_os("KFD_TEST_ALONE").is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output =
        again.args(["--exact", &name, "--nocapture"]).env("KFD_TEST_ALONE", "1").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

/// Raises a migration of each page, again and again until it fits the kernel's buffer.
pub fn storm(simulator: &Simulator, pages: std::ops::Range<u64>) {
    for page in pages {
        loop {
            let dropped = simulator.dropped();
            simulator.raise(0, Pid::this(), &migrated(simulator, page));
            if simulator.dropped() == dropped {
                break;
            }
            std::thread::yield_now();
        }
    }
}
