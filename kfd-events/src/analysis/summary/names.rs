//! Which name an address had at a given time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::event::detail::{Detail, Event};
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::units::{AddressRange, BootTime, DEFAULT_PAGE_SIZE};

const MAX_CURRENT: usize = 65_536;
/// An event is read soon after it is raised, so only recently ended names can still apply.
const MAX_ENDED: usize = 4096;
/// A label lists this many names, and then says that there are more.
const NAMES_IN_A_LABEL: usize = 8;

/// One use of a name. Naming the same addresses again makes a new buffer.
#[derive(Debug, Clone)]
pub(super) struct Buffer {
    /// From 1.
    pub(super) id: u32,
    pub(super) name: Arc<str>,
    pub(super) range: AddressRange,
    since: BootTime,
}

/// Tells which of a program's [named buffers](crate::Profiler::name_range) an event is about.
///
/// ```
/// use kfd_events::{Access, AddressRange, BootTime, Detail, Event, Fact, GpuId, Item, Note};
/// use kfd_events::analysis::BufferNames;
///
/// let (time, gpu) = (BootTime::from_nanos(1), GpuId::new(1).unwrap());
/// let mut names = BufferNames::default();
/// let named = Fact::RangeName(AddressRange { start: 0x1000, size: 0x2000 }, Some("grid".into()));
/// names.push(&Item::Note(Note::new(time, named)));
/// let fault = Event::new(time, gpu, None, Detail::page_fault_start(0x2000, Access::Read));
/// assert_eq!(names.of(&fault).as_deref(), Some("grid"));
/// ```
#[derive(Debug, Clone, Default)]
pub struct BufferNames(RangeNames);

impl BufferNames {
    /// Takes the next item.
    #[inline]
    pub fn push(&mut self, item: &Item) {
        if let Item::Note(Note { time, fact: Fact::RangeName(range, name) }) = item {
            self.0.set(*time, *range, name.as_ref());
        }
    }

    /// The buffer that a recent page fault, migration or unmap touched. If it touched several, their
    /// names are joined by commas.
    #[inline]
    pub fn of(&self, event: &Event) -> Option<String> {
        match event.detail {
            _ if self.0.is_unused() => None,
            Detail::PageFaultStart { address, .. } | Detail::PageFaultEnd { address, .. } => {
                self.of_page(event.time?, address)
            }
            Detail::MigrateStart { migration, .. } | Detail::MigrateEnd { migration, .. } => {
                self.of_range(event.time?, migration.range)
            }
            Detail::UnmapFromGpu { range, .. } => self.of_range(event.time?, range),
            _ => None,
        }
    }

    pub(crate) fn of_page(&self, time: BootTime, address: u64) -> Option<String> {
        self.of_range(time, AddressRange { start: address, size: DEFAULT_PAGE_SIZE })
    }

    pub(crate) fn of_range(&self, time: BootTime, range: AddressRange) -> Option<String> {
        let mut names: Vec<&str> = Vec::new();
        for buffer in self.0.at(time, range) {
            match &*buffer.name {
                name if names.contains(&name) => {}
                _ if names.len() == NAMES_IN_A_LABEL => return Some(names.join(", ") + ", ..."),
                name => names.push(name),
            }
        }
        (!names.is_empty()).then(|| names.join(", "))
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct RangeNames {
    /// By start; they do not overlap.
    current: BTreeMap<u64, Buffer>,
    /// With the time at which each ended, in that order.
    ended: VecDeque<(Buffer, BootTime)>,
    last_id: u32,
}

impl RangeNames {
    pub(super) fn is_unused(&self) -> bool {
        self.last_id == 0
    }

    fn overlapping(&self, range: AddressRange) -> impl Iterator<Item = &Buffer> {
        let before_end = self.current.range(..range.end()).rev().map(|(_, buffer)| buffer);
        before_end.take_while(move |buffer| buffer.range.end() > range.start)
    }

    /// Ends every name that overlaps `range`, and then gives it the new one, if any.
    pub(super) fn set(&mut self, time: BootTime, range: AddressRange, name: Option<&Arc<str>>) {
        let replaced: Vec<u64> = self.overlapping(range).map(|buffer| buffer.range.start).collect();
        self.ended
            .extend(replaced.iter().filter_map(|start| Some((self.current.remove(start)?, time))));
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED));
        if let Some(name) = name.filter(|_| range.size > 0 && self.current.len() < MAX_CURRENT) {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            self.current.insert(
                range.start,
                Buffer { id: self.last_id, name: Arc::clone(name), range, since: time },
            );
        }
    }

    /// The buffers that overlapped `range` at `time`, by address.
    pub(super) fn at(&self, time: BootTime, range: AddressRange) -> Vec<&Buffer> {
        let ended_later = self
            .ended
            .iter()
            .rev()
            .take_while(|(_, until)| *until > time)
            .map(|(buffer, _)| buffer);
        let overlaps =
            |buffer: &&Buffer| buffer.range.start < range.end() && range.start < buffer.range.end();
        let mut buffers: Vec<&Buffer> = self
            .overlapping(range)
            .chain(ended_later.filter(overlaps))
            .filter(|buffer| buffer.since <= time)
            .collect();
        buffers.sort_by_key(|buffer| buffer.range.start);
        buffers
    }
}
