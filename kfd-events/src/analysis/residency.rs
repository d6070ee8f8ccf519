//! Tells a prefetch that moved pages from one that found them in place. From Linux 6.13 the driver
//! reports both alike, with the full size.

use std::collections::BTreeMap;

use super::gap::StreamGap;
use super::hash::Map;
use crate::model::codes::{MigrationTrigger, Outcome, UnmapTrigger};
use crate::model::event::{Detail, Event, Migration};
use crate::model::item::Item;
use crate::model::kind::EventMask;
use crate::model::note::Fact;
use crate::model::units::{AddressRange, BootTime, Location, Pid};

const MAX_RANGES: usize = 50_000;

/// Addresses that a prefetch has put on a GPU.
#[derive(Debug, Clone, Copy)]
struct Resident {
    end: u64,
    since: BootTime,
    last_prefetch: BootTime,
}

/// By first address. They do not overlap.
type Ranges = BTreeMap<u64, Resident>;

/// Says how many bytes each migration moved, leaving out pages that were prefetched before and
/// have not left that GPU since.
///
/// ```
/// use kfd_events::{analysis::Residency, recording::Reader};
///
/// let twice = "6 10 -42 @100(2) 0->a 0 0\n6 20 -42 @100(3) 0->a 0 0\n";
/// let mut residency = Residency::new();
/// let moved: Vec<u64> = Reader::new(twice.as_bytes())?.flatten().map(|item| residency.push(&item)).collect();
/// assert_eq!(moved, [8192, 4096]);
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Residency {
    spaces: Map<(Option<Pid>, Option<Location>), Ranges>,
    /// At least the number of ranges.
    insertions: usize,
    /// Whether an unmap was read too late to show that a prefetch did move its pages.
    pub(super) may_have_missed_moves: bool,
}

impl Residency {
    /// Knows of no resident pages.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next item. Returns the bytes that it moved, which is 0 for all but the end of a
    /// migration that did not fail.
    #[inline(always)]
    pub fn push(&mut self, item: &Item) -> u64 {
        match item {
            Item::Event(
                event @ Event { detail: Detail::MigrateEnd { migration, outcome }, .. },
            ) => self.migrated(event, migration, *outcome),
            _ => {
                if !self.spaces.is_empty() {
                    self.forget_what_left(item);
                }
                0
            }
        }
    }

    #[inline(always)]
    fn migrated(&mut self, event: &Event, migration: &Migration, outcome: Outcome) -> u64 {
        let is_prefetch = migration.trigger == MigrationTrigger::Prefetch;
        // An older driver sends no end if nothing moved, and never says `Succeeded`.
        if is_prefetch && outcome == Outcome::Succeeded && migration.is_to_gpu() {
            return self.prefetched(event, migration.range);
        }
        if !self.spaces.is_empty() && !migration.is_to_gpu() {
            self.remove(event, migration.range);
        }
        if outcome.failed() { 0 } else { migration.range.size }
    }

    #[inline(never)]
    fn prefetched(&mut self, event: &Event, range: AddressRange) -> u64 {
        // Pages of one process say nothing about its namesake's.
        let is_shared = event.pid.is_none() && event.namespace_pid().is_some();
        if is_shared || range.start == range.end() {
            return range.size;
        }
        if self.insertions >= MAX_RANGES {
            self.insertions = self.spaces.values().map(|ranges| ranges.len() + 1).sum();
            if self.insertions >= MAX_RANGES / 2 {
                (self.spaces, self.insertions) = (Map::default(), 0);
            }
        }
        self.insertions += 3;
        let time = event.time.unwrap_or(BootTime::BOOT);
        let ranges = self.spaces.entry((event.pid, event.location())).or_default();
        let (mut moved, mut since) = (range.size, time);
        for (start, resident) in cut_out(ranges, range) {
            moved -= resident.end - start;
            since = since.min(resident.since);
        }
        ranges.insert(range.start, Resident { end: range.end(), since, last_prefetch: time });
        moved
    }

    #[inline(never)]
    fn remove(&mut self, event: &Event, range: AddressRange) {
        let Some(ranges) = self.spaces.get_mut(&(event.pid, event.location())) else { return };
        let time = event.time.unwrap_or(BootTime::MAX);
        // Unmaps have a lane of their own, so one can be read after a later prefetch.
        for (start, resident) in cut_out(ranges, range) {
            self.may_have_missed_moves |= resident.since <= time && time < resident.last_prefetch;
            if time < resident.last_prefetch {
                ranges.insert(start, resident);
            }
            self.insertions += 2;
        }
    }

    #[inline(never)]
    fn forget_what_left(&mut self, item: &Item) {
        let gone = match item {
            Item::Event(event) => match event.detail {
                Detail::UnmapFromGpu { trigger: UnmapTrigger::MmuNotifyMigrate, .. } => return,
                Detail::UnmapFromGpu { range, .. } => return self.remove(event, range),
                Detail::ProcessEnd { tid, .. } => event.pid.or(Pid::new(tid.get())),
                _ => None,
            },
            Item::Note(note) => match note.fact {
                Fact::ProcessExit(_) | Fact::ProcessExec(_) | Fact::ProcessIdentity(_) => {
                    note.fact.pid()
                }
                _ => None,
            },
            _ => None,
        };
        if gone.is_some() {
            self.spaces.retain(|(pid, _), _| *pid != gone);
        }
        let departures = EventMask::MIGRATE_END | EventMask::UNMAP_FROM_GPU;
        if StreamGap::of(item).is_some_and(|gap| gap.events.intersects(departures)) {
            self.spaces.clear();
        }
    }
}

/// Takes the parts that lie inside `range` out of `ranges`.
fn cut_out(ranges: &mut Ranges, range: AddressRange) -> Vec<(u64, Resident)> {
    for edge in [range.start, range.end()] {
        let across = ranges.range_mut(..edge).next_back().filter(|(_, left)| left.end > edge);
        if let Some((_, left)) = across {
            let right = *left;
            left.end = edge;
            ranges.insert(edge, right);
        }
    }
    ranges.extract_if(range.start..range.end(), |_, _| true).collect()
}
