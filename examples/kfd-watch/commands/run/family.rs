//! Decides which events are the command's, and tells what only its parent can know.

use std::collections::HashSet;
use std::fs;

use kfd_events::for_kfd_watch::{children_of, process_status};
use kfd_events::{Event, Fact, Note, Pid};

use super::child::Child;
use super::descendants::Descendants;

/// A bound on a walk up the process tree, which can change under it.
const DEEPEST: usize = 256;

#[derive(Debug)]
pub struct Family {
    kind: Kind,
    /// The pids that events have carried, and whose exit has not been told.
    announced: HashSet<Pid>,
}

#[derive(Debug)]
enum Kind {
    /// The kernel delivers only the command's own events.
    Single {
        /// This process and the command as `/proc` numbers them, which in a pid namespace need be
        /// neither our numbers nor the events'.
        in_proc: Option<(Pid, Pid)>,
        minds_children: bool,
        had_children: bool,
    },
    Tree(Descendants),
}

impl Family {
    pub fn single(child: &Child, minds_children: bool) -> Self {
        let this = fs::read_link("/proc/self")
            .ok()
            .and_then(|link| Pid::new(link.to_str()?.parse().ok()?));
        let command = |this: Pid| {
            if this == Pid::this() { Some(child.pid) } else { children_of(this).first().copied() }
        };
        let in_proc = this.and_then(|this| Some((this, command(this)?)));
        Self {
            kind: Kind::Single { in_proc, minds_children, had_children: false },
            announced: HashSet::new(),
        }
    }

    pub fn tree(descendants: Descendants) -> Self {
        Self { kind: Kind::Tree(descendants), announced: HashSet::new() }
    }

    pub fn admits(&mut self, event: &mut Event, notes: &mut Vec<Note>) -> bool {
        if event.pid.is_some_and(|pid| self.announced.contains(&pid)) {
            return true;
        }
        let name = match &self.kind {
            Kind::Single { in_proc, .. } => {
                let status = in_proc
                    .filter(|_| event.pid.is_some())
                    .and_then(|(_, command)| process_status(command));
                status.map(|status| status.name)
            }
            Kind::Tree(_) if event.pid.is_none() && event.task().is_none() => return true,
            Kind::Tree(descendants) => {
                let tree = descendants.tree();
                event.pid = event.pid.or_else(|| tree.process_of(event.task()?.0));
                let Some(member) = event.pid.and_then(|pid| tree.member(pid)) else { return false };
                member.name.clone()
            }
        };
        if let Some(pid) = event.pid.filter(|&pid| self.announced.insert(pid)) {
            notes.extend(name.map(|name| Note::now(Fact::ProcessName(pid, name))));
        }
        true
    }

    pub fn tick(&mut self, notes: &mut Vec<Note>) {
        match &mut self.kind {
            Kind::Single { in_proc: Some((this, command)), had_children, .. } if !*had_children => {
                *had_children = !children_of(*command).is_empty()
                    || children_of(*this).iter().any(|orphan| orphan != command)
                    || process_status(*command).is_none_or(|status| status.reaped_children);
            }
            Kind::Single { .. } => {}
            Kind::Tree(descendants) => {
                let tree = descendants.tree();
                self.announced.retain(|&pid| {
                    let exited = tree
                        .member(pid)
                        .map_or_else(|| Some(kfd_events::BootTime::now()), |member| member.exited);
                    notes.extend(exited.map(|time| {
                        let mut note = Note::now(Fact::ProcessExit(pid));
                        note.time = time;
                        note
                    }));
                    exited.is_none()
                });
            }
        }
    }

    /// Call it while the command is a zombie, after its last event.
    pub fn finish(&mut self, child: &Child, notes: &mut Vec<Note>) {
        self.tick(notes);
        let has_unseen = match &self.kind {
            Kind::Single { in_proc, minds_children, had_children } => {
                // It may have executed something else since its first event.
                let last = in_proc.and_then(|(_, command)| process_status(command));
                for pid in self.announced.drain() {
                    let name =
                        last.as_ref().map(|status| Fact::ProcessName(pid, status.name.clone()));
                    notes.extend(name.into_iter().chain([Fact::ProcessExit(pid)]).map(Note::now));
                }
                *minds_children && (*had_children || child.reaped_an_orphan || in_proc.is_none())
            }
            Kind::Tree(descendants) => {
                descendants.stop();
                descendants.tree().overflowed
            }
        };
        notes.extend(has_unseen.then(|| Note::now(Fact::UnseenChildren)));
    }
}

/// Whether `pid` is below this process, which adopts the command's orphans.
pub fn is_descendant(pid: Pid) -> bool {
    let parent = |&pid: &Pid| process_status(pid)?.parent;
    std::iter::successors(parent(&pid), parent)
        .take(DEEPEST)
        .any(|ancestor| ancestor == Pid::this())
}
