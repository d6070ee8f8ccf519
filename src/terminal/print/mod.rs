//! Items as lines on standard output.

mod json;
mod text;

pub use text::describe as describe_stall;

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kfd_events::analysis::{BufferNames, ProcessTable, Stall, StallAlert, StallAlerts};
use kfd_events::recording::Header;
use kfd_events::{BootTime, Counters, EventMask, Fact, GpuId, Item, Loss, Note, Pid, Text};

use super::clock::{self, Clock};
use super::spool::Spool;
use super::style::Style;
use crate::options::{AlertOptions, Countdown, Format, FormatOption};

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

/// What the stream has told so far, which the lines draw on.
#[derive(Debug, Default)]
struct Background {
    file: Option<String>,
    simulated: bool,
    offset: Option<i64>,
    indices: HashMap<GpuId, usize>,
    processes: ProcessTable,
    buffers: BufferNames,
}

/// Whom a line is about.
#[derive(Debug, Clone, Copy, Default)]
struct Who {
    pid: Option<Pid>,
    namespace_pid: Option<Pid>,
}

impl Background {
    fn buffer(&self, item: &Item) -> Option<String> {
        if let Item::Event(event) = item { self.buffers.of(event) } else { None }
    }

    fn name(&self, who: Who, time: Option<BootTime>) -> Option<&Text> {
        self.processes.name(who.pid?, time.unwrap_or(BootTime::from_nanos(0)))
    }
}

/// The part of the printer that makes lines.
#[derive(Debug)]
struct Lines {
    buffer: Vec<u8>,
    format: Format,
    style: Style,
    clock: Clock,
    background: Background,
}

impl Lines {
    fn item(&mut self, item: &Item) {
        match self.format {
            Format::Json => json::item(self, item),
            Format::Text => text::item(self, item),
        }
    }
}

#[derive(Debug)]
pub struct Printer {
    lines: Lines,
    alerts: Option<StallAlerts>,
    stall_threshold: Duration,
    countdown: Countdown,
    failure: Option<io::Error>,
    /// Without one, the printer writes standard output itself and waits for it.
    spool: Option<Spool>,
    /// What was not printed, because the spool was too far behind.
    skipped: Vec<Loss>,
}

impl Printer {
    pub fn new(options: &PrintOptions) -> Self {
        let format = options.format.format;
        let lines = Lines {
            buffer: Vec::new(),
            format,
            style: Style::of(&io::stdout()),
            clock: if format == Format::Json { Clock::rfc_3339() } else { Clock::local(6) },
            background: Background::default(),
        };
        Self {
            lines,
            alerts: None,
            stall_threshold: options.alerts.stall_threshold,
            countdown: options.countdown,
            failure: None,
            spool: None,
            skipped: Vec::new(),
        }
    }

    /// A printer that never waits, for a live stream. End it with [`into_spool`](Self::into_spool).
    pub fn spooled(options: &PrintOptions, spool: Spool) -> Self {
        Self { spool: Some(spool), ..Self::new(options) }
    }

    pub fn into_spool(mut self) -> Option<Spool> {
        self.print_skipped();
        self.write_out();
        self.spool
    }

    /// Starts on a stream. `file` is printed with each line, where there are several.
    pub fn begin(&mut self, header: &Header, file: Option<&str>) {
        // The clock learns the first day from this, so that it can tell when to show dates.
        if let Some(start) = clock::unix_nanos(header.started, header.wall_clock_offset) {
            self.lines.clock.format(start);
        }
        self.alerts = Some(StallAlerts::new(header, self.stall_threshold));
        self.lines.background = Background {
            file: file.map(str::to_owned),
            simulated: header.coverage.simulated,
            offset: header.wall_clock_offset,
            indices: header.coverage.gpus.iter().map(|gpu| (gpu.id, gpu.index)).collect(),
            ..Background::default()
        };
    }

