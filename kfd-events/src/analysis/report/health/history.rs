//! What all inputs together say about one GPU, and the action that follows from that.

use std::collections::BTreeMap;

use super::action::Action;
use super::counters::{DeviceReading, for_wear};
use super::evidence::{Counts, Evidence, GpuEvidence, GpuKey};
use crate::analysis::report::totals::fitness::Fitness;
use crate::event::gpu::PciAddress;
use crate::event::words::Count;

/// One or two resets can be bad luck.
const MANY_RESETS: u64 = 3;

#[derive(Debug, Default)]
pub(super) struct History {
    counts: Counts,
    fitness: Option<(Fitness, Option<i64>)>,
    pub(super) has_error_in_this_boot: bool,
    has_unknown_lines: bool,
    was_removed: bool,
    /// Why the latest input does not show that it is fit.
    doubt: Option<String>,
    is_in_a_whole_log: bool,
}

/// `present` are the devices of this host, if the question is about it.
pub(super) fn of_each_gpu(
    whole: &[Evidence],
    recent: &[Evidence],
    present: Option<&BTreeMap<PciAddress, DeviceReading>>,
) -> BTreeMap<GpuKey, History> {
    let [whole, recent] = [whole, recent].map(|inputs| {
        let mut inputs = Vec::from_iter(inputs);
        // The log of this host reaches up to now, wherever it starts.
        inputs.sort_by_key(|input| (present.is_some() && input.is_kernel_log, input.start_unix_ns));
        inputs
    });
    // A log with no host's name is taken to be of the one host that the other inputs name.
    let mut names = Vec::from_iter(
        whole.iter().flat_map(|it| it.gpus.keys()).filter_map(|key| key.host.as_ref()),
    );
    names.sort();
    names.dedup();
    let has_one_host = present.is_some() || names.len() <= 1;
    let entries = |inputs: &[&'_ Evidence]| -> Vec<(GpuKey, usize, GpuEvidence)> {
        let of_input = |(place, input): (usize, &&Evidence)| {
            let key = |key: &GpuKey| GpuKey {
                host: key.host.clone().filter(|_| !has_one_host),
                pci: key.pci,
            };
            Vec::from_iter(input.gpus.iter().map(|(own, gpu)| (key(own), place, gpu.clone())))
        };
        inputs.iter().enumerate().flat_map(of_input).collect()
    };

    let (mut last_boots, mut last_ids) = (BTreeMap::new(), BTreeMap::new());
    for (key, place, gpu) in entries(&whole) {
        last_boots.extend(whole[place].boot_id.as_ref().map(|boot| (key.host.clone(), boot)));
        last_ids.extend(gpu.unique_id.map(|id| (key, id)));
    }
    // What the card that was in this slot before did says nothing about this one.
    let is_same_card = |key: &GpuKey, gpu: &GpuEvidence| {
        gpu.unique_id.is_none_or(|id| last_ids.get(key) == Some(&id))
    };

    let mut histories: BTreeMap<GpuKey, History> = BTreeMap::new();
    for (key, place, gpu) in entries(&whole) {
        let is_of_last_boot = whole[place]
            .boot_id
            .as_ref()
            .is_none_or(|boot| last_boots.get(&key.host) == Some(&boot));
        let is_current = is_of_last_boot && is_same_card(&key, &gpu);
        let history = histories.entry(key).or_default();
        if is_current {
            history.add_state(&gpu, whole[place].is_kernel_log);
        }
    }
    for &pci in present.into_iter().flat_map(BTreeMap::keys) {
        let history = histories.entry(GpuKey { host: None, pci: Some(pci) }).or_default();
        (history.was_removed, history.is_in_a_whole_log) =
            (false, recent.iter().any(|it| it.is_kernel_log && it.doubt.is_none()));
    }
    for (key, place, gpu) in
        entries(&recent).into_iter().filter(|(key, _, gpu)| is_same_card(key, gpu))
    {
        let (history, input) = (histories.entry(key).or_default(), recent[place]);
        history.counts.merge(&gpu.counts);
        history.has_unknown_lines =
            gpu.has_unknown_lines || (history.has_unknown_lines && present.is_none());
        history.doubt.clone_from(&input.doubt);
        history.is_in_a_whole_log |= input.is_kernel_log && input.doubt.is_none();
    }
    histories
}

impl History {
    fn add_state(&mut self, gpu: &GpuEvidence, is_from_a_log: bool) {
        self.has_error_in_this_boot |= gpu.has_error;
        // A later recording that lists the GPU shows that it has come back.
        self.was_removed = gpu.was_removed || (self.was_removed && is_from_a_log);
        self.fitness = match (self.fitness, gpu.fitness) {
            (Some(old @ (_, Some(then))), Some(new @ (_, Some(now))))
                if old.0 != Fitness::KernelCrashed =>
            {
                Some(if then > now { old } else { new })
            }
            (old, new) => old.into_iter().chain(new).max_by_key(|(fitness, _)| fitness.severity()),
        };
    }

    /// `None` if nothing that has happened speaks against the GPU.
    pub(super) fn trouble(&self) -> Option<(Action, String)> {
        let Counts { uncorrectable, overheated, unexplained_resets, wear, .. } = self.counts;
        let of_fitness = self.fitness.and_then(|(fitness, _)| match fitness {
            Fitness::Recovered => None,
            Fitness::InDoubt(why) => Some((Action::Unknown, why.into())),
            Fitness::Resetting => {
                Some((Action::Unknown, "its reset has not been seen to end".into()))
            }
            Fitness::OutOfUse(why) => Some((Action::Reboot, why.into())),
            Fitness::KernelCrashed => {
                Some((Action::Reboot, "the kernel crashed in its driver".into()))
            }
        });
        let verdicts = [
            (uncorrectable > 1).then(|| {
                (Action::Service, format!("it had uncorrectable errors {uncorrectable} times"))
            }),
            (overheated > 1).then(|| {
                (Action::Service, format!("it reached a critical temperature {overheated} times"))
            }),
            for_wear(&wear),
            of_fitness,
            self.was_removed.then(|| (Action::Reboot, "it has disappeared".into())),
            (unexplained_resets >= MANY_RESETS).then(|| {
                (
                    Action::Unknown,
                    format!(
                        "it recovered from {unexplained_resets} resets that no job's fault explains"
                    ),
                )
            }),
            self.has_unknown_lines
                .then(|| (Action::Unknown, "the log has errors that no rule explains".into())),
        ];
        verdicts.into_iter().flatten().rev().max_by_key(|(action, _)| *action)
    }

    pub(super) fn verdict(&self) -> (Action, String) {
        let doubt = self.doubt.clone().filter(|_| !self.is_in_a_whole_log);
        self.trouble()
            .or(doubt.map(|doubt| (Action::Unknown, doubt)))
            .unwrap_or_else(|| (Action::None, self.why_it_is_fit()))
    }

    fn why_it_is_fit(&self) -> String {
        match self.counts {
            Counts { uncorrectable: 1.., .. } => {
                "it has recovered from one uncorrectable error".into()
            }
            Counts { resets: resets @ 1.., .. } => {
                format!("it has recovered from {}", Count(resets, "reset"))
            }
            Counts { was_reset_for_another: true, .. } => {
                "it was only interrupted or reset along with its hive".into()
            }
            Counts { others: 1.., .. } => "it had errors, but none that puts it out of use".into(),
            Counts { of_jobs: 1.., .. } => "only jobs' own errors were seen".into(),
            _ => "nothing speaks against it".into(),
        }
    }
}
