//! What only the command's parent can know: its exit, and which of its descendants went unseen.

use std::sync::Arc;

use kfd_events::internal::{Adopter, has_host_pids, process_status};
use kfd_events::{Fact, Pid, SessionBuilder};

use super::child::Exit;
use super::descendants::Descendants;
use super::device_users::open_watcher::OpenWatcher;
use super::device_users::users::{DeviceUsers, Outcome, SharedDeviceUsers};
use super::lineage::Lineage;
use super::workers::{Invitation, Workers};
use crate::terminal::say;

#[derive(Debug)]
pub struct Family {
    reach: Reach,
    /// `None` until it has started, and if it is another process's child.
    command: Option<Pid>,
    lineage: Option<Lineage>,
    device_users: SharedDeviceUsers,
    open_watcher: Option<OpenWatcher>,
}

/// Whose events can be seen.
#[derive(Debug)]
enum Reach {
    /// The command's own, and nobody asked for more.
    Command,
    /// The command's own, and those of the workers that hand their descriptors over.
    Workers(Option<Workers>),
    /// Every descendant's, by privilege.
    Tree(Descendants),
    Simulated,
}

impl Family {
    fn watching_opens(reach: Reach, parent: Pid, command: Option<Pid>) -> Self {
        let lineage = adopt_orphans().ok().and_then(|()| Lineage::new(parent, command));
        let device_users = DeviceUsers::new(lineage.and_then(|lineage| lineage.command));
        // Without one, any child may have used a GPU unseen.
        let open_watcher =
            lineage.and_then(|lineage| OpenWatcher::start(Arc::clone(&device_users), lineage).ok());
        Self { reach, command, lineage, device_users, open_watcher }
    }

    pub fn simulated() -> Self {
        Self {
            reach: Reach::Simulated,
            command: None,
            lineage: None,
            device_users: DeviceUsers::new(None),
            open_watcher: None,
        }
    }

    pub fn privileged(descendants: Descendants, parent: Pid) -> Self {
        Self::watching_opens(Reach::Tree(descendants), parent, None)
    }

    pub fn command_alone(command: Pid) -> Self {
        Self::watching_opens(Reach::Command, Pid::this(), Some(command))
    }

    pub fn with_workers(
        command: Pid,
        invitation: Option<Invitation>,
        adopter: impl FnOnce() -> Adopter,
    ) -> Self {
        let mut family = Self::watching_opens(Reach::Workers(None), Pid::this(), Some(command));
        if let Some((invitation, lineage)) = invitation.zip(family.lineage) {
            let workers =
                Workers::follow(invitation, adopter(), lineage, Arc::clone(&family.device_users));
            family.reach = Reach::Workers(workers.inspect_err(warn_of_no_workers).ok());
        }
        family
    }

    pub fn on_start(&mut self, command: Pid) {
        self.command = Some(command);
    }

    /// Tells the session whose events to keep, and whose counters stand in for events.
    pub fn configure(&self, session: SessionBuilder) -> SessionBuilder {
        let session = session.inspect_queues();
        // The driver's counters go by the host's pids.
        match (&self.reach, self.lineage.filter(|_| has_host_pids())) {
            (Reach::Tree(descendants), _) => session.follow(descendants.clone()),
            (Reach::Command, Some(lineage)) => session.pids(lineage.command.as_slice()),
            (Reach::Workers(workers), Some(lineage)) => {
                let (device_users, is_preloading) =
                    (Arc::clone(&self.device_users), workers.is_some());
                session.sample_counters(move |pid| {
                    let is_followed = device_users.lock().followed.contains(&pid);
                    !is_followed
                        && lineage.includes(pid) == Some(true)
                        && device_users.lock().needs_counters(pid, is_preloading)
                })
            }
            _ => session,
        }
    }

    /// Whether a descendant that matters has outlived the command.
    pub fn has_survivors(&self) -> bool {
        match &self.reach {
            Reach::Tree(descendants) => descendants.tree().has_survivors(),
            Reach::Workers(_) => self.lineage.is_some_and(Lineage::has_survivors),
            Reach::Command | Reach::Simulated => false,
        }
    }

    /// Call it as soon as the command has ended, while it is a zombie.
    pub fn facts_at_exit(&self, exit: Exit) -> Vec<Fact> {
        let mut facts = Vec::new();
        if let Some(pid) = self.command.filter(|_| !matches!(self.reach, Reach::Tree(_))) {
            // The simulator's host does not know the real command.
            let status = process_status(pid).filter(|_| matches!(self.reach, Reach::Simulated));
            facts.extend(status.map(|status| Fact::ProcessName(pid, status.name)));
            facts.push(Fact::ProcessExit(pid));
        }
        facts.push(Fact::CommandExit(exit.status));
        facts
    }

    /// Stops following, and says what could not be seen. `has_events` says whether any event was a
    /// watched process's.
    pub fn finish(mut self, exit: Exit, has_events: bool) -> Vec<Fact> {
        let mut facts = Vec::from_iter(self.has_survivors().then_some(Fact::DescendantsRemain));
        if let Reach::Workers(Some(workers)) = &mut self.reach {
            workers.stop();
        }
        self.open_watcher.into_iter().for_each(OpenWatcher::stop);
        let Outcome {
            escapers,
            may_have_missed,
            was_used_by_command,
            was_used_by_descendants,
            was_used_by_unknown,
        } = self.device_users.lock().outcome();
        let had_children = exit.reaped_an_orphan || self.lineage.is_none_or(Lineage::had_children);
        let mut was_used = has_events || was_used_by_command || was_used_by_unknown;
        match self.reach {
            Reach::Command => facts.extend(had_children.then_some(Fact::ChildrenLeftOut)),
            Reach::Workers(_) => {
                was_used |= was_used_by_descendants;
                facts.extend((had_children && may_have_missed).then_some(Fact::UnseenChildren));
                facts.extend(escapers.into_iter().map(|(pid, name)| Fact::Unfollowed(pid, name)));
            }
            Reach::Tree(descendants) => {
                was_used |= was_used_by_descendants;
                descendants.stop();
                facts.extend(descendants.tree().overflowed.then_some(Fact::UnseenChildren));
            }
            Reach::Simulated => was_used = true,
        }
        facts.extend((!was_used).then_some(Fact::NoGpuUse));
        facts
    }
}

/// Makes the command's orphans children of this process, so that they stay below it.
pub fn adopt_orphans() -> nix::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)
}

pub fn warn_of_no_workers(error: &anyhow::Error) {
    say::warning(format_args!("cannot follow the command's children: {error:#}"));
}
