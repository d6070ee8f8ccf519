//! How a session finds the causes of stalls: from stacks where it may, and otherwise from clues.

use std::time::Instant;

use super::outputs::Outputs;
use crate::driver::Driver;
use crate::event::cause::StackGap;
use crate::event::coverage::Coverage;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::units::BootTime;
use crate::host::clues::Clues;
use crate::host::probe::{Probe, probe_for};
use crate::host::stacks::Stacks;
use crate::sys::namespaces::is_privileged;

pub(super) enum Causes {
    /// No evictions are collected.
    None,
    /// The simulator says who raised each of its evictions.
    Simulated(Box<dyn Probe>),
    Stacks {
        probe: Box<Stacks>,
        has_lost: bool,
    },
    Clues(Box<Clues>),
}

impl Causes {
    /// Also returns why there are no stacks, if they are wanted and privilege should have given them.
    pub(super) fn start(
        coverage: &Coverage,
        driver: &dyn Driver,
        wants_stacks: bool,
    ) -> (Self, Option<StackGap>) {
        if !coverage.events.contains(EventMask::QUEUE_EVICTION) {
            return (Self::None, None);
        }
        if coverage.simulated {
            return (Self::Simulated(probe_for(driver)), None);
        }
        match (wants_stacks && is_privileged()).then(Stacks::attach) {
            Some(Ok(probe)) => (Self::Stacks { probe: probe.into(), has_lost: false }, None),
            refusal => (Self::Clues(Clues::new().into()), refusal.and_then(Result::err)),
        }
    }

    /// Passes an item on, after the note that tells of its cause.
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

    fn note_before(&mut self, item: &Item) -> Option<Note> {
        match (self, item) {
            (Self::Clues(clues), _) => clues.on_item(item),
            (
                Self::Simulated(probe),
                &Item::Event(Event {
                    detail: Detail::QueueEviction { .. }, time: Some(time), ..
                }),
            ) => Some(Note { time, fact: Fact::Culprit(probe.culprit(time)?.into()) }),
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
