//! Works out which process a line is about.
//!
//! Up to Linux 7.1 a line has the pid on the host. From 7.2 it has the pid inside the process's own
//! namespace, so the candidates for a number are the listed processes that have it there.

use super::family::{Audience, Member};
use super::known::{Known, Notes, Standing};
use super::probe::Presence;
use super::roster::Roster;
use crate::event::coverage::Coverage;
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::driver_version::DriverVersion;
use crate::event::process::Subject;
use crate::event::units::{BootTime, GpuId, Pid, Tid};

/// No released driver before this version prints a container's pids. A backport shows itself.
const MAY_USE_NAMESPACES: DriverVersion = DriverVersion { major: 1, minor: 18 };
/// A process needs longer than this from opening the device to its first memory event.
const LIST_FRESH_NS: u64 = 20_000_000;
/// The kernel hands out the pids below this only once, just after boot.
const RESERVED_PIDS: u32 = 300;

/// Whose a line is.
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
    pub(super) roster: Roster,
    numbering: Numbering,
    shows_namesakes: bool,
}

impl Attribution {
    pub(super) fn new(roster: Roster, numbering: Numbering) -> Self {
        Self { shows_namesakes: roster.probe.shows_namesakes(), roster, numbering }
    }

    /// Whose line `event` is, and up to which stamp that holds for more lines with its number.
    pub(super) fn of_number(
        &mut self,
        number: Pid,
        event: &Event,
        time: BootTime,
        notes: Notes,
    ) -> (Owner, BootTime) {
        let has_answer = |known: &Known| !known.has_left();
        let is_settled = match self.roster.audience {
            Audience::One(subject) => !self.shows_namesakes || number != subject.pid,
            _ => {
                self.numbering.is_of_host()
                    && self.roster.known.get(&number).is_some_and(has_answer)
            }
        };
        if !is_settled {
            self.refresh_list(event, time, notes);
        }
        let mut owner = self.choose(number, event.gpu, time, is_settled, notes);
        if owner.is_none() && time > self.roster.listed_at {
            self.roster.read_list(notes);
            owner = self.choose(number, event.gpu, time, is_settled, notes);
        }
        let owner = owner.unwrap_or_else(|| self.of_unlisted(number, time));
        let holds_until = match &owner {
            _ if is_settled => BootTime::MAX,
            Owner::Process(pid) if self.roster.known.get(pid).is_some_and(has_answer) => {
                self.roster.listed_at.plus(LIST_FRESH_NS)
            }
            _ => self.roster.listed_at,
        };
        (self.if_watched(owner), holds_until)
    }

    fn refresh_list(&mut self, event: &Event, time: BootTime, notes: Notes) {
        // Which process is stopped matters most, so an eviction always gets a fresh list.
        let fresh_for =
            if matches!(event.detail, Detail::QueueEviction { .. }) { 0 } else { LIST_FRESH_NS };
        if time > self.roster.listed_at.plus(fresh_for) {
            self.roster.read_list(notes);
        }
    }

