//! Follows which pids belong to one workload.

use std::collections::{HashMap, VecDeque};

use crate::event::note::Fact;
use crate::event::process::Identity;
use crate::event::units::{BootTime, Pid};

/// A line can follow its process's exit, so a process is remembered until this many more have exited.
const REMEMBERED_EXITS: usize = 4096;

#[derive(Debug, Clone, Copy)]
struct Known {
    started: Option<BootTime>,
    is_member: bool,
    has_exited: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct WorkloadMembers {
    name: String,
    known: HashMap<Pid, Known>,
    exited: VecDeque<Pid>,
}

impl WorkloadMembers {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), known: HashMap::new(), exited: VecDeque::new() }
    }

    /// `None` if the process's workload is not known.
    pub(super) fn includes(&self, pid: Pid) -> Option<bool> {
        self.known.get(&pid).map(|known| known.is_member)
    }

    pub(super) fn on_fact(&mut self, fact: &Fact) {
        match fact {
            Fact::ProcessIdentity(identity) => self.identify(identity),
            Fact::ProcessExit(pid) => {
                self.known.entry(*pid).and_modify(|known| known.has_exited = true);
                self.exited.push_back(*pid);
                if self.exited.len() > REMEMBERED_EXITS
                    && let Some(oldest) = self.exited.pop_front()
                    && self.known.get(&oldest).is_some_and(|known| known.has_exited)
                {
                    self.known.remove(&oldest);
                }
            }
            _ => {}
        }
    }

    /// A member stays one if it is moved, so that none of its stalls is left without an end.
    fn identify(&mut self, identity: &Identity) {
        let Identity { pid, started, .. } = identity;
        let earlier =
            self.known.remove(pid).filter(|known| known.started == *started && !known.has_exited);
        // A job whose number is not known can be the one with this number.
        let is_number = self.name.parse::<u32>().is_ok();
        let workload = identity.workload().filter(|it| !(is_number && it.has_only_a_sluid()));
        let is_member = workload.map(|workload| workload.is_named(&self.name));
        if let Some(is_member) = is_member.max(earlier.map(|known| known.is_member)) {
            self.known.insert(*pid, Known { started: *started, is_member, has_exited: false });
        }
    }
}
