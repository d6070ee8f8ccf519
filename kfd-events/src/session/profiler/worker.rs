//! The profiler's session, and the thread that keeps it going.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};

use super::marks::{Batch, Mark, OpenRegions};
use crate::analysis::report::Report;
use crate::analysis::report::figures::RegionReport;
use crate::live::collector::Collector;
use crate::live::ports::Ports;
use crate::live::threads::{lock, spawn};
use crate::model::coverage::Coverage;
use crate::model::error::Error;
use crate::session::{Session, wait};

/// The worker is woken for this many marks.
const MARKS_WORTH_A_WAKE: usize = 4096;
/// At this many the marking thread does the work itself, which bounds memory.
const MAX_MARKS: usize = 65_536;

#[derive(Default)]
struct Marks {
    waiting: Batch,
    count: u64,
}

/// After a `fork` every method returns before it takes a lock, because the thread that held the
/// lock does not exist in the child.
pub(super) struct Worker {
    ports: Arc<Ports>,
    marks: Arc<Mutex<Marks>>,
    /// It is taken out to be finished, which also ends the thread.
    session: Arc<Mutex<Option<Session>>>,
    wake: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub(super) fn start(
        collector: Collector,
        recording: Option<Box<dyn Write + Send>>,
    ) -> Result<Self, Error> {
        let (ports, marks) = (Arc::clone(&collector.ports), Arc::<Mutex<Marks>>::default());
        let mut builder = Session::builder(collector);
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
        let session = Arc::new(Mutex::new(Some(builder.start())));
        let (for_thread, (wake, woken)) = (Arc::clone(&session), crossbeam_channel::bounded(1));
        let thread = spawn("kfd-profiler", move || _ = work(&for_thread, &woken))?;
        Ok(Self { ports, marks, session, wake, thread: Some(thread) })
    }

    pub(super) fn coverage(&self) -> Coverage {
        self.ports.coverage()
    }

    /// Queues a mark, which is given a number of its own, and returns that number.
    #[inline]
    pub(super) fn mark(&self, make: impl FnOnce(u64, &mut Batch) -> Mark) -> u64 {
        if self.ports.is_forked() {
            return 0;
        }
        let mut marks = lock(&self.marks);
        marks.count += 1;
        let id = marks.count;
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
        } else if let Some(session) = &mut *lock(&self.session) {
            session.take_notes(false, &mut |_| {});
        }
    }

    pub(super) fn with_session<T>(
        &self,
        action: impl FnOnce(&mut Session) -> Option<T>,
    ) -> Option<T> {
        self.ports.origin.check().ok()?;
        action(lock(&self.session).as_mut()?)
    }

    pub(super) fn result(&self, region: u64) -> Option<RegionReport> {
        self.with_session(|session| {
            let now = session.catch_up(|_| {}).ok()?;
            session.outputs.summary.as_mut()?.region(region, now)
        })
    }

    /// Returns `None` if it has been stopped before.
    pub(super) fn stop(&mut self) -> Option<(Report, io::Result<()>)> {
        let thread = self.thread.take()?;
        if self.ports.is_forked() {
            // Dropping the channel would take its lock.
            std::mem::forget((thread, self.wake.clone()));
            return Some((Report::default(), Err(io::Error::other(Error::Forked))));
        }
        let session = lock(&self.session).take();
        let _ = self.wake.try_send(());
        let _ = thread.join();
        Some(session?.finish(|_| {}))
    }
}

fn work(session: &Mutex<Option<Session>>, woken: &Receiver<()>) -> Option<()> {
    let items = lock(session).as_ref()?.collector.receiver().clone();
    loop {
        let _ = woken.try_recv();
        let mut guard = lock(session);
        let session = guard.as_mut()?;
        session.advance(|_| {}).ok()?;
        let due = session.next_readings();
        drop(guard);
        wait(&items, woken, due);
    }
}
