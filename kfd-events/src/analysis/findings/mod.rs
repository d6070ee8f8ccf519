//! Applies the rules to one input.

mod causes;
mod explain;
mod remedies;
mod rules;
mod signs;
mod troubles;

pub(super) use signs::PING_PONG_TRIPS;

use super::problems::{Advice, Platform, Sign};
use super::summary::digest::Digest;
use super::summary::totals::Totals;
use super::trust::Trust;
use crate::analysis::report::figures::{GpuReport, ProcessReport, Source};
use crate::analysis::stories::Step;
use crate::event::gpu::Gpu;
use crate::event::units::Pid;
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
    /// The parts of the remedy, which are easier to read on lines of their own.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) steps: Vec<String>,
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
    has_vm_faults: bool,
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
    stories: Vec<Vec<&'a Step>>,
    platform: Platform<'a>,
    processes: &'a [ProcessReport],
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
    /// What the known problems say to do before any other remedy, where the rule's id does not find it.
    known: Option<Advice>,
    /// Words for the cause that say more than its name does.
    cause: Option<&'static str>,
    pid: Option<Pid>,
}

impl Run<'_> {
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

    fn platform<'a>(&'a self, gpu: Option<&'a Gpu>) -> Platform<'a> {
        let (header, log) = (self.digest.header(), &self.digest.log);
        let logged =
            log.kernel.as_ref().and_then(|release| str::from_utf8(release.as_bytes()).ok());
        Platform::new(gpu, &header.coverage.gpus, header.kernel.as_deref().or(logged))
            .or_device_ids(&log.device_ids)
    }

    /// What the known problems say of a finding, for the GPU on which that is surest.
    fn advice(&self, id: &'static str) -> Option<Advice> {
        let gpus = &self.digest.header().coverage.gpus;
        let gpus = gpus.iter().map(Some).chain(gpus.is_empty().then_some(None));
        gpus.filter_map(|gpu| self.platform(gpu).advice(Sign::Finding(id)))
            .max_by_key(|advice| advice.confidence == Confidence::Confirmed)
    }

    fn finding(&self, rule: &Rule, hit: Hit, cost_ns: u64) -> Finding {
        let fits = hit.other_remedy.is_none() && !hit.without_remedy;
        let known = hit.known.or_else(|| self.advice(rule.id).filter(|_| fits));
        let usual = hit.other_remedy.or(rule.remedy.filter(|_| fits));
        let confidence =
            known.as_ref().map(|known| known.confidence).or(usual.map(|_| Confidence::Experiment));
        let mut steps = known.map(|known| known.steps).unwrap_or_default();
        let lead = if steps.is_empty() { "" } else { "otherwise, " };
        steps.extend(usual.map(|usual| format!("{lead}{usual}")));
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
            remedy: confidence.map(|_| steps.join("; ")),
            steps,
            confidence,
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
    let run =
        Run { digest, source, processes, has_vm_faults: gpus.iter().any(|gpu| gpu.vm_faults > 0) };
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
    let (mut stories, mut devices) = (digest.devices.stories(), Vec::new());
    for report in gpus {
        let gpu = digest.header().coverage.gpus.iter().find(|gpu| Some(gpu.pci) == report.pci);
        let device = (report.pci, report.gpu_id.filter(|_| report.pci.is_none()));
        let stories = stories.remove(&device).unwrap_or_default();
        devices.push(Device {
            report,
            stories,
            platform: run.platform(gpu),
            processes,
            shows_strangers,
        });
    }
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
