//! Tells from a log's first lines whether the oldest or the newest comes first.

use std::cmp::Ordering;

use super::date::Calendar;
use super::prefix::{Prefixed, Speaker};
use crate::event::log::boot::Host;
use crate::recording::foreign::kernel_messages::ParsedLine;

/// The order is settled once this many more steps point one way than the other.
const VOTES_NEEDED: i32 = 16;
const MOST_LINES: usize = 10_000;
const MOST_BYTES: usize = 4 << 20;

#[derive(Debug, Default)]
pub(super) struct OrderVote {
    pub(super) lines: Vec<Vec<u8>>,
    bytes: usize,
    /// Positive if the steps so far mostly point forwards.
    votes: i32,
    /// The host of the last line, and the last date and uptime that it had.
    last_stamp: (Option<Host>, [Option<u64>; 2]),
    last_place: Option<u8>,
}

impl OrderVote {
    /// Keeps the line, and returns whether the order is settled.
    pub(super) fn push(&mut self, line: &[u8], calendar: &Calendar) -> bool {
        let prefixed = Prefixed::split(line).or_relayed();
        let parsed = (prefixed.speaker != Speaker::Program)
            .then(|| ParsedLine::read(prefixed.message))
            .flatten();
        // A job's own output can come before the log, and has a clock of its own.
        if prefixed.speaker != Speaker::Unknown || parsed.is_some() {
            let by_time = self.step_in_time(&prefixed, calendar);
            let place = parsed.and_then(|parsed| parsed.place());
            let by_place =
                place.and_then(|place| Some(place.cmp(&self.last_place.replace(place)?)));
            self.votes += by_time.or(by_place).map_or(0, |step| step as i32);
        }
        self.lines.push(line.to_vec());
        self.bytes += line.len();
        self.votes.abs() >= VOTES_NEEDED
            || self.lines.len() >= MOST_LINES
            || self.bytes >= MOST_BYTES
    }

    fn step_in_time(&mut self, prefixed: &Prefixed, calendar: &Calendar) -> Option<Ordering> {
        // `dmesg -H` prints only the time since the line before.
        if prefixed.delta_ns.is_some() {
            return Some(Ordering::Greater);
        }
        let stamp =
            [prefixed.date.and_then(|date| date.unix_ns(calendar, None)), prefixed.uptime_ns];
        if stamp == [None; 2] {
            return None;
        }
        let (host, before) = std::mem::replace(&mut self.last_stamp, (prefixed.host(), stamp));
        let steps =
            stamp.into_iter().zip(before).filter_map(|(now, before)| Some(now?.cmp(&before?)));
        steps.filter(|_| host == self.last_stamp.0).find(|step| step.is_ne())
    }

    pub(super) fn is_newest_first(&self) -> bool {
        self.votes < 0
    }
}
