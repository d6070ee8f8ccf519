//! The one live pipeline, and the profiler on top of it.

pub(crate) mod adopter;
mod causes;
pub(crate) mod inspection;

mod outputs;
pub(crate) mod profiler;
#[cfg(feature = "files")]
mod recorder;

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crossbeam_channel::{Receiver, Select, TryRecvError};

use crate::analysis::filter::Filter;
use crate::analysis::report::Report;
use crate::event::coverage::{Processes, Scope};
use crate::event::error::Error;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::log::{LogContext, Logged};
use crate::event::note::{Fact, Note};
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};
use crate::host::adopted::PendingAdoptions;
use crate::host::kernel_log::LogTail;
use crate::host::observer::Observer;
use crate::host::probe::probe_for;
use crate::host::scope::{Family, WatchScope};
use crate::recording::command_line::without_values;
use crate::recording::header::Header;
use crate::stream::batches::Batch;
use crate::stream::handles::Collector;
use crate::sys::namespaces::has_host_pids;
use adopter::Adopter;
use causes::Causes;
use outputs::Outputs;

const BUSY_TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(2);

/// Hands over the notes that were made since it was last called.
type NoteSource = Box<dyn FnMut(&mut dyn FnMut(Note)) + Send>;

/// A live stream from start to report: it collects, ties events to processes, records and sums up.
///
/// It runs on the caller's thread. Call [`advance`](Self::advance) and [`wait`](Self::wait) in
/// turn. Each method that takes a `sink` hands it every item, after recording that item.
///
/// ```
/// use kfd_events::{Collector, Detail, EvictionTrigger, Pid, Session, sim::Simulator};
///
/// let simulator = Simulator::new();
/// let mut session = Session::builder(Collector::builder().simulator(&simulator).start()?).start();
/// simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Ttm));
/// assert_eq!(session.report(|_| {})?.processes[0].stalls.open, Some(1));
///
/// simulator.raise(0, Pid::this(), &Detail::queue_restore(false));
/// let (report, _) = session.finish(|item| println!("{item}"));
/// assert_eq!(report.processes[0].stalls.count, Some(1));
/// # Ok::<(), kfd_events::Error>(())
/// ```
pub struct Session {
    collector: Collector,
    header: Header,
    observer: Observer,
    causes: Causes,
    log: Option<LogTail>,
    outputs: Outputs,
    /// Notes that have yet to enter the stream, each with whether the observer has seen it.
    notes: Vec<(Note, bool)>,
    marks: Option<NoteSource>,
    last_tick: Instant,
    last_look: Instant,
    is_busy: bool,
}

impl Session {
    /// Starts choosing what to do with a collector's items.
    pub fn builder(mut collector: Collector) -> SessionBuilder {
        collector.batches();
        SessionBuilder::new(collector)
    }

    /// What the stream is about, as its recording says it.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The collector, for its coverage and settings. Leave its channel to the session.
    pub fn collector(&self) -> &Collector {
        &self.collector
    }

    /// The other processes that have a watched GPU open now, with their names. A healthy one raises
    /// no event, so the stream does not tell of it. The list is empty unless the session sees the
    /// events of all processes.
    pub fn gpu_processes(&self) -> Vec<(Identity, Text)> {
        match self.header.coverage.processes {
            Processes::All => self.observer.gpu_processes(),
            _ => Vec::new(),
        }
    }

    /// Adds something that only the caller knows, after the items that are taken next.
    pub fn note(&mut self, note: Note) {
        self.notes.push((note, false));
    }

    /// Why the recording has stopped, if it has. The rest of the session goes on without it.
    pub fn recording_error(&self) -> Option<&io::Error> {
        self.outputs.recording_error()
    }

