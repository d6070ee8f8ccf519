//! Starts that wait for their ends.

use std::hash::Hash;

use super::processes::id::ProcessId;
use super::span::Unmatched;
use crate::analysis::collections::{Map, median};
use crate::event::kind::EventKind;
use crate::event::units::{BootTime, Location};

/// Older drivers send no end when no page could be moved, so starts pile up for ever.
const MAX_OPEN: usize = 24_000;

type Key<K> = (ProcessId, Option<Location>, K);

#[derive(Debug, Clone)]
pub(super) struct OpenStarts<K, V> {
    start_kind: EventKind,
    end_kind: EventKind,
    /// The latest start. Its end nearly always comes next, and then `older` is not needed.
    latest: Option<(Key<K>, (BootTime, V))>,
    older: Map<Key<K>, (BootTime, V)>,
}

impl<K: Copy + Eq + Hash, V: Copy> OpenStarts<K, V> {
    pub(super) fn new(start_kind: EventKind, end_kind: EventKind) -> Self {
        Self { start_kind, end_kind, latest: None, older: Map::default() }
    }

    /// A repeated start replaces the open one.
    pub(super) fn start(
        &mut self,
        key: Key<K>,
        time: BootTime,
        value: V,
        sink: &mut impl FnMut(Unmatched),
    ) {
        if self.latest.is_some() || !self.older.is_empty() {
            self.make_room(key, sink);
        }
        self.latest = Some((key, (time, value)));
    }

    fn make_room(&mut self, key: Key<K>, sink: &mut dyn FnMut(Unmatched)) {
        self.older.extend(self.latest.take());
        if let Some((time, _)) = self.older.remove(&key) {
            sink(unmatched(key, time, self.start_kind));
        }
        if self.older.len() >= MAX_OPEN {
            let cutoff = median(self.older.values().map(|(time, _)| *time));
            self.give_up(|_, time| Some(time) <= cutoff, sink);
        }
    }

    pub(super) fn end(&mut self, key: Key<K>, time: BootTime) -> Result<(BootTime, V), Unmatched> {
        let start = match self.latest.take_if(|(latest, _)| *latest == key) {
            Some((_, start)) => Some(start),
            None => self.older.remove(&key),
        };
        // Stamps are taken on different CPUs, and files get edited.
        start.map(|(start, value)| (start.min(time), value)).ok_or(unmatched(
            key,
            time,
            self.end_kind,
        ))
    }

    /// Gives up the open starts whose process and GPU `is_picked`.
    pub(super) fn abandon(
        &mut self,
        is_picked: impl Fn(ProcessId, Option<Location>) -> bool,
        sink: &mut dyn FnMut(Unmatched),
    ) {
        self.older.extend(self.latest.take());
        self.give_up(|key, _| is_picked(key.0, key.1), sink);
        self.older.shrink_to(self.older.len() * 2 + 16);
    }

    fn give_up(
        &mut self,
        is_picked: impl Fn(&Key<K>, BootTime) -> bool,
        sink: &mut dyn FnMut(Unmatched),
    ) {
        for (key, (time, _)) in self.older.extract_if(|key, (time, _)| is_picked(key, *time)) {
            sink(unmatched(key, time, self.start_kind));
        }
    }
}

fn unmatched<K>((process, gpu, _): Key<K>, time: BootTime, kind: EventKind) -> Unmatched {
    Unmatched { gpu, time, kind, process }
}
