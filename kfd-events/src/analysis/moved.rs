//! The one definition of bytes moved.
//!
//! A migration's end gives the size that was asked for, even if no page moved, so it is only an upper
//! bound. The driver's page counters have the truth, but only for all migrations between two readings.

use std::collections::VecDeque;

use super::gap::StreamGap;
use super::hash::Map;
use crate::event::codes::Outcome;
use crate::event::detail::{Detail, Event, Migration};
use crate::event::header::Header;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, PageCounters};
use crate::event::units::{BootTime, GpuId, Location, Pid, SECOND_NS};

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
    pub(crate) fn of_part(self, part: u64, whole: u64) -> Self {
        let certain = self.certain.saturating_sub(whole.saturating_sub(part));
        Self { certain: certain.min(part), possible: self.possible.min(part) }
    }
}

/// One migration that has ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Move<T> {
    /// When it ended.
    pub end: BootTime,
    /// What it was asked to move.
    pub migration: Migration,
    /// That size, or 0 if it failed.
    pub asked: u64,
    /// Whatever the caller has kept with it.
    pub kept: T,
}

/// Migrations of one process, on one GPU and in one direction, that were counted together.
#[derive(Debug)]
#[non_exhaustive]
pub struct Moves<'a, T> {
    /// The process, if the input names it.
    pub pid: Option<Pid>,
    /// The GPU.
    pub gpu: Option<Location>,
    /// The direction.
    pub is_to_gpu: bool,
    /// When the last of them ended, or when the counters were read if their lines were lost.
    pub time: BootTime,
    /// What to add to a running total. It includes migrations whose lines were lost.
    pub added: ByteBounds,
    /// The migrations, in the order of the stream.
    pub migrations: &'a [Move<T>],
    /// What those moved together, and what they asked for.
    moved: ByteBounds,
    asked: u64,
}

impl<T> Moves<'_, T> {
    /// What some of the migrations moved, given the sum of what they asked for.
    pub fn part(&self, asked: u64) -> ByteBounds {
        self.moved.of_part(asked, self.asked)
    }
}

