//! Adds what the host knows to a live stream.

use std::fmt;
use std::time::Duration;

use super::adopted::PendingAdoptions;
use super::ambiguous_pids::AmbiguousPids;
use super::attribution::{Attribution, Numbering, Owner};
use super::host_process::{HostProcess, ListState, Notes};
use super::inspect::stream::ProgressNotes;
use super::page_counters::PageCounterReader;
use super::probe::{Presence, Probe};
use super::processes::HostProcesses;
use super::sampler::{Sampler, StoppedCounters};
use super::scope::WatchScope;
use crate::event::codes::EvictionTrigger;
use crate::event::coverage::{Coverage, Processes};
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::gap::GapSubject;
use crate::event::gpu::Gpu;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Evidence, Fact, Note};
use crate::event::process::{Identity, OUTLIVES_AN_EXIT_NS, TargetProcess};
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, SECOND_NS};
use crate::sys::clock::wall_clock_offset;

/// Reading a process's mappings takes a lock of its own, so it is done seldom and for few.
const INSPECTION_INTERVAL_NS: u64 = 5 * SECOND_NS;
const INSPECTIONS_A_TICK: usize = 8;
/// Smaller changes of the wall clock are the noise of measuring it.
const CLOCK_STEP_NS: u64 = 10_000_000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// A stopped process is looked at this many times in the age of its stall. If it is killed, the
/// time since the last look is only possible stall time.
const LOOKS_PER_AGE: u32 = 20;

/// A line's number and GPU, and the adopted owner of the descriptor that it was read from.
type Source = (Option<Pid>, Option<GpuId>, Option<Pid>);

/// Ties a live stream's events to their processes, and adds [`Note`]s: who those are and when they
/// exit, the wall clock, the host's memory counters, and the driver's counters for processes whose
/// events cannot be seen.
///
/// A [`Session`](crate::Session) runs one for you. Every look-up happens here, on the consumer's
/// side, so a recording of its output replays without any.
pub(crate) struct Observer {
    attribution: Attribution,
    ambiguous_pids: AmbiguousPids,
    stopped_counters: StoppedCounters,
    gpus: Vec<Gpu>,
    /// Where the last line came from, its owner, and up to which stamp that holds.
    latest: Option<(Source, Option<Pid>, BootTime)>,
    events_flow: bool,
    has_begun: bool,
    /// Whether other processes' events were asked for and refused.
    lacks_privilege: bool,
    sees_all_evictions: bool,
    counters_only_and_idle: bool,
    has_emitted_settings: bool,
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
    /// `None` unless the stream tells of the processes' queues.
    progress: Option<ProgressNotes>,
}

impl Observer {
    /// `target` is the process that the kernel's own filter limits the stream to, if any.
    pub(crate) fn new(
        probe: Box<dyn Probe>,
        coverage: &Coverage,
        target: Option<TargetProcess>,
        pending: PendingAdoptions,
    ) -> Self {
        let scope = match target.filter(|_| !coverage.simulated) {
            Some(target) if probe.has_host_pids() => {
                WatchScope::One(TargetProcess { host_pid: Some(target.pid), ..target })
            }
            Some(target) => WatchScope::One(target),
            None => WatchScope::Pids(Vec::new()),
        };
        let this = probe.has_host_pids().then(Pid::this);
        let mut observer = Self {
            attribution: Attribution::new(
                HostProcesses::new(probe, scope),
                Numbering::expected(coverage),
            ),
            ambiguous_pids: AmbiguousPids::default(),
            stopped_counters: StoppedCounters::default(),
            gpus: coverage.gpus.clone(),
            latest: None,
            events_flow: false,
            has_begun: false,
            lacks_privilege: false,
            sees_all_evictions: coverage.processes == Processes::All
                && coverage.events.contains(EventMask::QUEUES),
            counters_only_and_idle: false,
            has_emitted_settings: false,
            offset: wall_clock_offset(),
            watcher: None,
            baseline: None,
            sampled: None,
            sampler: Sampler::default(),
            page_counters: None,
            can_migrate: !coverage.simulated
                && coverage.possible_events().contains(EventMask::MIGRATE_END),
            wants_evidence: true,
            progress: None,
        };
        observer.attribution.processes.adopted.pending = pending;
        let lacks_privilege =
            coverage.gaps.iter().any(|gap| gap.subject == GapSubject::OtherProcesses);
        if coverage.processes == Processes::Own && lacks_privilege {
            observer.lacks_privilege = true;
            observer.sample_counters(move |pid| Some(pid) != this);
        }
        observer
    }

