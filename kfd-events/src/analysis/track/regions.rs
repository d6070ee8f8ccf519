//! The regions that a program has begun and not yet ended.

use std::sync::Arc;

use crate::analysis::collections::{Map, median};
use crate::event::note::RegionMark;
use crate::event::units::BootTime;

const MAX_OPEN: usize = 16_384;
/// At least this many of the latest regions can still gain stalls and be asked about one by one.
pub(crate) const RECENT_REGIONS: usize = 32_768;

/// A region that has ended.
#[derive(Debug, Clone)]
pub struct EndedRegion {
    pub id: u64,
    pub name: Arc<str>,
    pub start: BootTime,
    pub end: BootTime,
    /// Whether the program never ended it, because the stream ended or too many were open.
    pub is_cut_short: bool,
}

#[derive(Debug, Clone)]
struct OpenRegion {
    name: Arc<str>,
    start: BootTime,
    /// How many regions had begun before it.
    order: u64,
}

impl OpenRegion {
    fn ended(self, id: u64, time: BootTime, is_cut_short: bool) -> EndedRegion {
        EndedRegion {
            id,
            name: self.name,
            start: self.start,
            end: time.max(self.start),
            is_cut_short,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct OpenRegions {
    open: Map<u64, OpenRegion>,
    /// The id and the order of each region, as they began. The last one is always open.
    begun: Vec<(u64, u64)>,
    next_order: u64,
    /// How many have ended since `period_start`.
    ended_in_period: usize,
    period_start: Option<BootTime>,
}

impl OpenRegions {
    /// Returns the regions that had to end: one with the same id, and the oldest if too many are open.
    pub(super) fn start(&mut self, time: BootTime, mark: &RegionMark) -> Vec<EndedRegion> {
        let mut ended = Vec::new();
        if self.open.len() >= MAX_OPEN {
            let cutoff = median(self.open.values().map(|region| region.order));
            ended = self.cut_short(time, |order| Some(order) <= cutoff);
        }
        let region =
            OpenRegion { name: Arc::clone(&mark.name), start: time, order: self.next_order };
        self.begun.push((mark.id, region.order));
        self.next_order += 1;
        if let Some(replaced) = self.open.insert(mark.id, region) {
            ended.push(replaced.ended(mark.id, time, false));
            self.count_ends(1);
        }
        ended
    }

    pub(super) fn end(&mut self, time: BootTime, id: u64) -> Option<EndedRegion> {
        let region = self.open.remove(&id)?.ended(id, time, false);
        self.count_ends(1);
        Some(region)
    }

    /// Ends the regions that the program has left open.
    pub(super) fn finish(&mut self, time: BootTime) -> Vec<EndedRegion> {
        self.cut_short(time, |_| true)
    }

    fn cut_short(&mut self, time: BootTime, is_picked: impl Fn(u64) -> bool) -> Vec<EndedRegion> {
        let picked = self.open.extract_if(|_, region| is_picked(region.order));
        let mut ended: Vec<_> = picked.map(|(id, region)| region.ended(id, time, true)).collect();
        ended.sort_by_key(|region| region.id);
        self.count_ends(ended.len());
        ended
    }

    fn count_ends(&mut self, count: usize) {
        self.ended_in_period += count;
        let is_open = |&(id, order): &(u64, u64)| {
            self.open.get(&id).is_some_and(|region| region.order == order)
        };
        while self.begun.pop_if(|last| !is_open(last)).is_some() {}
        if self.begun.len() > 2 * MAX_OPEN {
            self.begun.retain(is_open);
        }
    }

    /// After every [`RECENT_REGIONS`] ends, this returns the time at which it last got that far.
    /// The regions that had ended by then are old enough to be settled.
    pub(super) fn take_settling_time(&mut self, now: BootTime) -> Option<BootTime> {
        if self.ended_in_period < RECENT_REGIONS {
            return None;
        }
        self.ended_in_period = 0;
        self.period_start.replace(now)
    }

    /// The name and the start of each.
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, BootTime)> {
        self.open.values().map(|region| (&region.name, region.start))
    }

    /// The name of the one that began last.
    pub fn innermost(&self) -> Option<&Arc<str>> {
        Some(&self.open.get(&self.begun.last()?.0)?.name)
    }
}
