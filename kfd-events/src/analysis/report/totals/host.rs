//! What the host's readings inside the window amount to. Each is folded in as it comes, so the
//! figures are exact however long the stream is.

use std::collections::BTreeMap;

use enum_map::{Enum, EnumMap};

use crate::analysis::collections::{Map, add};
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::window::Window;
use crate::event::note::Evidence;
use crate::event::units::{BootTime, SECOND_NS};

const MAX_NAMES: usize = 256;
const MAX_CHANGES: usize = 16;
const MAX_EVICTED_PROCESSES: usize = 4096;
/// A process's evictions are remembered this far apart, which is a tenth of the time between readings.
const EVICTION_SPACING_NS: u64 = SECOND_NS / 10;
const MAX_EVICTION_TIMES: usize = 64;

/// A running total of the host's, in pages unless it says otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enum)]
pub(crate) enum HostCounter {
    Migrated,
    NumaMigrated,
    NumaMarked,
    /// How often an allocation waited for compaction.
    CompactionWaits,
    ScannedInBackground,
    ScannedDirectly,
    /// How often an allocation waited for reclaim.
    ReclaimWaits,
    SwappedIn,
    SwappedOut,
    /// How many huge pages were collapsed.
    Collapsed,
}

impl HostCounter {
    /// Its name in `/proc/vmstat` and in recordings.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Migrated => "pgmigrate_success",
            Self::NumaMigrated => "numa_pages_migrated",
            Self::NumaMarked => "numa_pte_updates",
            Self::CompactionWaits => "compact_stall",
            Self::ScannedInBackground => "pgscan_kswapd",
            Self::ScannedDirectly => "pgscan_direct",
            Self::ReclaimWaits => "allocstall",
            Self::SwappedIn => "pswpin",
            Self::SwappedOut => "pswpout",
            Self::Collapsed => "thp_collapse_alloc",
        }
    }
}

/// Something that the kernel does to the host's memory, and that can stop a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Enum)]
pub(crate) enum HostActivity {
    Compaction,
    Reclaim,
    NumaBalancing,
    ThpCollapse,
}

/// How the host's counters grew in some of the intervals between readings.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct HostGrowth {
    pub(crate) nanos: u64,
    pub(crate) counters: EnumMap<HostCounter, u64>,
    /// The pages that each activity touched.
    pub(crate) pages: EnumMap<HostActivity, u64>,
    /// The length of the intervals in which it touched none.
    pub(crate) idle_ns: EnumMap<HostActivity, u64>,
    /// The part of the compacted pages that moved while allocations waited for compaction.
    pub(crate) compacted_directly: u64,
}

