//! Percentiles in bounded memory. A histogram crate would be the library's largest dependency.

/// Buckets for each doubling: a percentile is at most 1.6 % too high.
const STEPS_LOG2: u32 = 6;
/// About 69 s. Anything longer shares the last bucket.
const LONGEST_NS: u64 = 1 << 36;

/// Each bucket keeps its largest sample, so a percentile is always a value that was seen.
#[derive(Debug, Clone, Default)]
pub(crate) struct Latencies {
    /// Count and largest sample, from bucket `first` on.
    buckets: Vec<(u32, u32)>,
    first: usize,
    count: u64,
    max: u64,
}

/// The bucket's number, and its lowest value.
fn bucket_of(nanos: u64) -> (usize, u64) {
    let shift = (nanos | 1).ilog2().saturating_sub(STEPS_LOG2);
    (((shift as usize) << STEPS_LOG2) + (nanos >> shift) as usize, nanos >> shift << shift)
}

fn lowest_of(bucket: usize) -> u64 {
    let shift = (bucket >> STEPS_LOG2).saturating_sub(1);
    ((bucket - (shift << STEPS_LOG2)) as u64) << shift
}

impl Latencies {
    pub(super) fn add(&mut self, nanos: u64) {
        self.max = self.max.max(nanos);
        self.add_many(nanos.min(LONGEST_NS), 1);
    }

    fn add_many(&mut self, nanos: u64, count: u32) {
        let (bucket, lowest) = bucket_of(nanos);
        if bucket.wrapping_sub(self.first) >= self.buckets.len() {
            self.extend_to(bucket);
        }
        let (total, above_lowest) = &mut self.buckets[bucket - self.first];
        let added = count.min(u32::MAX - *total);
        (*total, *above_lowest) = (*total + added, (*above_lowest).max((nanos - lowest) as u32));
        self.count += u64::from(added);
    }

    #[inline(never)]
    fn extend_to(&mut self, bucket: usize) {
        let (first, end) = match self.buckets.len() {
            0 => (bucket, bucket + 1),
            len => (self.first.min(bucket), (self.first + len).max(bucket + 1)),
        };
        let mut wider = vec![(0, 0); end - first];
        let offset = self.first.saturating_sub(first);
        wider[offset..offset + self.buckets.len()].copy_from_slice(&self.buckets);
        (self.buckets, self.first) = (wider, first);
    }

    fn samples(&self) -> impl Iterator<Item = (u64, u32)> {
        let filled = (self.first..).zip(&self.buckets).filter(|(_, (count, _))| *count > 0);
        filled.map(|(bucket, &(count, above_lowest))| {
            (lowest_of(bucket) + u64::from(above_lowest), count)
        })
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.max = self.max.max(other.max);
        other.samples().for_each(|(nanos, count)| self.add_many(nanos, count));
    }

    /// The smallest sample that `percent` of them do not exceed.
    pub(crate) fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.count * percent).div_ceil(100).max(1);
        let mut seen = 0;
        let (nanos, _) = self.samples().find(|&(_, count)| {
            seen += u64::from(count);
            seen >= rank
        })?;
        Some(if nanos == LONGEST_NS { self.max } else { nanos })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_step_above_the_exact_ones() {
        let mut samples: Vec<u64> =
            (0..5000u64).map(|n| n.pow(3) * 7919 % 40_000_000_000).collect();
        let mut latencies = Latencies::default();
        samples.iter().for_each(|&sample| latencies.add(sample));
        samples.sort_unstable();
        for percent in 1..=100 {
            let exact = samples[50 * percent as usize - 1];
            let found = latencies.percentile(percent).unwrap();
            assert!(
                exact <= found && found <= exact + exact / 64,
                "{percent}: {found} for {exact}"
            );
            assert!(samples.binary_search(&found).is_ok());
        }
    }
}
