//! Puts the summaries of one or more inputs together.

pub(crate) mod compare;
mod conditions;
pub(crate) mod describe;
pub(crate) mod figures;
pub(crate) mod limits;
pub(crate) mod rules;
pub(crate) mod summary;
pub(crate) mod totals;

use std::cmp::Reverse;

use crate::event::text::Text;
use conditions::Conditions;
use describe::charts::Charts;
use describe::job::JobBuilder;
use describe::{charts, incidents, process, source};
use figures::{
    BufferReport, Finding, GpuReport, IncidentReport, JobReport, ProcessReport, RegionReport,
    Source,
};
use limits::{Limit, Proof, Verdict};
use summary::Summary;
use totals::finished::Digest;
use totals::process::Sum;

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
    /// Each named buffer of each input that moved.
    pub buffers: Vec<BufferReport>,
    /// What happened to the devices, in order. Beyond 2048 of a kind in one input, it has the first and
    /// the latest 1024. The counts and the findings always rest on all of them.
    pub incidents: Vec<IncidentReport>,
    /// The answers.
    pub findings: Vec<Finding>,
    /// The job as a whole, if the inputs are those of one job with two or more workers.
    pub job: Option<JobReport>,
    /// One for each source.
    #[cfg_attr(feature = "serde", serde(skip))]
    proofs: Vec<Proof>,
    /// One for each source.
    #[cfg_attr(feature = "serde", serde(skip))]
    conditions: Vec<Conditions>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) charts: Charts,
}

impl Report {
    /// Ends the summaries and reports on them, keeping them apart.
    pub fn new(summaries: impl IntoIterator<Item = Summary>) -> Self {
        let mut digests: Vec<Digest> = Vec::new();
        let (mut job, mut shifts) = (JobBuilder::default(), Vec::new());
        for summary in summaries {
            let mut digest = summary.finish(|_, _| {});
            digest.thin_charts(digests.len());
            shifts.push(job.add(&mut digest));
            digests.push(digest);
        }
        incidents::count_once(&mut digests);
        let of_input = |(digest, shift): (&Digest, i128)| {
            let mut part = Self::of_one(digest);
            let workers = job.workers(digest, &part.processes);
            // A worker to which nothing happened is listed in the job alone.
            let mut rows = digest.processes.iter();
            part.processes.retain(|_| rows.next().is_none_or(|totals| !totals.is_idle()));
            (part, (shift, workers))
        };
        let mut parts: Vec<_> = digests.iter().zip(shifts).map(of_input).collect();
        parts.sort_by_key(|(part, _)| {
            let stopped = part.processes.iter().map(|process| process.stalls.stopped_ns).max();
            Reverse((part.findings.iter().map(|finding| finding.severity).max(), stopped))
        });

        let (parts, workers): (Vec<Self>, _) = parts.into_iter().unzip();
        let mut report = Self { job: job.finish(&digests, workers), ..Self::default() };
        for (source, part) in parts.into_iter().enumerate() {
            report.sources.extend(part.sources);
            report.charts.0.extend(part.charts.0);
            report.proofs.extend(part.proofs);
            report.conditions.extend(part.conditions);
            report.processes.extend(
                part.processes.into_iter().map(|process| ProcessReport { source, ..process }),
            );
            report
                .buffers
                .extend(part.buffers.into_iter().map(|buffer| BufferReport { source, ..buffer }));
            report
                .incidents
                .extend(part.incidents.into_iter().map(|one| IncidentReport { source, ..one }));
            report.gpus.extend(part.gpus.into_iter().map(|gpu| GpuReport { source, ..gpu }));
            report
                .regions
                .extend(part.regions.into_iter().map(|region| RegionReport { source, ..region }));
            report
                .findings
                .extend(part.findings.into_iter().map(|finding| Finding { source, ..finding }));
        }
        // The sum of many processes is not the worst process, so it goes last.
        report
            .processes
            .sort_by_key(|process| (process.is_sum, Reverse(process.stalls.stopped_ns)));
        report.gpus.sort_by_key(|gpu| Reverse((gpu.resets, gpu.vm_faults, gpu.throttles)));
        report.buffers.sort_by_key(|buffer| Reverse(buffer.bytes_moved()));
        incidents::sort(&mut report.incidents);
        report.regions.sort_by_key(|region| Reverse(region.stall_ns));
        report.findings.sort_by_key(|finding| Reverse((finding.severity, finding.cost_ns)));
        report
    }

    /// The same for summaries that are made one at a time, each of which can fail. Only one input's
    /// working memory is then held at once.
    pub fn try_new<E>(summaries: impl IntoIterator<Item = Result<Summary, E>>) -> Result<Self, E> {
        let mut failure = None;
        let until_failure = summaries
            .into_iter()
            .map_while(|summary| summary.map_err(|error| failure = Some(error)).ok());
        let report = Self::new(until_failure);
        failure.map_or(Ok(report), Err)
    }

    /// Judges one limit. Loss in kinds that the limit does not rest on makes no difference.
    pub fn check(&self, limit: Limit) -> Verdict {
        limits::check(&self.proofs, limit)
    }

    /// The report on one input alone.
    pub(crate) fn of_one(digest: &Digest) -> Self {
        let source = source::describe(digest);
        let mut processes: Vec<ProcessReport> = digest
            .processes
            .iter()
            .map(|totals| process::describe(totals, digest, &source))
            .collect();
        let gpus = digest.incidents.reports(&digest.header().coverage.gpus);
        let findings = rules::find(digest, &source, &processes, &gpus);
        let proofs = vec![Proof::new(digest, &processes, &gpus)];
        processes.extend(digest.rest.iter().map(|rest| {
            let mut sum = process::describe(&rest.sum, digest, &source);
            // Several processes can be stopped at once, for longer in all than the input lasts.
            let doubtful_ns = rest.sum.get(Sum::DoubtfulNanos);
            sum.stalls.possible_ns =
                sum.stalls.possible_ns.map(|_| sum.stalls.stopped_ns.saturating_add(doubtful_ns));
            ProcessReport {
                name: Some(Text::new("(other processes)")),
                ping_pong: Vec::new(),
                is_sum: true,
                ..sum
            }
        }));
        Self {
            sources: vec![source],
            charts: Charts(vec![charts::describe(digest, &processes)]),
            processes,
            gpus,
            regions: digest.regions.clone(),
            buffers: digest.buffers.clone(),
            incidents: incidents::list(digest),
            findings,
            job: None,
            proofs,
            conditions: vec![Conditions::new(digest)],
        }
    }
}
