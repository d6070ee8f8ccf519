//! What an observer knows of one process, and the notes that tell of a change in that.

use super::probe::{Presence, Probe};
use super::role::Role;
use super::scope::WatchScope;
use super::strangers::Sighting;
use crate::event::codes::EvictionTrigger;
use crate::event::detail::Detail;
use crate::event::note::{Fact, Note};
use crate::event::process::{Identity, OUTLIVES_AN_EXIT_NS};
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid, Tid};

/// Whether the driver lists a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ListState {
    /// With the inode of its entry.
    Listed(u64),
    /// It was listed, and at this time no longer was.
    Left(BootTime),
    NeverListed,
}

#[derive(Debug)]
pub(super) struct HostProcess {
    pub(super) identity: Identity,
    /// What `/proc` calls it, if it can be looked up there.
    pub(super) in_proc: Option<Pid>,
    pub(super) name: Option<Text>,
    /// What tells it from its job's other workers, and the kernel's name for it when that was looked up.
    pub(super) role: Option<(Role, Option<Text>)>,
    /// Whether the name in `/proc` may be that of an unrelated process with the same number.
    pub(super) is_nameless: bool,
    pub(super) list_state: ListState,
    /// `None` if it was never listed.
    pub(super) sighting: Option<Sighting>,
    pub(super) gpus: Vec<GpuId>,
    /// The thread that the driver names it by.
    pub(super) thread: Option<Tid>,
    pub(super) is_watched: bool,
    /// Whether a thread is looking at its queues.
    pub(super) is_inspected: bool,
    pub(super) last_seen: BootTime,
    pub(super) exited: Option<BootTime>,
    pub(super) activity: Activity,
    pub(super) is_announced: bool,
    /// Whether it had queues when the watch began.
    pub(super) had_queues: bool,
}

/// What a process's lines have said, as far as it decides when to look at it.
#[derive(Debug, Default)]
pub(super) struct Activity {
    /// Evictions that have not been undone, summed over GPUs.
    pub(super) open: u32,
    /// Since when one of a kind has been open that can stay so without a line.
    pub(super) silent_since: Option<BootTime>,
    /// When an open eviction began that an exit can raise, until something shows that it outlived that.
    pub(super) may_be_exiting_since: Option<BootTime>,
    /// Whether it was found exiting after such an eviction, and has not been found running since.
    was_found_exiting: bool,
    /// Whether a VM fault has stopped it, which no restore undoes.
    has_faulted: bool,
    /// Whether it had no queue at its last eviction, and has not been seen with one since.
    pub(super) lacks_queues: bool,
    pub(super) was_evicted: bool,
    pub(super) was_restored: bool,
    pub(super) inspected: Option<BootTime>,
    pub(super) last_line: Option<BootTime>,
}

impl Activity {
    /// Whether it has to be looked at between ticks.
    pub(super) fn needs_looks(&self) -> bool {
        self.silent_since.or(self.may_be_exiting_since).is_some()
    }

    pub(super) fn forget_evictions(&mut self) {
        (self.open, self.may_be_exiting_since) = (0, None);
        self.silent_since.take_if(|_| !self.has_faulted);
    }
}

impl HostProcess {
    /// Whether a line with this stamp can be its.
    pub(super) fn was_listed_at(&self, time: BootTime) -> bool {
        let was_born = self.identity.started.is_none_or(|started| started <= time);
        match self.list_state {
            ListState::Listed(_) => was_born,
            ListState::Left(left) => was_born && time <= left,
            ListState::NeverListed => false,
        }
    }

    pub(super) fn has_left(&self) -> bool {
        self.exited.is_some() || matches!(self.list_state, ListState::Left(_))
    }

    pub(super) fn on_line(&mut self, detail: &Detail, time: BootTime) {
        let (has_left, activity) = (self.has_left(), &mut self.activity);
        activity.last_line = Some(time);
        match *detail {
            Detail::QueueEviction { trigger } if !has_left => {
                (activity.open, activity.was_evicted) = (activity.open.saturating_add(1), true);
                if matches!(trigger, EvictionTrigger::Userptr | EvictionTrigger::Ttm) {
                    activity.may_be_exiting_since = Some(time);
                }
                if trigger != EvictionTrigger::Userptr {
                    activity.silent_since = activity.silent_since.or(Some(time));
                }
            }
            Detail::VmFault { .. } if !has_left => {
                activity.has_faulted = true;
                activity.silent_since = activity.silent_since.or(Some(time));
            }
            Detail::QueueRestore { rescheduled: false } => {
                (activity.open, activity.was_restored) = (activity.open.saturating_sub(1), true);
                activity.silent_since =
                    activity.silent_since.filter(|_| activity.open > 0 || activity.has_faulted);
                activity.may_be_exiting_since = None;
            }
            Detail::QueueRestore { rescheduled: true } => activity.may_be_exiting_since = None,
            _ => {}
        }
    }

