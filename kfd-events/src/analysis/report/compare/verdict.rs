//! Weighs two runs. Crashes decide first, then stalls, then page faults, then bytes moved.

use std::collections::BTreeSet;

use super::chance::Effect::{self, Better, Same, Unproved, Worse};
use super::chance::Judgement;
use super::costs::{if_complete, weigh};
use super::failures::{CRASHES, crash_count, objection, weigh_crashes};
use super::run::{Measure, Run};
use crate::event::coverage::Coverage;
use crate::event::kind::EventMask;

pub(super) fn judge(runs: &[Run; 2]) -> (Effect, Vec<String>) {
    if let Some(difference) = difference_in_coverage(runs) {
        return (Unproved, vec![format!("{difference}; record both runs in the same way")]);
    }
    let collected =
        |measure: &Measure| *measure == Measure::Stalls || runs[0].collects(measure.events());
    let costs: Vec<(Measure, Judgement)> = Measure::ALL
        .into_iter()
        .filter(collected)
        .map(|measure| (measure, weigh(runs, measure)))
        .collect();
    let crashes = weigh_crashes(runs).map(|judgement| {
        if judgement.0 == Unproved { judgement } else { if_complete(runs, CRASHES, judgement) }
    });
    let rulings = || crashes.iter().chain(costs.iter().map(|(_, judgement)| judgement));

    // A prefetch cures page faults by moving bytes, so those never speak against a graver change.
    let grave = crashes
        .iter()
        .chain(costs.iter().filter(|cost| cost.0 != Measure::Bytes).map(|cost| &cost.1));
    let changes: Vec<&Judgement> =
        grave.filter(|judgement| matches!(judgement.0, Better | Worse)).collect();
    let [crashes_before, crashes_after] = runs.each_ref().map(crash_count);
    // Fewer crashes by chance do not undo a cure of stalls, and more of them do not excuse a harm.
    let is_outweighed = |judgement: &&Judgement| {
        let outweighing = if crashes_after > crashes_before { Worse } else { Better };
        judgement.0 == Unproved
            && Some(*judgement) == crashes.as_ref()
            && changes.first().is_some_and(|change| change.0 == outweighing)
    };
    let deciding = rulings()
        .filter(|judgement| !is_outweighed(judgement))
        .find(|judgement| judgement.0 != Same);
    let (verdict, reason) = match deciding {
        Some((effect @ (Better | Worse), words)) => {
            match changes.iter().find(|change| change.0 != *effect) {
                Some((_, contrary)) => (Unproved, format!("{words}, but {contrary}")),
                None => (*effect, words.clone()),
            }
        }
        Some(judgement) => judgement.clone(),
        None => costs[0].1.clone(),
    };
    let (verdict, reason) = match objection(runs, verdict) {
        Some(objection) => (Unproved, format!("{objection}; otherwise, {reason}")),
        None => (verdict, reason),
    };
    let others =
        rulings().filter(|judgement| judgement.0 != Same && !reason.contains(&judgement.1));
    let mut reasons: Vec<String> = others.map(|judgement| judgement.1.clone()).collect();
    reasons.insert(0, reason);
    reasons.dedup();
    reasons.extend(
        objection(runs, Better)
            .filter(|objection| !reasons[0].contains(objection) && verdict == Unproved),
    );
    (verdict, reasons)
}

fn difference_in_coverage(runs: &[Run; 2]) -> Option<String> {
    let differ = |what: &str, words: &dyn Fn(&Run) -> BTreeSet<String>| {
        let [before, after] = runs.each_ref().map(|run| Vec::from_iter(words(run)).join(", "));
        (before != after)
            .then(|| format!("the runs differ in {what}: {before} before, and {after} after"))
    };
    let of_inputs = |what: &str, words: fn(&Coverage) -> String| {
        differ(what, &|run| {
            run.report.conditions.iter().map(|input| words(&input.header().coverage)).collect()
        })
    };
    let rank = |rank: Option<u32>| rank.map_or("none".into(), |rank| rank.to_string());
    let kinds = Measure::ALL.into_iter().map(Measure::events).fold(CRASHES, EventMask::union);
    let one_sided = kinds.kinds().find_map(|kind| {
        let [before, after] = runs.each_ref().map(|run| run.collects(kind.mask()));
        (before != after).then(|| {
            format!("{kind} events were collected only {}", runs[usize::from(after)].label)
        })
    });
    let empty = runs.iter().find(|run| run.seconds() == 0.0);
    (empty.map(|run| format!("the run {} covers no time", run.label)))
        .or_else(|| {
            of_inputs("their source", |coverage| {
                if coverage.simulated { "the simulator" } else { "a driver" }.into()
            })
        })
        .or_else(|| {
            of_inputs("whose events they show", |coverage| coverage.processes.name().into())
        })
        .or_else(|| {
            of_inputs("the GPUs that they watch", |coverage| coverage.gpus.len().to_string())
        })
        .or_else(|| differ("their ranks", &|run| run.ranks().into_iter().map(rank).collect()))
        .or(one_sided)
}
