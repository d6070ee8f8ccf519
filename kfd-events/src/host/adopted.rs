//! The processes whose descriptors a collector has adopted, and the pid that stands for each.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::probe::Probe;
use super::role::Role;

use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, SECOND_NS};

/// Without an observer nobody takes the arrivals, so their number is bounded.
const MAX_PENDING: usize = 65_536;
/// A process can stay in the driver's list for this long after its exit.
const LISTED_AFTER_EXIT_NS: u64 = 3 * SECOND_NS;
/// A process that has opened the device connects within this long of the last one that did.
const CONNECTING: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A process as it was when it gave its descriptors. It may be gone before its first line is read.
#[derive(Debug)]
pub(crate) struct AdoptedProcess {
    /// As this process numbers it.
    pub(super) pid: Pid,
    pub(super) in_proc: Option<Pid>,
    pub(super) identity: Option<Identity>,
    pub(super) name: Option<Text>,
    pub(super) role: Option<Role>,
    pub(super) since: BootTime,
    pub(super) exited: Option<BootTime>,
    /// Its pid on the host where that is known, and otherwise `pid`.
    pub(super) id: Option<Pid>,
}

impl AdoptedProcess {
    pub(crate) fn look_up(pid: Pid, probe: &dyn Probe) -> Self {
        let in_proc = probe.number_in_proc(pid);
        let identity = in_proc.and_then(|in_proc| probe.identity(in_proc));
        let name = in_proc.and_then(|in_proc| probe.presence(in_proc).name());
        let role = in_proc.and_then(|in_proc| probe.role(in_proc));
        Self { pid, in_proc, identity, name, role, since: BootTime::now(), exited: None, id: None }
    }

    /// Its pid in its own namespace.
    pub(super) fn own_number(&self) -> Pid {
        self.identity.as_ref().and_then(|identity| identity.namespace_pid).unwrap_or(self.pid)
    }
}

/// The connections of processes that want to be adopted, before the adopter has learnt whose they are.
pub trait Backlog: Debug + Send {
    /// Whether no connection is waiting.
    fn is_empty(&self) -> bool;
}

#[derive(Debug, Default)]
struct Pending {
    backlog: Option<Box<dyn Backlog>>,
    /// They have opened the device, and have yet to give their descriptors.
    expected: HashSet<Pid>,
    arrived: Vec<AdoptedProcess>,
}

/// Adopted processes on their way from an adopter to the observer. It is `None` while there is no adopter.
#[derive(Debug, Clone, Default)]
pub(crate) struct PendingAdoptions(Arc<Mutex<Option<Pending>>>);

impl PendingAdoptions {
    fn lock(&self) -> MutexGuard<'_, Option<Pending>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn expect_some(&self) {
        self.lock().get_or_insert_default();
    }

    pub(crate) fn set_backlog(&self, backlog: Box<dyn Backlog>) {
        self.lock().get_or_insert_default().backlog = Some(backlog);
    }

    pub(crate) fn expect(&self, pid: Pid) {
        self.lock().get_or_insert_default().expected.insert(pid);
    }

    pub(crate) fn stop_expecting(&self, pid: Pid) {
        self.lock().get_or_insert_default().expected.remove(&pid);
    }

    pub(crate) fn push(&self, adoptee: AdoptedProcess) {
        if let Some(pending) = &mut *self.lock() {
            pending.expected.remove(&adoptee.pid);
            if pending.arrived.len() < MAX_PENDING {
                pending.arrived.push(adoptee);
            }
        }
    }

    pub(super) fn take_arrived(&self) -> Option<Vec<AdoptedProcess>> {
        self.lock().as_mut().map(|pending| std::mem::take(&mut pending.arrived))
    }

    fn has_backlog(&self) -> bool {
        self.lock().as_ref().and_then(|it| it.backlog.as_ref()).is_some_and(|it| !it.is_empty())
    }

    fn count(&self) -> usize {
        self.lock().as_ref().map_or(0, |pending| pending.expected.len() + pending.arrived.len())
    }
}

