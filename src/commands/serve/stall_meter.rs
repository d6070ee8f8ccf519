//! Turns certain stall time into counters, which may never fall.

use std::collections::HashMap;

use kfd_events::BootTime;
use kfd_events::analysis::Stall;
use prometheus::CounterVec;

/// Nanoseconds for each value of the label.
type Totals = HashMap<&'static str, u64>;

/// One family of counters, among which a label shares out the stall time.
#[derive(Debug)]
pub struct StallMeter {
    seconds: CounterVec,
    label: fn(&Stall) -> &'static str,
    settled: Totals,
    /// What has been counted. If a stall turns out shorter, later ones make up the difference.
    counted: Totals,
}

fn add(totals: &mut Totals, label: &'static str, stall: &Stall, until: BootTime) {
    let total = totals.entry(label).or_default();
    *total = total.saturating_add(until.as_nanos().saturating_sub(stall.start.as_nanos()));
}

impl StallMeter {
    pub fn new(seconds: CounterVec, label: fn(&Stall) -> &'static str) -> Self {
        Self { seconds, label, settled: Totals::new(), counted: Totals::new() }
    }

    pub fn start_at_zero(&self, labels: impl IntoIterator<Item = &'static str>) {
        labels.into_iter().for_each(|label| _ = self.seconds.with_label_values(&[label]));
    }

    pub fn add_settled(&mut self, stall: &Stall) {
        add(&mut self.settled, (self.label)(stall), stall, stall.certain_until);
    }

    /// Brings the counters up to `now`.
    pub fn advance(&mut self, unsettled: &[Stall], now: BootTime) {
        let mut totals = self.settled.clone();
        for stall in unsettled {
            add(&mut totals, (self.label)(stall), stall, stall.certain_until.min(now));
        }
        // Time can move to another label, when a stall turns out to be part of an earlier one or
        // its cause is found. Bounding the growth of the sum keeps it from being counted under both.
        let mut growth = sum(&totals).saturating_sub(sum(&self.counted));
        for (label, total) in totals {
            let counted = self.counted.entry(label).or_default();
            let nanos = total.saturating_sub(*counted).min(growth);
            (*counted, growth) = (*counted + nanos, growth - nanos);
            if nanos > 0 {
                self.seconds.with_label_values(&[label]).inc_by(nanos as f64 / 1e9);
            }
        }
    }
}

fn sum(totals: &Totals) -> u64 {
    totals.values().fold(0, |sum, &nanos| sum.saturating_add(nanos))
}
