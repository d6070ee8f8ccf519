//! What a finding about a crash says, and what it is worded from.

use super::problems::Sign;
use crate::analysis::report::figures::Owner;
use crate::analysis::report::figures::Severity::{self, Critical, Info, Warning};
use crate::analysis::report::totals::episodes::EpisodeGroup;
use crate::analysis::track::incidents::incident::Incident;
use crate::analysis::track::incidents::log_facts::BootFacts;
use crate::event::words::Count;

#[derive(Debug)]
pub(super) struct Wording {
    pub(super) id: &'static str,
    pub(super) severity: Severity,
    pub(super) owner: Option<Owner>,
    pub(super) summary: String,
    /// Whether the words of the incident itself would only repeat the summary.
    pub(super) says_it_all: bool,
    /// What it means, where the summary leaves that open.
    pub(super) meaning: Option<String>,
    /// What to look up among the known problems.
    pub(super) sign: Option<Sign>,
    pub(super) remedy: Option<&'static str>,
}

impl Wording {
    pub(super) fn new(
        id: &'static str,
        owner: Option<Owner>,
        summary: String,
        remedy: &'static str,
    ) -> Self {
        Self {
            id,
            severity: Critical,
            owner,
            summary,
            says_it_all: false,
            meaning: None,
            sign: None,
            remedy: Some(remedy),
        }
    }

    pub(super) fn meaning(self, meaning: impl Into<String>) -> Self {
        Self { meaning: Some(meaning.into()), ..self }
    }

    pub(super) fn sign_if(self, applies: bool, sign: Sign) -> Self {
        Self { sign: applies.then_some(sign), ..self }
    }

    pub(super) fn says_it_all(self) -> Self {
        Self { says_it_all: true, ..self }
    }

    /// If it is no warning, it is only worth knowing and needs no remedy.
    pub(super) fn warning_if(self, applies: bool) -> Self {
        if applies {
            Self { severity: Warning, ..self }
        } else {
            Self { severity: Info, remedy: None, ..self }
        }
    }
}

/// A group of episodes, and what is known beside it.
pub(super) struct Case<'a> {
    /// Such as `GPU 0000:05:00.0`.
    pub(super) gpu: &'a str,
    pub(super) group: &'a EpisodeGroup,
    /// The incident that its first example is named for.
    pub(super) origin: &'a Incident,
    pub(super) boot: Option<&'a BootFacts>,
}

impl Case<'_> {
    pub(super) fn had(&self, noun: &str) -> String {
        format!("{} had {}", self.gpu, Count(self.group.counts[self.origin.kind()], noun))
    }

    /// `, 3 times`, or nothing for once.
    pub(super) fn times(count: u64) -> String {
        if count > 1 { format!(", {count} times") } else { String::new() }
    }

    pub(super) fn task(&self) -> Option<String> {
        self.origin.who().filter(|_| self.group.pid.is_some())
    }
}
