//! The processes that an observer knows of, and the notes that tell when they come and go.

use std::collections::{BTreeSet, HashMap};

use super::adopted::{AdoptedProcess, AdoptedProcesses};
use super::host_process::{Activity, HostProcess, ListState, Notes};
use super::listing::Totals;
use super::probe::{Presence, Probe};
use super::scope::WatchScope;
use super::strangers::{LISTED_AFTER_EXIT_NS, Sighting, Strangers};
use crate::event::detail::Detail;
use crate::event::gpu::Gpu;
use crate::event::note::{Fact, Note};
use crate::event::process::{Identity, TargetProcess};
use crate::event::units::{BootTime, Pid, SECOND_NS};

const MAX_KNOWN: usize = 8192;
/// How long a process is remembered after it has gone, for lines that are read late.
const REMEMBERED_NS: u64 = 10 * SECOND_NS;
/// Among this many, one that has exited is remembered only while it can still send a line.
const MANY: usize = 1024;

pub(super) struct HostProcesses {
    pub(super) probe: Box<dyn Probe>,
    pub(super) scope: WatchScope,
    pub(super) adopted: AdoptedProcesses,
    strangers: Strangers,
    /// By pid on the host.
    pub(super) known: HashMap<Pid, HostProcess>,
    /// Every process that needs looks between ticks, and a few that no longer do. This spares a search of all.
    silent: BTreeSet<Pid>,
    /// When the driver's list was last read.
    pub(super) listed_at: BootTime,
    /// Whether the list can be read at all, which an entry in it shows.
    pub(super) has_list: bool,
    /// Set if the watch shows processes that were there before it.
    watch_began: Option<BootTime>,
}

impl HostProcesses {
    pub(super) fn new(probe: Box<dyn Probe>, scope: WatchScope) -> Self {
        Self {
            probe,
            scope,
            adopted: AdoptedProcesses::default(),
            strangers: Strangers::default(),
            known: HashMap::new(),
            silent: BTreeSet::new(),
            listed_at: BootTime::BOOT,
            has_list: false,
            watch_began: None,
        }
    }

    /// What `/proc` calls a process of the host.
    fn in_proc(&self, host_pid: Pid) -> Option<Pid> {
        match self.scope {
            _ if self.probe.has_host_pids() => Some(host_pid),
            _ if let Some(adoptee) = self.adopted.with_id(host_pid) => adoptee.in_proc,
            WatchScope::One(target) if target.host_pid == Some(host_pid) => {
                self.probe.number_in_proc(target.pid)
            }
            _ => None,
        }
    }

    /// Whether `pid` is surely the host's number for a process, and not what that calls itself.
    pub(super) fn is_host_pid(&self, pid: Pid) -> bool {
        let is_targets = |target: TargetProcess| target.host_pid == Some(pid) && target.pid != pid;
        self.probe.has_host_pids()
            || matches!(self.scope, WatchScope::One(target) if is_targets(target))
    }

    fn look_up(&self, pid: Pid, last_seen: BootTime) -> HostProcess {
        let (in_proc, member) = (self.in_proc(pid), self.scope.member(pid));
        let is_over = member.as_ref().is_some_and(|member| member.exited.is_some());
        let found = in_proc.filter(|_| !is_over).and_then(|in_proc| self.probe.identity(in_proc));
        let (recalled, name) = member.map(|member| (member.identity, member.name)).unzip();
        let mut identity = found.or(recalled).unwrap_or(Identity::new(pid));
        if let WatchScope::One(target) = self.scope
            && in_proc.is_some()
            && !self.probe.has_host_pids()
        {
            identity = Identity { pid, namespace_pid: Some(target.pid), parent: None, ..identity };
        }
        let adoptee = self.adopted.with_id(pid);
        if let Some(adoptee) = adoptee {
            identity = adoptee.identity.clone().unwrap_or(identity);
            if !self.probe.has_host_pids() {
                identity = Identity {
                    pid,
                    namespace_pid: Some(adoptee.own_number()),
                    parent: None,
                    ..identity
                };
            }
        }
        let name = adoptee.map_or(name.flatten(), |adoptee| adoptee.name.clone());
        let role = adoptee.and_then(|adoptee| adoptee.role.clone());
        HostProcess {
            identity: Identity { rank: role.as_ref().and_then(|role| role.rank), ..identity },
            in_proc,
            name: name.clone().map(|name| role.clone().unwrap_or_default().name(name)),
            role: role.map(|role| (role, name)),
            is_nameless: false,
            list_state: ListState::NeverListed,
            sighting: None,
            gpus: Vec::new(),
            thread: None,
            is_watched: adoptee.is_some() || self.scope.includes(pid),
            last_seen,
            exited: None,
            activity: Activity::default(),
            is_inspected: false,
            is_announced: false,
            had_queues: false,
        }
    }

