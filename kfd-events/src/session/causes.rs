//! How a session learns who raised each eviction.

use super::outputs::Outputs;
use crate::driver::Driver;
use crate::event::cause::StackGap;
use crate::event::codes::EvictionTrigger;
use crate::event::coverage::Coverage;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, Pid};
use crate::host::probe::{Probe, probe_for};
use crate::host::stacks::Stacks;
use crate::sys::namespaces::is_privileged;

pub(super) enum Causes {
    /// No evictions are collected, or the kernel cannot be probed.
    None,
    /// The simulator says who raised each of its evictions.
    Simulated(Box<dyn Probe>),
    Stacks {
        probe: Box<Stacks>,
        has_lost: bool,
    },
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
            refusal => (Self::None, refusal.and_then(Result::err)),
        }
    }

    /// Passes an item on, after the note that tells of its cause.
    pub(super) fn push(
        &mut self,
        item: &Item,
        outputs: &mut Outputs,
        sink: &mut impl FnMut(&Item),
    ) {
        if let Item::Event(Event {
            detail: Detail::QueueEviction { trigger },
            time: Some(time),
            pid,
            ..
        }) = *item
            && let Some(fact) = self.of_eviction(time, trigger, pid)
        {
            let note = Note { time, fact };
            outputs.push(&Item::Note(note), sink);
        }
        outputs.push(item, sink);
    }

    fn of_eviction(
        &mut self,
        time: BootTime,
        trigger: EvictionTrigger,
        pid: Option<Pid>,
    ) -> Option<Fact> {
        match self {
            Self::None => None,
            Self::Simulated(probe) => Some(Fact::Culprit(probe.culprit(time)?.into())),
            Self::Stacks { probe, has_lost } => match probe.culprit(time, trigger, pid) {
                Ok(culprit) => Some(Fact::Culprit(culprit?.into())),
                Err(gap) => {
                    (!std::mem::replace(has_lost, true)).then_some(Fact::StacksMissing(gap))
                }
            },
        }
    }

    /// The notes of the jobs' own callers that are ready, or if `is_last` all that are to come.
    pub(super) fn callers(&mut self, is_last: bool) -> Vec<Note> {
        match self {
            Self::Stacks { probe, .. } if is_last => probe.last_callers(),
            Self::Stacks { probe, .. } => probe.callers().collect(),
            _ => Vec::new(),
        }
    }

    /// Empties the probe's queue, which evictions on unwatched GPUs fill too.
    pub(super) fn read_stacks(&mut self) {
        if let Self::Stacks { probe, .. } = self {
            probe.read_records();
        }
    }
}
