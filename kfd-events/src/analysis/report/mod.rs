//! Puts the summaries of one or more inputs together.

pub(crate) mod compare;
mod conditions;
pub(crate) mod describe;
pub(crate) mod figures;
pub(crate) mod health;
mod join;
pub(crate) mod limits;
pub(crate) mod rules;
pub(crate) mod step;
pub(crate) mod summary;
pub(crate) mod totals;

use std::cmp::Reverse;

use crate::event::text::Text;
use crate::recording::header::Format;
use conditions::Conditions;
use describe::axis::Axis;
use describe::charts::Charts;
use describe::executions::{Execution, ExecutionsBuilder};
use describe::job::JobBuilder;
use describe::{charts, incidents, process, source};
use figures::{
    Assessment, BufferReport, Finding, GpuReport, IncidentReport, JobReport, ProcessReport,
    RegionReport, Severity, Source,
};
use health::evidence::Evidence;
use limits::{Limit, LimitBounds, Verdict};
use rules::doubts::Doubt;
use summary::Summary;
use totals::finished::FinishedSummary;
use totals::process::Sum;

/// What happened, what it cost, and what to do. Each list has the worst first.
#[derive(Debug, Clone, PartialEq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// Whether there is trouble.
    pub verdict: Assessment,
    /// Why the verdict is unknown, if it is. The words are for people.
    pub why_unknown: Option<String>,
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
    limit_bounds: Vec<LimitBounds>,
    /// One for each source.
    #[cfg_attr(feature = "serde", serde(skip))]
    conditions: Vec<Conditions>,
    /// One for each source.
    #[cfg_attr(feature = "serde", serde(skip))]
    doubts: Vec<Option<Doubt>>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) charts: Charts,
    #[cfg_attr(feature = "serde", serde(skip))]
    executions: Vec<Execution>,
    /// One for each source.
    #[cfg_attr(feature = "serde", serde(skip))]
    health: Vec<Evidence>,
}

impl Report {
    /// Ends the summaries and reports on them, keeping them apart.
    pub fn new(summaries: impl IntoIterator<Item = Summary>) -> Self {
        let mut inputs: Vec<FinishedSummary> = Vec::new();
        let (mut axis, mut job, mut executions) =
            (Axis::default(), JobBuilder::default(), ExecutionsBuilder::default());
        let mut places = Vec::new();
        for summary in summaries {
            let mut finished = summary.finish(|_, _| {});
            finished.thin_charts(inputs.len());
            let placement = axis.place(&finished);
            places.push((placement.shift, executions.add(&finished, placement)));
            job.add(&mut finished, placement);
            inputs.push(finished);
        }
        join::count_once(&mut inputs);
        let of_input = |(finished, (shift, execution)): (&FinishedSummary, (i128, usize))| {
            let mut part = Self::for_one_input(finished);
            part.conditions[0].execution = execution;
            let workers = job.workers(finished, &part.processes);
            // A worker to which nothing happened is listed in the job alone.
            let mut rows = finished.processes.iter();
            part.processes.retain(|_| rows.next().is_none_or(|totals| !totals.is_idle()));
            (part, (shift, workers))
        };
        let mut parts: Vec<_> = inputs.iter().zip(places).map(of_input).collect();
        parts.sort_by_key(|(part, _)| {
            let stopped = part.processes.iter().map(|process| process.stalls.stopped_ns).max();
            // The kernel's account of a crash comes before the job's, because it has the cause.
            let is_kernels = part.sources.iter().all(|source| source.format != Format::JobOutput);
            Reverse((
                part.findings.iter().map(|finding| finding.severity).max(),
                stopped.unwrap_or(0),
                is_kernels,
                stopped,
            ))
        });

        let (parts, workers): (Vec<Self>, _) = parts.into_iter().unzip();
        let mut report = Self {
            job: job.finish(&inputs, &axis, workers),
            executions: executions.finish(),
            ..Self::default()
        };
        for (source, part) in parts.into_iter().enumerate() {
            report.sources.extend(part.sources);
            report.charts.0.extend(part.charts.0);
            report.limit_bounds.extend(part.limit_bounds);
            report.conditions.extend(part.conditions);
            report.doubts.extend(part.doubts);
            report.health.extend(part.health);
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
        if let Some(job) = &report.job {
            rules::progress::point_out_odd_workers(job, &mut report.findings);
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
        report.with_verdict()
    }

    fn with_verdict(self) -> Self {
        if self.findings.iter().any(|finding| finding.severity > Severity::Info) {
            return Self { verdict: Assessment::Trouble, ..self };
        }
        let why_unknown = Doubt::describe(&self.doubts);
        Self {
            verdict: if why_unknown.is_some() { Assessment::Unknown } else { Assessment::Clear },
            why_unknown,
            ..self
        }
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
        limits::check(&self.limit_bounds, limit)
    }

    /// The report on one input alone.
    pub(crate) fn for_one_input(finished: &FinishedSummary) -> Self {
        let source = source::describe(finished);
        let mut processes: Vec<ProcessReport> = finished
            .processes
            .iter()
            .map(|totals| process::describe(totals, finished, &source))
            .collect();
        let gpus = finished.incidents.reports(&finished.header().coverage.gpus);
        rules::name_closer_causes(finished, &source, &mut processes, &gpus);
        let (findings, doubt) = rules::find(finished, &source, &processes, &gpus);
        let limit_bounds = vec![LimitBounds::new(finished, &processes, &gpus)];
        processes.extend(finished.rest.iter().map(|rest| {
            let mut sum = process::describe(&rest.sum, finished, &source);
            // Several processes can be stopped at once, for longer in all than the input lasts.
            let uncertain_ns = rest.sum.get(Sum::UncertainNanos);
            sum.stalls.possible_ns =
                sum.stalls.possible_ns.map(|_| sum.stalls.stopped_ns.saturating_add(uncertain_ns));
            ProcessReport {
                name: Some(Text::new("(other processes)")),
                ping_pong: Vec::new(),
                is_sum: true,
                ..sum
            }
        }));
        Self {
            verdict: Assessment::Unknown,
            why_unknown: None,
            doubts: vec![doubt],
            health: vec![Evidence::new(finished, &source)],
            sources: vec![source],
            charts: Charts(vec![charts::describe(finished, &processes)]),
            processes,
            gpus,
            regions: finished.regions.clone(),
            buffers: finished.buffers.clone(),
            incidents: incidents::list(finished),
            findings,
            job: None,
            executions: Vec::new(),
            limit_bounds,
            conditions: vec![Conditions::new(finished)],
        }
        .with_verdict()
    }
}
