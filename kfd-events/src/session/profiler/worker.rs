//! The profiler's session, and the thread that keeps it going.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};

use super::marks::{Batch, Mark, OpenRegions};
use crate::analysis::report::Report;
use crate::analysis::report::figures::RegionReport;
use crate::analysis::report::summary::Summary;
use crate::event::coverage::Coverage;
use crate::event::error::Error;
use crate::event::units::BootTime;
use crate::session::{Session, wait};
use crate::stream::handles::Collector;
use crate::stream::ports::Ports;
use crate::sys::origin::Origin;
use crate::sys::threads::{lock, spawn};

/// The worker is woken for this many marks.
const MARKS_WORTH_A_WAKE: usize = 4096;
/// At this many the marking thread does the work itself, which bounds memory.
const MAX_MARKS: usize = 65_536;
/// Each profiler numbers its marks from another multiple of this.
const IDS_A_PROFILER: u64 = 1 << 40;

static NEXT_FIRST_ID: AtomicU64 = AtomicU64::new(0);

struct Marks {
    waiting: Batch,
    last_id: u64,
}

enum Stage {
    Running(Box<Session>, Option<JoinHandle<()>>),
    /// Holds nothing only while the session is being finished.
    Stopped(Option<Box<FinishedSession>>),
}

/// What a stopped profiler answers from.
struct FinishedSession {
    coverage: Coverage,
    report: Report,
    recorded: io::Result<()>,
    /// The totals, and the time up to which they are whole. `None` if the reader had died.
    summary: Option<(Summary, BootTime)>,
}

/// After a `fork` every method returns before it takes a lock, because the thread that held the
/// lock does not exist in the child.
pub(super) struct Worker {
    /// It is weak, so that a stop closes the descriptors.
    ports: Weak<Ports>,
    origin: Origin,
    is_stopped: AtomicBool,
    marks: Arc<Mutex<Marks>>,
    stage: Arc<Mutex<Stage>>,
    wake: Sender<()>,
}

impl Worker {
    pub(super) fn start(
        collector: Collector,
        recording: Option<Box<dyn Write + Send>>,
    ) -> Result<Self, Error> {
        let ports = Arc::downgrade(&collector.ports);
        let last_id = NEXT_FIRST_ID.fetch_add(IDS_A_PROFILER, Relaxed);
        let marks = Arc::new(Mutex::new(Marks { waiting: Batch::default(), last_id }));
        let mut builder = Session::builder(collector);
        // A page can be asked for at any time, and only this feature can draw one.
        if cfg!(feature = "render") {
            builder = builder.keep_charts();
        }
        if let Some(output) = recording {
            builder = builder.record(output);
        }
        let (waiting, mut spare, mut open) =
            (Arc::clone(&marks), Batch::default(), OpenRegions::default());
        builder.marks = Some(Box::new(move |sink| {
            // The two batches are swapped, so that neither side allocates.
            std::mem::swap(&mut lock(&waiting).waiting, &mut spare);
            spare.drain(&mut open, sink);
        }));
        let stage = Arc::new(Mutex::new(Stage::Running(Box::new(builder.start()), None)));
        let (for_thread, (wake, woken)) = (Arc::clone(&stage), crossbeam_channel::bounded(1));
        let started = spawn("kfd-profiler", move || _ = work(&for_thread, &woken))?;
        if let Stage::Running(_, thread) = &mut *lock(&stage) {
            *thread = Some(started);
        }
        let (origin, is_stopped) = (Origin::new(), AtomicBool::new(false));
        Ok(Self { ports, origin, is_stopped, marks, stage, wake })
    }

    pub(super) fn is_running(&self) -> bool {
        !self.origin.is_forked() && !self.is_stopped.load(Relaxed)
    }

    pub(super) fn coverage(&self) -> Coverage {
        let running = self.ports.upgrade().map(|ports| ports.coverage());
        let last = || self.answer(|_| None, |finished| Some(finished.coverage.clone()));
        running.or_else(last).unwrap_or_default()
    }

