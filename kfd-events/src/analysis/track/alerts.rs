//! Tells of a stall while it lasts.

use std::time::Duration;

use super::processes::id::ProcessId;
use super::processes::table::ProcessTable;
use super::span::{Ending, Span, Stall};
use super::stalls::StallTracker;
use crate::analysis::collections::Map;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, SECOND_NS};

/// No line is read this long after a note that follows it.
pub(super) const LONGEST_DELAY_NS: u64 = 30 * SECOND_NS;
const MAX_ALERTS: usize = 1024;

/// A verdict on a long stall.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StallAlert {
    /// The stall has passed the threshold, and the process is still stopped.
    Ongoing(Stall),
    /// A stall that was announced is over, or can no longer be followed. Unless it was restored,
    /// lines that are read later can still shorten it in a report.
    Ended(Stall),
}

/// Decides when to announce a stall, and when to announce its end.
#[derive(Debug, Clone)]
pub(super) struct Alerts {
    threshold: Duration,
    announced: Map<ProcessId, Stall>,
    /// When each process's last announced stall ended. Another GPU's copy of that stall can be read
    /// later, and must not be announced again.
    ended_at: Map<ProcessId, BootTime>,
}

impl Alerts {
    pub(super) fn new(threshold: Duration) -> Self {
        Self { threshold, announced: Map::default(), ended_at: Map::default() }
    }

    /// Takes an item that `stalls` has just taken, and returns the alerts that it causes.
    pub(super) fn on_item(
        &mut self,
        item: &Item,
        stalls: &mut StallTracker,
        table: &mut ProcessTable,
    ) -> Vec<StallAlert> {
        if stalls.may_hold_a_sleep() {
            stalls.judge_suspensions(table);
        }
        let mut alerts = self.ends(stalls, table);
        match item {
            Item::Event(
                event @ Event {
                    detail: Detail::QueueRestore { rescheduled: true },
                    time: Some(time),
                    ..
                },
            ) => {
                // The restores on other GPUs may not have been read yet.
                let stall =
                    stalls.ongoing_of(table.on_event(event, *time), |gpu| gpu == event.location());
                // Under an ambiguous pid, one process's retry does not show that another is still there.
                let stall = stall.filter(|stall| stall.process.shared_number().is_none());
                alerts.extend(stall.and_then(|stall| self.announce(stall, *time)));
            }
            Item::Note(Note { time, fact: Fact::WallClockOffset(_) | Fact::End }) => {
                stalls.judge_suspensions(table);
                for process in stalls.evicted_processes() {
                    let stall = stalls.ongoing_of(process, |_| true);
                    alerts.extend(stall.and_then(|stall| self.announce(stall, *time)));
                }
                self.ended_at.retain(|_, end| *end > time.minus(LONGEST_DELAY_NS));
            }
            _ => {}
        }
        alerts
    }

    fn announce(&mut self, stall: Stall, now: BootTime) -> Option<StallAlert> {
        let until = stall.certain_until.min(now).max(stall.start);
        let is_new = !self.announced.contains_key(&stall.process)
            && self.ended_at.get(&stall.process).is_none_or(|&end| end < now);
        if !is_new
            || self.announced.len() >= MAX_ALERTS
            || until.duration_since(stall.start) < self.threshold
        {
            return None;
        }
        let stall = Stall { end: until, certain_until: until, ..stall };
        self.announced.insert(stall.process, stall);
        Some(StallAlert::Ongoing(stall))
    }

    fn ends(&mut self, stalls: &mut StallTracker, table: &mut ProcessTable) -> Vec<StallAlert> {
        let mut over = Vec::from_iter(self.announced.extract_if(|_, stall| !stalls.goes_on(stall)));
        if over.is_empty() {
            return Vec::new();
        }
        over.sort_by_key(|(process, _)| *process);
        // A stall that began with a reset has no end until we know that it was not the host's sleep.
        stalls.judge_suspensions(table);
        if self.ended_at.len() > MAX_ALERTS {
            self.ended_at.clear();
        }

        let mut alerts = Vec::new();
        for (process, announced) in over {
            let mut ended = Stall { ending: Ending::Interrupted, is_ongoing: false, ..announced };
            for span in stalls.unsettled_of(process) {
                if let Span::Stall(stall) = span
                    && (stall.start..=stall.certain_until).contains(&announced.end)
                {
                    ended = stall;
                }
            }
            self.ended_at.insert(process, ended.end);
            alerts.push(StallAlert::Ended(ended));
        }
        alerts
    }
}