    /// Takes a batch of the items that are waiting, and any readings of the host that are due.
    ///
    /// # Errors
    /// After a `fork`, or if the reading thread has stopped.
    pub fn advance(&mut self, mut sink: impl FnMut(&Item)) -> Result<(), Error> {
        self.collector.check_process()?;
        self.push_batch(None, &mut sink)?;
        let now = Instant::now();
        let is_tick = now >= self.next_tick();
        if is_tick || self.page_counters_due().is_some_and(|due| now >= due) {
            self.read_page_counters(&mut sink)?;
        }
        if now >= self.next_observation() {
            // An idle host has nothing on its way, so it is spared a second wake-up.
            if self.is_busy && !self.observer.counters_only_and_idle() {
                self.drain(&mut sink)?;
            }
            self.push_readings(is_tick, &mut sink);
        }
        self.causes.read_stacks();
        self.push_late_notes(false, &mut sink);
        self.push_notes(true, &mut sink);
        self.outputs.flush();
        Ok(())
    }

    /// Blocks until there is work for [`advance`](Self::advance), `wake` is ready, or the deadline
    /// has passed. It takes nothing from `wake`.
    pub fn wait<T>(&self, wake: &Receiver<T>, deadline: Option<Instant>) {
        let due = self.next_readings();
        wait(
            self.collector.batch_receiver(),
            wake,
            deadline.map_or(due, |deadline| deadline.min(due)),
        );
    }

    /// Takes all that the kernel has queued, and returns the time up to which the stream is whole.
    ///
    /// # Errors
    /// As for [`advance`](Self::advance).
    pub fn catch_up(&mut self, mut sink: impl FnMut(&Item)) -> Result<BootTime, Error> {
        let whole_until = self.drain(&mut sink)?;
        self.read_page_counters(&mut sink)?;
        if self.observer.longest_pause().is_some() {
            self.push_readings(false, &mut sink);
        }
        self.push_late_notes(false, &mut sink);
        self.push_notes(true, &mut sink);
        self.outputs.flush();
        Ok(whole_until)
    }

    /// The report that [`finish`](Self::finish) would give now. The session goes on.
    ///
    /// # Errors
    /// As for [`advance`](Self::advance).
    pub fn report(&mut self, mut sink: impl FnMut(&Item)) -> Result<Report, Error> {
        self.collector.check_process()?;
        let end = Note { time: self.catch_up(&mut sink)?, fact: Fact::End };
        self.push_readings(true, &mut sink);
        self.outputs.flush();
        let mut summary = self.outputs.summary.clone();
        summary.iter_mut().for_each(|summary| summary.push(&Item::Note(end.clone())));
        Ok(Report::new(summary))
    }

    /// Takes the last items and ends the stream. Returns the report, and whether the recording
    /// was written whole.
    pub fn finish(mut self, mut sink: impl FnMut(&Item)) -> (Report, io::Result<()>) {
        if let Err(error) = self.collector.check_process() {
            return (Report::default(), Err(io::Error::other(error)));
        }
        self.collector.check_topology();
        // If the reader has died, events went unread. The stream then gets no end, which marks it as incomplete.
        let last_drain = self.drain(&mut sink);
        let _ = self.read_page_counters(&mut sink);
        self.collector.shut_down();
        while self.push_batch(None, &mut sink).is_ok() {}
        self.push_notes(true, &mut sink);
        self.push_readings(true, &mut sink);
        self.read_log(true, &mut sink);
        self.push_late_notes(true, &mut sink);
        match last_drain {
            Ok(_) => self.outputs.push(&Item::Note(Note::now(Fact::End)), &mut sink),
            Err(error) => self.outputs.remark(format!("collection stopped early: {error}")),
        }
        self.outputs.finish()
    }

    fn next_tick(&self) -> Instant {
        self.last_tick + if self.is_busy { BUSY_TICK } else { IDLE_TICK }
    }

    fn next_readings(&self) -> Instant {
        if self.notes.iter().any(|(note, _)| matches!(note.fact, Fact::StacksMissing(_))) {
            return self.last_tick;
        }
        self.page_counters_due().into_iter().fold(self.next_observation(), Instant::min)
    }

    fn page_counters_due(&self) -> Option<Instant> {
        let time_left = self.observer.page_counters_due()?.duration_since(BootTime::now());
        Some(if time_left.is_zero() { self.last_tick } else { Instant::now() + time_left })
    }

