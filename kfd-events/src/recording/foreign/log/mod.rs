//! The kernel's log and a job's output, in the forms that people save and paste them in.
//!
//! A line passes these steps: a structured record becomes text, a wrapped line is joined, a log that
//! has the newest line first is turned round, and then the line's prefix and message are read.
//!
//! Other drivers and services are passed over. A GPU's message that has no stamp and an unknown prefix may be a
//! mere quotation, so it is reported as a line that could not be read.
//!
//! - A date without a zone is local. One without a year is the latest that does not lie in the future. In the hour
//!   that comes twice in autumn, the line before decides. `dmesg -T` is wrong by the time that the host has slept.
//!
//! - A log that has the newest line first goes through a temporary file, so that memory stays flat.
//! - A boot begins at `Linux version`, at the journal's mark or where the uptime falls back. A pod, container or
//!   file in front of the lines stands for a host.

mod date;
mod kmsg;
mod messages;
mod order;
mod prefix;
mod spool;
mod stamps;
mod structured;
mod unknown_prefix;
mod wraps;

use std::io;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr_iter, memmem, memrchr};

use super::kernel_messages::{self, DriverLine, ParsedLine};
use super::{job_output, runtime_log};
use crate::decode::MAX_LINE;
use crate::event::item::Item;
use crate::recording::decoration::without_decoration;
use crate::recording::error::ReadError;
use crate::recording::header::Header;
use crate::recording::version::MAGIC;
use messages::Messages;
use order::OrderVote;
use prefix::{Prefixed, Speaker};
use spool::Spool;
use structured::Structured;
use unknown_prefix::{CommonPrefix, misplaced_message};
use wraps::{Wrapping, Wraps};

pub(crate) use date::Calendar;
pub(crate) use kmsg::Records;

/// Every line that is of use has one of these.
static NEEDLES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let others = ["-- Boot", "-- Reboot", MAGIC, runtime_log::PREFIX];
    let needles = kernel_messages::NEEDLES.iter().chain(&job_output::NEEDLES).chain(&others);
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(needles)
        .expect("the needles are few")
});

/// How much a line speaks for its text being a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LogSign {
    /// It has a date or a program's tag, as the lines around a runtime log's can have too.
    Weak,
    /// It is the kernel's, or has a job's fatal error.
    Strong,
}

pub(crate) fn sign_in(line: &[u8]) -> Option<LogSign> {
    let start = &line[..line.len().min(MAX_LINE)];
    let prefixed = Prefixed::split(start);
    let is_kernels = || {
        DriverLine::split(prefixed.message).is_some()
            || ParsedLine::read(prefixed.message).is_some_and(|parsed| parsed.is_known_message())
            || misplaced_message(start).is_some()
    };
    let is_strong = match prefixed.speaker {
        Speaker::Kernel => true,
        Speaker::Program => false,
        Speaker::Unknown => is_kernels(),
    };
    if is_strong || structured::is_its_line(line) || job_output::error_in(line).is_some() {
        return Some(LogSign::Strong);
    }
    (prefixed.has_prefix() || line == b"-- No entries --").then_some(LogSign::Weak)
}

#[derive(Debug)]
enum Order {
    Undecided(OrderVote),
    OldestFirst,
    NewestFirst(Spool),
}

/// Turns a log into notes, the oldest first. Its clock is the wall clock if the log has dates.
#[derive(Debug)]
pub(crate) struct Log {
    common_prefix: Option<CommonPrefix>,
    structured: Option<Structured>,
    wraps: Option<Wraps>,
    ordered: Ordered,
    /// How many more bytes have to be read line by line.
    unskippable: usize,
}

/// The steps that take whole lines.
#[derive(Debug)]
struct Ordered {
    calendar: Calendar,
    order: Order,
    /// `None` until the log's oldest lines have been seen.
    messages: Option<Messages>,
    has_kernel_line: bool,
    failure: Option<io::Error>,
}

impl Log {
    /// `sample` has the first lines, which are still to be pushed.
    pub(crate) fn new(calendar: Calendar, sample: &[&[u8]]) -> Self {
        let is_structured = sample.iter().any(|line| structured::is_its_line(line));
        Self {
            common_prefix: CommonPrefix::detect(sample).filter(|_| !is_structured),
            structured: is_structured.then(Structured::default),
            wraps: Wrapping::detect(sample).filter(|_| !is_structured).map(Wraps::new),
            ordered: Ordered {
                calendar,
                order: Order::Undecided(OrderVote::default()),
                messages: None,
                has_kernel_line: false,
                failure: None,
            },
            unskippable: 0,
        }
    }

