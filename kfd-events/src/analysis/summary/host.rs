//! The host's readings over time.

use super::buckets::Buckets;
use crate::event::note::Evidence;
use crate::event::units::BootTime;

const MAX_SAMPLES: usize = 1024;

#[derive(Debug, Clone, Default)]
pub(crate) struct HostHistory {
    samples: Vec<(BootTime, Evidence)>,
}

/// The time between two samples.
pub(crate) struct Interval<'a>(&'a [(BootTime, Evidence); 2]);

impl Interval<'_> {
    pub(crate) fn growth(&self, name: &str) -> u64 {
        let [before, after] = self.0.each_ref().map(|sample| sample.1.get(name));
        before.zip(after).map_or(0, |(before, after)| after.saturating_sub(before))
    }

    pub(crate) fn nanos(&self) -> u64 {
        self.0[1].0.nanos_since(self.0[0].0)
    }

    pub(crate) fn touches(&self, stalls: &Buckets) -> bool {
        stalls.touches(self.0[0].0, self.0[1].0)
    }

    /// The pages that were moved for another reason than NUMA balancing.
    pub(crate) fn pages_compacted(&self) -> u64 {
        self.growth("pgmigrate_success").saturating_sub(self.growth("numa_pages_migrated"))
    }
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

    pub(crate) fn intervals(&self) -> impl Iterator<Item = Interval<'_>> {
        self.samples.array_windows().map(Interval)
    }

    /// How much an amount grew between those samples that had a stall between them.
    pub(crate) fn across(&self, stalls: &Buckets, amount: impl Fn(&Interval) -> u64) -> u64 {
        let during = self.intervals().filter(|interval| interval.touches(stalls));
        during.map(|interval| amount(&interval)).fold(0, u64::saturating_add)
    }

    pub(crate) fn values(&self, name: &str) -> impl DoubleEndedIterator<Item = u64> {
        self.samples.iter().filter_map(move |sample| sample.1.get(name))
    }
}
