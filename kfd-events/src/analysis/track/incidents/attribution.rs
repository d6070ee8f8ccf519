//! Tells cause from effect among incidents that are in order: which GPU is to blame for a hive's reset,
//! and which incidents only follow from an earlier one.

use std::collections::BTreeSet;

use super::incident::{DeviceKey, Incident, IncidentDetail, LONGEST_PAUSE_NS, LONGEST_RESET_NS};
use super::job_joins::join_with_kernels;
use super::log_facts::LogFacts;
use crate::event::gpu::{Gpu, PciAddress};
use crate::event::log::ResetCause;
use crate::event::log::boot::Boot;
use crate::event::log::failure::Failure;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::units::{BootTime, SECOND_NS};

/// An incident is compared with this many before it and after it.
const NEIGHBOURS: usize = 128;
const MAX_DOWN: usize = 1024;
/// The driver reads the error records of a hive within this long of the interrupt.
const SAME_ERROR_NS: u64 = 30 * SECOND_NS;
/// A power controller that has been silent for this long after a hang has come back.
const SMU_RECOVERY_NS: u64 = 120 * SECOND_NS;

#[derive(Debug, Clone, Default)]
pub(super) struct Attribution {
    /// The hive of each GPU that a recording lists.
    hives: Vec<(PciAddress, u64)>,
    /// The devices that are out of use, and until when.
    down: Vec<(Boot, DeviceKey, BootTime)>,
}

/// The places of the crashes of the same boot that lie this close, in order.
fn neighbours(incidents: &[Incident], index: usize, within_ns: u64) -> impl Iterator<Item = usize> {
    let own = &incidents[index];
    (index.saturating_sub(NEIGHBOURS)..incidents.len().min(index + NEIGHBOURS)).filter(
        move |&place| {
            let other = &incidents[place];
            place != index
                && own.gap_to(other) <= within_ns
                && other.boot == own.boot
                && !other.stands_aside()
                && !other.is_duplicate
        },
    )
}

fn is_interrupt(incident: &Incident) -> bool {
    incident.failure() == Some(&Failure::ErrorInterrupt)
}

fn is_at_fault(incident: &Incident) -> bool {
    incident.pci.is_some() && incident.failure().is_some_and(Failure::is_hardware_at_fault)
}

impl Attribution {
    pub(super) fn new(gpus: &[Gpu]) -> Self {
        Self {
            hives: gpus.iter().filter_map(|gpu| Some((gpu.pci, gpu.traits.hive?))).collect(),
            down: Vec::new(),
        }
    }

    pub(super) fn apply(&mut self, incidents: &mut Vec<Incident>, facts: &LogFacts) {
        (0..incidents.len()).for_each(|index| name_device(incidents, index, facts));
        (0..incidents.len()).for_each(|index| self.join_hive_reset(incidents, index, facts));
        (0..incidents.len()).for_each(|index| self.blame_for_reset(incidents, index, facts));
        (0..incidents.len()).for_each(|index| self.give_interrupt_away(incidents, index, facts));
        incidents.retain(|incident| !incident.is_duplicate);
        (0..incidents.len()).for_each(|index| self.mark_effect(incidents, index));

        for index in 0..incidents.len() {
            if incidents[index].job_errors().is_some() {
                let job = incidents[index].clone();
                incidents[index].is_duplicate =
                    join_with_kernels(&job, incidents, [None; 2], Some(0));
            }
        }
        incidents.retain(|incident| !incident.is_duplicate);
    }

    /// `None` if that is not known.
    fn share_a_hive(&self, one: &Incident, other: &Incident, facts: &LogFacts) -> Option<bool> {
        let (first, second) = one.pci.zip(other.pci)?;
        if one.shares_a_device(other) {
            return Some(true);
        }
        let hive = |pci| self.hives.iter().find(|(own, _)| *own == pci).map(|(_, hive)| hive);
        hive(first)
            .zip(hive(second))
            .map(|(one, other)| one == other)
            .or_else(|| facts.share_a_hive(&one.boot, first, second))
    }

