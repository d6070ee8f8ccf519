//! The choices that are made before a session starts.

use std::fmt;
use std::io::Write;
use std::time::Instant;

use super::causes::Causes;
use super::outputs::Outputs;
use super::{NoteSource, Session};
use crate::event::coverage::Processes;
use crate::event::header::Header;
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::text::Text;
use crate::event::units::Pid;
use crate::host::family::{Audience, Family};
use crate::host::kernel_log::LogTail;
use crate::host::namespaces::has_host_pids;
use crate::host::observer::Observer;
use crate::stream::collector::Collector;

/// Chooses what a [`Session`] is about, and what it keeps.
#[must_use]
pub struct SessionBuilder {
    collector: Collector,
    header: Header,
    observer: Observer,
    recording: Option<Box<dyn Write + Send>>,
    #[cfg(feature = "files")]
    folder: Option<super::recorder::Claim>,
    wants_report: bool,
    wants_charts: bool,
    wants_stacks: bool,
    log: Option<LogTail>,
    pub(super) marks: Option<NoteSource>,
}

impl SessionBuilder {
    pub(super) fn new(collector: Collector) -> Self {
        let (header, observer) = (Header::capture(collector.coverage()), collector.observer());
        Self {
            collector,
            header,
            observer,
            recording: None,
            #[cfg(feature = "files")]
            folder: None,
            wants_report: true,
            wants_charts: false,
            wants_stacks: false,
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
        self.observer.limit_to(Audience::Pids(pids.to_vec()));
        self
    }

    /// Says that the stream is about a command that the caller starts, and not about the host.
    pub fn command(mut self, words: impl IntoIterator<Item = Text>) -> Self {
        self.header.coverage.processes = Processes::Command;
        self.header.command = words.into_iter().collect();
        self
    }

    /// Like [`pids`](Self::pids), for processes that are not known in advance.
    pub fn follow(mut self, family: impl Family + 'static) -> Self {
        if self.header.coverage.processes == Processes::All {
            self.header.coverage.processes = Processes::Command;
        }
        self.observer.limit_to(Audience::Family(Box::new(family)));
        self
    }

    /// See [`Observer::sample_counters`].
    pub fn sample_counters(mut self, wanted: impl FnMut(Pid) -> bool + Send + 'static) -> Self {
        self.observer.sample_counters(wanted);
        self
    }

    /// Whether to probe the kernel for the task and stack behind each eviction, which proves its
    /// cause. It needs `CAP_SYS_ADMIN`, and is off unless asked for.
    ///
    /// Without it, causes are inferred. If the kernel refuses a privileged caller, the stream says
    /// why in a [`Fact::StacksMissing`]. The probe goes with the session or its process.
    pub fn stacks(self, wants_stacks: bool) -> Self {
        Self { wants_stacks, ..self }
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
        let claim = super::recorder::Claim::new(folder.as_ref(), size, Box::new(on_change))?;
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
            recording,
            #[cfg(feature = "files")]
            folder,
            wants_report,
            wants_charts,
            wants_stacks,
            log,
            marks,
        } = self;
        let mut outputs = Outputs::new(&header, recording, wants_report);
        #[cfg(feature = "files")]
        outputs.keep(folder, &header);
        if !outputs.has_any() {
            observer.skip_evidence();
        }
        if let Some(summary) = outputs.summary.as_mut().filter(|_| wants_charts) {
            summary.keep_charts();
        }
        let (causes, gap) = Causes::start(&header.coverage, wants_stacks);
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
