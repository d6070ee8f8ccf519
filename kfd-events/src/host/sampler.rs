//! Turns the driver's running totals into growth, for processes whose events cannot be seen.

use std::collections::HashMap;

use super::procfs::Totals;
use crate::model::note::Counters;
use crate::model::units::{BootTime, Pid};

#[derive(Debug, Default)]
pub(super) struct Sampler {
    last: Option<(BootTime, HashMap<Pid, Totals>)>,
}

impl Sampler {
    /// One entry for each process that is new or has changed.
    pub(super) fn sample(&mut self, now: BootTime, totals: Vec<(Pid, Totals)>) -> Vec<Counters> {
        let is_first = self.last.is_none();
        let (since, before) = self.last.take().unwrap_or((now, HashMap::new()));
        let mut grown = Vec::new();
        for &(pid, total) in &totals {
            let base = match before.get(&pid) {
                Some(&base) if base == total => continue,
                // Totals only fall when the pid has been reused.
                Some(&base) if base.evicted_ms <= total.evicted_ms => base,
                // What happened before the first look is not part of this run.
                None if is_first => total,
                _ => Totals::default(),
            };
            let growth = |of: fn(Totals) -> Option<u64>| {
                Some(of(total)?.saturating_sub(of(base).unwrap_or(0)))
            };
            grown.push(Counters {
                pid,
                since,
                stalled_ns: (total.evicted_ms - base.evicted_ms).saturating_mul(1_000_000),
                page_faults: growth(|totals| totals.page_faults),
                bytes_to_gpu: growth(|totals| totals.bytes_in),
                bytes_to_system: growth(|totals| totals.bytes_out),
            });
        }
        self.last = Some((now, totals.into_iter().collect()));
        grown
    }
}
