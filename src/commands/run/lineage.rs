//! The processes below the command's parent, which adopts the command's orphans. Pids here are those of
//! `/proc`, which in a pid namespace can differ from our own numbers.

use kfd_events::Pid;
use kfd_events::internal::{children_of, number_in_proc, process_status};

/// A bound on a walk up the process tree, which can change under it.
const DEEPEST: usize = 256;

#[derive(Debug, Clone, Copy)]
pub struct Lineage {
    parent: Pid,
    /// `None` if the command is started only later.
    pub command: Option<Pid>,
}

impl Lineage {
    /// `None` without a `/proc` that shows the command.
    pub fn new(parent: Pid, command: Option<Pid>) -> Option<Self> {
        let command = match command {
            Some(command) => Some(number_in_proc(command)?),
            None => None,
        };
        Some(Self { parent: number_in_proc(parent)?, command })
    }

    /// `None` if the process is gone, or hidden.
    pub fn includes(self, pid: Pid) -> Option<bool> {
        let mut ancestor = pid;
        for _ in 0..DEEPEST {
            ancestor = match process_status(ancestor).map(|status| status.parent) {
                Some(Some(parent)) if parent == self.parent => return Some(true),
                Some(Some(parent)) => parent,
                Some(None) => return Some(false),
                None if ancestor == pid => return None,
                // An ancestor has just exited, so its children have a new parent.
                None => pid,
            };
        }
        Some(false)
    }

    pub fn all(self) -> Vec<Pid> {
        let mut found = children_of(self.parent);
        let mut next = 0;
        while let Some(&pid) = found.get(next) {
            found.extend(children_of(pid));
            next += 1;
        }
        found
    }

    /// Whether a descendant has outlived the command.
    pub fn has_survivors(self) -> bool {
        let is_running = |&pid: &Pid| process_status(pid).is_some_and(|status| status.running);
        children_of(self.parent)
            .iter()
            .filter(|&&orphan| Some(orphan) != self.command)
            .any(is_running)
    }

    /// Ask while the command is a zombie. It does not know of orphans that have been reaped.
    pub fn had_children(self) -> bool {
        children_of(self.parent).len() > 1
            || self
                .command
                .and_then(process_status)
                .is_none_or(|status| status.reaped_children || status.ignores_children)
    }
}
