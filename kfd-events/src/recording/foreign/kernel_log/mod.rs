//! The kernel's log, in the forms that people save and paste it in.

mod date;
mod entries;
mod messages;
mod pattern;
mod prefix;
mod records;

use memchr::memmem::{self, Finder};
use memchr::{memchr_iter, memrchr};

use crate::decode::MAX_LINE;
use crate::decode::kernel_line::malformed;
use crate::event::item::{Flaw, Item};
use crate::event::line::Origin;
use crate::event::note::{Fact, Note};
use crate::event::units::BootTime;
use crate::event::words::Count;
use crate::recording::escapes::unescape;
use crate::recording::header::{Format, Header};
use entries::{Entries, ParsedLine};
use messages::{NEEDLES, driver_prefix};
use prefix::{Prefixed, Speaker};

pub(crate) use date::Calendar;
pub(crate) use entries::recorded_entry;
pub(crate) use records::Records;

/// A log's order is settled once this many more steps point one way than the other.
const ORDER_VOTES_NEEDED: i32 = 16;
const MOST_UNDECIDED_LINES: u64 = 10_000;
/// A log that has the newest line first has to be held, in order to be turned round.
const MOST_HELD: usize = 32_768;
/// `dmesg` and the journal indent what follows a newline in a message by at least this much.
const CONTINUATION: &[u8] = b"        ";

/// Whether a line has a log's prefix, or is the driver's.
pub(crate) fn is_log_line(line: &[u8]) -> bool {
    let prefixed = Prefixed::split(line);
    prefixed.speaker != Speaker::Unknown
        || prefixed.date.is_some()
        || driver_prefix(prefixed.message).is_some()
        || matches!(line, b"-- No entries --")
        || misplaced_message(line).is_some()
}

/// Whether a line is one of the messages that are read.
pub(crate) fn is_message(line: &[u8]) -> bool {
    let prefixed = Prefixed::split(line);
    prefixed.speaker != Speaker::Program && ParsedLine::read(prefixed.message).is_some()
}

/// A message of the driver's that follows something other than a known prefix.
fn misplaced_message(line: &[u8]) -> Option<ParsedLine> {
    memmem::find_iter(line, b"amdgpu").take(3).find_map(|at| ParsedLine::read(&line[at..]))
}

/// A line's time since 1970 and since boot, in nanoseconds.
type Stamp = [Option<u64>; 2];
const WALL: usize = 0;
const UPTIME: usize = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Order {
    /// Positive if the steps so far mostly point forwards.
    Undecided(i32),
    OldestFirst,
    NewestFirst,
}

#[derive(Debug, Default)]
struct Seen {
    lines: u64,
    kernel: bool,
    driver: bool,
    host: Option<Vec<u8>>,
    several_hosts: bool,
    deltas: bool,
    date_without_year: bool,
    date_without_zone: bool,
    unreadable_date: bool,
    undated_message: bool,
    left_out: u64,
}

/// Turns a log into notes, the oldest first. Its clock is the wall clock if the log has dates.
#[derive(Debug)]
pub(crate) struct KernelLog {
    calendar: Calendar,
    finders: Vec<Finder<'static>>,
    order: Order,
    held: Vec<(Stamp, Result<ParsedLine, Item>)>,
    entries: Entries,
    last: Stamp,
    last_place: u8,
    earliest: Stamp,
    latest: Stamp,
    /// Which of a line's stamps is used.
    clock: usize,
    seen: Seen,
}

impl KernelLog {
    pub(crate) fn new(calendar: Calendar) -> Self {
        Self {
            calendar,
            finders: NEEDLES
                .iter()
                .chain(&["kernel:"])
                .map(|&needle| Finder::new(needle))
                .collect(),
            order: Order::Undecided(0),
            held: Vec::new(),
            entries: Entries::default(),
            last: [None; 2],
            last_place: 0,
            earliest: [None; 2],
            latest: [None; 2],
            clock: UPTIME,
            seen: Seen::default(),
        }
    }

