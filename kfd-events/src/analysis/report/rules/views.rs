//! What a rule can look at.

use super::problems::{Advice, Platform, Problem, Sign};
use crate::analysis::report::figures::{Confidence, GpuReport, ProcessReport, Source};
use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::report::totals::process::{ProcessTotals, Sum};
use crate::event::codes::EvictionTrigger;
use crate::event::gpu::Gpu;
use crate::event::support::has_vram;
use crate::event::units::SECOND_NS;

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

    pub(super) fn platform<'a>(&'a self, gpu: Option<&'a Gpu>) -> Platform<'a> {
        let (header, log) = (self.finished.header(), &self.finished.log);
        let logged =
            log.kernel.as_ref().and_then(|release| str::from_utf8(release.as_bytes()).ok());
        Platform::new(gpu, &header.coverage.gpus, header.kernel.as_deref().or(logged))
            .or_device_ids(&log.device_ids)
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
        let gpus = gpus.iter().map(Some).chain(gpus.is_empty().then_some(None));
        gpus.filter_map(|gpu| advice(self.platform(gpu)))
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

    fn is_share_of_lifetime(&self, nanos: u64) -> bool {
        nanos >= 15 * MILLISECOND && nanos >= self.report.observed_ns / 100
    }

    /// Whether the stalls are worth a finding: a stretch of them that a person would feel, or 1 %
    /// of the process's own life.
    pub(super) fn is_held_up(&self) -> bool {
        let is_felt = self.totals.certain_stretch.worst_excess_ns >= 250 * MILLISECOND
            || (self.stopped_ns() >= SECOND_NS && self.totals.get(Sum::CountedNanos) >= SECOND_NS);
        is_felt || self.is_share_of_lifetime(self.stopped_ns())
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