    /// Tells that it exited or, with `is_exit` false, only let go of the GPU.
    pub(super) fn emit_exit(&mut self, is_exit: bool, time: BootTime, notes: Notes) {
        if self.is_announced {
            let pid = self.identity.pid;
            if self.last_seen < time {
                notes(Note { time: self.last_seen, fact: Fact::ProcessLastSeen(pid) });
            }
            let fact = if is_exit { Fact::ProcessExit(pid) } else { Fact::ProcessExec(pid) };
            notes(Note { time, fact });
        }
        self.exited = self.exited.or(is_exit.then_some(time));
        (self.activity.has_faulted, self.activity.lacks_queues) = (false, false);
        self.activity.forget_evictions();
    }

    /// Takes the exact time of its exit. An exit can last seconds, and those must not make its own eviction a stall.
    pub(super) fn ran_until(&mut self, exit: BootTime) {
        if !self.activity.was_found_exiting {
            self.last_seen = exit;
        }
    }

    /// An `exec` changes the kernel's name for a process, and can change its role.
    fn look_up_role(&mut self, probe: &dyn Probe, name: &Text, notes: Notes) {
        let is_current = self.role.as_ref().is_some_and(|(_, then)| then.as_ref() == Some(name));
        let wanted = self.in_proc.filter(|_| self.is_watched && !self.is_nameless && !is_current);
        let Some(role) = wanted.and_then(|pid| probe.role(pid)) else { return };
        let has_another_rank = std::mem::replace(&mut self.identity.rank, role.rank) != role.rank;
        self.role = Some((role, Some(name.clone())));
        if has_another_rank {
            self.emit_identity(notes);
        }
    }

    /// Takes the kernel's name for it.
    pub(super) fn rename(&mut self, name: Option<Text>, notes: Notes) {
        let name =
            name.map(|name| self.role.as_ref().map_or(name.clone(), |(role, _)| role.name(name)));
        if let Some(name) =
            name.filter(|name| !self.is_nameless && self.name.as_ref() != Some(name))
        {
            self.name = Some(name.clone());
            if self.is_announced {
                notes(Note::now(Fact::ProcessName(self.identity.pid, name)));
            }
        }
    }

    /// Tells of a move to another control group, as a launcher makes after it has started.
    pub(super) fn follow_move(&mut self, probe: &dyn Probe, notes: Notes) {
        let found = self.in_proc.and_then(|pid| probe.identity(pid));
        let same = found.filter(|found| found.started == self.identity.started);
        if let Some(Identity { cgroup: Some(cgroup), slurm_job, .. }) = same
            && self.identity.cgroup.as_ref() != Some(&cgroup)
        {
            (self.identity.cgroup, self.identity.slurm_job) = (Some(cgroup), slurm_job);
            self.emit_identity(notes);
        }
    }

    pub(super) fn emit_identity(&self, notes: Notes) {
        if self.is_announced && self.identity.started.is_some() && !self.is_nameless {
            notes(Note::now(Fact::ProcessIdentity(self.identity.clone())));
        }
    }

    /// Looks the process up, and tells of a new name or of its exit.
    pub(super) fn review(&mut self, probe: &dyn Probe, scope: &WatchScope, notes: Notes) {
        let before = BootTime::now();
        let presence = self.in_proc.map_or(Presence::Hidden, |pid| probe.presence(pid));
        let is_same = |started: Option<BootTime>| {
            self.identity.started.zip(started).is_none_or(|(own, found)| own == found)
        };
        let is_listed = matches!(self.list_state, ListState::Listed(_));
        match presence {
            // The driver keeps its entry until its address space has gone.
            Presence::Running { name, started, is_exiting }
                if is_same(started)
                    && (is_listed
                        || !is_exiting
                        || started.is_none()
                        || self.list_state == ListState::NeverListed) =>
            {
                if !is_exiting {
                    self.look_up_role(probe, &name, notes);
                }
                self.rename(Some(name), notes);
                self.last_seen = if is_exiting { self.last_seen } else { before };
                let activity = &mut self.activity;
                activity.was_found_exiting = is_exiting
                    && (activity.was_found_exiting || activity.may_be_exiting_since.is_some());
                let outlived = activity
                    .may_be_exiting_since
                    .take_if(|since| since.plus(OUTLIVES_AN_EXIT_NS) <= before);
                if outlived.is_some() && !is_exiting && is_listed {
                    notes(Note { time: before, fact: Fact::ProcessAlive(self.identity.pid) });
                }
            }
            Presence::Hidden => {
                self.last_seen = if is_listed { before } else { self.last_seen };
                self.activity.may_be_exiting_since = None;
            }
            gone => {
                // Until it is reaped, it still shows a move that came after the last look.
                self.follow_move(probe, notes);
                let member =
                    scope.member(self.identity.pid).filter(|member| member.exited.is_some());
                let name = if let Presence::Gone(name) = gone { name } else { None };
                self.rename(name.or(member.as_ref().and_then(|member| member.name.clone())), notes);
                let exited = member.and_then(|member| member.exited);
                exited.into_iter().for_each(|exit| self.ran_until(exit));
                self.emit_exit(true, exited.unwrap_or_else(BootTime::now), notes);
            }
        }
    }
}

/// Where the notes for the stream go.
pub(crate) type Notes<'a> = &'a mut dyn FnMut(Note);
