//! The one definition of bytes moved.
//!
//! A migration's end gives the size that was asked for, even if no page moved, so it is only an upper
//! bound. The driver's page counters have the truth, but only for all migrations between two readings.
//!
//! | Migrations | Certain (`certain_bytes_to_gpu`) | Possible (`bytes_to_gpu`) |
//! |---|---|---|
//! | Between two readings | The counters' growth, which includes those whose events were lost | The same |
//! | Since the last reading, or in an input with none | None | What they asked for, unless they failed |
//! | Some of those between two readings, as in a region, a buffer or a span | The growth, less what the others asked for | The growth, or what they asked for if that is less |
//!
//! A job that exits at once after a migration takes its counters with it, so its last bytes are only possible.

use std::collections::VecDeque;

use super::gap::StreamGap;
use super::processes::id::ProcessId;
use crate::analysis::collections::Map;
use crate::event::codes::Outcome;
use crate::event::detail::Migration;
use crate::event::driver_event::Event;
use crate::event::kind::EventMask;
use crate::event::note::PageCounters;
use crate::event::units::{BootTime, GpuId, Location, Pid, SECOND_NS};
use crate::recording::header::Header;

/// With more migrations than this waiting for a reading, they are given out as upper bounds.
const MAX_WAITING: usize = 16_384;
const MAX_COUNTERS: usize = 8192;
/// A process's last reading can follow the note of its exit by this long.
const LAST_READING_NS: u64 = SECOND_NS;

/// At least and at most how many bytes moved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct ByteBounds {
    /// What the driver's counters prove.
    pub certain: u64,
    /// What cannot be ruled out.
    pub possible: u64,
}

impl ByteBounds {
    pub(crate) fn add(&mut self, other: Self) {
        self.certain = self.certain.saturating_add(other.certain);
        self.possible = self.possible.saturating_add(other.possible);
    }

    /// The bounds of a part that asked for `part` bytes, where the whole asked for `whole`.
    pub(crate) fn for_part(self, part: u64, whole: u64) -> Self {
        let certain = self.certain.saturating_sub(whole.saturating_sub(part));
        Self { certain: certain.min(part), possible: self.possible.min(part) }
    }
}

/// One migration that has ended.
#[derive(Debug, Clone, Copy)]
pub struct Move {
    pub process: ProcessId,
    /// `None` if its start was missed.
    pub start: Option<BootTime>,
    pub end: BootTime,
    /// What it was asked to move.
    pub migration: Migration,
    /// That size, or 0 if it failed.
    pub asked: u64,
    pub outcome: Outcome,
}

/// Migrations of one process, on one GPU and in one direction, that were counted together.
#[derive(Debug, Clone, Copy)]
pub struct Moves<'a> {
    pub process: ProcessId,
    pub gpu: Option<Location>,

    pub is_to_gpu: bool,
    /// When the last of them ended, or when the counters were read if their lines were lost.
    pub time: BootTime,
    /// What to add to a running total. It includes migrations whose lines were lost.
    pub added: ByteBounds,
    /// The migrations, in the order of the stream.
    pub migrations: &'a [Move],
    /// What those moved together, and what they asked for.
    moved: ByteBounds,
    asked: u64,
}

impl Moves<'_> {
    /// The same count for some of the migrations alone.
    pub(super) fn only<'a>(&self, migrations: &'a [Move]) -> Moves<'a> {
        let Self { process, gpu, is_to_gpu, time, moved, asked, .. } = *self;
        Moves {
            process,
            gpu,
            is_to_gpu,
            time,
            added: self.part(asked_by(migrations)),
            migrations,
            moved,
            asked,
        }
    }

    /// What some of the migrations moved, given the sum of what they asked for.
    pub fn part(&self, asked: u64) -> ByteBounds {
        self.moved.for_part(asked, self.asked)
    }
}

type Sink<'a> = &'a mut dyn FnMut(&Moves<'_>);
type Key = (Pid, GpuId);

pub(crate) fn asked_by<'a>(migrations: impl IntoIterator<Item = &'a Move>) -> u64 {
    migrations.into_iter().map(|one| one.asked).fold(0, u64::saturating_add)
}

/// The migrations that wait for the next reading of one counter, `page_in` or `page_out`.
#[derive(Debug, Clone)]
struct Counter {
    waiting: Vec<Move>,
    /// How much of the growth so far must be that of waiting migrations, and how much may be.
    early: ByteBounds,
    /// What was given out as an upper bound for lack of room, and will be in the next reading.
    given_up: u64,
}

impl Counter {
    fn new() -> Self {
        Self { waiting: Vec::new(), early: ByteBounds::default(), given_up: 0 }
    }

