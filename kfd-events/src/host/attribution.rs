//! Works out which process a line is about.
//!
//! Up to Linux 7.1 a line has the pid on the host. From 7.2 it has the pid inside the process's own
//! namespace, so the candidates for a number are the listed processes that have it there.

use super::host_process::{HostProcess, ListState, Notes};
use super::probe::Presence;
use super::processes::HostProcesses;
use super::scope::{Member, WatchScope};
use crate::event::coverage::Coverage;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::driver_version::DriverVersion;
use crate::event::process::TargetProcess;
use crate::event::units::{BootTime, GpuId, Pid, Tid};

/// No released driver before this version prints a container's pids. A backport is detected from its
/// first mismatched pid.
const MAY_USE_NAMESPACES: DriverVersion = DriverVersion { major: 1, minor: 18 };
/// A process needs longer than this from opening the device to its first memory event.
const LIST_FRESH_NS: u64 = 20_000_000;
/// The kernel hands out the pids below this only once, just after boot.
const RESERVED_PIDS: u32 = 300;

/// The process that a line is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Owner {
    Process(Pid),
    /// It is one of these, or with `has_unknown` perhaps another. With neither, it has exited.
    OneOf {
        candidates: Vec<Pid>,
        has_unknown: bool,
    },
    /// The stream is not about it.
    Stranger,
}

/// Which pids the driver prints, as far as its lines have shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Numbering {
    Host,
    ProbablyHost,
    Unknown,
    Namespace,
}

impl Numbering {
    pub(super) fn expected(coverage: &Coverage) -> Self {
        match coverage.driver {
            _ if coverage.simulated => Self::Host,
            Some(version) if version < MAY_USE_NAMESPACES => Self::ProbablyHost,
            _ => Self::Unknown,
        }
    }

    fn is_of_host(self) -> bool {
        matches!(self, Self::Host | Self::ProbablyHost)
    }
}

pub(super) struct Attribution {
    pub(super) processes: HostProcesses,
    numbering: Numbering,
    shows_equal_pids: bool,
}

impl Attribution {
    pub(super) fn new(processes: HostProcesses, numbering: Numbering) -> Self {
        Self { shows_equal_pids: processes.probe.shows_equal_pids(), processes, numbering }
    }

    /// The process of `event`, and up to which stamp that holds for more lines with its number.
    pub(super) fn owner_of_number(
        &mut self,
        number: Pid,
        event: &Event,
        time: BootTime,
        notes: Notes,
    ) -> (Owner, BootTime) {
        let has_answer = |known: &HostProcess| !known.has_left();
        let is_settled = match self.processes.scope {
            WatchScope::One(target) => !self.shows_equal_pids || number != target.pid,
            _ => {
                self.numbering.is_of_host()
                    && self.processes.known.get(&number).is_some_and(has_answer)
            }
        };
        if !is_settled {
            self.refresh_list(event, time, notes);
        }
        let mut owner = self.choose(number, event.gpu, time, is_settled);
        if owner.is_none() && time > self.processes.listed_at {
            self.processes.read_list(notes);
            owner = self.choose(number, event.gpu, time, is_settled);
        }
        let owner = owner.unwrap_or_else(|| self.owner_of_unlisted(number, time));
        let holds_until = match &owner {
            _ if is_settled => BootTime::MAX,
            Owner::Process(pid) if self.processes.known.get(pid).is_some_and(has_answer) => {
                self.processes.listed_at.plus(LIST_FRESH_NS)
            }
            _ => self.processes.listed_at,
        };
        (self.if_watched(owner), holds_until)
    }

    fn refresh_list(&mut self, event: &Event, time: BootTime, notes: Notes) {
        // Which process is stopped matters most, so an eviction always gets a fresh list.
        let fresh_for =
            if matches!(event.detail, Detail::QueueEviction { .. }) { 0 } else { LIST_FRESH_NS };
        if time > self.processes.listed_at.plus(fresh_for) {
            self.processes.read_list(notes);
        }
    }

