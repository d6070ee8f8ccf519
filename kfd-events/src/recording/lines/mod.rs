//! Tells the formats apart by content, and turns each line of a file into items.

pub(super) mod segments;
mod vote;

use jiff::tz::TimeZone;
use memchr::memmem;

use super::decoration::without_decoration;
use super::error::ReadError;
use super::escapes::unescape;
use super::fields::Fields;
use super::foreign::log::{Calendar, Log};
use super::foreign::retries::{Retries, as_retry};
use super::foreign::{Foreign, job_output, runtime_log};
use super::guess::{advice, looks_like_a_prompt, other_format};
use super::header::{Format, Header};
use super::header_tags::read_header_line;
use super::labels::without_labels;
use super::segment_tags::CARRIED;
use super::tags;
use super::version::{MAGIC, VERSION};
use crate::decode::kernel_line::malformed;
use crate::decode::split::LineSink;
use crate::decode::{MAX_LINE, kernel_line};
use crate::event::item::{Flaw, FlushId, Item};
use crate::event::line::Origin;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, Pid};
use crate::event::words::Count;
use jiff::Timestamp;
use segments::SegmentJoiner;
use vote::{FormatVote, Winner, is_a_sentence};

/// This many of a log's first lines are all read, whether or not they can be about a GPU.
const UNSKIPPED_LINES: u64 = 1000;
/// A text that shows no format in this many lines is searched as a job's output.
const LONGEST_PREAMBLE: u64 = 100_000;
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
    vote: FormatVote,
    /// Whether each line has a label in front, as from `cat -n` or `kubectl logs`.
    has_labels: bool,
    /// The zone of a log's dates, unless that is this host's.
    pub(super) zone: Option<TimeZone>,
    foreign: Option<Foreign>,
    is_foreign_ready: bool,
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
    /// The first line of a text that showed no format.
    first_skipped: Option<Vec<u8>>,
    unknown_tags: u64,
    first_bad: Option<(u64, Vec<u8>)>,
    bad: u64,
}

impl Lines {
    pub(super) fn knows_format(&self) -> bool {
        matches!(self.phase, Phase::Recording | Phase::Bare)
            || self.next_header.is_some()
            || self.is_foreign_ready
    }

    pub(super) fn has_shown_a_format(&self) -> bool {
        self.phase != Phase::Preamble || self.vote.winner().is_some()
    }

    /// Nearly every line is a clean event, and takes this path alone.
    #[inline(always)]
    fn try_ahead(&mut self, bytes: &[u8], sink: &mut impl FnMut(Item)) -> Option<usize> {
        let mut decode = |raw: &[u8]| {
            kernel_line::decode_common(raw, &self.origin, self.header.page_size(), sink)
        };
        let len = match (self.phase, bytes) {
            _ if !self.has_event || self.owner.is_some() || self.has_labels => {
                return self.skip_ahead(bytes);
            }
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
        let Some(Foreign::Log(log)) =
            self.foreign.as_mut().filter(|_| self.number > UNSKIPPED_LINES)
        else {
            return None;
        };
        let (len, lines) = log.skip(bytes)?;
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
        self.take_line(indented, sink);
    }

    fn take_line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        let plain = without_decoration(line);
        let plain = plain.as_deref().unwrap_or(line);
        if self.phase == Phase::Foreign {
            return self.foreign_line(plain, sink);
        }
        let may_have_labels = self.has_labels || self.phase == Phase::Preamble;
        let text = if may_have_labels { without_labels(plain) } else { plain }.trim_ascii();
        if let Some(version) =
            text.strip_prefix(MAGIC.as_bytes()).and_then(|rest| rest.strip_prefix(b" "))
        {
            self.has_labels |= text.len() < plain.trim_ascii().len();
            return self.begin_recording(version);
        }
        match self.phase {
            Phase::Preamble => {
                self.vote.push(self.number, line);
                if self.vote.is_over() {
                    self.settle_format(sink);
                }
            }
            _ if text.is_empty() => self.blank += 1,
            Phase::Header | Phase::Recording => self.recorded_line(text, sink),
            // A task's name can hold what looks like decoration, so the line is first tried as it is.
            _ => self.bare_line(if self.has_labels { text } else { line.trim_ascii() }, sink),
        }
    }

