//! What a rule gives when it fires.

use super::problems::Advice;
use crate::analysis::report::figures::{Confidence, Finding, Owner, Severity, ToldEpisodes};
use crate::analysis::report::step::on_one_line;
use crate::event::gpu::PciAddress;
use crate::event::units::Pid;
use crate::event::workload::Workload;

const MAX_EVIDENCE: usize = 3;

pub(super) const PROVE_THE_CAUSE: &str =
    "ask the kernel for the cause:\n$ kfd-watch run --sudo -- COMMAND";

/// A finding, before it is tied to its process and its input.
#[derive(Debug, Clone)]
pub(super) struct Match {
    pub(super) id: &'static str,
    pub(super) severity: Severity,
    pub(super) summary: String,
    pub(super) evidence: Vec<String>,
    /// What public reports say to do. It comes before `remedy`.
    pub(super) advice: Option<Advice>,
    /// Our own advice, which is always an experiment. It is a [step](crate::analysis::report::step).
    pub(super) remedy: Option<String>,
    /// What else would do, but reaches further than `remedy`.
    pub(super) wider_remedy: Option<&'static str>,
    /// Whether the cause is only inferred, so that a last step says how to prove it.
    pub(super) needs_proof: bool,
    pub(super) episodes: ToldEpisodes,
    /// Words for a stall's cause that say more than its name does.
    pub(super) closer_cause: Option<&'static str>,
    pub(super) pid: Option<Pid>,
    pub(super) pci: Option<PciAddress>,
    pub(super) owner: Option<Owner>,
    pub(super) workload: Option<Workload>,
}

impl Match {
    pub(super) fn new(id: &'static str, severity: Severity, summary: impl Into<String>) -> Self {
        Self {
            id,
            severity,
            summary: summary.into(),
            evidence: Vec::new(),
            advice: None,
            remedy: None,
            wider_remedy: None,
            needs_proof: false,
            episodes: ToldEpisodes::default(),
            closer_cause: None,
            pid: None,
            pci: None,
            owner: None,
            workload: None,
        }
    }

    /// A match for the stalls of one cause. Its summary is written later, from all causes of the process.
    pub(super) fn for_cause(id: &'static str) -> Self {
        Self::new(id, Severity::Warning, "")
    }

    /// Adds the first few of these sentences.
    pub(super) fn evidence(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence.into_iter().take(MAX_EVIDENCE));
        self
    }

    pub(super) fn advice(self, advice: Option<Advice>) -> Self {
        Self { advice, ..self }
    }

    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(super) fn or_wider(self, remedy: &'static str) -> Self {
        Self { wider_remedy: Some(remedy), ..self }
    }

    pub(super) fn narrowest_step(&self) -> Option<&String> {
        self.advice.as_ref().and_then(|advice| advice.steps.first()).or(self.remedy.as_ref())
    }

    pub(super) fn remedy_if(self, applies: bool, remedy: impl Into<String>) -> Self {
        if applies { self.remedy(remedy) } else { self }
    }

    pub(super) fn owner(self, owner: Owner) -> Self {
        Self { owner: Some(owner), ..self }
    }

    pub(super) fn closer_cause(self, words: &'static str) -> Self {
        Self { closer_cause: Some(words), ..self }
    }

    /// What to try, the narrowest step first.
    fn steps(&self) -> Vec<String> {
        let mut steps = self.advice.as_ref().map(|advice| advice.steps.clone()).unwrap_or_default();
        let lead = if steps.is_empty() { "" } else { "otherwise, " };
        steps.extend(self.remedy.as_ref().map(|remedy| format!("{lead}{remedy}")));
        steps.extend(self.wider_remedy.map(|remedy| format!("or {remedy}")));
        steps.extend(self.advice.as_ref().and_then(|advice| advice.conditional.clone()));
        steps.extend(self.needs_proof.then(|| format!("to be sure, {PROVE_THE_CAUSE}")));
        steps
    }

    pub(super) fn into_finding(self, cost_ns: u64) -> Finding {
        let steps = self.steps();
        let confidence = match &self.advice {
            Some(advice) => Some(advice.confidence),
            None => self.remedy.as_ref().map(|_| Confidence::Experiment),
        };
        Finding {
            id: self.id,
            severity: self.severity,
            source: 0,
            pid: self.pid,
            pci: self.pci,
            owner: self.owner,
            workload: self.workload,
            summary: self.summary,
            evidence: self.evidence,
            remedy: confidence.map(|_| on_one_line(&steps.join("\n"))),
            episodes: self.episodes,
            steps,
            confidence,
            cost_ns,
        }
    }
}