    /// The process that had `pid` on the host at `time`, which is looked up if it is new.
    pub(super) fn at(&mut self, pid: Pid, time: BootTime) -> &mut HostProcess {
        let is_current =
            |known: &HostProcess| known.exited.is_none_or(|exit| time <= exit.plus(SECOND_NS));
        if self.known.len() >= MAX_KNOWN && !self.known.contains_key(&pid) {
            // Those that have exited go first, so that the exits of the others can still be told.
            self.known.retain(|_, known| {
                known.exited.is_none() || matches!(known.list_state, ListState::Listed(_))
            });
            if self.known.len() >= MAX_KNOWN / 8 * 7 {
                self.forget(BootTime::MAX);
            }
        }
        let current = self.known.remove(&pid).filter(is_current);
        let known = current.unwrap_or_else(|| self.look_up(pid, time));
        self.known.entry(pid).or_insert(known)
    }

    /// Brings what is known of an adopted process up to date, and keeps its state in the driver's list.
    pub(super) fn look_up_again(&mut self, pid: Pid, notes: Notes) {
        let fresh = self.look_up(pid, BootTime::now());
        let is_same = |old: &&mut HostProcess| {
            old.identity.started.is_none_or(|started| Some(started) == fresh.identity.started)
        };
        match self.known.get_mut(&pid).filter(is_same) {
            Some(known) => {
                (known.identity, known.in_proc, known.role) =
                    (fresh.identity, fresh.in_proc, fresh.role);
                (known.is_watched, known.is_nameless) = (true, false);
                if known.exited.is_none() || !known.is_announced {
                    known.rename(fresh.name, notes);
                }
            }
            None => _ = self.known.insert(pid, fresh),
        }
    }

    /// Tells who a watched process is, unless that has been told.
    pub(super) fn announce(&mut self, pid: Pid, notes: Notes) {
        let Some(known) =
            self.known.get_mut(&pid).filter(|known| known.is_watched && !known.is_announced)
        else {
            return;
        };
        if known.exited.is_none() {
            known.follow_move(&*self.probe, notes);
            known.review(&*self.probe, &self.scope, notes);
        }
        // One that has gone may have left its name with its descriptors, and that must precede its exit.
        if known.name.is_none() {
            self.add_pending_adoptions(notes);
        }
        let Some(known) = self.known.get_mut(&pid) else { return };
        known.is_announced = true;
        if known.had_queues {
            notes(Note::now(Fact::EarlierStallPossible(pid)));
        } else if known.identity.started.is_some_and(|started| Some(started) <= self.watch_began) {
            notes(Note::now(Fact::NoEarlierStall(pid)));
        }
        known.emit_identity(notes);
        let name = known.name.clone().filter(|_| !known.is_nameless);
        name.into_iter().for_each(|name| notes(Note::now(Fact::ProcessName(pid, name))));
        match (known.exited, known.list_state) {
            (Some(exited), _) => known.emit_exit(true, exited, notes),
            (None, ListState::Left(left)) => known.emit_exit(false, left, notes),
            _ => {}
        }
    }

