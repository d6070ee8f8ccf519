//! Who has opened the device: followed workers, descendants that escaped, and strangers.
//!
//! Every GPU process has to open `/dev/kfd`, and inotify counts that without privilege. An open
//! that nobody accounts for may be that of a worker whose events were not seen.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kfd_events::internal::process_status;
use kfd_events::{Pid, Text};
use parking_lot::Mutex;

/// A process that has opened the device connects within this long, unless others are queueing.
const CONNECTING: Duration = Duration::from_millis(250);
const LONGEST_CONNECTING: Duration = Duration::from_secs(3);
const MAX_SUSPECTS: usize = 4096;

pub type SharedDeviceUsers = Arc<Mutex<DeviceUsers>>;

/// A descendant that has been seen with the device, and is not followed.
#[derive(Debug)]
struct Suspect {
    name: Text,
    since: Instant,
    /// If not, it only holds a descriptor, which it may have inherited and cannot use.
    is_sure: bool,
}

/// Pids are those of `/proc`.
#[derive(Debug, Default)]
pub struct DeviceUsers {
    /// The running processes whose events are seen.
    pub followed: HashSet<Pid>,
    command: Option<Pid>,
    has_command_connected: bool,
    command_holds_device: bool,
    has_workers: bool,
    connections: u64,
    last_connection: Option<Instant>,
    suspects: BTreeMap<Pid, Suspect>,
    has_failure: bool,
    pub(super) opens: u64,
    pub(super) closes: u64,
    /// Whether the two counts above are whole.
    pub(super) is_counting: bool,
    /// Processes outside the job that opened this same device node, and that had it open before.
    pub(super) new_strangers: u64,
    pub(super) departed_strangers: u64,
}

/// Who used the device, once the command has ended.
#[derive(Debug)]
pub struct Outcome {
    /// Descendants that used the device and were not followed.
    pub escapers: Vec<(Pid, Text)>,
    /// Whether there may be some, beyond any that could be named.
    pub may_have_missed: bool,
    pub was_used_by_command: bool,
    pub was_used_by_descendants: bool,
    /// Whether the device was opened by a process that nobody could identify.
    pub was_used_by_unknown: bool,
}

impl DeviceUsers {
    pub fn new(command: Option<Pid>) -> SharedDeviceUsers {
        Arc::new(Mutex::new(Self { command, ..Self::default() }))
    }

    pub fn on_connection(&mut self, pid: Pid) {
        (self.connections, self.last_connection) = (self.connections + 1, Some(Instant::now()));
        self.has_command_connected |= Some(pid) == self.command;
    }

    pub fn on_followed(&mut self, pid: Pid) {
        self.has_workers = true;
        self.followed.insert(pid);
        self.suspects.remove(&pid);
    }

    pub fn on_failure(&mut self, pid: Pid) {
        self.has_failure = true;
        self.suspect(pid, true);
    }

    pub(super) fn on_holder(&mut self, pid: Pid, is_sure: bool) {
        if Some(pid) == self.command {
            self.command_holds_device = true;
        } else if !self.followed.contains(&pid) {
            self.suspect(pid, is_sure);
        }
    }

    fn suspect(&mut self, pid: Pid, is_sure: bool) {
        // A worker can be followed and gone between a look at it and this call.
        let Some(status) = process_status(pid).filter(|status| status.running) else { return };
        if self.suspects.len() < MAX_SUSPECTS {
            let new = Suspect { name: status.name.clone(), since: Instant::now(), is_sure };
            let suspect = self.suspects.entry(pid).or_insert(new);
            (suspect.name, suspect.is_sure) = (status.name, suspect.is_sure || is_sure);
        }
    }

    /// Whether to read the counters of a descendant that the driver lists.
    pub fn needs_counters(&mut self, pid: Pid, is_preloading: bool) -> bool {
        self.on_holder(pid, true);
        let is_quiet = self.last_connection.is_none_or(|last| last.elapsed() >= CONNECTING);
        let patience = if is_quiet { CONNECTING } else { LONGEST_CONNECTING };
        self.suspects
            .get(&pid)
            .is_some_and(|suspect| !is_preloading || suspect.since.elapsed() >= patience)
    }

    /// How many opens, or closes, no followed process and no stranger accounts for.
    pub(super) fn unexplained(&self) -> u64 {
        let by_command = u64::from(self.command_holds_device && !self.has_command_connected);
        let explained = self.connections + by_command + self.new_strangers;
        // inotify can merge two opens that come at once, but has not been seen to merge closes.
        let closes = self.closes.saturating_sub(self.departed_strangers);
        self.opens.max(closes).saturating_sub(explained)
    }

    pub fn outcome(&self) -> Outcome {
        let has_unexplained = !self.is_counting || self.unexplained() > 0;
        let escapers =
            self.suspects.iter().filter(|(_, suspect)| suspect.is_sure || has_unexplained);
        let escapers: Vec<_> =
            escapers.map(|(&pid, suspect)| (pid, suspect.name.clone())).collect();
        Outcome {
            may_have_missed: has_unexplained || self.has_failure,
            was_used_by_command: self.has_command_connected || self.command_holds_device,
            was_used_by_descendants: self.has_workers || self.has_failure || !escapers.is_empty(),
            was_used_by_unknown: !self.is_counting || self.unexplained() > escapers.len() as u64,
            escapers,
        }
    }
}
