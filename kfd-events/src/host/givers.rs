//! The processes whose descriptors a collector has adopted, and the pid that stands for each.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::probe::Probe;

use crate::event::process::Identity;
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};

/// Without an observer nobody takes the arrivals, so their number is bounded.
const MAX_ARRIVALS: usize = 65_536;

/// A process as it was when it gave its descriptors. It may be gone before its first line is read.
#[derive(Debug)]
pub(crate) struct Giver {
    /// As this process numbers it.
    pub(super) pid: Pid,
    pub(super) in_proc: Option<Pid>,
    pub(super) identity: Option<Identity>,
    pub(super) name: Option<Text>,
    pub(super) since: BootTime,
    pub(super) exited: Option<BootTime>,
    /// Its pid on the host where that is known, and otherwise `pid`.
    pub(super) id: Option<Pid>,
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
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut Option<Vec<Giver>>) -> T) -> T {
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
    pub(super) by_pid: HashMap<Pid, Giver>,
    pub(super) pid_of_id: HashMap<Pid, Pid>,
    /// The driver's list from before any giver can have opened the device.
    pub(super) first_listed: Option<HashSet<Pid>>,
    /// Whether the list had more new entries than givers, even after waiting for them.
    pub(super) has_excess: bool,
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
