//! The processes whose descriptors a collector has adopted, and the pid that stands for each.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::family::Audience;
use super::known::Standing;
use super::probe::Probe;
use super::roster::{Notes, Roster};
use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, SECOND_NS};

/// Without an observer nobody takes the arrivals, so their number is bounded.
const MAX_ARRIVALS: usize = 65_536;
/// A process can seem to be in the driver's list for this long after its exit.
const LISTED_AFTER_EXIT_NS: u64 = 3 * SECOND_NS;
/// A process that has opened the device gives its descriptors within this long of the last giver.
const HANDSHAKE: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A process as it was when it gave its descriptors. It may be gone before its first line is read.
#[derive(Debug)]
pub(crate) struct Giver {
    /// As this process numbers it.
    pid: Pid,
    pub(super) in_proc: Option<Pid>,
    pub(super) identity: Option<Identity>,
    pub(super) name: Option<Text>,
    since: BootTime,
    exited: Option<BootTime>,
    /// Its pid on the host where that is known, and otherwise `pid`.
    id: Option<Pid>,
}

impl Giver {
    pub(crate) fn look_up(pid: Pid, probe: &dyn Probe) -> Self {
        let in_proc = probe.number_in_proc(pid);
        let identity = in_proc.and_then(|in_proc| probe.identity(in_proc));
        let name = in_proc.and_then(|in_proc| probe.presence(in_proc).name());
        Self { pid, in_proc, identity, name, since: BootTime::now(), exited: None, id: None }
    }

    /// Its pid in its own namespace.
    pub(super) fn own_number(&self) -> Pid {
        self.identity.as_ref().and_then(|identity| identity.namespace_pid).unwrap_or(self.pid)
    }
}

/// Givers on their way from an adopter to the observer. It is `None` while there is no adopter.
#[derive(Debug, Clone, Default)]
pub(crate) struct Arrivals(Arc<Mutex<Option<Vec<Giver>>>>);

impl Arrivals {
    fn with<T>(&self, action: impl FnOnce(&mut Option<Vec<Giver>>) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn expect_some(&self) {
        self.with(|waiting| _ = waiting.get_or_insert_default());
    }

    pub(crate) fn push(&self, giver: Giver) {
        self.with(|waiting| {
            waiting
                .as_mut()
                .filter(|waiting| waiting.len() < MAX_ARRIVALS)
                .map(|waiting| waiting.push(giver))
        });
    }
}

#[derive(Debug, Default)]
pub(super) struct Givers {
    pub(super) arrivals: Arrivals,
    pub(super) are_expected: bool,
    by_pid: HashMap<Pid, Giver>,
    pid_of_id: HashMap<Pid, Pid>,
    /// The driver's list from before any giver can have opened the device.
    pub(super) first_listed: Option<HashSet<Pid>>,
    /// Whether the list had more new entries than givers, even after waiting for them.
    has_excess: bool,
}

impl Givers {
    pub(super) fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    pub(super) fn with_id(&self, id: Pid) -> Option<&Giver> {
        self.by_pid.get(self.pid_of_id.get(&id)?)
    }

    /// Whether `id` is a giver's pid on the host, as an old driver's lines tell it.
    pub(super) fn has_host_pid(&self, id: Pid) -> bool {
        self.with_id(id).is_some_and(|giver| giver.pid != id)
    }

    /// Whether an earlier giver's descriptors also show the lines with `number`, as on Linux 7.2.
    pub(super) fn has_earlier_twin(&self, pid: Pid, number: Pid, time: BootTime) -> bool {
        let since = self.by_pid.get(&pid).map_or(time, |giver| giver.since);
        let is_twin = |other: &Giver| {
            other.own_number() == number && other.exited.is_none() && other.since < since
        };
        self.by_pid.values().any(is_twin)
    }

    /// The ids of the givers that had `number` in their own namespace at `time`, in order.
    pub(super) fn numbered(&self, number: Pid, time: BootTime) -> Vec<Pid> {
        let had_it = |giver: &&Giver| {
            giver.own_number() == number
                && giver.since <= time
                && giver.exited.is_none_or(|exit| time <= exit)
        };
        let mut ids: Vec<Pid> =
            self.by_pid.values().filter(had_it).filter_map(|giver| giver.id).collect();
        ids.sort();
        ids
    }

    pub(super) fn forget_exited_before(&mut self, time: BootTime) {
        self.by_pid.retain(|_, giver| giver.exited.is_none_or(|exit| time <= exit));
        self.pid_of_id
            .retain(|id, pid| self.by_pid.get(pid).is_some_and(|giver| giver.id == Some(*id)));
    }
}

impl Roster {
    /// Takes the givers that have arrived, and returns whether there were any.
    pub(super) fn take_givers(&mut self, notes: Notes) -> bool {
        let Some(arrived) =
            self.givers.arrivals.with(|waiting| waiting.as_mut().map(std::mem::take))
        else {
            return false;
        };
        self.givers.are_expected = true;
        let has_any = !arrived.is_empty();
        for mut giver in arrived {
            let pid = giver.pid;
            let started =
                |giver: &Giver| giver.identity.as_ref().and_then(|identity| identity.started);
            // A giver comes again after an `exec`, perhaps with another name.
            if let Some(old) =
                self.givers.by_pid.get(&pid).filter(|old| started(old) == started(&giver))
            {
                (giver.id, giver.since) = (old.id, old.since);
            }
            let id = giver.id.or(giver.in_proc.filter(|_| self.is_proc_the_hosts()));
            let id = id.or(self.probe.shows_namesakes().then_some(pid));
            self.givers.by_pid.insert(pid, giver);
            id.into_iter().for_each(|id| _ = self.settle_id(pid, id, notes));
        }
        has_any
    }

