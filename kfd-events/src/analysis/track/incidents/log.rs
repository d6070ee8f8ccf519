//! Makes incidents of the kernel log's messages. The driver writes many messages about one thing.

use std::collections::BTreeMap;

use super::incident::{
    Incident, IncidentDetail, IncidentKind, LONGEST_PAUSE_NS, LONGEST_RESET_NS, Reset,
    SAME_MOMENT_NS, distance, may_be_equal,
};
use crate::analysis::collections::add;
use crate::event::log::{Fault, Hang, LogEntry, Logged, ResetCause, RingRecovery};
use crate::event::text::Text;
use crate::event::units::{BootTime, SECOND_NS};

/// A message is matched with this many incidents before it, apart from resets.
const MAX_LOOK_BACK: usize = 64;
const MAX_FACTS: usize = 16;
/// The kernel lets a few reports of a lasting fault through every five seconds.
const SAME_FAULT_NS: u64 = 10 * SECOND_NS;

/// What a log says beside its incidents.
#[derive(Debug, Clone, Default)]
pub(crate) struct LogFacts {
    pub(crate) kernel: Option<Text>,
    pub(crate) device_ids: Vec<u16>,
    /// The highest count of each worker.
    pub(crate) busy_workers: BTreeMap<&'static str, u64>,
    /// How often the log told of each shortage of queues.
    pub(crate) shortages: BTreeMap<String, u64>,
    pub(crate) was_overrun: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) struct LogIncidentBuilder {
    /// The incidents that later messages can still add to, the oldest first.
    pub(super) recent: Vec<Incident>,
    pub(super) facts: LogFacts,
    /// The kernel says how many reports it left out just before the next one that it lets through.
    suppressed: u64,
}

/// One message, with its time and whether that lies in the window.
pub(super) struct Message<'a> {
    pub(super) entry: &'a LogEntry,
    pub(super) time: BootTime,
    pub(super) is_in_window: bool,
}

impl LogIncidentBuilder {
    pub(super) fn on_message(&mut self, message: &Message<'_>) {
        let facts = &mut self.facts;
        let begun = match &message.entry.logged {
            // What a host says as it boots still holds inside a later window.
            Logged::KernelRelease(release) => return facts.kernel = Some(release.clone()),
            Logged::DeviceId(id) => {
                if facts.device_ids.len() < MAX_FACTS && !facts.device_ids.contains(id) {
                    facts.device_ids.push(*id);
                }
                None
            }
            Logged::ResetBegun(cause) => self.on_reset_begun(message, *cause),
            Logged::ResetEnded { has_succeeded } => self.on_reset_ended(message, *has_succeeded),
            // A GPU that is put to sleep logs a mode too, so this begins no incident.
            Logged::ResetMode(mode) => {
                if let Some(reset) = self.latest_reset(message, LONGEST_RESET_NS)
                    && reset.has_succeeded.is_none()
                {
                    reset.mode.get_or_insert(mode);
                }
                None
            }
            Logged::VramLost => {
                if let Some(reset) = self.latest_reset(message, LONGEST_RESET_NS) {
                    reset.erased_vram = true;
                }
                None
            }
            _ if !message.is_in_window => None,
            Logged::Fault(fault) => self.on_fault(message, fault),
            Logged::MoreFaults(count) => return add(&mut self.suppressed, *count),
            Logged::Hang(hang) => self.on_hang(message, hang),
            Logged::RingTimeout(ring, recovery) => {
                Some(IncidentDetail::RingTimeout(ring.clone(), *recovery))
            }
            Logged::RingRecovery(outcome) => return self.on_ring_recovery(message, *outcome),
            Logged::HardwareError(words) => self.on_hardware_error(message, words),
            &Logged::Throttle { ref limits, is_thermal } => Some(IncidentDetail::Throttle {
                limits: limits.clone(),
                is_thermal,
                is_power: !is_thermal,
            }),
            Logged::BusyWorker(worker, times) => {
                let highest = facts.busy_workers.entry(worker).or_default();
                return *highest = (*highest).max(*times);
            }
            Logged::Oversubscribed(words) => {
                if facts.shortages.len() < MAX_FACTS || facts.shortages.contains_key(words) {
                    *facts.shortages.entry(words.clone()).or_default() += 1;
                }
                None
            }
            Logged::Overrun => return facts.was_overrun = true,
        };
        if let Some(detail) = begun {
            let (pid, name) = message.entry.process.clone().unzip();
            let incident = Incident::new(detail, message.time, message.entry.pci);
            self.recent.push(Incident {
                pid,
                name,
                log_reports: 1,
                is_in_window: message.is_in_window,
                ..incident
            });
        }
    }

    /// Gives the reports that the kernel left out at the very end to the last fault.
    pub(super) fn finish(&mut self) {
        for incident in self.recent.iter_mut().rev() {
            if let IncidentDetail::Fault { suppressed, .. } = &mut incident.detail {
                return add(suppressed, std::mem::take(&mut self.suppressed));
            }
        }
    }

    /// The incidents that a message can belong to, the latest first.
    fn near(
        &mut self,
        message: &Message<'_>,
        within_ns: u64,
    ) -> impl Iterator<Item = &mut Incident> {
        let recent = self.recent.iter_mut().rev().take(MAX_LOOK_BACK);
        recent.filter(move |incident| is_near(incident, message, within_ns))
    }

