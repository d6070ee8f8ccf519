//! Turns certain stall time into counters, which may never fall.

use std::collections::HashMap;

use kfd_events::analysis::Stall;
use kfd_events::{BootTime, EvictionTrigger};

/// `None` stands for a trigger that was not seen or is not known.
type Trigger = Option<EvictionTrigger>;

/// Nanoseconds for each trigger.
type Totals = HashMap<Trigger, u64>;

#[derive(Debug, Default)]
pub struct StallMeter {
    settled: Totals,
    /// What has been counted. If a stall turns out shorter, later ones make up the difference.
    counted: Totals,
}

fn add(totals: &mut Totals, stall: &Stall, until: BootTime) {
    let trigger = stall.trigger.filter(|trigger| !matches!(trigger, EvictionTrigger::Unknown(_)));
    let total = totals.entry(trigger).or_default();
    *total = total.saturating_add(until.as_nanos().saturating_sub(stall.start.as_nanos()));
}

impl StallMeter {
    pub fn add_settled(&mut self, stall: &Stall) {
        add(&mut self.settled, stall, stall.waited_until);
    }

    /// Hands `count` the nanoseconds by which each trigger's total has grown, up to `now`.
    pub fn advance(
        &mut self,
        unsettled: &[Stall],
        now: BootTime,
        mut count: impl FnMut(Trigger, u64),
    ) {
        let mut totals = self.settled.clone();
        unsettled.iter().for_each(|stall| add(&mut totals, stall, stall.waited_until.min(now)));
        // Time can move to another trigger, when a stall turns out to be part of an earlier one.
        // Bounding the growth of the sum keeps it from being counted under both.
        let mut growth = sum(&totals).saturating_sub(sum(&self.counted));
        for (trigger, total) in totals {
            let counted = self.counted.entry(trigger).or_default();
            let nanos = total.saturating_sub(*counted).min(growth);
            (*counted, growth) = (*counted + nanos, growth - nanos);
            count(trigger, nanos);
        }
    }
}

fn sum(totals: &Totals) -> u64 {
    totals.values().fold(0, |sum, &nanos| sum.saturating_add(nanos))
}
