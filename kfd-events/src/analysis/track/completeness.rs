//! Decides what an input shows completely: which processes, kinds, GPUs and stretch of time.
//! Limits, clean verdicts, regions, `top` and the coverage of metrics all ask here.

use std::fmt;

use super::blind_spot::{BlindSpot, DEVICE_KINDS};
use super::earlier_stalls::EarlierStalls;
use super::gap::StreamGap;
use super::window::Window;
use crate::event::cause::StackGap;
use crate::event::coverage::Processes;
use crate::event::detail::Detail;
use crate::event::gap::{Gap, GapSubject};
use crate::event::gpu::PciAddress;
use crate::event::item::Item;
use crate::event::kind::{EventKind, EventMask};
use crate::event::log::LogEntry;
use crate::event::note::{Fact, Note};
use crate::event::segment::Unrecorded;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, SECOND_NS};
use crate::recording::header::{Format, Header};

/// Each list that a stream can add to holds this many.
const MAX_LISTED: usize = 256;

/// A descendant of the command whose events could not be seen.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Unfollowed {
    /// Its pid, as the watcher numbered it.
    pub pid: Pid,
    /// Its name.
    pub name: Text,
}

/// How much of one kind an input holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum KindCoverage {
    /// Every event that there was.
    Complete,
    /// Some are missing, or may be.
    Lossy,
    /// It was not subscribed to, or this host does not send it.
    NotCollected,
    /// The input or the host gives no way to tell.
    #[default]
    Unknown,
}

/// Why an input's count of some kinds may be too low.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IncompleteReason {
    Blind(BlindSpot),
    Kind(EventKind, KindCoverage),
}

impl fmt::Display for IncompleteReason {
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
pub struct Completeness {
    pub(crate) header: Header,
    pub(crate) kinds_seen: EventMask,
    /// The pids that the stream is about, and that no item has named yet.
    pub(super) unseen_pids: Vec<Pid>,
    /// Whether the stream is about a workload, of which no item has named a process yet.
    pub(super) lacks_its_workload: bool,
    /// The same for the GPUs of a log.
    unseen_devices: Vec<PciAddress>,
    has_driver_line: bool,
    pub(super) is_window_empty: bool,
    lossy: EventMask,
    /// Kinds that were subscribed to only later.
    added: EventMask,
    removed_gpus: Vec<GpuId>,
    reported: Vec<BlindSpot>,
    pub earlier_stalls: EarlierStalls,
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
    pub(crate) exit_status: Option<u8>,
    /// Whether there was too much to follow, which leaves stall time without an upper bound.
    pub(crate) forgot_stalls: bool,
    /// Why stalls come without stacks, although those were asked for.
    pub stack_gap: Option<StackGap>,
}

impl Completeness {
    pub(super) fn new(header: &Header) -> Self {
        Self {
            header: header.clone(),
            unseen_pids: header.pids.clone(),
            lacks_its_workload: header.workload.is_some(),
            earlier_stalls: EarlierStalls::new(header),
            unseen_devices: header.devices.clone(),
            ..Self::default()
        }
    }

    /// The kinds of which a process's silence means that it had none, unless a loss says otherwise.
    pub fn subscribed_kinds(&self) -> EventMask {
        let coverage = &self.header.coverage;
        let says_what_it_sees =
            self.header.format == Format::Recording && coverage.processes != Processes::Unknown;
        if says_what_it_sees { coverage.events } else { EventMask::empty() }
    }

    /// The kinds for which silence from this GPU now means that nothing happened on it, in any
    /// process, unless a loss item says otherwise.
    pub fn complete_kinds(&self, gpu: GpuId) -> EventMask {
        let coverage = &self.header.coverage;
        match coverage.processes {
            _ if self.removed_gpus.contains(&gpu) => EventMask::empty(),
            Processes::All => self.reliable_events(gpu),
            _ => self.reliable_events(gpu) & DEVICE_KINDS,
        }
    }

    /// The driver's version leaves open whether it sends process events. Seeing one settles that.
    fn reliable_events(&self, gpu: GpuId) -> EventMask {
        self.header.coverage.reliable_events(gpu) | (self.kinds_seen & EventMask::PROCESS)
    }

    pub(super) fn mark_seen(&mut self, item: &Item) {
        let pid = match item {
            Item::Event(event) => event.pid,
            Item::Note(note) => note.fact.pid(),
            _ => None,
        };
        self.unseen_pids.retain(|&unseen| Some(unseen) != pid);
        self.lacks_its_workload &=
            !matches!(item, Item::Note(Note { fact: Fact::ProcessIdentity(_), .. }));
    }

