//! Makes incidents of events. A fault or reset counts once, however many dies or partitions report it.

use super::incident::{Incident, IncidentDetail, LONGEST_RESET_NS, REPEAT_NS, Reset};
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::gpu::PciAddress;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::log::{Fault, ResetCause};
use crate::event::text::Text;
use crate::event::units::BootTime;

/// A repeat of a fault is looked for among this many incidents before it.
const MAX_LOOK_BACK: usize = 256;
const MAX_PARTITIONS: usize = 256;

/// The incident that one event tells of, if it tells of any.
pub(super) fn from_event(
    event: &Event,
    time: BootTime,
    pci: Option<PciAddress>,
) -> Option<Incident> {
    let (detail, reset_number) = match &event.detail {
        Detail::VmFault { .. } => (IncidentDetail::Fault(Fault::default()), None),
        Detail::ThermalThrottle { reasons, .. } => {
            let limits = Text::new(reasons.names().collect::<Vec<_>>().join(", "));
            (
                IncidentDetail::Throttle {
                    limits,
                    is_thermal: reasons.is_thermal(),
                    is_power: reasons.is_power(),
                },
                None,
            )
        }
        Detail::GpuPreReset { sequence, cause } => {
            let cause = cause.as_ref().and_then(ResetCause::from_event);
            (IncidentDetail::Reset(Reset { cause, ..Reset::default() }), Some(*sequence))
        }
        Detail::GpuPostReset { sequence, .. } => (
            IncidentDetail::Reset(Reset { has_succeeded: Some(true), ..Reset::default() }),
            Some(*sequence),
        ),
        _ => return None,
    };
    Some(Incident {
        gpu: event.gpu,
        pid: event.pid,
        name: event.task().map(|(_, task)| task.clone()),
        event: Some(event.detail.clone()),
        event_reports: 1,
        reset_numbers: Vec::from_iter(reset_number.map(|number| (event.gpu, number))),
        ..Incident::new(detail, time, pci)
    })
}

/// Adds `new` to the recent incident that it repeats. Returns whether there was one.
pub(super) fn merge_repeat(recent: &mut [Incident], new: &Incident) -> bool {
    let look_back = match new.kind() {
        IncidentKind::Throttle => 0,
        // A storm of faults must not hide a reset from its own end.
        IncidentKind::Reset => recent.len(),
        _ => MAX_LOOK_BACK,
    };
    let candidates = recent.iter_mut().rev().take(look_back).filter(|old| old.kind() == new.kind());
    let Some(old) = candidates.take(MAX_LOOK_BACK).find(|old| is_repeat(old, new)) else {
        return false;
    };

    let is_end = is_end_of_reset(new);
    if new.is_in_window && (!is_end || is_end_of_reset(old)) {
        old.event_reports += 1;
    }
    if is_end && let IncidentDetail::Reset(reset) = &mut old.detail {
        (reset.has_succeeded, old.last_time) = (Some(true), old.last_time.max(new.time));
    }
    old.pid = old.pid.or(new.pid);
    old.is_in_window |= new.is_in_window;
    if old.reset_numbers.len() < MAX_PARTITIONS {
        old.reset_numbers.extend(&new.reset_numbers);
    }
    true
}

fn is_end_of_reset(incident: &Incident) -> bool {
    matches!(incident.event, Some(Detail::GpuPostReset { .. }))
}

fn is_repeat(old: &Incident, new: &Incident) -> bool {
    let gap = new.time.nanos_since(old.time);
    if gap > LONGEST_RESET_NS || old.device() != new.device() {
        return false;
    }
    let Some(&(gpu, number)) = new.reset_numbers.first() else {
        return gap <= REPEAT_NS && old.event == new.event;
    };
    let has_number = old.has_reset_number(number);
    let is_new_gpu = old.reset_numbers.iter().all(|&(other, _)| other != gpu);
    if is_end_of_reset(new) {
        old.reset_numbers.contains(&(gpu, number)) || (has_number && is_new_gpu)
    } else if gpu.is_none() {
        // Bare lines name no GPU, but partitions all begin before any of them ends.
        has_number && old.is_open_reset()
    } else {
        is_new_gpu && (has_number || gap <= REPEAT_NS)
    }
}
