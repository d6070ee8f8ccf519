//! The tool while it runs: its memory, its wake-ups, and what it costs the watched job.

#[path = "../common/mod.rs"]
pub mod common;

use std::time::Duration;

use common::{Run, tool};

use crate::measure::{memory_mb, verdict};
use crate::rig;

pub fn serve_memory() {
    let server = tool("serve --listen 0 --simulate=churn").watching();
    let mut peaks = Vec::new();
    for goal in [2e6, 5e6, 10e6] {
        let (events, processes) = loop {
            std::thread::sleep(Duration::from_millis(500));
            let metrics = server.scrape();
            let events = metrics.sum("kfd_events_total").unwrap();
            if events >= goal {
                break (
                    events,
                    metrics.sum(r#"kfd_events_total{kind="process_start",pci="0000:05"#).unwrap(),
                );
            }
        };
        peaks.push(memory_mb(server.pid(), "VmHWM").unwrap());
        println!(
            "{:.1} million events from {processes} processes: {:.1} MB",
            events / 1e6,
            peaks[peaks.len() - 1]
        );
    }
    verdict("flat memory", peaks[2] <= peaks[1] * 1.1);
}

pub fn on_the_rig() {
    let Some([alone, watched, wake_ups, resident_kb]) =
        rig::figures("-t 300", include_str!("in-rig.sh"))
    else {
        return;
    };
    println!(
        "to raise an event, under emulation: {:.2} us with no listener, {:.2} us watched",
        alone / 1e3,
        watched / 1e3
    );
    let resident = resident_kb * 1024.0 / 1e6;
    println!(
        "idle on 32 GPUs: {:.1} wake-ups a second, {resident:.1} MB resident",
        wake_ups / 20.0
    );
    verdict("at most one wake-up a second, under 10 MB", wake_ups <= 20.0 && resident < 10.0);
}
