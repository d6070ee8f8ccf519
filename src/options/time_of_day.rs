//! Decides which day a time of day in `--since` or `--until` means, from the times that the file
//! covers.
//!
//! Each file gives a time of day its own date. In a kernel log or a recorder's folder it is the last occurrence,
//! and otherwise the first of these rules decides:
//!
//! 1. The day on which the file first reaches that time, counting the 15 minutes before its start.
//! 2. For `--since` with a time of day in `--until`: the day on which the window holds the file's start.
//! 3. The day on which that time is nearest to the file, if it is within 6 hours.
//! 4. The day on which the file starts.
//!
//! After a time of day in `--since`, one in `--until` is its next occurrence, so `--since 23:00 --until 01:00`
//! crosses midnight. A time that summer time skips means the moment of the change. A time of day costs one extra
//! read of the file. A pipe cannot be read twice, so it is assumed to last 18 hours. A note names the date when it
//! is a guess.
//!
//! Wall-clock times follow any step of the clock that the recording noted. If the clock was set back and passes
//! through the window twice, both passes count, and the time between them does not.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use jiff::civil::{Date, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};
use kfd_events::internal::WallClock;
use kfd_events::recording::Stream;
use kfd_events::{BootTime, Fact, Item, Note};

use super::input::Input;
use super::values::{Edge, Moment};
use crate::terminal::say;

const MINUTE_NS: i128 = 60_000_000_000;
const HOUR_NS: i128 = 60 * MINUTE_NS;
/// A time this little before the file starts means that same day, however long the file lasts.
const JUST_BEFORE_NS: i128 = 15 * MINUTE_NS;
/// A time that the file does not reach may mean the day before or after, if that is this close.
const NEARBY_NS: i128 = 6 * HOUR_NS;
/// The end of a pipe cannot be read ahead of time, so it is assumed to last this long.
const PIPE_LENGTH_NS: i128 = 18 * HOUR_NS;

/// The wall clock's new offset from the boot clock, if `item` says that it is no longer `offset`.
pub fn clock_step(item: &Item, offset: i64) -> Option<i64> {
    match *item {
        Item::Note(Note { fact: Fact::WallClockOffset(new), .. }) => {
            WallClock::is_step(offset, new).then_some(new)
        }
        _ => None,
    }
}

/// Turns `--since` and `--until` into edges. A time of day costs an extra read of the file.
pub fn add_dates([since, until]: [Option<Moment>; 2], input: &Input) -> Result<[Option<Edge>; 2]> {
    let time_of_day =
        |moment| if let Some(Moment::TimeOfDay(time)) = moment { Some(time) } else { None };
    let times = [since, until].map(time_of_day);
    let folder = input.stream().filter(|_| since.or(until).is_some()).and_then(Stream::period);
    let mut edges = [since, until].map(|moment| match moment? {
        Moment::FromStart(duration) if let Some(period) = &folder => {
            Some(Edge::Wall(i128::from(*period.start()) + duration.as_nanos() as i128))
        }
        Moment::FromStart(duration) => Some(Edge::FromStart(duration)),
        Moment::Wall(time) => Some(Edge::Wall(time.as_nanosecond())),
        Moment::TimeOfDay(_) => None,
    });
    if times == [None; 2] {
        return Ok(edges);
    }
    let calendar = folder.map(Calendar::for_folder).or_else(|| Calendar::for_input(input));
    let calendar = calendar.with_context(|| {
        format!("{} does not say when it starts: give --since and --until a date too", input.name)
    })?;
    let mut choose = |index: usize, option: &str, unix_ns: i128| {
        edges[index] = Some(Edge::Wall(unix_ns));
        if calendar.is_a_guess(unix_ns) {
            let time = calendar.local(unix_ns).strftime("%Y-%m-%d %H:%M:%S %Z").to_string();
            say::note(format_args!(
                "{}: {option} is taken as {time}; give a date for another day",
                input.name
            ));
        }
        unix_ns
    };
    let since_ns = since.map(|since| match since {
        Moment::FromStart(duration) => calendar.start + duration.as_nanos() as i128,
        Moment::Wall(time) => time.as_nanosecond(),
        Moment::TimeOfDay(time) => choose(0, "--since", calendar.since(time, times[1])),
    });
    if let Some(time) = times[1] {
        choose(1, "--until", calendar.until(time, since_ns, times[0].is_some()));
    }
    Ok(edges)
}

/// The wall-clock times that a file covers. All times here are nanoseconds since 1970.
#[derive(Debug)]
struct Calendar {
    zone: TimeZone,
    start: i128,
    /// In the order of the file. Each step of the wall clock starts another.
    stretches: Vec<RangeInclusive<i128>>,
    is_end_assumed: bool,
    /// A kernel log or a folder can span weeks, and people ask about the last day. This is its end.
    latest_before: Option<i128>,
}

impl Calendar {
    /// A recorder that died last night must not make 03:00 mean the night before, so a folder that
    /// was written in the last day is taken to reach up to now.
    fn for_folder(period: RangeInclusive<i64>) -> Self {
        let (start, end) = (i128::from(*period.start()), i128::from(*period.end()));
        let now = Timestamp::now().as_nanosecond();
        Self {
            zone: TimeZone::system(),
            start,
            stretches: vec![start..=end],
            is_end_assumed: false,
            latest_before: Some(if now - end < 24 * HOUR_NS { now.max(end) } else { end }),
        }
    }

