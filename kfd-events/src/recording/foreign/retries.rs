//! Finds the retries in a runtime log, which prints them as restores.
//!
//! A restore that has no eviction left to undo shows that the one before it was a retry. That fails
//! on a driver that ends a true restore with a NUL byte: the runtime then swallows the GPU's next
//! line, which can be the eviction.

use std::collections::{HashMap, HashSet};

use super::runtime_log::PREFIX;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::units::{BootTime, Location, SECOND_NS};

/// The signs of swallowed lines are looked for in this many items before any retry is marked.
const WINDOW: usize = 32_768;
const MAX_TRACKED: usize = 4096;
/// The driver retries every few milliseconds, and an attempt seldom blocks for longer than this.
const LONGEST_ATTEMPT_NS: u64 = 5 * SECOND_NS;

pub(crate) fn as_retry(mut item: Item) -> Item {
    if let Item::Event(Event { detail: Detail::QueueRestore { rescheduled }, .. }) = &mut item {
        *rescheduled = true;
    }
    item
}

#[derive(Debug, Default)]
struct Lane {
    open_evictions: u64,
    /// The place in the window and the time of the restore that undid the last open eviction.
    last_restore: Option<(Option<usize>, BootTime)>,
    follows_restore: bool,
    /// The addresses of the page faults and migrations that have begun.
    begun: HashSet<(bool, u64)>,
}

#[derive(Debug, Default)]
pub(crate) struct Retries {
    /// Set if lines in the driver's own form lack the mark of a retry too.
    distrusts_driver_lines: bool,
    window: Vec<Item>,
    retries: Vec<usize>,
    lanes: HashMap<(u64, Option<Location>), Lane>,
    has_marked: bool,
    has_swallowed: bool,
    has_second_stall: bool,
}

impl Retries {
    pub(crate) fn for_any_line() -> Self {
        Self { distrusts_driver_lines: true, ..Self::default() }
    }

    pub(crate) fn push(&mut self, item: Item, sink: &mut dyn FnMut(Item)) {
        if let Item::Event(event) = &item
            && (self.distrusts_driver_lines || event.line.as_bytes().starts_with(PREFIX.as_bytes()))
        {
            self.look_at(event);
        }
        let is_restore =
            matches!(item, Item::Event(Event { detail: Detail::QueueRestore { .. }, .. }));
        if self.window.is_empty() && !is_restore {
            return sink(item);
        }
        self.window.push(item);
        if self.window.len() >= WINDOW {
            self.flush(sink);
        }
    }

    fn look_at(&mut self, event: &Event) {
        let Some(time) = event.time else { return };
        if self.lanes.len() > MAX_TRACKED {
            self.lanes.clear();
        }
        let lane = self.lanes.entry((event.run_tag(), event.location())).or_default();
        let follows_restore = std::mem::take(&mut lane.follows_restore);
        let (is_start, key) = match &event.detail {
            Detail::QueueEviction { .. } => {
                self.has_second_stall |= lane.last_restore.take().is_some() && follows_restore;
                return lane.open_evictions += 1;
            }
            Detail::QueueRestore { .. } => {
                lane.follows_restore = true;
                lane.open_evictions = lane.open_evictions.saturating_sub(1);
                let this = (Some(self.window.len()), time);
                if lane.open_evictions == 0
                    && let Some((place, before)) = lane.last_restore.replace(this)
                {
                    self.has_swallowed |= time.nanos_since(before) > LONGEST_ATTEMPT_NS;
                    self.retries.extend(place);
                }
                return;
            }
            Detail::PageFaultStart { address, .. } => (true, (true, *address)),
            Detail::PageFaultEnd { address, .. } => (false, (true, *address)),
            Detail::MigrateStart { migration, .. } => (true, (false, migration.range.start)),
            Detail::MigrateEnd { migration, .. } => (false, (false, migration.range.start)),
            _ => return,
        };
        if !is_start {
            self.has_swallowed |= !lane.begun.remove(&key) && follows_restore;
        } else if lane.begun.insert(key) && lane.begun.len() > MAX_TRACKED {
            lane.begun = HashSet::from([key]);
        }
    }

    pub(crate) fn flush(&mut self, sink: &mut dyn FnMut(Item)) {
        let retries: HashSet<usize> =
            self.retries.drain(..).filter(|_| !self.has_swallowed).collect();
        self.has_marked |= !retries.is_empty();
        for (place, item) in self.window.drain(..).enumerate() {
            sink(if retries.contains(&place) { as_retry(item) } else { item });
        }
        for (place, _) in self.lanes.values_mut().flat_map(|lane| &mut lane.last_restore) {
            *place = None;
        }
    }

    pub(crate) fn remark(&self) -> Option<&'static str> {
        Some(match (self.has_swallowed, self.has_marked) {
            (true, false) => {
                "lines are missing after its restores, as the NUL bug of some drivers from Linux 6.12 \
                 to 6.18 causes, so its stall time is too low; a recording has no such gaps"
            }
            (true, true) => {
                "lines are missing after its later restores, as the NUL bug of some drivers from Linux \
                 6.12 to 6.18 causes, so its stall time can be wrong either way; make a recording"
            }
            (false, true) if !self.has_second_stall => {
                "its repeated restores are counted as retries of one stall. They may be separate stalls, \
                 if the driver has the NUL bug of Linux 6.12 to 6.18. A recording tells them apart"
            }
            _ => return None,
        })
    }
}
