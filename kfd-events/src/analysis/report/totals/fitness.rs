//! Whether each device was still in trouble after its last incident.

use std::collections::BTreeMap;

use crate::analysis::track::incidents::incident::{DeviceKey, Incident, IncidentDetail, Reset};
use crate::event::log::RingRecovery;
use crate::event::log::boot::Boot;
use crate::event::log::failure::{Failure, Loss};
use crate::event::units::BootTime;

/// The words are about the GPU, and fit into one short line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fitness {
    Recovered,
    /// Something went wrong that may or may not be over.
    InDoubt(&'static str),
    /// A reset has begun.
    Resetting,
    OutOfUse(&'static str),
    /// No reset repairs this.
    KernelCrashed,
}

impl Fitness {
    /// `None` if the incident leaves the GPU as it was, as a job's own fault does.
    fn after(incident: &Incident) -> Option<Self> {
        Some(match &incident.detail {
            _ if incident.restarted.is_some() => Self::Recovered,
            IncidentDetail::Reset(reset) => Self::after_reset(reset),
            IncidentDetail::Failure(failure) => Self::after_failure(failure, incident.log_reports)?,
            IncidentDetail::Hang(_) => Self::InDoubt("its scheduler hung, and no reset followed"),
            IncidentDetail::RingTimeout(timeout) => match timeout.recovery {
                Some(RingRecovery::Soft | RingRecovery::Reset) => return None,
                _ => Self::InDoubt("a job timed out, and no reset followed"),
            },
            IncidentDetail::Fault(_) | IncidentDetail::Job(_) | IncidentDetail::Throttle { .. } => {
                return None;
            }
        })
    }

    fn after_reset(reset: &Reset) -> Self {
        match reset.has_succeeded {
            Some(true) => Self::Recovered,
            Some(false) => Self::OutOfUse("its reset failed"),
            None if reset.resume_failed => Self::OutOfUse("it did not resume after its reset"),
            None => Self::Resetting,
        }
    }

    fn after_failure(failure: &Failure, reports: u64) -> Option<Self> {
        Some(match failure {
            Failure::Lost(Loss::AllOnes) => Self::OutOfUse("the driver cannot reach it"),
            Failure::Lost(Loss::Bus | Loss::Link) => Self::OutOfUse("it has left the bus"),
            Failure::Start(_) => Self::OutOfUse("the driver could not start it"),
            Failure::Resume => Self::OutOfUse("it failed to resume"),
            Failure::SmuHang if reports > 1 => {
                Self::OutOfUse("its power controller does not answer")
            }
            Failure::SmuHang => Self::InDoubt("its power controller failed to answer once"),
            Failure::HungTask { .. } => Self::OutOfUse("tasks are stuck in its driver"),
            Failure::DriverCrash(_) => Self::KernelCrashed,
            Failure::NoAtomics => {
                Self::InDoubt("its slot has no PCIe atomics, so it cannot compute")
            }
            Failure::Overheated => Self::InDoubt("it reached a critical temperature"),
            Failure::ErrorInterrupt
            | Failure::Uncorrectable(_)
            | Failure::Poison
            | Failure::Pcie { .. } => {
                Self::InDoubt("it told of an uncorrectable error, and no reset followed")
            }
            Failure::QueueReset => Self::Recovered,
            Failure::PcieCorrected
            | Failure::OomKill(_)
            | Failure::MemoryLimit
            | Failure::VramExhausted { .. }
            | Failure::IommuFault
            | Failure::IllegalCommand(_)
            | Failure::ShaderError(_)
            | Failure::Wear(_) => return None,
        })
    }

    pub(crate) fn severity(self) -> u8 {
        match self {
            Self::Recovered => 0,
            Self::InDoubt(_) => 1,
            Self::Resetting => 2,
            Self::OutOfUse(_) => 3,
            Self::KernelCrashed => 4,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct LastFitness {
    pub(crate) fitness: Fitness,
    pub(crate) boot: Boot,
    pub(crate) since: BootTime,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct DeviceFitness(pub(crate) BTreeMap<DeviceKey, LastFitness>);

impl DeviceFitness {
    /// Takes the incidents in order.
    pub(super) fn add(&mut self, device: DeviceKey, incident: &Incident) {
        let Some(fitness) = Fitness::after(incident) else { return };
        let unnamed = DeviceKey { pci: None, gpu: None, ..device.clone() };
        let hive = incident.reset().map_or(&[][..], |reset| &reset.hive);
        if fitness == Fitness::Recovered {
            // Some lines name no GPU, and only the reset that follows them does.
            let others = hive.iter().map(|&pci| DeviceKey { pci: Some(pci), ..unnamed.clone() });
            for device in others.chain([device, unnamed.clone()]) {
                self.set(device, fitness, incident);
            }
        } else {
            let lacks_a_culprit =
                !hive.is_empty() && incident.reset().is_some_and(|it| !it.has_culprit);
            self.set(if lacks_a_culprit { unnamed } else { device }, fitness, incident);
        }
    }

    fn set(&mut self, device: DeviceKey, fitness: Fitness, incident: &Incident) {
        let last = self.0.get(&device).filter(|last| last.boot == incident.boot);
        let stays = last.is_some_and(|last| match (last.fitness, fitness) {
            (Fitness::KernelCrashed, _) => true,
            (_, Fitness::Recovered) if incident.failure() == Some(&Failure::QueueReset) => {
                !matches!(last.fitness, Fitness::InDoubt(_))
            }
            (_, Fitness::Recovered) => false,
            // What happens during a reset is listed after it, and has ended with it.
            (Fitness::Recovered, Fitness::InDoubt(_)) if incident.is_effect => true,
            (Fitness::Recovered, _) => incident.time < last.since,
            (old, new) => old.severity() >= new.severity(),
        });
        if !stays {
            let since = incident.restarted.unwrap_or(incident.last_time);
            self.0.insert(device, LastFitness { fitness, boot: incident.boot.clone(), since });
        }
    }
}
