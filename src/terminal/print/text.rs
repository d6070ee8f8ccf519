//! One aligned line an item: time, GPU, process, kind, and the rest in words.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::io::Write;

use kfd_events::analysis::{Ending, Stall};
use kfd_events::internal::{Clock, Context, Entry, Subject, Tone};
use kfd_events::render::{Count, Nanos, TimeZone};
use kfd_events::{Cause, Detail, Fact, GpuId, Item, Location, LogEntry, Note, Pid, Text};

use crate::terminal::clock;
use crate::terminal::style::Style;

const TIME_WIDTH: usize = 15;
const RECENT_COLUMNS: usize = 16;

/// The middle of a line, and what it was made from.
#[derive(Debug)]
struct Columns {
    kind: &'static str,
    tone: Tone,
    location: Option<Location>,
    pid: Option<Pid>,
    namespace_pid: Option<Pid>,
    process: Option<Text>,
    text: String,
}

#[derive(Debug)]
pub struct TextLines {
    style: Style,
    clock: Clock,
    file: Option<Text>,
    gpu_indexes: HashMap<GpuId, usize>,
    recent: VecDeque<Columns>,
}

impl TextLines {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            clock: Clock::local(TimeZone::system(), 6),
            file: None,
            gpu_indexes: HashMap::new(),
            recent: VecDeque::new(),
        }
    }

    pub fn begin(&mut self, context: &Context, file: Option<&str>) {
        let header = context.header();
        // The clock learns the first day from this, so that it can tell when to show dates.
        if let Some(start) = header.started.and_then(|start| context.wall_clock.unix_nanos(start)) {
            self.clock.format(start);
        }
        self.file = file.map(Text::new);
        self.recent.clear();
        self.gpu_indexes = header.coverage.gpus.iter().map(|gpu| (gpu.id, gpu.index)).collect();
    }

    pub fn write(&mut self, entry: &Entry<'_>, output: &mut Vec<u8>) {
        match (entry.subject, &entry.buffer) {
            (Subject::Item(item), None) => self.write_line(entry, tone(item), item, output),
            (Subject::Item(item), Some(name)) => {
                self.write_line(
                    entry,
                    tone(item),
                    format_args!("{item}, buffer \"{}\"", Text::new(name)),
                    output,
                );
            }
            (Subject::StallOngoing(stall) | Subject::StallEnded(stall), _) => {
                let (tone, words) = describe_stall(stall);
                self.write_line(entry, tone, words, output);
            }
        }
    }

    fn write_line(
        &mut self,
        entry: &Entry<'_>,
        tone: Tone,
        words: impl Display,
        output: &mut Vec<u8>,
    ) {
        if let Some(file) = &self.file {
            let _ = write!(output, "{file}: ");
        }
        let time = match (entry.unix_ns, entry.time) {
            (Some(nanos), _) => self.clock.format(nanos),
            (None, Some(time)) => &clock::since_boot(time, 6),
            (None, None) => "-",
        };
        let _ = match self.style.has_colour || time.len() < TIME_WIDTH {
            true => write!(output, "{:>TIME_WIDTH$}", self.style.paint(Tone::Faint, time)),
            false => output.write_all(time.as_bytes()),
        };
        output.extend_from_slice(self.columns(entry, tone).as_bytes());
        // The GPUs of a cluster's hosts have the same PCI addresses.
        if let Some(host) = log_message(entry).and_then(LogEntry::host) {
            let _ = write!(output, "{}: ", Text::new(host));
        }
        let _ = writeln!(output, "{words}");
    }

    /// The GPU, the process and the kind. Most lines repeat those of a recent one, and padding them is slow.
    fn columns(&mut self, entry: &Entry<'_>, tone: Tone) -> &str {
        let (location, kind) = (location(entry), entry.name());
        let is_same = |it: &Columns| {
            (it.kind, it.tone, it.location, it.pid, it.namespace_pid)
                == (kind, tone, location, entry.pid, entry.namespace_pid)
                && it.process.as_ref() == entry.process
                && log_message(entry).is_none()
        };
        let place = self.recent.iter().position(is_same).unwrap_or_else(|| {
            let text = format!(
                "  {:<6}  {:<24} {:<16}  ",
                self.gpu(entry),
                process(entry),
                self.style.paint(tone, kind)
            );
            let (pid, namespace_pid, process) =
                (entry.pid, entry.namespace_pid, entry.process.cloned());
            self.recent.truncate(RECENT_COLUMNS - 1);
            self.recent.push_front(Columns {
                kind,
                tone,
                location,
                pid,
                namespace_pid,
                process,
                text,
            });
            0
        });
        &self.recent[place].text
    }

    fn gpu(&self, entry: &Entry<'_>) -> String {
        match location(entry) {
            Some(Location::Gpu(id)) => match self.gpu_indexes.get(&id) {
                Some(index) => format!("GPU {index}"),
                None => format!("{:#x}", id.get()),
            },
            Some(Location::LocalGpu(number)) => format!("GPU {number}"),
            _ => {
                log_message(entry).and_then(LogEntry::pci).map_or("-".into(), |pci| pci.to_string())
            }
        }
    }
}

