//! Tells the formats apart by content, and turns each line of a file into items.

mod recorded;
pub(super) mod segments;

use memchr::memmem;

use super::foreign::Foreign;
use super::guess::{advice, looks_like_a_prompt, other_format, without_decoration};
use super::reader::ReadError;
use super::{MAGIC, tags};
use crate::decode::retries::Retries;
use crate::decode::split::LineSink;
use crate::decode::{MAX_LINE, kernel_line, malformed, runtime_log};
use crate::event::header::{Format, Header};
use crate::event::item::{Flaw, Item};
use crate::event::line::Origin;
use crate::event::units::Pid;
use crate::event::words::Count;
use segments::Joint;

/// How many unreadable lines may precede a recording's first line.
const MAX_PREAMBLE: usize = 1000;
const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
enum Phase {
    #[default]
    Preamble,
    Header,
    Recording,
    Bare,
    Foreign,
}

#[derive(Debug, Clone, Copy)]
enum Owner {
    /// The process of the thread that the line names.
    OfThread(Pid),
    /// The pid on the host for the line's number, or `None` if that could not be told.
    OfNumber(Option<Pid>),
}

#[derive(Debug, Default)]
pub(super) struct Lines {
    pub(super) header: Header,
    pub(super) failure: Option<ReadError>,
    phase: Phase,
    /// Unreadable lines from before the format was known.
    preamble: Vec<Item>,
    /// The same lines as they were, and the pasted text among them.
    first_lines: Vec<Vec<u8>>,
    /// Turns seconds since 1970 on the local clock into true ones.
    pub(super) from_local: Option<fn(i64) -> i64>,
    foreign: Option<Foreign>,
    has_other_input_inside: bool,
    retries: Retries,
    header_bytes: usize,
    pub(super) joint: Joint,
    /// The header of a later segment, while it is read.
    next_header: Option<Header>,
    /// How many lines the segments before this one had.
    earlier_lines: u64,
    origin: Origin,
    /// Whose the next raw line is, if the recording says.
    owner: Option<Owner>,
    number: u64,
    blank: u64,
    has_event: bool,
    ended: bool,
    torn: bool,
    skipped: u64,
    unknown_tags: u64,
    first_bad: Option<(u64, Vec<u8>)>,
    bad: u64,
}

impl Lines {
    pub(super) fn knows_format(&self) -> bool {
        matches!(self.phase, Phase::Recording | Phase::Bare)
            || self.next_header.is_some()
            || self.foreign.as_ref().is_some_and(Foreign::is_ready)
    }

    /// Nearly every line is a clean event, and takes this path alone.
    #[inline(always)]
    fn try_ahead(&mut self, bytes: &[u8], sink: &mut impl FnMut(Item)) -> Option<usize> {
        let mut decode = |raw: &[u8]| {
            kernel_line::decode_common(raw, &self.origin, self.header.page_size(), sink)
        };
        let len = match (self.phase, bytes) {
            _ if !self.has_event || self.owner.is_some() => return self.skip_ahead(bytes),
            (Phase::Bare, _) => decode(bytes)?,
            (Phase::Recording, [b'k', b' ', raw @ ..]) => "k ".len() + decode(raw)?,
            (Phase::Recording, [b'r', b'e', b'a', b'd', b' ', fields @ ..]) => {
                let len;
                (self.origin, len) = tags::read_origin_as_written(fields)?;
                "read ".len() + len
            }
            _ => return None,
        };
        self.number += 1;
        Some(len)
    }

    /// Nearly all of a kernel log is about other things.
    #[inline(never)]
    fn skip_ahead(&mut self, bytes: &[u8]) -> Option<usize> {
        let Some(Foreign::KernelLog(log)) = &mut self.foreign else { return None };
        let (len, lines) = log.skip(bytes).filter(|_| self.number > MAX_PREAMBLE as u64)?;
        self.number += lines;
        Some(len)
    }

