//! One history, its recording, a question about part of it, and the true answers.

use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::{Header, Reader};
use kfd_events::{BootTime, EventMask, GpuId, Item, Location, Pid};

use super::watcher::record;
use super::world::{Act, Dice, GPUS, Life, Stretch, World, time_inside, unite};
use kfd_events::internal::Filter;

pub struct Trial {
    pub world: World,
    pub regions: Vec<Stretch>,
    pub window: Stretch,
    pub is_lossy: bool,
    pub kinds: EventMask,
    gpu: Option<u32>,
    pub pids: Vec<u32>,
    pub header: Header,
    pub items: Vec<Item>,
    recording: String,
}

impl Trial {
    pub fn new(seed: u64) -> Self {
        let dice = &mut Dice(seed);
        let world = World::new(dice);
        let stretch = |dice: &mut Dice| {
            let start = dice.roll(0..world.end);
            (start, dice.roll(start + 1..world.end + 1))
        };
        let regions = vec![stretch(dice), stretch(dice)];
        let window = if dice.one_in(2) { stretch(dice) } else { (0, u64::MAX) };
        let is_lossy = dice.one_in(2);
        let recording = record(&world, &regions, is_lossy, dice);

        let some_kinds = EventMask::from_bits_retain(dice.roll(0..1 << 13));
        let kinds = if dice.one_in(6) { some_kinds } else { EventMask::all() };
        let gpu = dice.one_in(5).then(|| dice.pick(&GPUS));
        let pids: Vec<u32> =
            (0..dice.pick(&[0, 0, 0, 1, 2])).map(|_| dice.roll(40..44) as u32).collect();
        let reader = Reader::new(recording.as_bytes()).unwrap();
        let mut header = reader.header().clone();
        let gpus = Vec::from_iter(gpu.and_then(GpuId::new).map(Location::Gpu));
        let listed: Vec<Pid> = pids.iter().copied().filter_map(Pid::new).collect();
        let mut filter = Filter::new(&mut header, kinds, &gpus, &listed);
        let mut items: Vec<Item> = reader.map(Result::unwrap).collect();
        assert!(!items.iter().any(|item| matches!(item, Item::Malformed(_))));
        items.retain_mut(|item| filter.keeps(item));
        Self { world, regions, window, is_lossy, kinds, gpu, pids, header, items, recording }
    }

    pub fn describe(&self) -> String {
        let Self { window, kinds, gpu, pids, recording, .. } = self;
        let truth: Vec<_> =
            self.lives().map(|life| (&life.name, life.pid, &life.stopped)).collect();
        let kinds = kinds.bits();
        format!(
            "window {window:?}, kinds {kinds:#x}, GPU {gpu:?}, pids {pids:?}\n{recording}truth: {truth:?}"
        )
    }

    pub fn edges(&self) -> (Option<BootTime>, Option<BootTime>) {
        (Some(BootTime::from_nanos(self.window.0)), Some(BootTime::from_nanos(self.window.1)))
    }

    pub fn report(&self) -> Report {
        let (mut summary, (since, until)) = (Summary::new(&self.header), self.edges());
        summary.set_window(since, until);
        self.items.iter().for_each(|item| summary.push(item));
        Report::new([summary])
    }

    /// Whether the recording holds all that it takes to get every stall exactly.
    pub fn is_plain(&self) -> bool {
        let World { is_tidy, lives, .. } = &self.world;
        let is_whole = !self.is_lossy && self.kinds.is_all() && self.gpu.is_none();
        is_whole && *is_tidy && !lives.iter().any(|life| life.is_contained)
    }

    fn asks_about(&self, gpus: &[u32]) -> bool {
        self.gpu.is_none_or(|gpu| gpus.contains(&gpu))
    }

    /// The processes that the question is about.
    pub fn lives(&self) -> impl Iterator<Item = &Life> {
        self.world.lives.iter().filter(|life| self.pids.is_empty() || self.pids.contains(&life.pid))
    }

    /// When any of these processes was stopped on the GPUs that the question is about.
    pub fn stopped<'a>(&self, lives: impl IntoIterator<Item = &'a Life>) -> Vec<Stretch> {
        let lives = lives.into_iter().filter(|life| self.asks_about(&life.gpus));
        unite(lives.flat_map(|life| life.stopped.iter().copied()))
    }

    pub fn stopped_ns<'a>(&self, lives: impl IntoIterator<Item = &'a Life>) -> u64 {
        time_inside(&self.stopped(lives), self.window)
    }

    fn includes(&self, time: u64) -> bool {
        self.window.0 <= time && time <= self.window.1
    }

    /// Adds up the memory events that the question is about.
    pub fn sum(&self, amount: fn(Act) -> u64) -> u64 {
        let lives = self.lives().filter(|life| self.asks_about(&life.gpus[..1]));
        let acts = lives.flat_map(|life| &life.acts).filter(|act| self.includes(act.0));
        acts.map(|act| amount(act.1)).sum()
    }

    /// The resets that began in the window, and those that began or ended in it.
    pub fn resets(&self) -> (u64, u64) {
        let reset = self.world.reset.filter(|(gpu, _)| self.asks_about(&[*gpu]));
        let (began, ended) = reset
            .map_or((false, false), |(_, (start, end))| (self.includes(start), self.includes(end)));
        (began.into(), (began || ended).into())
    }
}
