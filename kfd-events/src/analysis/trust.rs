//! The one judge of what an input can vouch for: which processes, kinds, GPUs and stretch of time.
//! Limits, clean verdicts, regions and the coverage of metrics all ask it.

use std::fmt;

pub use super::blind_spot::BlindSpot;
use super::blind_spot::DEVICE_KINDS;
use super::gap::StreamGap;
use crate::analysis::report::figures::{KindCoverage, Unfollowed};
use crate::event::coverage::{Gap, GapSubject, Processes};
use crate::event::detail::Detail;
use crate::event::header::{Format, Header};
use crate::event::item::Item;
use crate::event::kind::{EventKind, EventMask};
use crate::event::note::{Fact, Note};
use crate::event::segment::Unrecorded;
use crate::event::units::{BootTime, GpuId, Pid};

/// Each list that a stream can add to holds this many.
const MAX_LISTED: usize = 256;

/// Why an input cannot vouch for some kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Objection {
    Blind(BlindSpot),
    Kind(EventKind, KindCoverage),
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blind(spot) => spot.fmt(f),
            Self::Kind(kind, KindCoverage::Lossy) => write!(f, "{kind} events may have been lost"),
            Self::Kind(kind, KindCoverage::NotCollected) => {
                write!(f, "{kind} events were not collected")
            }
            Self::Kind(kind, _) => write!(f, "{kind} events may not arrive from every GPU"),
        }
    }
}

/// Knows when a stream's silence means that nothing happened.
#[derive(Debug, Clone, PartialEq, Default)]
pub struct Trust {
    pub(crate) header: Header,
    pub(super) kinds_seen: EventMask,
    /// The pids that the stream is about, and that no item has named yet.
    pub(super) unseen_pids: Vec<Pid>,
    pub(super) is_window_empty: bool,
    lossy: EventMask,
    /// Kinds that were subscribed to only later.
    added: EventMask,
    removed_gpus: Vec<GpuId>,
    told: Vec<BlindSpot>,
    pub(crate) unfollowed: Vec<Unfollowed>,
    /// The stretches inside the window that a flight recorder has no record of.
    pub(crate) unrecorded: Vec<Unrecorded>,
    /// Whether a flight recorder went on past the window, so that it needs no end.
    outlasts_window: bool,
    /// Each segment repeats the notes of added and removed GPUs.
    hotplugs: Vec<Note>,
    pub(crate) loss_items: u64,
    /// As far as anyone counted them.
    pub(crate) lost_events: u64,
    pub(crate) malformed: u64,
    pub(crate) unknown: u64,
    pub(crate) gpus_added: u64,
    pub(crate) gpus_removed: u64,
    pub(crate) ended: bool,
}

