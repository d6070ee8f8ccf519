//! Reads 20 events inside a tokio runtime, with no thread of the library's.
//!
//! `cargo run --example event_loop`, with `-- --simulate` on a machine with no GPU.

use kfd_events::sim::{Scenario, Simulator};
use kfd_events::{EventMask, Subscription};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let simulator = std::env::args().any(|word| word == "--simulate").then(Simulator::new);
    let mut builder = Subscription::builder().events(EventMask::QUEUES | EventMask::HEALTH);
    if let Some(simulator) = &simulator {
        builder = builder.simulator(simulator);
    }
    let subscription = builder.subscribe()?;
    // SAFETY: a subscription owns its descriptor, and never changes it.
    #[allow(unsafe_code)]
    let mut subscription =
        unsafe { AsyncFd::register_with_interest(subscription, Interest::READABLE) }?;
    let _playback = simulator.map(|sim| sim.play(Scenario::EvictionStorm, None)).transpose()?;

    let mut seen = 0;
    while seen < 20 {
        let mut ready = subscription.readable_mut().await?;
        match ready.get_inner_mut().read(|item| println!("{:<16} {item}", item.name()))? {
            // tokio is edge-triggered: readiness is cleared only once nothing is left.
            0 => ready.clear_ready(),
            count => seen += count,
        }
    }
    Ok(())
}