    /// Takes the next item, and prints it if it `is_wanted` and is for people to see.
    pub fn push(&mut self, item: &Item, is_wanted: bool) {
        if self.is_done() {
            return;
        }
        let backlog = self.spool.as_ref().map_or(0, Spool::unwritten_bytes);
        if is_wanted && is_shown(item) && self.has_room_for(item, backlog) {
            self.lines.item(item);
            self.countdown.push(item);
        }
        let lines = &mut self.lines;
        if let Some(alerts) = &mut self.alerts {
            alerts.push(item, |alert| {
                let (name, stall) = match alert {
                    _ if !is_wanted || backlog > 2 * BACKLOG => return,
                    StallAlert::Ongoing(stall) => ("stall_ongoing", stall),
                    StallAlert::Ended(stall) => ("stall_ended", stall),
                    _ => return,
                };
                match lines.format {
                    Format::Json => json::stall(lines, name, &stall),
                    Format::Text => text::stall(lines, name, &stall),
                }
            });
        }
        lines.background.processes.push(item);
        lines.background.buffers.push(item);
        if let Item::Note(Note { fact: Fact::WallClockOffset(offset), .. }) = item {
            lines.background.offset = Some(*offset);
        }
        if lines.buffer.len() >= BUFFER {
            self.write_out();
        }
    }

    /// If it has none, the item is counted in a loss, which is printed before its lane's next line.
    fn has_room_for(&mut self, item: &Item, backlog: usize) -> bool {
        if backlog < BACKLOG / 2 {
            self.print_skipped();
            return true;
        }
        let Some(loss) = Loss::of_discarded(item) else { return backlog < 2 * BACKLOG };
        let room = if EventMask::MEMORY.contains(loss.events) { BACKLOG } else { 2 * BACKLOG };
        let key = |loss: &Loss| (loss.gpu, loss.lane, loss.cause);
        match self.skipped.iter_mut().find(|earlier| key(earlier) == key(&loss)) {
            Some(earlier) => *earlier = earlier.union(loss),
            None if backlog < room => return true,
            None => self.skipped.push(loss),
        }
        false
    }

    fn print_skipped(&mut self) {
        for loss in self.skipped.drain(..) {
            self.lines.item(&Item::Loss(loss));
        }
    }

    pub fn is_done(&self) -> bool {
        self.countdown.is_done() || self.failure.is_some()
    }

    /// Writes what is buffered. A failure makes the printer done, and `flush` returns it.
    pub fn write_out(&mut self) {
        if self.spool.as_ref().is_some_and(|spool| spool.unwritten_bytes() < BACKLOG / 2) {
            self.print_skipped();
        }
        if self.lines.buffer.is_empty() {
            return;
        }
        if let Some(spool) = &self.spool {
            spool.send(self.lines.buffer.clone());
        } else if self.failure.is_none() {
            let mut stdout = io::stdout().lock();
            self.failure = stdout.write_all(&self.lines.buffer).and_then(|()| stdout.flush()).err();
        }
        self.lines.buffer.clear();
    }

    pub fn flush(&mut self) -> Result<()> {
        self.write_out();
        let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
        self.failure
            .as_ref()
            .map(copy)
            .map_or(Ok(()), Err)
            .context("cannot write to standard output")
    }
}

fn is_shown(item: &Item) -> bool {
    match item {
        Item::Note(Note { fact: Fact::Counters(counters), .. }) => {
            let Counters { stalled_ns, page_faults, bytes_to_gpu, bytes_to_system, .. } = *counters;
            [Some(stalled_ns), page_faults, bytes_to_gpu, bytes_to_system]
                .iter()
                .flatten()
                .any(|&growth| growth > 0)
        }
        Item::Note(note) => {
            matches!(
                note.fact,
                Fact::KernelLog(_)
                    | Fact::Unrecorded(_)
                    | Fact::GpuAdded(_)
                    | Fact::GpuRemoved(_)
                    | Fact::RegionStart(_)
                    | Fact::RegionEnd(_)
            )
        }
        Item::Flushed(_) => false,
        _ => true,
    }
}

impl Who {
    fn of_item(item: &Item) -> Self {
        match item {
            Item::Event(event) => Self { pid: event.pid, namespace_pid: event.namespace_pid() },
            Item::Note(Note { fact: Fact::Counters(counters), .. }) => {
                Self { pid: Some(counters.pid), namespace_pid: None }
            }
            _ => Self::default(),
        }
    }

    fn of_stall(stall: &Stall) -> Self {
        Self { pid: stall.pid, namespace_pid: stall.namespace_pid }
    }
}
