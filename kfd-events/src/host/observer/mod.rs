//! Adds what the host knows to a live stream.

mod page_counters;
mod readings;

use std::fmt;

use page_counters::PageCounterReader;
pub(crate) use readings::wall_clock_offset;

use super::attribution::{Attribution, Numbering, Owner};
use super::family::{Audience, Subject};
use super::givers::Arrivals;
use super::known::{Known, Standing};
use super::probe::{Presence, Probe};
use super::roster::{Notes, Roster};
use super::sampler::{Recovery, Sampler};
use super::sharing::Sharing;
use crate::event::codes::EvictionTrigger;
use crate::event::coverage::{Coverage, GapSubject, Processes};
use crate::event::detail::{Detail, Event};
use crate::event::gpu::Gpu;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid};

/// A line's number and GPU, and the giver of the descriptor that it was read from.
type Source = (Option<Pid>, Option<GpuId>, Option<Pid>);

/// Ties a live stream's events to their processes, and adds [`Note`]s: who those are and when they
/// exit, the wall clock, the host's memory counters, and the driver's counters for processes whose
/// events cannot be seen.
///
/// A [`Session`](crate::Session) runs one for you. Every look-up happens here, on the consumer's
/// side, so a recording of its output replays without any.
pub struct Observer {
    attribution: Attribution,
    sharing: Sharing,
    recovery: Recovery,
    gpus: Vec<Gpu>,
    /// Where the last line came from, its owner, and up to which stamp that holds.
    latest: Option<(Source, Option<Pid>, BootTime)>,
    events_flow: bool,
    has_begun: bool,
    /// Whether other processes' events were asked for and refused.
    is_shut_out: bool,
    is_idle_onlooker: bool,
    has_told_settings: bool,
    /// The wall clock's offset, as it was last told.
    offset: i64,
    /// A process that only watches. Nobody waits for it to be restored.
    pub(crate) watcher: Option<Pid>,
    /// The last readings of an idle host, kept as the baseline for when events begin.
    baseline: Option<Note>,
    sampled: Option<Box<dyn FnMut(Pid) -> bool + Send>>,
    sampler: Sampler,
    /// `None` until the stream begins, and for one without migrations.
    page_counters: Option<PageCounterReader>,
    can_migrate: bool,
    wants_evidence: bool,
}

impl Observer {
    /// `subject` is the process that the kernel's own filter limits the stream to, if any.
    pub(crate) fn new(
        probe: Box<dyn Probe>,
        coverage: &Coverage,
        subject: Option<Subject>,
        arrivals: Arrivals,
    ) -> Self {
        let audience = match subject.filter(|_| !coverage.simulated) {
            Some(subject) if probe.has_host_pids() => {
                Audience::One(Subject { host_pid: Some(subject.pid), ..subject })
            }
            Some(subject) => Audience::One(subject),
            None => Audience::Pids(Vec::new()),
        };
        let this = probe.has_host_pids().then(Pid::this);
        let mut observer = Self {
            attribution: Attribution::new(
                Roster::new(probe, audience),
                Numbering::expected(coverage),
            ),
            sharing: Sharing::default(),
            recovery: Recovery::default(),
            gpus: coverage.gpus.clone(),
            latest: None,
            events_flow: false,
            has_begun: false,
            is_shut_out: false,
            is_idle_onlooker: false,
            has_told_settings: false,
            offset: wall_clock_offset(),
            watcher: None,
            baseline: None,
            sampled: None,
            sampler: Sampler::default(),
            page_counters: None,
            can_migrate: !coverage.simulated
                && coverage.possible_events().contains(EventMask::MIGRATE_END),
            wants_evidence: true,
        };
        observer.attribution.roster.givers.arrivals = arrivals;
        let is_shut_out = coverage.gaps.iter().any(|gap| gap.subject == GapSubject::OtherProcesses);
        if coverage.processes == Processes::Own && is_shut_out {
            observer.is_shut_out = true;
            observer.sample_counters(move |pid| Some(pid) != this);
        }
        observer
    }

    /// Samples the driver's counters of the processes that `wanted` accepts. Without this call,
    /// they are those that were asked for with [`Scope::AllProcesses`](crate::Scope) and refused.
    pub fn sample_counters(&mut self, wanted: impl FnMut(Pid) -> bool + Send + 'static) {
        self.sampled = Some(Box::new(wanted));
    }

    /// Takes no [`Evidence`](crate::Evidence). Reading a process's mappings briefly locks them, which is not worth it
    /// where no report will follow.
    pub fn skip_evidence(&mut self) {
        self.wants_evidence = false;
    }

