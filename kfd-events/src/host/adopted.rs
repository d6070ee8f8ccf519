//! The processes whose descriptors a collector has adopted, and the pid that stands for each.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::probe::Probe;
use super::role::Role;

use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, SECOND_NS};

/// Without an observer nobody takes the arrivals, so their number is bounded.
const MAX_PENDING: usize = 65_536;
/// The adopter hears from a process within this long after it has opened the device.
const EXPECTED_WITHIN_NS: u64 = 10 * SECOND_NS;

/// When a process can have been in the driver's list. A time that is not known lies as far out as it can.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lifetime {
    pub(super) started: BootTime,
    /// It last opened the device at this time or earlier.
    pub(super) opened_by: BootTime,
    pub(super) exited: BootTime,
}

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
    /// When it was last adopted, which after an `exec` is later than `since`.
    pub(super) opened_by: BootTime,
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
        let since = BootTime::now();
        Self { pid, in_proc, identity, name, role, since, opened_by: since, exited: None, id: None }
    }

    fn lifetime(&self) -> Lifetime {
        let started = self.identity.as_ref().and_then(|identity| identity.started);
        Lifetime {
            started: started.unwrap_or(BootTime::BOOT),
            opened_by: self.opened_by,
            exited: self.exited.unwrap_or(BootTime::MAX),
        }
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
    expected: HashMap<Pid, Lifetime>,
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

    /// It does not look the process up, because a crowd would then wait too long to be accepted.
    pub(crate) fn expect(&self, pid: Pid) {
        let now = BootTime::now();
        let started = now.minus(EXPECTED_WITHIN_NS);
        let lifetime = Lifetime { started, opened_by: now, exited: BootTime::MAX };
        self.lock().get_or_insert_default().expected.insert(pid, lifetime);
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

    pub(super) fn has_backlog(&self) -> bool {
        self.lock().as_ref().and_then(|it| it.backlog.as_ref()).is_some_and(|it| !it.is_empty())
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

    /// Those of the adopted processes, and of the ones that are on their way.
    pub(super) fn lifetimes(&self) -> Vec<Lifetime> {
        let mut all = Vec::from_iter(self.by_pid.values().map(AdoptedProcess::lifetime));
        if let Some(Pending { expected, arrived, .. }) = &*self.pending.lock() {
            all.extend(arrived.iter().map(AdoptedProcess::lifetime));
            all.extend(expected.values());
        }
        all
    }

    pub(super) fn forget_exited_before(&mut self, time: BootTime) {
        self.by_pid.retain(|_, adoptee| adoptee.exited.is_none_or(|exit| time <= exit));
        self.pid_of_id
            .retain(|id, pid| self.by_pid.get(pid).is_some_and(|adoptee| adoptee.id == Some(*id)));
    }
}