impl Trust {
    /// The judge of the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self { header: header.clone(), unseen_pids: header.pids.clone(), ..Self::default() }
    }

    /// Takes the next item.
    pub fn push(&mut self, item: &Item) {
        self.see_processes(item);
        match item {
            Item::Event(event) if let Some(kind) = event.kind() => self.kinds_seen |= kind.mask(),
            _ => _ = self.take(item, item.time().unwrap_or(BootTime::BOOT), WHOLE),
        }
    }

    /// The kinds for which silence from this GPU now means that nothing happened on it, in any
    /// process, unless a loss item says otherwise.
    pub fn vouches_for(&self, gpu: GpuId) -> EventMask {
        let coverage = &self.header.coverage;
        match coverage.processes {
            _ if self.removed_gpus.contains(&gpu) => EventMask::empty(),
            Processes::All => self.reliable_events(gpu),
            _ => self.reliable_events(gpu) & DEVICE_KINDS,
        }
    }

    /// One event of a kind that only the driver's version put in doubt removes the doubt.
    fn reliable_events(&self, gpu: GpuId) -> EventMask {
        self.header.coverage.reliable_events(gpu) | (self.kinds_seen & EventMask::PROCESS)
    }

    #[inline(never)]
    pub(super) fn see_processes(&mut self, item: &Item) {
        let pid = match item {
            Item::Event(event) => event.pid,
            Item::Note(note) => note.fact.pid(),
            _ => None,
        };
        self.unseen_pids.retain(|&unseen| Some(unseen) != pid);
    }

    /// Takes any item but an event of a known kind. Returns the gap that it leaves in the window.
    pub(super) fn take(
        &mut self,
        item: &Item,
        time: BootTime,
        window: Window,
    ) -> Option<StreamGap> {
        let gap = StreamGap::of(item);
        let since = gap.map_or(time, |gap| gap.since.unwrap_or(BootTime::BOOT));
        if let Item::Note(note) = item {
            match &note.fact {
                Fact::Unrecorded(stretch) => {
                    let is_inside = window.0 < stretch.until && stretch.since <= window.1;
                    if is_inside && self.unrecorded.len() < MAX_LISTED {
                        self.unrecorded.push(**stretch);
                    }
                    let (since, until) = (stretch.since.max(window.0), stretch.until.min(window.1));
                    let gap = gap.filter(|_| is_inside)?;
                    return Some(StreamGap { since: Some(since), until: Some(until), ..gap });
                }
                Fact::WallClockOffset(_) => {
                    self.outlasts_window = self.header.segment.is_some() && window.1 < time;
                }
                Fact::GpuAdded(_) | Fact::GpuRemoved(_) if self.is_repeated(note) => {}
                fact => self.take_fact(fact),
            }
        } else if window.0 <= time && since <= window.1 {
            self.count(item);
        }
        let mut gap = gap.filter(|_| since <= window.1)?;
        if time < window.0 && !matches!(item, Item::Note(_)) {
            // A stall that began in a gap before the window can run on into it.
            gap.events &= EventMask::QUEUES;
        }
        self.lossy |= gap.events;
        Some(gap)
    }

    fn is_repeated(&mut self, hotplug: &Note) -> bool {
        let is_repeated = self.hotplugs.contains(hotplug);
        if !is_repeated && self.header.segment.is_some() && self.hotplugs.len() < MAX_LISTED {
            self.hotplugs.push(hotplug.clone());
        }
        is_repeated
    }

    fn count(&mut self, item: &Item) {
        let lost = match item {
            Item::Loss(loss) => loss.count.unwrap_or(0),
            Item::Event(event) => match event.detail {
                Detail::Dropped { count: 0 } => return,
                Detail::Dropped { count } => count,
                _ => return self.unknown += 1,
            },
            Item::Malformed(_) => return self.malformed += 1,
            _ => return,
        };
        self.loss_items += 1;
        self.lost_events = self.lost_events.saturating_add(lost);
    }

    fn take_fact(&mut self, fact: &Fact) {
        let spot = match *fact {
            Fact::UnseenChildren => BlindSpot::UnseenChildren,
            Fact::DescendantsRemain => BlindSpot::DescendantsRemain,
            Fact::ChildrenLeftOut => BlindSpot::ChildrenLeftOut,
            Fact::LinesMissing => BlindSpot::LinesMissing,
            Fact::NoGpuUse => BlindSpot::NoGpuUse,
            Fact::Unfollowed(pid, ref name) => {
                if self.unfollowed.len() < MAX_LISTED {
                    self.unfollowed.push(Unfollowed { pid, name: name.clone() });
                }
                BlindSpot::UnseenChildren
            }
            Fact::Subscribed(events) => return self.added |= events - self.header.coverage.events,
            Fact::GpuAdded(_) => return self.gpus_added += 1,
            Fact::End => return self.ended = true,
            Fact::GpuRemoved(gpu) => {
                let is_watched = self.header.coverage.gpus.iter().any(|watched| watched.id == gpu);
                if is_watched && !self.removed_gpus.contains(&gpu) {
                    self.removed_gpus.push(gpu);
                }
                return self.gpus_removed += 1;
            }
            _ => return,
        };
        if !self.told.contains(&spot) {
            self.told.push(spot);
        }
    }

    /// How much of one kind the input holds.
    pub(crate) fn kind(&self, kind: EventKind) -> KindCoverage {
        match self.kind_while_recorded(kind) {
            KindCoverage::Complete if !self.unrecorded.is_empty() => KindCoverage::Unknown,
            coverage => coverage,
        }
    }

    fn kind_while_recorded(&self, kind: EventKind) -> KindCoverage {
        match self.kind_but_for_loss(kind) {
            KindCoverage::NotCollected if self.added.contains(kind.mask()) => KindCoverage::Lossy,
            KindCoverage::NotCollected => KindCoverage::NotCollected,
            _ if self.lossy.contains(kind.mask()) => KindCoverage::Lossy,
            coverage => coverage,
        }
    }

    fn kind_but_for_loss(&self, kind: EventKind) -> KindCoverage {
        let (mask, coverage) = (kind.mask(), &self.header.coverage);
        match self.header.format {
            Format::KernelLines | Format::AmdSmi => return KindCoverage::Unknown,
            Format::KernelLog if (DEVICE_KINDS | EventMask::VM_FAULT).contains(mask) => {
                return KindCoverage::Unknown;
            }
            Format::RuntimeLog if (EventMask::MEMORY | EventMask::QUEUES).contains(mask) => {
                return KindCoverage::Unknown;
            }
            _ => {}
        }
        let can_arrive = (self.kinds_seen | coverage.possible_events()).contains(mask);
        if !(coverage.events.contains(mask) && can_arrive) {
            return KindCoverage::NotCollected;
        }
        // A GPU without shared memory has no memory events to miss.
        let is_reliable = EventMask::MEMORY.contains(mask)
            || coverage.gpus.iter().all(|gpu| self.reliable_events(gpu.id).contains(mask));
        match is_reliable && !self.misses_a_gpu() {
            true => KindCoverage::Complete,
            false => KindCoverage::Unknown,
        }
    }

    fn has_gap(&self, subject: GapSubject) -> bool {
        self.header.coverage.gaps.iter().any(|gap| gap.subject == subject)
    }

    fn misses_a_gpu(&self) -> bool {
        self.gpus_added > 0 || self.has_gap(GapSubject::Gpu)
    }

    /// Everything that the input was meant to show and does not, the gravest first.
    pub(crate) fn blind_spots(&self) -> Vec<BlindSpot> {
        use BlindSpot::{Unrecorded, *};
        let is_recording = self.header.format == Format::Recording;
        let queues = |coverage| {
            is_recording && EventMask::QUEUES.kinds().any(|kind| self.kind(kind) == coverage)
        };
        let told = |spot| (spot, self.told.contains(&spot));
        let spots = [
            (Unrecorded, !self.unrecorded.is_empty()),
            (EmptyWindow, self.is_window_empty && self.unrecorded.is_empty()),
            (ProcessNotSeen, !self.unseen_pids.is_empty()),
            (NotARecording, !is_recording || self.header.coverage.processes == Processes::Unknown),
            told(LinesMissing),
            (Unfinished, is_recording && !self.ended && !self.outlasts_window),
            (OtherProcesses, self.has_gap(GapSubject::OtherProcesses)),
            told(NoGpuUse),
            told(UnseenChildren),
            told(DescendantsRemain),
            told(ChildrenLeftOut),
            (UnwatchedGpu, self.misses_a_gpu()),
            (EvictionsNotCollected, queues(KindCoverage::NotCollected)),
            (EvictionsLost, queues(KindCoverage::Lossy)),
        ];
        spots.into_iter().filter_map(|(spot, applies)| applies.then_some(spot)).collect()
    }

    fn objection_to(
        &self,
        events: EventMask,
        excused: &[BlindSpot],
        coverage: impl Fn(EventKind) -> KindCoverage,
    ) -> Option<Objection> {
        let counts = |spot: &BlindSpot| spot.hides().intersects(events) && !excused.contains(spot);
        self.blind_spots().into_iter().find(counts).map(Objection::Blind).or_else(|| {
            let mut kinds = events.kinds().map(|kind| (kind, coverage(kind)));
            let (kind, coverage) = kinds.find(|kind| kind.1 != KindCoverage::Complete)?;
            Some(Objection::Kind(kind, coverage))
        })
    }

    /// Why the input's counts of these kinds may be too low, if they may.
    pub(crate) fn objection(&self, events: EventMask) -> Option<Objection> {
        self.objection_to(events, &[], |kind| self.kind(kind))
    }

    /// Why stall time has no upper bound, if it has none. Loss is no reason: it is part of the
    /// possible figure.
    pub(crate) fn objection_to_stalls(&self) -> Option<Objection> {
        self.objection_to(EventMask::QUEUES, &[], |kind| self.kind_but_for_loss(kind))
    }

    /// Whether the stall time of a process whose events were seen has an upper bound.
    pub(crate) fn bounds_seen_processes(&self) -> bool {
        use BlindSpot::{DescendantsRemain, ProcessNotSeen, UnseenChildren};
        let excused = [ProcessNotSeen, UnseenChildren, DescendantsRemain];
        self.objection_to(EventMask::QUEUES, &excused, |kind| self.kind_but_for_loss(kind))
            .is_none()
    }

    /// Whether a region that no gap touches has seen all of these kinds. A live stream has no end yet.
    pub(super) fn covers_regions(&self, events: EventMask, is_live: bool) -> bool {
        let coverage = &self.header.coverage;
        // Where no GPU can migrate, there are no migrations to miss.
        let cannot_occur = (coverage.events - coverage.possible_events()) & EventMask::MEMORY;
        let excused: &[BlindSpot] = if is_live { &[BlindSpot::Unfinished] } else { &[] };
        self.objection_to(events - cannot_occur, excused, |kind| self.kind_but_for_loss(kind))
            .is_none()
    }

    /// Whether an eviction with no restore can be taken to be still open.
    pub(super) fn would_show_restores(header: &Header) -> bool {
        header.format == Format::Recording && header.coverage.events.contains(EventMask::QUEUES)
    }

    /// Whether a gap can hide the stall of a process that no line names.
    pub(super) fn has_unlisted_processes(&self) -> bool {
        self.header.pids.is_empty() && self.header.coverage.processes != Processes::Own
    }

    /// Whether the stream is about a command or the recording process, and not about the host.
    pub(super) fn is_about_a_job(header: &Header) -> bool {
        let is_shut_out = |gap: &Gap| gap.subject == GapSubject::OtherProcesses;
        match header.coverage.processes {
            Processes::Command => true,
            Processes::Own => !header.coverage.gaps.iter().any(is_shut_out),
            _ => false,
        }
    }

    /// Whether an event of an unknown process may be a stranger's.
    pub(crate) fn may_show_strangers(header: &Header) -> bool {
        matches!(header.coverage.processes, Processes::Command | Processes::Own)
    }
}

/// The first and last moment that count.
pub(super) type Window = (BootTime, BootTime);
pub(crate) const WHOLE: Window = (BootTime::BOOT, BootTime::MAX);