    /// Reads the lines so far in the format that most of them speak for. If none does, it drops them.
    fn settle_format(&mut self, sink: &mut dyn FnMut(Item)) {
        let vote = std::mem::take(&mut self.vote);
        let Some(winner) =
            vote.winner().or((self.number >= LONGEST_PREAMBLE).then_some(Winner::Log))
        else {
            self.skipped += vote.lines.len() as u64;
            let first = vote
                .lines
                .into_iter()
                .map(|(_, line)| line)
                .find(|line| !looks_like_a_prompt(line));
            self.first_skipped = self.first_skipped.take().or(first);
            return;
        };
        self.foreign = match winner {
            Winner::Events => None,
            Winner::AmdSmi => Some(Foreign::AmdSmi(Box::default())),
            Winner::Log => {
                let plain = Vec::from_iter(
                    vote.lines
                        .iter()
                        .map(|(_, line)| without_decoration(line).unwrap_or_else(|| line.clone())),
                );
                let sample = Vec::from_iter(
                    plain
                        .iter()
                        .flat_map(|line| line.split(|&byte| byte == b'\r'))
                        .filter(|line| !line.is_empty()),
                );
                let zone = self.zone.clone().unwrap_or_else(TimeZone::system);
                Some(Foreign::Log(
                    Log::new(Calendar { now: Timestamp::now(), zone }, &sample).into(),
                ))
            }
        };
        self.phase = if self.foreign.is_some() { Phase::Foreign } else { Phase::Bare };
        if self.foreign.is_some() {
            (self.has_other_input_inside, self.skipped) = (vote.is_mixed(), 0);
        }
        self.has_labels = winner != Winner::Log && vote.has_labels();
        let last_number = self.number;
        for (number, line) in vote.lines {
            self.number = number;
            if self.failure.is_none() {
                self.take_line(&line, sink);
            }
        }
        self.number = last_number;
    }

