//! Invents what truly happened on a host, by the driver's rules.

use std::ops::Range;

use crate::support::{MS, SECOND};

pub const GPUS: [u32; 2] = [10, 11];
/// The pid that every contained process has inside its container.
pub const INNER_PID: u32 = 1;
const LENGTH: u64 = 40 * SECOND;
const SVM: u8 = 0;
pub const USERPTR: u8 = 1;
const TTM: u8 = 2;
const SUSPEND: u8 = 3;

pub type Stretch = (u64, u64);

/// A small generator, so that one seed gives one history on every machine.
pub struct Dice(pub u64);

impl Dice {
    pub fn roll(&mut self, range: Range<u64>) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let product = u128::from(self.0) * u128::from(self.0 ^ 0xd1b5_4a32_d192_ed03);
        range.start + (product as u64 ^ (product >> 64) as u64) % (range.end - range.start).max(1)
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.roll(0..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(0..choices.len() as u64) as usize]
    }

    /// A time of up to `longest`, of any order of size.
    fn duration(&mut self, longest: u64) -> u64 {
        let scale = self.pick(&[1, 1, 10, 100]);
        self.roll(2 * MS..longest / scale)
    }
}

/// The stretches in order, with those that overlap joined.
pub fn unite(stretches: impl IntoIterator<Item = Stretch>) -> Vec<Stretch> {
    let mut all: Vec<Stretch> = stretches.into_iter().collect();
    all.sort();
    all.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
        overlaps
    });
    all
}