    /// Every GPU of a hive sends its own events for one reset.
    fn join_hive_reset(&self, incidents: &mut [Incident], index: usize, facts: &LogFacts) {
        let own = &incidents[index];
        let Some(reset) = own.reset().filter(|_| own.event.is_some()) else { return };
        let is_same = |first: &Incident| {
            let is_for_error = [reset.cause, first.reset().and_then(|reset| reset.cause)]
                == [Some(ResetCause::HardwareError); 2];
            let is_new = first.reset_numbers.iter().all(|(gpu, _)| *gpu != own.gpu);
            first.reset().is_some()
                && is_new
                && own.pci.is_some()
                && (first.is_open_reset() || first.gap_to(own) == 0)
                && self.share_a_hive(first, own, facts).unwrap_or(is_for_error)
        };
        let first = neighbours(incidents, index, LONGEST_PAUSE_NS)
            .find(|&place| place < index && is_same(&incidents[place]));
        let Some([first, own]) =
            first.and_then(|first| incidents.get_disjoint_mut([first, index]).ok())
        else {
            return;
        };
        own.devices().for_each(|pci| first.add_to_hive(pci));
        first.reset_numbers.append(&mut own.reset_numbers);
        first.last_time = first.last_time.max(own.last_time);
        first.is_in_window |= own.is_in_window;
        if let Some(reset) = first.reset_mut().filter(|_| !own.has_recovered()) {
            reset.has_succeeded = own.reset().and_then(|own| own.has_succeeded);
        }
        own.is_duplicate = true;
    }

    /// Counts a reset at the GPU whose trouble caused it, which in a hive can be any.
    fn blame_for_reset(&self, incidents: &mut [Incident], index: usize, facts: &LogFacts) {
        let own = &incidents[index];
        let Some(reset) = own
            .reset()
            .filter(|reset| reset.cause != Some(ResetCause::Request) && !own.is_duplicate)
        else {
            return;
        };
        let near =
            || neighbours(incidents, index, SAME_ERROR_NS).map(|place| (place, &incidents[place]));
        let is_for_error = reset.cause == Some(ResetCause::HardwareError)
            || near().any(|(_, other)| is_interrupt(other) && other.pci == own.pci);
        let is_in_time = |place: usize, other: &Incident| {
            place < index || !own.has_recovered() || other.time < own.last_time
        };
        let at_fault =
            || near().filter(|&(place, other)| is_at_fault(other) && is_in_time(place, other));
        let culprit = (at_fault().find(|(_, other)| other.pci == own.pci))
            .or_else(|| {
                at_fault()
                    .find(|(_, other)| self.share_a_hive(own, other, facts).unwrap_or(is_for_error))
            })
            .or_else(|| {
                let is_cause = |other: &Incident| {
                    other.reset().is_none()
                        && other.pci.is_some_and(|pci| reset.hive.contains(&pci))
                        && own.follows(other)
                };
                let causes = || {
                    near()
                        .filter(|&(place, other)| !is_for_error && place < index && is_cause(other))
                };
                causes().find(|(_, other)| other.pci == own.pci).or_else(|| causes().next())
            });
        let Some((place, pci)) = culprit.map(|(place, culprit)| (place, culprit.pci)) else {
            return;
        };

        // The later of the two is in the same episode, unless a reset between them has ended that.
        let is_interrupted = incidents[place.min(index) + 1..place.max(index)]
            .iter()
            .any(|between| between.has_recovered() && between.pci == pci);
        incidents[place.max(index)].is_effect |= !is_interrupted;
        let own = &mut incidents[index];
        let began_at = std::mem::replace(&mut own.pci, pci);
        if let Some(reset) = own.reset_mut() {
            reset.has_culprit = true;
            reset.hive.extend(began_at.filter(|_| reset.hive.is_empty() && began_at != pci));
        }
    }

    /// An interrupt blames nobody. It goes to the GPU that has the error's record, or else stays with
    /// the reset that it led to.
    fn give_interrupt_away(&self, incidents: &mut [Incident], index: usize, facts: &LogFacts) {
        let own = &incidents[index];
        if !is_interrupt(own) {
            return;
        }
        let find = |is_it: &dyn Fn(usize, &Incident) -> bool| {
            let fits = |place: &usize| {
                is_it(*place, &incidents[*place])
                    && self.share_a_hive(own, &incidents[*place], facts) != Some(false)
            };
            neighbours(incidents, index, SAME_ERROR_NS).find(fits)
        };
        let taker = find(&|_, other| is_at_fault(other))
            .or_else(|| find(&|place, other| place < index && is_interrupt(other)));
        let reset = find(&|place, other| place > index && other.reset().is_some())
            .map(|place| incidents[place].pci);
        let raised_by = own.pci;
        match taker {
            Some(_) => incidents[index].is_duplicate = true,
            None => incidents[index].pci = reset.flatten().or(raised_by),
        }
        let taker = &mut incidents[taker.unwrap_or(index)];
        let is_news = |pci: &PciAddress| {
            !taker.interrupted.contains(pci) && (is_interrupt(taker) || taker.pci != Some(*pci))
        };
        taker.interrupted.extend(raised_by.filter(is_news));
    }

