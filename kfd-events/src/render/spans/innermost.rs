//! Which region was the innermost at a given time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::event::note::RegionMark;
use crate::event::units::BootTime;

const MAX_CHANGES: usize = 131_072;
const MAX_OPEN: usize = 16_384;

#[derive(Debug, Default)]
pub(super) struct InnermostRegions {
    /// The id and the name of each open region, by the order in which they began.
    open: BTreeMap<u64, (u64, Arc<str>)>,
    order_by_id: HashMap<u64, u64>,
    begun: u64,
    /// Each holds from its time to the next one's.
    changes: Vec<(BootTime, Option<Arc<str>>)>,
}

impl InnermostRegions {
    pub(super) fn start(&mut self, time: BootTime, mark: &RegionMark) {
        if self.open.len() >= MAX_OPEN
            && let Some((_, (oldest, _))) = self.open.pop_first()
        {
            self.order_by_id.remove(&oldest);
        }
        self.begun += 1;
        if let Some(replaced) = self.order_by_id.insert(mark.id, self.begun) {
            self.open.remove(&replaced);
        }
        self.open.insert(self.begun, (mark.id, Arc::clone(&mark.name)));
        self.note_change(time);
    }

    pub(super) fn end(&mut self, time: BootTime, id: u64) {
        if let Some(order) = self.order_by_id.remove(&id) {
            self.open.remove(&order);
            self.note_change(time);
        }
    }

    fn note_change(&mut self, time: BootTime) {
        let time = self.changes.last().map_or(time, |last| time.max(last.0));
        let innermost = self.open.last_key_value().map(|(_, (_, name))| Arc::clone(name));
        self.changes.push((time, innermost));
    }

    pub(super) fn at(&self, time: BootTime) -> Option<&Arc<str>> {
        let begun = self.changes.partition_point(|change| change.0 <= time);
        self.changes[..begun].last()?.1.as_ref()
    }

    /// When there are too many changes, the time before which they are to be forgotten.
    pub(super) fn overflow(&self) -> Option<BootTime> {
        (self.changes.len() >= MAX_CHANGES).then(|| self.changes[MAX_CHANGES / 2].0)
    }

    pub(super) fn forget_older_half(&mut self) {
        self.changes.drain(..self.changes.len() / 2);
    }
}