    fn if_watched(&self, owner: Owner) -> Owner {
        let is_watched =
            |pid: &Pid| self.roster.known.get(pid).is_some_and(|known| known.is_watched);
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
        notes: Notes,
    ) -> Option<Owner> {
        if let Audience::One(subject) = self.roster.audience {
            let pid = self.subject(subject, number, time);
            return Some(if is_settled {
                Owner::Process(pid)
            } else {
                self.subject_or_namesake(pid, number, time, notes)
            });
        }
        if is_settled {
            return Some(Owner::Process(number));
        }
        let may_be = |known: &&Known| {
            known.was_listed_at(time)
                && gpu.is_none_or(|gpu| known.gpus.is_empty() || known.gpus.contains(&gpu))
        };
        let on_host = self.roster.known.get(&number).filter(may_be);
        let is_contained = on_host
            .is_some_and(|known| known.identity.namespace_pid.is_some_and(|inner| inner != number));
        let mut candidates = match self.numbering {
            Numbering::Host => Vec::new(),
            _ => self.namesakes(number, |known| may_be(&known)),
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
    fn namesakes(&self, number: Pid, may_be: impl Fn(&Known) -> bool) -> Vec<Pid> {
        let known = self.roster.known.iter().filter(|(pid, _)| **pid != number);
        let namesakes = known
            .filter(|(_, known)| known.identity.namespace_pid == Some(number) && may_be(known));
        let mut pids: Vec<Pid> = namesakes.map(|(pid, _)| *pid).collect();
        pids.sort();
        pids
    }

    /// A process that has left the driver's list, or that cannot be looked up from here.
    fn of_unlisted(&mut self, number: Pid, time: BootTime) -> Owner {
        let roster = &mut self.roster;
        if let Audience::Family(family) = &roster.audience {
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
            members.iter().for_each(|member| _ = roster.at(member.identity.pid, time));
            return match &members[..] {
                [] => Owner::Stranger,
                [only] if is_sure(only) => Owner::Process(only.identity.pid),
                _ => Owner::OneOf {
                    candidates: members.iter().map(|member| member.identity.pid).collect(),
                    has_unknown: !members.iter().all(is_sure),
                },
            };
        }
        let is_visible = roster.probe.has_host_pids();
        if !is_visible && !self.numbering.is_of_host() {
            return Owner::OneOf { candidates: Vec::new(), has_unknown: true };
        }
        let is_gone = || is_visible && matches!(roster.probe.presence(number), Presence::Gone(_));
        match self.numbering {
            _ if !roster.has_list => _ = roster.at(number, time),
            Numbering::Unknown if is_gone() => _ = roster.at(number, time),
            // The host's process with this number, if there is one, has nothing to do with it.
            Numbering::Unknown | Numbering::Namespace => {
                return Owner::OneOf { candidates: Vec::new(), has_unknown: false };
            }
            Numbering::Host | Numbering::ProbablyHost => {
                let (is_gone, listed_at) = (is_gone(), roster.listed_at);
                let known = roster.at(number, time);
                if known.standing == Standing::NeverListed && !is_gone {
                    (known.is_nameless, known.standing) =
                        (known.name.is_none(), Standing::Left(listed_at));
                }
            }
        }
        Owner::Process(number)
    }

    /// Whose a line is that names a thread, which is always one of the host's. `None` if that
    /// cannot be told.
    pub(super) fn of_thread(
        &mut self,
        thread: Tid,
        event: &Event,
        time: BootTime,
        notes: Notes,
    ) -> Option<Owner> {
        if time > self.roster.listed_at {
            self.roster.read_list(notes);
        }
        if let Audience::One(subject) = self.roster.audience
            && !subject.host_pid.is_some_and(|pid| self.roster.is_host_pid(pid))
        {
            return self.of_unknown_thread(subject, thread, event, time);
        }
        let roster = &mut self.roster;
        // A first thread has its process's number.
        let as_first = Pid::new(thread.get())
            .filter(|pid| roster.known.get(pid).is_some_and(|known| !known.is_nameless));
        let attached = || {
            roster.known.iter().find(|(_, known)| known.thread == Some(thread)).map(|(pid, _)| *pid)
        };
        let found = match &roster.audience {
            Audience::Family(family) => Some(match family.process_of(thread) {
                Some(pid) => pid,
                None => return Some(Owner::Stranger),
            }),
            _ => roster.probe.process_of(thread).or(as_first).or_else(attached),
        };
        let pid = match (found, &roster.audience) {
            (None, &Audience::One(subject)) => {
                return self.of_unknown_thread(subject, thread, event, time);
            }
            (found, _) => found?,
        };
        // In a container a giver's entry in the driver's list looks like a stranger's.
        let may_be_a_giver = !roster.givers.is_empty() && !roster.probe.has_host_pids();
        let known = roster.at(pid, time);
        if may_be_a_giver && !known.is_watched && matches!(event.detail, Detail::VmFault { .. }) {
            return None;
        }
        if matches!(event.detail, Detail::ProcessStart { .. }) {
            known.thread = Some(thread);
        }
        Some(self.if_watched(Owner::Process(pid)))
    }

    /// The pid that stands for the subject. Where its pid on the host is not known, the first line
    /// gives the best that there is.
    pub(super) fn subject(&mut self, subject: Subject, number: Pid, time: BootTime) -> Pid {
        let pid = subject.host_pid.unwrap_or(number);
        if subject.host_pid.is_none() {
            self.roster.known.remove(&pid);
            self.roster.audience = Audience::One(Subject { host_pid: Some(pid), ..subject });
        }
        if !self.roster.known.contains_key(&pid) {
            self.roster.at(pid, time);
        }
        pid
    }

    /// Whether the subject is running, and was not using a GPU at `time`.
    fn is_idle(&self, pid: Pid, time: BootTime) -> bool {
        let Some(known) = self.roster.known.get(&pid) else { return false };
        let presence = || known.in_proc.map(|pid| self.roster.probe.presence(pid));
        self.roster.has_list
            && self.roster.is_host_pid(pid)
            && !known.was_listed_at(time)
            && matches!(presence(), Some(Presence::Running { is_exiting: false, .. }))
    }

    /// Whether any process but the subject and this one was using a GPU at `time`.
    fn has_others(&self, pid: Pid, time: BootTime) -> bool {
        let is_other =
            |(other, known): &(&Pid, &Known)| **other != pid && known.was_listed_at(time);
        let is_this =
            matches!(self.roster.audience, Audience::One(subject) if subject.pid == Pid::this());
        // This process is in the list too, under a pid that it may not know.
        self.roster.known.iter().filter(is_other).count()
            > usize::from(!(is_this && self.roster.is_host_pid(pid)))
    }

    /// Like [`of_number`](Self::of_number), for a line from a descriptor that `giver` made.
    pub(super) fn of_giver(
        &mut self,
        giver: Pid,
        event: &Event,
        time: BootTime,
        notes: Notes,
    ) -> (Owner, BootTime) {
        let Some(id) = self.roster.id_of_giver(giver, event.pid, notes) else {
            return (Owner::OneOf { candidates: Vec::new(), has_unknown: true }, BootTime::BOOT);
        };
        self.roster.at(id, time);
        let Some(number) = event.pid.filter(|_| self.shows_namesakes) else {
            return (Owner::Process(id), BootTime::MAX);
        };
        // Every descriptor with this number gets the line, so only the oldest one's copy is kept.
        let is_subjects =
            matches!(self.roster.audience, Audience::One(subject) if subject.pid == number);
        if is_subjects || self.roster.givers.has_earlier_twin(giver, number, time) {
            return (Owner::Stranger, BootTime::BOOT);
        }
        self.refresh_list(event, time, notes);
        let owner = self.subject_or_namesake(id, number, time, notes);
        (self.if_watched(owner), self.roster.listed_at.plus(LIST_FRESH_NS))
    }

    /// `pid` stands for the process that made the descriptor.
    pub(super) fn subject_or_namesake(
        &mut self,
        pid: Pid,
        number: Pid,
        time: BootTime,
        notes: Notes,
    ) -> Owner {
        let is_visible = self.roster.probe.has_host_pids();
        let has_unknown = match self.roster.audience {
            _ if is_visible => false,
            Audience::One(subject) if self.roster.givers.are_expected => {
                self.roster.has_strangers(subject.host_pid, time, notes)
            }
            _ => self.has_others(pid, time),
        };
        let has_it = |known: &Known| {
            known.was_listed_at(time)
                && known.identity.namespace_pid.unwrap_or(known.identity.pid) == number
        };
        let mut candidates = self.roster.givers.numbered(number, time);
        candidates.extend(
            self.roster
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
            .roster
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

    /// Many kernels send these lines to every listener, so one on the subject's descriptor need not
    /// be the subject's.
    pub(super) fn of_unknown_thread(
        &mut self,
        subject: Subject,
        thread: Tid,
        event: &Event,
        time: BootTime,
    ) -> Option<Owner> {
        if !matches!(event.detail, Detail::VmFault { .. }) {
            return subject
                .host_pid
                .filter(|&pid| self.roster.is_host_pid(pid))
                .map(|_| Owner::Stranger);
        }
        let pid = self.subject(subject, subject.pid, time);
        if !self.roster.givers.is_empty() {
            return None;
        }
        let is_older = self.roster.is_host_pid(pid) && thread.get() < pid.get().min(RESERVED_PIDS);
        if is_older || self.is_idle(pid, time) {
            return Some(Owner::Stranger);
        }
        (!self.has_others(pid, time)).then_some(Owner::Process(pid))
    }
}