    /// Takes a line that is, or may be, this process's.
    pub(super) fn on_line(&mut self, pid: Pid, detail: &Detail, time: BootTime) {
        if let Some(known) = self.known.get_mut(&pid) {
            known.on_line(detail, time);
            match known.activity.needs_looks() {
                true => self.silent.insert(pid),
                false => self.silent.remove(&pid),
            };
        }
    }

    /// Tells that a process which was evicted at `time` has no queue, as another watcher has none.
    /// Returns whether that is so.
    pub(super) fn emit_if_no_queues(&mut self, pid: Pid, time: BootTime, notes: Notes) -> bool {
        let is_empty = self.is_host_pid(pid) && self.probe.has_queues(pid) == Some(false);
        let Some(known) = self.known.get_mut(&pid) else { return false };
        // A job that the reset has killed has no queues either, so the process must still be running.
        let presence = known.in_proc.filter(|_| is_empty).map(|pid| self.probe.presence(pid));
        let lacks_queues = matches!(presence, Some(Presence::Running { is_exiting: false, .. }));
        if lacks_queues {
            known.activity.lacks_queues = true;
            notes(Note { time, fact: Fact::NoQueues(pid) });
        }
        lacks_queues
    }

    /// Tells of the processes that have made a queue since they were evicted without one.
    pub(super) fn emit_new_queues(&mut self, notes: Notes) {
        for (&pid, known) in self.known.iter_mut().filter(|(_, known)| known.activity.lacks_queues)
        {
            if self.probe.has_queues(pid) == Some(true) {
                known.activity.lacks_queues = false;
                notes(Note::now(Fact::QueueCreated(pid)));
            }
        }
    }

    /// When each stall began that can stay open without a line.
    pub(super) fn silent_stalls(&self) -> impl Iterator<Item = BootTime> {
        self.silent.iter().filter_map(|pid| self.known.get(pid)?.activity.silent_since)
    }

    /// Whether an eviction is open that an exit can raise, and its process may yet be seen to outlive it.
    pub(super) fn any_may_be_exiting(&self) -> bool {
        self.silent
            .iter()
            .filter_map(|pid| self.known.get(pid))
            .any(|known| known.activity.may_be_exiting_since.is_some())
    }

    /// Tells of the watched processes that have queues on one of `gpus` as the watch begins, and returns them.
    pub(super) fn announce_earlier(&mut self, gpus: &[Gpu], notes: Notes) -> Vec<Pid> {
        self.watch_began = Some(BootTime::now());
        let mut earlier = Vec::new();
        for (&pid, known) in &mut self.known {
            let is_in_view = known.gpus.iter().any(|id| gpus.iter().any(|gpu| gpu.id == *id));
            known.had_queues =
                known.is_watched && is_in_view && self.probe.has_queues(pid) == Some(true);
            earlier.extend(known.had_queues.then_some(pid));
        }
        earlier.sort();
        earlier.iter().for_each(|&pid| self.announce(pid, notes));
        earlier
    }

