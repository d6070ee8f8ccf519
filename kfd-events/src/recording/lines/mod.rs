//! Tells the formats apart by content, and turns each line of a file into items.

pub(super) mod segments;

use jiff::tz::TimeZone;
use memchr::memmem;

use super::decoration::without_decoration;
use super::error::ReadError;
use super::escapes::unescape;
use super::fields::Fields;
use super::foreign::retries::{Retries, as_retry};
use super::foreign::{Foreign, runtime_log};
use super::guess::{advice, looks_like_a_prompt, other_format};
use super::header::{Format, Header};
use super::header_tags::read_header_line;
use super::segment_tags::CARRIED;
use super::tags;
use super::version::{MAGIC, VERSION};
use crate::decode::kernel_line::malformed;
use crate::decode::split::LineSink;
use crate::decode::{MAX_LINE, kernel_line};
use crate::event::item::{Flaw, FlushId, Item};
use crate::event::line::Origin;
use crate::event::note::{Fact, Note};
use crate::event::units::Pid;
use crate::event::words::Count;
use segments::SegmentJoiner;

/// How many unreadable lines may precede a recording's first line.
const MAX_PREAMBLE: usize = 1000;
const MAX_HEADER_BYTES: usize = 16 << 20;
/// Joining files or pasting from one can leave this at the start of any line.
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
    /// The zone of a log's dates, unless that is this host's.
    pub(super) zone: Option<TimeZone>,
    foreign: Option<Foreign>,
    has_other_input_inside: bool,
    retries: Retries,
    header_bytes: usize,
    pub(super) joiner: SegmentJoiner,
    /// The header of a later segment, while it is read.
    next_header: Option<Header>,
    /// How many lines the segments before this one had.
    earlier_lines: u64,
    origin: Origin,
    /// The process of the next raw line, if the recording says.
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

    fn on_line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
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
            std::mem::take(&mut self.preamble)
                .into_iter()
                .for_each(|item| self.pass_on(item, sink));
        }
    }

    /// Reads the lines so far once more, if they are another program's text. Returns whether they are.
    fn begin_foreign(&mut self, sink: &mut dyn FnMut(Item)) -> bool {
        self.foreign = Foreign::detect(&self.first_lines, self.zone.as_ref());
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
        self.pass_on(item, sink);
    }

    fn pass_on(&mut self, item: Item, sink: &mut dyn FnMut(Item)) {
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
                self.on_line(&last, sink);
            }
        }
        if self.phase == Phase::Preamble && self.failure.is_none() {
            self.begin_foreign(sink);
        }
        self.flush(sink);
        self.joiner.finish(sink);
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
        let mut remarks: Vec<String> = self.joiner.remarks().collect();
        if self.torn && is_recording {
            remarks.push("the last line is torn, and was left out".into());
        } else if self.torn && self.foreign.is_none() {
            remarks.push("the last line has no newline, so it may be torn".into());
        }
        if at_end && is_recording && !self.ended && !self.joiner.outlasts_the_question() {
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

    pub(super) fn begin_recording(&mut self, rest: &[u8]) {
        let version = rest.split(|&byte| byte == b' ').next().unwrap_or_default();
        let may_be_next_segment = self.phase == Phase::Recording && self.joiner.is_in_use();
        if self.phase != Phase::Preamble && !may_be_next_segment {
            return self.fail(ReadError::Joined { line: self.number });
        }
        if str::from_utf8(version).ok().and_then(|text| text.parse().ok()) != Some(VERSION) {
            let version =
                crate::event::text::Text::new(&version[..version.len().min(20)]).to_string();
            return self.fail(ReadError::NewerVersion { version });
        }
        if may_be_next_segment {
            self.earlier_lines = self.lines_before();
            (self.phase, self.next_header) = (Phase::Header, Some(Header::default()));
            (self.header_bytes, self.origin, self.owner) = (0, Origin::default(), None);
            return;
        }
        self.skipped += std::mem::take(&mut self.preamble).len() as u64;
        (self.bad, self.first_bad) = (0, None);
        (self.phase, self.header.format) = (Phase::Header, Format::Recording);
    }

    pub(super) fn recorded_line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        let (line, is_carried) = line.strip_prefix(CARRIED).map_or((line, false), |it| (it, true));
        let (tag, rest) = match memchr::memchr(b' ', line) {
            Some(space) => (&line[..space], &line[space + 1..]),
            None => (line, &[][..]),
        };
        if self.phase == Phase::Header {
            self.header_bytes += line.len();
            let header = self.next_header.as_mut().unwrap_or(&mut self.header);
            match read_header_line(header, tag, Fields(rest))
                .filter(|_| self.header_bytes <= MAX_HEADER_BYTES)
            {
                None => return self.fail(ReadError::DamagedHeader { line: self.number }),
                Some(true) if tag == b"begin" => return self.end_header(sink),
                Some(true) => return,
                Some(false) if tag == b"k" => {
                    return self.fail(ReadError::DamagedHeader { line: self.number });
                }
                Some(false) => {}
            }
        }
        if tag == b"end" {
            self.check_line_count(Fields(rest), sink);
        }
        match self.recorded_item(tag, rest) {
            Some(Some(Item::Note(note))) if self.joiner.is_in_use() => {
                self.joiner.on_note(note, is_carried, sink);
            }
            Some(Some(item)) => self.emit(item, sink),
            Some(None) => {}
            None if looks_like_a_prompt(line) => self.skipped += 1,
            None => self.emit(
                malformed(
                    &line[..line.len().min(MAX_LINE)],
                    Origin::default(),
                    Flaw::DamagedRecording,
                ),
                sink,
            ),
        }
    }

    fn end_header(&mut self, sink: &mut dyn FnMut(Item)) {
        (self.phase, self.ended) = (Phase::Recording, false);
        let next = self.next_header.take();
        let header = next.as_ref().unwrap_or(&self.header);
        let run = |header: &Header| Some((header.boot_id.clone(), header.segment?.run));
        if next.is_some() && (run(header) != run(&self.header) || !self.joiner.can_go_on_to(header))
        {
            return self.fail(ReadError::Joined { line: self.number });
        }
        self.joiner.begin(header, sink);
    }

    /// How many lines of the recording come before the one that is being read.
    fn lines_before(&self) -> u64 {
        (self.number - 1).saturating_sub(self.blank + self.skipped)
    }

    /// Tells if someone has cut lines out, since what is left would look like a quiet time.
    fn check_line_count(&self, end: Fields<'_>, sink: &mut dyn FnMut(Item)) {
        let found = self.lines_before().saturating_sub(self.earlier_lines);
        if let (Some(written), Some(time)) = (end.get::<u64>("lines"), end.time("at"))
            && found < written
        {
            sink(Item::Note(Note { time, fact: Fact::LinesMissing }));
        }
    }

    /// `Some(None)` for a line that is not an item; `None` for a damaged one.
    fn recorded_item(&mut self, tag: &[u8], rest: &[u8]) -> Option<Option<Item>> {
        let (fields, owner) = (Fields(rest), self.owner.take());
        let raw = || Some(unescape(rest)).filter(|raw| raw.len() <= MAX_LINE);
        Some(Some(match tag {
            b"read" => {
                (self.origin, self.owner) = (tags::read_origin(fields), owner);
                return Some(None);
            }
            b"owner" => {
                self.owner = fields.pid("pid").map(Owner::OfThread);
                return Some(None);
            }
            b"renumbered" => {
                self.owner = Some(Owner::OfNumber(fields.pid("pid")));
                return Some(None);
            }
            b"k" => {
                let raw = raw()?;
                let mut item = kernel_line::decode(&raw, &self.origin, self.header.page_size());
                if let Item::Event(event) = &mut item {
                    match (owner, event.task().is_some()) {
                        (Some(Owner::OfThread(pid)), true) => event.set_owner(Some(pid)),
                        (Some(Owner::OfNumber(pid)), false) => event.set_owner(pid),
                        _ => {}
                    }
                }
                item
            }
            b"log" => runtime_log::decode(&raw()?),
            b"log_retry" => as_retry(runtime_log::decode(&raw()?)),
            b"unread" => malformed(&raw()?, Origin::default(), Flaw::UnknownLogPrefix),
            b"long" => malformed(&raw()?, self.origin, Flaw::TooLong),
            b"cut" => malformed(&raw()?, self.origin, Flaw::Unfinished),
            b"damaged" => malformed(&raw()?, Origin::default(), Flaw::DamagedRecording),
            b"loss" => Item::Loss(tags::read_loss(fields)?),
            b"flushed" => Item::Flushed(FlushId(fields.get("id")?)),
            _ => match tags::read_note(tag, fields)? {
                Some(note) => {
                    self.ended = note.fact == Fact::End;
                    Item::Note(note)
                }
                None if is_tag(tag) => {
                    self.unknown_tags += 1;
                    return Some(None);
                }
                None => return None,
            },
        }))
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
        self.0.on_line(line, self.1);
    }

    fn too_long(&mut self, start: &[u8]) {
        self.0.on_line(start, self.1);
    }
}

fn is_tag(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_lowercase)
        && word.iter().all(|&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
