//! Named stretches of a program's own work, and what happened in each.

pub(crate) mod marks;
mod worker;

use std::fmt;
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::analysis::report::Report;
use crate::analysis::report::figures::RegionReport;
use crate::event::coverage::{Coverage, Scope};
use crate::event::error::Error;
use crate::event::units::AddressRange;
use crate::stream::handles::{Builder, Collector};
use marks::Mark;
use worker::Worker;

type Synchronize = Box<dyn Fn() + Send + Sync>;

/// Attributes this process's events to regions of its work. Any thread may use it.
///
/// After `fork` it stays the parent's. In the child, regions do nothing and have no result.
///
/// ```
/// use kfd_events::{Collector, Detail, EvictionTrigger, Pid, Profiler, sim::Simulator};
///
/// let simulator = Simulator::new();
/// let profiler = Profiler::builder().collector(Collector::builder().simulator(&simulator)).start()?;
///
/// let region = profiler.region("load weights");
/// simulator.raise(0, Pid::this(), &Detail::queue_eviction(EvictionTrigger::Userptr));
/// std::thread::sleep(std::time::Duration::from_millis(2));
/// simulator.raise(0, Pid::this(), &Detail::queue_restore(false));
/// let result = profiler.result(region.end()).expect("a recent region");
/// assert!(result.complete && result.stall_ns >= 2_000_000);
///
/// let (report, _) = profiler.finish();
/// assert_eq!(report.regions[0].name, "load weights");
/// # Ok::<(), kfd_events::Error>(())
/// ```
pub struct Profiler {
    worker: Worker,
    synchronize: Option<Synchronize>,
}

/// Chooses how a [`Profiler`] works.
#[must_use]
pub struct ProfilerBuilder {
    collector: Builder,
    synchronize: Option<Synchronize>,
    recording: Option<Box<dyn Write + Send>>,
}

impl ProfilerBuilder {
    /// Sets what to collect, and from where. The scope is always this process.
    pub fn collector(self, collector: Builder) -> Self {
        Self { collector, ..self }
    }

    /// Calls this at the beginning and the end of every region, before the clock is read.
    ///
    /// GPU work is asynchronous, so without something like `hipDeviceSynchronize` here a region
    /// covers the time in which work was submitted, not the time in which it ran.
    pub fn synchronize(self, synchronize: impl Fn() + Send + Sync + 'static) -> Self {
        Self { synchronize: Some(Box::new(synchronize)), ..self }
    }

    /// Also writes a [recording](crate::recording), with the regions and range names in it.
    pub fn record(self, output: impl Write + Send + 'static) -> Self {
        Self { recording: Some(Box::new(output)), ..self }
    }

    /// Like [`record`](Self::record), into a file. Only its owner can read a new one.
    ///
    /// # Errors
    /// If it cannot be created. The kind is `AlreadyExists` if it has content, or if another
    /// profiler is writing to it, as when the ranks of a job are given one name.
    pub fn record_to_file(self, path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let failure = |kind: io::ErrorKind, why: &dyn fmt::Display| {
            io::Error::new(kind, format!("cannot record to {path:?}: {why}; choose another name"))
        };
        let file = File::options().append(true).create(true).mode(0o600).open(path);
        let file = file.map_err(|error| failure(error.kind(), &error))?;
        // A pipe or a device has no content to lose.
        if file.metadata()?.is_file()
            && (matches!(file.try_lock(), Err(TryLockError::WouldBlock))
                || file.metadata()?.len() > 0)
        {
            return Err(failure(io::ErrorKind::AlreadyExists, &"it exists"));
        }
        Ok(self.record(file))
    }

    /// Starts a collector, and a thread that consumes its items.
    pub fn start(self) -> Result<Profiler, Error> {
        let collector = self.collector.scope(Scope::ThisProcess).topology_thread(false).start()?;
        Ok(Profiler {
            worker: Worker::start(collector, self.recording)?,
            synchronize: self.synchronize,
        })
    }
}

