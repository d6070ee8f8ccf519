//! Puts the lines of one message together. The lines of several devices can be mixed.

use std::borrow::Cow;

use super::messages::{Part, read};
use crate::event::gpu::PciAddress;
use crate::event::item::Item;
use crate::event::log::{Fault, LogEntry, Logged};
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, SECOND_NS};

const MAX_OPEN: usize = 64;
/// The lines of a message follow each other at once, but a date can be cut to whole seconds.
const LONGEST_MESSAGE_NS: u64 = SECOND_NS;

#[derive(Debug, Clone)]
pub(super) struct ParsedLine {
    pub(super) pci: Option<PciAddress>,
    pub(super) part: Part,
    line: Vec<u8>,
}

impl ParsedLine {
    pub(super) fn read(line: &[u8]) -> Option<Self> {
        read(line).map(|(pci, part)| Self { pci, part, line: line.to_vec() })
    }
}

#[derive(Debug)]
struct Open {
    time: BootTime,
    entry: LogEntry,
    last_place: u8,
}

impl Open {
    fn takes(&self, parsed: &ParsedLine) -> bool {
        let fits = match (&parsed.part, &self.entry.logged) {
            (Part::Start(..), _) => false,
            (Part::Process(_), Logged::RingTimeout(..)) | (_, Logged::Fault(_)) => true,
            _ => false,
        };
        fits && self.entry.pci == parsed.pci && self.last_place < parsed.part.place()
    }

    fn add(&mut self, ParsedLine { part, line, .. }: ParsedLine) {
        self.last_place = part.place();
        self.entry.lines.push(line);
        match (part, &mut self.entry.logged) {
            (Part::Start(logged, process), own) => (*own, self.entry.process) = (logged, process),
            (Part::Process(process), _) => self.entry.process = process,
            (Part::Address(address), Logged::Fault(fault)) => fault.address = address,
            (Part::Client(client), Logged::Fault(fault)) => fault.client = client,
            (Part::IsWrite(is_write), Logged::Fault(fault)) => fault.is_write = is_write,
            _ => {}
        }
    }

    fn is_whole(&self) -> bool {
        match self.entry.logged {
            Logged::Fault(_) => self.last_place == Part::IsWrite(None).place(),
            Logged::RingTimeout(_, None) => self.entry.lines.len() > 1,
            _ => true,
        }
    }
}

/// Each message waits for those that began before it, so that they come out in order.
#[derive(Debug, Default)]
pub(super) struct Entries(Vec<(Open, bool)>);

impl Entries {
    pub(super) fn push(&mut self, time: BootTime, parsed: ParsedLine, sink: &mut dyn FnMut(Item)) {
        for (open, is_closed) in &mut self.0 {
            let is_old = open.time.as_nanos().abs_diff(time.as_nanos()) > LONGEST_MESSAGE_NS;
            let is_followed = open.entry.pci == parsed.pci && !open.takes(&parsed);
            *is_closed |= is_old || is_followed || open.is_whole();
        }
        let taker = self.0.iter_mut().find(|(open, is_closed)| !is_closed && open.takes(&parsed));
        match (taker, &parsed.part) {
            (Some((open, _)), _) => open.add(parsed),
            (None, Part::Process(_) | Part::IsWrite(_)) => {}
            // An excerpt can start in the middle of a fault.
            (None, _) => {
                let logged = Logged::Fault(Fault::default());
                let entry = LogEntry { pci: parsed.pci, process: None, logged, lines: Vec::new() };
                let mut open = Open { time, entry, last_place: 0 };
                open.add(parsed);
                self.0.push((open, false));
            }
        }
        let done = self.0.iter().take_while(|(open, is_closed)| *is_closed || open.is_whole());
        self.emit(done.count().max(self.0.len().saturating_sub(MAX_OPEN)), sink);
    }

    pub(super) fn flush(&mut self, sink: &mut dyn FnMut(Item)) {
        self.emit(self.0.len(), sink);
    }

    /// Whether a message that began at or after `time` may still get more lines.
    pub(super) fn has_open_since(&self, time: BootTime) -> bool {
        self.0.last().is_some_and(|(open, _)| open.time >= time)
    }

    fn emit(&mut self, count: usize, sink: &mut dyn FnMut(Item)) {
        for (Open { time, entry, .. }, _) in self.0.drain(..count) {
            sink(Item::Note(Note { time, fact: Fact::KernelLog(Box::new(entry)) }));
        }
    }
}

/// The message that a recording kept as these lines, unless this release does not know it.
pub(crate) fn recorded_entry<'a>(lines: impl Iterator<Item = Cow<'a, [u8]>>) -> Option<Fact> {
    let (mut entries, mut first) = (Entries::default(), None);
    let sink = &mut |item| _ = first.get_or_insert(item);
    lines
        .filter_map(|line| ParsedLine::read(&line))
        .for_each(|parsed| entries.push(BootTime::BOOT, parsed, sink));
    entries.flush(sink);
    if let Item::Note(note) = first? { Some(note.fact) } else { None }
}
