//! Times as text.

use kfd_events::BootTime;

/// Seconds since boot, for an input that does not know the wall clock.
pub fn since_boot(time: BootTime, decimals: usize) -> String {
    format!("{:.decimals$}s", time.as_nanos() as f64 / 1e9)
}
