//! Items as lines on standard output.

mod json;
mod text;

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use kfd_events::analysis::{StallAlert, StallAlerts};
use kfd_events::recording::Header;
use kfd_events::{Counters, Fact, GpuId, Item, Note, Pid, Text};

use super::clock::{self, Clock};
use super::style::Style;
use crate::options::values;
use crate::options::{Format, FormatOption};

const BUFFER: usize = 128 * 1024;
const MAX_NAMES: usize = 16_384;

#[derive(Debug, Args)]
pub struct PrintOptions {
    #[command(flatten)]
    format: FormatOption,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Announce a stall that is still being retried after this long
    #[arg(long, value_name = "TIME", value_parser = values::duration, default_value = "1s")]
    stall_threshold: Duration,
}

/// What the stream has told so far, which the lines draw on.
#[derive(Debug, Default)]
struct Background {
    file: Option<String>,
    simulated: bool,
    offset: Option<i64>,
    indices: HashMap<GpuId, usize>,
    names: HashMap<Pid, Text>,
    /// The last name that was looked up, since one process's events come in runs.
    latest: Option<(Pid, Option<Text>)>,
}

impl Background {
    fn name(&mut self, pid: Option<Pid>) -> Option<&Text> {
        let pid = pid?;
        if self.latest.as_ref().is_none_or(|latest| latest.0 != pid) {
            self.latest = Some((pid, self.names.get(&pid).cloned()));
        }
        self.latest.as_ref()?.1.as_ref()
    }

    fn learn(&mut self, fact: &Fact) {
        self.latest = None;
        match fact {
            Fact::WallClockOffset(offset) => self.offset = Some(*offset),
            Fact::ProcessName(pid, name) => {
                if self.names.len() >= MAX_NAMES {
                    self.names.clear();
                }
                self.names.insert(*pid, name.clone());
            }
            Fact::ProcessExit(pid) => _ = self.names.remove(pid),
            _ => {}
        }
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

#[derive(Debug)]
pub struct Printer {
    lines: Lines,
    alerts: Option<StallAlerts>,
    stall_threshold: Duration,
    events_left: Option<u64>,
    failure: Option<io::Error>,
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
            stall_threshold: options.stall_threshold,
            events_left: options.count,
            failure: None,
        }
    }

    /// Starts on a stream. `file` is printed with each line, where there are several.
    pub fn begin(&mut self, header: &Header, file: Option<&str>) {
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
        let lines = &mut self.lines;
        if is_wanted && is_shown(item) {
            match lines.format {
                Format::Json => json::item(lines, item),
                Format::Text => text::item(lines, item),
            }
            if let (Item::Event(_), Some(left)) = (item, &mut self.events_left) {
                *left -= 1;
            }
        }
        if let Some(alerts) = &mut self.alerts {
            alerts.push(item, |alert| {
                let (name, stall) = match alert {
                    _ if !is_wanted => return,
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
        if let Item::Note(note) = item {
            lines.background.learn(&note.fact);
        }
        if lines.buffer.len() >= BUFFER {
            self.write_out();
        }
    }

    pub fn is_done(&self) -> bool {
        self.events_left == Some(0) || self.failure.is_some()
    }

    /// Writes what is buffered. A failure makes the printer done, and `flush` returns it.
    pub fn write_out(&mut self) {
        if self.failure.is_none() {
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
                Fact::GpuAdded(_) | Fact::GpuRemoved(_) | Fact::RegionStart(_) | Fact::RegionEnd(_)
            )
        }
        Item::Flushed(_) => false,
        _ => true,
    }
}

fn pid_of(item: &Item) -> Option<Pid> {
    match item {
        Item::Event(event) => event.pid,
        Item::Note(Note { fact: Fact::Counters(counters), .. }) => Some(counters.pid),
        _ => None,
    }
}
