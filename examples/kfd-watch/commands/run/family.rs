//! What only the command's parent can know: its exit, and which of its descendants went unseen.

use std::fs;

use kfd_events::host::{children_of, process_status};
use kfd_events::{Fact, Pid};

use super::child::Child;
use super::descendants::Descendants;

/// A bound on a walk up the process tree, which can change under it.
const DEEPEST: usize = 256;

#[derive(Debug)]
pub enum Family {
    /// The kernel delivers only the command's own events.
    Single {
        children: Children,
        minds_children: bool,
    },
    Tree(Descendants),
    Simulated,
}

/// Whether the command has had children, as far as `/proc` shows.
#[derive(Debug)]
pub struct Children {
    /// This process and the command as `/proc` numbers them, which in a pid namespace may differ
    /// from our own numbers.
    in_proc: Option<(Pid, Pid)>,
}

impl Children {
    pub fn of(child: &Child) -> Self {
        let this = fs::read_link("/proc/self")
            .ok()
            .and_then(|link| Pid::new(link.to_str()?.parse().ok()?));
        let command = |this: Pid| {
            if this == Pid::this() { Some(child.pid) } else { children_of(this).first().copied() }
        };
        Self { in_proc: this.and_then(|this| Some((this, command(this)?))) }
    }

    /// Every child ends up reaped by the command, or as an orphan of ours.
    fn were_any(&self, child: &Child) -> bool {
        let Some((_, command)) = self.in_proc else { return true };
        child.reaped_an_orphan
            || self.has_survivors()
            || !children_of(command).is_empty()
            || process_status(command)
                .is_none_or(|status| status.reaped_children || status.ignores_children)
    }

    fn has_survivors(&self) -> bool {
        self.in_proc.is_some_and(|(this, command)| {
            children_of(this).iter().any(|&orphan| orphan != command)
        })
    }
}

impl Family {
    /// Whether a descendant has outlived the command.
    pub fn has_survivors(&self) -> bool {
        match self {
            Self::Tree(descendants) => descendants.tree().has_survivors(),
            Self::Single { .. } | Self::Simulated => false,
        }
    }

    /// Call it as soon as the command has ended, while it is a zombie.
    pub fn facts_at_exit(&self, child: &Child) -> Vec<Fact> {
        let exit = Fact::ProcessExit(child.pid);
        match self {
            Self::Single { .. } => vec![exit],
            Self::Tree(_) => Vec::new(),
            Self::Simulated => name_of(child).into_iter().chain([exit]).collect(),
        }
    }

    /// What could not be seen, once collection is over.
    pub fn blind_spots(&self, child: &Child) -> Vec<Fact> {
        let mut facts = Vec::from_iter(self.has_survivors().then_some(Fact::DescendantsRemain));
        match self {
            Self::Single { children, minds_children } if children.were_any(child) => {
                facts.push(if *minds_children {
                    Fact::UnseenChildren
                } else {
                    Fact::ChildrenLeftOut
                });
            }
            Self::Tree(descendants) => {
                descendants.stop();
                facts.extend(descendants.tree().overflowed.then_some(Fact::UnseenChildren));
            }
            Self::Single { .. } | Self::Simulated => {}
        }
        facts
    }
}

/// The simulator's host does not know the real command.
fn name_of(child: &Child) -> Option<Fact> {
    process_status(child.pid).map(|status| Fact::ProcessName(child.pid, status.name))
}

/// Whether `pid` is below this process, which adopts the command's orphans.
pub fn is_descendant(pid: Pid) -> bool {
    let parent = |&pid: &Pid| process_status(pid)?.parent;
    std::iter::successors(parent(&pid), parent)
        .take(DEEPEST)
        .any(|ancestor| ancestor == Pid::this())
}