impl Profiler {
    /// Starts choosing how to profile.
    pub fn builder() -> ProfilerBuilder {
        ProfilerBuilder { collector: Collector::builder(), synchronize: None, recording: None }
    }

    /// What can be seen.
    pub fn coverage(&self) -> Coverage {
        self.worker.coverage()
    }

    /// Begins a region, which ends when it is dropped. Regions may nest and overlap; each covers
    /// the whole process for its time.
    pub fn region(&self, name: impl AsRef<str>) -> Region<'_> {
        Region { profiler: self, id: self.begin(name).0 }
    }

    /// Begins a region that lasts until [`end`](Self::end), for a caller that cannot hold a guard.
    #[must_use = "the region cannot be ended without its id"]
    pub fn begin(&self, name: impl AsRef<str>) -> RegionId {
        let name = name.as_ref();
        self.synchronize();
        RegionId(self.worker.mark(|id, batch| Mark::Start { id, name: batch.name(name) }))
    }

    /// Ends a region, from any thread. An id that is not of an open region ends nothing.
    pub fn end(&self, region: RegionId) {
        // A second panic, from the caller's function, would abort.
        if !std::thread::panicking() {
            self.synchronize();
        }
        self.worker.mark(|_, _| Mark::End { id: region.0 });
    }

    /// What happened in a region. It first waits for all that the kernel has queued.
    ///
    /// `None` if it has not ended, if more than 32,768 regions have ended since, or after a `fork`.
    pub fn result(&self, region: RegionId) -> Option<RegionReport> {
        self.worker.result(region.0)
    }

    /// Names a buffer, so that the report can say how much of it moved. It replaces any name that
    /// overlaps it, from now on.
    pub fn name_range(&self, range: AddressRange, name: impl AsRef<str>) {
        let name = name.as_ref();
        self.worker.mark(|_, batch| Mark::Range { range, name: Some(batch.name(name)) });
    }

    /// Ends any name that overlaps the range, as when its buffer is freed.
    pub fn forget_range(&self, range: AddressRange) {
        self.worker.mark(|_, _| Mark::Range { range, name: None });
    }

    /// The report so far, without stopping. `None` after a `fork`.
    pub fn report(&self) -> Option<Report> {
        self.worker.report()
    }

    /// Whether regions are being measured, which they are not after a stop or in a forked child.
    pub fn is_running(&self) -> bool {
        self.worker.is_running()
    }

    /// Stops collecting and ends the recording. The report and the results can still be asked for.
    ///
    /// # Errors
    /// If the recording was not written whole, or after a `fork`.
    pub fn stop(&self) -> io::Result<()> {
        self.worker.stop()
    }

    /// Stops, and returns the report, and whether the recording was written whole.
    pub fn finish(self) -> (Report, io::Result<()>) {
        let recorded = self.stop();
        (self.report().unwrap_or_default(), recorded)
    }

    fn synchronize(&self) {
        if let Some(synchronize) = self.synchronize.as_ref().filter(|_| self.is_running()) {
            synchronize();
        }
    }
}

/// Ends the recording, if there is one.
impl Drop for Profiler {
    fn drop(&mut self) {
        let _ = self.worker.stop();
    }
}

/// A region that has begun. It may end on another thread.
#[derive(Debug)]
#[must_use = "the region ends when this is dropped"]
pub struct Region<'a> {
    profiler: &'a Profiler,
    id: u64,
}

impl Region<'_> {
    /// Ends the region, and returns what [`Profiler::result`] needs.
    pub fn end(self) -> RegionId {
        RegionId(self.id)
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        self.profiler.end(RegionId(self.id));
    }
}

/// Names one region. No other profiler in the process uses the same id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RegionId(u64);

impl RegionId {
    /// The number in the region's [marks](crate::RegionMark), or 0 if the profiler was not running.
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The id whose number [`get`](Self::get) gave.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").finish_non_exhaustive()
    }
}

impl fmt::Debug for ProfilerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProfilerBuilder")
            .field("collector", &self.collector)
            .finish_non_exhaustive()
    }
}