    fn for_input(input: &Input) -> Option<Self> {
        let unix_ns =
            |time: BootTime, offset: i64| i128::from(time.as_nanos()) + i128::from(offset);
        let (zone, mut offset) = (TimeZone::system(), input.header().wall_clock_offset?);
        let start = unix_ns(input.header().started?, offset);
        let is_log = input.header().format.is_log();
        let Some(mut again) = input.stream().and_then(|it| Input::open(it.clone(), true).ok())
        else {
            let stretches = vec![start..=start + PIPE_LENGTH_NS];
            // The host's own log reaches up to now. A piped log has been copied to a file.
            let latest_before = is_log.then(|| Timestamp::now().as_nanosecond());
            return Some(Self { zone, start, stretches, is_end_assumed: true, latest_before });
        };
        let (mut stretches, mut first, mut last) = (Vec::new(), start, start);
        let mut take = |item: Item| {
            let Some(time) = item.time() else { return };
            last = last.max(unix_ns(time, offset));
            if let Some(new) = clock_step(&item, offset) {
                stretches.push(first..=last);
                (offset, first, last) = (new, unix_ns(time, new), unix_ns(time, new));
            }
        };
        // The real read meets any error again, and reports it.
        let never = crossbeam_channel::never();
        while again.read(&never, &mut take).unwrap_or(false) {}
        stretches.push(first..=last);
        Some(Self {
            zone,
            start,
            stretches,
            is_end_assumed: false,
            latest_before: is_log.then_some(last),
        })
    }

    fn since(&self, time: Time, until: Option<Time>) -> i128 {
        // Of a window that opens outside the file, prefer the day on which it holds the start.
        let holds_start = || {
            let mut earlier = self.occurrences(time, self.start).into_iter().rev();
            let since = earlier.find(|&since| since <= self.start)?;
            (self.next(until?, since) > self.start).then_some(since)
        };
        self.inside(time).or_else(holds_start).unwrap_or_else(|| self.outside(time))
    }

    fn until(&self, time: Time, since: Option<i128>, is_since_a_time_of_day: bool) -> i128 {
        let alone = self.inside(time).unwrap_or_else(|| self.outside(time));
        // On its own it would mean the last day, which can be weeks after a dated `--since`.
        let follows_since = is_since_a_time_of_day || self.latest_before.is_some();
        let Some(since) = since.filter(|&since| follows_since || alone < since) else {
            return alone;
        };
        let next = self.next(time, since);
        // `--since 10:00 --until 09:00` is a slip if the file has both on one day and ends before
        // the next. Keeping `alone` gets it refused.
        let is_swapped =
            self.covers(alone) && !self.covers(next) && self.date(alone) == self.date(since);
        if is_swapped { alone } else { next }
    }

    /// The first time in the file, or just before it, that the clock reads `time`. In a log or a
    /// folder it is the last.
    fn inside(&self, time: Time) -> Option<i128> {
        if let Some(end) = self.latest_before {
            let latest = self.occurrences(time, end).into_iter().rfind(|&at| at <= end);
            return latest.filter(|&at| at >= self.start - JUST_BEFORE_NS);
        }
        self.stretches.iter().find_map(|stretch| {
            Some(self.next(time, stretch.start() - JUST_BEFORE_NS)).filter(|at| at <= stretch.end())
        })
    }

    /// For a time that the file does not reach: the nearest, or else that of the file's first day.
    fn outside(&self, time: Time) -> i128 {
        let ends = self.stretches.iter().flat_map(|stretch| [*stretch.start(), *stretch.end()]);
        let by_distance = ends.flat_map(|end| {
            self.occurrences(time, end).into_iter().map(move |at| ((at - end).abs(), at))
        });
        match by_distance.min() {
            Some((distance, at)) if distance <= NEARBY_NS => at,
            _ => self.on_day(time, self.date(self.start)).first().copied().unwrap_or(self.start),
        }
    }

    /// Whether the reader should be told which day was chosen.
    fn is_a_guess(&self, at: i128) -> bool {
        let is_another_day = self.date(at) != self.date(self.start);
        match self.is_end_assumed {
            true => is_another_day || at < self.start - JUST_BEFORE_NS,
            false => is_another_day && (self.latest_before.is_some() || !self.covers(at)),
        }
    }

    fn covers(&self, at: i128) -> bool {
        self.stretches.iter().any(|stretch| stretch.contains(&at))
    }

    /// The first moment from `earliest` on that the clock reads `time`.
    fn next(&self, time: Time, earliest: i128) -> i128 {
        self.occurrences(time, earliest).into_iter().find(|&at| at >= earliest).unwrap_or(earliest)
    }

    /// When the clock reads `time` on the day of `near` and on the days beside it, in order.
    fn occurrences(&self, time: Time, near: i128) -> Vec<i128> {
        let day = self.date(near);
        let days = [day.yesterday(), Ok(day), day.tomorrow()].into_iter().flatten();
        days.flat_map(|day| self.on_day(time, day)).collect()
    }

    /// A time comes twice when summer time ends. One that is skipped when summer time begins
    /// stands for the moment of the change.
    fn on_day(&self, time: Time, day: Date) -> Vec<i128> {
        let local = || self.zone.to_ambiguous_timestamp(day.to_datetime(time));
        let (earlier, later) = (local().earlier().ok(), local().later().ok());
        let moments = match local().offset() {
            AmbiguousOffset::Gap { .. } => {
                let change = earlier.and_then(|earlier| self.zone.following(earlier).next());
                [change.map(|change| change.timestamp()), None]
            }
            _ => [earlier, later],
        };
        moments.into_iter().flatten().map(Timestamp::as_nanosecond).collect()
    }

    fn date(&self, at: i128) -> Date {
        self.local(at).date()
    }

    fn local(&self, at: i128) -> ZonedDateTime {
        Timestamp::from_nanosecond(at).unwrap_or_default().to_zoned_datetime(self.zone.clone())
    }
}