    pub(super) fn on_entry(&mut self, entry: &LogEntry) {
        if entry.is_from_driver() {
            self.has_driver_line = true;
            self.unseen_devices.retain(|&unseen| Some(unseen) != entry.pci);
        }
    }

    /// Takes any item but an event of a known kind. Returns the gap that it leaves in the window.
    pub(super) fn on_item(
        &mut self,
        item: &Item,
        time: BootTime,
        gap: Option<StreamGap>,
        window: Window,
    ) -> Option<StreamGap> {
        let since = gap.map_or(time, |gap| gap.since.unwrap_or(BootTime::BOOT));
        if let Item::Note(note) = item {
            self.earlier_stalls.on_note(note, self.header.watcher, window);
            match &note.fact {
                Fact::Unrecorded(stretch) => {
                    let is_inside = window.since < stretch.until && stretch.since <= window.until;
                    if is_inside && self.unrecorded.len() < MAX_LISTED {
                        self.unrecorded.push(**stretch);
                    }
                    let (since, until) =
                        (stretch.since.max(window.since), stretch.until.min(window.until));
                    let gap = gap.filter(|_| is_inside)?;
                    return Some(StreamGap { since: Some(since), until, ..gap });
                }
                Fact::WallClockOffset(_) => {
                    self.outlasts_window = self.header.segment.is_some() && window.until < time;
                }
                Fact::GpuAdded(_) | Fact::GpuRemoved(_) if self.is_repeated(note) => {}
                Fact::UnknownWorkload
                    if time > window.until || time.plus(SECOND_NS) < window.since => {}
                fact => self.on_fact(fact),
            }
        } else if window.since <= time && since <= window.until {
            self.count(item);
        }
        let mut gap = gap.filter(|_| since <= window.until)?;
        if time < window.since && !matches!(item, Item::Note(_)) {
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

    fn on_fact(&mut self, fact: &Fact) {
        let spot = match *fact {
            Fact::UnseenChildren => BlindSpot::UnseenChildren,
            Fact::DescendantsRemain => BlindSpot::DescendantsRemain,
            Fact::ChildrenLeftOut => BlindSpot::ChildrenLeftOut,
            Fact::LinesMissing => BlindSpot::LinesMissing,
            Fact::NoGpuUse => BlindSpot::NoGpuUse,
            Fact::UnknownWorkload => BlindSpot::UnknownWorkload,
            Fact::Unfollowed(pid, ref name) => {
                if self.unfollowed.len() < MAX_LISTED {
                    self.unfollowed.push(Unfollowed { pid, name: name.clone() });
                }
                BlindSpot::UnseenChildren
            }
            Fact::Subscribed(events) => return self.added |= events - self.header.coverage.events,
            Fact::GpuAdded(_) => return self.gpus_added += 1,
            Fact::End => return self.ended = true,
            Fact::CommandExit(status) => return self.exit_status = Some(status),
            Fact::StacksMissing(gap) => return self.stack_gap = Some(gap),
            Fact::GpuRemoved(gpu) => {
                let is_watched = self.header.coverage.gpus.iter().any(|watched| watched.id == gpu);
                if is_watched && !self.removed_gpus.contains(&gpu) {
                    self.removed_gpus.push(gpu);
                }
                return self.gpus_removed += 1;
            }
            _ => return,
        };
        if !self.reported.contains(&spot) {
            self.reported.push(spot);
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
            Format::JobOutput if mask == EventMask::VM_FAULT => return KindCoverage::Unknown,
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
        // A job cannot use a GPU that is hidden from it, but the jobs that a watcher sees can.
        let watches_others =
            self.header.coverage.processes == Processes::All || self.header.is_picked();
        self.gpus_added > 0
            || self.has_gap(GapSubject::Gpu)
            || (watches_others && self.has_gap(GapSubject::ForbiddenGpu))
    }

    pub(crate) fn removed_devices(&self) -> impl Iterator<Item = PciAddress> {
        self.removed_gpus.iter().filter_map(|&gpu| self.header.device_of(Some(gpu)))
    }

    /// Everything that the input was meant to show and does not, the gravest first.
    pub(crate) fn blind_spots(&self) -> Vec<BlindSpot> {
        use BlindSpot::{Unrecorded, *};
        let is_recording = self.header.format == Format::Recording;
        let queues = |coverage| {
            is_recording && EventMask::QUEUES.kinds().any(|kind| self.kind(kind) == coverage)
        };
        let reported = |spot| (spot, self.reported.contains(&spot));
        let spots = [
            (Unrecorded, !self.unrecorded.is_empty()),
            (EmptyWindow, self.is_window_empty && self.unrecorded.is_empty()),
            (ProcessNotSeen, !self.unseen_pids.is_empty()),
            (WorkloadNotSeen, self.lacks_its_workload),
            (GpuNotSeen, !self.unseen_devices.is_empty()),
            // A host's own log is known to have the driver, even if its lines have long been overwritten.
            (
                NoDriverLine,
                self.header.format == Format::KernelLog
                    && !self.has_driver_line
                    && self.malformed == 0
                    && self.header.coverage.gpus.is_empty(),
            ),
            (CutShort, self.header.format.is_log() && !self.ended),
            (NotARecording, !is_recording || self.header.coverage.processes == Processes::Unknown),
            reported(LinesMissing),
            (Unfinished, is_recording && !self.ended && !self.outlasts_window),
            (OtherProcesses, self.has_gap(GapSubject::OtherProcesses)),
            reported(NoGpuUse),
            reported(UnknownWorkload),
            reported(UnseenChildren),
            reported(DescendantsRemain),
            reported(ChildrenLeftOut),
            (UnwatchedGpu, self.misses_a_gpu()),
            (EvictionsNotCollected, queues(KindCoverage::NotCollected)),
            (EvictionsLost, queues(KindCoverage::Lossy)),
            (EarlierStall, self.earlier_stalls.all_in_doubt().next().is_some()),
        ];
        spots.into_iter().filter_map(|(spot, applies)| applies.then_some(spot)).collect()
    }

    fn first_reason(
        &self,
        events: EventMask,
        excused: &[BlindSpot],
        coverage: impl Fn(EventKind) -> KindCoverage,
    ) -> Option<IncompleteReason> {
        let counts = |spot: &BlindSpot| spot.hides().intersects(events) && !excused.contains(spot);
        self.blind_spots().into_iter().find(counts).map(IncompleteReason::Blind).or_else(|| {
            let mut kinds = events.kinds().map(|kind| (kind, coverage(kind)));
            let (kind, coverage) = kinds.find(|kind| kind.1 != KindCoverage::Complete)?;
            Some(IncompleteReason::Kind(kind, coverage))
        })
    }

    /// Why the input's counts of these kinds may be too low, if they may.
    pub(crate) fn why_incomplete(&self, events: EventMask) -> Option<IncompleteReason> {
        self.first_reason(events, &[], |kind| self.kind(kind))
    }

    /// Why stall time has no upper bound, if it has none. Loss is no reason: it is part of the
    /// possible figure.
    pub(crate) fn why_stalls_are_unbounded(&self) -> Option<IncompleteReason> {
        self.first_reason(EventMask::QUEUES, &[], |kind| self.kind_but_for_loss(kind))
    }

    /// Whether the stall time of a process whose events were seen has an upper bound.
    pub(crate) fn bounds_seen_processes(&self) -> bool {
        use BlindSpot::{
            DescendantsRemain, EarlierStall, ProcessNotSeen, UnknownWorkload, UnseenChildren,
        };
        let excused =
            [ProcessNotSeen, UnseenChildren, DescendantsRemain, EarlierStall, UnknownWorkload];
        self.first_reason(EventMask::QUEUES, &excused, |kind| self.kind_but_for_loss(kind))
            .is_none()
    }

    /// Why even a region that no gap touches has not seen all of these kinds. A live stream has no end yet.
    pub(crate) fn why_regions_are_incomplete(
        &self,
        events: EventMask,
        is_live: bool,
    ) -> Option<IncompleteReason> {
        let coverage = &self.header.coverage;
        // Where no GPU can migrate, there are no migrations to miss.
        let cannot_occur = (coverage.events - coverage.possible_events()) & EventMask::MEMORY;
        let excused: &[BlindSpot] = if is_live { &[BlindSpot::Unfinished] } else { &[] };
        self.first_reason(events - cannot_occur, excused, |kind| self.kind_but_for_loss(kind))
    }

    /// Whether an eviction with no restore can be taken to be still open.
    pub(super) fn would_show_restores(header: &Header) -> bool {
        header.format == Format::Recording && header.coverage.events.contains(EventMask::QUEUES)
    }

    /// Whether a gap can hide the stall of a process that no line names.
    pub(crate) fn has_unlisted_processes(&self) -> bool {
        self.header.pids.is_empty() && self.header.coverage.processes != Processes::Own
    }

    /// Whether the stream is about a command or the recording process, and not about the host.
    pub(crate) fn is_about_a_job(header: &Header) -> bool {
        let lacks_privilege = |gap: &Gap| gap.subject == GapSubject::OtherProcesses;
        match header.coverage.processes {
            Processes::Command => true,
            Processes::Own => !header.coverage.gaps.iter().any(lacks_privilege),
            _ => false,
        }
    }

    /// Whether an event of an unknown process may be a stranger's.
    pub(crate) fn may_show_strangers(header: &Header) -> bool {
        matches!(header.coverage.processes, Processes::Command | Processes::Own)
    }
}
