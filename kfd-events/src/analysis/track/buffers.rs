//! Which name an address had at a given time.

use std::collections::VecDeque;
use std::sync::Arc;

use rangemap::RangeMap;

use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::units::{AddressRange, BootTime, DEFAULT_PAGE_SIZE};

const MAX_CURRENT: usize = 65_536;
/// An event is read soon after it is raised, so only recently ended names can still apply.
const MAX_ENDED: usize = 4096;
/// A label lists this many names, and then says that there are more.
const NAMES_IN_A_LABEL: usize = 8;

/// One use of a name. Naming the same addresses again makes a new buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Buffer {
    /// From 1.
    pub(crate) id: u32,
    pub(crate) name: Arc<str>,
    pub(crate) range: AddressRange,
    since: BootTime,
}

/// Tells which of a program's [named buffers](crate::Profiler::name_range) an event is about.
#[derive(Debug, Clone, Default)]
pub struct BufferNames {
    current: RangeMap<u64, Buffer>,
    /// With the time at which each ended, in that order.
    ended: VecDeque<(Buffer, BootTime)>,
    last_id: u32,
}

impl BufferNames {
    /// The buffer that a recent page fault, migration or unmap touched. If it touched several, their
    /// names are joined by commas.
    pub fn label_for(&self, event: &Event) -> Option<String> {
        match event.detail {
            _ if self.is_unused() => None,
            Detail::PageFaultStart { address, .. } | Detail::PageFaultEnd { address, .. } => {
                self.label_for_page(event.time?, address)
            }
            Detail::MigrateStart { migration, .. } | Detail::MigrateEnd { migration, .. } => {
                self.label_for_range(event.time?, migration.range)
            }
            Detail::UnmapFromGpu { range, .. } => self.label_for_range(event.time?, range),
            _ => None,
        }
    }

    pub(crate) fn label_for_page(&self, time: BootTime, address: u64) -> Option<String> {
        self.label_for_range(time, AddressRange { start: address, size: DEFAULT_PAGE_SIZE })
    }

    pub(crate) fn label_for_range(&self, time: BootTime, range: AddressRange) -> Option<String> {
        let mut names: Vec<&str> = Vec::new();
        for buffer in self.at(time, range) {
            match &*buffer.name {
                name if names.contains(&name) => {}
                _ if names.len() == NAMES_IN_A_LABEL => return Some(names.join(", ") + ", ..."),
                name => names.push(name),
            }
        }
        (!names.is_empty()).then(|| names.join(", "))
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.last_id == 0
    }

    fn overlapping(&self, range: AddressRange) -> impl Iterator<Item = &Buffer> {
        self.current.overlapping(range.start..range.end()).map(|(_, buffer)| buffer)
    }

    /// Ends every name that overlaps `range`, and then gives it the new one, if any.
    pub(crate) fn set(&mut self, time: BootTime, range: AddressRange, name: Option<&Arc<str>>) {
        for replaced in Vec::from_iter(self.overlapping(range).cloned()) {
            self.current.remove(replaced.range.start..replaced.range.end());
            self.ended.push_back((replaced, time));
        }
        self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED));
        if let Some(name) =
            name.filter(|_| range.start < range.end() && self.current.len() < MAX_CURRENT)
        {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            self.current.insert(
                range.start..range.end(),
                Buffer { id: self.last_id, name: Arc::clone(name), range, since: time },
            );
        }
    }

    /// The buffers that overlapped `range` at `time`, by address.
    pub(crate) fn at(&self, time: BootTime, range: AddressRange) -> Vec<&Buffer> {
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