impl HostGrowth {
    fn between(before: &Evidence, after: &Evidence, nanos: u64) -> Self {
        use HostCounter::*;
        let counters = EnumMap::from_fn(|counter: HostCounter| {
            let values = before.get(counter.name()).zip(after.get(counter.name()));
            values.map_or(0, |(before, after)| after.saturating_sub(before))
        });
        let compacted = counters[Migrated].saturating_sub(counters[NumaMigrated]);
        // With no allocation held up, a direct scan is one for a control group.
        let scanned_directly =
            if counters[ReclaimWaits] > 0 { counters[ScannedDirectly] } else { 0 };
        let pages = EnumMap::from_fn(|activity| match activity {
            HostActivity::Compaction => compacted,
            HostActivity::Reclaim => counters[ScannedInBackground].saturating_add(scanned_directly),
            HostActivity::NumaBalancing => counters[NumaMarked],
            HostActivity::ThpCollapse => counters[Collapsed],
        });
        Self {
            nanos,
            counters,
            pages,
            idle_ns: pages.map(|_, pages| if pages == 0 { nanos } else { 0 }),
            compacted_directly: if counters[CompactionWaits] > 0 { compacted } else { 0 },
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        add(&mut self.nanos, other.nanos);
        add(&mut self.compacted_directly, other.compacted_directly);
        for (counter, growth) in other.counters {
            add(&mut self.counters[counter], growth);
        }
        for (activity, pages) in other.pages {
            add(&mut self.pages[activity], pages);
            add(&mut self.idle_ns[activity], other.idle_ns[activity]);
        }
    }
}

/// The values that one reading has had.
#[derive(Debug, Clone, Default)]
struct Values {
    /// The least and the most inside the window.
    range: Option<(u64, u64)>,
    /// Its first values without repeats, and then its latest.
    changes: Vec<u64>,
}

/// The time between two readings.
#[derive(Debug, Clone)]
struct Interval {
    start: BootTime,
    end: BootTime,
    growth: HostGrowth,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct HostTotals {
    values: BTreeMap<String, Values>,
    /// The growth over all intervals.
    pub(crate) growth: HostGrowth,
    last_reading: Option<(BootTime, Evidence)>,
    /// It waits for the next reading, because the driver's counters can still tell of a stall in it.
    last_interval: Option<Interval>,
    /// When each process was evicted or restored, for the intervals that have not been closed.
    evictions: Map<ProcessId, Vec<BootTime>>,
}

impl HostTotals {
    pub(super) fn on_eviction(&mut self, process: ProcessId, time: BootTime) {
        if self.evictions.len() >= MAX_EVICTED_PROCESSES {
            self.evictions.clear();
        }
        let times = self.evictions.entry(process).or_default();
        if times.last().is_none_or(|last| time.nanos_since(*last) >= EVICTION_SPACING_NS) {
            if times.len() >= MAX_EVICTION_TIMES {
                times.drain(..MAX_EVICTION_TIMES / 2);
            }
            times.push(time);
        }
    }

    /// Hands `sink` each process that was evicted in an interval that is now closed, with its growth.
    pub(super) fn on_reading(
        &mut self,
        time: BootTime,
        reading: &Evidence,
        window: Window,
        sink: impl FnMut(ProcessId, &HostGrowth),
    ) {
        if time > window.until {
            return;
        }
        for (name, value) in reading.readings() {
            self.add_value(name, value, window.includes(time));
        }
        if !window.includes(time) {
            return;
        }
        self.close_last_interval(sink);
        if let Some((start, before)) = self.last_reading.replace((time, reading.clone())) {
            let growth = HostGrowth::between(&before, reading, time.nanos_since(start));
            self.growth.add(&growth);
            self.last_interval = Some(Interval { start, end: time, growth });
        }
    }

    fn add_value(&mut self, name: &str, value: u64, is_in_window: bool) {
        if !self.values.contains_key(name) && self.values.len() < MAX_NAMES {
            self.values.insert(name.into(), Values::default());
        }
        let Some(Values { range, changes }) = self.values.get_mut(name) else { return };
        if is_in_window {
            let (least, most) = range.unwrap_or((value, value));
            *range = Some((least.min(value), most.max(value)));
        }
        if changes.last() != Some(&value) {
            changes.truncate(MAX_CHANGES - 1);
            changes.push(value);
        }
    }

    pub(super) fn close_last_interval(&mut self, mut sink: impl FnMut(ProcessId, &HostGrowth)) {
        let Some(Interval { start, end, growth }) = self.last_interval.take() else { return };
        self.evictions.retain(|&process, times| {
            if times.iter().any(|&time| start < time && time <= end) {
                sink(process, &growth);
            }
            times.retain(|&time| end < time);
            !times.is_empty()
        });
    }

    /// The least and the most that a reading was inside the window.
    pub(crate) fn range(&self, name: &str) -> Option<(u64, u64)> {
        self.values.get(name)?.range
    }

    /// A setting's values in order. One that was read before the window still holds inside it.
    pub(crate) fn changes(&self, name: &str) -> &[u64] {
        self.values.get(name).map_or(&[], |values| &values.changes)
    }

    pub(crate) fn latest(&self, name: &str) -> Option<u64> {
        self.changes(name).last().copied()
    }
}