    /// Passes over the whole lines at the start of `bytes` that cannot be about a GPU. Returns their
    /// length without the last newline, and their number.
    pub(crate) fn skip(&mut self, bytes: &[u8]) -> Option<(usize, u64)> {
        if matches!(self.order, Order::Undecided(_)) || self.seen.deltas {
            return None;
        }
        // The last finder looks for the kernel's tag, which has to be seen only once.
        let finders = &self.finders[..self.finders.len() - usize::from(self.seen.kernel)];
        let plain = finders
            .iter()
            .fold(bytes, |plain, finder| &plain[..finder.find(plain).unwrap_or(plain.len())]);
        let skipped = &plain[..memrchr(b'\n', plain)?];
        if plain.len() == bytes.len() {
            // Any of these may be the log's last line, which tells how far it reaches.
            let last_line = &skipped[memrchr(b'\n', skipped).map_or(0, |at| at + 1)..];
            self.stamp(&Prefixed::split(&last_line[..last_line.len().min(MAX_LINE)]));
        }
        Some((skipped.len(), memchr_iter(b'\n', skipped).count() as u64 + 1))
    }

    pub(crate) fn line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        let line = &line[..line.len().min(MAX_LINE)];
        let prefixed = Prefixed::split(line);
        let is_continued = prefixed.speaker == Speaker::Unknown
            && line.starts_with(CONTINUATION)
            && self.last != [None; 2];
        let (before, stamp) = (self.last, self.stamp(&prefixed));
        let parsed = match prefixed.speaker == Speaker::Program || is_continued {
            true => None,
            false => self.read(&prefixed, line),
        };
        self.seen.lines += 1;
        if let Order::Undecided(votes) = &mut self.order {
            let by_time =
                |clock: usize| Some(stamp[clock]?.cmp(&before[clock]?)).filter(|step| step.is_ne());
            let place = parsed.as_ref().and_then(|parsed| Some(parsed.as_ref().ok()?.part.place()));
            let last_place = place.map(|place| std::mem::replace(&mut self.last_place, place));
            let by_place =
                place.filter(|_| !self.held.is_empty()).map(|place| Some(place).cmp(&last_place));
            *votes += by_time(WALL).or(by_time(UPTIME)).or(by_place).map_or(0, |step| step as i32);
            if votes.abs() >= ORDER_VOTES_NEEDED || self.seen.lines >= MOST_UNDECIDED_LINES {
                self.settle(sink);
            }
        }
        match parsed {
            Some(parsed) if self.order == Order::OldestFirst => self.emit(stamp, parsed, sink),
            Some(parsed) if self.held.len() < MOST_HELD => self.held.push((stamp, parsed)),
            Some(_) => self.seen.left_out += 1,
            None => {}
        }
    }

    /// The error is for a message whose prefix is not understood, so that it may be a mere quotation.
    fn read(&mut self, prefixed: &Prefixed, line: &[u8]) -> Option<Result<ParsedLine, Item>> {
        let is_drivers = driver_prefix(prefixed.message).is_some();
        self.seen.driver |= is_drivers;
        self.seen.kernel |= is_drivers || prefixed.speaker == Speaker::Kernel;
        if let Some(host) = prefixed.host.filter(|_| is_drivers || self.seen.host.is_none()) {
            self.seen.several_hosts |= self.seen.host.get_or_insert_with(|| host.to_vec()) != host;
        }
        let Some(parsed) = ParsedLine::read(&unescape(prefixed.message)) else {
            let is_unread = prefixed.speaker == Speaker::Unknown && !is_drivers;
            is_unread.then(|| misplaced_message(line))??;
            (self.seen.kernel, self.seen.driver) = (true, true);
            return Some(Err(malformed(line, Origin::default(), Flaw::UnknownLogPrefix)));
        };
        self.seen.kernel = true;
        self.seen.driver |= memmem::find(line, b"amdgpu").is_some();
        Some(Ok(parsed))
    }

    fn stamp(&mut self, prefixed: &Prefixed) -> Stamp {
        let mut stamp = [None, prefixed.uptime_ns];
        if let Some(date) = &prefixed.date {
            stamp[WALL] = date.unix_ns(&self.calendar);
            self.seen.unreadable_date |= stamp[WALL].is_none();
            self.seen.date_without_year |= date.year.is_none();
            self.seen.date_without_zone |= date.utc_offset.is_none();
        } else if let Some(delta_ns) = prefixed.delta_ns {
            stamp[WALL] = self.last[WALL].and_then(|last| last.checked_add(delta_ns));
            self.seen.deltas = true;
        }
        for (clock, time) in stamp.into_iter().enumerate().filter(|(_, time)| time.is_some()) {
            self.last[clock] = time;
            self.earliest[clock] = self.earliest[clock].min(time).or(time);
            self.latest[clock] = self.latest[clock].max(time);
        }
        stamp
    }

    fn settle(&mut self, sink: &mut dyn FnMut(Item)) {
        let Order::Undecided(votes) = self.order else { return };
        let count =
            |clock: usize| self.held.iter().filter(|(stamp, _)| stamp[clock].is_some()).count();
        let has_dates = self.last[WALL].is_some() && count(WALL) >= count(UPTIME);
        self.clock = if has_dates { WALL } else { UPTIME };
        self.order = if votes < 0 { Order::NewestFirst } else { Order::OldestFirst };
        if self.order == Order::OldestFirst {
            self.emit_held(sink);
        }
    }

    fn emit_held(&mut self, sink: &mut dyn FnMut(Item)) {
        for (stamp, parsed) in std::mem::take(&mut self.held) {
            self.emit(stamp, parsed, sink);
        }
    }

    fn emit(&mut self, stamp: Stamp, parsed: Result<ParsedLine, Item>, sink: &mut dyn FnMut(Item)) {
        self.seen.undated_message |= stamp[self.clock].is_none();
        let time = BootTime::from_nanos(stamp[self.clock].unwrap_or(0));
        match parsed {
            Ok(parsed) => self.entries.push(time, parsed, sink),
            Err(unread) => sink(unread),
        }
    }

    /// Whether its start and its clock are known.
    pub(crate) fn is_ready(&self) -> bool {
        self.order == Order::OldestFirst
    }

    /// Whether it has any line of the kernel's, and not only those of programs.
    pub(crate) fn has_kernel_line(&self) -> bool {
        self.seen.kernel
    }

    pub(crate) fn finish(&mut self, sink: &mut dyn FnMut(Item)) {
        self.settle(sink);
        self.held.reverse();
        self.emit_held(sink);
        self.entries.flush(sink);
        if let Some(end) = self.latest[self.clock] {
            sink(Item::Note(Note { time: BootTime::from_nanos(end), fact: Fact::End }));
        }
    }

    pub(crate) fn header(&self) -> Header {
        let host = self.seen.host.as_ref().filter(|_| !self.seen.several_hosts);
        Header {
            format: Format::KernelLog,
            host: host.map(|name| String::from_utf8_lossy(name).into_owned()),
            started: self.earliest[self.clock].map(BootTime::from_nanos),
            wall_clock_offset: (self.clock == WALL).then_some(0),
            assumption: self.assumption(),
            ..Header::default()
        }
    }

    pub(crate) fn remarks(&self) -> Vec<String> {
        let seen = &self.seen;
        let left_out = format!(
            "it has the newest line first, and is too long to turn round: {} left out; pipe it through `tac`",
            Count(seen.left_out, "older message")
        );
        let remarks = [
            (
                !seen.driver,
                "no line is from amdgpu: the driver was not loaded, or the log starts later",
            ),
            (seen.left_out > 0, &left_out),
            (
                seen.several_hosts,
                "it has lines of several hosts, whose GPUs cannot be told apart; pass one host's lines",
            ),
            (seen.unreadable_date, "some dates could not be read; save the log with LC_ALL=C"),
            (
                seen.undated_message && self.latest[self.clock].is_some(),
                "some messages have no time, or another kind of stamp than the rest",
            ),
        ];
        remarks.into_iter().filter(|remark| remark.0).map(|remark| remark.1.into()).collect()
    }

    fn assumption(&self) -> Option<&'static str> {
        match (self.clock, self.seen.date_without_year, self.seen.date_without_zone) {
            (WALL, true, _) => Some(
                "its dates have no year or zone, and are taken as local times of the last 12 months",
            ),
            (WALL, _, true) => Some("its dates have no zone, and are taken as local times"),
            _ => None,
        }
    }
}