    fn mark_effect(&mut self, incidents: &mut [Incident], index: usize) {
        use IncidentKind::*;
        let own = &incidents[index];
        if own.stands_aside() {
            return;
        }
        // The log's faults are marked by their place among its lines, which is exact.
        let is_inside = |reset: &Incident| {
            reset.reset().is_some()
                && reset.device() == own.device()
                && reset.time < own.time
                && (own.time < reset.last_time || reset.is_open_reset())
        };
        let is_during_reset = own.kind() == VmFault
            && own.log_reports == 0
            && neighbours(incidents, index, LONGEST_PAUSE_NS)
                .any(|place| is_inside(&incidents[place]));

        let own = &mut incidents[index];
        let is_its = |(boot, device, _): &(Boot, DeviceKey, BootTime)| {
            *boot == own.boot && *device == own.device()
        };
        let is_down = self.down.iter().any(|down| is_its(down) && own.time < down.2);
        let until = match &own.detail {
            IncidentDetail::Reset(reset) => reset
                .has_succeeded
                .map(|is_back| if is_back { BootTime::BOOT } else { BootTime::MAX }),
            IncidentDetail::Failure(Failure::Lost(_) | Failure::Start(_) | Failure::Resume) => {
                Some(BootTime::MAX)
            }
            IncidentDetail::Failure(Failure::SmuHang) if !is_down => {
                Some(own.last_time.plus(SMU_RECOVERY_NS))
            }
            _ => None,
        };
        if let Some(until) = until.filter(|_| own.pci.is_some()) {
            self.down.retain(|down| !is_its(down));
            self.down.drain(..self.down.len().saturating_sub(MAX_DOWN));
            self.down.push((
                own.boot.clone(),
                own.device(),
                own.restarted.map_or(until, |restarted| restarted.min(until)),
            ));
        }
        let is_requested =
            own.reset().is_some_and(|reset| reset.cause == Some(ResetCause::Request));
        let needs_a_working_gpu = matches!(
            own.kind(),
            RingTimeout | SchedulerHang | SmuHang | ResumeFailed | HungTask | Reset | HardwareError
        );
        own.is_effect |= is_during_reset || (is_down && needs_a_working_gpu && !is_requested);
    }
}

/// Gives an incident whose line names no device the one that it must be about, if only one fits.
fn name_device(incidents: &mut [Incident], index: usize, facts: &LogFacts) {
    let own = &incidents[index];
    let is_of_the_host = matches!(own.kind(), IncidentKind::OomKill | IncidentKind::MemoryLimit);
    if own.pci.is_some() || own.event.is_some() || own.stands_aside() || is_of_the_host {
        return;
    }
    let only = |within_ns: u64, is_it: &dyn Fn(usize, &Incident) -> bool| {
        let near = neighbours(incidents, index, within_ns)
            .filter(|&place| is_it(place, &incidents[place]));
        let mut devices = BTreeSet::from_iter(near.filter_map(|place| incidents[place].pci));
        devices.pop_first().filter(|_| devices.is_empty())
    };
    // The kernel tells of a hung task minutes after the failure that it is stuck behind.
    let is_unresolved = |place: usize, other: &Incident| {
        let has_recovered = incidents[place..index]
            .iter()
            .any(|later| later.has_recovered() && later.pci == other.pci);
        !has_recovered
            && (other.reset().is_some()
                || matches!(
                    other.kind(),
                    IncidentKind::SchedulerHang
                        | IncidentKind::SmuHang
                        | IncidentKind::HardwareError
                ))
    };
    let stuck_behind = (own.kind() == IncidentKind::HungTask)
        .then(|| {
            only(LONGEST_RESET_NS, &|place, other| place < index && is_unresolved(place, other))
        })
        .flatten();
    // Only a log that starts with its boot names all of the host's GPUs.
    let boot = facts
        .boots
        .get(&own.boot)
        .filter(|boot| boot.kernel.is_some() && boot.gpus.len() == 1 && boot.added.len() <= 1);
    let pci = stuck_behind
        .or_else(|| {
            only(LONGEST_PAUSE_NS, &|place, other| place > index && other.reset().is_some())
        })
        .or_else(|| only(LONGEST_PAUSE_NS, &|_, _| true))
        .or_else(|| boot?.gpus.keys().next().copied());
    let own = &mut incidents[index];
    (own.pci, own.is_effect) = (pci, own.is_effect || stuck_behind.is_some());
}
