//! What a rule can look at.

use super::problems::{Advice, Platform, Problem, Sign};
use crate::analysis::collections::Common;
use crate::analysis::report::figures::{Confidence, GpuReport, ProcessReport, Source};
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::process::{ProcessTotals, Sum};
use crate::event::codes::EvictionTrigger;
use crate::event::gpu::{Gpu, PciAddress};
use crate::event::log::boot::Boot;
use crate::event::log::family::Family;
use crate::event::support::has_vram;

pub(super) const MILLISECOND: u64 = 1_000_000;

/// What a rule about a whole input sees.
pub(super) struct InputView<'a> {
    pub(super) finished: &'a FinishedSummary,
    pub(super) source: &'a Source,
    /// The figures of the summary's processes, in their order.
    pub(super) processes: &'a [ProcessReport],
    pub(super) gpus: &'a [GpuReport],
}

impl InputView<'_> {
    pub(super) fn has_only_apus(&self) -> bool {
        let gpus = &self.finished.header().coverage.gpus;
        !gpus.is_empty() && gpus.iter().all(|gpu| gpu.traits.is_apu)
    }

    /// Whether the driver works in system memory on every GPU, so that no page can migrate.
    pub(super) fn lacks_vram(&self) -> bool {
        let coverage = &self.finished.header().coverage;
        let lacks = |gpu: &Gpu| has_vram(gpu, coverage.driver) != Some(true);
        !coverage.gpus.is_empty() && coverage.gpus.iter().all(lacks)
    }

    /// What is known of a GPU and its host in one boot. `marked` is the family that an incident's own
    /// lines show.
    pub(super) fn platform(
        &self,
        pci: Option<PciAddress>,
        boot: &Boot,
        marked: Option<Family>,
    ) -> Platform<'_> {
        let header = self.finished.header();
        let gpu = header.coverage.gpus.iter().find(|gpu| Some(gpu.pci) == pci);
        let platform = Platform::new(gpu, &header.coverage.gpus, header.kernel.as_deref());
        platform.with_log(self.finished.log.boots.get(boot), pci, marked)
    }

    pub(super) fn process_views(&self) -> impl Iterator<Item = ProcessView<'_>> {
        self.finished.processes.iter().zip(self.processes).map(|(totals, report)| ProcessView {
            input: self,
            totals,
            report,
        })
    }

    /// What the table of known problems says of a sign.
    pub(super) fn advice_for_sign(&self, sign: Sign) -> Option<Advice> {
        self.surest_advice(|platform| platform.advice(sign))
    }

    pub(super) fn advice_for(&self, problem: &Problem) -> Option<Advice> {
        self.surest_advice(|platform| platform.advice_for(&[problem]))
    }

    /// The advice for the GPU on which it is best confirmed.
    fn surest_advice(&self, advice: impl Fn(Platform<'_>) -> Option<Advice>) -> Option<Advice> {
        let gpus = &self.finished.header().coverage.gpus;
        let gpus = gpus.iter().map(|gpu| Some(gpu.pci)).chain(gpus.is_empty().then_some(None));
        gpus.filter_map(|pci| advice(self.platform(pci, &Boot::default(), None)))
            .max_by_key(|advice| advice.confidence == Confidence::Confirmed)
    }
}

/// What a rule about one process sees.
pub(super) struct ProcessView<'a> {
    pub(super) input: &'a InputView<'a>,
    pub(super) totals: &'a ProcessTotals,
    pub(super) report: &'a ProcessReport,
}

impl ProcessView<'_> {
    pub(super) fn stopped_ns(&self) -> u64 {
        self.report.stalls.stopped_ns
    }

    /// The one device that it uses, as far as its evictions or else its migrations and its queues show.
    pub(super) fn device(&self) -> Option<PciAddress> {
        let header = self.input.finished.header();
        let mut devices = Common::default();
        if let Some(pci) = self.totals.who.as_ref().and_then(|who| who.stopped_on) {
            devices.add(pci);
        } else if self.totals.get(Sum::QueueEvents) > 0 && self.is_held_up() {
            return None;
        }
        if self.totals.migrated_with == Common::Several {
            return devices.get().copied();
        }
        let queues =
            self.report.progress.iter().flat_map(|it| &it.queues).map(|queue| queue.gpu_id);
        for gpu in self.totals.migrated_with.get().copied().into_iter().chain(queues) {
            devices.add(header.device_of(Some(gpu))?);
        }
        devices.get().copied()
    }

    fn is_share_of_lifetime(&self, nanos: u64) -> bool {
        nanos >= 15 * MILLISECOND && nanos >= self.report.observed_ns / 100
    }

    /// Whether the stalls are worth a finding: a stretch of them that a person would feel, or 1 %
    /// of the process's own life.
    pub(super) fn is_held_up(&self) -> bool {
        self.totals.has_felt_stalls() || self.is_share_of_lifetime(self.stopped_ns())
    }

    /// Whether even the possible stall time is negligible, in every stretch of the process's life.
    pub(super) fn is_in_the_clear(&self) -> bool {
        self.totals.possible_stretch.worst_excess_ns < 50 * MILLISECOND
            && self.report.stalls.possible_ns.is_some_and(|nanos| !self.is_share_of_lifetime(nanos))
    }

    pub(super) fn is_mostly(&self, triggers: &[EvictionTrigger]) -> bool {
        let by_trigger = triggers
            .iter()
            .filter_map(|&trigger| self.totals.certain_by_trigger.get(&Some(trigger)));
        by_trigger.fold(0, |sum: u64, nanos| sum.saturating_add(*nanos)) > self.stopped_ns() / 2
    }

    pub(super) fn has_retries(&self) -> bool {
        self.totals.get(Sum::Retries) > 0
    }

    pub(super) fn reading(&self, name: &str) -> Option<u64> {
        self.totals.readings.get(name).copied()
    }

    pub(super) fn has(&self, reading: &str) -> bool {
        self.reading(reading).is_some_and(|value| value > 0)
    }
}
