//! Says whether a remedy helped, from a report before it and one after.

pub(crate) mod chance;

mod costs;
mod failures;
pub(crate) mod figures;
mod run;
mod sample;
mod verdict;

use std::collections::BTreeSet;

use super::Report;
use chance::Effect;
use figures::{Figure, MatchedFigures};
use run::Run;

/// What changed between two runs. Field names are the keys of its JSON.
///
/// ```
/// use kfd_events::analysis::{Comparison, Effect, Report, Summary};
/// use kfd_events::recording::Reader;
///
/// let reader = Reader::new(&b"9 1000000000 -42 a 1\na 4000000000 -42 a 0\n"[..])?;
/// let mut summary = Summary::new(reader.header());
/// reader.flatten().for_each(|item| summary.push(&item));
/// let report = Report::new([summary]);
/// // One stall is too few to tell, and bare lines do not say what was lost.
/// assert_eq!(Comparison::new(&report, &report).verdict, Effect::Unproved);
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Comparison {
    /// Whether the second run was better.
    pub verdict: Effect,
    /// Why, and then what to keep in mind, for a person. They are safe for a terminal.
    pub reasons: Vec<String>,
    /// The figures of each run as a whole.
    pub figures: Vec<Figure>,
    /// The host's settings and the variables that differ.
    pub settings: Vec<Setting>,
    /// The processes, the most stopped first.
    pub processes: Vec<MatchedFigures>,
    /// The regions.
    pub regions: Vec<MatchedFigures>,
    /// A line about each run's inputs.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) inputs: [String; 2],
}

/// A setting that differs between two runs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Setting {
    /// Its name, such as `vm.compaction_proactiveness` or `HSA_XNACK`.
    pub name: String,
    /// Its value in the first run, or `None` for a variable that was not set.
    pub before: Option<String>,
    /// Its value in the second.
    pub after: Option<String>,
}

impl Comparison {
    /// Compares two runs. Each report can hold several inputs, such as one for each rank.
    pub fn new(before: &Report, after: &Report) -> Self {
        let runs = [Run::new(before, "before"), Run::new(after, "after")];
        let (verdict, reasons) = verdict::judge(&runs);
        Self {
            verdict,
            reasons,
            figures: figures::for_runs(&runs),
            settings: differing_settings(before, after),
            processes: figures::for_processes(&runs),
            regions: figures::for_regions(&runs),
            inputs: runs.each_ref().map(Run::describe),
        }
    }
}

/// A setting that one run did not record is left out, because nothing says that it differs.
fn differing_settings(before: &Report, after: &Report) -> Vec<Setting> {
    let inputs = before.conditions.iter().chain(&after.conditions);
    let names: BTreeSet<&str> = inputs.flat_map(|input| input.setting_names()).collect();
    names.into_iter().filter_map(|name| setting_if_it_differs(name, before, after)).collect()
}

fn setting_if_it_differs(name: &str, before: &Report, after: &Report) -> Option<Setting> {
    // The inputs of one run can be of several hosts.
    let [before, after] = [before, after].map(|report| -> BTreeSet<Option<&str>> {
        report.conditions.iter().filter_map(|input| input.setting(name)).collect()
    });
    let joined = |values: &BTreeSet<Option<&str>>| match Vec::from_iter(values.iter().copied())[..]
    {
        [value] => value.map(str::to_owned),
        ref several => {
            Some(Vec::from_iter(several.iter().map(|one| one.unwrap_or("not set"))).join(", "))
        }
    };
    (before != after && !before.is_empty() && !after.is_empty()).then(|| Setting {
        name: name.into(),
        before: joined(&before),
        after: joined(&after),
    })
}
