//! Puts the lines of one message together. The lines of several devices and hosts can be mixed.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::line::ParsedLine;
use super::part::{Part, TraceKind};
use super::traces::{self, Trace};
use crate::event::gpu::PciAddress;
use crate::event::item::Item;
use crate::event::log::boot::Boot;
use crate::event::log::family::Family;
use crate::event::log::{Fault, LogContext, LogEntry, Logged, RingTimeout, Unexplained};
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, SECOND_NS};

const MAX_OPEN: usize = 64;
/// Of the traces and GPUs that are remembered. With more, they are all forgotten.
const MAX_REMEMBERED: usize = 16_384;
/// The lines of a message follow each other at once, but a date can be cut to whole seconds.
const LONGEST_MESSAGE_NS: u64 = SECOND_NS;
/// A serial console slows a trace down.
const LONGEST_PAUSE_IN_TRACE_NS: u64 = 5 * SECOND_NS;

#[derive(Debug)]
struct Open {
    time: BootTime,
    entry: LogEntry,
    last_place: Option<u8>,
    /// The driver prints the fields of a status of zero, although they then mean nothing.
    has_zero_status: bool,
    is_closed: bool,
}

impl Open {
    fn new(time: BootTime, entry: LogEntry) -> Self {
        Self { time, entry, last_place: Some(0), has_zero_status: false, is_closed: false }
    }

    fn takes(&self, boot: &Boot, parsed: &ParsedLine) -> bool {
        let fits = match (&parsed.part, &self.entry.logged) {
            (Part::Start(..), _) => false,
            (Part::Field, Logged::Fault(_)) => true,
            (Part::Process(_), Logged::RingTimeout(..)) | (_, Logged::Fault(_)) => {
                self.last_place < parsed.part.place()
            }
            _ => false,
        };
        fits && !self.is_closed && self.entry.pci == parsed.pci && self.entry.boot == *boot
    }

    fn add(&mut self, ParsedLine { part, line, .. }: ParsedLine) {
        if part == Part::Field {
            return;
        }
        self.last_place = part.place();
        self.entry.lines.push(line);
        match (part, &mut self.entry.logged) {
            (Part::Start(logged, process), own) => (*own, self.entry.process) = (logged, process),
            (Part::Process(process), _) => self.entry.process = process,
            (Part::Address(address), Logged::Fault(fault)) => fault.address = address,
            (Part::Status(status), _) => self.has_zero_status = status == Some(0),
            _ if self.has_zero_status => {}
            (Part::Client(client), Logged::Fault(fault)) => fault.client = client,
            (Part::IsWrite(is_write), Logged::Fault(fault)) => fault.is_write = is_write,
            _ => {}
        }
        self.is_closed = match self.entry.logged {
            Logged::Fault(_) => self.last_place == Part::IsWrite(None).place(),
            Logged::RingTimeout(RingTimeout { recovery: None, .. }) => self.entry.lines.len() > 1,
            _ => true,
        };
    }
}

/// Each message waits for those that began before it, so that they come out in order.
#[derive(Debug, Default)]
pub(crate) struct Entries {
    open: Vec<Open>,
    /// Each host's trace, and the time of its last line.
    traces: HashMap<Boot, (Trace, BootTime)>,
    /// The devices that the driver has spoken of, and whether a line has shown their family.
    gpus: HashSet<(Boot, Option<PciAddress>, bool)>,
    /// Set if whoever takes the messages knows the GPUs, and drops the messages about other devices.
    trusts_any_device: bool,
}

impl Entries {
    pub(crate) fn for_known_gpus() -> Self {
        Self { trusts_any_device: true, ..Self::default() }
    }

