//! What the looks at one process's queues have shown, in bounded memory.

use std::cmp::Reverse;

use crate::analysis::track::window::Window;
use crate::event::progress::{Progress, QueueHead, Unreadable, WorkState};
use crate::event::units::{BootTime, SECOND_NS};

/// A report tells of a wait this long. A job that ends in one has not earned an all-clear.
pub(crate) const NOTABLE_WAIT_NS: u64 = 5 * SECOND_NS;
const MAX_WAITS: usize = 4;
const MAX_INCIDENTS: usize = 8;

/// A stretch in which work was waiting, and none advanced.
#[derive(Debug, Clone)]
pub(crate) struct Wait {
    pub(crate) since: BootTime,
    pub(crate) until: BootTime,
    pub(crate) queues: Vec<QueueHead>,
    /// Whether the work was later seen to advance.
    pub(crate) has_ended: bool,
    pub(crate) is_on_run_list: bool,
}

impl Wait {
    pub(crate) fn nanos(&self) -> u64 {
        self.until.nanos_since(self.since)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ProgressTotals {
    /// The last look that could tell.
    pub(crate) last: Option<Progress>,
    /// Why the last look of all could not, if it could not.
    pub(crate) unreadable: Option<Unreadable>,
    /// The longest few, and then the latest.
    pub(crate) waits: Vec<Wait>,
    /// What its queues held at the first few VM faults and resets, with the time of each.
    pub(crate) at_incidents: Vec<(BootTime, Vec<QueueHead>)>,
}

impl ProgressTotals {
    pub(super) fn add(&mut self, time: BootTime, progress: &Progress, window: Window) {
        let is_waiting = progress.state == WorkState::NoProgress;
        if let Some((since, until)) = window.clip(progress.since, time).filter(|_| is_waiting) {
            self.waits.pop_if(|latest| latest.since == since);
            self.waits.sort_by_key(|wait| Reverse(wait.nanos()));
            self.waits.truncate(MAX_WAITS);
            let (queues, is_on_run_list) = (progress.queues.clone(), progress.is_on_run_list);
            self.waits.push(Wait { since, until, queues, has_ended: false, is_on_run_list });
        }
        if matches!(progress.state, WorkState::Running | WorkState::Idle) {
            self.waits.iter_mut().for_each(|wait| wait.has_ended = true);
        }
        if progress.since <= window.until {
            self.unreadable = progress.unreadable;
            self.last = Some(progress.clone())
                .filter(|it| it.state != WorkState::Unknown)
                .or(self.last.take());
        }
    }

    pub(super) fn add_incident(&mut self, time: BootTime, queues: &[QueueHead]) {
        let is_repeat = self
            .at_incidents
            .last()
            .is_some_and(|(last, same)| same == queues && time.nanos_since(*last) < SECOND_NS);
        if !is_repeat && self.at_incidents.len() < MAX_INCIDENTS {
            self.at_incidents.push((time, queues.to_vec()));
        }
    }

    pub(crate) fn longest_wait_ns(&self) -> u64 {
        self.waits.iter().map(Wait::nanos).max().unwrap_or(0)
    }
}
