//! The one table that turns what a line says into a process.

use std::sync::Arc;

use super::id::ProcessId;
use super::record::{ExitInterval, ProcessRecord, TEARDOWN_NS};
use crate::analysis::collections::{Map, median};
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::gpu::PciAddress;
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::process::{AmbiguousPid, Identity};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};
use crate::event::workload::Workload;

const MAX_RECORDS: usize = 16_384;
const MAX_CANDIDATES: usize = 16;
const LONGEST_NAME: usize = 64;

/// What an item did to a process.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Change {
    Exited(ProcessId, ExitInterval),
    /// The driver dropped its state. The process may have exited, or may go on after an `exec`.
    Detached(ProcessId, ExitInterval),
}

/// Tells a stream's processes apart, and names them. A pid means its owner at the time.
#[derive(Debug, Clone)]
pub struct ProcessTable {
    /// Boxes keep the map's spare room small.
    records: Map<ProcessId, Box<ProcessRecord>>,
    current: Map<ProcessId, ProcessId>,
    /// The last answer and the stamps for which it holds, since one process's lines come in runs.
    latest: (ProcessId, BootTime, BootTime),
    last_serial: u32,
}

const NO_ANSWER: (ProcessId, BootTime, BootTime) =
    (ProcessId { number: None, serial: 0 }, BootTime::MAX, BootTime::BOOT);

impl ProcessTable {
    pub(crate) fn new() -> Self {
        Self { records: Map::default(), current: Map::default(), latest: NO_ANSWER, last_serial: 0 }
    }

    /// The name of the process that had `pid` at `time`.
    pub fn name(&self, pid: Pid, time: BootTime) -> Option<&Text> {
        self.record_at(pid, time)?.own_name()
    }

    /// The process that had `pid` at `time`.
    pub fn owner_of(&self, pid: Pid, time: BootTime) -> ProcessId {
        self.owner_at(ProcessId::first(Some(pid)), time).0
    }

