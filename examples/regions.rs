//! Names stretches of a program's work, and asks what happened in each.
//!
//! It runs on the simulator. With an argument, it also writes a recording to that file.

use std::time::Duration;

use kfd_events::sim::{Scenario, Simulator};
use kfd_events::{Collector, Pid, Profiler};

fn main() -> anyhow::Result<()> {
    let simulator = Simulator::new();
    let mut builder = Profiler::builder()
        .collector(Collector::builder().simulator(&simulator))
        .synchronize(|| { /* a HIP program calls hipDeviceSynchronize here */ });
    if let Some(path) = std::env::args_os().nth(1) {
        builder = builder.record_to_file(path)?;
    }
    let profiler = builder.start()?;
    let _work = simulator.play(Scenario::EvictionStorm, Some(Pid::this()))?;

    for step in 0..3 {
        let region = profiler.region("step");
        std::thread::sleep(Duration::from_millis(200));
        if let Some(result) = profiler.result(region.end()) {
            let [stopped, total] = [result.stall_ns, result.total_ns].map(Duration::from_nanos);
            println!("step {step}: stopped {stopped:.1?} of {total:.1?}");
        }
    }
    let (report, recorded) = profiler.finish();
    print!("\n{report}");
    Ok(recorded?)
}
