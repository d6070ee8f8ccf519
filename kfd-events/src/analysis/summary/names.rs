//! Which name an address had at a given time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::model::units::{AddressRange, BootTime};

const MAX_CURRENT: usize = 65_536;
/// An event is read soon after it is raised, so only recently ended names can still apply.
const MAX_ENDED: usize = 4096;

/// One use of a name. Naming the same addresses again makes a new buffer.
#[derive(Debug, Clone)]
pub(super) struct Buffer {
    /// From 1.
    pub(super) id: u32,
    pub(super) name: Arc<str>,
    pub(super) range: AddressRange,
    since: BootTime,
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
