//! Decides when the message of a failure only repeats or refines an earlier one.

use super::incident::{Incident, IncidentDetail, LONGEST_PAUSE_NS, LONGEST_RESET_NS, may_be_equal};
use super::message::Message;
use crate::event::log::failure::{Failure, GpuPart};
use crate::event::log::incident_kind::IncidentKind;

/// The incident that the message has been added to. Without one, `failure` is ready to begin its own.
pub(super) fn add_to_earlier<'a>(
    recent: &'a mut [Incident],
    message: &Message<'_>,
    failure: &mut Failure,
) -> Option<&'a mut Incident> {
    if let Failure::OomKill(kill) = failure {
        let part_shown_by = |incident: &mut Incident| match incident.kind() {
            IncidentKind::OomKill => GpuPart::Unknown,
            _ if incident.pid.is_some() && incident.pid == message.pid() => GpuPart::Victim,
            IncidentKind::MemoryLimit | IncidentKind::VramExhausted
                if message.is_near(incident, LONGEST_RESET_NS) =>
            {
                GpuPart::Shortage
            }
            _ => GpuPart::Unknown,
        };
        kill.gpu = message.near(recent, u64::MAX).map(part_shown_by).fold(kill.gpu, Ord::max);
        return None;
    }
    let within_ns = match failure {
        // These last until the GPU is started again, and the driver tells of them at every attempt.
        Failure::Lost(_) | Failure::Wear(_) | Failure::PcieCorrected => u64::MAX,
        Failure::SmuHang | Failure::HungTask { .. } => LONGEST_RESET_NS,
        _ => LONGEST_PAUSE_NS,
    };
    let is_a_count = failure.kind() == IncidentKind::CorrectedErrors;
    let unbroken = message.near(recent, within_ns).take_while(|incident| {
        is_a_count || !(incident.has_recovered() || incident.restarted.is_some())
    });
    for incident in unbroken {
        let is_same_task =
            *failure != Failure::QueueReset || may_be_equal(incident.pid, message.pid());
        if let (true, IncidentDetail::Failure(own)) = (is_same_task, &mut incident.detail)
            && merge(own, failure)
        {
            message.add_to(incident);
            return Some(incident);
        }
    }
    None
}

/// Keeps in `own` whichever says more. Returns false if the two are different failures.
fn merge(own: &mut Failure, new: &Failure) -> bool {
    match (own, new) {
        (Failure::Start(own), Failure::Start(new)) => *own = new.or(*own),
        (Failure::Lost(own), Failure::Lost(new)) => *own = (*own).max(*new),
        (Failure::Pcie { is_fatal: own }, Failure::Pcie { is_fatal: new }) => *own |= new,
        (
            Failure::VramExhausted { is_for_display: own },
            Failure::VramExhausted { is_for_display: new },
        ) => *own |= new,
        (Failure::Wear(own), Failure::Wear(new)) => own.add(new),
        (own @ Failure::Poison, Failure::Uncorrectable(_)) => *own = new.clone(),
        (Failure::Uncorrectable(_), Failure::Poison) => {}
        (own, new) => return std::mem::discriminant(own) == std::mem::discriminant(new),
    }
    true
}

/// The driver cleans up after a killed process a moment later, which shows that it had used a GPU.
pub(super) fn on_gpu_user_ended(recent: &mut [Incident], message: &Message<'_>) {
    for incident in message.near(recent, LONGEST_PAUSE_NS) {
        if let IncidentDetail::Failure(Failure::OomKill(kill)) = &mut incident.detail
            && may_be_equal(incident.pid, message.pid())
        {
            kill.gpu = GpuPart::Victim;
        }
    }
}
