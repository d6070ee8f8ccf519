//! Applies the rules to one input.

mod causes;
mod explain;
mod remedies;
mod rules;
mod signs;

pub(super) use signs::PING_PONG_TRIPS;

use super::summary::digest::Digest;
use super::summary::totals::Totals;
use super::trust::Trust;
use crate::analysis::report::figures::{GpuReport, ProcessReport, Source};
use crate::analysis::spans::incidents::Incident;
use crate::model::gpu::Gpu;
use crate::model::units::Pid;
use rules::{RULES, Rule, Test};

/// An answer, with what it rests on. Its texts are safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Finding {
    /// The rule's name, such as `ping_pong`. It is stable; the texts are not.
    pub id: &'static str,
    /// How bad.
    pub severity: Severity,
    /// The input's place in [`Report::sources`](super::Report::sources).
    pub source: usize,
    /// The process concerned, if it is one.
    pub pid: Option<Pid>,
    /// What happened, in one sentence.
    pub summary: String,
    /// What shows it. The host's counters support a cause, and never prove it.
    pub evidence: Vec<String>,
    /// What to try, the narrowest step first, if anything is known that fits this hardware.
    pub remedy: Option<String>,
    /// How far the remedy's first step can be trusted.
    pub confidence: Option<Confidence>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) cost_ns: u64,
}

/// How bad a [`Finding`] is. Greater is worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing; no alarm.
    Info,
    /// It cost time.
    Warning,
    /// A job hung or died.
    Critical,
}

/// How far a remedy can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Confidence {
    /// A published report shows that it worked on this architecture.
    Confirmed,
    /// It is worth a try: measure before and after.
    Experiment,
}

/// What a rule about the whole input sees.
struct Run<'a> {
    digest: &'a Digest,
    source: &'a Source,
    processes: &'a [ProcessReport],
}

/// What a rule about one process sees.
struct Job<'a> {
    run: &'a Run<'a>,
    totals: &'a Totals,
    report: &'a ProcessReport,
}

/// What a rule about one device sees.
struct Device<'a> {
    report: &'a GpuReport,
    incidents: Vec<&'a Incident>,
    /// Whether a fault of an unknown process may be one that the input is not about.
    shows_strangers: bool,
}

/// A rule's test has fired.
#[derive(Default)]
struct Hit {
    summary: String,
    evidence: Vec<String>,
    /// One step less severe than the rule.
    is_mild: bool,
    /// The rule's remedy does not fit this host.
    without_remedy: bool,
    /// This fits better than the rule's remedy, and no report confirms it.
    other_remedy: Option<&'static str>,
    /// Words for the cause that say more than its name does.
    cause: Option<&'static str>,
    pid: Option<Pid>,
}

impl Run<'_> {
    fn has_gpu(&self, architectures: &[&str]) -> bool {
        self.digest.header().coverage.gpus.iter().any(|gpu| gpu.is_one_of(architectures))
    }

    fn has_only_apus(&self) -> bool {
        let gpus = &self.digest.header().coverage.gpus;
        !gpus.is_empty() && gpus.iter().all(|gpu| gpu.traits.is_apu)
    }

    /// Whether the driver works in system memory on every GPU, so that no page can migrate.
    fn lacks_vram(&self) -> bool {
        let coverage = &self.digest.header().coverage;
        let lacks = |gpu: &Gpu| gpu.has_vram(coverage.driver) != Some(true);
        !coverage.gpus.is_empty() && coverage.gpus.iter().all(lacks)
    }

    fn finding(&self, rule: &Rule, hit: Hit, cost_ns: u64) -> Finding {
        let remedy = hit.other_remedy.or(rule.remedy.filter(|_| !hit.without_remedy));
        let is_confirmed = hit.other_remedy.is_none() && self.has_gpu(rule.confirmed_on);
        Finding {
            id: rule.id,
            severity: match (rule.severity, hit.is_mild) {
                (Severity::Critical, true) => Severity::Warning,
                (_, true) => Severity::Info,
                (severity, false) => severity,
            },
            source: 0,
            pid: hit.pid,
            summary: hit.summary,
            evidence: hit.evidence,
            remedy: remedy.map(str::to_owned),
            confidence: remedy
                .map(|_| if is_confirmed { Confidence::Confirmed } else { Confidence::Experiment }),
            cost_ns,
        }
    }
}

pub(super) fn find(
    digest: &Digest,
    source: &Source,
    processes: &[ProcessReport],
    gpus: &[GpuReport],
) -> Vec<Finding> {
    let run = Run { digest, source, processes };
    let mut findings = Vec::new();
    for (totals, report) in digest.processes.iter().zip(processes) {
        let job = Job { run: &run, totals, report };
        let cost_ns = report.stalls.stopped_ns;
        for rule in RULES {
            if let Test::Job(test) = rule.test {
                let hit = test(&job).map(|hit| Hit { pid: report.pid, ..hit });
                findings.extend(hit.map(|hit| run.finding(rule, hit, cost_ns)));
            }
        }
        findings.extend(job.explanations());
    }
    let shows_strangers = Trust::may_show_strangers(digest.header());
    let devices: Vec<Device> = gpus
        .iter()
        .map(|report| Device { report, incidents: digest.devices.of(report), shows_strangers })
        .collect();
    for rule in RULES {
        let hits: Vec<Hit> = match rule.test {
            Test::Device(test) => devices.iter().filter_map(test).collect(),
            Test::Run(test) => test(&run).into_iter().collect(),
            Test::Job(_) | Test::Cause(..) => continue,
        };
        findings.extend(hits.into_iter().map(|hit| run.finding(rule, hit, 0)));
    }
    findings
}
