//! Follows the kernel's stack traces, and makes a message of each one that passes through the driver.

use super::driver_prefix::MODULES;
use super::part::{Part, Process, TraceKind, TracePart};
use super::trouble::is_about_the_display;
use crate::event::log::failure::Failure;
use crate::event::log::{LogContext, LogEntry, Logged, Unexplained};
use crate::event::text::Text;
use crate::recording::labels::first_word;

/// A driver that is built into the kernel has no module's name after its functions.
const FUNCTION_STARTS: [&str; 3] = ["amdgpu_", "kfd_", "svm_range_"];

pub(super) fn is_warning(text: &[u8]) -> bool {
    text.starts_with(b"WARNING: ") || text.starts_with(b"UBSAN: ")
}

/// Reads a warning's first line or a frame. The other lines of a trace have rows.
pub(super) fn read(text: &[u8], names_the_driver: fn(&[u8]) -> bool) -> Option<Part> {
    if !is_warning(text) {
        return read_frame(text).map(Part::Trace);
    }
    let words = String::from_utf8_lossy(text).to_ascii_lowercase();
    // UBSAN objects to how the power tables of old GPUs declare their arrays, at every boot.
    let is_harmless =
        is_about_the_display(&words) || (words.starts_with("ubsan") && words.contains("/pm/"));
    Some(match names_the_driver(text) && !is_harmless {
        true => Part::Start(Logged::Unexplained(Unexplained::Unknown), None),
        false => Part::Trace(TracePart::Head(
            if is_harmless { TraceKind::Settled } else { TraceKind::Warning },
            None,
        )),
    })
}

/// `kfd_ioctl+0x2c7/0x4b0 [amdgpu]`. A frame behind `?` is a guess of the kernel's, and names nobody.
fn read_frame(text: &[u8]) -> Option<TracePart> {
    let starts = ["RIP: 0010:", "pc : "];
    let frame = starts.iter().find_map(|start| text.strip_prefix(start.as_bytes())).unwrap_or(text);
    let is_guess = frame.starts_with(b"? ");
    let (place, rest) = first_word(frame.strip_prefix(b"? ").unwrap_or(frame));
    let (function, _) = str::from_utf8(place).ok()?.split_once("+0x")?;
    let module = str::from_utf8(first_word(rest).0).ok()?.trim_matches(['[', ']']);
    let is_drivers = MODULES.contains(&module)
        || FUNCTION_STARTS.iter().any(|start| function.starts_with(start));
    let function = function.split('.').next().filter(|_| !is_guess).unwrap_or_default();
    Some(TracePart::Frame { function: Text::new(function), is_drivers: is_drivers && !is_guess })
}

/// The trace that a host is printing.
#[derive(Debug)]
pub(super) struct Trace {
    kind: TraceKind,
    task: Process,
    has_frames: bool,
    waits_for_fence: bool,
    lines: Vec<Vec<u8>>,
}

impl Trace {
    pub(super) fn new(kind: TraceKind) -> Self {
        Self { kind, task: None, has_frames: false, waits_for_fence: false, lines: Vec::new() }
    }

    /// Returns the trace's message once it has reached its first frame in the driver.
    pub(super) fn add(&mut self, part: TracePart, line: Vec<u8>) -> Option<LogEntry> {
        match part {
            // A crash announces itself in several lines.
            TracePart::Head(TraceKind::Crash, _)
                if self.kind == TraceKind::Crash && !self.has_frames => {}
            TracePart::Head(kind, task) => {
                *self = Self { task, lines: vec![line], ..Self::new(kind) }
            }
            // A crash repeats its first frame after its end.
            _ if self.kind == TraceKind::Settled => {}
            TracePart::End => *self = Self::new(TraceKind::Warning),
            TracePart::Task(task)
                if self.kind == TraceKind::Crash && self.task.is_none() && task.is_some() =>
            {
                self.task = task;
                self.lines.push(line);
            }
            TracePart::Task(_) => {}
            TracePart::Frame { function, is_drivers: true } => {
                self.lines.push(line);
                return std::mem::replace(self, Self::new(TraceKind::Settled)).into_entry(function);
            }
            TracePart::Frame { function, .. } => {
                self.has_frames = true;
                if !self.waits_for_fence && function.as_bytes().starts_with(b"dma_fence") {
                    self.waits_for_fence = true;
                    self.lines.push(line);
                }
            }
        }
        None
    }

    fn into_entry(self, function: Text) -> Option<LogEntry> {
        let logged = match self.kind {
            TraceKind::Crash => Logged::Failure(Failure::DriverCrash(function)),
            TraceKind::HungTask => Logged::Failure(Failure::HungTask {
                function,
                waits_for_fence: self.waits_for_fence,
            }),
            TraceKind::OutOfMemory => Logged::Context(LogContext::AllocationFailed),
            _ if is_about_the_display(&function.to_string_lossy()) => return None,
            _ => Logged::Unexplained(Unexplained::Unknown),
        };
        Some(LogEntry { process: self.task, lines: self.lines, ..LogEntry::new(logged) })
    }
}
