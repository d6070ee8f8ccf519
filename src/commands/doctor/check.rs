//! One thing that `doctor` has looked at.

use kfd_events::{Error, Gap};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Fine,
    Warning,
    /// Events cannot be collected until it is fixed.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub id: &'static str,
    pub status: Status,
    pub summary: String,
    pub fix: Option<String>,
}

impl Check {
    pub fn fine(id: &'static str, summary: impl Into<String>) -> Self {
        Self { id, status: Status::Fine, summary: summary.into(), fix: None }
    }

    pub fn warning(id: &'static str, summary: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { id, status: Status::Warning, summary: summary.into(), fix: Some(fix.into()) }
    }

    pub fn problem(id: &'static str, summary: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Problem, ..Self::warning(id, summary, fix) }
    }

    pub fn from_error(id: &'static str, error: &Error) -> Self {
        Self::problem(id, error.problem(), error.remedy())
    }

    /// A warning with the gap's remedy. A gap without one is only how the GPU works, which is fine.
    pub fn from_gap(id: &'static str, summary: impl Into<String>, gap: &Gap) -> Self {
        match gap.remedy() {
            Some(remedy) => Self::warning(id, summary, remedy),
            None => Self::fine(id, summary),
        }
    }

    /// A warning if `is_wrong`, and otherwise fine.
    pub fn warning_if(
        is_wrong: bool,
        id: &'static str,
        summary: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        if is_wrong { Self::warning(id, summary, fix) } else { Self::fine(id, summary) }
    }
}