    /// A reading has to follow the lines of the migrations that it counts.
    fn read_page_counters(&mut self, sink: &mut impl FnMut(&Item)) -> Result<(), Error> {
        let notes = self.observer.read_page_counters();
        if !notes.is_empty() {
            self.drain(sink)?;
        }
        notes.into_iter().for_each(|note| self.outputs.push(&Item::Note(note), sink));
        Ok(())
    }

    fn next_observation(&self) -> Instant {
        let next_look = self.observer.longest_pause().map(|pause| self.last_look + pause);
        next_look.map_or(self.next_tick(), |look| look.min(self.next_tick()))
    }

    fn push_readings(&mut self, is_tick: bool, sink: &mut impl FnMut(&Item)) {
        if is_tick {
            self.collector.check_topology();
            self.is_busy =
                self.observer.tick(|item| self.causes.push(&item, &mut self.outputs, sink));
            self.read_log(false, sink);
            self.last_tick = Instant::now();
        } else {
            self.observer
                .look(&mut |note| self.causes.push(&Item::Note(note), &mut self.outputs, sink));
        }
        self.last_look = Instant::now();
    }

    /// Takes what other threads have found out about the jobs.
    fn push_late_notes(&mut self, is_last: bool, sink: &mut impl FnMut(&Item)) {
        let notes = &mut |note| self.outputs.push(&Item::Note(note), sink);
        self.causes.callers(is_last).into_iter().for_each(&mut *notes);
        match is_last {
            true => self.observer.finish_progress(notes),
            false => self.observer.take_progress(notes),
        }
    }

    /// Takes the program's marks, the notes from the start and, if `are_all_due`, the caller's.
    fn push_notes(&mut self, are_all_due: bool, sink: &mut impl FnMut(&Item)) {
        for (note, is_observed) in self.notes.extract_if(.., |note| note.1 || are_all_due) {
            match is_observed {
                true => self.causes.push(&Item::Note(note), &mut self.outputs, sink),
                false => self.observer.observe(Item::Note(note), |item| {
                    self.causes.push(&item, &mut self.outputs, sink)
                }),
            }
        }
        if let Some(marks) = &mut self.marks {
            marks(&mut |note| self.outputs.push(&Item::Note(note), sink));
        }
    }

    /// Takes items up to a flush marker, and returns the time of that flush.
    fn drain(&mut self, sink: &mut impl FnMut(&Item)) -> Result<BootTime, Error> {
        let (now, marker) = (BootTime::now(), Item::Flushed(self.collector.flush()?));
        while !self.push_batch(Some(&marker), sink)? {
            let mut select = Select::new();
            select.recv(self.collector.batch_receiver());
            select.ready();
        }
        Ok(now)
    }

    /// Returns whether it came to `marker`, which it keeps out of the stream.
    fn push_batch(
        &mut self,
        marker: Option<&Item>,
        sink: &mut impl FnMut(&Item),
    ) -> Result<bool, Error> {
        let next = self.collector.batch_receiver().try_recv();
        // Taking the batch first means that every mark that is older than one of its items is found.
        self.push_notes(false, sink);
        let mut batch = match next {
            Ok(batch) => batch,
            Err(TryRecvError::Empty) => return Ok(false),
            Err(TryRecvError::Disconnected) => return Err(Error::ReaderStopped),
        };
        let mut has_marker = false;
        for item in batch.drain() {
            match item {
                Item::Flushed(_) if Some(&item) == marker => {
                    has_marker = true;
                    continue;
                }
                Item::Event(_) | Item::Loss(_) => self.is_busy = true,
                _ => {}
            }
            self.observer.observe(item, |item| self.causes.push(&item, &mut self.outputs, sink));
        }
        Ok(has_marker)
    }

    fn read_log(&mut self, is_last: bool, sink: &mut impl FnMut(&Item)) {
        let Some(log) = &mut self.log else { return };
        let coverage = &self.header.coverage;
        log.read(is_last, &mut |item| {
            let Item::Note(Note { fact: Fact::KernelLog(entry), .. }) = &item else { return };
            if entry.logged != Logged::Context(LogContext::Routine)
                && entry.related_events().intersects(coverage.events)
                && entry.pci.is_none_or(|pci| coverage.gpus.iter().any(|gpu| gpu.pci == pci))
                && entry.owner().is_none_or(|pid| self.observer.is_about(pid))
            {
                self.outputs.push(&item, sink);
            }
        });
    }
}