    fn if_watched(&self, owner: Owner) -> Owner {
        let is_watched =
            |pid: &Pid| self.processes.known.get(pid).is_some_and(|known| known.is_watched);
        match &owner {
            Owner::Process(pid) if !is_watched(pid) => Owner::Stranger,
            Owner::OneOf { candidates, has_unknown: false }
                if !candidates.is_empty() && !candidates.iter().any(is_watched) =>
            {
                Owner::Stranger
            }
            _ => owner,
        }
    }

    /// `None` if no listed process can have the number.
    fn choose(
        &mut self,
        number: Pid,
        gpu: Option<GpuId>,
        time: BootTime,
        is_settled: bool,
    ) -> Option<Owner> {
        if let WatchScope::One(target) = self.processes.scope {
            let pid = self.target(target, number, time);
            return Some(if is_settled {
                Owner::Process(pid)
            } else {
                self.target_or_equal_pid(pid, number, time)
            });
        }
        if is_settled {
            return Some(Owner::Process(number));
        }
        let may_be = |known: &&HostProcess| {
            known.was_listed_at(time)
                && gpu.is_none_or(|gpu| known.gpus.is_empty() || known.gpus.contains(&gpu))
        };
        let on_host = self.processes.known.get(&number).filter(may_be);
        let is_contained = on_host
            .is_some_and(|known| known.identity.namespace_pid.is_some_and(|inner| inner != number));
        let mut candidates = match self.numbering {
            Numbering::Host => Vec::new(),
            _ => self.with_namespace_pid(number, |known| may_be(&known)),
        };
        match (on_host.is_some(), candidates.is_empty(), self.numbering) {
            (false, true, _) => return None,
            (false, false, _) => self.numbering = Numbering::Namespace,
            (true, true, _) => {
                self.numbering = if is_contained { Numbering::Host } else { self.numbering };
                candidates.push(number);
            }
            (true, false, Numbering::ProbablyHost) => candidates = vec![number],
            (true, false, Numbering::Namespace) if is_contained => {}
            (true, false, _) => candidates.push(number),
        }
        Some(match candidates[..] {
            [only] => Owner::Process(only),
            _ => Owner::OneOf { candidates, has_unknown: false },
        })
    }

    /// The other processes that have `number` inside a container, in order.
    fn with_namespace_pid(&self, number: Pid, may_be: impl Fn(&HostProcess) -> bool) -> Vec<Pid> {
        let known = self.processes.known.iter().filter(|(pid, _)| **pid != number);
        let ambiguous = known
            .filter(|(_, known)| known.identity.namespace_pid == Some(number) && may_be(known));
        let mut pids: Vec<Pid> = ambiguous.map(|(pid, _)| *pid).collect();
        pids.sort();
        pids
    }

    /// A process that has left the driver's list, or that cannot be looked up from here.
    fn owner_of_unlisted(&mut self, number: Pid, time: BootTime) -> Owner {
        let processes = &mut self.processes;
        if let WatchScope::Family(family) = &processes.scope {
            let mut members = family.numbered(number, time);
            let is_own_number = |member: &Member| {
                member.identity.pid == number && member.identity.namespace_pid.is_none()
            };
            if self.numbering.is_of_host() || members.iter().any(is_own_number) {
                members.retain(|member| member.identity.pid == number);
            }
            // One that is still running would be listed, had it used a GPU.
            let is_sure = |member: &Member| {
                member.identity.pid == number
                    || (member.exited.is_some() && member.identity.started.is_some())
            };
            members.iter().for_each(|member| _ = processes.at(member.identity.pid, time));
            return match &members[..] {
                [] => Owner::Stranger,
                [only] if is_sure(only) => Owner::Process(only.identity.pid),
                _ => Owner::OneOf {
                    candidates: members.iter().map(|member| member.identity.pid).collect(),
                    has_unknown: !members.iter().all(is_sure),
                },
            };
        }
        let is_visible = processes.probe.has_host_pids();
        if !is_visible && !self.numbering.is_of_host() {
            return Owner::OneOf { candidates: Vec::new(), has_unknown: true };
        }
        let is_gone =
            || is_visible && matches!(processes.probe.presence(number), Presence::Gone(_));
        match self.numbering {
            _ if !processes.has_list => _ = processes.at(number, time),
            Numbering::Unknown if is_gone() => _ = processes.at(number, time),
            // The host's process with this number, if there is one, has nothing to do with it.
            Numbering::Unknown | Numbering::Namespace => {
                return Owner::OneOf { candidates: Vec::new(), has_unknown: false };
            }
            Numbering::Host | Numbering::ProbablyHost => {
                let (is_gone, listed_at) = (is_gone(), processes.listed_at);
                let known = processes.at(number, time);
                if known.list_state == ListState::NeverListed && !is_gone {
                    (known.is_nameless, known.list_state) =
                        (known.name.is_none(), ListState::Left(listed_at));
                }
            }
        }
        Owner::Process(number)
    }