    /// Samples the driver's counters of the processes that `wanted` accepts. Without this call,
    /// they are those that were asked for with [`Scope::AllProcesses`](crate::Scope) and refused.
    pub(crate) fn sample_counters(&mut self, wanted: impl FnMut(Pid) -> bool + Send + 'static) {
        self.sampled = Some(Box::new(wanted));
    }

    /// Takes no [`Evidence`](crate::Evidence). Reading a process's mappings briefly locks them, which is not worth it
    /// where no report will follow.
    pub(crate) fn skip_evidence(&mut self) {
        self.wants_evidence = false;
    }

    /// Also looks at the watched processes' queues. Call it once the stream's scope is settled.
    pub(crate) fn inspect_queues(&mut self) {
        let joins_later = matches!(self.attribution.processes.scope, WatchScope::Pids(_));
        self.progress =
            Some(ProgressNotes::new(if joins_later { self.gpus.clone() } else { Vec::new() }));
    }

    /// Gives out the looks at queues that have been taken since the last call.
    pub(crate) fn take_progress(&mut self, notes: Notes) {
        self.progress.iter_mut().for_each(|progress| progress.take_answers(notes));
    }

    pub(crate) fn finish_progress(&mut self, notes: Notes) {
        self.progress.take().into_iter().for_each(|progress| progress.finish(notes));
    }

    /// Whether the stream is about the process with this pid on the host.
    pub(crate) fn is_about(&self, pid: Pid) -> bool {
        let processes = &self.attribution.processes;
        processes.scope.includes(pid)
            || processes.known.get(&pid).is_some_and(|known| known.is_watched)
    }

