//! The part of a file between `--since` and `--until`.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use kfd_events::{BootTime, Item};

use super::input::Input;
use super::time_of_day::{self, clock_step};
use super::values::{self, Edge, Moment};

#[derive(Debug, Default, Args)]
pub struct WindowOptions {
    /// Skip what is earlier: a time before now (-8h) or from the file's start (90s), a time of day, or a date and time
    #[arg(long, value_name = "TIME", value_parser = values::moment, allow_hyphen_values = true)]
    since: Option<Moment>,
    /// Skip what is later
    #[arg(long, value_name = "TIME", value_parser = values::moment, allow_hyphen_values = true)]
    until: Option<Moment>,
}

impl WindowOptions {
    pub fn since(since: Option<Moment>) -> Self {
        Self { since, until: None }
    }

    /// Whether it may reach up to the present, which a running recorder has yet to write.
    pub fn may_reach_now(&self) -> bool {
        let is_recent = |until: Timestamp| {
            Timestamp::now().duration_since(until) < SignedDuration::from_mins(1)
        };
        self.until.is_none_or(|until| matches!(until, Moment::Wall(until) if is_recent(until)))
    }

    /// Whether an input has to be read to its end to know which day is meant.
    pub fn has_time_of_day(&self) -> bool {
        [self.since, self.until].iter().any(|moment| matches!(moment, Some(Moment::TimeOfDay(_))))
    }

    /// Leaves out the runs and segments of a flight recorder that do not bear on the window, and
    /// makes the others tell of any part of it that the folder does not reach.
    pub fn narrow(
        &self,
        inputs: impl Iterator<Item = Result<Input>>,
    ) -> impl Iterator<Item = Result<Input>> {
        let mut last_folder = None;
        inputs.filter_map(move |input| {
            input.and_then(|input| self.narrow_one(input, &mut last_folder)).transpose()
        })
    }

    /// `last_folder` keeps the edges of the last folder, so that all its runs get the same days.
    fn narrow_one(
        &self,
        mut input: Input,
        last_folder: &mut Option<FolderEdges>,
    ) -> Result<Option<Input>> {
        let stream = input.stream().filter(|_| self.since.or(self.until).is_some()).cloned();
        let Some((period, stream)) = stream.and_then(|it| Some((it.period()?, it))) else {
            return Ok(Some(input));
        };
        let edges = match last_folder.take().filter(|(last, _)| *last == period) {
            Some((_, edges)) => edges,
            None => time_of_day::add_dates([self.since, self.until], &input)?,
        };
        (*last_folder, input.edges) = (Some((period, edges)), Some(edges));
        // This refuses edges in the wrong order, between which there would be no run.
        Window::new(self, &input)?;
        let [since, until] = edges.map(|edge| match edge? {
            Edge::Wall(unix_ns) => Some(unix_ns.clamp(i64::MIN.into(), i64::MAX.into()) as i64),
            Edge::FromStart(_) => None,
        });
        let Some(stream) = stream.between(since, until) else { return Ok(None) };
        let mut narrowed = Input::open(stream, input.show_bar_at.is_some())?;
        narrowed.edges = Some(edges);
        Ok(Some(narrowed))
    }
}

/// The time that a folder covers, and the window in it.
type FolderEdges = (RangeInclusive<i64>, [Option<Edge>; 2]);

/// The window on the boot clock. Its edges move when the file says that the wall clock was set, so
/// read them again after each [`advance`](Self::advance).
#[derive(Debug)]
pub struct Window {
    pub since: Option<BootTime>,
    pub until: Option<BootTime>,
    /// The time between two passes of the wall clock through the window, for the caller to take.
    pub pause: Option<(BootTime, BootTime)>,
    asked: [Option<Edge>; 2],
    /// Bare kernel lines start at their first stamp, which is not known until it is read.
    start: Option<BootTime>,
    last_time: Option<BootTime>,
    /// The wall clock minus the boot clock.
    offset: i64,
    /// After a step of the wall clock: when it reads a time in the window again, and until when.
    reopening: Option<(BootTime, Option<BootTime>)>,
}

