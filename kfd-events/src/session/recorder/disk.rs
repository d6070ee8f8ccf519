//! The thread that packs and writes, so that neither holds up the stream.

use std::io::{self, ErrorKind, Write};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::folder::Folder;
use super::retention::Mark;
use crate::event::units::BootTime;
use crate::recording::files::name::SegmentName;

/// A writer hands over 64 KiB at a time, so 2 MiB can wait.
const QUEUE_LEN: usize = 32;
/// The stream waits this long for room in the queue, and then goes on without the recorder.
const QUEUE_PATIENCE: Duration = Duration::from_millis(250);
/// On an overloaded host, the thread can need this long to pack what is waiting at the end.
const END_PATIENCE: Duration = Duration::from_secs(15);

pub(super) enum Order {
    Begin(SegmentName, BootTime),
    Text(Vec<u8>),
    Protect(Mark),
    Close,
    Stop,
}

/// A segment's first text has been written, or the segment has been given up.
pub(super) struct Outcome {
    pub(super) number: u64,
    pub(super) began: BootTime,
    pub(super) result: io::Result<()>,
}

#[derive(Clone)]
pub(super) struct Queue(Sender<Order>);

fn too_slow() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the disk does not keep up")
}

impl Queue {
    pub(super) fn send(&self, order: Order) -> io::Result<()> {
        self.0.send_timeout(order, QUEUE_PATIENCE).map_err(|_| too_slow())
    }
}

impl Write for Queue {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.send(Order::Text(text.to_vec())).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Disk {
    queue: Queue,
    outcomes: Receiver<Outcome>,
    /// Nothing is sent on this. It closes when the thread has let go of the folder.
    running: Receiver<()>,
}

impl Disk {
    pub(super) fn start(folder: Folder) -> io::Result<Self> {
        let (queue, orders) = crossbeam_channel::bounded(QUEUE_LEN);
        let ((emit_notes, outcomes), (alive, running)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::bounded(0));
        thread::Builder::new().name("kfd-recorder".into()).spawn(move || {
            serve(folder, &orders, &emit_notes);
            drop(alive);
        })?;
        Ok(Self { queue: Queue(queue), outcomes, running })
    }

    pub(super) fn queue(&self) -> Queue {
        self.queue.clone()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.0.is_empty()
    }

    pub(super) fn outcome(&self) -> Option<Outcome> {
        self.outcomes.try_recv().ok()
    }

    /// Waits until the queue has room for a stream's last orders. Returns the deadline for those.
    pub(super) fn begin_to_finish(&self) -> Instant {
        let deadline = Instant::now() + END_PATIENCE;
        while !self.is_idle() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        deadline
    }

    pub(super) fn finish(&self, deadline: Instant) -> io::Result<()> {
        self.queue.send(Order::Stop)?;
        match self.running.recv_deadline(deadline) {
            Err(RecvTimeoutError::Timeout) => Err(too_slow()),
            _ => Ok(()),
        }
    }
}

struct Packing {
    number: u64,
    began: BootTime,
    gzip: GzEncoder<Vec<u8>>,
    has_text: bool,
}

impl Packing {
    /// Each piece is flushed, so that the file can be read at any moment. `None` ends it.
    fn write(&mut self, text: Option<&[u8]>, folder: &mut Folder) -> io::Result<()> {
        match text {
            Some(text) => self.gzip.write_all(text).and_then(|()| self.gzip.flush())?,
            None => self.gzip.try_finish()?,
        }
        folder.append(&std::mem::take(self.gzip.get_mut()))
    }
}

fn serve(mut folder: Folder, orders: &Receiver<Order>, emit_notes: &Sender<Outcome>) {
    let mut open: Option<Packing> = None;
    for order in orders {
        let (result, is_news, is_last) = match (order, &mut open) {
            (Order::Stop, _) => return,
            (Order::Protect(mark), _) => {
                folder.protect(mark);
                continue;
            }
            (Order::Begin(name, began), _) => {
                let gzip = GzEncoder::new(Vec::new(), Compression::fast());
                open = Some(Packing { number: name.number, began, gzip, has_text: false });
                (folder.begin(name, began), false, false)
            }
            (Order::Text(text), Some(packing)) => {
                let is_first = !std::mem::replace(&mut packing.has_text, true);
                (packing.write(Some(&text), &mut folder), is_first, false)
            }
            (Order::Close, Some(packing)) => (packing.write(None, &mut folder), false, true),
            // This is the rest of a segment that was given up.
            (_, None) => continue,
        };
        let has_failed = result.is_err();
        if let Some(Packing { number, began, .. }) = open.as_ref().filter(|_| is_news || has_failed)
        {
            let _ = emit_notes.send(Outcome { number: *number, began: *began, result });
        }
        if is_last || has_failed {
            open = None;
            folder.close();
        }
    }
}
