//! The program's marks on their way to the worker. A region's edge must cost next to nothing, so it
//! neither allocates nor touches a reference count that the worker does.

use std::collections::HashMap;
use std::sync::Arc;

use crate::event::note::{Fact, Note, RegionMark};
use crate::event::units::{AddressRange, BootTime};

/// How many of a batch's latest names are looked through before a name is copied again.
const RECENT_NAMES: usize = 8;

/// `name` is a place in the batch's names.
pub(super) enum Mark {
    Start { id: u64, name: usize },
    End { id: u64 },
    Range { range: AddressRange, name: Option<usize> },
}

#[derive(Default)]
pub(super) struct Batch {
    marks: Vec<(BootTime, Mark)>,
    names: Vec<Arc<str>>,
}

impl Batch {
    #[inline]
    pub(super) fn name(&mut self, name: &str) -> usize {
        let recent = self
            .names
            .iter()
            .enumerate()
            .rev()
            .take(RECENT_NAMES)
            .find(|(_, known)| ***known == *name);
        recent.map(|(place, _)| place).unwrap_or_else(|| {
            self.names.push(name.into());
            self.names.len() - 1
        })
    }

    /// Stamps a mark, and returns how many there are.
    #[inline]
    pub(super) fn push(&mut self, mark: Mark) -> usize {
        self.marks.push((BootTime::now(), mark));
        self.marks.len()
    }

    /// Empties the batch into notes. `open` keeps each region's name from its start to its end.
    pub(super) fn drain(&mut self, open: &mut OpenRegions, mut sink: impl FnMut(Note)) {
        for (time, mark) in self.marks.drain(..) {
            let fact = match mark {
                Mark::Start { id, name } => {
                    let name = Arc::clone(&self.names[name]);
                    open.older.extend(open.latest.replace((id, Arc::clone(&name))));
                    Some(Fact::RegionStart(RegionMark { id, name }))
                }
                Mark::End { id } => {
                    let latest =
                        open.latest.take_if(|latest| latest.0 == id).map(|latest| latest.1);
                    latest
                        .or_else(|| open.older.remove(&id))
                        .map(|name| Fact::RegionEnd(RegionMark { id, name }))
                }
                Mark::Range { range, name } => {
                    Some(Fact::RangeName(range, name.map(|name| Arc::clone(&self.names[name]))))
                }
            };
            fact.into_iter().for_each(|fact| sink(Note { time, fact }));
        }
        self.names.clear();
    }
}

#[derive(Default)]
pub(crate) struct OpenRegions {
    /// The next to end, nearly always.
    latest: Option<(u64, Arc<str>)>,
    older: HashMap<u64, Arc<str>>,
}