    /// The process of a line that names a thread, or `None` if that cannot be told. A thread's number
    /// is always the host's.
    pub(super) fn owner_of_thread(
        &mut self,
        thread: Tid,
        event: &Event,
        time: BootTime,
        notes: Notes,
    ) -> Option<Owner> {
        if time > self.processes.listed_at {
            self.processes.read_list(notes);
        }
        if let WatchScope::One(target) = self.processes.scope
            && !target.host_pid.is_some_and(|pid| self.processes.is_host_pid(pid))
        {
            return self.owner_of_unknown_thread(target, thread, event, time);
        }
        let processes = &mut self.processes;
        // A first thread has its process's number.
        let as_first = Pid::new(thread.get())
            .filter(|pid| processes.known.get(pid).is_some_and(|known| !known.is_nameless));
        let attached = || {
            processes
                .known
                .iter()
                .find(|(_, known)| known.thread == Some(thread))
                .map(|(pid, _)| *pid)
        };
        let found = match &processes.scope {
            WatchScope::Family(family) => Some(match family.process_of(thread) {
                Some(pid) => pid,
                None => return Some(Owner::Stranger),
            }),
            _ => processes.probe.process_of(thread).or(as_first).or_else(attached),
        };
        let pid = match (found, &processes.scope) {
            (None, &WatchScope::One(target)) => {
                return self.owner_of_unknown_thread(target, thread, event, time);
            }
            (found, _) => found?,
        };
        // In a container an adopted process's entry in the driver's list looks like a stranger's.
        let may_be_adopted = !processes.adopted.is_empty() && !processes.probe.has_host_pids();
        let known = processes.at(pid, time);
        if may_be_adopted && !known.is_watched && matches!(event.detail, Detail::VmFault { .. }) {
            return None;
        }
        if matches!(event.detail, Detail::ProcessStart { .. }) {
            known.thread = Some(thread);
        }
        Some(self.if_watched(Owner::Process(pid)))
    }

    /// The pid that stands for the target. Where its pid on the host is not known, the first line
    /// gives the best that there is.
    pub(super) fn target(&mut self, target: TargetProcess, number: Pid, time: BootTime) -> Pid {
        let pid = target.host_pid.unwrap_or(number);
        if target.host_pid.is_none() {
            self.processes.known.remove(&pid);
            self.processes.scope = WatchScope::One(TargetProcess { host_pid: Some(pid), ..target });
        }
        if !self.processes.known.contains_key(&pid) {
            self.processes.at(pid, time);
        }
        pid
    }

    /// Whether the target is running, and was not using a GPU at `time`.
    fn is_idle(&self, pid: Pid, time: BootTime) -> bool {
        let Some(known) = self.processes.known.get(&pid) else { return false };
        let presence = || known.in_proc.map(|pid| self.processes.probe.presence(pid));
        self.processes.has_list
            && self.processes.is_host_pid(pid)
            && !known.was_listed_at(time)
            && matches!(presence(), Some(Presence::Running { is_exiting: false, .. }))
    }

