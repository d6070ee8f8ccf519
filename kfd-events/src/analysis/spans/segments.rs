//! Takes stalls across the edges of a flight recorder's segments.

use super::evictions::Eviction;
use super::stalls::StallTracker;
use crate::event::segment::{OpenEviction, Unrecorded, UnrecordedReason};
use crate::event::units::{BootTime, Location};

impl StallTracker {
    pub(super) fn inherit(&mut self, open: &OpenEviction, start: BootTime) {
        let id = match open.namespace_pid {
            Some(number) => self.table.sharing(number),
            None => self.table.of_pid(open.pid, start),
        };
        let mut eviction = Eviction::inherited(open, start);
        let culprit = self.culprit.take().filter(|(stamp, _)| *stamp == start);
        eviction.blame = culprit.map_or(eviction.blame, |(_, blame)| blame);
        let last_line = open.last_retry.unwrap_or(start);
        self.queues(id, last_line).track(open.gpu.map(Location::Gpu), last_line, 0).evict(eviction);
    }

    /// Ends the open stalls where the record does. Unlike a loss, this leaves no doubt beyond its
    /// end, because the next segment says which evictions are open.
    pub(super) fn pass_over(&mut self, gap: &Unrecorded) {
        // The others lie beyond the run, whose stalls stay as they were at its end.
        if !matches!(gap.reason, UnrecordedReason::Deleted | UnrecordedReason::WriteFailed) {
            return;
        }
        for queues in self.processes.values_mut() {
            queues.pass_over(gap, &self.stream);
        }
    }
}

#[cfg(feature = "files")]
mod handing_on {
    use super::*;
    use crate::analysis::blame::CauseBasis;
    use crate::analysis::processes::ProcessId;
    use crate::analysis::spans::{Span, Stall};
    use crate::event::cause::Culprit;
    use crate::event::note::{Fact, Note};
    use crate::event::segment::Earlier;

    impl StallTracker {
        /// Gives out the stalls of the processes that have nothing to hand on, and forgets them. It
        /// saves memory for a caller that needs no exact totals.
        pub(crate) fn keep_only_open(&mut self, sink: &mut dyn FnMut(Span)) {
            let idle = self.processes.extract_if(|_, queues| queues.has_nothing_to_hand_on());
            idle.for_each(|(_, queues)| queues.finish(&self.stream, sink));
        }

        /// The stalls that hold a process up now.
        pub(crate) fn ongoing(&self) -> impl Iterator<Item = Stall> {
            self.processes.values().filter_map(|queues| queues.ongoing(&self.stream, |_| true))
        }

        /// The notes from which a new tracker can go on where this one stands.
        pub(crate) fn notes_to_inherit(&self) -> Vec<Note> {
            let now = self.now();
            let last_gap = self.gaps.iter().next_back().map(|(_, until)| until);
            let last_loss = last_gap.or(self.has_overflowed.then_some(now));
            let mut notes = Vec::from_iter(last_loss.map(|time| Note {
                time: time.min(now),
                fact: Fact::Inherited(Earlier::Loss.into()),
            }));
            for (&id, queues) in self.processes.iter().filter(|(_, queues)| queues.exit.is_none()) {
                for track in &queues.tracks {
                    for eviction in track.open.iter().filter(|open| open.departure().is_none()) {
                        let open = eviction.to_inherit(id, track.gpu.and_then(Location::gpu));
                        let inherited = Fact::Inherited(Earlier::Eviction(open).into());
                        let facts = culprit_of(eviction, id).into_iter().chain([inherited]);
                        notes.extend(facts.map(|fact| Note { time: eviction.start, fact }));
                    }
                }
            }
            notes
        }
    }

    fn culprit_of(Eviction { blame, .. }: &Eviction, id: ProcessId) -> Option<Fact> {
        let culprit = Culprit {
            pid: id.pid(),
            cause: blame.cause,
            by: blame.by().unwrap_or_else(|| crate::event::text::Text::new("")),
            by_pid: id.pid().filter(|_| blame.is_own),
            frames: Vec::new(),
        };
        (blame.basis == CauseBasis::Stack).then(|| Fact::Culprit(culprit.into()))
    }
}