    /// The other processes in the driver's list that can be looked up, and whose evictions would
    /// show. One that a container confines to an unwatched GPU is left out.
    pub(crate) fn gpu_processes(&self) -> Vec<(Identity, Text)> {
        let probe = &self.attribution.processes.probe;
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
    pub(crate) fn limit_to(&mut self, scope: WatchScope) {
        if matches!(self.attribution.processes.scope, WatchScope::Pids(_)) {
            self.attribution.processes.scope = scope;
        }
    }

    /// Passes `item` to `sink`, after any notes that it needs. An event that turns out to be of a
    /// process that the stream is not about is left out.
    pub(crate) fn observe(&mut self, mut item: Item, mut sink: impl FnMut(Item)) {
        let mut adoptee = None;
        if let Item::Event(event) = &mut item {
            adoptee = event.take_adoptee();
            if !std::mem::replace(&mut self.events_flow, true) {
                let time = event.time.unwrap_or_else(BootTime::now);
                self.emit_offset(time, false, &mut |note| sink(Item::Note(note)));
            }
            let is_queue_line =
                matches!(event.detail, Detail::QueueEviction { .. } | Detail::QueueRestore { .. });
            if let Some((source, owner, until)) = self.latest
                && source == (event.pid, event.gpu, adoptee)
                && event.time <= Some(until)
                && !is_queue_line
            {
                event.set_owner(owner);
                return self.pass_on(item, &mut sink);
            }
        }
        if self.look_into(&mut item, adoptee, &mut |note| sink(Item::Note(note))) {
            self.look_after_incident(&item, &mut |note| sink(Item::Note(note)));
            self.pass_on(item, &mut sink);
        }
    }

    /// The runtime aborts a job within moments of a VM fault or a reset, so its queues are read at once.
    fn look_after_incident(&mut self, item: &Item, notes: Notes) {
        let (Some(progress), Item::Event(event @ Event { time: Some(time), .. })) =
            (&mut self.progress, item)
        else {
            return;
        };
        if matches!(
            (&event.detail, event.pid),
            (Detail::VmFault { .. }, Some(_)) | (Detail::GpuPreReset { .. }, _)
        ) {
            progress.on_incident(
                event.pid,
                (*time, event.gpu),
                &mut self.attribution.processes,
                notes,
            );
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
                    counters.on_migration((*pid, *gpu), *end, &self.attribution.processes, notes);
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
        let processes = &self.attribution.processes;
        self.page_counters.as_mut().map(|counters| counters.read(processes)).unwrap_or_default()
    }

    /// Returns whether to pass the item on.
    fn look_into(&mut self, item: &mut Item, adoptee: Option<Pid>, notes: Notes) -> bool {
        self.begin(notes);
        let processes = &mut self.attribution.processes;
        if processes.add_pending_adoptions(notes) {
            self.latest = None;
        }
        match (item, &processes.scope) {
            (Item::Event(event), _) => return self.attribute(event, adoptee, notes),
            (Item::Loss(loss), _) if loss.events.intersects(EventMask::QUEUES) => {
                // A report gives up the open evictions here, since their restores may be lost.
                processes.known.values_mut().for_each(|known| known.activity.forget_evictions());
                let is_listed = |known: &HostProcess| {
                    known.is_watched && matches!(known.list_state, ListState::Listed(_))
                };
                self.stopped_counters.watch(
                    processes
                        .known
                        .iter()
                        .filter(|(_, known)| is_listed(known))
                        .map(|(pid, _)| *pid),
                );
            }
            // The caller knows the target by another pid than the stream may.
            (Item::Note(Note { time, fact: Fact::ProcessExit(pid) }), &WatchScope::One(target))
                if target.pid == *pid =>
            {
                target.host_pid.into_iter().for_each(|pid| processes.exited(pid, *time, notes));
                return false;
            }
            (Item::Note(Note { time, fact: Fact::ProcessExit(pid) }), _) => {
                self.latest = None;
                return !processes.on_adoptee_exit(*pid, *time, notes);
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
        let processes = &mut self.attribution.processes;
        self.page_counters =
            self.can_migrate.then(|| PageCounterReader::new(processes, &self.gpus));
        processes.read_list(notes);
        processes.add_pending_adoptions(notes);
        if self.sees_all_evictions && matches!(processes.scope, WatchScope::Pids(_)) {
            self.stopped_counters.watch(processes.announce_earlier(&self.gpus, notes).into_iter());
        }
        if processes.awaits_target() {
            return;
        }
        let expected = match &processes.scope {
            WatchScope::Pids(pids) => {
                pids.iter().copied().filter(|pid| processes.known.contains_key(pid)).collect()
            }
            WatchScope::One(target) => Vec::from_iter(target.host_pid),
            WatchScope::Family(_) => Vec::new(),
        };
        for pid in expected {
            let last_seen = processes.at(pid, BootTime::now()).last_seen;
            // This makes the pid known to the stream even where nothing else can be told of it.
            processes.announce(pid, notes);
            if processes
                .known
                .get(&pid)
                .is_some_and(|known| known.name.is_none() && known.exited.is_none())
            {
                notes(Note { time: last_seen, fact: Fact::ProcessIdentity(Identity::new(pid)) });
            }
        }
    }

    fn attribute(&mut self, event: &mut Event, adoptee: Option<Pid>, notes: Notes) -> bool {
        let time = event.time.unwrap_or_else(BootTime::now);
        let listed_at = self.attribution.processes.listed_at;
        let (number, mut holds_until) = (event.pid, BootTime::BOOT);
        let owner = match (number, event.task()) {
            _ if let Some(adoptee) = adoptee => {
                let owner;
                (owner, holds_until) =
                    self.attribution.owner_of_adopted_line(adoptee, event, time, notes);
                Some(owner)
            }
            (Some(number), None) => {
                let owner;
                (owner, holds_until) = self.attribution.owner_of_number(number, event, time, notes);
                Some(owner)
            }
            (None, Some((thread, _))) => {
                self.attribution.owner_of_thread(thread, event, time, notes)
            }
            _ => None,
        };
        let processes = &mut self.attribution.processes;
        if processes.listed_at != listed_at {
            self.latest = None;
            self.ambiguous_pids.review(false, processes, notes);
        }
        let owner = match (owner, number) {
            (Some(Owner::Stranger), _) => return false,
            (Some(Owner::Process(pid)), _) => {
                processes.announce(pid, notes);
                // A reset or a suspend evicts every process that has opened the device.
                let evicts_all =
                    event.detail == Detail::QueueEviction { trigger: EvictionTrigger::Suspend };
                if Some(pid) != self.watcher
                    && !(evicts_all && processes.emit_if_no_queues(pid, time, notes))
                {
                    processes.on_line(pid, &event.detail, time);
                }
                Some(pid)
            }
            (Some(Owner::OneOf { candidates, has_unknown }), Some(number)) => {
                candidates.iter().for_each(|&pid| processes.announce(pid, notes));
                candidates.iter().for_each(|&pid| processes.on_line(pid, &event.detail, time));
                let is_queue_line =
                    event.kind().is_some_and(|kind| EventMask::QUEUES.contains(kind.mask()));
                self.ambiguous_pids.on_line(
                    number,
                    (&candidates, has_unknown),
                    (time, is_queue_line),
                    processes,
                    notes,
                );
                None
            }
            _ => return true,
        };
        event.set_owner(owner);
        self.latest = number.map(|_| ((number, event.gpu, adoptee), owner, holds_until));
        true
    }

    /// How long to wait, at the most, between two calls of [`look`](Self::look).
    pub(crate) fn longest_pause(&self) -> Option<Duration> {
        let now = BootTime::now();
        if self.ambiguous_pids.wants_a_look(now) || self.stopped_counters.lacks_baselines() {
            return Some(SHORTEST_PAUSE);
        }
        let processes = &self.attribution.processes;
        let for_stalls = processes
            .silent_stalls()
            .max()
            .map(|youngest| (now.duration_since(youngest) / LOOKS_PER_AGE).max(SHORTEST_PAUSE));
        let for_exits =
            processes.any_may_be_exiting().then_some(Duration::from_nanos(OUTLIVES_AN_EXIT_NS));
        for_stalls.into_iter().chain(for_exits).min()
    }

    /// Whether it only reads other processes' counters, and no event has come since they last stood still.
    pub(crate) fn counters_only_and_idle(&self) -> bool {
        self.counters_only_and_idle && !self.events_flow
    }

    /// Takes the readings that cannot wait for a tick. Every event up to now must have been observed.
    pub(crate) fn look(&mut self, notes: Notes) {
        self.review(|known| known.activity.needs_looks(), notes);
        self.emit_offset(BootTime::now(), self.has_silent_stall(), notes);
    }

    /// Tells the wall clock if it has been stepped, or in any case if `is_due`.
    pub(super) fn emit_offset(&mut self, time: BootTime, is_due: bool, notes: Notes) {
        let offset = wall_clock_offset();
        if is_due || offset.abs_diff(self.offset) >= CLOCK_STEP_NS {
            self.offset = offset;
            notes(Note { time, fact: Fact::WallClockOffset(offset) });
        }
    }

    fn has_silent_stall(&self) -> bool {
        self.attribution.processes.silent_stalls().next().is_some()
    }

    fn review(&mut self, is_picked: impl Fn(&HostProcess) -> bool, notes: Notes) {
        self.begin(notes);
        self.latest = None;
        let processes = &mut self.attribution.processes;
        processes.add_pending_adoptions(notes);
        processes.read_list(notes);
        processes.announce_listed_target(notes);
        processes.review(is_picked, notes);
        self.ambiguous_pids.review(true, processes, notes);
        self.stopped_counters.check(processes, notes);
    }

    /// Takes the periodic readings. Call it at the start, about once a second, and at the end.
    ///
    /// Returns whether anything is going on; while nothing is, a longer pause does no harm.
    pub(crate) fn tick(&mut self, mut sink: impl FnMut(Item)) -> bool {
        let notes: Notes = &mut |note| sink(Item::Note(note));
        let now = BootTime::now();
        self.begin(notes);
        let has_grown = self.sample(now, notes);
        self.review(|_| true, notes);
        self.attribution.processes.follow_moves(notes);
        self.attribution.processes.emit_new_queues(notes);
        if let Some(progress) = &mut self.progress {
            progress.tick(&mut self.attribution.processes, &self.gpus, notes);
        }
        if let Some(counters) = &mut self.page_counters {
            counters.forget_departed(&self.attribution.processes);
        }
        self.attribution.processes.forget(now);
        let has_events = std::mem::take(&mut self.events_flow) || has_grown;
        // These notes are also the clock of alerts, and show that the host was awake.
        let is_busy = has_events || self.has_silent_stall();
        self.emit_offset(now, is_busy, notes);
        if self.wants_evidence {
            self.inspect(now, notes);
            let readings = self.attribution.processes.probe.host_readings(&self.gpus);
            let host = Note { time: now, fact: Fact::Evidence(Evidence { pid: None, readings }) };
            // A run in which nothing happens still has settings to compare.
            match has_events || !std::mem::replace(&mut self.has_emitted_settings, true) {
                true => self.baseline.take().into_iter().chain([host]).for_each(notes),
                false => self.baseline = Some(host),
            }
        }
        self.counters_only_and_idle = self.lacks_privilege && !is_busy;
        is_busy
            || self.sampled.is_some()
            || self.progress.as_ref().is_some_and(ProgressNotes::is_busy)
    }

    /// Tells how the sampled processes' counters grew, and returns whether any is new or has grown.
    fn sample(&mut self, now: BootTime, notes: Notes) -> bool {
        let (Some(wanted), processes) = (&mut self.sampled, &mut self.attribution.processes) else {
            return false;
        };
        let is_asked = |pid: &Pid| {
            !matches!(processes.scope, WatchScope::Pids(_)) || processes.scope.includes(*pid)
        };
        let pids = processes.probe.entries().into_iter().map(|entry| entry.pid).filter(is_asked);
        let totals =
            pids.filter(|&pid| wanted(pid)).filter_map(|pid| Some((pid, processes.totals(pid)?)));
        let grown = self.sampler.sample(now, totals.collect());
        for &counters in &grown {
            let known = processes.at(counters.pid, now);
            known.is_watched = true;
            known.activity.was_evicted |= counters.stalled_ns > 0;
            processes.announce(counters.pid, notes);
            notes(Note { time: now, fact: Fact::Counters(counters) });
        }
        !grown.is_empty()
    }

    /// Takes readings of a few of the processes that were evicted.
    fn inspect(&mut self, now: BootTime, notes: Notes) {
        let HostProcesses { known, probe, .. } = &mut self.attribution.processes;
        for known in known
            .values_mut()
            .filter(|known| is_due_for_inspection(known, now))
            .take(INSPECTIONS_A_TICK)
        {
            (known.activity.was_evicted, known.activity.inspected) = (false, Some(now));
            if let Some(readings) = known.in_proc.map(|pid| probe.process_readings(pid)) {
                let evidence = Evidence { pid: Some(known.identity.pid), readings };
                notes(Note { time: now, fact: Fact::Evidence(evidence) });
            }
        }
    }
}

fn is_due_for_inspection(known: &HostProcess, now: BootTime) -> bool {
    let is_rested =
        known.activity.inspected.is_none_or(|last| now.nanos_since(last) >= INSPECTION_INTERVAL_NS);
    known.activity.was_evicted
        && is_rested
        && known.name.is_some()
        && known.is_watched
        && !known.has_left()
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer")
            .field("probe", &self.attribution.processes.probe)
            .finish_non_exhaustive()
    }
}
