//! What happened to one process in each of the last seconds.

use std::collections::BTreeMap;

use kfd_events::Cause;
use kfd_events::analysis::CauseBasis;

pub const SECOND_NS: u64 = 1_000_000_000;
/// How many seconds are kept, which is the longest sparkline.
pub const KEPT_SECONDS: u64 = 60;

#[derive(Debug, Clone, Default)]
pub struct Second {
    pub stopped_ns: u64,
    /// Possible stall time beyond that.
    pub uncertain_ns: u64,
    pub faults: u64,
    pub bytes: u64,
    pub causes: BTreeMap<(Cause, CauseBasis), u64>,
}

pub fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

/// Seconds are numbered from boot.
#[derive(Debug, Clone, Default)]
pub struct Recent(BTreeMap<u64, Second>);

impl Recent {
    pub fn at(&mut self, time_ns: u64) -> &mut Second {
        if self.0.len() as u64 > KEPT_SECONDS + 1 {
            self.0.pop_first();
        }
        self.0.entry(time_ns / SECOND_NS).or_default()
    }

    /// Hands `add` each recent second that a span touches, with the nanoseconds that lie in it.
    pub fn spread(&mut self, start_ns: u64, end_ns: u64, mut add: impl FnMut(&mut Second, u64)) {
        let mut time = start_ns.max(end_ns.saturating_sub((KEPT_SECONDS + 1) * SECOND_NS));
        while time < end_ns {
            let next = (time - time % SECOND_NS).saturating_add(SECOND_NS).min(end_ns);
            add(self.at(time), next - time);
            time = next;
        }
    }

    pub fn second(&self, number: u64) -> Option<&Second> {
        self.0.get(&number)
    }

    /// The sum of the second that holds this time, and of all later ones.
    pub fn since(&self, time_ns: u64) -> Second {
        let mut sum = Second::default();
        for (_, second) in self.0.range(time_ns / SECOND_NS..) {
            add(&mut sum.stopped_ns, second.stopped_ns);
            add(&mut sum.uncertain_ns, second.uncertain_ns);
            add(&mut sum.faults, second.faults);
            add(&mut sum.bytes, second.bytes);
            second
                .causes
                .iter()
                .for_each(|(cause, &nanos)| add(sum.causes.entry(*cause).or_default(), nanos));
        }
        sum
    }
}