    fn foreign_line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        self.has_other_input_inside |=
            [MAGIC, runtime_log::PREFIX].iter().any(|start| line.starts_with(start.as_bytes()));
        let line = if self.has_labels { without_labels(line) } else { line };
        self.with_foreign(sink, |foreign, sink| foreign.line(line, sink));
    }

    fn with_foreign<T>(
        &mut self,
        sink: &mut dyn FnMut(Item),
        read: impl FnOnce(&mut Foreign, &mut dyn FnMut(Item)) -> T,
    ) -> Option<T> {
        let mut foreign = self.foreign.take()?;
        let result = read(&mut foreign, &mut |item| self.emit(item, sink));
        if !self.is_foreign_ready
            && let Some(header) = foreign.header()
        {
            (self.header, self.is_foreign_ready) = (header, true);
        }
        self.foreign = Some(foreign);
        Some(result)
    }

    fn bare_line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        let start = &line[..line.len().min(MAX_LINE)];
        let item = match kernel_line::decode(start, &Origin::default(), self.header.page_size()) {
            _ if line.len() > MAX_LINE => malformed(start, Origin::default(), Flaw::TooLong),
            item if is_a_sentence(&item) => malformed(line, Origin::default(), Flaw::Sentence),
            item @ Item::Event(_) => return self.emit(item, sink),
            item => item,
        };
        if let Some(plain) = without_decoration(line) {
            return self.bare_line(plain.trim_ascii(), sink);
        }
        let log_line =
            memmem::rfind(start, runtime_log::PREFIX.as_bytes()).filter(|_| line.len() <= MAX_LINE);
        if let Some(at) = log_line.filter(|&at| at == 0 || !looks_like_a_prompt(line)) {
            // One rank's line can land in the middle of another's. A logger's prefix ends in a space.
            let before = &line[..at];
            if at > 0 && (before.starts_with(b"ROCr") || !before.ends_with(b" ")) {
                self.emit(runtime_log::decode(before), sink);
            }
            if !self.has_event {
                self.header.format = Format::RuntimeLog;
            }
            self.emit(runtime_log::decode(&line[at..]), sink);
        } else if let Some(entry) = job_output::error_in(line) {
            self.emit(
                Item::Note(Note { time: BootTime::BOOT, fact: Fact::from_entry(entry) }),
                sink,
            );
        } else if looks_like_a_prompt(line) {
            self.skipped += 1;
        } else {
            self.emit(item, sink);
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
    pub(super) fn end(&mut self, last: Option<Vec<u8>>, sink: &mut impl FnMut(Item)) {
        if let Some(last) = last.filter(|last| !last.trim_ascii().is_empty()) {
            let is_recording = self.header.format == Format::Recording;
            let is_whole = last.trim_ascii_end().ends_with(b" whole=1");
            self.torn = !is_whole;
            if !is_recording || is_whole {
                self.on_line(&last, sink);
            }
        }
        self.flush(sink);
        self.joiner.finish(sink);
        if self.failure.is_none()
            && self.foreign.is_none()
            && !self.has_event
            && self.header.format != Format::Recording
            && self.bad + self.skipped > 0
        {
            let first = self
                .first_skipped
                .as_deref()
                .or(self.first_bad.as_ref().map(|(_, line)| &line[..]));
            self.fail(ReadError::NotEvents {
                advice: advice(first.unwrap_or_default().trim_ascii()).into(),
            });
        }
    }

    /// Gives out what was held back for the lines after it.
    pub(super) fn flush(&mut self, sink: &mut dyn FnMut(Item)) {
        if self.phase == Phase::Preamble && self.failure.is_none() {
            self.settle_format(sink);
        }
        self.retries.flush(sink);
    }

    /// Gives out some of what another program's text still holds after the input has ended, and returns
    /// whether there is more. A log that has its newest line first holds everything until then.
    pub(super) fn drain(&mut self, is_whole: bool, sink: &mut dyn FnMut(Item)) -> bool {
        match self.with_foreign(sink, |foreign, sink| foreign.finish_some(is_whole, sink)) {
            Some(Ok(has_more)) => has_more,
            Some(Err(error)) => {
                self.fail(error);
                false
            }
            None => false,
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
        if at_end && is_recording && !self.ended && !self.joiner.needs_no_end() {
            remarks.push(
                "the recording has no end: it is still being written, or was cut short".into(),
            );
        }
        if let Some((number, _)) = &self.first_bad {
            // Another program's lines are read some time after they have been counted.
            let place = if self.foreign.is_some() {
                String::new()
            } else {
                format!(", the first at line {number}")
            };
            remarks.push(format!("{}{place}", Count(self.bad, "malformed line")));
        }
        remarks.extend(self.foreign.iter().flat_map(Foreign::remarks).map(Into::into));
        if at_end
            && !is_recording
            && !self.header.format.is_log()
            && !self.has_event
            && self.bad + self.skipped == 0
        {
            remarks.push(
                if self.foreign.is_some() { "it has no events" } else { "it is empty" }.into(),
            );
        }
        if self.has_other_input_inside {
            remarks.push(
                "text of another format inside it, such as a recording, was left out; pass that as a file of its own"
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
        if (self.phase != Phase::Preamble && !may_be_next_segment) || self.vote.has_events() {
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
        self.skipped += std::mem::take(&mut self.vote).lines.len() as u64;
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
                let item = kernel_line::decode(&raw, &self.origin, self.header.page_size());
                let mut item = kernel_line::adjust_to(self.header.coverage.driver, item);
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
            b"sentence" => malformed(&raw()?, Origin::default(), Flaw::Sentence),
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

    fn takes_pieces(&self) -> bool {
        // A progress bar can draw itself for hours without a newline, before the job's error follows.
        matches!(self.0.phase, Phase::Preamble | Phase::Foreign)
    }
}

fn is_tag(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_lowercase)
        && word.iter().all(|&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