    /// `is_whole` says that every migration since the last reading has been seen.
    fn on_reading(
        &mut self,
        (reading, process, time): (&PageCounters, ProcessId, BootTime),
        is_to_gpu: bool,
        is_whole: bool,
        sink: Sink,
    ) {
        let growth = if is_to_gpu { reading.bytes_to_gpu } else { reading.bytes_to_system };
        let given_up = std::mem::take(&mut self.given_up);
        let mut counted = ByteBounds { certain: growth.saturating_sub(given_up), possible: growth };
        counted.add(self.early);
        // The latest migrations may be missing from the reading, unless it has all that they asked for.
        let all_asked = asked_by(self.waiting.iter().filter(|one| one.end <= time));
        let has_all = is_whole && counted.certain >= all_asked;
        let until = if has_all { time } else { reading.counted_until.min(time) };
        let migrations: Vec<Move> = self.waiting.extract_if(.., |one| one.end <= until).collect();
        let asked = asked_by(&migrations);
        let asked_by_latest = all_asked.saturating_sub(asked);
        counted.certain = if is_whole { counted.certain } else { 0 };
        self.early = counted.for_part(asked_by_latest, all_asked);
        if growth > 0 || !migrations.is_empty() {
            sink(&Moves {
                process: migrations.last().map_or(process, |last| last.process),
                gpu: Some(Location::Gpu(reading.gpu)),
                is_to_gpu,
                time: migrations.last().map_or(time, |last| last.end),
                added: ByteBounds { certain: growth, possible: growth.saturating_sub(given_up) },
                moved: counted.for_part(asked, all_asked),
                migrations: &migrations,
                asked,
            });
        }
    }

    /// Gives out the waiting migrations without a reading.
    fn give_up(&mut self, (_, gpu): Key, is_to_gpu: bool, sink: Sink) {
        let (migrations, early) =
            (std::mem::take(&mut self.waiting), std::mem::take(&mut self.early));
        let Some(last) = migrations.last() else { return };
        let asked = asked_by(&migrations);
        let uncounted = asked.saturating_sub(early.certain);
        self.given_up = self.given_up.saturating_add(uncounted);
        sink(&Moves {
            process: last.process,
            gpu: Some(Location::Gpu(gpu)),
            is_to_gpu,
            time: last.end,
            added: ByteBounds { certain: 0, possible: uncounted },
            moved: ByteBounds { certain: early.certain, possible: asked },
            migrations: &migrations,
            asked,
        });
    }
}

/// Both counters of one process on one GPU.
#[derive(Debug, Clone)]
struct CounterPair {
    first_read: BootTime,
    last_read: BootTime,
    /// Whether every migration since the last reading is waiting here.
    is_whole: bool,
    to_gpu: Counter,
    to_system: Counter,
}

impl CounterPair {
    fn new(time: BootTime) -> Self {
        Self {
            first_read: time,
            last_read: time,
            is_whole: true,
            to_gpu: Counter::new(),
            to_system: Counter::new(),
        }
    }

    fn waiting(&self) -> impl Iterator<Item = &Move> {
        self.to_gpu.waiting.iter().chain(&self.to_system.waiting)
    }

    fn give_up(&mut self, key: Key, sink: Sink) {
        self.to_gpu.give_up(key, true, sink);
        self.to_system.give_up(key, false, sink);
    }
}

/// Says how many bytes a stream's migrations moved. Where the stream has readings of the driver's
/// counters, a migration is held back until the next one.
#[derive(Debug, Clone)]
pub(super) struct MoveCounter {
    counters: Map<Key, CounterPair>,
    /// At least the number of waiting migrations.
    waiting: usize,
    exits: VecDeque<(BootTime, Pid)>,
    /// The end of the latest migration that may be any of several processes'.
    last_unowned: Option<BootTime>,
    /// The simulator moves all that it is asked to.
    is_simulated: bool,
}

impl MoveCounter {
    pub(super) fn new(header: &Header) -> Self {
        Self {
            counters: Map::default(),
            waiting: 0,
            exits: VecDeque::new(),
            last_unowned: None,
            is_simulated: header.coverage.simulated,
        }
    }

