//! The flight recorder: cuts a stream into segments, which another thread packs and stores.

mod carried;
mod disk;
mod folder;
mod marker;
mod retention;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::segment::Segment;
use crate::event::units::{BootTime, SECOND_NS};
use crate::recording::files::name::SegmentName;
use crate::recording::header::Header;
use crate::recording::writer::Writer;
use carried::CarriedState;
use disk::{Disk, Order, Outcome, Queue};
use folder::Folder;
use marker::Marker;

/// Text packs to about an eighth, so a full folder has some 250 segments.
const TEXT_SHARE: u64 = 32;
const LEAST_TEXT: u64 = 16 << 10;
const MOST_TEXT: u64 = 128 << 20;
const FLUSH_INTERVAL_NS: u64 = SECOND_NS / 2;
/// An idle recorder writes the time this often, to show that it was watching. A report up to now waits for that.
const HEARTBEAT_NS: u64 = 3 * SECOND_NS;
const RETRY_NS: u64 = 2 * SECOND_NS;

/// Is told why writing has stopped, and `None` when it goes on.
type Listener = Box<dyn FnMut(Option<&io::Error>) + Send>;

/// A folder that has been claimed for a stream that has yet to begin.
pub(super) struct Claim {
    disk: Disk,
    next_number: u64,
    text_limit: u64,
    listener: Listener,
}

impl Claim {
    pub(super) fn new(path: &Path, size: u64, listener: Listener) -> io::Result<Self> {
        let folder = Folder::claim(path, size)?;
        let text_limit = (size / TEXT_SHARE).clamp(LEAST_TEXT, MOST_TEXT);
        let next_number = folder.next_number();
        Ok(Self { disk: Disk::start(folder)?, next_number, text_limit, listener })
    }
}

struct OpenSegment {
    writer: Writer<Queue>,
    /// It ends when it has this much text.
    limit: u64,
}

/// Writing has failed, and no later segment has reached the disk.
struct Failure {
    since: BootTime,
    number: u64,
}

pub(super) struct Recorder {
    claim: Claim,
    /// That of the latest segment.
    header: Header,
    run: BootTime,
    carried: CarriedState,
    marker: Marker,
    segment: Option<OpenSegment>,
    failure: Option<Failure>,
    /// The latest time in the stream.
    latest: BootTime,
    /// The clock at the last tick.
    now: BootTime,
    last_flush: BootTime,
    last_attempt: BootTime,
    /// Since when there has been neither an event nor a reading of the wall clock.
    quiet_since: Option<BootTime>,
}

impl Recorder {
    pub(super) fn start(claim: Claim, header: &Header) -> Self {
        let run = header.started.unwrap_or(BootTime::BOOT);
        let mut recorder = Self {
            claim,
            header: header.clone(),
            run,
            carried: CarriedState::new(header),
            marker: Marker::default(),
            segment: None,
            failure: None,
            latest: run,
            now: run,
            last_flush: run,
            last_attempt: run,
            quiet_since: None,
        };
        recorder.begin_segment();
        recorder
    }

    pub(super) fn push(&mut self, item: &Item) {
        if !matches!(item, Item::Note(note) if !matches!(note.fact, Fact::WallClockOffset(_))) {
            self.quiet_since = None;
        }
        self.latest = self.latest.max(item.time().unwrap_or(self.latest));
        if let Some(OpenSegment { writer, .. }) = &mut self.segment {
            self.carried.introduce(item, &mut |note| writer.write_carried(note));
            let written = writer.write(item);
            self.check(written);
        }
        let marker = &mut self.marker;
        if self.carried.on_item(item, |stall| marker.on_stall(stall)) {
            // A line can be stamped before the segment that it is written to.
            marker.on_item(item, self.header.started.unwrap_or(self.run));
            self.send_marks();
        }
        // A note may belong to the event that follows it, so a segment does not end after one.
        if matches!(item, Item::Event(_)) {
            self.end_segment_if_full();
        }
    }

