//! One aligned line an item: time, GPU, process, kind, and the rest in words.

use std::fmt::Display;
use std::io::Write;

use kfd_events::analysis::{Ending, Stall};
use kfd_events::render::{Count, Nanos};
use kfd_events::{BootTime, Cause, Detail, Fact, Item, Location, LogEntry, Note, Text};

use super::{Lines, Who, clock};
use crate::terminal::style::Tone;

struct Row<'a> {
    time: Option<BootTime>,
    gpu: Option<Location>,
    /// A message of the kernel's log names its own device and process.
    entry: Option<&'a LogEntry>,
    who: Who,
    kind: &'a str,
    tone: Tone,
    words: &'a dyn Display,
}

fn write(lines: &mut Lines, row: &Row) {
    let Lines { buffer, style, clock, background, .. } = lines;
    let time = match (clock::unix_nanos(row.time, background.offset), row.time) {
        (Some(nanos), _) => clock.format(nanos).to_owned(),
        (None, Some(time)) => clock::since_boot(time, 6),
        (None, None) => "-".into(),
    };
    let gpu = match row.gpu {
        Some(Location::Gpu(id)) => match background.indices.get(&id) {
            Some(index) => format!("GPU {index}"),
            None => format!("{:#x}", id.get()),
        },
        Some(Location::LocalGpu(number)) => format!("GPU {number}"),
        _ => row.entry.and_then(LogEntry::pci).map_or("-".into(), |pci| pci.to_string()),
    };
    let (pid, name) = row.entry.and_then(LogEntry::process).unzip();
    let name = name.or(background.name(row.who, row.time));
    let process = match (name, pid.or(row.who.pid), row.who.namespace_pid) {
        (Some(name), Some(pid), _) => format!("{name}[{pid}]"),
        (None, Some(pid), _) => format!("[{pid}]"),
        (_, None, Some(number)) => format!("[{number} in its namespace]"),
        (_, None, None) => "-".into(),
    };
    if let Some(file) = &background.file {
        let _ = write!(buffer, "{}: ", Text::new(file));
    }
    let (time, kind) = (style.paint(Tone::Faint, time), style.paint(row.tone, row.kind));
    let _ = writeln!(buffer, "{time:>15}  {gpu:<6}  {process:<24} {kind:<16}  {}", row.words);
}

fn tone(item: &Item) -> Tone {
    match item {
        Item::Event(event) => match event.detail {
            Detail::MigrateEnd { outcome, .. } if outcome.failed() => Tone::Bad,
            Detail::VmFault { .. } | Detail::GpuPreReset { .. } | Detail::Dropped { .. } => {
                Tone::Bad
            }
            Detail::ThermalThrottle { .. }
            | Detail::QueueEviction { .. }
            | Detail::QueueRestore { rescheduled: true, .. } => Tone::Wary,
            Detail::QueueRestore { .. } | Detail::GpuPostReset { .. } => Tone::Good,
            Detail::MigrateStart { .. } | Detail::MigrateEnd { .. } => Tone::Cool,
            _ => Tone::Plain,
        },
        Item::Note(note) if !matches!(note.fact, Fact::GpuRemoved(_) | Fact::KernelLog(_)) => {
            Tone::Strong
        }
        _ => Tone::Bad,
    }
}

pub(super) fn item(lines: &mut Lines, item: &Item) {
    let entry = match item {
        Item::Note(Note { fact: Fact::KernelLog(entry), .. }) => Some(&**entry),
        _ => None,
    };
    let gpu = match item {
        Item::Event(event) => event.location(),
        _ => item.gpu().map(Location::Gpu),
    };
    let named =
        lines.background.buffer(item).map(|name| format!("{item}, buffer \"{}\"", Text::new(name)));
    write(
        lines,
        &Row {
            time: item.time(),
            gpu,
            entry,
            who: Who::of_item(item),
            kind: item.name(),
            tone: tone(item),
            words: named.as_ref().map_or(item, |words| words),
        },
    );
}

pub(super) fn stall(lines: &mut Lines, kind: &str, stall: &Stall) {
    let (tone, words) = describe(stall);
    write(
        lines,
        &Row {
            time: Some(stall.end),
            gpu: None,
            entry: None,
            who: Who::of_stall(stall),
            kind,
            tone,
            words: &words,
        },
    );
}

/// The words of an alert.
pub fn describe(stall: &Stall) -> (Tone, String) {
    let (tone, state) = describe_state(stall);
    match (stall.blame.cause, stall.blame.by()) {
        (Cause::Unknown, None) => (tone, state),
        _ => (tone, format!("{state}; stopped {}", stall.blame)),
    }
}

fn describe_state(stall: &Stall) -> (Tone, String) {
    let took = Nanos(stall.waited_until.as_nanos() - stall.start.as_nanos());
    let retries = Count(stall.retries, "retry");
    let cause = stall.trigger.map_or("its start was not seen", |trigger| trigger.meaning());
    match stall.ending {
        Ending::Open if stall.retries > 0 => {
            (Tone::Bad, format!("stopped for {took} and still retrying ({retries}): {cause}"))
        }
        Ending::Open => (Tone::Bad, format!("stopped for {took} and not yet restored: {cause}")),
        Ending::Reset if stall.is_ongoing() => {
            (Tone::Bad, format!("stopped for {took}, and a reset has left it so"))
        }
        Ending::Restored => (Tone::Good, format!("running again after {took} and {retries}")),
        Ending::Exit | Ending::Reset => (Tone::Wary, format!("exited while stopped, after {took}")),
        _ => (Tone::Wary, format!("lost track of it after {took}")),
    }
}