fn wait<T>(items: &Receiver<Batch>, wake: &Receiver<T>, deadline: Instant) {
    let mut select = Select::new();
    select.recv(items);
    select.recv(wake);
    let _ = select.ready_deadline(deadline);
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("header", &self.header).finish_non_exhaustive()
    }
}

/// Chooses what a [`Session`] is about, and what it keeps.
#[must_use]
pub struct SessionBuilder {
    collector: Collector,
    header: Header,
    observer: Observer,
    adoptions: PendingAdoptions,
    recording: Option<Box<dyn Write + Send>>,
    #[cfg(feature = "files")]
    folder: Option<recorder::Claim>,
    wants_report: bool,
    wants_charts: bool,
    wants_stacks: bool,
    wants_progress: bool,
    filter: Option<Filter>,
    log: Option<LogTail>,
    marks: Option<NoteSource>,
}

impl SessionBuilder {
    fn new(collector: Collector) -> Self {
        let (header, ports) = (Header::capture(collector.coverage()), &collector.ports);
        let target = (ports.scope == Scope::ThisProcess).then_some(ports.target);
        let adoptions = PendingAdoptions::default();
        let observer =
            Observer::new(probe_for(&*ports.driver), &header.coverage, target, adoptions.clone());
        Self {
            collector,
            header,
            observer,
            adoptions,
            recording: None,
            #[cfg(feature = "files")]
            folder: None,
            wants_report: true,
            wants_charts: false,
            wants_stacks: false,
            wants_progress: false,
            filter: None,
            log: None,
            marks: None,
        }
    }

    /// Says that this process does no GPU work. A reset evicts it too, which is then no stall.
    pub fn only_watching(mut self) -> Self {
        let is_numbered_alike = has_host_pids() && !self.header.coverage.simulated;
        self.header.watcher = is_numbered_alike.then(Pid::this);
        self.observer.watcher = self.header.watcher;
        self
    }

    /// Keeps only the events that are, or may be, of these pids on the host, and those of no
    /// process. An empty list stands for all.
    pub fn pids(mut self, pids: &[Pid]) -> Self {
        self.header.limit_to(pids);
        self.observer.limit_to(WatchScope::Pids(pids.to_vec()));
        self
    }

    /// Keeps only the events of the Slurm job, pod, container or unit with this [name](crate::Workload::is_named),
    /// and those of no process.
    pub fn workload(mut self, name: &str) -> Self {
        let everything = Filter::new(&mut self.header, EventMask::all(), &[], &[]);
        Self { filter: Some(everything.workload(&mut self.header, Some(name))), ..self }
    }

    /// Says that the stream is about a command that the caller starts, and not about the host.
    /// Of its words, only the program, its script or module, and the names of its options are kept.
    pub fn command(mut self, words: impl IntoIterator<Item = Text>) -> Self {
        self.header.coverage.processes = Processes::Command;
        self.header.command = without_values(&Vec::from_iter(words));
        self
    }

    /// Like [`pids`](Self::pids), for processes that are not known in advance.
    #[doc(hidden)]
    pub fn follow(mut self, family: impl Family + 'static) -> Self {
        if self.header.coverage.processes == Processes::All {
            self.header.coverage.processes = Processes::Command;
        }
        self.observer.limit_to(WatchScope::Family(Box::new(family)));
        self
    }

    /// A handle that adds other processes' own descriptors to the session.
    #[doc(hidden)]
    pub fn adopter(&self) -> Adopter {
        Adopter::new(Arc::clone(&self.collector.ports), self.adoptions.clone())
    }

    /// Samples the driver's counters of the processes that `wanted` accepts. Without this call, those are
    /// the processes whose events were asked for and refused.
    #[doc(hidden)]
    pub fn sample_counters(mut self, wanted: impl FnMut(Pid) -> bool + Send + 'static) -> Self {
        self.observer.sample_counters(wanted);
        self
    }

