//! Turns the log's messages into steps. The driver writes many messages about one thing.

use std::collections::{BTreeMap, VecDeque};

use super::{LONGEST_PAUSE_NS, Reset, SAME_MOMENT_NS, Step, Trouble, distance, may_be_equal};
use crate::event::log::{Hang, LogEntry, Logged};
use crate::event::text::Text;
use crate::event::units::{BootTime, SECOND_NS};

const MAX_RECENT: usize = 64;
const MAX_SAYINGS: usize = 16;
/// The kernel lets a few reports of a lasting fault through every five seconds.
const SAME_FAULT_NS: u64 = 10 * SECOND_NS;
const LONGEST_RESET_NS: u64 = 600 * SECOND_NS;

/// What a log says beside its steps.
#[derive(Debug, Clone, Default)]
pub(crate) struct Background {
    pub(crate) kernel: Option<Text>,
    pub(crate) device_ids: Vec<u16>,
    /// The highest count of each worker.
    pub(crate) busy_workers: BTreeMap<&'static str, u64>,
    /// How often each shortage of queues was told of.
    pub(crate) shortages: BTreeMap<String, u64>,
    pub(crate) was_overrun: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Book {
    recent: VecDeque<Step>,
    /// The kernel tells what it left out just before the next report that it lets through.
    suppressed: u64,
    background: Background,
}

impl Book {
    /// `sink` gets older steps that nothing more will be added to.
    pub(crate) fn push(&mut self, time: BootTime, entry: &LogEntry, sink: impl FnMut(Step)) {
        let mut new = Step {
            trouble: Trouble::Reset(Reset::default()),
            time,
            last_time: time,
            pci: entry.pci,
            pid: entry.process().map(|(pid, _)| pid),
            name: entry.process().map(|(_, name)| name.clone()),
            incident: None,
            log_reports: 1,
        };
        if let Some(trouble) = self.take(&new, &entry.logged) {
            new.trouble = trouble;
            self.recent.push_back(new);
            self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT)).for_each(sink);
        }
    }

    pub(crate) fn finish(mut self, sink: impl FnMut(Step)) -> Background {
        let is_fault = |step: &&mut Step| matches!(step.trouble, Trouble::Fault { .. });
        if let Some(Step { trouble: Trouble::Fault { suppressed, .. }, .. }) =
            self.recent.iter_mut().rev().find(is_fault)
        {
            *suppressed = suppressed.saturating_add(self.suppressed);
        }
        self.recent.into_iter().for_each(sink);
        self.background
    }

    /// The steps that a message can belong to, the latest first. Linux 6.1 often names no device.
    fn near(&mut self, new: &Step, within_ns: u64) -> impl Iterator<Item = &mut Step> {
        let (time, pci) = (new.time, new.pci);
        self.recent.iter_mut().rev().filter(move |step| {
            distance(step.last_time, time) <= within_ns && may_be_equal(step.pci, pci)
        })
    }

    /// The device's latest reset, if it may still be going on.
    fn open_reset(&mut self, new: &Step, within_ns: u64) -> Option<(&mut Reset, &mut BootTime)> {
        self.near(new, within_ns).find_map(|step| match &mut step.trouble {
            Trouble::Reset(reset) => Some((reset, &mut step.last_time)),
            _ => None,
        })
    }

    /// Adds a message to an earlier step, or else returns the trouble that it begins.
    fn take(&mut self, new: &Step, logged: &Logged) -> Option<Trouble> {
        match logged {
            Logged::Fault(fault) => {
                let left_out = std::mem::take(&mut self.suppressed);
                for step in self.near(new, SAME_FAULT_NS) {
                    let Trouble::Fault { first, suppressed } = &mut step.trouble else { break };
                    if may_be_equal(first.pasid, fault.pasid) && may_be_equal(step.pid, new.pid) {
                        *suppressed = suppressed.saturating_add(left_out);
                        (step.last_time, step.log_reports) = (new.time, step.log_reports + 1);
                        if step.pid.is_none() {
                            (step.pid, step.name) = (new.pid, new.name.clone());
                        }
                        return None;
                    }
                }
                return Some(Trouble::Fault { first: fault.clone(), suppressed: left_out });
            }
            Logged::MoreFaults(count) => self.suppressed = self.suppressed.saturating_add(*count),
            Logged::Hang(hang) => return self.take_hang(new, hang),
            Logged::RingTimeout(ring, recovery) => {
                return Some(Trouble::RingTimeout(ring.clone(), *recovery));
            }
            Logged::RingRecovery(outcome) => {
                let timeout =
                    self.near(new, LONGEST_PAUSE_NS).find_map(|step| match &mut step.trouble {
                        Trouble::RingTimeout(_, recovery) => Some((recovery, &mut step.last_time)),
                        _ => None,
                    })?;
                (*timeout.0, *timeout.1) = (Some(*outcome), new.time);
            }
            Logged::ResetBegun(cause) => {
                // A reset names the device of the trouble that led to it.
                self.near(new, LONGEST_PAUSE_NS).for_each(|step| step.pci = step.pci.or(new.pci));
                // Each part of the driver that notices a hang asks for a reset.
                let earlier = self.open_reset(new, SAME_MOMENT_NS);
                let is_repeat = earlier.is_some_and(|(reset, _)| reset.has_succeeded.is_none());
                return (!is_repeat)
                    .then(|| Trouble::Reset(Reset { cause: *cause, ..Reset::default() }));
            }
            // A GPU that is put to sleep logs a mode too, which is no trouble.
            Logged::ResetMode(mode) => {
                let (reset, _) = self.open_reset(new, LONGEST_RESET_NS)?;
                reset.mode = reset.mode.or(Some(*mode).filter(|_| reset.has_succeeded.is_none()));
            }
            Logged::VramLost => self.open_reset(new, LONGEST_RESET_NS)?.0.erased_vram = true,
            &Logged::ResetEnded { has_succeeded } => {
                let is_its_end = |(reset, last_time): &(&mut Reset, &mut BootTime)| {
                    reset.has_succeeded.is_none()
                        || distance(**last_time, new.time) <= LONGEST_PAUSE_NS
                };
                let has_succeeded = Some(has_succeeded);
                match self.open_reset(new, LONGEST_RESET_NS).filter(is_its_end) {
                    Some((reset, last_time)) => {
                        (reset.has_succeeded, *last_time) = (has_succeeded, new.time)
                    }
                    None => {
                        return Some(Trouble::Reset(Reset { has_succeeded, ..Reset::default() }));
                    }
                }
            }
            Logged::HardwareError(words) => {
                let is_error = |step: &&mut Step| matches!(step.trouble, Trouble::HardwareError(_));
                match self.near(new, LONGEST_PAUSE_NS).find(is_error) {
                    Some(step) => step.log_reports += 1,
                    None => return Some(Trouble::HardwareError(words.clone())),
                }
            }
            &Logged::Throttle { ref limits, is_thermal } => {
                return Some(Trouble::Throttle {
                    limits: limits.clone(),
                    is_thermal,
                    is_power: !is_thermal,
                });
            }
            other => self.background.take(other),
        }
        None
    }

    /// Once a scheduler has stopped, every further request fails too, until the reset is over.
    fn take_hang(&mut self, new: &Step, hang: &Hang) -> Option<Trouble> {
        let is_part =
            |step: &&mut Step| matches!(step.trouble, Trouble::Hang(_) | Trouble::Reset(_));
        match self.near(new, LONGEST_PAUSE_NS).find(is_part) {
            Some(Step { trouble: Trouble::Reset(reset), .. })
                if reset.has_succeeded != Some(true) => {}
            Some(Step { trouble: Trouble::Hang(first), last_time, log_reports, .. }) => {
                if matches!(first, Hang::Eviction | Hang::Restore) {
                    *first = hang.clone();
                }
                (*last_time, *log_reports) = (new.time, *log_reports + 1);
            }
            _ => return Some(Trouble::Hang(hang.clone())),
        }
        None
    }
}

impl Background {
    fn take(&mut self, logged: &Logged) {
        match logged {
            Logged::BusyWorker(worker, times) => {
                let highest = self.busy_workers.entry(worker).or_default();
                *highest = (*highest).max(*times);
            }
            Logged::Oversubscribed(words)
                if self.shortages.len() < MAX_SAYINGS || self.shortages.contains_key(words) =>
            {
                *self.shortages.entry(words.clone()).or_default() += 1;
            }
            Logged::KernelRelease(release) => self.kernel = Some(release.clone()),
            Logged::DeviceId(id)
                if self.device_ids.len() < MAX_SAYINGS && !self.device_ids.contains(id) =>
            {
                self.device_ids.push(*id);
            }
            Logged::Overrun => self.was_overrun = true,
            _ => {}
        }
    }
}
