//! Tells of a stall while it lasts.

use std::time::Duration;

use super::evictions::Track;
use super::stalls::StallTracker;
use super::{Ending, Pairer, Span, Stall};
use crate::analysis::hash::Map;
use crate::analysis::processes::ProcessId;
use crate::event::detail::{Detail, Event};
use crate::event::header::Header;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, SECOND_NS};

/// No line is read this long after a note that follows it.
const LONGEST_DELAY_NS: u64 = 30 * SECOND_NS;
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

/// Announces each stall whose certain time passes a threshold, and then its end.
///
/// It goes by the stream alone, so a replay gives the same alerts. A stall that nothing retries is
/// announced at the next of the notes that an [`Observer`](crate::Observer) adds while one is open.
///
/// ```
/// use std::time::Duration;
/// use kfd_events::analysis::{StallAlert, StallAlerts};
/// use kfd_events::recording::Reader;
///
/// let reader = Reader::new(&b"9 0 -42 a 1\na 2000000000 -42 a R\na 3000000000 -42 a 0\n"[..])?;
/// let mut alerts = StallAlerts::new(reader.header(), Duration::from_secs(1));
/// let mut told = Vec::new();
/// for item in reader {
///     alerts.push(&item?, |alert| told.push(alert));
/// }
/// assert!(matches!(told[..], [StallAlert::Ongoing(_), StallAlert::Ended(_)]));
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug)]
pub struct StallAlerts {
    pairer: Pairer,
    threshold: Duration,
    announced: Map<ProcessId, Stall>,
    /// Another GPU's copy of a stall can be read after the stall's end was told.
    told_until: Map<ProcessId, BootTime>,
}

impl StallAlerts {
    /// Alerts for the stream that `header` describes.
    pub fn new(header: &Header, threshold: Duration) -> Self {
        Self {
            pairer: Pairer::new(header),
            threshold,
            announced: Map::default(),
            told_until: Map::default(),
        }
    }

    /// Takes the next item, and hands `sink` any alerts that it causes.
    #[inline]
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(StallAlert)) {
        match item {
            // A migration can be the cause of a stall.
            Item::Event(Event {
                detail: Detail::MigrateStart { .. } | Detail::MigrateEnd { .. },
                ..
            }) => {
                self.pairer.push(item, |_| {});
            }
            Item::Event(event)
                if event.kind().is_some_and(|kind| EventMask::MEMORY.contains(kind.mask())) => {}
            _ => self.judge(item, &mut sink),
        }
    }

    fn judge(&mut self, item: &Item, sink: &mut dyn FnMut(StallAlert)) {
        self.pairer.push_other(item, &mut |_| {});
        if self.pairer.stalls.suspensions.may_hold_a_sleep() {
            self.pairer.stalls.judge_suspensions();
        }
        if !self.announced.is_empty() {
            self.tell_ends(sink);
        }
        match item {
            Item::Event(
                event @ Event {
                    detail: Detail::QueueRestore { rescheduled: true },
                    time: Some(time),
                    ..
                },
            ) => {
                let process = self.pairer.stalls.table.of_event(event, *time);
                // The restores on other GPUs may not have been read yet.
                self.announce(process, *time, |track| track.gpu == event.location(), sink);
            }
            Item::Note(Note { time, fact: Fact::WallClockOffset(_) | Fact::End }) => {
                self.pairer.stalls.judge_suspensions();
                let stopped = self
                    .pairer
                    .stalls
                    .processes
                    .iter()
                    .filter(|(_, queues)| !queues.tracks.is_empty());
                let mut stopped: Vec<ProcessId> = stopped.map(|(process, _)| *process).collect();
                stopped.sort();
                stopped
                    .into_iter()
                    .for_each(|process| self.announce(process, *time, |_| true, sink));
                let settled =
                    BootTime::from_nanos(time.as_nanos().saturating_sub(LONGEST_DELAY_NS));
                self.told_until.retain(|_, until| *until > settled);
                self.pairer.stalls.settle(settled, &mut |_| {});
            }
            _ => {}
        }
    }

    fn announce(
        &mut self,
        process: ProcessId,
        time: BootTime,
        is_up_to_date: impl Fn(&Track) -> bool,
        sink: &mut dyn FnMut(StallAlert),
    ) {
        let StallTracker { processes, stream, .. } = &self.pairer.stalls;
        if !self.announced.contains_key(&process)
            && self.announced.len() < MAX_ALERTS
            && self.told_until.get(&process).is_none_or(|&until| until < time)
            && let Some(stall) =
                processes.get(&process).and_then(|queues| queues.ongoing(stream, is_up_to_date))
            && let until = stall.waited_until.min(time).max(stall.start)
            && until.duration_since(stall.start) >= self.threshold
        {
            let stall = Stall { end: until, waited_until: until, ..stall };
            self.announced.insert(process, stall);
            sink(StallAlert::Ongoing(stall));
        }
    }

    fn tell_ends(&mut self, sink: &mut dyn FnMut(StallAlert)) {
        let processes = &self.pairer.stalls.processes;
        let is_over = |process: &ProcessId, announced: &mut Stall| {
            processes.get(process).is_none_or(|queues| !queues.is_stopped_since(announced))
        };
        let mut over: Vec<(ProcessId, Stall)> = self.announced.extract_if(is_over).collect();
        over.sort_by_key(|(process, _)| *process);
        if !over.is_empty() {
            // A stall that began with a reset has no end until it has been told from sleep.
            self.pairer.stalls.judge_suspensions();
        }
        let StallTracker { processes, stream, .. } = &self.pairer.stalls;
        if self.told_until.len() > MAX_ALERTS {
            self.told_until.clear();
        }
        for (process, announced) in over {
            let mut ended = Stall { ending: Ending::Interrupted, is_ongoing: false, ..announced };
            if let Some(queues) = processes.get(&process) {
                queues.clone().finish(stream, &mut |span| match span {
                    Span::Stall(stall)
                        if stall.start <= announced.end && announced.end <= stall.waited_until =>
                    {
                        ended = stall
                    }
                    _ => {}
                });
            }
            self.told_until.insert(process, ended.end);
            sink(StallAlert::Ended(ended));
        }
    }
}
