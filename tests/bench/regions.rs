//! What a region costs the thread that opens it.

use std::hint::black_box;
use std::time::Instant;

use kfd_events::sim::Simulator;
use kfd_events::{BootTime, Collector, Profiler};

use crate::measure::{medians, verdict};

const REGIONS: usize = 1_000_000;

pub fn empty_region() {
    let profiler = Profiler::builder()
        .collector(Collector::builder().simulator(&Simulator::new()))
        .start()
        .unwrap();
    let each = |work: &dyn Fn()| {
        let began = Instant::now();
        (0..REGIONS).for_each(|_| work());
        began.elapsed().as_nanos() as f64 / REGIONS as f64
    };
    let [clock, region] = medians(
        5,
        [&mut || each(&|| _ = black_box(BootTime::now())), &mut || {
            each(&|| drop(profiler.region("step")))
        }],
    );
    assert_eq!(profiler.finish().0.regions[0].count, 5 * REGIONS as u64);
    println!(
        "clock read {clock:.0} ns, empty region {region:.0} ns, back to back: {:.1} clock reads",
        region / clock
    );
    verdict("at most ten clock reads", region / clock <= 10.0);
}
