//! The one table that turns what a line says into a process.

mod id;
mod life;

pub(crate) use id::ProcessId;
pub(crate) use life::Life;

use super::hash::{Map, median};
use crate::event::detail::{Detail, Event};
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::process::{Identity, Namesakes};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, SECOND_NS};

const MAX_LIVES: usize = 16_384;
const MAX_CANDIDATES: usize = 16;
const LONGEST_NAME: usize = 64;
/// An address space can be torn down a moment after its process, so a line can follow the exit.
pub(super) const TEARDOWN_NS: u64 = SECOND_NS;

/// A process left the GPU between two moments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Departure {
    pub(crate) noticed: BootTime,
    pub(crate) last_seen: BootTime,
}

/// What an item did to a process.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Change {
    Exited(ProcessId, Departure),
    /// The driver dropped its state. The process may have exited, or may go on after an `exec`.
    Detached(ProcessId, Departure),
}

/// Tells a stream's processes apart, and names them. A pid means its owner at the time.
///
/// ```
/// use kfd_events::{BootTime, Pid, analysis::ProcessTable, recording::Reader};
///
/// let file = "kfd-recording 1\nbegin at=0\nprocess_name at=1 pid=42 name=first\n\
///             process_exit at=5 pid=42\nprocess_name at=8 pid=42 name=second\n";
/// let mut table = ProcessTable::new();
/// for item in Reader::new(file.as_bytes())? {
///     table.push(&item?);
/// }
/// let name = |nanos| table.name(Pid::new(42)?, BootTime::from_nanos(nanos)).map(|name| name.to_string());
/// assert_eq!([name(3).unwrap(), name(9).unwrap()], ["first", "second"]);
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone)]
pub struct ProcessTable {
    /// A process that no note has told of needs no entry. Boxes keep the map's spare room small.
    lives: Map<ProcessId, Box<Life>>,
    current: Map<ProcessId, ProcessId>,
    /// The last answer and the stamps for which it holds, since one process's lines come in runs.
    latest: (ProcessId, BootTime, BootTime),
    last_serial: u32,
    settled: BootTime,
    /// What was last dropped from `lives`, for a caller that keeps totals.
    pub(crate) forgotten: Vec<(ProcessId, Box<Life>)>,
}

const NO_ANSWER: (ProcessId, BootTime, BootTime) =
    (ProcessId { number: None, serial: 0 }, BootTime::BOOT, BootTime::MAX);

impl Default for ProcessTable {
    fn default() -> Self {
        Self::new()
    }
}

impl ProcessTable {
    /// An empty table.
    pub fn new() -> Self {
        let (lives, current, forgotten) = Default::default();
        Self {
            lives,
            current,
            latest: NO_ANSWER,
            last_serial: 0,
            settled: BootTime::BOOT,
            forgotten,
        }
    }

    /// Takes the next item.
    #[inline]
    pub fn push(&mut self, item: &Item) {
        if let Item::Note(note) = item {
            self.learn(item, note.time);
        }
    }

    /// The name of the process that had `pid` at `time`.
    pub fn name(&self, pid: Pid, time: BootTime) -> Option<&Text> {
        self.life_at(pid, time).filter(|life| !life.is_thread_name)?.name.as_ref()
    }

    /// The control group of the process that had `pid` at `time`.
    pub fn cgroup(&self, pid: Pid, time: BootTime) -> Option<&Text> {
        self.life_at(pid, time)?.cgroup()
    }

    /// The control group of each process that has not exited.
    pub fn running_cgroups(&self) -> impl Iterator<Item = &Text> {
        self.lives.values().filter(|life| life.exit.is_none()).filter_map(|life| life.cgroup())
    }

    fn life_at(&self, pid: Pid, time: BootTime) -> Option<&Life> {
        let (id, life) = self.owner_at(ProcessId::first(Some(pid)), time);
        life.or_else(|| self.life(id)).filter(|life| !life.is_over_at(time))
    }

    /// The notes that would tell a new table of the current owner of `pid`.
    #[cfg(feature = "files")]
    pub(crate) fn retell(&self, pid: Pid, now: BootTime) -> Vec<Note> {
        let Some(life) = self.life(self.current_of(ProcessId::first(Some(pid)))) else {
            return Vec::new();
        };
        let name = life.name.clone().filter(|_| !life.is_thread_name);
        let facts = [
            life.identity.clone().map(|identity| (now, Fact::ProcessIdentity(identity))),
            name.map(|name| (now, Fact::ProcessName(pid, name))),
            life.exit.map(|exit| (exit.last_seen, Fact::ProcessLastSeen(pid))),
            life.exit.map(|exit| (exit.noticed, Fact::ProcessExit(pid))),
        ];
        facts.into_iter().flatten().map(|(time, fact)| Note { time, fact }).collect()
    }

