//! Standard output on a thread of its own, so that a slow reader holds nothing else up.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

/// Text is written in pieces of this size, so that a slow reader still shows progress.
const PIECE: usize = 32 * 1024;

/// Lines that come this soon after a write wait for the next, since a wake-up costs more than a line.
const PAUSE: Duration = Duration::from_millis(4);

#[derive(Debug)]
pub struct Spool {
    texts: Sender<Vec<u8>>,
    unwritten: Arc<AtomicUsize>,
    outcome: Receiver<io::Result<()>>,
}

impl Spool {
    /// `on_failure` gets a message as soon as a write has failed.
    pub fn start(on_failure: Option<Sender<()>>) -> io::Result<Self> {
        let (texts, queue) = crossbeam_channel::unbounded::<Vec<u8>>();
        let (report, outcome) = crossbeam_channel::bounded(1);
        let unwritten = Arc::new(AtomicUsize::new(0));
        let left = Arc::clone(&unwritten);
        let write = move |piece: &[u8]| {
            let mut stdout = io::stdout().lock();
            stdout.write_all(piece).and_then(|()| stdout.flush())?;
            left.fetch_sub(piece.len(), Relaxed);
            Ok(())
        };
        thread::Builder::new().name("kfd-print".into()).spawn(move || {
            let written = queue.iter().try_for_each(|mut text| {
                queue.try_iter().take(queue.len()).for_each(|mut more| text.append(&mut more));
                text.chunks(PIECE).try_for_each(&write).map(|()| thread::sleep(PAUSE))
            });
            if let (Err(_), Some(on_failure)) = (&written, on_failure) {
                let _ = on_failure.try_send(());
            }
            let _ = report.send(written);
        })?;
        Ok(Self { texts, unwritten, outcome })
    }

    pub fn send(&self, text: Vec<u8>) {
        self.unwritten.fetch_add(text.len(), Relaxed);
        // It fails only after a write has, which `finish` reports.
        let _ = self.texts.send(text);
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten.load(Relaxed)
    }

    /// Waits for the rest to be written. Once the deadline has passed, it returns `None` if the
    /// reader takes nothing for the time of `patience`.
    pub fn finish(self, deadline: Option<Instant>, patience: Duration) -> Option<io::Result<()>> {
        let Self { texts, unwritten, outcome } = self;
        drop(texts);
        loop {
            let before = unwritten.load(Relaxed);
            match outcome.recv_timeout(patience) {
                Err(RecvTimeoutError::Timeout) => {}
                written => return written.ok(),
            }
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if is_late && unwritten.load(Relaxed) == before {
                return None;
            }
        }
    }
}
