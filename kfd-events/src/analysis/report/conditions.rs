//! What one input was made under: its host's settings, its variables, and what it could see.

use std::collections::BTreeMap;

use super::describe::setup::{command, is_of_a_command};
use super::totals::finished::{FinishedSummary, Presence};
use crate::analysis::track::completeness::{Completeness, IncompleteReason, KindCoverage};
use crate::event::kind::EventMask;
use crate::recording::header::{Format, Header};

/// The readings of the host that are settings, and not counters.
const HOST_SETTINGS: &[&str] = &[
    "vm.compaction_proactiveness",
    "vm.compact_unevictable_allowed",
    "vm.watermark_boost_factor",
    "kernel.numa_balancing",
    "thp_always",
    "ksm_run",
    "amdgpu.cwsr_enable",
    "mem_total_kb",
    "swap_total_kb",
];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Conditions {
    settings: BTreeMap<String, String>,
    completeness: Completeness,
    pub(super) presence: Presence,
    /// The place of the execution that it is part of.
    pub(super) execution: usize,
}

impl Conditions {
    pub(super) fn new(finished: &FinishedSummary) -> Self {
        let header = finished.header();
        let mut settings: BTreeMap<String, String> = header.environment.iter().cloned().collect();
        for &name in HOST_SETTINGS {
            let values: Vec<String> =
                finished.host.changes(name).iter().map(u64::to_string).collect();
            settings.extend((!values.is_empty()).then(|| (name.into(), values.join(" then "))));
        }
        let mut models: Vec<&str> =
            header.coverage.gpus.iter().filter_map(|gpu| gpu.gfx.as_deref()).collect();
        models.dedup();
        let described = [
            ("host", header.host.clone()),
            ("kernel", header.kernel.clone()),
            ("gpus", (!models.is_empty()).then(|| models.join(", "))),
            ("command", command(header)),
        ];
        settings
            .extend(described.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        Self {
            settings,
            completeness: finished.completeness.clone(),
            presence: finished.presence.clone(),
            execution: 0,
        }
    }

    pub(super) fn header(&self) -> &Header {
        &self.completeness.header
    }

    pub(super) fn setting_names(&self) -> impl Iterator<Item = &str> {
        self.settings.keys().map(String::as_str)
    }

    /// The outer `None` is a setting that was not recorded, and the inner one is a variable that
    /// was not set.
    pub(super) fn setting(&self, name: &str) -> Option<Option<&str>> {
        let would_show =
            self.header().format == Format::Recording && self.header().keeps_variable(name);
        let value = self.settings.get(name).map(String::as_str);
        (value.is_some() || would_show).then_some(value)
    }

    /// Whether it is about one job, so that a process that it does not show was not part of that.
    pub(super) fn is_of_a_command(&self) -> bool {
        is_of_a_command(self.header())
    }

    /// Why the input's count of these kinds may be too low, if it may.
    pub(super) fn why_incomplete(&self, events: EventMask) -> Option<IncompleteReason> {
        self.completeness.why_incomplete(events)
    }

    /// Whether it was subscribed to these kinds, on a host that can send them.
    pub(super) fn collects(&self, events: EventMask) -> bool {
        events.kinds().all(|kind| self.completeness.kind(kind) != KindCoverage::NotCollected)
    }
}