    pub(crate) fn life(&self, id: ProcessId) -> Option<&Life> {
        self.lives.get(&id).map(Box::as_ref)
    }

    /// The processes that a note has named or identified.
    pub(super) fn known(&self) -> impl Iterator<Item = ProcessId> {
        let is_known = |life: &Life| life.identity.is_some() || life.name.is_some();
        self.lives.iter().filter(move |(_, life)| is_known(life)).map(|(id, _)| *id)
    }

    /// The process of an event that carries a pid.
    #[inline(always)]
    pub(crate) fn of_event(&mut self, event: &Event, time: BootTime) -> ProcessId {
        let (id, from, until) = self.latest;
        if id.number == event.pid && from <= time && time <= until && !event.is_renumbered {
            return id;
        }
        match event.namespace_pid().filter(|_| event.pid.is_none()) {
            Some(number) => self.look_up(ProcessId::first_shared(number), time),
            None => self.of_pid(event.pid, time),
        }
    }

    pub(crate) fn of_pid(&mut self, pid: Option<Pid>, time: BootTime) -> ProcessId {
        self.look_up(ProcessId::first(pid), time)
    }

    /// Every process that has had `pid`, as far as it is remembered.
    pub(super) fn owners_of(&self, pid: Pid) -> Vec<ProcessId> {
        let current = self.current_of(ProcessId::first(Some(pid)));
        std::iter::successors(Some(current), |id| self.lives.get(id)?.previous)
            .take(MAX_LIVES)
            .collect()
    }

    /// Whoever shares `number` now.
    pub(crate) fn sharing(&self, number: Pid) -> ProcessId {
        self.current_of(ProcessId::first_shared(number))
    }

    fn current_of(&self, key: ProcessId) -> ProcessId {
        self.current.get(&key).copied().unwrap_or(key)
    }

