//! The one table that turns what a line says into a process.

use super::id::ProcessId;
use super::record::{Departure, Life, TEARDOWN_NS};
use crate::analysis::collections::{Map, median};
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::process::{Identity, Namesakes};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};

const MAX_LIVES: usize = 16_384;
const MAX_CANDIDATES: usize = 16;
const LONGEST_NAME: usize = 64;

/// What an item did to a process.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Change {
    Exited(ProcessId, Departure),
    /// The driver dropped its state. The process may have exited, or may go on after an `exec`.
    Detached(ProcessId, Departure),
}

/// Tells a stream's processes apart, and names them. A pid means its owner at the time.
#[derive(Debug, Clone)]
pub struct ProcessTable {
    /// Boxes keep the map's spare room small.
    lives: Map<ProcessId, Box<Life>>,
    current: Map<ProcessId, ProcessId>,
    /// The last answer and the stamps for which it holds, since one process's lines come in runs.
    latest: (ProcessId, BootTime, BootTime),
    last_serial: u32,
}

const NO_ANSWER: (ProcessId, BootTime, BootTime) =
    (ProcessId { number: None, serial: 0 }, BootTime::MAX, BootTime::BOOT);

impl ProcessTable {
    pub(crate) fn new() -> Self {
        Self { lives: Map::default(), current: Map::default(), latest: NO_ANSWER, last_serial: 0 }
    }

    /// The name of the process that had `pid` at `time`.
    pub fn name(&self, pid: Pid, time: BootTime) -> Option<&Text> {
        self.life_at(pid, time)?.own_name()
    }

    /// The process that had `pid` at `time`.
    pub fn owner_of(&self, pid: Pid, time: BootTime) -> ProcessId {
        self.owner_at(ProcessId::first(Some(pid)), time).0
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
    pub fn to_notes(&self, pid: Pid, now: BootTime) -> Vec<Note> {
        let Some(life) = self.life(self.current_of(ProcessId::first(Some(pid)))) else {
            return Vec::new();
        };
        let name = life.own_name().cloned();
        let facts = [
            life.identity.clone().map(|identity| (now, Fact::ProcessIdentity(identity))),
            name.map(|name| (now, Fact::ProcessName(pid, name))),
            life.exit.map(|exit| (exit.last_seen, Fact::ProcessLastSeen(pid))),
            life.exit.map(|exit| (exit.noticed, Fact::ProcessExit(pid))),
        ];
        facts.into_iter().flatten().map(|(time, fact)| Note { time, fact }).collect()
    }

    pub fn life(&self, id: ProcessId) -> Option<&Life> {
        self.lives.get(&id).map(Box::as_ref)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ProcessId> {
        self.lives.keys().copied()
    }

    /// The processes that have not exited, and that use a GPU or have been named or asked about.
    pub(crate) fn running(&self, asked_about: &[Pid]) -> Vec<ProcessId> {
        let mut running = Vec::new();
        for (&id, life) in &self.lives {
            let is_known = life.is_active || life.identity.is_some() || life.name.is_some();
            let is_asked_about = id.pid().is_some_and(|pid| asked_about.contains(&pid));
            if life.exit.is_none() && (is_known || is_asked_about) {
                running.push(id);
            }
        }
        running
    }

    /// Finds the process of an event that carries a pid, and records that it uses a GPU.
    #[inline]
    pub(crate) fn on_event(&mut self, event: &Event, time: BootTime) -> ProcessId {
        let (id, from, until) = self.latest;
        if id.number == event.pid && from <= time && time <= until && !event.is_renumbered {
            return id;
        }
        self.on_event_of_another_process(event, time)
    }

    fn on_event_of_another_process(&mut self, event: &Event, time: BootTime) -> ProcessId {
        let id = match event.namespace_pid().filter(|_| event.pid.is_none()) {
            Some(number) => self.look_up(ProcessId::first_shared(number), time),
            None => self.of_pid(event.pid, time),
        };
        let life = self.mark_active(id, time);
        let lifetime = (life.born.unwrap_or(BootTime::BOOT), life.last_possible_line());
        if id.shared_number().is_none() && id == self.current_of(id.key()) {
            self.latest = (id, lifetime.0, lifetime.1);
        }
        id
    }

    pub(crate) fn mark_active(&mut self, id: ProcessId, now: BootTime) -> &Life {
        let life = self.lives.entry(id).or_default();
        (life.is_active, life.last_mentioned) = (true, life.last_mentioned.max(Some(now)));
        life
    }

    pub(crate) fn of_pid(&mut self, pid: Option<Pid>, time: BootTime) -> ProcessId {
        self.look_up(ProcessId::first(pid), time)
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

    /// A line from after a process's exit is that of the pid's next owner.
    fn look_up(&mut self, key: ProcessId, time: BootTime) -> ProcessId {
        match self.owner_at(key, time) {
            (_, Some(life)) if life.is_over_at(time) => self.begin_life(key, None, time),
            (id, _) => id,
        }
    }

    fn described(&self, id: ProcessId) -> Option<&Life> {
        self.life(id).filter(|life| life.is_described)
    }

    fn begin_life(
        &mut self,
        key: ProcessId,
        started: Option<BootTime>,
        now: BootTime,
    ) -> ProcessId {
        let previous = self.current_of(key);
        let previous_end = self.described(previous).map(|life| life.exit.map(|exit| exit.noticed));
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
        let life = self.lives.entry(id).or_default();
        (life.is_described, life.last_mentioned) = (true, life.last_mentioned.max(Some(now)));
        life
    }

    pub(crate) fn is_full(&self) -> bool {
        self.lives.len() > MAX_LIVES
    }

    /// The half that is missed least when it is forgotten: the nameless and the exited, the oldest first.
    pub(crate) fn least_useful_half(&self) -> Vec<ProcessId> {
        let worth = |(id, life): (&ProcessId, &Box<Life>)| {
            (life.is_described && life.exit.is_none(), life.last_mentioned, *id)
        };
        let cutoff = median(self.lives.iter().map(worth));
        self.lives.iter().filter(|entry| Some(worth(*entry)) <= cutoff).map(|(id, _)| *id).collect()
    }

    /// The processes that exited so long before `now` that no line of theirs can follow.
    pub(crate) fn long_gone(&self, now: BootTime) -> Vec<ProcessId> {
        let gone =
            self.lives.iter().filter(|(_, life)| life.last_possible_line().plus(TEARDOWN_NS) < now);
        gone.map(|(id, _)| *id).collect()
    }

    pub(crate) fn forget(&mut self, id: ProcessId) {
        self.lives.remove(&id);
        if self.current.get(&id.key()) == Some(&id) {
            self.current.remove(&id.key());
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
        let known = self.described(id);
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
