//! Whose a line is on a descriptor that should show one process only. Some kernels show more.

use super::{Attribution, LIST_FRESH_NS, Owner};
use crate::event::detail::{Detail, Event};
use crate::event::units::{BootTime, Pid, Tid};
use crate::host::family::{Audience, Subject};
use crate::host::known::Known;
use crate::host::probe::Presence;
use crate::host::roster::Notes;

/// The kernel hands out the pids below this only once, just after boot.
const RESERVED_PIDS: u32 = 300;

impl Attribution {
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
    pub(in crate::host) fn of_giver(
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
