//! The processes whose descriptors a collector has adopted, and the pid that stands for each.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::probe::Probe;
use super::role::Role;

use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};

/// Without an observer nobody takes the arrivals, so their number is bounded.
const MAX_PENDING: usize = 65_536;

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

/// Adopted processes on their way from an adopter to the observer. It is `None` while there is no adopter.
#[derive(Debug, Clone, Default)]
pub(crate) struct PendingAdoptions(Arc<Mutex<Option<Vec<AdoptedProcess>>>>);

impl PendingAdoptions {
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut Option<Vec<AdoptedProcess>>) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn expect_some(&self) {
        self.with(|waiting| _ = waiting.get_or_insert_default());
    }

    pub(crate) fn push(&self, adoptee: AdoptedProcess) {
        self.with(|waiting| {
            waiting
                .as_mut()
                .filter(|waiting| waiting.len() < MAX_PENDING)
                .map(|waiting| waiting.push(adoptee))
        });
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
    pub(super) has_excess: bool,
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

    pub(super) fn forget_exited_before(&mut self, time: BootTime) {
        self.by_pid.retain(|_, adoptee| adoptee.exited.is_none_or(|exit| time <= exit));
        self.pid_of_id
            .retain(|id, pid| self.by_pid.get(pid).is_some_and(|adoptee| adoptee.id == Some(*id)));
    }
}
