//! Makes incidents of a log's messages. The driver writes many messages about one thing.

use super::incident::{Incident, IncidentDetail, LONGEST_PAUSE_NS, distance, may_be_equal};
use super::job_errors::JobErrors;
use super::job_joins::merge_copy;
use super::log_facts::LogFacts;
use super::message::{MAX_LOOK_BACK, Message};
use super::unexplained::accounts_for;
use super::{log_failures, log_resets};
use crate::analysis::collections::add;
use crate::event::gpu::PciAddress;
use crate::event::log::boot::Boot;
use crate::event::log::failure::{Failure, GpuPart, Loss};
use crate::event::log::family::Family;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::log::{Fault, Hang, LogContext, LogEntry, Logged, RingRecovery, Unexplained};
use crate::event::units::{BootTime, SECOND_NS};

/// The kernel lets a few reports of a lasting fault through every five seconds.
const SAME_FAULT_NS: u64 = 10 * SECOND_NS;
const MAX_ADDRESSES: usize = 16;

#[derive(Debug, Clone, Default)]
pub(super) struct LogIncidentBuilder {
    /// The incidents that later messages can still add to, the oldest first.
    pub(super) recent: Vec<Incident>,
    pub(super) facts: LogFacts,
    /// The kernel says how many reports it left out just before the next one that it lets through.
    suppressed: Option<(u64, LogEntry)>,
    suppressed_by_iommu: u64,
    /// When a PCIe port last lost its link.
    link_down: Option<(Boot, BootTime)>,
    /// When an allocation of the driver's last woke the OOM killer.
    failed_allocation: Option<(Boot, BootTime)>,
    /// The device that the last side effect named. The failure's own line may name none.
    last_named: Option<(Boot, BootTime, PciAddress)>,
}

impl LogIncidentBuilder {
    pub(super) fn on_message(&mut self, message: &Message<'_>) {
        let Message { entry, time, is_in_window, .. } = *message;
        self.facts.on_entry(entry);
        self.facts.has_untimed_message |=
            !is_in_window && time == BootTime::BOOT && !matches!(entry.logged, Logged::Context(_));
        let begun = match &entry.logged {
            Logged::Context(context) => self.on_context(message, context),
            Logged::ResetBegun(_)
            | Logged::ResetMode(_)
            | Logged::VramLost
            | Logged::Resuming
            | Logged::ResetEnded { .. }
            | Logged::ResetAnnounced { .. } => {
                log_resets::on_message(&mut self.recent, &self.facts, message)
            }
            _ if !is_in_window => None,
            Logged::Fault(fault) => self.on_fault(message, fault),
            Logged::MoreFaults(count) => {
                return add(
                    &mut self.suppressed.get_or_insert_with(|| (0, entry.clone())).0,
                    *count,
                );
            }
            Logged::MoreIommuFaults(count) => return self.suppressed_by_iommu = *count,
            Logged::Hang(hang) => self.on_hang(message, hang),
            Logged::RingTimeout(timeout) => Some(IncidentDetail::RingTimeout(timeout.clone())),
            Logged::RingRecovery(outcome) => return self.on_ring_recovery(message, *outcome),
            Logged::Failure(failure) => self.on_failure(message, failure.clone()),
            Logged::Job(error) => Some(IncidentDetail::Job(JobErrors::new(error, message.pid()))),
            &Logged::Throttle { ref limits, is_thermal } => Some(IncidentDetail::Throttle {
                limits: limits.clone(),
                is_thermal,
                is_power: !is_thermal,
            }),
            Logged::BusyWorker(worker, times) => {
                let highest = self.facts.busy_workers.entry(worker).or_default();
                return *highest = (*highest).max(*times);
            }
            Logged::Oversubscribed(words) => return self.facts.add_shortage(words),
            Logged::Unexplained(kind) => return self.on_unexplained(message, *kind),
            Logged::Overrun => return self.facts.was_overrun = true,
        };
        begun.into_iter().for_each(|detail| self.begin(message, detail));
    }

    fn begin(&mut self, message: &Message<'_>, detail: IncidentDetail) {
        let Message { entry, time, is_in_window, .. } = *message;
        let (pid, name) = entry.process.clone().unzip();
        let mut incident = Incident {
            boot: entry.boot.clone(),
            pid,
            name,
            workload: message.workload.cloned(),
            log_reports: 1,
            family: Family::shown_by(&entry.lines),
            is_in_window,
            ..Incident::new(detail, time, entry.pci)
        };
        match &incident.detail {
            IncidentDetail::Job(_)
                if self
                    .recent
                    .iter_mut()
                    .rev()
                    .take(MAX_LOOK_BACK)
                    .any(|earlier| merge_copy(earlier, &incident, Some(0))) =>
            {
                return;
            }
            IncidentDetail::Fault(fault) => {
                incident.addresses.extend(fault.address);
                incident.suppressed = self.suppressed.take().map_or(0, |(count, _)| count);
            }
            IncidentDetail::Failure(Failure::IommuFault) => {
                incident.suppressed = std::mem::take(&mut self.suppressed_by_iommu)
            }
            IncidentDetail::Failure(Failure::VramExhausted { .. }) => {
                let named = self.last_named.as_ref().filter(|(boot, at, _)| {
                    *boot == entry.boot && distance(*at, time) <= SECOND_NS
                });
                incident.pci = incident.pci.or(named.map(|(.., pci)| *pci));
            }
            _ => {}
        }
        incident.is_effect =
            incident.reset().is_none() && log_resets::is_during_reset(&mut self.recent, message);
        if !incident.stands_aside() || incident.kind() == IncidentKind::CorrectedErrors {
            self.facts.unexplained.on_incident(&entry.boot, time, !incident.stands_aside());
        }
        self.recent.push(incident);
    }

