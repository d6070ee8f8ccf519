//! Which processes a live stream is about.

use crate::event::process::{Identity, TargetProcess};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid, Tid};

/// The processes that belong to a job, told by a caller who follows it. Pids are the host's.
///
/// The answers must include members that have exited, because their events can be read later.
pub trait Family: Send {
    /// The member that has, or last had, this pid.
    fn member(&self, pid: Pid) -> Option<Member>;

    /// The members that were alive at `time`, and have this pid on the host or in their own
    /// namespace, or may.
    fn numbered(&self, number: Pid, time: BootTime) -> Vec<Member>;

    /// The member that this thread belongs or belonged to.
    fn process_of(&self, thread: Tid) -> Option<Pid>;
}

/// One process of a [`Family`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Who it is. Leave `started` unset if it was gone before it could be looked up.
    pub identity: Identity,
    /// Its name.
    pub name: Option<Text>,
    /// When it exited, if it has.
    pub exited: Option<BootTime>,
}

impl Member {
    /// A member that is running, and has no name yet.
    pub fn new(identity: Identity) -> Self {
        Self { identity, name: None, exited: None }
    }
}

pub(crate) enum WatchScope {
    /// These pids on the host, or with none every process.
    Pids(Vec<Pid>),
    Family(Box<dyn Family>),
    One(TargetProcess),
}

impl WatchScope {
    pub(super) fn member(&self, pid: Pid) -> Option<Member> {
        if let Self::Family(family) = self { family.member(pid) } else { None }
    }

    pub(super) fn includes(&self, host_pid: Pid) -> bool {
        match self {
            Self::Pids(pids) => pids.is_empty() || pids.contains(&host_pid),
            Self::Family(family) => family.member(host_pid).is_some(),
            Self::One(target) => target.host_pid == Some(host_pid),
        }
    }
}