fn location(entry: &Entry<'_>) -> Option<Location> {
    match entry.subject {
        Subject::Item(Item::Event(event)) => event.location(),
        Subject::Item(item) => item.gpu().map(Location::Gpu),
        Subject::StallOngoing(_) | Subject::StallEnded(_) => None,
    }
}

/// A message of the kernel's log names its own device and process.
fn log_message<'a>(entry: &Entry<'a>) -> Option<&'a LogEntry> {
    match entry.subject {
        Subject::Item(Item::Note(Note {
            fact: Fact::KernelLog(message) | Fact::JobError(message),
            ..
        })) => Some(message),
        _ => None,
    }
}

fn process(entry: &Entry<'_>) -> String {
    let (pid, name) = log_message(entry).and_then(LogEntry::process).unzip();
    match (name.or(entry.process), pid.or(entry.pid), entry.namespace_pid) {
        (Some(name), Some(pid), _) => format!("{name}[{pid}]"),
        (None, Some(pid), _) => format!("[{pid}]"),
        (_, None, Some(number)) => format!("[{number} in its namespace]"),
        (_, None, None) => "-".into(),
    }
}

fn tone(item: &Item) -> Tone {
    match item {
        Item::Event(event) => match event.detail {
            Detail::MigrateEnd { outcome, .. } if outcome.failed() => Tone::Critical,
            Detail::VmFault { .. } | Detail::GpuPreReset { .. } | Detail::Dropped { .. } => {
                Tone::Critical
            }
            Detail::ThermalThrottle { .. }
            | Detail::QueueEviction { .. }
            | Detail::QueueRestore { rescheduled: true, .. } => Tone::Warning,
            Detail::QueueRestore { .. } | Detail::GpuPostReset { .. } => Tone::Good,
            Detail::MigrateStart { .. } | Detail::MigrateEnd { .. } => Tone::Info,
            _ => Tone::Plain,
        },
        Item::Note(note)
            if !matches!(
                note.fact,
                Fact::GpuRemoved(_) | Fact::KernelLog(_) | Fact::JobError(_)
            ) =>
        {
            Tone::Strong
        }
        _ => Tone::Critical,
    }
}

/// The words of an alert.
pub fn describe_stall(stall: &Stall) -> (Tone, String) {
    let (tone, state) = describe_state(stall);
    match (stall.blame.cause, stall.blame.by()) {
        (Cause::Unknown, None) => (tone, state),
        _ => (tone, format!("{state}; stopped {}", stall.blame)),
    }
}

fn describe_state(stall: &Stall) -> (Tone, String) {
    let took = Nanos(stall.certain_ns());
    let retries = Count(stall.retries, "retry");
    let cause = stall.trigger.map_or("its start was not seen", |trigger| trigger.meaning());
    match stall.ending {
        Ending::Open if stall.retries > 0 => {
            (Tone::Critical, format!("stopped for {took} and still retrying ({retries}): {cause}"))
        }
        Ending::Open => {
            (Tone::Critical, format!("stopped for {took} and not yet restored: {cause}"))
        }
        Ending::Reset if stall.is_ongoing() => {
            (Tone::Critical, format!("still stopped after a GPU reset, for {took} so far"))
        }
        Ending::Restored => (Tone::Good, format!("running again after {took} and {retries}")),
        Ending::Exit | Ending::Reset => {
            (Tone::Warning, format!("exited while stopped, after {took}"))
        }
        _ => (Tone::Warning, format!("lost track of it after {took}")),
    }
}
