//! Follows a reset through its messages. Only one GPU of a hive says that it begins, and all of them
//! tell of its later steps.

use super::incident::{
    Incident, IncidentDetail, LONGEST_PAUSE_NS, LONGEST_RESET_NS, Reset, SAME_MOMENT_NS, distance,
};
use super::log_facts::LogFacts;
use super::message::Message;
use crate::event::log::{Logged, ResetCause};
use crate::event::units::SECOND_NS;

/// A reset that has been silent for longer is stuck, and what comes then is not part of it.
const LONGEST_STEP_NS: u64 = 60 * SECOND_NS;

/// Adds the message to its reset, or returns the one that it begins.
pub(super) fn on_message(
    recent: &mut [Incident],
    facts: &LogFacts,
    message: &Message<'_>,
) -> Option<IncidentDetail> {
    let logged = &message.entry.logged;
    let Some(incident) = find(recent, facts, message) else {
        let (cause, has_succeeded) = match *logged {
            Logged::ResetBegun(cause) => (cause, None),
            Logged::Resuming => (None, None),
            Logged::ResetEnded { has_succeeded }
            | Logged::ResetAnnounced { has_succeeded: has_succeeded @ false } => {
                (None, Some(has_succeeded))
            }
            // A GPU that is put to sleep logs a mode and loses its VRAM too.
            _ => return None,
        };
        return Some(IncidentDetail::Reset(Reset { cause, has_succeeded, ..Reset::default() }));
    };

    incident.pci = incident.pci.or(message.entry.pci);
    message.entry.pci.into_iter().for_each(|pci| incident.add_to_hive(pci));
    if matches!(logged, Logged::Resuming | Logged::ResetEnded { .. }) {
        incident.last_time = message.time;
    }
    incident.is_in_window |= message.is_in_window;
    let reset = incident.reset_mut()?;
    match *logged {
        Logged::ResetMode(mode) => _ = reset.mode.get_or_insert(mode),
        Logged::VramLost => reset.erased_vram = true,
        // A hive has recovered only if all of its GPUs have.
        Logged::ResetEnded { .. }
            if reset.has_succeeded == Some(false) && !reset.hive.is_empty() => {}
        Logged::ResetEnded { has_succeeded } => reset.has_succeeded = Some(has_succeeded),
        Logged::ResetAnnounced { has_succeeded } => {
            _ = reset.has_succeeded.get_or_insert(has_succeeded)
        }
        _ => {}
    }
    None
}

/// It looks further back than for other messages, because a storm of faults can fill a reset.
fn find<'a>(
    recent: &'a mut [Incident],
    facts: &LogFacts,
    message: &Message<'_>,
) -> Option<&'a mut Incident> {
    let mut of_hive = None;
    for incident in message.in_boot(recent).filter(|incident| incident.reset().is_some()) {
        if message.is_near(incident, u64::MAX) {
            return if goes_on(incident, message) { Some(incident) } else { of_hive };
        }
        if of_hive.is_none()
            && goes_on(incident, message)
            && is_of_its_hive(incident, facts, message)
        {
            of_hive = Some(incident);
        }
    }
    of_hive
}

/// Whether the message can be a step of this reset, going by the time and by how far that has come.
fn goes_on(incident: &Incident, message: &Message<'_>) -> bool {
    let (pause, is_open) = (distance(incident.last_time, message.time), incident.is_open_reset());
    match message.entry.logged {
        // Each part of the driver that notices a hang asks for a reset.
        Logged::ResetBegun(_) => is_open && pause <= SAME_MOMENT_NS,
        Logged::ResetMode(_) => is_open && pause <= LONGEST_RESET_NS,
        Logged::Resuming if incident.has_recovered() => false,
        _ => pause <= if is_open { LONGEST_RESET_NS } else { LONGEST_PAUSE_NS },
    }
}

fn is_of_its_hive(incident: &Incident, facts: &LogFacts, message: &Message<'_>) -> bool {
    let Some((first, pci)) = incident.pci.zip(message.entry.pci) else { return false };
    facts.share_a_hive(&incident.boot, first, pci).unwrap_or_else(|| {
        let is_soon = distance(incident.last_time, message.time)
            <= if incident.is_open_reset() { LONGEST_STEP_NS } else { SAME_MOMENT_NS };
        let is_for_error = |cause| cause == Some(ResetCause::HardwareError);
        is_soon
            && match message.entry.logged {
                Logged::ResetBegun(cause) => {
                    is_for_error(cause)
                        && incident.reset().is_some_and(|reset| is_for_error(reset.cause))
                }
                Logged::ResetMode(mode) => mode == "mode 1",
                Logged::Resuming | Logged::ResetEnded { .. } => true,
                _ => false,
            }
    })
}

/// Returns whether the resume was that of a reset.
pub(super) fn on_failed_resume(recent: &mut [Incident], message: &Message<'_>) -> bool {
    let unfinished =
        message.near(recent, LONGEST_STEP_NS).filter(|incident| !incident.has_recovered());
    unfinished
        .filter_map(Incident::reset_mut)
        .next()
        .map(|reset| reset.resume_failed = true)
        .is_some()
}

pub(super) fn is_during_reset(recent: &mut [Incident], message: &Message<'_>) -> bool {
    let latest = message.near(recent, LONGEST_STEP_NS).find(|incident| incident.reset().is_some());
    message.entry.pci.is_some() && latest.is_some_and(|reset| reset.is_open_reset())
}
