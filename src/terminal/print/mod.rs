//! Items as lines on standard output.

pub mod text;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use kfd_events::internal::{Context, Entry, JsonLines, Listing, Subject};
use kfd_events::recording::Header;
use kfd_events::{EventMask, Item, Loss};

use super::spool::Spool;
use super::style::Style;
use crate::options::{AlertOptions, Countdown, Format, FormatOption};
use text::TextLines;

const BUFFER: usize = 128 * 1024;
/// With this much unwritten, memory events are counted and not printed. Other lines get twice the room.
const BACKLOG: usize = 4 << 20;

#[derive(Debug, Args)]
pub struct PrintOptions {
    #[command(flatten)]
    format: FormatOption,
    #[command(flatten)]
    countdown: Countdown,
    #[command(flatten)]
    alerts: AlertOptions,
}

#[derive(Debug)]
enum Lines {
    Text(TextLines),
    Json(JsonLines),
}

#[derive(Debug)]
pub struct Printer {
    listing: Listing,
    output: Output,
    stall_threshold: Duration,
}

/// Turns entries into lines, and writes them.
#[derive(Debug)]
struct Output {
    lines: Lines,
    buffer: Vec<u8>,
    countdown: Countdown,
    failure: Option<io::Error>,
    /// Without one, the printer writes standard output itself and waits for it.
    spool: Option<Spool>,
    /// What was not printed, because the spool was too far behind.
    skipped: Vec<Loss>,
}

impl Printer {
    /// With a spool it never waits, which suits a live stream. End that with
    /// [`into_spool`](Self::into_spool).
    pub fn new(options: &PrintOptions, spool: Option<Spool>) -> Self {
        let (header, stall_threshold) = (Header::default(), options.alerts.stall_threshold);
        let lines = match options.format.format {
            Format::Text => Lines::Text(TextLines::new(Style::for_stream(&io::stdout()))),
            Format::Json => Lines::Json(JsonLines::new(&header, None)),
        };
        let output = Output {
            lines,
            buffer: Vec::new(),
            countdown: options.countdown,
            failure: None,
            spool,
            skipped: Vec::new(),
        };
        Self { listing: Listing::new(&header, stall_threshold), output, stall_threshold }
    }

    pub fn into_spool(mut self) -> Option<Spool> {
        self.output.print_skipped(self.listing.context());
        self.write_out();
        self.output.spool
    }

    /// Starts on a stream. `file` is printed with each line, where there are several.
    pub fn begin(&mut self, header: &Header, file: Option<&str>) {
        self.listing = Listing::new(header, self.stall_threshold);
        match &mut self.output.lines {
            Lines::Text(lines) => lines.begin(self.listing.context(), file),
            Lines::Json(lines) => *lines = JsonLines::new(header, file),
        }
    }

    /// Takes the next item, and prints it if it `is_wanted` and is for people to see.
    pub fn push(&mut self, item: &Item, is_wanted: bool) {
        if self.is_done() {
            return;
        }
        self.listing.push(item, |entry, context| {
            if is_wanted {
                self.output.print_if_room(entry, context);
            }
        });
        if self.output.buffer.len() >= BUFFER {
            self.write_out();
        }
    }

    pub fn is_done(&self) -> bool {
        self.output.countdown.is_done() || self.output.failure.is_some()
    }

    /// Writes what is buffered. A failure makes the printer done, and `flush` returns it.
    pub fn write_out(&mut self) {
        self.output.write_out(self.listing.context());
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write_out();
        let Some(error) = &self.output.failure else { return Ok(()) };
        Err(io::Error::new(error.kind(), error.to_string()))
            .context("cannot write to standard output")
    }
}

impl Output {
    fn backlog(&self) -> usize {
        self.spool.as_ref().map_or(0, Spool::unwritten_bytes)
    }

    fn print(&mut self, entry: &Entry<'_>) {
        match &mut self.lines {
            Lines::Text(lines) => lines.write(entry, &mut self.buffer),
            Lines::Json(lines) => lines.write(entry, &mut self.buffer),
        }
    }

    fn print_if_room(&mut self, entry: &Entry<'_>, context: &Context) {
        match entry.subject {
            Subject::Item(item) if self.has_room_for(item, context) => self.countdown.push(item),
            Subject::StallOngoing(_) | Subject::StallEnded(_) if self.backlog() <= 2 * BACKLOG => {}
            _ => return,
        }
        self.print(entry);
    }

    /// An item with no room is counted in a loss, which is printed before its lane's next line.
    fn has_room_for(&mut self, item: &Item, context: &Context) -> bool {
        let backlog = self.backlog();
        if backlog < BACKLOG / 2 {
            self.print_skipped(context);
            return true;
        }
        let Some(loss) = Loss::from_discarded(item) else { return backlog < 2 * BACKLOG };
        let room = if EventMask::MEMORY.contains(loss.events) { BACKLOG } else { 2 * BACKLOG };
        let key = |loss: &Loss| (loss.gpu, loss.lane, loss.cause);
        match self.skipped.iter_mut().find(|earlier| key(earlier) == key(&loss)) {
            Some(earlier) => *earlier = earlier.union(loss),
            None if backlog < room => return true,
            None => self.skipped.push(loss),
        }
        false
    }

    fn print_skipped(&mut self, context: &Context) {
        for loss in std::mem::take(&mut self.skipped) {
            self.print(&Entry::for_item(&Item::Loss(loss), context));
        }
    }

    fn write_out(&mut self, context: &Context) {
        if self.backlog() < BACKLOG / 2 {
            self.print_skipped(context);
        }
        if self.buffer.is_empty() {
            return;
        }
        if let Some(spool) = &self.spool {
            spool.send(self.buffer.clone());
        } else if self.failure.is_none() {
            let mut stdout = io::stdout().lock();
            self.failure = stdout.write_all(&self.buffer).and_then(|()| stdout.flush()).err();
        }
        self.buffer.clear();
    }
}
