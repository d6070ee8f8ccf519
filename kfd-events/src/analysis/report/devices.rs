//! Each device's trouble, counted once however many inputs and witnesses tell of it.

use std::collections::BTreeMap;

use crate::analysis::report::figures::GpuReport;
use crate::analysis::stories::{Step, Trouble, first_steps};
use crate::event::gpu::{Gpu, PciAddress};
use crate::event::units::{BootTime, GpuId};

/// Of each kind. Later steps are still counted, but are not listed or matched with another witness's.
const MAX_KEPT: usize = 2048;
const MAX_DEVICES: usize = 1024;

type Device = (Option<PciAddress>, Option<GpuId>);
/// A step's time and its number in the log, which decides where dates are cut to whole seconds.
type Place = (BootTime, usize);

#[derive(Debug, Clone, Default)]
pub(crate) struct DeviceLog {
    counts: BTreeMap<Device, GpuReport>,
    pub(in crate::analysis) steps: Vec<Step>,
    kept_by_kind: BTreeMap<&'static str, usize>,
    pub(in crate::analysis) unlisted: u64,
    /// The VM faults whose process could not be told.
    pub(in crate::analysis) unowned_faults: u64,
}

/// Which of the steps that only one witness has go over to the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::analysis) enum Handed {
    None,
    /// Those in a story of which the other has a part.
    OfSharedStories,
    All,
}

/// The merged and the raw count that a step goes into.
fn counts_for<'a>(gpu: &'a mut GpuReport, step: &Step) -> Option<(&'a mut u64, &'a mut u64)> {
    match step.trouble {
        Trouble::Fault { .. } => Some((&mut gpu.vm_faults, &mut gpu.raw_vm_faults)),
        Trouble::Throttle { .. } => Some((&mut gpu.throttles, &mut gpu.raw_throttles)),
        Trouble::Reset(_) => Some((&mut gpu.resets, &mut gpu.raw_resets)),
        _ => None,
    }
}

fn is_unowned_fault(step: &Step) -> u64 {
    u64::from(matches!(step.trouble, Trouble::Fault { .. }) && step.pid.is_none())
}

impl DeviceLog {
    pub(in crate::analysis) fn add(&mut self, step: Step) {
        let is_listed = self.counts.len() < MAX_DEVICES || self.counts.contains_key(&step.device());
        let device = if is_listed { step.device() } else { (None, None) };
        if let Some((merged, raw)) = counts_for(self.counts.entry(device).or_default(), &step) {
            (*merged, *raw) = (*merged + 1, *raw + step.reports());
        }
        self.unowned_faults += is_unowned_fault(&step);
        // A storm of faults must leave room for the reset that ends it.
        let kept = self.kept_by_kind.entry(step.trouble.kind()).or_default();
        if *kept < MAX_KEPT {
            *kept += 1;
            self.steps.push(step);
        } else {
            self.unlisted += 1;
        }
    }

    /// Leaves what `other` knows of too to `other`, whose clock is `shift_ns` ahead of this one's.
    pub(in crate::analysis) fn yield_to(
        &mut self,
        other: &mut Self,
        shift_ns: i128,
        handed: Handed,
    ) {
        let firsts = first_steps(&self.steps);
        let (mut is_shared, mut is_story_shared) = (Vec::new(), vec![false; firsts.len()]);
        let mut places: Vec<Place> = other.steps.iter().map(|step| (step.time, 0)).collect();
        for (index, (own, &first)) in self.steps.iter().zip(&firsts).enumerate() {
            let (own, mut has_twin) = (own.shifted(shift_ns), false);
            let twins = other.steps.iter_mut().zip(&mut places);
            for (theirs, place) in twins.filter(|(theirs, _)| own.is_same_as(theirs)) {
                if own.incident.is_none() && own.begins_with(theirs) {
                    *place = (own.time, index);
                }
                theirs.learn_from(&own);
                has_twin = true;
            }
            is_shared.push(has_twin);
            is_story_shared[first] |= has_twin;
        }
        for (index, step) in std::mem::take(&mut self.steps).into_iter().enumerate() {
            let is_handed = match handed {
                Handed::OfSharedStories => is_story_shared[firsts[index]],
                _ => handed == Handed::All,
            };
            if !is_shared[index] && !is_handed {
                self.steps.push(step);
                continue;
            }
            if let Some((merged, _)) =
                self.counts.get_mut(&step.device()).and_then(|gpu| counts_for(gpu, &step))
            {
                *merged -= 1;
            }
            if !is_shared[index] {
                let step = step.shifted(shift_ns);
                let place = (step.time, index);
                other.add(step);
                places.resize(other.steps.len(), place);
            }
        }
        // A log of several boots can be in order only as it stands, so it is not sorted.
        if other.steps.iter().any(|step| step.incident.is_some()) {
            other.put_in_order(places);
        }
    }

    /// The log knows best what came first, but its clock is a little off from that of events. So
    /// steps are ordered by the log, and then those that only it has are moved between the others.
    fn put_in_order(&mut self, places: Vec<Place>) {
        let mut placed: Vec<(Place, Step)> = places.into_iter().zip(self.steps.drain(..)).collect();
        placed.sort_by_key(|(place, _)| *place);
        self.steps = placed.into_iter().map(|(_, step)| step).collect();
        let (mut earliest, mut latest) = (BootTime::BOOT, BootTime::MAX);
        for step in &mut self.steps {
            if step.incident.is_none() {
                (step.time, step.last_time) =
                    (step.time.max(earliest), step.last_time.max(earliest));
            }
            earliest = step.time;
        }
        for step in self.steps.iter_mut().rev() {
            // An event is timed when it is read, which can be after a later one on another lane.
            if step.log_reports > 0 {
                step.time = step.time.min(latest);
            }
            latest = step.time;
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

    /// Each story's steps, by device.
    pub(in crate::analysis) fn stories(&self) -> BTreeMap<Device, Vec<Vec<&Step>>> {
        let mut stories: BTreeMap<usize, Vec<&Step>> = BTreeMap::new();
        for (step, first) in self.steps.iter().zip(first_steps(&self.steps)) {
            stories.entry(first).or_default().push(step);
        }
        let mut by_device: BTreeMap<Device, Vec<_>> = BTreeMap::new();
        for story in stories.into_values() {
            by_device.entry(story[0].device()).or_default().push(story);
        }
        by_device
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}
