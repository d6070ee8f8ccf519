//! Faults, resets and throttling by device, counted once across inputs.

use std::collections::BTreeMap;

use crate::analysis::report::figures::GpuReport;
use crate::analysis::spans::incidents::Incident;
use crate::model::event::Detail;
use crate::model::gpu::{Gpu, PciAddress};
use crate::model::units::GpuId;

/// Later incidents are still counted, but cannot be matched with another input's.
const MAX_KEPT: usize = 2048;
const MAX_DEVICES: usize = 1024;

type Device = (Option<PciAddress>, Option<GpuId>);

#[derive(Debug, Clone, Default)]
pub(crate) struct DeviceLog {
    counts: BTreeMap<Device, GpuReport>,
    incidents: Vec<Incident>,
    /// The VM faults whose process could not be told.
    pub(in crate::analysis) unowned_faults: u64,
}

/// The merged and the raw count that an incident goes into.
fn counts_for<'a>(gpu: &'a mut GpuReport, incident: &Incident) -> (&'a mut u64, &'a mut u64) {
    match incident.detail {
        Detail::VmFault { .. } => (&mut gpu.vm_faults, &mut gpu.raw_vm_faults),
        Detail::ThermalThrottle { .. } => (&mut gpu.throttles, &mut gpu.raw_throttles),
        _ => (&mut gpu.resets, &mut gpu.raw_resets),
    }
}

impl DeviceLog {
    pub(in crate::analysis) fn add(&mut self, incident: Incident) {
        let is_listed =
            self.counts.len() < MAX_DEVICES || self.counts.contains_key(&incident.device());
        let device = if is_listed { incident.device() } else { (None, None) };
        let (merged, raw) = counts_for(self.counts.entry(device).or_default(), &incident);
        (*merged, *raw) = (*merged + 1, *raw + incident.reports);
        let is_fault = matches!(incident.detail, Detail::VmFault { .. });
        self.unowned_faults += u64::from(is_fault && incident.pid.is_none());
        // A storm of faults must leave room for the reset that ends it.
        if self.incidents.len() < if incident.is_reset() { 2 * MAX_KEPT } else { MAX_KEPT } {
            self.incidents.push(incident);
        }
    }

    /// Drops what `other`, a listener on the same boot, already counts.
    pub(super) fn yield_to(&mut self, other: &Self) {
        let is_shared =
            |own: &mut Incident| other.incidents.iter().any(|theirs| own.is_same_as(theirs));
        for shared in self.incidents.extract_if(.., is_shared) {
            if let Some(gpu) = self.counts.get_mut(&shared.device()) {
                *counts_for(gpu, &shared).0 -= 1;
            }
        }
    }

    /// One entry for each device that was watched or that told of something.
    pub(super) fn reports(&self, watched: &[Gpu]) -> Vec<GpuReport> {
        let mut counts = self.counts.clone();
        for gpu in watched {
            counts.entry((Some(gpu.pci), None)).or_default().gpu_id.get_or_insert(gpu.id);
        }
        let report = |((pci, gpu), counts): (Device, GpuReport)| GpuReport {
            pci,
            gpu_id: counts.gpu_id.or(gpu),
            ..counts
        };
        counts.into_iter().map(report).collect()
    }

    pub(in crate::analysis) fn of(&self, gpu: &GpuReport) -> Vec<&Incident> {
        let device = (gpu.pci, gpu.gpu_id.filter(|_| gpu.pci.is_none()));
        self.incidents.iter().filter(|incident| incident.device() == device).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.incidents.is_empty()
    }
}