    /// Reads the driver's list, and tells of the processes that have left it.
    pub(super) fn read_list(&mut self, notes: Notes) {
        let before = BootTime::now();
        let mut entries = self.probe.entries();
        self.has_list |= !entries.is_empty();
        let last_missing = std::mem::replace(&mut self.listed_at, before);
        self.adopted
            .first_listed
            .get_or_insert_with(|| entries.iter().map(|entry| entry.pid).collect());
        entries.sort_by_key(|entry| entry.pid);
        let (inode_of, now) = (
            |pid| Some(entries[entries.binary_search_by_key(&pid, |entry| entry.pid).ok()?].inode),
            BootTime::now(),
        );
        for (&pid, known) in &mut self.known {
            match known.list_state {
                ListState::Listed(inode) if inode_of(pid) == Some(inode) => {
                    known.sighting.iter_mut().for_each(|it| it.last_listed = before);
                }
                ListState::Listed(_) => {
                    let last_listed = known.last_seen;
                    known.list_state = ListState::Left(now);
                    if known.exited.is_none() {
                        known.review(&*self.probe, &self.scope, notes);
                    }
                    if known.exited.is_none() {
                        known.last_seen = last_listed;
                        known.emit_exit(false, now, notes);
                    }
                }
                _ => {}
            }
        }
        for entry in entries {
            let known = self.known.get(&entry.pid);
            if known.is_some_and(|known| known.list_state == ListState::Listed(entry.inode)) {
                continue;
            }
            // An entry outlives its process by a moment, so this need not be the pid's next owner.
            let started =
                || self.in_proc(entry.pid).and_then(|pid| self.probe.identity(pid)?.started);
            let is_reused = |known: &HostProcess| {
                known.exited.is_some()
                    && started().is_some_and(|started| Some(started) != known.identity.started)
            };
            if known.is_some_and(|known| known.is_nameless || is_reused(known)) {
                self.known.remove(&entry.pid);
            }
            let gpus = self.probe.gpus_of(entry.pid);
            let known = self.at(entry.pid, before);
            (known.list_state, known.gpus) = (ListState::Listed(entry.inode), gpus);
            known.sighting =
                Some(Sighting { last_missing, first_listed: now, last_listed: before });
        }
    }

    /// Looks at the announced processes that `is_picked` accepts.
    pub(super) fn review(&mut self, is_picked: impl Fn(&HostProcess) -> bool, notes: Notes) {
        for known in self.known.values_mut() {
            if known.is_announced && known.exited.is_none() && is_picked(known) {
                known.review(&*self.probe, &self.scope, notes);
            }
        }
    }

    /// Looks at the control groups of the announced processes that use a GPU, or may yet.
    pub(super) fn follow_moves(&mut self, notes: Notes) {
        for known in self.known.values_mut() {
            if known.is_announced && !known.has_left() {
                known.follow_move(&*self.probe, notes);
            }
        }
    }

    /// Tells of an exit whose time the caller knows exactly.
    pub(super) fn exited(&mut self, pid: Pid, time: BootTime, notes: Notes) {
        if let Some(known) = self.known.get_mut(&pid).filter(|known| known.exited.is_none()) {
            if let Some(Presence::Gone(name)) = known.in_proc.map(|pid| self.probe.presence(pid)) {
                known.rename(name, notes);
            }
            known.follow_move(&*self.probe, notes);
            known.ran_until(time);
            known.emit_exit(true, time, notes);
        }
    }

    /// Forgets the processes that no line read from `now` on can be about. With the latest time
    /// there is, it forgets all that it can do without.
    pub(super) fn forget(&mut self, now: BootTime) {
        self.adopted.forget_exited_before(BootTime::from_nanos(
            now.as_nanos().saturating_sub(REMEMBERED_NS),
        ));
        let is_crowded = now == BootTime::MAX;
        let (target, has_many) = (self.target(), self.known.len() >= MANY);
        self.known.retain(|pid, known| {
            let last_heard = match (known.list_state, known.exited) {
                (ListState::Listed(_), _) => return true,
                (_, None) if Some(*pid) == target => return true,
                (_, Some(exited)) if has_many => return now <= exited.plus(SECOND_NS),
                (_, Some(exited)) => exited,
                // Its exit is still to be told.
                _ if known.is_announced
                    && (known.name.is_some() || known.is_inspected)
                    && !is_crowded =>
                {
                    return true;
                }
                (ListState::Left(left), _) => left,
                _ => known.activity.last_line.unwrap_or(known.last_seen),
            };
            now <= last_heard.plus(REMEMBERED_NS) || (known.activity.open > 0 && !is_crowded)
        });
        let is_silent = |known: &HostProcess| known.activity.needs_looks();
        self.silent.retain(|pid| self.known.get(pid).is_some_and(is_silent));
    }

