//! Writes a history down as a watcher would: late, lane by lane, and perhaps with loss.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::world::{Act, Dice, GPUS, INNER_PID, Life, Stretch, World};
use crate::support::{MS, SECOND, Tape};

const LANES: [(&str, u64); 3] = [("queues", 0x300), ("page_faults", 0xc0), ("migrations", 0x30)];
/// For this long after a queue line, the counters of processes that share a number are read.
const ACTIVE: u64 = 4 * SECOND;

/// A line in the kernel's buffer: its stamp, its process and its text.
type Queued = (u64, usize, String);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Note(String),
    /// A GPU, a lane and the lines that it has queued.
    Read(u32, usize, Vec<Queued>),
    /// A process is found to be gone.
    Gone(usize),
    /// The watcher takes its readings, after it has read every lane.
    Tick,
}

pub struct Watcher<'a> {
    world: &'a World,
    dice: &'a mut Dice,
    is_lossy: bool,
    text: String,
    /// When each process is found to have exited.
    noticed: Vec<u64>,
    /// The processes that have been told to share a number, with the last reading of each counter.
    sharers: BTreeMap<usize, Option<u64>>,
    shared_line_at: Option<u64>,
    told_at: u64,
    /// The processes whose counters are watched since a loss, each with its first reading.
    recovering: BTreeMap<usize, Option<(u64, u64)>>,
}

/// The recording of a job, in which region `n` covers `regions[n]`.
pub fn record(world: &World, regions: &[Stretch], is_lossy: bool, dice: &mut Dice) -> String {
    let mut watcher = Watcher {
        world,
        dice,
        is_lossy,
        text: Tape::new().edit("processes=all", "processes=command").0,
        noticed: Vec::new(),
        sharers: BTreeMap::new(),
        shared_line_at: None,
        told_at: 0,
        recovering: BTreeMap::new(),
    };
    let ticks = (SECOND..world.end).step_by(SECOND as usize).chain([world.end]);
    let ticks: Vec<u64> = ticks.filter(|&time| !world.is_asleep(time)).collect();
    let mut steps: Vec<(u64, Step)> = ticks.iter().map(|&time| (time, Step::Tick)).collect();
    watcher.plan_processes(&ticks, &mut steps);
    watcher.plan_reads(&ticks, &mut steps);
    watcher.plan_reset(&mut steps);
    for (id, (start, end)) in regions.iter().enumerate() {
        for (tag, at) in [("region_start", start), ("region_end", end)] {
            steps.push((*at, Step::Note(format!("{tag} at={at} id={id} name={id}"))));
        }
    }
    steps.sort();
    for (now, step) in steps {
        match step {
            Step::Note(text) => watcher.line(text),
            Step::Read(gpu, lane, lines) => watcher.read(now, gpu, lane, lines),
            Step::Gone(index) if watcher.sharers.contains_key(&index) => watcher.tell_sharers(now),
            Step::Gone(_) => {}
            Step::Tick => watcher.tick(now),
        }
    }
    watcher.text + &format!("end at={} whole=1\n", world.end)
}

