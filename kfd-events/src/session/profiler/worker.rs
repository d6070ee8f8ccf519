//! The profiler's consumer: merges the program's marks with the collector's items.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;

use super::marks::{Batch, Mark, OpenRegions};
use crate::analysis::report::figures::RegionReport;
use crate::analysis::summary::Summary;
use crate::host::observer::Observer;
use crate::live::collector::Collector;
use crate::live::threads::lock;
use crate::model::header::Header;
use crate::model::item::Item;
use crate::model::note::{Fact, Note};
use crate::model::units::{BootTime, Pid};
use crate::recording::writer::Writer;

const TICK: Duration = Duration::from_secs(1);
const BATCH: usize = 256;
/// The worker is woken for this many marks.
const MARKS_WORTH_A_WAKE: usize = 4096;
/// At this many the marking thread does the work itself, which bounds memory.
const MAX_MARKS: usize = 65_536;

pub(super) struct Shared {
    pub(super) collector: Collector,
    marks: Mutex<Marks>,
    state: Mutex<State>,
    progressed: Condvar,
    /// The flush whose marker ends the worker; 0 while it runs.
    last_flush: AtomicU64,
    creator: Pid,
}

#[derive(Default)]
struct Marks {
    waiting: Batch,
    count: u64,
}

struct State {
    observer: Observer,
    output: Output,
    /// Swapped with the waiting marks, so that neither side allocates.
    spare: Batch,
    open: OpenRegions,
    flushed: u64,
}

struct Output {
    summary: Option<Summary>,
    recording: io::Result<Option<Writer<Box<dyn Write + Send>>>>,
}

impl Output {
    fn push(&mut self, item: &Item) {
        self.record(|writer| writer.write(item));
        if let Some(summary) = &mut self.summary {
            summary.push(item);
        }
    }

    fn record(
        &mut self,
        action: impl FnOnce(&mut Writer<Box<dyn Write + Send>>) -> io::Result<()>,
    ) {
        if let Ok(Some(writer)) = &mut self.recording
            && let Err(error) = action(writer)
        {
            self.recording = Err(error);
        }
    }
}

impl Shared {
    pub(super) fn new(collector: Collector, recording: Option<Box<dyn Write + Send>>) -> Self {
        let header = Header::capture(collector.coverage());
        let recording = recording.map(|output| Writer::new(output, &header)).transpose();
        let output = Output { summary: Some(Summary::new(&header)), recording };
        let mut state = State {
            observer: collector.observer(),
            output,
            spare: Batch::default(),
            open: OpenRegions::default(),
            flushed: 0,
        };
        state.tick();
        Self {
            collector,
            marks: Mutex::default(),
            state: Mutex::new(state),
            progressed: Condvar::new(),
            last_flush: AtomicU64::new(0),
            creator: Pid::this(),
        }
    }

    /// Queues a mark, which is given a number of its own, and returns that number.
    #[inline]
    pub(super) fn mark(&self, make: impl FnOnce(u64, &mut Batch) -> Mark) -> u64 {
        let mut marks = lock(&self.marks);
        marks.count += 1;
        let id = marks.count;
        // The clock is read under the lock. The worker takes the lock after it receives an event,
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
        if self.collector.flush().is_err() {
            // After a fork there is no worker, and nobody to report to.
            lock(&self.marks).waiting = Batch::default();
        } else if waiting >= MAX_MARKS {
            self.take_marks(&mut lock(&self.state));
        }
    }

    fn take_marks(&self, state: &mut State) {
        std::mem::swap(&mut lock(&self.marks).waiting, &mut state.spare);
        state.spare.drain(&mut state.open, |note| state.output.push(&Item::Note(note)));
    }

    pub(super) fn work(&self) {
        // Also if the caller's `Write` panics, so that nobody waits for ever.
        struct Gone<'a>(&'a Shared);
        impl Drop for Gone<'_> {
            fn drop(&mut self) {
                lock(&self.0.state).flushed = u64::MAX;
                self.0.progressed.notify_all();
            }
        }
        let _gone = Gone(self);

        let receiver = self.collector.receiver();
        let (mut batch, mut next_tick) = (Vec::with_capacity(BATCH), Instant::now() + TICK);
        loop {
            match receiver.recv_deadline(next_tick) {
                Ok(item) => {
                    batch.extend([item].into_iter().chain(receiver.try_iter().take(BATCH - 1)))
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let state = &mut *lock(&self.state);
            self.take_marks(state);
            for item in batch.drain(..) {
                if let Item::Flushed(id) = item {
                    state.flushed = id.get();
                    self.progressed.notify_all();
                } else {
                    state.observer.observe(item, |item| state.output.push(&item));
                }
            }
            if (1..=state.flushed).contains(&self.last_flush.load(SeqCst)) {
                return;
            }
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.collector.check_topology();
                state.tick();
            }
        }
    }

    pub(super) fn result(&self, region: u64) -> Option<RegionReport> {
        let now = BootTime::now();
        let flush = self.collector.flush().ok()?.get();
        let waited = self.progressed.wait_while(lock(&self.state), |state| state.flushed < flush);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        let is_alive = state.flushed != u64::MAX;
        state.output.summary.as_mut().filter(|_| is_alive)?.region(region, now)
    }

    pub(super) fn stop(&self, worker: JoinHandle<()>) -> (Option<Summary>, io::Result<()>) {
        if Pid::this() != self.creator {
            std::mem::forget(worker);
            return (None, Err(io::Error::other(crate::model::error::Error::Forked)));
        }
        // Under the lock, so that the worker cannot pass the marker before it knows its meaning.
        let state = lock(&self.state);
        self.last_flush.store(self.collector.flush().map_or(1, |id| id.get()), SeqCst);
        drop(state);
        let has_panicked = worker.join().is_err();

        let state = &mut *lock(&self.state);
        if has_panicked {
            state.output.recording = Err(io::Error::other("the recording's writer panicked"));
        } else {
            self.take_marks(state);
            state.tick();
            state.output.push(&Item::Note(Note::now(Fact::End)));
            state.output.record(Writer::flush);
        }
        let recorded = std::mem::replace(&mut state.output.recording, Ok(None)).map(drop);
        (state.output.summary.take().filter(|_| !has_panicked), recorded)
    }
}

impl State {
    fn tick(&mut self) {
        self.observer.tick(|item| self.output.push(&item));
        self.output.record(Writer::flush);
    }
}