    /// The workload of each process that has not exited.
    pub fn running_workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.records
            .values()
            .filter(|record| record.exit.is_none())
            .filter_map(|record| record.workload())
    }

    fn record_at(&self, pid: Pid, time: BootTime) -> Option<&ProcessRecord> {
        let (id, record) = self.owner_at(ProcessId::first(Some(pid)), time);
        record.or_else(|| self.record(id)).filter(|record| !record.is_over_at(time))
    }

    /// The notes that would tell a new table of the current owner of `pid`.
    pub fn to_notes(&self, pid: Pid, now: BootTime) -> Vec<Note> {
        let Some(record) = self.record(self.current_of(ProcessId::first(Some(pid)))) else {
            return Vec::new();
        };
        let name = record.own_name().cloned();
        let facts = [
            record.identity.clone().map(|identity| (now, Fact::ProcessIdentity(identity))),
            name.map(|name| (now, Fact::ProcessName(pid, name))),
            record.exit.map(|exit| (exit.last_seen, Fact::ProcessLastSeen(pid))),
            record.exit.map(|exit| (exit.noticed, Fact::ProcessExit(pid))),
        ];
        facts.into_iter().flatten().map(|(time, fact)| Note { time, fact }).collect()
    }

    pub fn record(&self, id: ProcessId) -> Option<&ProcessRecord> {
        self.records.get(&id).map(Box::as_ref)
    }

    pub(crate) fn workload(&self, id: ProcessId) -> Option<&Arc<Workload>> {
        self.record(id)?.workload()
    }

    pub(crate) fn on_queue_line(&mut self, id: ProcessId, pci: PciAddress) {
        self.records.entry(id).or_default().stopped_on.add(pci);
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ProcessId> {
        self.records.keys().copied()
    }

    /// The processes that have not exited, and that use a GPU or have been named or asked about.
    pub(crate) fn running(&self, asked_about: &[Pid]) -> Vec<ProcessId> {
        let mut running = Vec::new();
        for (&id, record) in &self.records {
            let is_known = record.is_active || record.identity.is_some() || record.name.is_some();
            let is_asked_about = id.pid().is_some_and(|pid| asked_about.contains(&pid));
            if record.exit.is_none() && (is_known || is_asked_about) {
                running.push(id);
            }
        }
        running
    }

    /// Finds the process of an event that carries a pid, and records that it uses a GPU.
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
            None => self.id_for_pid(event.pid, time),
        };
        let record = self.mark_active(id, time);
        let lifetime = (record.born.unwrap_or(BootTime::BOOT), record.last_possible_line());
        if id.shared_number().is_none() && id == self.current_of(id.key()) {
            self.latest = (id, lifetime.0, lifetime.1);
        }
        id
    }

    pub(crate) fn mark_active(&mut self, id: ProcessId, now: BootTime) -> &ProcessRecord {
        let record = self.records.entry(id).or_default();
        (record.is_active, record.last_mentioned) = (true, record.last_mentioned.max(Some(now)));
        record
    }

    pub(crate) fn id_for_pid(&mut self, pid: Option<Pid>, time: BootTime) -> ProcessId {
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
    fn owner_at(&self, key: ProcessId, time: BootTime) -> (ProcessId, Option<&ProcessRecord>) {
        let id = self.current_of(key);
        match self.record(id) {
            Some(&ProcessRecord { previous: Some(previous), born: Some(born), .. })
                if time < born =>
            {
                (previous, None)
            }
            record => (id, record),
        }
    }

    /// A line from after a process's exit is that of the pid's next owner.
    fn look_up(&mut self, key: ProcessId, time: BootTime) -> ProcessId {
        match self.owner_at(key, time) {
            (_, Some(record)) if record.is_over_at(time) => self.begin_record(key, None, time),
            (id, _) => id,
        }
    }

    fn described(&self, id: ProcessId) -> Option<&ProcessRecord> {
        self.record(id).filter(|record| record.is_described)
    }

    fn begin_record(
        &mut self,
        key: ProcessId,
        started: Option<BootTime>,
        now: BootTime,
    ) -> ProcessId {
        let previous = self.current_of(key);
        let previous_end =
            self.described(previous).map(|record| record.exit.map(|exit| exit.noticed));
        self.last_serial = self.last_serial % (ProcessId::SHARED - 1) + 1;
        let id = ProcessId { serial: key.serial | self.last_serial, ..key };
        self.current.insert(key, id);
        self.latest = NO_ANSWER;
        let record = self.entry(id, now);
        record.previous = previous_end.map(|_| previous);
        record.born = started.or(previous_end.map(|end| end.unwrap_or(now).plus(1)));
        id
    }

    fn entry(&mut self, id: ProcessId, now: BootTime) -> &mut ProcessRecord {
        let record = self.records.entry(id).or_default();
        (record.is_described, record.last_mentioned) = (true, record.last_mentioned.max(Some(now)));
        record
    }

    pub(crate) fn is_full(&self) -> bool {
        self.records.len() > MAX_RECORDS
    }

    /// The half that is missed least when it is forgotten: the nameless and the exited, the oldest first.
    pub(crate) fn least_useful_half(&self) -> Vec<ProcessId> {
        let worth = |id: &ProcessId, record: &ProcessRecord| {
            (record.is_described && record.exit.is_none(), record.last_mentioned, *id)
        };
        let cutoff = median(self.records.iter().map(|(id, record)| worth(id, record)));
        self.records
            .iter()
            .filter(|(id, record)| Some(worth(id, record)) <= cutoff)
            .map(|(id, _)| *id)
            .collect()
    }

    /// The processes that exited so long before `now` that no line of theirs can follow.
    pub(crate) fn long_gone(&self, now: BootTime) -> Vec<ProcessId> {
        let gone = self
            .records
            .iter()
            .filter(|(_, record)| record.last_possible_line().plus(TEARDOWN_NS) < now);
        gone.map(|(id, _)| *id).collect()
    }

    pub(crate) fn forget(&mut self, id: ProcessId) {
        self.records.remove(&id);
        if self.current.get(&id.key()) == Some(&id) {
            self.current.remove(&id.key());
        }
        self.latest = NO_ANSWER;
    }

    /// The current owner of a number, or a new one if that has exited.
    fn living(&mut self, key: ProcessId, now: BootTime) -> ProcessId {
        let id = self.current_of(key);
        match self.record(id) {
            Some(record) if record.exit.is_some() => self.begin_record(key, None, now),
            _ => id,
        }
    }

    /// Takes any item but an event that carries a pid.
    pub(crate) fn on_item(&mut self, item: &Item, time: BootTime) -> Option<Change> {
        match item {
            Item::Event(event) => self.on_thread_event(event, time),
            Item::Note(note) => self.on_note(note),
            _ => None,
        }
    }

    /// The process of an event that names a thread. A first thread has its process's number.
    pub(crate) fn id_for_thread(&mut self, event: &Event, time: BootTime) -> ProcessId {
        self.id_for_pid(event.pid.or_else(|| Pid::new(event.task()?.0.get())), time)
    }

    fn on_thread_event(&mut self, event: &Event, time: BootTime) -> Option<Change> {
        let (thread, task) = event.task()?;
        let id = self.id_for_thread(event, time);
        let record = self.entry(id, time);
        if record.name.is_none() && id.number.is_some_and(|pid| pid.get() == thread.get()) {
            (record.name, record.is_thread_name) = (Some(task.clone()), true);
        }
        match event.detail {
            Detail::ProcessStart { .. } => {
                (record.attached, record.detached) = (record.attached.or(Some(time)), None);
                None
            }
            Detail::ProcessEnd { .. } => {
                record.detached = Some(time);
                Some(Change::Detached(id, ExitInterval { noticed: time, last_seen: time }))
            }
            _ => None,
        }
    }

    fn on_note(&mut self, Note { time, fact }: &Note) -> Option<Change> {
        let (time, key) = (*time, ProcessId::first(fact.pid()));
        match fact {
            Fact::ProcessIdentity(identity) => return self.identify(identity, time),
            Fact::AmbiguousPid(ambiguous) => return self.share(ambiguous, time),
            Fact::ProcessName(_, name) => {
                let id = self.living(key, time);
                let (record, name) = (self.entry(id, time), name.as_bytes());
                record.name = Some(Text::new(&name[..name.len().min(LONGEST_NAME)]));
                record.is_thread_name = false;
            }
            Fact::ProcessLastSeen(_) => {
                self.entry(self.current_of(key), time).last_seen_running = Some(time);
            }
            Fact::ProcessExit(_) => return Some(self.exit(self.current_of(key), time)),
            Fact::ProcessExec(_) => {
                let id = self.current_of(key);
                return Some(Change::Detached(id, self.entry(id, time).exit_interval(time)));
            }
            _ => {}
        }
        None
    }

    fn exit(&mut self, id: ProcessId, time: BootTime) -> Change {
        self.latest = NO_ANSWER;
        let record = self.entry(id, time);
        let reported = record.exit_interval(time);
        Change::Exited(
            id,
            *record.exit.insert(record.exit.map_or(reported, |exit| exit.min(reported))),
        )
    }

    fn identify(&mut self, identity: &Identity, time: BootTime) -> Option<Change> {
        let key = ProcessId::first(Some(identity.pid));
        let (mut id, mut change) = (self.current_of(key), None);
        let known = self.described(id);
        let known_start = known.and_then(|record| record.identity.as_ref()?.started);
        let is_another = match known_start.zip(identity.started) {
            Some((known, reported)) => known != reported,
            None => known.is_none_or(|record| record.exit.is_some()),
        };
        if is_another {
            // The pid has been reused, so its last owner had exited by then.
            if known.is_some_and(|record| record.exit.is_none()) {
                let old = self.entry(id, time);
                old.last_seen_running = old.last_seen_running.or(old.born);
                change = Some(self.exit(id, identity.started.unwrap_or(time)));
            }
            id = self.begin_record(key, identity.started, time);
        }
        let record = self.entry(id, time);
        record.born = record.born.or(identity.started);
        record.identity = Some(identity.clone());
        record.workload = identity.workload().map(Arc::new);
        change
    }

    fn share(&mut self, ambiguous: &AmbiguousPid, time: BootTime) -> Option<Change> {
        let id = self.living(ProcessId::first_shared(ambiguous.namespace_pid), time);
        for candidate in &ambiguous.candidates {
            let process = self.current_of(ProcessId::first(Some(candidate.pid)));
            let record = self.entry(id, time);
            if record.candidates.iter().all(|(known, _)| *known != process) {
                match record.candidates.len() < MAX_CANDIDATES {
                    true => record.candidates.push((process, candidate.watched)),
                    false => record.has_unknown_candidates = true,
                }
            }
        }
        let record = self.entry(id, time);
        record.has_unknown_candidates |= ambiguous.has_unknown;
        let all_gone = !ambiguous.has_unknown && ambiguous.candidates.iter().all(|one| one.gone);
        // Nothing says how long before this the last of them went.
        all_gone.then(|| {
            self.entry(id, time).last_seen_running = Some(BootTime::BOOT);
            self.exit(id, time)
        })
    }
}