    fn take(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        self.number += 1;
        let indented = line.strip_prefix(BOM).unwrap_or(line);
        let line = indented.trim_ascii();
        self.blank += u64::from(line.is_empty());
        if line.is_empty() || self.failure.is_some() {
            return;
        }
        if let Some(advice) = (self.number == 1).then(|| other_format(line)).flatten() {
            return self.fail(ReadError::NotEvents { advice: advice.into() });
        }
        if self.phase == Phase::Foreign {
            return self.foreign_line(indented, sink);
        }
        if let Some(version) =
            line.strip_prefix(MAGIC.as_bytes()).and_then(|rest| rest.strip_prefix(b" "))
        {
            return self.begin_recording(version);
        }
        match self.phase {
            Phase::Preamble => self.preamble_line(indented, sink),
            Phase::Header | Phase::Recording => self.recorded_line(line, sink),
            _ => self.bare_line(line, &mut |lines, item| lines.emit(item, sink)),
        }
    }

    fn preamble_line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        let mut is_event = false;
        self.bare_line(line.trim_ascii(), &mut |lines, item| {
            is_event |= matches!(&item, Item::Event(event) if event.kind().is_some());
            lines.count(&item);
            lines.preamble.push(item);
        });
        if !is_event && self.first_lines.len() < MAX_PREAMBLE {
            self.first_lines.push(line[..line.len().min(MAX_LINE)].to_vec());
            let is_time = self.first_lines.len() == MAX_PREAMBLE || Foreign::is_shown_by(line);
            if is_time && self.begin_foreign(sink) {
                return;
            }
        }
        if is_event || self.preamble.len() > MAX_PREAMBLE {
            self.phase = Phase::Bare;
            std::mem::take(&mut self.preamble).into_iter().for_each(|item| self.give(item, sink));
        }
    }

    /// Reads the lines so far once more, if they are another program's text. Returns whether they are.
    fn begin_foreign(&mut self, sink: &mut dyn FnMut(Item)) -> bool {
        self.foreign = Foreign::of(&self.first_lines, self.from_local.unwrap_or(|seconds| seconds));
        if self.foreign.is_some() {
            (self.phase, self.preamble, self.has_event) = (Phase::Foreign, Vec::new(), false);
            (self.bad, self.first_bad, self.skipped) = (0, None, 0);
            std::mem::take(&mut self.first_lines)
                .iter()
                .for_each(|line| self.foreign_line(line, sink));
        }
        self.foreign.is_some()
    }

    fn foreign_line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        self.has_other_input_inside |=
            [MAGIC, runtime_log::PREFIX].iter().any(|start| line.starts_with(start.as_bytes()));
        self.with_foreign(sink, |foreign, sink| foreign.line(line, sink));
    }

    fn with_foreign(
        &mut self,
        sink: &mut dyn FnMut(Item),
        read: impl FnOnce(&mut Foreign, &mut dyn FnMut(Item)),
    ) {
        let Some(mut foreign) = self.foreign.take() else { return };
        let was_ready = foreign.is_ready();
        read(&mut foreign, &mut |item| self.emit(item, sink));
        if !was_ready {
            self.header = foreign.header();
        }
        self.foreign = Some(foreign);
    }

    fn bare_line(&mut self, line: &[u8], emit: &mut dyn FnMut(&mut Self, Item)) {
        if line.len() > MAX_LINE {
            return emit(self, malformed(&line[..MAX_LINE], Origin::default(), Flaw::TooLong));
        }
        let item = kernel_line::decode(line, &Origin::default(), self.header.page_size());
        if matches!(item, Item::Event(_)) {
            return emit(self, item);
        }
        if let Some(plain) = without_decoration(line) {
            return self.bare_line(plain.trim_ascii(), emit);
        }
        let log_line = memmem::rfind(line, runtime_log::PREFIX.as_bytes());
        if log_line != Some(0) && looks_like_a_prompt(line) {
            self.skipped += 1;
        } else if let Some(start) = log_line {
            // One rank's line can land in the middle of another's.
            if start > 0 {
                emit(self, runtime_log::decode(&line[..start]));
            }
            if !self.has_event {
                self.header.format = Format::RuntimeLog;
            }
            emit(self, runtime_log::decode(&line[start..]));
        } else {
            emit(self, item);
        }
    }

    fn emit(&mut self, item: Item, sink: &mut dyn FnMut(Item)) {
        self.count(&item);
        self.give(item, sink);
    }

    fn give(&mut self, item: Item, sink: &mut dyn FnMut(Item)) {
        match self.header.format {
            Format::RuntimeLog => self.retries.push(item, sink),
            _ => sink(item),
        }
    }

    /// Gives out what was held back for the lines after it.
    pub(super) fn flush(&mut self, sink: &mut dyn FnMut(Item)) {
        self.retries.flush(sink);
        self.with_foreign(sink, Foreign::finish);
    }

    fn count(&mut self, item: &Item) {
        self.has_event |= matches!(item, Item::Event(_));
        if let Item::Malformed(bad) = item {
            self.bad += 1;
            self.first_bad.get_or_insert_with(|| (self.number, bad.line.as_bytes().to_vec()));
        }
    }

    fn fail(&mut self, error: ReadError) {
        // This also closes the fast path.
        self.has_event = false;
        self.failure = Some(error);
    }

    /// Ends the input. `last` is its last line, if that had no newline.
    pub(super) fn finish(&mut self, last: Option<Vec<u8>>, sink: &mut impl FnMut(Item)) {
        if let Some(last) = last.filter(|last| !last.trim_ascii().is_empty()) {
            let is_recording = self.header.format == Format::Recording;
            let is_whole = last.trim_ascii_end().ends_with(b" whole=1");
            self.torn = !is_whole;
            if !is_recording || is_whole {
                self.take(&last, sink);
            }
        }
        if self.phase == Phase::Preamble && self.failure.is_none() {
            self.begin_foreign(sink);
        }
        self.flush(sink);
        self.joint.finish(sink);
        if matches!(&self.foreign, Some(Foreign::KernelLog(log)) if !log.has_kernel_line()) {
            let advice = "it is a log with no line of the kernel's; save `sudo journalctl -k` or `sudo dmesg`";
            return self.fail(ReadError::NotEvents { advice: advice.into() });
        }
        let is_bare = matches!(self.phase, Phase::Preamble | Phase::Bare);
        if self.failure.is_none() && is_bare && !self.has_event && self.bad + self.skipped > 0 {
            self.fail(ReadError::NotEvents {
                advice: advice(self.first_bad.as_ref().map_or(&[], |(_, line)| line)).into(),
            });
        } else {
            self.preamble.drain(..).for_each(sink);
        }
    }

    pub(super) fn remarks(&self, at_end: bool) -> Vec<String> {
        let is_recording = self.header.format == Format::Recording;
        let mut remarks: Vec<String> = self.joint.remarks().collect();
        if self.torn && is_recording {
            remarks.push("the last line is torn, and was left out".into());
        } else if self.torn && self.foreign.is_none() {
            remarks.push("the last line has no newline, so it may be torn".into());
        }
        if at_end && is_recording && !self.ended && !self.joint.outlasts_the_question() {
            remarks.push(
                "the recording has no end: it is still being written, or was cut short".into(),
            );
        }
        if let Some((number, _)) = &self.first_bad {
            remarks
                .push(format!("{}, the first at line {number}", Count(self.bad, "malformed line")));
        }
        if let Some(Foreign::KernelLog(log)) = &self.foreign {
            remarks.extend(log.remarks());
        } else if at_end && !is_recording && !self.has_event && self.bad + self.skipped == 0 {
            remarks.push(
                if self.foreign.is_some() { "it has no events" } else { "it is empty" }.into(),
            );
        }
        if self.has_other_input_inside {
            remarks.push(
                "a recording or runtime log inside it was left out; pass that as a file of its own"
                    .into(),
            );
        }
        remarks.extend(self.retries.remark().map(Into::into));
        if self.skipped > 0 {
            remarks.push(format!("skipped {} of pasted text", Count(self.skipped, "line")));
        }
        if self.unknown_tags > 0 {
            remarks.push(format!(
                "skipped {} that this release does not know",
                Count(self.unknown_tags, "tagged line")
            ));
        }
        remarks
    }
}

/// Lines, and where their items go.
pub(super) struct Feed<'a, F>(pub(super) &'a mut Lines, pub(super) &'a mut F);

impl<F: FnMut(Item)> LineSink for Feed<'_, F> {
    #[inline(always)]
    fn try_ahead(&mut self, bytes: &[u8]) -> Option<usize> {
        self.0.try_ahead(bytes, self.1)
    }

    fn line(&mut self, line: &[u8]) {
        self.0.take(line, self.1);
    }

    fn too_long(&mut self, start: &[u8]) {
        self.0.take(start, self.1);
    }
}