    /// Queues a mark, which is given a number of its own, and returns that number.
    pub(super) fn mark(&self, make: impl FnOnce(u64, &mut Batch) -> Mark) -> u64 {
        if !self.is_running() {
            return 0;
        }
        let mut marks = lock(&self.marks);
        marks.last_id += 1;
        let id = marks.last_id;
        // The clock is read under the lock. The session takes the lock after an event has arrived,
        // so it finds every mark that is older than the event.
        let mark = make(id, &mut marks.waiting);
        let waiting = marks.waiting.push(mark);
        drop(marks);
        if waiting.is_multiple_of(MARKS_WORTH_A_WAKE) {
            self.relieve(waiting);
        }
        id
    }

    #[cold]
    fn relieve(&self, waiting: usize) {
        if waiting < MAX_MARKS {
            let _ = self.wake.try_send(());
        } else if let Stage::Running(session, _) = &mut *lock(&self.stage) {
            session.push_notes(false, &mut |_| {});
        }
    }

    fn answer<T>(
        &self,
        running: impl FnOnce(&mut Session) -> Option<T>,
        stopped: impl FnOnce(&mut FinishedSession) -> Option<T>,
    ) -> Option<T> {
        self.origin.check().ok()?;
        match &mut *lock(&self.stage) {
            Stage::Running(session, _) => running(session),
            Stage::Stopped(finished) => stopped(finished.as_mut()?),
        }
    }

    pub(super) fn report(&self) -> Option<Report> {
        self.answer(|session| session.report(|_| {}).ok(), |finished| Some(finished.report.clone()))
    }

    pub(super) fn result(&self, region: u64) -> Option<RegionReport> {
        self.answer(
            |session| {
                let now = session.catch_up(|_| {}).ok()?;
                session.outputs.summary.as_mut()?.region(region, now)
            },
            |finished| {
                let (summary, now) = finished.summary.as_mut()?;
                summary.region(region, *now)
            },
        )
    }

    /// Each call tells whether the recording was written whole.
    pub(super) fn stop(&self) -> io::Result<()> {
        if self.origin.is_forked() {
            // Dropping the channel would take its lock.
            std::mem::forget(self.wake.clone());
            return Err(io::Error::other(Error::Forked));
        }
        self.is_stopped.store(true, Relaxed);
        let mut stage = lock(&self.stage);
        let (finished, thread) = match std::mem::replace(&mut *stage, Stage::Stopped(None)) {
            Stage::Running(session, thread) => {
                (Some(Box::new(FinishedSession::new(*session))), thread)
            }
            Stage::Stopped(finished) => (finished, None),
        };
        let failure = finished.as_ref().and_then(|finished| finished.recorded.as_ref().err());
        let failure = failure.map(|error| match error.raw_os_error() {
            Some(number) => io::Error::from_raw_os_error(number),
            None => io::Error::new(error.kind(), error.to_string()),
        });
        *stage = Stage::Stopped(finished);
        drop(stage);
        let _ = self.wake.try_send(());
        let _ = thread.map(JoinHandle::join);
        failure.map_or(Ok(()), Err)
    }
}

impl FinishedSession {
    fn new(mut session: Session) -> Self {
        let whole_until = session.catch_up(|_| {}).ok();
        let summary = session.outputs.summary.clone().zip(whole_until);
        let coverage = session.collector.coverage();
        let (report, recorded) = session.finish(|_| {});
        Self { coverage, report, recorded, summary }
    }
}

fn work(stage: &Mutex<Stage>, woken: &Receiver<()>) -> Option<()> {
    loop {
        let _ = woken.try_recv();
        let mut guard = lock(stage);
        let Stage::Running(session, _) = &mut *guard else { return None };
        session.advance(|_| {}).ok()?;
        let (items, due) = (session.collector.batch_receiver().clone(), session.next_readings());
        drop(guard);
        wait(&items, woken, due);
    }
}