    /// Does what is due by the clock. Call it after each batch, and every few seconds.
    pub(super) fn tick(&mut self, now: BootTime) {
        self.now = now;
        self.handle_outcomes();
        if now.nanos_since(*self.quiet_since.get_or_insert(now)) >= HEARTBEAT_NS {
            let fact = Fact::WallClockOffset(self.carried.wall_clock_offset());
            self.push(&Item::Note(Note { time: now, fact }));
            self.quiet_since = Some(now);
        }
        let is_rested = now.nanos_since(self.last_attempt) >= RETRY_NS;
        if self.segment.is_none() && is_rested && self.claim.disk.is_idle() {
            self.begin_segment();
        }
        self.end_segment_if_full();
        if now.nanos_since(self.last_flush) >= FLUSH_INTERVAL_NS {
            self.last_flush = now;
            self.flush();
        }
    }

    /// Waits for the disk, but not for ever. The stream's own end, if it has one, must have been pushed.
    pub(super) fn finish(mut self) {
        let deadline = self.claim.disk.begin_to_finish();
        self.carried.finish(|stall| self.marker.on_stall(stall));
        self.send_marks();
        self.close();
        if let Err(error) = self.claim.disk.finish(deadline) {
            self.fail(self.latest, self.claim.next_number, &error);
        }
        self.handle_outcomes();
    }

    fn flush(&mut self) {
        let flushed = self.segment.as_mut().map_or(Ok(()), |segment| segment.writer.flush());
        self.check(flushed);
    }

    fn close(&mut self) {
        self.flush();
        if self.segment.take().is_some() {
            let closed = self.claim.disk.queue().send(Order::Close);
            self.check(closed);
        }
    }

    fn send_marks(&mut self) {
        while let Some(mark) = self.marker.next_mark() {
            // The host may be about to crash, so the incident goes to the disk at once.
            self.flush();
            if self.segment.is_some() || self.claim.disk.is_idle() {
                let sent = self.claim.disk.queue().send(Order::Protect(mark));
                self.check(sent);
            }
        }
    }

    fn end_segment_if_full(&mut self) {
        let Some(segment) = self.segment.as_mut().filter(|it| it.writer.len() >= it.limit) else {
            return;
        };
        // One wrong stamp must not move every later segment into the future.
        self.latest = self.latest.min(self.now.max(BootTime::now()));
        let ended = segment.writer.write(&Item::Note(Note { time: self.latest, fact: Fact::End }));
        self.check(ended);
        self.close();
        if self.failure.is_none() || self.claim.disk.is_idle() {
            self.begin_segment();
        }
    }

    fn begin_segment(&mut self) {
        let (number, began, offset) =
            (self.claim.next_number, self.latest, self.carried.wall_clock_offset());
        (self.claim.next_number, self.last_attempt) = (number.saturating_add(1), self.now);
        let failed_since = self.failure.as_ref().map(|failure| failure.since);
        self.header.segment = Some(Segment { run: self.run, number, failed_since });
        (self.header.started, self.header.wall_clock_offset) = (Some(began), Some(offset));
        let name = SegmentName::new(number, offset.saturating_add_unsigned(began.as_nanos()));
        let queue = self.claim.disk.queue();
        let writer =
            queue.send(Order::Begin(name, began)).and_then(|()| Writer::new(queue, &self.header));
        let opened = writer.map(|mut writer| {
            self.carried.begin_segment(&mut |note| writer.write_carried(note));
            // However much is carried over, most of a segment is new.
            let limit = writer.len() + self.claim.text_limit.max(writer.len());
            self.segment = Some(OpenSegment { writer, limit });
        });
        self.marker.begin_segment();
        self.check(opened);
    }

    /// Takes the result of handing something of the latest segment to the disk's thread.
    fn check(&mut self, result: io::Result<()>) {
        if let (Err(error), Some(segment)) = (result, self.header.segment) {
            self.fail(self.header.started.unwrap_or(self.run), segment.number, &error);
        }
    }

    fn fail(&mut self, began: BootTime, number: u64, error: &io::Error) {
        if self.header.segment.is_some_and(|latest| latest.number == number) {
            (self.segment, self.last_attempt) = (None, self.now);
        }
        match &mut self.failure {
            Some(failure) => failure.number = failure.number.max(number),
            None => {
                self.failure = Some(Failure { since: began, number });
                (self.claim.listener)(Some(error));
            }
        }
    }

    fn handle_outcomes(&mut self) {
        while let Some(Outcome { number, began, result }) = self.claim.disk.outcome() {
            match result {
                Err(error) => self.fail(began, number, &error),
                Ok(()) if self.failure.take_if(|failure| failure.number < number).is_some() => {
                    (self.claim.listener)(None);
                }
                Ok(()) => {}
            }
        }
    }
}