impl Window {
    pub fn new(options: &WindowOptions, input: &Input) -> Result<Self> {
        let (header, moments) = (input.header(), [options.since, options.until]);
        let uses_wall_clock =
            moments.iter().flatten().any(|moment| !matches!(moment, Moment::FromStart(_)));
        if uses_wall_clock && header.wall_clock_offset.is_none() {
            bail!(
                "{} does not know the wall clock, as a recording would: give --since and --until as \
                 times from the file's start, such as 90s",
                input.name
            );
        }
        let mut window = Self {
            since: None,
            until: None,
            asked: input.edges.map_or_else(|| time_of_day::add_dates(moments, input), Ok)?,
            pause: None,
            start: None,
            last_time: header.started,
            offset: header.wall_clock_offset.unwrap_or(0),
            reopening: None,
        };
        let [since, until] =
            window.edges_in_nanos(header.started.unwrap_or(BootTime::from_nanos(0)));
        if until.is_some() && since > until {
            bail!("--since is later than --until: swap them, or give each a date");
        }
        if let Some(start) = header.started {
            window.begin(start);
        }
        Ok(window)
    }

    pub fn is_whole(&self) -> bool {
        self.asked == [None; 2]
    }

    /// Takes every item of the file in turn. One with no time is taken to follow the last closely.
    pub fn advance(&mut self, item: &Item) {
        let Some(time) = item.time() else { return };
        self.last_time = Some(time);
        if self.start.is_none() {
            self.begin(time);
        }
        self.reopen_if_due(time);
        if let Some(offset) = clock_step(item, self.offset)
            && self.asked.iter().any(|edge| matches!(edge, Some(Edge::Wall(_))))
        {
            self.follow_step(time, offset);
            self.reopen_if_due(time);
        }
    }

    /// Whether the item that was last taken lies inside.
    pub fn is_inside(&self) -> bool {
        match self.last_time {
            Some(time) => self.overlaps(time, time),
            None => self.asked[0].is_none_or(|since| since == Edge::FromStart(Duration::ZERO)),
        }
    }

    pub fn overlaps(&self, start: BootTime, end: BootTime) -> bool {
        self.since.is_none_or(|since| since <= end) && self.until.is_none_or(|until| start <= until)
    }

    fn begin(&mut self, start: BootTime) {
        self.start = Some(start);
        [self.since, self.until] = self.edges(start);
    }

    /// The wall clock was set at `now`. What has been inside the window so far stays inside.
    fn follow_step(&mut self, now: BootTime, offset: i64) {
        let start = self.start.unwrap_or(now);
        let closed = self.until.map_or(now, |until| until.min(now));
        let has_opened = self.since.map_or(start, |since| since.max(start)) <= closed;
        self.offset = offset;
        let [since, until] = self.edges(start);
        let since = since.map_or(now, |since| since.max(now));
        if has_opened {
            self.until = Some(closed);
            self.reopening = until.is_none_or(|until| since <= until).then_some((since, until));
        } else {
            (self.since, self.until) = (Some(since), until);
        }
    }

    fn reopen_if_due(&mut self, now: BootTime) {
        let Some((since, until)) = self.reopening.take_if(|(since, _)| *since <= now) else {
            return;
        };
        self.pause = self.until.map(|closed| (closed, since));
        self.until = until;
    }

    /// Where the edges are if the wall clock keeps its present offset.
    fn edges(&self, start: BootTime) -> [Option<BootTime>; 2] {
        let on_boot_clock =
            |nanos: i128| BootTime::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64);
        self.edges_in_nanos(start).map(|edge| edge.map(on_boot_clock))
    }

    fn edges_in_nanos(&self, start: BootTime) -> [Option<i128>; 2] {
        self.asked.map(|edge| match edge? {
            Edge::FromStart(duration) => {
                Some(i128::from(start.as_nanos()) + duration.as_nanos() as i128)
            }
            Edge::Wall(unix_ns) => Some(unix_ns - i128::from(self.offset)),
        })
    }
}