    pub(super) fn on_migration(
        &mut self,
        event: &Event,
        one: Move,
        sink: &mut impl FnMut(&Moves<'_>),
    ) {
        let is_to_gpu = one.migration.is_to_gpu();
        if !self.counters.is_empty() {
            match event.pid.zip(event.gpu).and_then(|key| self.counters.get_mut(&key)) {
                Some(pair) if pair.first_read < one.end => {
                    let counter = if is_to_gpu { &mut pair.to_gpu } else { &mut pair.to_system };
                    counter.waiting.push(one);
                    return self.make_room(sink);
                }
                // It may have been counted just after the first reading.
                Some(pair) => pair.is_whole = false,
                None if event.pid.is_none() => {
                    self.last_unowned = self.last_unowned.max(Some(one.end))
                }
                None => {}
            }
        }
        let asked = one.asked;
        let moved =
            ByteBounds { certain: if self.is_simulated { asked } else { 0 }, possible: asked };
        let (process, gpu, time) = (one.process, event.location(), one.end);
        sink(&Moves {
            process,
            gpu,
            is_to_gpu,
            time,
            added: moved,
            moved,
            asked,
            migrations: &[one],
        });
    }

    fn make_room(&mut self, sink: Sink) {
        self.waiting += 1;
        if self.waiting > MAX_WAITING {
            self.waiting = self.unsettled().count();
            if self.waiting > MAX_WAITING / 2 {
                self.give_up(sink);
            }
        }
    }

    /// A reading that follows a gap may count migrations whose lines were lost.
    pub(super) fn on_gap(&mut self, gap: StreamGap) {
        if gap.events.contains(EventMask::MIGRATE_END) {
            self.counters.values_mut().for_each(|pair| pair.is_whole = false);
        }
    }

    pub(super) fn on_exit(&mut self, pid: Pid, time: BootTime) {
        if !self.counters.is_empty() && self.exits.len() < MAX_COUNTERS {
            self.exits.push_back((time, pid));
        }
    }

    pub(super) fn on_reading(
        &mut self,
        reading: &PageCounters,
        process: ProcessId,
        time: BootTime,
        sink: Sink,
    ) {
        let key = (reading.pid, reading.gpu);
        let Some(pair) = self.counters.get_mut(&key).filter(|pair| pair.last_read == reading.since)
        else {
            // Growth counts only if the stream has the migrations since the reading before.
            if self.counters.len() >= MAX_COUNTERS {
                self.finish(&mut *sink);
            }
            if let Some(mut replaced) = self.counters.insert(key, CounterPair::new(time)) {
                replaced.give_up(key, sink);
            }
            return;
        };
        let is_whole = pair.is_whole && self.last_unowned < Some(reading.since);
        (pair.last_read, pair.is_whole) = (time, true);
        pair.to_gpu.on_reading((reading, process, time), true, is_whole, sink);
        pair.to_system.on_reading((reading, process, time), false, is_whole, sink);
    }

    /// Says that it is `now`, and hands `sink` what the processes that have exited left uncounted.
    pub(super) fn settle(&mut self, now: BootTime, mut sink: impl FnMut(&Moves<'_>)) {
        let mut exits = Map::default();
        while let Some((time, pid)) =
            self.exits.pop_front_if(|exit| exit.0.plus(LAST_READING_NS) <= now)
        {
            exits.insert(pid, time);
        }
        if !exits.is_empty() {
            let has_exited =
                |key: &Key, pair: &CounterPair| exits.get(&key.0) >= Some(&pair.first_read);
            self.give_up_where(has_exited, &mut sink);
            self.counters.retain(|key, pair| !has_exited(key, pair));
        }
    }

    /// Hands `sink` everything that is left.
    fn finish(&mut self, mut sink: impl FnMut(&Moves<'_>)) {
        self.give_up(&mut sink);
        self.counters.clear();
    }

    /// Gives out every waiting migration as an upper bound. Later readings still make totals exact.
    pub(crate) fn give_up(&mut self, sink: Sink) {
        self.give_up_where(|_, _| true, sink);
        self.waiting = 0;
    }

    fn give_up_where(&mut self, is_picked: impl Fn(&Key, &CounterPair) -> bool, sink: Sink) {
        let mut picked: Vec<_> =
            self.counters.iter_mut().filter(|(key, pair)| is_picked(key, pair)).collect();
        picked.sort_by_key(|(key, _)| **key);
        picked.into_iter().for_each(|(key, pair)| pair.give_up(*key, sink));
    }

    /// Gives out the waiting migrations of some processes as upper bounds.
    pub(super) fn give_up_of(&mut self, is_picked: impl Fn(ProcessId) -> bool, sink: Sink) {
        self.give_up_where(|_, pair| pair.waiting().any(|one| is_picked(one.process)), sink);
    }

    /// The migrations that wait for a reading.
    pub(crate) fn unsettled(&self) -> impl Iterator<Item = &Move> {
        self.counters.values().flat_map(CounterPair::waiting)
    }
}
