//! Prints the first 20 events of any process that may be seen.
//!
//! `cargo run --example print_events`, with `-- --simulate` on a machine with no GPU.

use kfd_events::sim::{Scenario, Simulator};
use kfd_events::{Collector, Item};

fn main() -> anyhow::Result<()> {
    let simulator = std::env::args().any(|word| word == "--simulate").then(Simulator::new);
    let collector = match &simulator {
        Some(simulator) => Collector::builder().simulator(simulator).start()?,
        None => Collector::builder().only_watching().start()?,
    };
    for gap in collector.coverage().gaps {
        eprintln!("note: {gap}");
    }
    let _playback = simulator.map(|simulator| simulator.play(Scenario::Tour, None)).transpose()?;

    for item in collector.receiver().iter().take(20) {
        match &item {
            Item::Event(event) => println!("{:<16} {event}", item.name()),
            other => eprintln!("{}: {other}", other.name()),
        }
    }
    Ok(())
}