type Sink<'a, T> = &'a mut dyn FnMut(&Moves<'_, T>);
type Key = (Pid, GpuId);

pub(crate) fn asked_by<'a, T: 'a>(migrations: impl IntoIterator<Item = &'a Move<T>>) -> u64 {
    migrations.into_iter().map(|one| one.asked).fold(0, u64::saturating_add)
}

/// The migrations that wait for the next reading of one counter, `page_in` or `page_out`.
#[derive(Debug, Clone)]
struct Counter<T> {
    waiting: Vec<Move<T>>,
    /// How much of the growth so far must be that of waiting migrations, and how much may be.
    early: ByteBounds,
    /// What was given out as an upper bound for lack of room, and will be in the next reading.
    given_up: u64,
}

impl<T> Counter<T> {
    fn new() -> Self {
        Self { waiting: Vec::new(), early: ByteBounds::default(), given_up: 0 }
    }

    /// `is_whole` says that every migration since the last reading has been seen.
    fn take_reading(
        &mut self,
        (reading, time): (&PageCounters, BootTime),
        is_to_gpu: bool,
        is_whole: bool,
        sink: Sink<T>,
    ) {
        let growth = if is_to_gpu { reading.bytes_to_gpu } else { reading.bytes_to_system };
        let given_up = std::mem::take(&mut self.given_up);
        let mut counted = ByteBounds { certain: growth.saturating_sub(given_up), possible: growth };
        counted.add(self.early);
        // The latest migrations may be missing from the reading, unless it has all that they asked for.
        let all_asked = asked_by(self.waiting.iter().filter(|one| one.end <= time));
        let has_all = is_whole && counted.certain >= all_asked;
        let until = if has_all { time } else { reading.counted_until.min(time) };
        let migrations: Vec<Move<T>> =
            self.waiting.extract_if(.., |one| one.end <= until).collect();
        let asked = asked_by(&migrations);
        let asked_by_latest = all_asked.saturating_sub(asked);
        counted.certain = if is_whole { counted.certain } else { 0 };
        self.early = counted.of_part(asked_by_latest, all_asked);
        if growth > 0 || !migrations.is_empty() {
            sink(&Moves {
                pid: Some(reading.pid),
                gpu: Some(Location::Gpu(reading.gpu)),
                is_to_gpu,
                time: migrations.last().map_or(time, |last| last.end),
                added: ByteBounds { certain: growth, possible: growth.saturating_sub(given_up) },
                moved: counted.of_part(asked, all_asked),
                migrations: &migrations,
                asked,
            });
        }
    }

    /// Gives out the waiting migrations without a reading.
    fn give_up(&mut self, (pid, gpu): Key, is_to_gpu: bool, sink: Sink<T>) {
        let (migrations, early) =
            (std::mem::take(&mut self.waiting), std::mem::take(&mut self.early));
        let Some(last) = migrations.last() else { return };
        let asked = asked_by(&migrations);
        let uncounted = asked.saturating_sub(early.certain);
        self.given_up = self.given_up.saturating_add(uncounted);
        sink(&Moves {
            pid: Some(pid),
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
struct CounterPair<T> {
    first_read: BootTime,
    last_read: BootTime,
    /// Whether every migration since the last reading is waiting here.
    is_whole: bool,
    to_gpu: Counter<T>,
    to_system: Counter<T>,
}

impl<T> CounterPair<T> {
    fn new(time: BootTime) -> Self {
        Self {
            first_read: time,
            last_read: time,
            is_whole: true,
            to_gpu: Counter::new(),
            to_system: Counter::new(),
        }
    }

    fn give_up(&mut self, key: Key, sink: Sink<T>) {
        self.to_gpu.give_up(key, true, sink);
        self.to_system.give_up(key, false, sink);
    }
}

/// Says how many bytes a stream's migrations moved. Where the stream has readings of the driver's
/// counters, a migration is held back until the next one.
///
/// ```
/// use kfd_events::{Item, analysis::MoveCounter, recording::Reader};
///
/// let reader = Reader::new(&b"6 10 -42 @100(2) 0->a 0 0\n"[..])?;
/// let (mut counter, mut moved) = (MoveCounter::new(reader.header()), Vec::new());
/// for item in reader {
///     counter.push(&item?, || (), |moves| moved.push((moves.added.certain, moves.added.possible)));
/// }
/// assert_eq!(moved, [(0, 8192)]);
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone)]
pub struct MoveCounter<T> {
    counters: Map<Key, CounterPair<T>>,
    /// At least the number of waiting migrations.
    waiting: usize,
    exits: VecDeque<(BootTime, Pid)>,
    /// The end of the latest migration that may be any of several processes'.
    last_unowned: Option<BootTime>,
    /// The simulator moves all that it is asked to.
    is_simulated: bool,
}

impl<T> MoveCounter<T> {
    /// A counter for the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self {
            counters: Map::default(),
            waiting: 0,
            exits: VecDeque::new(),
            last_unowned: None,
            is_simulated: header.coverage.simulated,
        }
    }

    /// Takes the next item, and hands `sink` the migrations whose bytes are as well known as they
    /// will be. If the item is the end of a migration, `keep` gives what is to come back with it.
    #[inline]
    pub fn push(
        &mut self,
        item: &Item,
        keep: impl FnOnce() -> T,
        mut sink: impl FnMut(&Moves<'_, T>),
    ) {
        match item {
            Item::Event(
                event @ Event { detail: Detail::MigrateEnd { migration, outcome }, .. },
            ) => {
                let asked = if let Outcome::Failed(_) = outcome { 0 } else { migration.range.size };
                let end = event.time.unwrap_or(BootTime::BOOT);
                self.push_migration(
                    event,
                    Move { end, migration: *migration, asked, kept: keep() },
                    &mut sink,
                );
            }
            _ if self.counters.is_empty() && !matches!(item, Item::Note(_)) => {}
            _ => self.push_other(item, &mut sink),
        }
    }

    #[inline]
    fn push_migration(
        &mut self,
        event: &Event,
        one: Move<T>,
        sink: &mut impl FnMut(&Moves<'_, T>),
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
        let (pid, gpu, time) = (event.pid, event.location(), one.end);
        sink(&Moves { pid, gpu, is_to_gpu, time, added: moved, moved, asked, migrations: &[one] });
    }

    fn make_room(&mut self, sink: Sink<T>) {
        self.waiting += 1;
        if self.waiting > MAX_WAITING {
            self.waiting = self.unsettled().count();
            if self.waiting > MAX_WAITING / 2 {
                self.give_up(sink);
            }
        }
    }

    fn push_other(&mut self, item: &Item, sink: Sink<T>) {
        if StreamGap::of(item).is_some_and(|gap| gap.events.contains(EventMask::MIGRATE_END)) {
            self.counters.values_mut().for_each(|pair| pair.is_whole = false);
        }
        let Item::Note(note) = item else { return };
        match &note.fact {
            Fact::PageCounters(reading) => self.take_reading(reading, note.time, sink),
            Fact::ProcessExit(pid)
                if !self.counters.is_empty() && self.exits.len() < MAX_COUNTERS =>
            {
                self.exits.push_back((note.time, *pid));
            }
            Fact::WallClockOffset(_) => self.settle(note.time, sink),
            _ => {}
        }
    }

    fn take_reading(&mut self, reading: &PageCounters, time: BootTime, sink: Sink<T>) {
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
        pair.to_gpu.take_reading((reading, time), true, is_whole, sink);
        pair.to_system.take_reading((reading, time), false, is_whole, sink);
    }

    /// Says that it is `now`, and hands `sink` what the processes that have exited left uncounted.
    pub fn settle(&mut self, now: BootTime, mut sink: impl FnMut(&Moves<'_, T>)) {
        let mut exits = Map::default();
        while let Some((time, pid)) =
            self.exits.pop_front_if(|exit| exit.0.plus(LAST_READING_NS) <= now)
        {
            exits.insert(pid, time);
        }
        if !exits.is_empty() {
            let has_exited =
                |key: &Key, pair: &CounterPair<T>| exits.get(&key.0) >= Some(&pair.first_read);
            self.give_up_where(has_exited, &mut sink);
            self.counters.retain(|key, pair| !has_exited(key, pair));
        }
    }

    /// Hands `sink` everything that is left.
    pub fn finish(&mut self, mut sink: impl FnMut(&Moves<'_, T>)) {
        self.give_up(&mut sink);
        self.counters.clear();
    }

    /// Gives out every waiting migration as an upper bound. Later readings still make totals exact.
    pub(crate) fn give_up(&mut self, sink: Sink<T>) {
        self.give_up_where(|_, _| true, sink);
        self.waiting = 0;
    }

    fn give_up_where(&mut self, is_picked: impl Fn(&Key, &CounterPair<T>) -> bool, sink: Sink<T>) {
        let mut picked: Vec<_> =
            self.counters.iter_mut().filter(|(key, pair)| is_picked(key, pair)).collect();
        picked.sort_by_key(|(key, _)| **key);
        picked.into_iter().for_each(|(key, pair)| pair.give_up(*key, sink));
    }

    /// The migrations that wait for a reading.
    pub(crate) fn unsettled(&self) -> impl Iterator<Item = &Move<T>> {
        self.counters
            .values()
            .flat_map(|pair| pair.to_gpu.waiting.iter().chain(&pair.to_system.waiting))
    }
}
