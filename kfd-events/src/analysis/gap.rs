//! Which items mean that events may be missing, and which events.

use crate::event::detail::{Detail, Event};
use crate::event::item::{Flaw, Item};
use crate::event::kind::{EventKind, EventMask};
use crate::event::lane::Lane;
use crate::event::note::Fact;
use crate::event::segment::Earlier;
use crate::event::units::{BootTime, GpuId};

/// A stretch of a stream in which events may be missing.
#[derive(Debug, Clone, Copy)]
pub(super) struct StreamGap {
    /// `None` for every GPU.
    pub(super) gpu: Option<GpuId>,
    pub(super) events: EventMask,
    /// `None` if it began at some time after the lane's last line.
    pub(super) since: Option<BootTime>,
    /// Its end, if that is not the item's time.
    pub(super) until: Option<BootTime>,
    /// Whether the events go on missing from here on.
    pub(super) is_lasting: bool,
}

impl StreamGap {
    pub(super) fn of(item: &Item) -> Option<Self> {
        let gap = |gpu, events, since| Self { gpu, events, since, until: None, is_lasting: false };
        let gap = match item {
            Item::Loss(loss) => gap(Some(loss.gpu), loss.events, Some(loss.since.min(loss.until))),
            Item::Event(event @ Event { detail: Detail::Dropped { count: 1.. }, .. }) => {
                gap(event.gpu, event.line.lane().map_or(EventMask::all(), Lane::events), None)
            }
            Item::Malformed(malformed) => {
                let events = match malformed.line.lane() {
                    // This is most likely the rest of a task name that holds a newline.
                    Some(lane) if lane.has_names() => return None,
                    Some(lane) => lane.events(),
                    None if malformed.flaw == Flaw::DamagedRecording => EventMask::all(),
                    None => malformed.claimed_kind.map(EventKind::mask)?,
                };
                gap(malformed.line.gpu(), events, None)
            }
            Item::Note(note) => match note.fact {
                Fact::GpuRemoved(gpu) => gap(Some(gpu), EventMask::all(), Some(note.time)),
                Fact::LinesMissing => gap(None, EventMask::all(), Some(BootTime::BOOT)),
                Fact::Unrecorded(ref stretch) => Self {
                    until: Some(stretch.until),
                    ..gap(None, EventMask::all(), Some(stretch.since))
                },
                Fact::Inherited(ref inherited) if *inherited.0 == Earlier::Loss => {
                    gap(None, EventMask::QUEUES, Some(note.time))
                }
                Fact::Subscribed(events) => {
                    Self { is_lasting: true, ..gap(None, events.complement(), None) }
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(gap)
    }
}
