//! The host's readings over time.

use super::buckets::Buckets;
use crate::model::note::Evidence;
use crate::model::units::BootTime;

const MAX_SAMPLES: usize = 1024;

#[derive(Debug, Clone, Default)]
pub(crate) struct HostHistory {
    samples: Vec<(BootTime, Evidence)>,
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
