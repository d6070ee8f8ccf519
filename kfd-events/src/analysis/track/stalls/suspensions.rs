//! Tells a GPU's reset from the host's sleep. Both evict every process, with the same trigger.

use std::collections::VecDeque;

use crate::analysis::track::span::Stall;
use crate::event::units::{BootTime, SECOND_NS};

const MAX_WAITING: usize = 1024;
/// A watcher that is awake leaves a note every second while an eviction is open.
const SHORTEST_SLEEP_NS: u64 = 2 * SECOND_NS;
const NOTES_REMEMBERED: usize = 4;

#[derive(Debug, Clone, Default)]
pub(super) struct Suspensions {
    /// Restored suspend evictions, each with whether the watcher was silent for long inside it.
    /// They wait, because the line of a reset that explains them comes on another lane.
    waiting: Vec<(Stall, bool)>,
    awake_at: VecDeque<BootTime>,
}

impl Suspensions {
    pub(super) fn on_sign_of_life(&mut self, time: BootTime) {
        self.awake_at.push_front(time);
        self.awake_at.truncate(NOTES_REMEMBERED);
    }

    pub(super) fn add(&mut self, stall: Stall) {
        let awake = self.awake_at.iter().find(|&&time| time < stall.end);
        let silent_since = awake.map_or(stall.start, |&time| time.max(stall.start));
        self.waiting.push((stall, stall.end.nanos_since(silent_since) >= SHORTEST_SLEEP_NS));
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.waiting.len() > MAX_WAITING
    }

    pub(super) fn may_hold_a_sleep(&self) -> bool {
        self.waiting.iter().any(|&(_, was_silent)| was_silent)
    }

    pub(super) fn take_waiting(&mut self) -> Vec<(Stall, bool)> {
        std::mem::take(&mut self.waiting)
    }
}