    /// It looks further back than [`near`](Self::near), because a storm of faults can fill a reset.
    fn latest_reset_incident(
        &mut self,
        message: &Message<'_>,
        within_ns: u64,
    ) -> Option<&mut Incident> {
        let mut recent = self.recent.iter_mut().rev();
        recent.find(|incident| {
            incident.kind() == IncidentKind::Reset && is_near(incident, message, within_ns)
        })
    }

    fn latest_reset(&mut self, message: &Message<'_>, within_ns: u64) -> Option<&mut Reset> {
        match &mut self.latest_reset_incident(message, within_ns)?.detail {
            IncidentDetail::Reset(reset) => Some(reset),
            _ => None,
        }
    }

    // Each of the methods below adds a message to an earlier incident, or returns the one that it begins.

    fn on_fault(&mut self, message: &Message<'_>, fault: &Fault) -> Option<IncidentDetail> {
        let left_out = std::mem::take(&mut self.suppressed);
        let pid = message.entry.process().map(|(pid, _)| pid);
        for incident in self.near(message, SAME_FAULT_NS) {
            let IncidentDetail::Fault { first, suppressed } = &mut incident.detail else { break };
            if may_be_equal(first.pasid, fault.pasid) && may_be_equal(incident.pid, pid) {
                add(suppressed, left_out);
                (incident.last_time, incident.log_reports) =
                    (message.time, incident.log_reports + 1);
                if incident.pid.is_none() {
                    (incident.pid, incident.name) = message.entry.process.clone().unzip();
                }
                return None;
            }
        }
        Some(IncidentDetail::Fault { first: fault.clone(), suppressed: left_out })
    }

    /// Once a scheduler has stopped, every further request fails too, until the reset is over.
    fn on_hang(&mut self, message: &Message<'_>, hang: &Hang) -> Option<IncidentDetail> {
        let earlier = self.near(message, LONGEST_PAUSE_NS).find(|incident| {
            matches!(incident.kind(), IncidentKind::SchedulerHang | IncidentKind::Reset)
        });
        match earlier {
            Some(Incident { detail: IncidentDetail::Reset(reset), .. })
                if reset.has_succeeded != Some(true) =>
            {
                None
            }
            Some(Incident {
                detail: IncidentDetail::Hang(first), last_time, log_reports, ..
            }) => {
                if matches!(first, Hang::Eviction | Hang::Restore) {
                    *first = hang.clone();
                }
                (*last_time, *log_reports) = (message.time, *log_reports + 1);
                None
            }
            _ => Some(IncidentDetail::Hang(hang.clone())),
        }
    }

    fn on_ring_recovery(&mut self, message: &Message<'_>, outcome: RingRecovery) {
        for incident in self.near(message, LONGEST_PAUSE_NS) {
            if let IncidentDetail::RingTimeout(_, recovery) = &mut incident.detail {
                (*recovery, incident.last_time) = (Some(outcome), message.time);
                break;
            }
        }
    }

    fn on_reset_begun(
        &mut self,
        message: &Message<'_>,
        cause: Option<ResetCause>,
    ) -> Option<IncidentDetail> {
        // A reset names the device of the incidents that led to it.
        for incident in self.near(message, LONGEST_PAUSE_NS) {
            incident.pci = incident.pci.or(message.entry.pci);
        }
        // Each part of the driver that notices a hang asks for a reset.
        match self.latest_reset_incident(message, SAME_MOMENT_NS) {
            Some(earlier) if earlier.is_open_reset() => {
                earlier.is_in_window |= message.is_in_window;
                None
            }
            _ => Some(IncidentDetail::Reset(Reset { cause, ..Reset::default() })),
        }
    }

    fn on_reset_ended(
        &mut self,
        message: &Message<'_>,
        has_succeeded: bool,
    ) -> Option<IncidentDetail> {
        let has_succeeded = Some(has_succeeded);
        if let Some(incident) = self.latest_reset_incident(message, LONGEST_RESET_NS)
            && (incident.is_open_reset()
                || distance(incident.last_time, message.time) <= LONGEST_PAUSE_NS)
            && let IncidentDetail::Reset(reset) = &mut incident.detail
        {
            (reset.has_succeeded, incident.last_time) = (has_succeeded, message.time);
            incident.is_in_window |= message.is_in_window;
            return None;
        }
        Some(IncidentDetail::Reset(Reset { has_succeeded, ..Reset::default() }))
    }

    fn on_hardware_error(&mut self, message: &Message<'_>, words: &str) -> Option<IncidentDetail> {
        match self
            .near(message, LONGEST_PAUSE_NS)
            .find(|incident| incident.kind() == IncidentKind::HardwareError)
        {
            Some(earlier) => {
                earlier.log_reports += 1;
                None
            }
            None => Some(IncidentDetail::HardwareError(words.into())),
        }
    }
}

/// Linux 6.1 often names no device, so a message without one can be about any.
fn is_near(incident: &Incident, message: &Message<'_>, within_ns: u64) -> bool {
    distance(incident.last_time, message.time) <= within_ns
        && may_be_equal(incident.pci, message.entry.pci)
}
