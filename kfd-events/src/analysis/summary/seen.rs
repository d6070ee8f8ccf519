//! Works out how much of each kind a stream can vouch for.

use crate::analysis::report::figures::KindCoverage;
use crate::analysis::spans::gap;
use crate::decode::kernel_line::claimed_kind;
use crate::model::coverage::{GapSubject, Processes};
use crate::model::event::Detail;
use crate::model::header::{Format, Header};
use crate::model::item::Item;
use crate::model::kind::{EventKind, EventMask};
use crate::model::lane::Lane;
use crate::model::note::Fact;
use crate::recording::DAMAGED;

#[derive(Debug, Default)]
pub(crate) struct Seen {
    pub(super) kinds: EventMask,
    lossy: EventMask,
    /// Kinds that were subscribed to only later.
    added: EventMask,
    pub(crate) loss_items: u64,
    /// As far as anyone counted them.
    pub(crate) lost_events: u64,
    pub(crate) malformed: u64,
    pub(crate) unknown: u64,
    pub(crate) gpus_added: u64,
    pub(crate) gpus_removed: u64,
    pub(crate) unseen_children: bool,
    pub(crate) ended: bool,
}

impl Seen {
    /// Takes any item but an event of a known kind, and returns the kinds that it leaves a gap in.
    pub(super) fn push(&mut self, item: &Item, header: &Header) -> EventMask {
        let mut lost = gap(item).map_or(EventMask::empty(), |(_, events)| events);
        let mut count_loss = |count: u64| {
            self.loss_items += 1;
            self.lost_events = self.lost_events.saturating_add(count);
        };
        match item {
            Item::Loss(loss) => count_loss(loss.count.unwrap_or(0)),
            Item::Event(event) => match event.detail {
                Detail::Dropped { count: 0 } => {}
                Detail::Dropped { count } => count_loss(count),
                _ => self.unknown += 1,
            },
            Item::Malformed(malformed) => {
                self.malformed += 1;
                lost = match malformed.line.lane() {
                    // The rest of a task name, most likely.
                    Some(lane) if lane.has_names() => EventMask::empty(),
                    Some(lane) => Lane::events(lane),
                    None if malformed.reason == DAMAGED => EventMask::all(),
                    None => claimed_kind(malformed.line.as_bytes())
                        .map_or(EventMask::empty(), EventKind::mask),
                };
            }
            Item::Note(note) => match note.fact {
                Fact::Subscribed(events) => self.added |= events - header.coverage.events,
                Fact::GpuAdded(_) => self.gpus_added += 1,
                Fact::GpuRemoved(_) => self.gpus_removed += 1,
                Fact::UnseenChildren => self.unseen_children = true,
                Fact::End => self.ended = true,
                _ => {}
            },
            Item::Flushed(_) => {}
        }
        self.lossy |= lost;
        lost
    }

    pub(crate) fn kind(&self, kind: EventKind, header: &Header) -> KindCoverage {
        match self.reach(kind, header) {
            KindCoverage::NotCollected if self.added.contains(kind.mask()) => KindCoverage::Lossy,
            KindCoverage::NotCollected => KindCoverage::NotCollected,
            _ if self.lossy.contains(kind.mask()) => KindCoverage::Lossy,
            reach => reach,
        }
    }

    /// The coverage that the kind would have without loss.
    pub(super) fn reach(&self, kind: EventKind, header: &Header) -> KindCoverage {
        let (mask, coverage) = (kind.mask(), &header.coverage);
        let was_seen = self.kinds.contains(mask);
        match header.format {
            Format::KernelLines => return KindCoverage::Unknown,
            Format::RuntimeLog if (EventMask::MEMORY | EventMask::QUEUES).contains(mask) => {
                return KindCoverage::Unknown;
            }
            _ => {}
        }
        if !coverage.events.contains(mask)
            || !(was_seen || coverage.possible_events().contains(mask))
        {
            return KindCoverage::NotCollected;
        }
        // A GPU without shared memory has no such events to miss, and one event of a kind that
        // only the driver's version put in doubt removes the doubt.
        let is_reliable = EventMask::MEMORY.contains(mask)
            || (was_seen && EventMask::PROCESS.contains(mask))
            || coverage.gpus.iter().all(|gpu| coverage.reliable_events(gpu.id).contains(mask));
        let misses_a_gpu =
            self.gpus_added > 0 || coverage.gaps.iter().any(|gap| gap.subject == GapSubject::Gpu);
        if is_reliable && !misses_a_gpu { KindCoverage::Complete } else { KindCoverage::Unknown }
    }

    /// Why the stream cannot vouch for every process that it was meant to watch.
    pub(crate) fn blind_spot(&self, header: &Header) -> Option<&'static str> {
        if header.format != Format::Recording || header.coverage.processes == Processes::Unknown {
            Some("the input does not say what was subscribed to or lost; use a recording")
        } else if header.coverage.gaps.iter().any(|gap| gap.subject == GapSubject::OtherProcesses) {
            Some("other processes' events could not be seen; use privilege, or `kfd-watch run`")
        } else if self.unseen_children {
            Some(
                "the command's children could not be seen; use privilege, put `kfd-watch run` \
                 innermost, or pass --no-children",
            )
        } else {
            None
        }
    }
}