    /// Whether any process but the target and this one was using a GPU at `time`.
    fn has_others(&self, pid: Pid, time: BootTime) -> bool {
        let is_other =
            |(other, known): &(&Pid, &HostProcess)| **other != pid && known.was_listed_at(time);
        let is_this =
            matches!(self.processes.scope, WatchScope::One(target) if target.pid == Pid::this());
        // This process is in the list too, under a pid that it may not know.
        self.processes.known.iter().filter(is_other).count()
            > usize::from(!(is_this && self.processes.is_host_pid(pid)))
    }

    /// Like [`owner_of_number`](Self::owner_of_number), for a line from a descriptor that `adoptee` made.
    pub(super) fn owner_of_adopted_line(
        &mut self,
        adoptee: Pid,
        event: &Event,
        time: BootTime,
        notes: Notes,
    ) -> (Owner, BootTime) {
        let Some(id) = self.processes.id_of_adoptee(adoptee, event.pid, notes) else {
            return (Owner::OneOf { candidates: Vec::new(), has_unknown: true }, BootTime::BOOT);
        };
        self.processes.at(id, time);
        let Some(number) = event.pid.filter(|_| self.shows_equal_pids) else {
            return (Owner::Process(id), BootTime::MAX);
        };
        // Every descriptor with this number gets the line, so only the oldest one's copy is kept.
        let is_targets =
            matches!(self.processes.scope, WatchScope::One(target) if target.pid == number);
        if is_targets || self.processes.adopted.has_earlier_twin(adoptee, number, time) {
            return (Owner::Stranger, BootTime::BOOT);
        }
        self.refresh_list(event, time, notes);
        let owner = self.target_or_equal_pid(id, number, time);
        (self.if_watched(owner), self.processes.listed_at.plus(LIST_FRESH_NS))
    }

    /// `pid` stands for the process that made the descriptor.
    pub(super) fn target_or_equal_pid(&mut self, pid: Pid, number: Pid, time: BootTime) -> Owner {
        let is_visible = self.processes.probe.has_host_pids();
        let has_unknown = match self.processes.scope {
            _ if is_visible => false,
            WatchScope::One(target) if self.processes.adopted.are_expected => {
                self.processes.has_strangers(target.host_pid, time)
            }
            _ => self.has_others(pid, time),
        };
        let has_it = |known: &HostProcess| {
            known.was_listed_at(time)
                && known.identity.namespace_pid.unwrap_or(known.identity.pid) == number
        };
        let mut candidates = self.processes.adopted.numbered(number, time);
        candidates.extend(
            self.processes
                .known
                .iter()
                .filter(|(_, known)| is_visible && has_it(known))
                .map(|(pid, _)| *pid),
        );
        candidates.retain(|&other| other != pid);
        candidates.sort();
        candidates.dedup();
        if candidates.is_empty() && !has_unknown {
            return Owner::Process(pid);
        }
        let has_exited = self
            .processes
            .known
            .get(&pid)
            .and_then(|known| known.exited)
            .is_some_and(|exit| exit < time);
        candidates.extend((!has_exited && !self.is_idle(pid, time)).then_some(pid));
        match candidates[..] {
            [] => Owner::Stranger,
            [only] if !has_unknown => Owner::Process(only),
            _ => Owner::OneOf { candidates, has_unknown },
        }
    }

    /// Many kernels send these lines to every listener, so one on the target's descriptor need not
    /// be the target's.
    pub(super) fn owner_of_unknown_thread(
        &mut self,
        target: TargetProcess,
        thread: Tid,
        event: &Event,
        time: BootTime,
    ) -> Option<Owner> {
        if !matches!(event.detail, Detail::VmFault { .. }) {
            return target
                .host_pid
                .filter(|&pid| self.processes.is_host_pid(pid))
                .map(|_| Owner::Stranger);
        }
        let pid = self.target(target, target.pid, time);
        if !self.processes.adopted.is_empty() {
            return None;
        }
        let is_older =
            self.processes.is_host_pid(pid) && thread.get() < pid.get().min(RESERVED_PIDS);
        if is_older || self.is_idle(pid, time) {
            return Some(Owner::Stranger);
        }
        (!self.has_others(pid, time)).then_some(Owner::Process(pid))
    }
}
