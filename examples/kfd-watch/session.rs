//! The live loop that `watch`, `run` and `serve` share: collect, observe, record, consume.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use crossbeam_channel::{Receiver, Select};
use kfd_events::for_kfd_watch::Count;
use kfd_events::recording::Header;
use kfd_events::{Collector, Coverage, Fact, GapSubject, Item, Note, Observer, Processes};

use crate::options::output::Recording;
use crate::terminal::say;

const BUSY_TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(2);
/// The timers are looked at after this many items, however fast they come.
const BATCH: usize = 1024;

/// What a command does with a live stream.
pub trait Consumer {
    /// Whether `item` is of interest, before anything is looked up for it. Notes that it adds to
    /// `notes` go before the item.
    fn screen(&mut self, _item: &mut Item, _notes: &mut Vec<Note>) -> bool {
        true
    }

    /// Whether to record and take `item`, after the look-ups.
    fn keeps(&self, _item: &Item) -> bool {
        true
    }

    fn take(&mut self, item: &Item);

    /// Called about once a second.
    fn tick(&mut self, _collector: &Collector, _notes: &mut Vec<Note>) {}

    /// Called when no more items are waiting.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }

    fn is_done(&self) -> bool {
        false
    }
}

/// Why [`Session::pump`] returned.
#[derive(Debug)]
pub enum Pause<T> {
    Message(T),
    /// The deadline has passed, or the consumer is done.
    Done,
    /// The recording has failed. Pumping may go on without it.
    RecordingFailed(anyhow::Error),
}

#[derive(Debug)]
pub struct Session {
    pub collector: Collector,
    pub pipeline: Pipeline,
    last_tick: Option<Instant>,
    is_busy: bool,
}

#[derive(Debug)]
pub struct Pipeline {
    pub observer: Observer,
    pub recording: Option<Recording>,
    notes: Vec<Note>,
}

impl Pipeline {
    fn emit(recording: &mut Option<Recording>, consumer: &mut impl Consumer, item: &Item) {
        // The host's last readings explain the events before them, even if no more are wanted.
        let is_due =
            !consumer.is_done() || matches!(item, Item::Note(Note { fact: Fact::Evidence(_), .. }));
        if is_due && consumer.keeps(item) {
            if let Some(recording) = recording {
                recording.write(item);
            }
            consumer.take(item);
        }
    }

    fn emit_notes(&mut self, consumer: &mut impl Consumer) {
        for note in self.notes.drain(..) {
            Self::emit(&mut self.recording, consumer, &Item::Note(note));
        }
    }

    fn deliver(&mut self, mut item: Item, consumer: &mut impl Consumer) {
        if consumer.screen(&mut item, &mut self.notes) {
            self.emit_notes(consumer);
            self.observer.observe(item, |item| Self::emit(&mut self.recording, consumer, &item));
        }
    }

    fn tick(&mut self, consumer: &mut impl Consumer) -> bool {
        self.emit_notes(consumer);
        self.observer.tick(|item| Self::emit(&mut self.recording, consumer, &item))
    }

    fn flush(&mut self) -> Result<()> {
        self.recording.iter_mut().try_for_each(|recording| {
            recording.flush();
            recording.check()
        })
    }
}

impl Session {
    pub fn new(collector: Collector) -> Self {
        let pipeline =
            Pipeline { observer: collector.observer(), recording: None, notes: Vec::new() };
        Self { collector, pipeline, last_tick: None, is_busy: false }
    }

    /// Takes the readings from before anything happened, which tell nothing by themselves.
    pub fn take_baseline(&mut self) {
        self.is_busy = self.pipeline.observer.tick(|_| {});
        self.last_tick = Some(Instant::now());
    }

    pub fn tick(&mut self, consumer: &mut impl Consumer) {
        self.collector.check_topology();
        consumer.tick(&self.collector, &mut self.pipeline.notes);
        self.is_busy = self.pipeline.tick(consumer);
        self.last_tick = Some(Instant::now());
    }

    /// Feeds `consumer` until a message comes, the deadline passes or something else needs the caller.
    pub fn pump<T>(
        &mut self,
        consumer: &mut impl Consumer,
        messages: &Receiver<T>,
        deadline: Option<Instant>,
    ) -> Result<Pause<T>> {
        let items = self.collector.receiver().clone();
        loop {
            if self.next_tick().is_none_or(|due| due <= Instant::now()) {
                self.tick(consumer);
            }
            for _ in 0..BATCH {
                match items.try_recv() {
                    Ok(item) => {
                        self.is_busy |= matches!(item, Item::Event(_));
                        self.pipeline.deliver(item, consumer);
                    }
                    Err(error) if error.is_empty() => break,
                    Err(_) => bail!("the reading thread has stopped"),
                }
            }
            // The recording comes first, because the consumer can block.
            if let Err(error) = self.pipeline.flush() {
                return Ok(Pause::RecordingFailed(error));
            }
            if consumer.is_done() || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(Pause::Done);
            }
            if let Ok(message) = messages.try_recv() {
                return Ok(Pause::Message(message));
            }
            if items.is_empty() {
                consumer.pause()?;
                let mut select = Select::new();
                select.recv(&items);
                select.recv(messages);
                let wake = deadline.into_iter().chain(self.next_tick()).min();
                let _ = select.ready_deadline(wake.unwrap_or_else(Instant::now));
            }
        }
    }

    fn next_tick(&self) -> Option<Instant> {
        self.last_tick.map(|last| last + if self.is_busy { BUSY_TICK } else { IDLE_TICK })
    }

    /// Drains the kernel's buffers, adds the consumer's last notes and ends the recording.
    pub fn finish<C: Consumer>(
        self,
        consumer: &mut C,
        last_notes: impl FnOnce(&mut C, &mut Vec<Note>),
    ) -> Result<()> {
        let Self { collector, mut pipeline, .. } = self;
        collector.check_topology();
        for item in collector.stop() {
            pipeline.deliver(item, consumer);
        }
        last_notes(consumer, &mut pipeline.notes);
        pipeline.tick(consumer);
        let end = Item::Note(Note::now(Fact::End));
        pipeline.recording.iter_mut().for_each(|recording| recording.write(&end));
        consumer.take(&end);
        pipeline.flush()
    }
}

/// A header for a process that only watches.
pub fn watcher_header(collector: &Collector) -> Header {
    let mut header = Header::capture(collector.coverage());
    let is_numbered_alike =
        kfd_events::for_kfd_watch::has_host_pids() && !header.coverage.simulated;
    header.watcher = is_numbered_alike.then(kfd_events::Pid::this);
    header
}

/// Says what will not be seen and then, last, that watching has begun.
pub fn announce(coverage: &Coverage, suffix: &str) {
    for gap in &coverage.gaps {
        match gap.subject {
            GapSubject::OtherProcesses => say::warning(format_args!(
                "{gap}; or start the job with `kfd-watch run -- COMMAND`, which needs no privilege"
            )),
            // Both are the rule on today's hosts, and `doctor` tells of them.
            GapSubject::RealTime => {}
            GapSubject::Events(events)
                if !gap.certain
                    && coverage.events.is_all()
                    && events == kfd_events::EventMask::PROCESS => {}
            _ => say::warning(gap),
        }
    }
    let gpus =
        Count(coverage.gpus.len() as u64, if coverage.simulated { "simulated GPU" } else { "GPU" });
    let whose =
        if coverage.processes == Processes::All { "all processes" } else { "device events only" };
    say::plain(format_args!("watching {gpus}, {whose}{suffix}"));
}
