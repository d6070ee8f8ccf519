//! The lines of a recording: its header, and then a tag for each item.

use super::{Lines, Owner, Phase};
use crate::decode::retries::as_retry;
use crate::decode::{MAX_LINE, kernel_line, malformed, runtime_log, unescape};
use crate::event::header::{Format, Header};
use crate::event::item::{Flaw, FlushId, Item};
use crate::event::line::Origin;
use crate::event::note::{Fact, Note};
use crate::recording::fields::Fields;
use crate::recording::guess::looks_like_a_prompt;
use crate::recording::reader::ReadError;
use crate::recording::segment_tags::CARRIED;
use crate::recording::{VERSION, tags};

const MAX_HEADER_BYTES: usize = 16 << 20;

impl Lines {
    pub(super) fn begin_recording(&mut self, rest: &[u8]) {
        let version = rest.split(|&byte| byte == b' ').next().unwrap_or_default();
        let may_be_next_segment = self.phase == Phase::Recording && self.joint.is_in_use();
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
            match header.read(tag, Fields(rest)).filter(|_| self.header_bytes <= MAX_HEADER_BYTES) {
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
            Some(Some(Item::Note(note))) if self.joint.is_in_use() => {
                self.joint.take(note, is_carried, sink);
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
        if next.is_some() && (run(header) != run(&self.header) || !self.joint.can_go_on_to(header))
        {
            return self.fail(ReadError::Joined { line: self.number });
        }
        self.joint.begin(header, sink);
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

fn is_tag(word: &[u8]) -> bool {
    word.first().is_some_and(u8::is_ascii_lowercase)
        && word.iter().all(|&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}