#[derive(Debug, Default)]
pub(super) struct AdoptedProcesses {
    pub(super) pending: PendingAdoptions,
    pub(super) are_expected: bool,
    pub(super) by_pid: HashMap<Pid, AdoptedProcess>,
    pub(super) pid_of_id: HashMap<Pid, Pid>,
    /// The driver's list from before any adopted process can have opened the device.
    pub(super) first_listed: Option<HashSet<Pid>>,
    /// Whether the list had more new entries than adopted processes, even after waiting for them.
    has_excess: bool,
}

impl AdoptedProcesses {
    pub(super) fn is_empty(&self) -> bool {
        self.by_pid.is_empty()
    }

    pub(super) fn with_id(&self, id: Pid) -> Option<&AdoptedProcess> {
        self.by_pid.get(self.pid_of_id.get(&id)?)
    }

    /// Whether `id` is an adopted process's pid on the host, as an old driver's lines tell it.
    pub(super) fn has_host_pid(&self, id: Pid) -> bool {
        self.with_id(id).is_some_and(|adoptee| adoptee.pid != id)
    }

    /// Whether the descriptors of a process that was adopted earlier also show the lines with `number`, as on Linux 7.2.
    pub(super) fn has_earlier_twin(&self, pid: Pid, number: Pid, time: BootTime) -> bool {
        let since = self.by_pid.get(&pid).map_or(time, |adoptee| adoptee.since);
        let is_twin = |other: &AdoptedProcess| {
            other.own_number() == number && other.exited.is_none() && other.since < since
        };
        self.by_pid.values().any(is_twin)
    }

    /// The ids of the adopted processes that had `number` in their own namespace at `time`, in order.
    pub(super) fn numbered(&self, number: Pid, time: BootTime) -> Vec<Pid> {
        let had_it = |adoptee: &&AdoptedProcess| {
            adoptee.own_number() == number
                && adoptee.since <= time
                && adoptee.exited.is_none_or(|exit| time <= exit)
        };
        let mut ids: Vec<Pid> =
            self.by_pid.values().filter(had_it).filter_map(|adoptee| adoptee.id).collect();
        ids.sort();
        ids
    }

    /// Whether `entries` new entries of the driver's list, each seen there at `since` or later, are more than the
    /// adopted processes can account for. It waits for processes that have only just opened the device.
    pub(super) fn are_fewer_than(&mut self, entries: usize, since: BootTime) -> bool {
        let may_be_listed = |adoptee: &&AdoptedProcess| {
            adoptee.exited.is_none_or(|exit| since <= exit.plus(LISTED_AFTER_EXIT_NS))
        };
        let adopted = self.by_pid.values().filter(may_be_listed).count();
        let (began, mut last_arrival) = (Instant::now(), Instant::now());
        let mut pending = self.pending.count();
        while adopted + pending < entries
            && !self.has_excess
            && last_arrival.elapsed() < CONNECTING
            && began.elapsed() < LONGEST_WAIT
        {
            thread::sleep(CONNECTING / 50);
            // On a busy host, the adopter may not run for longer than a process takes to connect.
            let has_backlog = self.pending.has_backlog();
            let before = std::mem::replace(&mut pending, self.pending.count());
            if has_backlog || pending > before {
                last_arrival = Instant::now();
            }
        }
        self.has_excess = adopted + pending < entries;
        self.has_excess
    }

    pub(super) fn forget_exited_before(&mut self, time: BootTime) {
        self.by_pid.retain(|_, adoptee| adoptee.exited.is_none_or(|exit| time <= exit));
        self.pid_of_id
            .retain(|id, pid| self.by_pid.get(pid).is_some_and(|adoptee| adoptee.id == Some(*id)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug)]
    struct OneConnection;

    impl Backlog for OneConnection {
        fn is_empty(&self) -> bool {
            false
        }
    }

    #[test]
    fn the_wait_goes_on_while_the_adopter_has_not_got_to_a_connection() {
        let mut adopted = AdoptedProcesses::default();
        let pending = adopted.pending.clone();
        pending.set_backlog(Box::new(OneConnection));
        thread::spawn(move || {
            thread::sleep(2 * CONNECTING);
            pending.expect(Pid::new(7).unwrap());
        });
        assert!(!adopted.are_fewer_than(1, BootTime::now()));
    }
}
