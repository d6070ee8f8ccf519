//! Reads 20 events inside a tokio runtime, with no thread of the library's.
//!
//! `cargo run --example event_loop`, with `-- --simulate` on a machine with no GPU.

use kfd_events::sim::{Scenario, Simulator};
use kfd_events::{EventMask, Subscription};
use tokio_stream::StreamExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let simulator = std::env::args().any(|word| word == "--simulate").then(Simulator::new);
    let mut builder =
        Subscription::builder().only_watching().events(EventMask::QUEUES | EventMask::HEALTH);
    if let Some(simulator) = &simulator {
        builder = builder.simulator(simulator);
    }
    let mut items = builder.subscribe()?.into_stream()?.take(20);
    let _playback = simulator.map(|sim| sim.play(Scenario::EvictionStorm, None)).transpose()?;

    while let Some(item) = items.try_next().await? {
        println!("{:<16} {item}", item.name());
    }
    Ok(())
}