    pub(crate) fn push(
        &mut self,
        boot: &Boot,
        time: BootTime,
        mut parsed: ParsedLine,
        sink: &mut dyn FnMut(Item),
    ) {
        if self.traces.len().max(self.gpus.len()) > MAX_REMEMBERED {
            (self.traces, self.gpus) = Default::default();
        }
        if let Part::Trace(part) = parsed.part {
            let (trace, last) =
                self.traces.entry(boot.clone()).or_insert((Trace::new(TraceKind::Warning), time));
            if std::mem::replace(last, time).as_nanos().abs_diff(time.as_nanos())
                > LONGEST_PAUSE_IN_TRACE_NS
            {
                *trace = Trace::new(TraceKind::Warning);
            }
            let entry = trace.add(part, parsed.line);
            return entry.into_iter().for_each(|entry| self.push_whole(boot, time, entry, sink));
        }
        if traces::is_warning(&parsed.line) {
            self.traces.insert(boot.clone(), (Trace::new(TraceKind::Settled), time));
        }
        if !self.is_wanted(boot, &parsed) {
            return;
        }

        // Other lines can land in the middle of a message, and do not end it.
        let is_aside =
            matches!(parsed.part, Part::Start(Logged::Context(_) | Logged::Unexplained(_), _));
        for open in self.open.iter_mut().filter(|open| open.entry.boot.host == boot.host) {
            let is_old = open.time.as_nanos().abs_diff(time.as_nanos()) > LONGEST_MESSAGE_NS;
            let is_followed =
                open.entry.pci == parsed.pci && !is_aside && !open.takes(boot, &parsed);
            open.is_closed |= is_old || is_followed;
        }
        if let Some(open) = self.open.iter_mut().find(|open| open.takes(boot, &parsed)) {
            open.add(parsed);
        } else {
            // An excerpt can start in the middle of a fault. Its last lines alone say too little.
            if matches!(parsed.part, Part::Process(_) | Part::Die | Part::Field | Part::IsWrite(_))
            {
                parsed.part = Part::Start(Logged::Unexplained(Unexplained::SideEffect), None);
            }
            let entry = LogEntry {
                boot: boot.clone(),
                pci: parsed.pci,
                ..LogEntry::new(Logged::Fault(Fault::default()))
            };
            self.open.push_mut(Open::new(time, entry)).add(parsed);
        }
        self.emit_closed(sink);
    }

    /// Takes a message that needs no more lines.
    pub(crate) fn push_whole(
        &mut self,
        boot: &Boot,
        time: BootTime,
        entry: LogEntry,
        sink: &mut dyn FnMut(Item),
    ) {
        self.open.push(Open {
            is_closed: true,
            ..Open::new(time, LogEntry { boot: boot.clone(), ..entry })
        });
        self.emit_closed(sink);
    }

    /// Of a GPU's routine lines, only the first and the first that shows its family are of use.
    fn is_wanted(&mut self, boot: &Boot, parsed: &ParsedLine) -> bool {
        let key = |has_family| (boot.clone(), parsed.pci, has_family);
        match parsed.part {
            _ if parsed.is_about_any_device => {
                self.trusts_any_device || self.gpus.contains(&key(false))
            }
            Part::Start(Logged::Context(LogContext::Routine), _) => {
                let has_family = Family::shown_by(std::slice::from_ref(&parsed.line)).is_some();
                self.gpus.insert(key(false)) | (has_family && self.gpus.insert(key(true)))
            }
            Part::Start(Logged::Context(LogContext::BarUnassigned), _) => true,
            Part::Start(..) if parsed.pci.is_some() => {
                self.gpus.insert(key(false));
                true
            }
            _ => true,
        }
    }

    pub(crate) fn flush(&mut self, sink: &mut dyn FnMut(Item)) {
        self.emit(self.open.len(), sink);
    }

    /// Whether a message that began at or after `time` may still get more lines.
    pub(crate) fn has_open_since(&self, time: BootTime) -> bool {
        self.open.last().is_some_and(|open| open.time >= time)
    }

    fn emit_closed(&mut self, sink: &mut dyn FnMut(Item)) {
        let closed = self.open.iter().take_while(|open| open.is_closed).count();
        self.emit(closed.max(self.open.len().saturating_sub(MAX_OPEN)), sink);
    }

    fn emit(&mut self, count: usize, sink: &mut dyn FnMut(Item)) {
        for Open { time, entry, .. } in self.open.drain(..count) {
            sink(Item::Note(Note { time, fact: Fact::from_entry(entry) }));
        }
    }
}

/// The message that a recording kept as these lines, unless this release does not know it.
pub(crate) fn recorded_entry<'a>(lines: impl Iterator<Item = Cow<'a, [u8]>>) -> Option<LogEntry> {
    let (mut entries, mut first) = (Entries::for_known_gpus(), None);
    let sink = &mut |item| _ = first.get_or_insert(item);
    lines
        .filter_map(|line| ParsedLine::read(&line))
        .for_each(|parsed| entries.push(&Boot::default(), BootTime::BOOT, parsed, sink));
    entries.flush(sink);
    if let Item::Note(Note { fact: Fact::KernelLog(entry), .. }) = first? {
        Some(*entry)
    } else {
        None
    }
}