pub fn time_inside(stretches: &[Stretch], (since, until): Stretch) -> u64 {
    stretches.iter().map(|&(start, end)| end.min(until).saturating_sub(start.max(since))).sum()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Act {
    Evict(u8),
    Retry,
    Restore,
    FaultStart,
    FaultEnd,
    MigrateStart(u64),
    MigrateEnd(u64),
}

/// One process, from its start to its exit.
#[derive(Debug, Default)]
pub struct Life {
    pub name: String,
    pub pid: u32,
    pub is_contained: bool,
    pub gpus: Vec<u32>,
    pub born: u64,
    pub exec: Option<u64>,
    pub exit: Option<u64>,
    /// Queue lines go to each of its GPUs, and the others to the first.
    pub acts: Vec<(u64, Act)>,
    /// When its queues were stopped while the host was awake.
    pub stopped: Vec<Stretch>,
}

#[derive(Debug, Default)]
pub struct World {
    pub lives: Vec<Life>,
    /// A GPU, and when its reset began and ended.
    pub reset: Option<(u32, Stretch)>,
    pub sleep: Option<Stretch>,
    pub end: u64,
    /// Whether every eviction is restored, or is what a normal exit leaves.
    pub is_tidy: bool,
}

impl World {
    pub fn new(dice: &mut Dice) -> Self {
        let mut world = Self { end: LENGTH, is_tidy: dice.one_in(3), ..Self::default() };
        let (has_containers, at) = (dice.one_in(3), dice.roll(5 * SECOND..30 * SECOND));
        let (resets, sleeps) = dice.pick(&[(true, false), (false, true), (false, false)]);
        let suspension = (at, if sleeps { at } else { at + dice.roll(10 * MS..900 * MS) });
        world.reset = resets.then(|| (dice.pick(&GPUS), suspension));
        let is_restored = sleeps || world.is_tidy || dice.one_in(2);
        for pid in 40..40 + dice.roll(1..5) as u32 {
            let mut born = dice.roll(MS..5 * SECOND);
            while born < LENGTH - 5 * SECOND {
                let exit = Some(born + dice.roll(2 * SECOND..LENGTH)).filter(|&exit| exit < LENGTH);
                let (end, is_contained) = (exit.unwrap_or(LENGTH), has_containers && pid > 40);
                let mut life = Life {
                    name: format!("life{}", world.lives.len()),
                    pid,
                    is_contained,
                    gpus: dice.pick(&[&GPUS[..], &GPUS[..1], &GPUS[1..]]).to_vec(),
                    born,
                    exec: (!is_contained && dice.one_in(3)).then(|| dice.roll(born..end)),
                    exit,
                    ..Life::default()
                };
                // A new program needs a moment before it uses a GPU.
                let first = (born, life.exec.unwrap_or(end));
                for space in [first].into_iter().chain(life.exec.map(|exec| (exec + SECOND, end))) {
                    let mut busy_until = life.live_through(space, world.is_tidy, dice);
                    if (resets || sleeps) && space.0 < at && suspension.1 < space.1 {
                        let restore = is_restored.then_some(suspension.1);
                        busy_until = busy_until.max(restore.unwrap_or(at));
                        life.stall(SUSPEND, at, restore, space.1, dice);
                    }
                    life.tear_down((busy_until, space.1), world.is_tidy, dice);
                }
                world.lives.push(life);
                born = end + dice.roll(SECOND..8 * SECOND);
            }
        }
        if sleeps {
            world.fall_asleep(at, dice.roll(3 * SECOND..9 * SECOND));
        }
        world
    }

    /// Moves everything after `at` back by the time that the host slept.
    fn fall_asleep(&mut self, at: u64, length: u64) {
        let delay = |time: &mut u64| *time += if *time > at { length } else { 0 };
        for life in &mut self.lives {
            let times = life.acts.iter_mut().map(|act| &mut act.0);
            times
                .chain([&mut life.born])
                .chain(&mut life.exec)
                .chain(&mut life.exit)
                .for_each(delay);
            let waking = life.acts.iter_mut().filter(|act| **act == (at, Act::Restore));
            waking.for_each(|act| act.0 += length);
            let parts = |&(start, end): &Stretch| {
                [(start, end.min(at)), (start.max(at) + length, end + length)]
            };
            life.stopped =
                life.stopped.iter().flat_map(parts).filter(|part| part.0 < part.1).collect();
        }
        (self.sleep, self.end) = (Some((at, at + length)), self.end + length);
    }

    pub fn is_asleep(&self, time: u64) -> bool {
        self.sleep.is_some_and(|(start, end)| start < time && time < end)
    }
}

impl Life {
    /// Fills the time of one address space, and returns when its last queue line comes.
    fn live_through(&mut self, (start, end): Stretch, is_tidy: bool, dice: &mut Dice) -> u64 {
        for trigger in [SVM, USERPTR, TTM] {
            let (pause, mut time) = (dice.pick(&[4, 12, 60]) * SECOND, start);
            loop {
                time += dice.roll(MS..pause);
                let restore = Some(time + dice.duration(4 * SECOND)).filter(|&time| time < end);
                let restore = restore.filter(|_| is_tidy || !dice.one_in(25));
                if time + 2 * MS >= end || (is_tidy && restore.is_none()) {
                    break;
                }
                self.stall(trigger, time, restore, end, dice);
                time = restore.unwrap_or(end);
            }
        }
        let busy_until = self.acts.iter().map(|act| act.0).fold(start, u64::max);
        for _ in 0..if start + 2 * MS < end { dice.roll(0..5) } else { 0 } {
            let (time, pages) = (dice.roll(start..end - MS), dice.roll(1..100));
            self.acts.extend(match dice.one_in(2) {
                true => [(time, Act::FaultStart), (time + MS, Act::FaultEnd)],
                false => [(time, Act::MigrateStart(pages)), (time + MS, Act::MigrateEnd(pages))],
            });
        }
        busy_until
    }

    /// Without a restore, the queues stay stopped until the address space ends.
    fn stall(&mut self, trigger: u8, start: u64, restore: Option<u64>, end: u64, dice: &mut Dice) {
        let until = restore.unwrap_or(end);
        self.acts.push((start, Act::Evict(trigger)));
        self.acts.extend(restore.map(|time| (time, Act::Restore)));
        // The driver keeps trying to restore a process that has a userptr eviction and lives on.
        if trigger == USERPTR || (trigger == SVM && dice.one_in(2)) {
            let retries = (start + MS..until).step_by(dice.roll(300 * MS..3 * SECOND) as usize);
            self.acts.extend(retries.map(|time| (time, Act::Retry)));
        }
        self.stopped = unite(self.stopped.iter().copied().chain([(start, until)]));
    }

    /// An address space that ends leaves evictions that hold nothing up.
    fn tear_down(&mut self, (busy_until, end): Stretch, is_tidy: bool, dice: &mut Dice) {
        let time = end.saturating_sub(dice.roll(MS..200 * MS));
        let is_stopped = self.stopped.last().is_some_and(|last| last.1 >= time);
        if end < LENGTH && time > busy_until && !is_stopped && !dice.one_in(4) {
            self.acts.push((time, Act::Evict(USERPTR)));
            if !is_tidy && dice.one_in(3) {
                self.acts.push((time + 1000, Act::Evict(SVM)));
            }
        }
    }

    /// What the driver's counter reads. It grows only when the queues run again.
    pub fn evicted_ns(&self, now: u64, world: &World) -> u64 {
        let is_restore = |time: u64| self.acts.contains(&(time, Act::Restore));
        let (mut total, mut pending) = (0, 0);
        for &(start, end) in self.stopped.iter().filter(|stall| stall.1 <= now) {
            let length = std::mem::take(&mut pending) + end - start;
            if world.sleep.is_some_and(|sleep| sleep.0 == end) {
                pending = length;
            } else if is_restore(end) {
                total += length;
            }
        }
        total / MS * MS
    }
}