    /// The driver's totals of a process, if it is listed and they are safe to read.
    pub(super) fn totals(&self, pid: Pid) -> Option<Totals> {
        self.probe.totals(
            pid,
            self.known.get(&pid).map_or_else(|| self.in_proc(pid), |known| known.in_proc),
        )
    }

    /// Adds the processes that were adopted since the last call, and returns whether there were any.
    pub(super) fn add_pending_adoptions(&mut self, notes: Notes) -> bool {
        let Some(arrived) = self.adopted.pending.take_arrived() else { return false };
        self.adopted.are_expected = true;
        let has_any = !arrived.is_empty();
        for mut adoptee in arrived {
            let pid = adoptee.pid;
            let started = |adoptee: &AdoptedProcess| {
                adoptee.identity.as_ref().and_then(|identity| identity.started)
            };
            // A process is adopted again after an `exec`, perhaps with another name.
            if let Some(old) =
                self.adopted.by_pid.get(&pid).filter(|old| started(old) == started(&adoptee))
            {
                (adoptee.id, adoptee.since) = (old.id, old.since);
            }
            let id = adoptee.id.or(adoptee.in_proc.filter(|_| self.is_proc_the_hosts()));
            let id = id.or(self.probe.shows_equal_pids().then_some(pid));
            self.adopted.by_pid.insert(pid, adoptee);
            id.into_iter().for_each(|id| _ = self.settle_id(pid, id, notes));
        }
        has_any
    }

    /// A command that has workers may be a mere launcher, so it is told of only once it uses a GPU.
    /// It is looked up now, while it is sure to be there.
    pub(super) fn awaits_target(&mut self) -> bool {
        let target = self.target().filter(|_| self.adopted.are_expected);
        target.map(|pid| self.at(pid, BootTime::now())).is_some()
    }

    pub(super) fn announce_listed_target(&mut self, notes: Notes) {
        let is_listed = |pid: &Pid| {
            self.known
                .get(pid)
                .is_some_and(|known| matches!(known.list_state, ListState::Listed(_)))
        };
        if let Some(pid) = self.target().filter(is_listed) {
            self.announce(pid, notes);
        }
    }

    pub(super) fn target(&self) -> Option<Pid> {
        if let WatchScope::One(target) = self.scope { target.host_pid } else { None }
    }

    fn is_proc_the_hosts(&self) -> bool {
        let WatchScope::One(target) = self.scope else { return self.probe.has_host_pids() };
        self.probe.has_host_pids()
            || target.host_pid.is_some_and(|host_pid| {
                host_pid != target.pid
                    && self
                        .known
                        .get(&host_pid)
                        .is_some_and(|known| known.in_proc == Some(host_pid))
            })
    }

    /// Returns `None` if the id already stands for another process.
    fn settle_id(&mut self, pid: Pid, id: Pid, notes: Notes) -> Option<Pid> {
        if self.target() == Some(id) {
            return None;
        }
        self.adopted.by_pid.get_mut(&pid)?.id = Some(id);
        self.adopted.pid_of_id.insert(id, pid);
        self.look_up_again(id, notes);
        Some(id)
    }

    /// The pid that stands for an adopted process. An old driver's line has its pid on the host as `number`.
    pub(super) fn id_of_adoptee(
        &mut self,
        pid: Pid,
        number: Option<Pid>,
        notes: Notes,
    ) -> Option<Pid> {
        let adoptee = self.adopted.by_pid.get(&pid)?;
        let host_pid = number.filter(|&number| number != adoptee.own_number());
        adoptee.id.or_else(|| self.settle_id(pid, host_pid.unwrap_or(pid), notes))
    }

