//! Turns the driver's running totals into growth.

use std::collections::HashMap;

use super::host_process::Notes;
use super::listing::Totals;
use super::processes::HostProcesses;
use crate::event::note::{Counters, Fact, Note};
use crate::event::units::{BootTime, Pid};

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

/// After a loss, and from the start of a watch, waits for each process's counter to grow. That shows that
/// its queues ran again, which no line can: an eviction that was not seen may stay open in silence.
#[derive(Debug, Default)]
pub(super) struct StoppedCounters {
    /// For each process that may be stopped, its total since the wait began, once that has been read.
    baselines: HashMap<Pid, Option<(BootTime, u64)>>,
}

impl StoppedCounters {
    pub(super) fn watch(&mut self, processes: impl Iterator<Item = Pid>) {
        self.baselines = processes.map(|pid| (pid, None)).collect();
    }

    pub(super) fn lacks_baselines(&self) -> bool {
        self.baselines.values().any(Option::is_none)
    }

    pub(super) fn check(&mut self, processes: &mut HostProcesses, notes: Notes) {
        self.baselines.retain(|&pid, baseline| {
            let Some(known) = processes.known.get_mut(&pid).filter(|known| !known.has_left())
            else {
                return false;
            };
            if !std::mem::take(&mut known.activity.was_restored) && baseline.is_some() {
                return true;
            }
            let before = BootTime::now();
            let Some(Totals { evicted_ms, .. }) = processes.totals(pid) else { return false };
            let (since, earlier_ms) = *baseline.get_or_insert((before, evicted_ms));
            let stalled_ns = evicted_ms.saturating_sub(earlier_ms).saturating_mul(1_000_000);
            if stalled_ns > 0 {
                let counters = Counters {
                    pid,
                    since,
                    stalled_ns,
                    page_faults: None,
                    bytes_to_gpu: None,
                    bytes_to_system: None,
                };
                notes(Note::now(Fact::Counters(counters)));
            }
            stalled_ns == 0
        });
    }
}
