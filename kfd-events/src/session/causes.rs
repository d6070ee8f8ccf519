//! How a session finds the causes of stalls: from stacks where it may, and otherwise from clues.

use std::time::{Duration, Instant};

use super::Session;
use super::outputs::Outputs;
use crate::event::cause::StackGap;
use crate::event::coverage::{Coverage, Processes};
use crate::event::detail::{Detail, Event};
use crate::event::error::Error;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::units::BootTime;
use crate::host::clues::{Clues, YOUNG_WINDOW_NS, YOUTH_NS};
use crate::host::namespaces::is_privileged;
use crate::host::stacks::Stacks;

pub(super) enum Causes {
    /// The simulator's stalls have nothing to do with this host.
    None,
    Stacks {
        probe: Box<Stacks>,
        has_lost: bool,
    },
    Clues(Box<Clues>),
}

impl Causes {
    /// Also returns why there are no stacks, if they are wanted and privilege should have given them.
    pub(super) fn start(coverage: &Coverage, wants_stacks: bool) -> (Self, Option<StackGap>) {
        if coverage.simulated || !coverage.events.contains(EventMask::QUEUE_EVICTION) {
            return (Self::None, None);
        }
        match (wants_stacks && is_privileged()).then(Stacks::attach) {
            Some(Ok(probe)) => (Self::Stacks { probe: probe.into(), has_lost: false }, None),
            refusal => (Self::Clues(Clues::new().into()), refusal.and_then(Result::err)),
        }
    }

    /// Passes an item on, after the note that tells of its cause.
    #[inline]
    pub(super) fn push(
        &mut self,
        item: &Item,
        outputs: &mut Outputs,
        sink: &mut impl FnMut(&Item),
    ) {
        let may_matter = match item {
            Item::Event(event) => {
                matches!(event.detail, Detail::QueueEviction { .. } | Detail::QueueRestore { .. })
            }
            _ => true,
        };
        if may_matter && let Some(note) = self.note_before(item) {
            outputs.push(&Item::Note(note), sink);
        }
        outputs.push(item, sink);
    }

    #[inline(never)]
    fn note_before(&mut self, item: &Item) -> Option<Note> {
        match (self, item) {
            (Self::Clues(clues), _) => clues.see(item),
            (
                Self::Stacks { probe, has_lost },
                &Item::Event(Event {
                    detail: Detail::QueueEviction { trigger },
                    time: Some(time),
                    pid,
                    ..
                }),
            ) => match probe.culprit(time, trigger, pid) {
                Ok(culprit) => Some(Note { time, fact: Fact::Culprit(culprit?.into()) }),
                Err(gap) => (!std::mem::replace(has_lost, true))
                    .then_some(Note { time, fact: Fact::StacksMissing(gap) }),
            },
            _ => None,
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        let Self::Clues(clues) = self else { return None };
        Some(Instant::now() + clues.due()?.duration_since(BootTime::now()))
    }
}

/// Why a session looks for causes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Batch,
    Tick,
    Report,
}

impl Session {
    /// A command's first stall has clues only if its process was found and sampled before it.
    pub(super) fn early_tick(&self) -> Option<Duration> {
        let is_waiting = matches!(&self.causes, Causes::Clues(clues) if clues.has_no_process())
            && self.header.coverage.processes == Processes::Command
            && BootTime::now().nanos_since(self.header.started?) < YOUTH_NS;
        is_waiting.then_some(Duration::from_nanos(YOUNG_WINDOW_NS / 2))
    }

    /// Takes the samples that are due, on the caller's thread like all look-ups.
    pub(super) fn look_for_causes(
        &mut self,
        occasion: Occasion,
        sink: &mut impl FnMut(&Item),
    ) -> Result<(), Error> {
        let must_catch_up = match &mut self.causes {
            Causes::None => false,
            Causes::Stacks { probe, .. } => {
                probe.take_records();
                false
            }
            Causes::Clues(clues) => {
                let watched = (occasion == Occasion::Tick).then(|| self.observer.gpu_users());
                clues.read(watched.as_deref(), occasion == Occasion::Report, |pid| {
                    self.observer.in_proc(pid)
                })
            }
        };
        // A window's note has to follow the lines of its stalls.
        if must_catch_up {
            self.drain(sink)?;
        }
        if let Causes::Clues(clues) = &mut self.causes {
            clues.tell(&mut |note| self.outputs.push(&Item::Note(note), sink));
        }
        Ok(())
    }
}