    /// Gives the reports that the kernel left out at the very end to the last fault.
    pub(super) fn finish(&mut self) {
        if let Some((count, entry)) = self.suppressed.take() {
            match self
                .recent
                .iter_mut()
                .rfind(|incident| matches!(incident.detail, IncidentDetail::Fault(_)))
            {
                Some(fault) => add(&mut fault.suppressed, count),
                None => self.facts.unexplained.count(&entry.boot, entry.pci, entry.quote()),
            }
        }
        self.facts.unexplained.finish();
    }

    fn on_unexplained(&mut self, message: &Message<'_>, kind: Unexplained) {
        let Message { entry, time, .. } = *message;
        self.last_named = entry.pci.map(|pci| (entry.boot.clone(), time, pci));
        let explains = |incident: &mut Incident| match incident.stands_aside() {
            true => incident.kind() == IncidentKind::CorrectedErrors && accounts_for(kind, false),
            false => accounts_for(kind, true),
        };
        if !message.near(&mut self.recent, LONGEST_PAUSE_NS).any(explains) {
            self.facts.unexplained.add(kind, entry, time);
        }
    }

    fn on_ring_recovery(&mut self, message: &Message<'_>, outcome: RingRecovery) {
        for incident in message.near(&mut self.recent, LONGEST_PAUSE_NS) {
            if let IncidentDetail::RingTimeout(timeout) = &mut incident.detail {
                return (timeout.recovery, incident.last_time) = (Some(outcome), message.time);
            }
        }
        self.on_unexplained(message, Unexplained::SideEffect);
    }

    // Each of the methods below adds a message to an earlier incident, or returns the one that it begins.

    fn on_context(
        &mut self,
        message: &Message<'_>,
        context: &LogContext,
    ) -> Option<IncidentDetail> {
        match context {
            LogContext::LinkDown => {
                self.link_down = Some((message.entry.boot.clone(), message.time))
            }
            LogContext::AllocationFailed => {
                self.failed_allocation = Some((message.entry.boot.clone(), message.time))
            }
            // The driver lets go of a GPU for many reasons. Only after a lost link is that a failure.
            LogContext::Unbound
                if message.is_in_window && message.follows_closely(&self.link_down) =>
            {
                return self.on_failure(message, Failure::Lost(Loss::Link));
            }
            LogContext::Started | LogContext::DeviceId(_) if message.entry.is_from_driver() => {
                self.facts.unexplained.on_gpu_started(message.entry);
                let earlier = message
                    .near(&mut self.recent, u64::MAX)
                    .filter(|_| message.entry.pci.is_some());
                earlier.for_each(|incident| _ = incident.restarted.get_or_insert(message.time));
            }
            LogContext::ProcessEnded | LogContext::QueueFreed => {
                log_failures::on_gpu_user_ended(&mut self.recent, message)
            }
            _ => {}
        }
        None
    }

    fn on_failure(
        &mut self,
        message: &Message<'_>,
        mut failure: Failure,
    ) -> Option<IncidentDetail> {
        if failure == Failure::Lost(Loss::Bus) && message.follows_closely(&self.link_down) {
            failure = Failure::Lost(Loss::Link);
        }
        if let Failure::OomKill(kill) = &mut failure
            && message.follows_closely(&self.failed_allocation)
        {
            kill.gpu = kill.gpu.max(GpuPart::Shortage);
        }
        if failure == Failure::Resume && log_resets::on_failed_resume(&mut self.recent, message) {
            return None;
        }
        let Some(earlier) = log_failures::add_to_earlier(&mut self.recent, message, &mut failure)
        else {
            return Some(IncidentDetail::Failure(failure));
        };
        if failure == Failure::IommuFault {
            add(&mut earlier.suppressed, std::mem::take(&mut self.suppressed_by_iommu));
        }
        let is_crash = !earlier.stands_aside();
        self.facts.unexplained.on_incident(&message.entry.boot, message.time, is_crash);
        None
    }

    fn on_fault(&mut self, message: &Message<'_>, fault: &Fault) -> Option<IncidentDetail> {
        for incident in message.near(&mut self.recent, SAME_FAULT_NS) {
            match &incident.detail {
                IncidentDetail::Fault(first)
                    if may_be_equal(first.pasid, fault.pasid)
                        && may_be_equal(incident.pid, message.pid()) => {}
                IncidentDetail::Hang(_)
                | IncidentDetail::RingTimeout(_)
                | IncidentDetail::Reset(_) => break,
                _ => continue,
            }
            add(&mut incident.suppressed, self.suppressed.take().map_or(0, |(count, _)| count));
            incident
                .addresses
                .extend(fault.address.filter(|_| incident.addresses.len() < MAX_ADDRESSES));
            message.add_to(incident);
            return None;
        }
        Some(IncidentDetail::Fault(fault.clone()))
    }

    /// Once a scheduler has stopped, every further request fails too, until the reset is over.
    fn on_hang(&mut self, message: &Message<'_>, hang: &Hang) -> Option<IncidentDetail> {
        let is_related = |incident: &&mut Incident| {
            matches!(incident.kind(), IncidentKind::SchedulerHang | IncidentKind::Reset)
        };
        match message.near(&mut self.recent, LONGEST_PAUSE_NS).find(is_related) {
            Some(reset) if reset.reset().is_some() && !reset.has_recovered() => None,
            Some(earlier) if earlier.kind() == IncidentKind::SchedulerHang => {
                if let IncidentDetail::Hang(first @ (Hang::Eviction | Hang::Restore)) =
                    &mut earlier.detail
                {
                    *first = hang.clone();
                }
                message.add_to(earlier);
                None
            }
            _ => Some(IncidentDetail::Hang(hang.clone())),
        }
    }
}