    pub(super) fn roster(&self) -> &Roster {
        &self.attribution.roster
    }

    /// Whether the stream is about the process with this pid on the host.
    pub(crate) fn is_about(&self, pid: Pid) -> bool {
        let roster = &self.attribution.roster;
        roster.audience.includes(pid)
            || roster.known.get(&pid).is_some_and(|known| known.is_watched)
    }

    /// The other processes in the driver's list that can be looked up, and whose evictions would
    /// show. One that a container confines to an unwatched GPU is left out.
    pub(crate) fn gpu_processes(&self) -> Vec<(Identity, Text)> {
        let probe = &self.attribution.roster.probe;
        let is_in_view = |pid: &Pid| {
            let is_watched = |id: &GpuId| self.gpus.iter().any(|gpu| gpu.id == *id);
            probe.has_host_pids()
                && *pid != Pid::this()
                && probe.gpus_of(*pid).iter().any(is_watched)
        };
        let describe = |pid: Pid| match probe.presence(pid) {
            Presence::Running { name, is_exiting: false, .. } => Some((probe.identity(pid)?, name)),
            _ => None,
        };
        probe
            .entries()
            .iter()
            .map(|entry| entry.pid)
            .filter(is_in_view)
            .filter_map(describe)
            .collect()
    }

    /// Narrows a stream of every process. It has to be called before the first item.
    pub(crate) fn limit_to(&mut self, audience: Audience) {
        if matches!(self.attribution.roster.audience, Audience::Pids(_)) {
            self.attribution.roster.audience = audience;
        }
    }

    /// Passes `item` to `sink`, after any notes that it needs. An event that turns out to be of a
    /// process that the stream is not about is left out.
    #[inline]
    pub fn observe(&mut self, mut item: Item, mut sink: impl FnMut(Item)) {
        let mut giver = None;
        if let Item::Event(event) = &mut item {
            giver = event.take_giver();
            if !std::mem::replace(&mut self.events_flow, true) {
                let time = event.time.unwrap_or_else(BootTime::now);
                self.tell_offset(time, false, &mut |note| sink(Item::Note(note)));
            }
            let is_queue_line =
                matches!(event.detail, Detail::QueueEviction { .. } | Detail::QueueRestore { .. });
            if let Some((source, owner, until)) = self.latest
                && source == (event.pid, event.gpu, giver)
                && event.time <= Some(until)
                && !is_queue_line
            {
                event.set_owner(owner);
                return self.pass_on(item, &mut sink);
            }
        }
        if self.look_into(&mut item, giver, &mut |note| sink(Item::Note(note))) {
            self.pass_on(item, &mut sink);
        }
    }

    fn pass_on(&mut self, item: Item, sink: &mut impl FnMut(Item)) {
        if let Some(counters) = &mut self.page_counters {
            match &item {
                Item::Event(Event {
                    detail: Detail::MigrateEnd { .. },
                    time: Some(end),
                    pid: Some(pid),
                    gpu: Some(gpu),
                    ..
                }) => {
                    let notes: Notes = &mut |note| sink(Item::Note(note));
                    counters.on_migration((*pid, *gpu), *end, &self.attribution.roster, notes);
                }
                Item::Loss(loss) if loss.events.contains(EventMask::MIGRATE_END) => {
                    counters.on_loss(loss.gpu, loss.until);
                }
                _ => {}
            }
        }
        sink(item);
    }

    /// When [`read_page_counters`](Self::read_page_counters) should not wait for a tick.
    pub(crate) fn page_counters_due(&self) -> Option<BootTime> {
        self.page_counters.as_ref()?.due
    }

    /// The notes have to enter the stream after every event that was raised before this call.
    pub(crate) fn read_page_counters(&mut self) -> Vec<Note> {
        let roster = &self.attribution.roster;
        self.page_counters.as_mut().map(|counters| counters.read(roster)).unwrap_or_default()
    }