    /// The life comes along only if it is the current one.
    fn owner_at(&self, key: ProcessId, time: BootTime) -> (ProcessId, Option<&Life>) {
        let id = self.current_of(key);
        match self.life(id) {
            Some(&Life { previous: Some(previous), born: Some(born), .. }) if time < born => {
                (previous, None)
            }
            life => (id, life),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, key: ProcessId, time: BootTime) -> ProcessId {
        let (id, life) = self.owner_at(key, time);
        let (from, until) = match life {
            Some(life) if life.is_over_at(time) => return self.begin_life(key, None, time),
            Some(life) => (life.born.unwrap_or(BootTime::BOOT), life.last_possible_line()),
            None if id == self.current_of(key) => (BootTime::BOOT, BootTime::MAX),
            None => return id,
        };
        if key.shared_number().is_none() {
            self.latest = (id, from, until);
        }
        id
    }

    fn begin_life(
        &mut self,
        key: ProcessId,
        started: Option<BootTime>,
        now: BootTime,
    ) -> ProcessId {
        let previous = self.current_of(key);
        let previous_end = self.lives.get(&previous).map(|life| life.exit.map(|exit| exit.noticed));
        self.last_serial = self.last_serial % (ProcessId::SHARED - 1) + 1;
        let id = ProcessId { serial: key.serial | self.last_serial, ..key };
        self.current.insert(key, id);
        self.latest = NO_ANSWER;
        let life = self.entry(id, now);
        life.previous = previous_end.map(|_| previous);
        life.born = started.or(previous_end.map(|end| end.unwrap_or(now).plus(1)));
        id
    }

    fn entry(&mut self, id: ProcessId, now: BootTime) -> &mut Life {
        if self.lives.len() >= MAX_LIVES && !self.lives.contains_key(&id) {
            let worth = |life: &Life| (life.exit.is_none(), life.last_noted);
            let cutoff = median(self.lives.values().map(|life| worth(life)));
            self.forget(|life| Some(worth(life)) <= cutoff);
        }
        let life = self.lives.entry(id).or_default();
        life.last_noted = life.last_noted.max(Some(now));
        life
    }

    /// Forgets the processes that had exited well before the last call. Those of the spans that are
    /// given out with this one can therefore still be looked up.
    pub(super) fn settle(&mut self, now: BootTime) {
        let last_call = std::mem::replace(&mut self.settled, now);
        self.forget(|life| life.last_possible_line().plus(TEARDOWN_NS) < last_call);
    }

    fn forget(&mut self, is_needless: impl Fn(&Life) -> bool) {
        self.forgotten = self.lives.extract_if(|_, life| is_needless(life)).collect();
        for (id, _) in &self.forgotten {
            if self.current.get(&id.key()) == Some(id) {
                self.current.remove(&id.key());
            }
        }
        self.latest = NO_ANSWER;
    }

    /// The current owner of a number, or a new one if that has exited.
    fn living(&mut self, key: ProcessId, now: BootTime) -> ProcessId {
        let id = self.current_of(key);
        match self.life(id) {
            Some(life) if life.exit.is_some() => self.begin_life(key, None, now),
            _ => id,
        }
    }

    /// Takes any item but an event that carries a pid.
    pub(crate) fn learn(&mut self, item: &Item, time: BootTime) -> Option<Change> {
        match item {
            Item::Event(event) => self.learn_from_thread(event, time),
            Item::Note(note) => self.learn_from_note(note),
            _ => None,
        }
    }

    /// The process of an event that names a thread. A first thread has its process's number.
    pub(crate) fn of_thread(&mut self, event: &Event, time: BootTime) -> ProcessId {
        self.of_pid(event.pid.or_else(|| Pid::new(event.task()?.0.get())), time)
    }

    fn learn_from_thread(&mut self, event: &Event, time: BootTime) -> Option<Change> {
        let (thread, task) = event.task()?;
        let id = self.of_thread(event, time);
        let life = self.entry(id, time);
        if life.name.is_none() && id.number.is_some_and(|pid| pid.get() == thread.get()) {
            (life.name, life.is_thread_name) = (Some(task.clone()), true);
        }
        match event.detail {
            Detail::ProcessStart { .. } => {
                (life.attached, life.detached) = (life.attached.or(Some(time)), None);
                None
            }
            Detail::ProcessEnd { .. } => {
                life.detached = Some(time);
                Some(Change::Detached(id, Departure { noticed: time, last_seen: time }))
            }
            _ => None,
        }
    }

    fn learn_from_note(&mut self, Note { time, fact }: &Note) -> Option<Change> {
        let (time, key) = (*time, ProcessId::first(fact.pid()));
        match fact {
            Fact::ProcessIdentity(identity) => return self.identify(identity, time),
            Fact::Namesakes(namesakes) => return self.share(namesakes, time),
            Fact::ProcessName(_, name) => {
                let id = self.living(key, time);
                let (life, name) = (self.entry(id, time), name.as_bytes());
                life.name = Some(Text::new(&name[..name.len().min(LONGEST_NAME)]));
                life.is_thread_name = false;
            }
            Fact::ProcessLastSeen(_) => {
                self.entry(self.current_of(key), time).last_seen_running = Some(time);
            }
            Fact::ProcessExit(_) => return Some(self.exit(self.current_of(key), time)),
            Fact::ProcessExec(_) => {
                let id = self.current_of(key);
                return Some(Change::Detached(id, self.entry(id, time).departure(time)));
            }
            _ => {}
        }
        None
    }

    fn exit(&mut self, id: ProcessId, time: BootTime) -> Change {
        self.latest = NO_ANSWER;
        let life = self.entry(id, time);
        let told = life.departure(time);
        Change::Exited(id, *life.exit.insert(life.exit.map_or(told, |exit| exit.min(told))))
    }

    fn identify(&mut self, identity: &Identity, time: BootTime) -> Option<Change> {
        let key = ProcessId::first(Some(identity.pid));
        let (mut id, mut change) = (self.current_of(key), None);
        let known = self.lives.get(&id);
        let known_start = known.and_then(|life| life.identity.as_ref()?.started);
        let is_another = match known_start.zip(identity.started) {
            Some((known, told)) => known != told,
            None => known.is_none_or(|life| life.exit.is_some()),
        };
        if is_another {
            // The pid has been reused, so its last owner had exited by then.
            if known.is_some_and(|life| life.exit.is_none()) {
                let old = self.entry(id, time);
                old.last_seen_running = old.last_seen_running.or(old.born);
                change = Some(self.exit(id, identity.started.unwrap_or(time)));
            }
            id = self.begin_life(key, identity.started, time);
        }
        let life = self.entry(id, time);
        life.born = life.born.or(identity.started);
        life.identity = Some(identity.clone());
        change
    }

    fn share(&mut self, namesakes: &Namesakes, time: BootTime) -> Option<Change> {
        let id = self.living(ProcessId::first_shared(namesakes.namespace_pid), time);
        for candidate in &namesakes.candidates {
            let process = self.current_of(ProcessId::first(Some(candidate.pid)));
            let life = self.entry(id, time);
            if life.candidates.iter().all(|(known, _)| *known != process) {
                match life.candidates.len() < MAX_CANDIDATES {
                    true => life.candidates.push((process, candidate.watched)),
                    false => life.has_unknown_candidates = true,
                }
            }
        }
        let life = self.entry(id, time);
        life.has_unknown_candidates |= namesakes.has_unknown;
        let all_gone = !namesakes.has_unknown && namesakes.candidates.iter().all(|one| one.gone);
        // Nothing says how long before this the last of them went.
        all_gone.then(|| {
            self.entry(id, time).last_seen_running = Some(BootTime::BOOT);
            self.exit(id, time)
        })
    }
}
