//! The metrics of `--keep`.

use anyhow::Result;
use prometheus::{Encoder, IntCounter, IntGauge, Registry, TextEncoder};

use crate::options::keep::Health;

pub fn append_metrics(health: Health, page: &mut Vec<u8>) -> Result<()> {
    let up = IntGauge::new("kfd_recorder_up", "1 while the flight recorder can write.")?;
    let failures =
        IntCounter::new("kfd_recorder_failures_total", "Times that it had to stop writing.")?;
    up.set(health.is_writing.into());
    failures.inc_by(health.failures);
    let registry = Registry::new();
    registry.register(Box::new(up))?;
    registry.register(Box::new(failures))?;
    Ok(TextEncoder::new().encode(&registry.gather(), page)?)
}