impl Watcher<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        writeln!(self.text, "{}", line.as_ref()).unwrap();
    }

    /// When the watcher looks after `time`. That is at the next tick, if not sooner.
    fn next_look(&mut self, time: u64, longest_delay: u64, ticks: &[u64]) -> u64 {
        let tick = ticks.iter().copied().find(|&tick| tick >= time).unwrap_or(time);
        let look = tick.min(time + self.dice.roll(0..longest_delay));
        if self.world.is_asleep(look) { tick } else { look }
    }

    fn plan_processes(&mut self, ticks: &[u64], steps: &mut Vec<(u64, Step)>) {
        for (index, life) in self.world.lives.iter().enumerate() {
            let Life { pid, born, name, .. } = life;
            let inner = if life.is_contained { " namespace_pid=1" } else { "" };
            let identity = format!("process at={born} pid={pid} started={born}{inner}");
            let name = format!("process_name at={born} pid={pid} name={name}");
            steps.push((*born, Step::Note(format!("{identity}\n{name}"))));
            self.noticed.push(u64::MAX);
            for (tag, time) in [("process_exec", life.exec), ("process_exit", life.exit)] {
                let Some(time) = time else { continue };
                let seen = time.saturating_sub(self.dice.roll(0..300 * MS)).max(*born);
                let at = self.next_look(time, 900 * MS, ticks);
                let at = life.exit.filter(|&exit| time < exit).map_or(at, |exit| at.min(exit - 1));
                let text =
                    format!("process_last_seen at={seen} pid={pid}\n{tag} at={at} pid={pid}");
                steps.push((at, Step::Note(text)));
                if Some(time) == life.exit {
                    self.noticed[index] = at;
                    steps.push((at, Step::Gone(index)));
                }
            }
        }
    }

    fn plan_reads(&mut self, ticks: &[u64], steps: &mut Vec<(u64, Step)>) {
        for (gpu, lane) in GPUS.into_iter().flat_map(|gpu| [0, 1, 2].map(|lane| (gpu, lane))) {
            let mut lines: Vec<Queued> = Vec::new();
            for (index, life) in self.world.lives.iter().enumerate() {
                let gpus = if lane == 0 { &life.gpus[..] } else { &life.gpus[..1] };
                for &(time, act) in life.acts.iter().filter(|_| gpus.contains(&gpu)) {
                    let (own_lane, text) = kernel_line(life, gpu, time, act);
                    lines.extend((own_lane == lane).then_some((time, index, text)));
                }
            }
            lines.sort();
            let longest_delay = self.dice.pick(&[MS, 20 * MS, 700 * MS]);
            while let Some(&(first, ..)) = lines.first() {
                let at = self.next_look(first, longest_delay, ticks);
                let read = lines.drain(..lines.partition_point(|line| line.0 <= at)).collect();
                steps.push((at, Step::Read(gpu, lane, read)));
            }
        }
    }

    fn plan_reset(&mut self, steps: &mut Vec<(u64, Step)>) {
        let Some((gpu, (start, end))) = self.world.reset else { return };
        for (id, at) in [(3, start), (4, end)] {
            let text = match self.is_lossy && self.dice.one_in(6) {
                true => format!(
                    "loss at={at} since={at} gpu={gpu} lane=device events=0xe cause=channel count=1"
                ),
                false => format!("read at={at} gpu={gpu} lane=device\nk {id} 1"),
            };
            steps.push((at, Step::Note(text)));
        }
    }

    fn read(&mut self, now: u64, gpu: u32, lane: usize, mut lines: Vec<Queued>) {
        let (since, (name, events)) = (lines[0].0, LANES[lane]);
        let mut loss = None;
        if self.is_lossy && self.dice.one_in(if lines.len() > 1 { 8 } else { 30 }) {
            let kept = self.dice.roll(0..lines.len() as u64 + 1) as usize;
            let lost = lines.split_off(kept);
            // A full buffer can still have room for a shorter line, which is another process's.
            let is_first_of_its_process =
                |place: &usize| lost[..*place].iter().all(|earlier| earlier.1 != lost[*place].1);
            let short = (1..lost.len()).find(is_first_of_its_process).filter(|_| kept > 0);
            lines.extend(short.filter(|_| self.dice.one_in(2)).map(|place| lost[place].clone()));
            loss = Some(match kept {
                0 => format!("channel count={}", lost.len()),
                _ => "kernel_buffer".into(),
            });
        }
        for (time, index, text) in lines {
            let owner = self.owner(now, time, index, gpu, lane == 0);
            self.line(format!("read at={now} gpu={gpu} lane={name}\n{owner}k {text}"));
        }
        let Some(cause) = loss else { return };
        self.line(format!(
            "loss at={now} since={since} gpu={gpu} lane={name} events={events:#x} cause={cause}"
        ));
        if lane == 0 {
            let listed = (0..self.noticed.len()).filter(|&index| self.is_listed(index, now));
            self.recovering = listed.map(|index| (index, None)).collect();
        }
    }

    fn is_listed(&self, index: usize, time: u64) -> bool {
        self.world.lives[index].born <= time && time < self.noticed[index]
    }

    /// The line that says whose the next one is, after any note about an ambiguous pid.
    fn owner(&mut self, now: u64, time: u64, index: usize, gpu: u32, is_queue: bool) -> String {
        let lives = &self.world.lives;
        if !lives[index].is_contained {
            return String::new();
        }
        let may_be = |&other: &usize| {
            let life = &lives[other];
            life.is_contained && life.gpus.contains(&gpu) && self.is_listed(other, time)
        };
        let candidates: Vec<usize> = (0..lives.len()).filter(may_be).collect();
        if candidates.len() < 2 {
            return format!("renumbered pid={}\n", lives[index].pid);
        }
        let (known, was_active) = (self.sharers.len(), self.is_active(time));
        candidates.into_iter().for_each(|index| _ = self.sharers.entry(index).or_default());
        self.shared_line_at = if is_queue { Some(time) } else { self.shared_line_at };
        if self.sharers.len() > known || (is_queue && !was_active) {
            self.tell_sharers(now);
        }
        "renumbered\n".into()
    }

    fn is_active(&self, now: u64) -> bool {
        self.shared_line_at.is_some_and(|line| now <= line + ACTIVE)
    }

    fn tell_sharers(&mut self, now: u64) {
        let mut note = format!("namesakes at={now} namespace_pid={INNER_PID} unknown=0");
        for (index, before) in std::mem::take(&mut self.sharers) {
            let (life, is_gone) = (&self.world.lives[index], !self.is_listed(index, now));
            let is_readable = self.is_active(now) && life.exit.is_none_or(|exit| now < exit);
            let reading = is_readable.then(|| life.evicted_ns(now, self.world));
            let readings = reading.zip(before).filter(|_| now <= self.told_at + ACTIVE);
            let growth = readings.map(|(now, before)| (now - before).to_string());
            let (gone, growth) = (u8::from(is_gone), growth.unwrap_or_default());
            write!(note, " candidate={},1,{gone},{growth}", life.pid).unwrap();
            self.sharers.extend((!is_gone).then_some((index, reading)));
        }
        self.told_at = now;
        self.line(note);
    }

    fn tick(&mut self, now: u64) {
        if self.is_active(now) && !self.sharers.is_empty() {
            self.tell_sharers(now);
        }
        for (index, baseline) in std::mem::take(&mut self.recovering) {
            let life = &self.world.lives[index];
            let reading = life.evicted_ns(now, self.world);
            let (since, before) = baseline.unwrap_or((now, reading));
            let has_left = |time: &u64| *time <= now;
            if life.exit.iter().chain(life.exec.iter().filter(|&&at| at > since)).any(has_left) {
                continue;
            }
            match (life.pid, reading - before) {
                (_, 0) => _ = self.recovering.insert(index, Some((since, before))),
                (pid, growth) => self
                    .line(format!("counters at={now} pid={pid} since={since} stalled_ns={growth}")),
            }
        }
        self.line(format!("wall_clock at={now} offset_ns=1700000000000000000"));
    }
}

/// The lane and the text of a line.
fn kernel_line(life: &Life, gpu: u32, time: u64, act: Act) -> (usize, String) {
    let head = format!("{time} -{}", if life.is_contained { INNER_PID } else { life.pid });
    match act {
        Act::Evict(trigger) => (0, format!("9 {head} {gpu:x} {trigger}")),
        Act::Retry => (0, format!("a {head} {gpu:x} R")),
        Act::Restore => (0, format!("a {head} {gpu:x} 0")),
        Act::FaultStart => (1, format!("7 {head} @100({gpu:x}) R")),
        Act::FaultEnd => (1, format!("8 {head} @100({gpu:x}) M")),
        Act::MigrateStart(pages) => (2, format!("5 {head} @100({pages:x}) 0->{gpu:x} 0:0 1")),
        Act::MigrateEnd(pages) => (2, format!("6 {head} @100({pages:x}) 0->{gpu:x} 1 0")),
    }
}
