//! What a report's inputs missed, and how to see it.

use super::annotations::Annotations;
use super::times::Times;
use crate::analysis::report::Report;
use crate::analysis::report::step::on_one_line;
use crate::analysis::track::blind_spot::BlindSpot;
use crate::event::segment::Unrecorded;

pub(super) struct Caution {
    /// `None` if the verdict says just that.
    pub(super) problem: Option<String>,
    pub(super) advice: Option<String>,
}

impl Caution {
    pub(super) fn on_one_line(&self) -> String {
        let advice = self.advice.as_deref().map(on_one_line);
        Vec::from_iter(self.problem.iter().cloned().chain(advice)).join("; ")
    }
}

/// The others follow from the user's own choice of input, and are left to the coverage.
pub(super) fn needs_caution(spot: BlindSpot) -> bool {
    use BlindSpot::*;
    !matches!(spot, NotARecording | GpuNotSeen | NoDriverLine | CutShort)
}

/// One for each kind of blind spot in any of the inputs.
pub(super) fn cautions(report: &Report, times: &Times, annotations: &Annotations) -> Vec<Caution> {
    let mut spots = Vec::new();
    for &spot in report.sources.iter().flat_map(|source| &source.coverage.blind_spots) {
        if needs_caution(spot) && !spots.contains(&spot) {
            spots.push(spot);
        }
    }
    let caution = |spot: BlindSpot| {
        let problem =
            Some(problem(report, times, spot)).filter(|it| report.why_unknown.as_ref() != Some(it));
        Caution {
            problem: problem.map(|problem| format!("incomplete: {problem}")),
            advice: (annotations.advice)(spot),
        }
    };
    spots
        .into_iter()
        .map(caution)
        .filter(|it| it.problem.is_some() || it.advice.is_some())
        .collect()
}

fn problem(report: &Report, times: &Times, spot: BlindSpot) -> String {
    let coverages = || report.sources.iter().map(|source| &source.coverage);
    let names = match spot {
        BlindSpot::Unrecorded => {
            let mut gaps = Vec::from_iter(coverages().flat_map(|it| &it.unrecorded));
            gaps.sort_by_key(|gap| gap.since_unix_ns);
            let describe = |gap: &Unrecorded| {
                let [since, until] =
                    [gap.since_unix_ns, gap.until_unix_ns].map(|it| times.dated(it));
                format!("from {since} to {until} ({})", gap.reason)
            };
            return format!("there is no record {}", first_few(gaps.into_iter().map(describe)));
        }
        BlindSpot::UnseenChildren => {
            let all = coverages().flat_map(|it| &it.unfollowed);
            first_few(all.map(|one| format!("{} (pid {})", one.name, one.pid)))
        }
        BlindSpot::EarlierStall => {
            first_few(coverages().flat_map(|it| &it.earlier_stalls).map(|pid| format!("pid {pid}")))
        }
        _ => String::new(),
    };
    if names.is_empty() { spot.to_string() } else { format!("{spot}: {names}") }
}

fn first_few(mut all: impl Iterator<Item = String>) -> String {
    let mut few: Vec<String> = all.by_ref().take(3).collect();
    few.extend(Some(all.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
    few.join(", ")
}
