//! The host's readings over time.

use super::buckets::Buckets;
use crate::model::note::Evidence;
use crate::model::units::BootTime;

const MAX_SAMPLES: usize = 1024;
const MAX_OFFSETS: usize = 1024;
/// Smaller changes of the wall clock's offset are the noise of measuring it.
const CLOCK_STEP_NS: u64 = 1_000_000;

#[derive(Debug, Clone, Default)]
pub(crate) struct HostHistory {
    samples: Vec<(BootTime, Evidence)>,
    offsets: Vec<(BootTime, i64)>,
}

fn reading(sample: &(BootTime, Evidence), name: &str) -> Option<u64> {
    sample.1.readings().find(|reading| reading.0 == name).map(|reading| reading.1)
}

impl HostHistory {
    pub(super) fn add_sample(&mut self, time: BootTime, evidence: &Evidence) {
        if self.samples.len() >= MAX_SAMPLES {
            // The counters are running totals, so thinning loses only resolution.
            let mut keep = false;
            self.samples.retain(|_| {
                keep = !keep;
                keep
            });
        }
        self.samples.push((time, evidence.clone()));
    }

    pub(super) fn add_offset(&mut self, time: BootTime, offset: i64) {
        let has_stepped =
            self.offsets.last().is_none_or(|last| last.1.abs_diff(offset) >= CLOCK_STEP_NS);
        if has_stepped && self.offsets.len() < MAX_OFFSETS {
            self.offsets.push((time, offset));
        }
    }

    pub(crate) fn unix_nanos(&self, time: BootTime) -> Option<i64> {
        let known =
            self.offsets.iter().rev().find(|(since, _)| *since <= time).or(self.offsets.first());
        known?.1.checked_add_unsigned(time.as_nanos())
    }

    pub(crate) fn has_samples(&self) -> bool {
        self.samples.len() > 1
    }

    /// How much a counter grew between those samples that had a stall between them.
    pub(crate) fn growth(&self, name: &str, stalls: &Buckets) -> u64 {
        let during = self
            .samples
            .array_windows()
            .filter(|[before, after]| stalls.touches(before.0, after.0));
        let grown = during.filter_map(|[before, after]| {
            reading(after, name)?.checked_sub(reading(before, name)?)
        });
        grown.fold(0, u64::saturating_add)
    }

    pub(crate) fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = u64> {
        self.samples.iter().filter_map(move |sample| reading(sample, name))
    }
}