    /// A command that has workers may be a mere launcher, so it is told of only once it uses a GPU.
    /// It is looked up now, while it is sure to be there.
    pub(super) fn awaits_subject(&mut self) -> bool {
        let subject = self.subject().filter(|_| self.givers.are_expected);
        subject.map(|pid| self.at(pid, BootTime::now())).is_some()
    }

    pub(super) fn announce_listed_subject(&mut self, notes: Notes) {
        let is_listed = |pid: &Pid| {
            self.known.get(pid).is_some_and(|known| matches!(known.standing, Standing::Listed(_)))
        };
        if let Some(pid) = self.subject().filter(is_listed) {
            self.announce(pid, notes);
        }
    }

    pub(super) fn subject(&self) -> Option<Pid> {
        if let Audience::One(subject) = self.audience { subject.host_pid } else { None }
    }

    fn is_proc_the_hosts(&self) -> bool {
        let Audience::One(subject) = self.audience else { return self.probe.has_host_pids() };
        self.probe.has_host_pids()
            || subject.host_pid.is_some_and(|host_pid| {
                host_pid != subject.pid
                    && self
                        .known
                        .get(&host_pid)
                        .is_some_and(|known| known.in_proc == Some(host_pid))
            })
    }

    /// Returns `None` if the id already stands for another process.
    fn settle_id(&mut self, pid: Pid, id: Pid, notes: Notes) -> Option<Pid> {
        if self.subject() == Some(id) {
            return None;
        }
        self.givers.by_pid.get_mut(&pid)?.id = Some(id);
        self.givers.pid_of_id.insert(id, pid);
        self.look_up_again(id, notes);
        Some(id)
    }

    /// The pid that stands for a giver. An old driver's line has its pid on the host as `number`.
    pub(super) fn id_of_giver(
        &mut self,
        pid: Pid,
        number: Option<Pid>,
        notes: Notes,
    ) -> Option<Pid> {
        let giver = self.givers.by_pid.get(&pid)?;
        let host_pid = number.filter(|&number| number != giver.own_number());
        giver.id.or_else(|| self.settle_id(pid, host_pid.unwrap_or(pid), notes))
    }

    /// Tells who a giver was and that it has exited. Returns whether `pid` is a giver's.
    pub(super) fn giver_exited(&mut self, pid: Pid, time: BootTime, notes: Notes) -> bool {
        if let Some(id) = self.id_of_giver(pid, None, notes) {
            self.at(id, time);
            self.exited(id, time, notes);
            self.announce(id, notes);
        }
        self.givers.by_pid.get_mut(&pid).map(|giver| giver.exited = Some(time)).is_some()
    }

    /// Whether the driver listed any process at `time` besides this one, `subject` and the givers.
    /// Inside a container the entries cannot be looked up, so they are counted.
    pub(super) fn has_strangers(
        &mut self,
        subject: Option<Pid>,
        time: BootTime,
        notes: Notes,
    ) -> bool {
        let listed = self
            .known
            .iter()
            .filter(|(pid, known)| Some(**pid) != subject && known.was_listed_at(time));
        let is_old =
            |pid: &Pid| self.givers.first_listed.as_ref().is_some_and(|first| first.contains(pid));
        let (old, new): (Vec<Pid>, Vec<Pid>) = listed.map(|(pid, _)| *pid).partition(is_old);
        if old.len() > 1 {
            return true;
        }
        let (began, mut last_arrival) = (Instant::now(), Instant::now());
        loop {
            let may_be_listed = |giver: &&Giver| {
                giver.exited.is_none_or(|exit| time <= exit.plus(LISTED_AFTER_EXIT_NS))
            };
            let has_excess = new.len() > self.givers.by_pid.values().filter(may_be_listed).count();
            let has_waited = last_arrival.elapsed() >= HANDSHAKE || began.elapsed() >= LONGEST_WAIT;
            if !has_excess || self.givers.has_excess || has_waited {
                self.givers.has_excess = has_excess;
                return has_excess;
            }
            thread::sleep(HANDSHAKE / 50);
            if self.take_givers(notes) {
                last_arrival = Instant::now();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::gpu::Gpu;
    use crate::event::note::Fact;
    use crate::event::units::Tid;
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

    #[test]
    fn a_worker_that_comes_and_goes_while_others_are_looked_up_keeps_its_name() {
        let (pid, name) = (Pid::new(42).unwrap(), Text::new("worker"));
        let mut roster = Roster::new(Box::new(AllReaped), Audience::Pids(Vec::new()));
        roster.givers.arrivals.expect_some();
        roster.at(pid, BootTime::now());
        let giver = Giver { name: Some(name.clone()), ..Giver::look_up(pid, &AllReaped) };
        roster.givers.arrivals.push(giver);
        let mut facts = Vec::new();
        roster.announce(pid, &mut |note| facts.push(note.fact));
        assert_eq!(facts.first(), Some(&Fact::ProcessName(pid, name)));
        assert_eq!(facts.last(), Some(&Fact::ProcessExit(pid)));
    }
}
