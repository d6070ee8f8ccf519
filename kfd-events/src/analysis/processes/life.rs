//! One process's entry in the table.

use super::{Departure, ProcessId, TEARDOWN_NS};
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::BootTime;

/// What is known of one process.
#[derive(Debug, Clone, Default)]
pub(crate) struct Life {
    pub(crate) name: Option<Text>,
    /// A thread's name from an event stands in until the process's own is known.
    pub(super) is_thread_name: bool,
    pub(crate) identity: Option<Identity>,
    /// No line of this process is stamped earlier.
    pub(crate) born: Option<BootTime>,
    /// When the driver first told of its start, and last of its end.
    pub(crate) attached: Option<BootTime>,
    pub(crate) detached: Option<BootTime>,
    pub(crate) exit: Option<Departure>,
    /// For a shared number, each process that has had it and whether that one is watched.
    pub(crate) candidates: Vec<(ProcessId, bool)>,
    pub(crate) has_unknown_candidates: bool,
    pub(super) previous: Option<ProcessId>,
    pub(super) last_seen_running: Option<BootTime>,
    pub(super) last_noted: Option<BootTime>,
}

impl Life {
    pub(crate) fn cgroup(&self) -> Option<&Text> {
        self.identity.as_ref()?.cgroup.as_ref()
    }

    pub(super) fn departure(&mut self, noticed: BootTime) -> Departure {
        let last_seen = self.last_seen_running.take().map_or(noticed, |seen| seen.min(noticed));
        Departure { noticed, last_seen }
    }

    pub(super) fn last_possible_line(&self) -> BootTime {
        self.exit.map_or(BootTime::MAX, |exit| exit.noticed.plus(TEARDOWN_NS))
    }

    pub(super) fn is_over_at(&self, time: BootTime) -> bool {
        time > self.last_possible_line()
    }
}
