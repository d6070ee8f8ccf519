//! Which items mean that events may be missing, and which events.

use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::{Flaw, Item};
use crate::event::kind::EventMask;
use crate::event::lane::Lane;
use crate::event::note::Fact;
use crate::event::segment::Earlier;
use crate::event::units::{BootTime, GpuId};

/// Why events may be missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GapSource {
    /// Lines were lost, or could not be read.
    Loss,
    /// A flight recorder has no record of the time.
    Unrecorded,
    /// A GPU went away, lines were cut out of the file, or a loss came before its start.
    Unwatched,
    /// The subscription was narrowed, so the events stay missing from here on.
    Unsubscribed,
}

/// A stretch of a stream in which events may be missing.
#[derive(Debug, Clone, Copy)]
pub struct StreamGap {
    pub source: GapSource,
    /// `None` for every GPU.
    pub gpu: Option<GpuId>,
    pub events: EventMask,
    /// `None` if it began at some time after the lane's last line.
    pub since: Option<BootTime>,
    pub until: BootTime,
}

impl StreamGap {
    /// The gap that an item tells of, if any. `time` is the item's.
    pub(super) fn from_item(item: &Item, time: BootTime) -> Option<Self> {
        let everything = Self {
            source: GapSource::Loss,
            gpu: None,
            events: EventMask::all(),
            since: None,
            until: time,
        };
        match item {
            Item::Loss(loss) => Some(Self {
                gpu: Some(loss.gpu),
                events: loss.events,
                since: Some(loss.since.min(loss.until)),
                ..everything
            }),
            Item::Event(event @ Event { detail: Detail::Dropped { count: 1.. }, .. }) => {
                let events = event.line.lane().map_or(EventMask::all(), Lane::events);
                Some(Self { gpu: event.gpu, events, ..everything })
            }
            Item::Malformed(malformed) => {
                let events = match malformed.line.lane() {
                    // This is most likely the rest of a task name that holds a newline.
                    Some(lane) if lane.has_names() => return None,
                    Some(lane) => lane.events(),
                    None if malformed.flaw == Flaw::DamagedRecording => EventMask::all(),
                    None => malformed.claimed_kind?.mask(),
                };
                Some(Self { gpu: malformed.line.gpu(), events, ..everything })
            }
            Item::Note(note) => Self::from_fact(&note.fact, time),
            _ => None,
        }
    }

    fn from_fact(fact: &Fact, time: BootTime) -> Option<Self> {
        let unwatched = Self {
            source: GapSource::Unwatched,
            gpu: None,
            events: EventMask::all(),
            since: Some(time),
            until: time,
        };
        Some(match fact {
            Fact::GpuRemoved(gpu) => Self { gpu: Some(*gpu), ..unwatched },
            Fact::LinesMissing => Self { since: Some(BootTime::BOOT), ..unwatched },
            Fact::Unrecorded(stretch) => Self {
                source: GapSource::Unrecorded,
                since: Some(stretch.since),
                until: stretch.until,
                ..unwatched
            },
            Fact::Inherited(inherited) if *inherited.0 == Earlier::Loss => {
                Self { events: EventMask::QUEUES, ..unwatched }
            }
            Fact::Subscribed(events) => Self {
                source: GapSource::Unsubscribed,
                events: events.complement(),
                since: None,
                ..unwatched
            },
            _ => return None,
        })
    }
}
