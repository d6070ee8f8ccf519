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
/// The first of these that is not the same in both runs decides.
///
/// | Cost | Negligible below | A change is at least |
/// |---|---|---|
/// | Crashes and hangs | | From five separate occasions to none |
/// | The share of the time stopped | 1 % | A quarter of that share or a twentieth of the rest, and 0.1 % of the time |
/// | Page faults a second | 1 | Twofold |
/// | Bytes moved a second | 1 MB | Twofold |
///
/// The figures are those of the two reports. For a command, that is the time in which any of its workers was
/// stopped. In a watch of a whole host, processes are matched by name and rank, and the most stopped of each name
/// stands for all.
///
/// Stalls come in bursts, so their number says little about chance. A change has to hold over the whole of both
/// runs, and also pass this test over the length that they share:
///
/// | Given | Compared | The change must |
/// |---|---|---|
/// | One or two runs on a side | Eight blocks, each against the same block of the other run. A quiet start is left out | Show in seven, and be larger than the four longest stalls. Six will do if they lie apart and the other run has next to nothing |
/// | Three or more on each | The runs themselves | Put four in five of one side's runs above all of the other's |
///
/// Except where six blocks do, it must also be 3.5 standard errors, or 6 for a process that is not its host's
/// worst.
///
/// The verdict is `unproved` in each of these cases:
///
/// - The runs differ in their ranks, their number of GPUs, the kinds that they collected, or whose events they
///   show.
/// - The run that looks good lost events, has no end, or has another blind spot that hides them. So only finished
///   recordings with events can prove a cure; counters, logs and bare lines cannot.
/// - Nothing shows that the process ran both times. A healthy process raises no events, so record it with `run`.
/// - The stalls are too few or too uneven, or one run ended before they begin.
/// - It would be `better`, but the second run crashed, reset a GPU or failed, or it used a GPU for under half as
///   long. SIGINT or SIGTERM in both runs is no failure, and neither is a recording with no exit status.
/// - It would be `same`, but the second run has a new crash or a new failure.
/// - It would be either, but there is a new freeze: a stall of a second or more, three times as long as any in the
///   other run.
/// - Only bytes could have changed, and the driver's counters do not say how many moved.
/// - One cost fell and another rose. Bytes moved are excused, because a prefetch cures page faults by moving them.
/// - Only page faults or bytes changed, and only one run had `HSA_XNACK=1`.
///
/// | Figure | Is given for |
/// |---|---|
/// | `stopped_share` | The job, or a host's most stopped process; each process; each region |
/// | `CAUSE_share` for each cause that occurred, `stalls_per_second`, `longest_stall_ns` | The run's most stopped process; each process |
/// | `page_faults_per_second`, `migrated_bytes_per_second` | The whole run; each process; each region |
/// | `vm_faults_per_second`, `resets_per_second`, `throttles_per_second` | The whole run |
/// | `mean_ns` | Each region |
///
/// A figure is the certain one. It is `null` where a run had none for certain but may have had some, which
/// for stalls means over 0.1 % of the time. So is a variable that was not set.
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
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) is_simulated: bool,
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
            is_simulated: before
                .sources
                .iter()
                .chain(&after.sources)
                .any(|source| source.simulated),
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