    /// Returns whether to pass the item on.
    #[inline(never)]
    fn look_into(&mut self, item: &mut Item, giver: Option<Pid>, notes: Notes) -> bool {
        self.begin(notes);
        let roster = &mut self.attribution.roster;
        if roster.take_givers(notes) {
            self.latest = None;
        }
        match (item, &roster.audience) {
            (Item::Event(event), _) => return self.attribute(event, giver, notes),
            (Item::Loss(loss), _) if loss.events.intersects(EventMask::QUEUES) => {
                // A report gives up the open evictions here, since their restores may be lost.
                roster.known.values_mut().for_each(|known| known.activity.forget_evictions());
                let is_listed = |known: &Known| {
                    known.is_watched && matches!(known.standing, Standing::Listed(_))
                };
                self.recovery.doubt(
                    roster.known.iter().filter(|(_, known)| is_listed(known)).map(|(pid, _)| *pid),
                );
            }
            // The caller knows the subject by another pid than the stream may.
            (Item::Note(Note { time, fact: Fact::ProcessExit(pid) }), &Audience::One(subject))
                if subject.pid == *pid =>
            {
                subject.host_pid.into_iter().for_each(|pid| roster.exited(pid, *time, notes));
                return false;
            }
            (Item::Note(Note { time, fact: Fact::ProcessExit(pid) }), _) => {
                self.latest = None;
                return !roster.giver_exited(*pid, *time, notes);
            }
            _ => {}
        }
        true
    }

    /// Tells of the processes that were asked for by pid, so that their silence can mean something.
    fn begin(&mut self, notes: Notes) {
        if std::mem::replace(&mut self.has_begun, true) {
            return;
        }
        let roster = &mut self.attribution.roster;
        self.page_counters = self.can_migrate.then(|| PageCounterReader::new(roster, &self.gpus));
        roster.read_list(notes);
        roster.take_givers(notes);
        if roster.awaits_subject() {
            return;
        }
        let expected = match &roster.audience {
            Audience::Pids(pids) => {
                pids.iter().copied().filter(|pid| roster.known.contains_key(pid)).collect()
            }
            Audience::One(subject) => Vec::from_iter(subject.host_pid),
            Audience::Family(_) => Vec::new(),
        };
        for pid in expected {
            let last_seen = roster.at(pid, BootTime::now()).last_seen;
            // This makes the pid known to the stream even where nothing else can be told of it.
            roster.announce(pid, notes);
            if roster
                .known
                .get(&pid)
                .is_some_and(|known| known.name.is_none() && known.exited.is_none())
            {
                notes(Note { time: last_seen, fact: Fact::ProcessIdentity(Identity::new(pid)) });
            }
        }
    }

    fn attribute(&mut self, event: &mut Event, giver: Option<Pid>, notes: Notes) -> bool {
        let time = event.time.unwrap_or_else(BootTime::now);
        let listed_at = self.attribution.roster.listed_at;
        let (number, mut holds_until) = (event.pid, BootTime::BOOT);
        let owner = match (number, event.task()) {
            _ if let Some(giver) = giver => {
                let owner;
                (owner, holds_until) = self.attribution.of_giver(giver, event, time, notes);
                Some(owner)
            }
            (Some(number), None) => {
                let owner;
                (owner, holds_until) = self.attribution.of_number(number, event, time, notes);
                Some(owner)
            }
            (None, Some((thread, _))) => self.attribution.of_thread(thread, event, time, notes),
            _ => None,
        };
        let roster = &mut self.attribution.roster;
        if roster.listed_at != listed_at {
            self.latest = None;
            self.sharing.review(false, roster, notes);
        }
        let owner = match (owner, number) {
            (Some(Owner::Stranger), _) => return false,
            (Some(Owner::Process(pid)), _) => {
                roster.announce(pid, notes);
                // A reset or a suspend evicts every process that has opened the device.
                let evicts_all =
                    event.detail == Detail::QueueEviction { trigger: EvictionTrigger::Suspend };
                if Some(pid) != self.watcher
                    && !(evicts_all && roster.tell_if_no_queues(pid, time, notes))
                {
                    roster.note_line(pid, &event.detail, time);
                }
                Some(pid)
            }
            (Some(Owner::OneOf { candidates, has_unknown }), Some(number)) => {
                candidates.iter().for_each(|&pid| roster.announce(pid, notes));
                candidates.iter().for_each(|&pid| roster.note_line(pid, &event.detail, time));
                let is_queue_line =
                    event.kind().is_some_and(|kind| EventMask::QUEUES.contains(kind.mask()));
                self.sharing.note_line(
                    number,
                    (&candidates, has_unknown),
                    (time, is_queue_line),
                    roster,
                    notes,
                );
                None
            }
            _ => return true,
        };
        event.set_owner(owner);
        self.latest = number.map(|_| ((number, event.gpu, giver), owner, holds_until));
        true
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer")
            .field("probe", &self.attribution.roster.probe)
            .finish_non_exhaustive()
    }
}
