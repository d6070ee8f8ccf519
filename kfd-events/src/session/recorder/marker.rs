//! Picks out the moments whose surroundings are worth keeping.
//!
//! | Label | In or near the segment |
//! |---|---|
//! | `reset` | A reset, a removed GPU, or a hang, timeout or hardware error in the kernel's log |
//! | `fault` | A VM fault |
//! | `stall` | The start or end of a stall of a second or more |
//! | `repeat` | Another of these, within five minutes of the first of its kind |
//!
//! - An incident labels five minutes of its run on each side, but only about a sixteenth of the size on each side.
//!   So a flood of page faults shortens that stretch, and cannot push the incident out.

use std::collections::BTreeMap;

use super::retention::{Mark, REACH_NS};
use crate::analysis::track::span::Stall;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, SECOND_NS};
use crate::recording::files::name::Label;

const LONG_STALL_NS: u64 = SECOND_NS;

#[derive(Default)]
pub(super) struct Marker {
    /// For each kind, the last incident that was not a repeat.
    leaders: BTreeMap<Label, BootTime>,
    /// The last repeat in this segment. A storm needs no more than one mark a second.
    last_repeat: Option<BootTime>,
    /// The latest start of a long stall that has been marked.
    last_stall_start: Option<BootTime>,
    marks: Vec<Mark>,
}

impl Marker {
    pub(super) fn begin_segment(&mut self) {
        self.last_repeat = None;
    }

    pub(super) fn on_item(&mut self, item: &Item, earliest: BootTime) {
        let kinds = match item {
            Item::Event(event) if let Some(kind) = event.kind() => kind.mask(),
            Item::Note(Note { fact: Fact::KernelLog(entry), .. }) => entry.related_events(),
            Item::Note(Note { fact: Fact::GpuRemoved(_), .. }) => EventMask::RESETS,
            _ => return,
        };
        let time = item.time().map_or(earliest, |time| time.max(earliest));
        if EventMask::RESETS.contains(kinds) {
            self.mark(Label::Reset, time);
        } else if kinds == EventMask::VM_FAULT {
            self.mark(Label::Fault, time);
        }
    }

    /// A stall can last for days, so only its start and its end are marked. It may come many times.
    pub(super) fn on_stall(&mut self, stall: &Stall) {
        if stall.certain_until.nanos_since(stall.start) < LONG_STALL_NS {
            return;
        }
        let is_over = !stall.is_ongoing();
        if is_over || self.last_stall_start < Some(stall.start) {
            self.last_stall_start = self.last_stall_start.max(Some(stall.start));
            self.mark(Label::Stall, stall.start);
        }
        if is_over {
            self.mark(Label::Stall, stall.certain_until);
        }
    }

    fn mark(&mut self, label: Label, time: BootTime) {
        if self.leaders.get(&label).is_none_or(|leader| time.nanos_since(*leader) > REACH_NS) {
            self.leaders.insert(label, time);
            self.marks.push(Mark { label, time });
        } else if self.last_repeat.is_none_or(|last| time.nanos_since(last) >= SECOND_NS) {
            self.last_repeat = Some(time);
            self.marks.push(Mark { label: Label::Repeat, time });
        }
    }

    pub(super) fn next_mark(&mut self) -> Option<Mark> {
        (!self.marks.is_empty()).then(|| self.marks.remove(0))
    }
}