    /// Whether to probe the kernel for the task and stack behind each eviction, which proves its
    /// cause. It needs `CAP_SYS_ADMIN`, and is off unless asked for.
    ///
    /// Without it, most stalls have only candidates. If the kernel refuses a privileged caller, the stream says
    /// why in a [`Fact::StacksMissing`]. The probe goes with the session or its process.
    pub fn stacks(self, wants_stacks: bool) -> Self {
        Self { wants_stacks, ..self }
    }

    /// Also looks at the watched processes' GPU queues once a second, by reading their memory. The stream then
    /// tells whether their work advances, in a [`Fact::Progress`].
    pub fn inspect_queues(self) -> Self {
        Self { wants_progress: true, ..self }
    }

    /// Also follows the kernel's log, if this process may read it. Its messages come as
    /// [`Fact::KernelLog`], up to two seconds late, and tell what no event does.
    pub fn kernel_log(self) -> Self {
        let log = if self.header.coverage.simulated { None } else { LogTail::open() };
        Self { log, ..self }
    }

    /// Also writes a [recording](crate::recording).
    pub fn record(self, output: impl Write + Send + 'static) -> Self {
        Self { recording: Some(Box::new(output)), ..self }
    }

    /// Also runs a flight recorder: gzipped segments in `folder`, which never take more than `size`
    /// bytes. The minutes around a reset, a VM fault or a long stall are deleted last. Read them
    /// with a [`Stream`](crate::recording::Stream).
    ///
    /// If writing fails, the session goes on and tries again. `on_change` is given the error, and
    /// `None` once writing works again.
    ///
    /// # Errors
    /// If the folder cannot be made or written to, another recorder has it (`ResourceBusy`), or
    /// `size` is under 64 KiB (`InvalidInput`).
    #[cfg(feature = "files")]
    pub fn keep(
        self,
        folder: impl AsRef<std::path::Path>,
        size: u64,
        on_change: impl FnMut(Option<&std::io::Error>) + Send + 'static,
    ) -> std::io::Result<Self> {
        let claim = recorder::Claim::new(folder.as_ref(), size, Box::new(on_change))?;
        Ok(Self { folder: Some(claim), ..self })
    }

    /// Keeps no totals, so that reports are empty. It suits a caller that only wants the items.
    pub fn skip_report(self) -> Self {
        Self { wants_report: false, ..self }
    }

    /// See [`Summary::keep_charts`](crate::analysis::Summary::keep_charts).
    pub fn keep_charts(self) -> Self {
        Self { wants_charts: true, ..self }
    }

    /// Writes the recording's header and takes the first readings of the host.
    pub fn start(self) -> Session {
        let Self {
            collector,
            header,
            mut observer,
            adoptions: _,
            recording,
            #[cfg(feature = "files")]
            folder,
            wants_report,
            wants_charts,
            wants_stacks,
            wants_progress,
            filter,
            log,
            marks,
        } = self;
        if wants_progress {
            observer.inspect_queues();
        }
        let mut outputs = Outputs::new(&header, recording, wants_report);
        outputs.filter = filter;
        #[cfg(feature = "files")]
        outputs.keep(folder, &header);
        if !outputs.has_any() {
            observer.skip_evidence();
        }
        if let Some(summary) = outputs.summary.as_mut().filter(|_| wants_charts) {
            summary.keep_charts();
        }
        let (causes, gap) = Causes::start(&header.coverage, &*collector.ports.driver, wants_stacks);
        let mut notes = Vec::from_iter(gap.map(|gap| (Note::now(Fact::StacksMissing(gap)), true)));
        let is_busy = observer.tick(|item| {
            if let Item::Note(note) = item {
                notes.push((note, true));
            }
        });
        let (last_tick, last_look) = (Instant::now(), Instant::now());
        Session {
            collector,
            header,
            observer,
            causes,
            log,
            outputs,
            notes,
            marks,
            last_tick,
            last_look,
            is_busy,
        }
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder").field("header", &self.header).finish_non_exhaustive()
    }
}