    /// Passes over the whole lines at the start of `bytes` that cannot be about a GPU, but for the last
    /// of them, which tells how far the log has come. Returns their length without the last newline,
    /// and their number.
    pub(crate) fn skip(&mut self, bytes: &[u8]) -> Option<(usize, u64)> {
        let spans_lines =
            self.wraps.is_some() || self.structured.as_ref().is_some_and(|it| it.spans_lines);
        let Ordered { order, messages, calendar, has_kernel_line, .. } = &self.ordered;
        let needs_next_line = matches!(order, Order::Undecided(_))
            || messages.as_ref().is_some_and(Messages::needs_next_line);
        if spans_lines || needs_next_line || self.unskippable > 0 {
            return None;
        }
        let mut end = NEEDLES.find(bytes).map_or(bytes.len(), |found| found.start());
        if !has_kernel_line {
            end = memmem::find(&bytes[..end], b"kernel").unwrap_or(end);
        }
        let plain = &bytes[..memrchr(b'\n', &bytes[..end])?];
        let (skipped, last) = plain.split_at(memrchr(b'\n', plain)?);
        // In the hour that comes twice, only the lines before tell which of the two is meant.
        let date = Prefixed::split(&last[1..last.len().min(MAX_LINE)]).date;
        if date.is_some_and(|date| date.is_in_repeated_hour(calendar)) {
            self.unskippable = plain.len();
            return None;
        }
        Some((skipped.len(), memchr_iter(b'\n', skipped).count() as u64 + 1))
    }

    pub(crate) fn line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        self.unskippable = self.unskippable.saturating_sub(line.len() + 1);
        let Self { common_prefix, structured, wraps, ordered, .. } = self;
        let mut whole = |line: &[u8]| ordered.push(line, sink);
        // A progress bar draws itself again after a carriage return, and an error can land between.
        for line in line.split(|&byte| byte == b'\r').filter(|line| !line.trim_ascii().is_empty()) {
            let line = common_prefix.as_ref().and_then(|prefix| prefix.strip(line)).unwrap_or(line);
            match (&mut *structured, &mut *wraps) {
                (Some(structured), _) => structured.push(line, &mut |line| {
                    whole(without_decoration(line).as_deref().unwrap_or(line))
                }),
                (_, Some(wraps)) => wraps.push(line, &mut whole),
                _ => whole(line),
            }
        }
    }

    /// Call it after the last line, until it returns false. `is_whole` is false if the input broke off.
    pub(crate) fn finish_some(
        &mut self,
        is_whole: bool,
        sink: &mut dyn FnMut(Item),
    ) -> Result<bool, ReadError> {
        let Self { structured, wraps, ordered, .. } = self;
        structured.take().iter_mut().for_each(|it| it.finish(&mut |line| ordered.push(line, sink)));
        wraps.take().iter_mut().for_each(|it| it.finish(&mut |line| ordered.push(line, sink)));
        ordered.settle(sink);
        let has_more = ordered.read_back(sink).map_err(|error| {
            let cause = "the log has its newest line first, and no temporary file could hold it";
            io::Error::new(
                error.kind(),
                format!("{cause}: {error}; set TMPDIR, or pipe it through `tac`"),
            )
        })?;
        let Some(messages) = ordered.messages.as_mut().filter(|_| !has_more) else {
            return Ok(has_more);
        };
        let mut last = Vec::new();
        messages.finish(is_whole, &mut |item| last.push(item));
        if is_whole && !messages.has_kernel_line && !messages.has_job_error {
            let advice = "it has no line of the kernel's, and no fatal error of the ROCm runtime's; save `sudo journalctl -k` or `sudo dmesg`";
            return Err(ReadError::NotEvents { advice: advice.into() });
        }
        last.into_iter().for_each(sink);
        Ok(false)
    }

    /// `None` until its start and its clock are known.
    pub(crate) fn header(&self) -> Option<&Header> {
        self.ordered.messages.as_ref().map(|messages| &messages.header)
    }

    pub(crate) fn remarks(&self) -> impl Iterator<Item = &'static str> {
        self.ordered.messages.iter().flat_map(Messages::remarks)
    }
}

impl Ordered {
    fn push(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        self.has_kernel_line =
            self.has_kernel_line || Prefixed::split(line).speaker == Speaker::Kernel;
        match (&mut self.order, &mut self.messages) {
            (Order::Undecided(vote), _) => {
                let is_settled = vote.push(line, &self.calendar);
                if is_settled {
                    self.settle(sink);
                }
            }
            (Order::NewestFirst(spool), _) if self.failure.is_none() => {
                self.failure = spool.push(line).err()
            }
            (Order::OldestFirst, Some(messages)) => messages.push(line, sink),
            _ => {}
        }
    }

    fn settle(&mut self, sink: &mut dyn FnMut(Item)) {
        let Order::Undecided(vote) = &mut self.order else { return };
        let lines = std::mem::take(&mut vote.lines);
        if vote.is_newest_first() {
            self.order = Order::NewestFirst(Spool::new());
        } else {
            (self.order, self.messages) =
                (Order::OldestFirst, Some(Messages::new(&self.calendar, &lines)));
        }
        lines.iter().for_each(|line| self.push(line, sink));
    }

    /// Reads some of a log that had to be turned round, and returns whether there may be more.
    fn read_back(&mut self, sink: &mut dyn FnMut(Item)) -> io::Result<bool> {
        self.failure.take().map_or(Ok(()), Err)?;
        let Order::NewestFirst(spool) = &mut self.order else { return Ok(false) };
        let Some(lines) = spool.pop_block()? else { return Ok(false) };
        if !lines.is_empty() {
            let messages =
                self.messages.get_or_insert_with(|| Messages::new(&self.calendar, &lines));
            lines.iter().for_each(|line| messages.push(line, sink));
        }
        Ok(true)
    }
}