    /// Reports who an adopted process was, and its exit. Returns whether `pid` was adopted.
    pub(super) fn on_adoptee_exit(&mut self, pid: Pid, time: BootTime, notes: Notes) -> bool {
        if let Some(id) = self.id_of_adoptee(pid, None, notes) {
            self.at(id, time);
            self.exited(id, time, notes);
            self.announce(id, notes);
        }
        // A fresh reading shows that no entry which comes later is this process's.
        if time > self.listed_at && self.probe.shows_equal_pids() && !self.probe.has_host_pids() {
            self.read_list(notes);
        }
        self.adopted.by_pid.get_mut(&pid).map(|adoptee| adoptee.exited = Some(time)).is_some()
    }

    /// Whether the driver listed any process at `time` besides this one, `target` and the adopted ones.
    pub(super) fn has_strangers(&mut self, target: Option<Pid>, time: BootTime) -> bool {
        let others = self.known.iter().filter(|(pid, _)| Some(**pid) != target);
        let is_old =
            |pid: &Pid| self.adopted.first_listed.as_ref().is_some_and(|first| first.contains(pid));
        let (old, new): (Vec<_>, Vec<_>) = others.partition(|(pid, _)| is_old(pid));
        // A worker that has just exited must explain its own entry, and not that of a stranger.
        let recent = new.iter().filter(|(_, known)| {
            known.was_listed_at(time) || known.was_listed_at(time.minus(LISTED_AFTER_EXIT_NS))
        });
        let mut entries = Vec::from_iter(recent.filter_map(|(_, known)| known.sighting));
        old.iter().filter(|(_, known)| known.was_listed_at(time)).count() > 1
            || self.strangers.are_among(&mut entries, &self.adopted)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::event::codes::EvictionTrigger;
    use crate::event::note::Fact;
    use crate::event::text::Text;
    use crate::event::units::Tid;
    use crate::host::listing::Entry;
    use crate::host::probe::Presence;
    use crate::host::readings::Readings;

    #[derive(Debug)]
    struct AllReaped;

    impl Probe for AllReaped {
        fn presence(&self, _: Pid) -> Presence {
            Presence::Gone(None)
        }

        fn process_of(&self, _: Tid) -> Option<Pid> {
            None
        }

        fn host_readings(&self, _: &[Gpu]) -> Readings {
            Readings::new()
        }
    }

    #[derive(Debug)]
    struct Present {
        is_exiting: bool,
    }

    impl Probe for Present {
        fn presence(&self, _: Pid) -> Presence {
            Presence::Running { name: Text::new("job"), started: None, is_exiting: self.is_exiting }
        }

        fn process_of(&self, _: Tid) -> Option<Pid> {
            None
        }

        fn host_readings(&self, _: &[Gpu]) -> Readings {
            Readings::new()
        }
    }

    #[test]
    fn the_time_that_an_exit_takes_after_its_own_eviction_is_no_sign_of_life() {
        for is_exiting in [false, true] {
            let (pid, evicted) = (Pid::new(42).unwrap(), BootTime::now());
            let mut processes =
                HostProcesses::new(Box::new(Present { is_exiting }), WatchScope::Pids(Vec::new()));
            processes.at(pid, evicted);
            processes.announce(pid, &mut |_| {});
            let eviction = Detail::QueueEviction { trigger: EvictionTrigger::Ttm };
            processes.on_line(pid, &eviction, evicted);
            processes.review(|_| true, &mut |_| {});
            let (exit, mut notes) = (evicted.plus(2 * SECOND_NS), Vec::new());
            processes.exited(pid, exit, &mut |note| notes.push((note.time, note.fact)));
            let last_seen = is_exiting.then_some((evicted, Fact::ProcessLastSeen(pid)));
            assert_eq!(
                notes,
                Vec::from_iter(last_seen.into_iter().chain([(exit, Fact::ProcessExit(pid))]))
            );
        }
    }

    /// A container, from which the driver's list can only be counted.
    #[derive(Debug, Clone, Default)]
    struct Container(Arc<Mutex<Vec<u32>>>);

    impl Container {
        fn list(&self, host_pids: &[u32], processes: &mut HostProcesses) {
            *self.0.lock().unwrap() = host_pids.to_vec();
            processes.read_list(&mut |_| {});
        }
    }

    impl Probe for Container {
        fn presence(&self, _: Pid) -> Presence {
            Presence::Hidden
        }

        fn process_of(&self, _: Tid) -> Option<Pid> {
            None
        }

        fn host_readings(&self, _: &[Gpu]) -> Readings {
            Readings::new()
        }

        fn has_host_pids(&self) -> bool {
            false
        }

        fn shows_equal_pids(&self) -> bool {
            true
        }

        fn entries(&self) -> Vec<Entry> {
            let entry = |&pid: &u32| Entry { pid: Pid::new(pid).unwrap(), inode: pid.into() };
            self.0.lock().unwrap().iter().map(entry).collect()
        }
    }

    /// The watcher is the host's pid 900, and has been alone so far.
    fn in_a_container() -> (Container, HostProcesses) {
        let host = Container::default();
        let mut processes =
            HostProcesses::new(Box::new(host.clone()), WatchScope::Pids(Vec::new()));
        processes.adopted.pending.expect_some();
        host.list(&[900], &mut processes);
        (host, processes)
    }

    #[test]
    fn a_worker_that_is_slow_to_give_its_descriptors_is_no_stranger() {
        let ((host, mut processes), worker) = (in_a_container(), Pid::new(7).unwrap());
        processes.adopted.pending.expect(worker);
        host.list(&[900, 901], &mut processes);
        assert!(!processes.has_strangers(None, BootTime::now()));

        processes.adopted.pending.push(AdoptedProcess::look_up(worker, &host));
        host.list(&[900, 901, 902], &mut processes);
        assert!(processes.has_strangers(None, BootTime::now()));
    }

    #[test]
    fn nor_is_one_that_exited_long_before_the_list_was_read_again() {
        let ((host, mut processes), worker) = (in_a_container(), Pid::new(7).unwrap());
        processes.adopted.pending.push(AdoptedProcess::look_up(worker, &host));
        processes.add_pending_adoptions(&mut |_| {});
        host.list(&[900, 901], &mut processes);
        let exit = BootTime::now();
        processes.on_adoptee_exit(worker, exit, &mut |_| {});
        let later = exit.plus(5 * SECOND_NS);
        assert!(!processes.has_strangers(None, later));
    }

    #[test]
    fn a_worker_that_has_just_exited_hides_no_stranger() {
        for is_seen in [false, true] {
            let ((host, mut processes), worker) = (in_a_container(), Pid::new(7).unwrap());
            processes.adopted.pending.push(AdoptedProcess::look_up(worker, &host));
            processes.add_pending_adoptions(&mut |_| {});
            // The stranger comes before the exit is known if the worker's entry was seen, and otherwise after.
            if is_seen {
                host.list(&[900, 901], &mut processes);
                *host.0.lock().unwrap() = vec![900, 902];
            }
            processes.on_adoptee_exit(worker, BootTime::now(), &mut |_| {});
            host.list(&[900, 902], &mut processes);
            assert!(processes.has_strangers(None, BootTime::now()), "{is_seen}");
        }
    }

    #[test]
    fn a_worker_that_comes_and_goes_while_others_are_looked_up_keeps_its_name() {
        let (pid, name) = (Pid::new(42).unwrap(), Text::new("worker"));
        let mut processes = HostProcesses::new(Box::new(AllReaped), WatchScope::Pids(Vec::new()));
        processes.adopted.pending.expect_some();
        processes.at(pid, BootTime::now());
        let adoptee =
            AdoptedProcess { name: Some(name.clone()), ..AdoptedProcess::look_up(pid, &AllReaped) };
        processes.adopted.pending.push(adoptee);
        let mut facts = Vec::new();
        processes.announce(pid, &mut |note| facts.push(note.fact));
        assert_eq!(facts.first(), Some(&Fact::ProcessName(pid, name)));
        assert_eq!(facts.last(), Some(&Fact::ProcessExit(pid)));
    }
}
