//! Puts the summaries of one or more inputs together.

pub(super) mod devices;
pub(crate) mod figures;
mod process;
mod source;

use std::cmp::Reverse;

use super::limits::Proof;
use super::summary::Digest;
use super::{Finding, GpuReport, ProcessReport, RegionReport, Source, Summary, findings};
use crate::model::text::Text;

/// What happened, what it cost, and what to do. Each list has the worst first.
#[derive(Debug, Clone, PartialEq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The inputs.
    pub sources: Vec<Source>,
    /// Each process of each input.
    pub processes: Vec<ProcessReport>,
    /// Each device of each input.
    pub gpus: Vec<GpuReport>,
    /// Each region name of each input.
    pub regions: Vec<RegionReport>,
    /// The answers.
    pub findings: Vec<Finding>,
    /// One for each source.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) proofs: Vec<Proof>,
}

impl Report {
    /// Ends the summaries and reports on them, keeping them apart.
    pub fn new(summaries: impl IntoIterator<Item = Summary>) -> Self {
        let mut digests: Vec<Digest> = Vec::new();
        for summary in summaries {
            let mut digest = summary.finish();
            let boot = &digest.header.boot_id;
            for earlier in
                digests.iter().filter(|earlier| boot.is_some() && earlier.header.boot_id == *boot)
            {
                digest.devices.yield_to(&earlier.devices);
            }
            digests.push(digest);
        }
        let mut parts: Vec<Self> = digests.iter().map(Self::of_one).collect();
        parts.sort_by_key(|part| {
            let stopped = part.processes.iter().map(|process| process.stalls.stopped_ns).max();
            Reverse((part.findings.iter().map(|finding| finding.severity).max(), stopped))
        });

        let mut report = Self::default();
        for (source, part) in parts.into_iter().enumerate() {
            report.sources.extend(part.sources);
            report.proofs.extend(part.proofs);
            report.processes.extend(
                part.processes.into_iter().map(|process| ProcessReport { source, ..process }),
            );
            report.gpus.extend(part.gpus.into_iter().map(|gpu| GpuReport { source, ..gpu }));
            report
                .regions
                .extend(part.regions.into_iter().map(|region| RegionReport { source, ..region }));
            report
                .findings
                .extend(part.findings.into_iter().map(|finding| Finding { source, ..finding }));
        }
        report.processes.sort_by_key(|process| Reverse(process.stalls.stopped_ns));
        report.gpus.sort_by_key(|gpu| Reverse((gpu.resets, gpu.vm_faults, gpu.throttles)));
        report.regions.sort_by_key(|region| Reverse(region.stall_ns));
        report.findings.sort_by_key(|finding| Reverse((finding.severity, finding.cost_ns)));
        report
    }

    fn of_one(digest: &Digest) -> Self {
        let source = source::describe(digest);
        let mut processes: Vec<ProcessReport> = digest
            .processes
            .iter()
            .map(|totals| process::describe(totals, digest, &source))
            .collect();
        let gpus = digest.devices.reports(&digest.header.coverage.gpus);
        let findings = findings::find(digest, &source, &processes, &gpus);
        processes.extend(digest.other_processes.iter().map(|totals| ProcessReport {
            name: Some(Text::new("(other processes)")),
            ping_pong: Vec::new(),
            ..process::describe(totals, digest, &source)
        }));
        let proofs = vec![Proof::of(digest)];
        Self {
            sources: vec![source],
            processes,
            gpus,
            regions: digest.regions.clone(),
            findings,
            proofs,
        }
    }
}
