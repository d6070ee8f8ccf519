//! Weighs one measure of two runs: that of the job as a whole, or on a host that of each process.

use std::collections::BTreeSet;

use super::chance::Effect::{self, Better, Same, Unproved, Worse};
use super::chance::{self, Difference, FEWEST, Judgement, Scrutiny};
use super::figures::Unit;
use super::run::{Key, Measure, Run};
use super::sample::Sample;
use crate::event::kind::EventMask;
use crate::event::words::{Count, Nanos};

const REPEAT: &str = "record longer runs, or give a folder with three or more of each";

/// Lets an effect stand only if each run that looks good could have shown more.
pub(super) fn if_complete(runs: &[Run; 2], events: EventMask, judgement: Judgement) -> Judgement {
    let looks_good = |side: &usize| judgement.0 != [Better, Worse][*side];
    let why_incomplete = (0..2)
        .filter(looks_good)
        .find_map(|side| Some((runs[side].label, runs[side].why_incomplete(events)?)));
    why_incomplete.map_or(judgement, |(label, why_incomplete)| {
        (Unproved, format!("in the run {label}, {why_incomplete}"))
    })
}

pub(super) fn weigh(runs: &[Run; 2], measure: Measure) -> Judgement {
    let judgement = match runs.iter().all(Run::is_of_a_command) {
        true => weigh_job(runs, measure),
        false => weigh_host(runs, measure),
    };
    let [xnack_before, xnack_after] = runs.each_ref().map(Run::asks_for_xnack);
    if measure != Measure::Stalls && judgement.0 != Same && xnack_before != xnack_after {
        let advice = "HSA_XNACK trades page faults for slow access to the host, so compare the job's own times";
        return (Unproved, format!("{}; {advice}", judgement.1));
    }
    if_complete(runs, measure.events(), judgement)
}

fn is_missing(key: &Key, run: &Run) -> Judgement {
    (
        Unproved,
        format!(
            "nothing shows that {key} used a GPU in the run {}; record the same command both times",
            run.label
        ),
    )
}

fn weigh_job(runs: &[Run; 2], measure: Measure) -> Judgement {
    let [before, after] = runs.each_ref().map(|run| BTreeSet::from_iter(run.groups.keys()));
    if let Some(key) = before.first().filter(|_| !after.is_empty() && before.is_disjoint(&after)) {
        return is_missing(key, &runs[1]);
    }
    let has_workers = runs.iter().any(|run| run.report.job.is_some());
    let name = match Vec::from_iter(before.union(&after))[..] {
        [] => return (Same, "nothing happened to the job in either run".into()),
        [only] if !has_workers => only.to_string(),
        _ => "the job".into(),
    };
    let samples = runs.each_ref().map(|run| run.job(measure));
    let (effect, words) = weigh_samples(runs, &name, samples.each_ref(), measure, Scrutiny::Usual);
    // A script can go on for long after its worker has given up.
    let shared = chance::shared_seconds(samples.each_ref());
    match runs.each_ref().map(Run::gpu_seconds) {
        [Some(before), Some(after)] if effect == Better && after < before.min(shared) / 2.0 => {
            (Unproved, format!("{words}, but after it used a GPU for only {}", duration(after)))
        }
        _ => (effect, words),
    }
}

fn weigh_host(runs: &[Run; 2], measure: Measure) -> Judgement {
    let load = |run: &Run| {
        run.worst(measure).map_or(0.0, |worst| worst.1.sample(measure).certain / run.seconds())
    };
    let loads = runs.each_ref().map(load);
    let mut worse_first = [&runs[0], &runs[1]];
    worse_first.rotate_left(usize::from(loads[1] > loads[0]));
    let Some((worst, _)) = worse_first.into_iter().find_map(|run| run.worst(measure)) else {
        return (Unproved, "neither run shows a process".into());
    };
    let weigh_group = |key: &Key, scrutiny| match runs.each_ref().map(|run| run.groups.get(key)) {
        [Some(before), Some(after)] => weigh_samples(
            runs,
            &key.to_string(),
            [before, after].map(|group| group.sample(measure)),
            measure,
            scrutiny,
        ),
        [before, _] => is_missing(key, &runs[usize::from(before.is_some())]),
    };
    let keys: BTreeSet<&Key> = runs.iter().flat_map(|run| run.groups.keys()).collect();
    let others = Vec::from_iter(
        keys.into_iter()
            .filter(|key| *key != worst)
            .map(|key| weigh_group(key, Scrutiny::OneOfMany)),
    );
    let main = weigh_group(worst, Scrutiny::Usual);
    let first =
        |effect: Effect| [&main].into_iter().chain(&others).find(|judgement| judgement.0 == effect);
    let is_alike =
        |[one, other]: [f64; 2]| one.max(other) <= one.min(other) * measure.scale().least_ratio;
    let sums = runs.each_ref().map(|run| run.sum(measure).certain / run.seconds());
    match (first(Better), first(Worse)) {
        (Some(better), Some(worse)) => (Unproved, format!("{}, but {}", better.1, worse.1)),
        _ if main.0 == Unproved => main,
        // A few long stalls prove nothing themselves, but the run that has them is no better.
        (Some(change), None) | (None, Some(change))
            if main.0 != Same && is_alike(loads) && !others.is_empty() =>
        {
            (Unproved, format!("{}, but the worst process of each run fared alike", change.1))
        }
        (Some(change), None) | (None, Some(change)) => change.clone(),
        (None, None) if !is_alike(sums) && loads[0].max(loads[1]) >= measure.scale().negligible => {
            (
                Unproved,
                format!(
                    "{}, but the sum over all processes differs; `run` compares a job as a whole",
                    main.1
                ),
            )
        }
        (None, None) => main,
    }
}

fn duration(seconds: f64) -> Nanos {
    Nanos((seconds * 1e9) as u64)
}

fn weigh_samples(
    runs: &[Run; 2],
    name: &str,
    samples: [&Sample; 2],
    measure: Measure,
    scrutiny: Scrutiny,
) -> Judgement {
    let (scale, unit) = (measure.scale(), Unit::for_measure(measure));
    let [before, after] = samples.map(|sample| unit.show(sample.rate()));
    let (change, noun) = match measure {
        Measure::Stalls => {
            (format!("{name} was stopped {before} of the time before, and {after} after"), "stall")
        }
        Measure::PageFaults => {
            (format!("the page faults of {name} went from {before} to {after}"), "page fault")
        }
        Measure::Bytes => {
            (format!("the bytes that {name} moved went from {before} to {after}"), "migration")
        }
    };
    let uncertain_side = (0..2).find(|&side| {
        samples[side].possible_rate()
            > (samples[side].rate() * scale.least_ratio).max(scale.negligible)
    });
    let shared = chance::shared_seconds(samples);
    let shared_rates = samples.map(|sample| sample.rate_between(0.0, shared));
    let has_longer_run = samples
        .iter()
        .flat_map(|sample| &sample.executions)
        .any(|series| series.seconds() > shared * scale.least_ratio);
    let effect = chance::effect(samples, scale, scrutiny);
    let words = match effect {
        Same if samples
            .iter()
            .all(|sample| sample.count >= FEWEST && sample.rate() >= scale.negligible) =>
        {
            let by_chance =
                scrutiny.standard_errors() * Difference::new(samples[0], samples[1]).standard_error;
            let blur = unit.show(by_chance.max(scale.least_change(samples[0].rate())));
            format!("{change}; a change of less than {blur} would not show in these runs")
        }
        Better | Worse | Same => change,
        Unproved if measure == Measure::Bytes && uncertain_side.is_some() => {
            let [before, after] = samples.map(|sample| unit.show(sample.possible_rate()));
            format!(
                "{name} moved up to {before} before, and up to {after} after, but the driver's counters do not say how much it really was"
            )
        }
        Unproved if let Some(side) = uncertain_side => {
            format!(
                "{change}, but it may have been up to {} {}",
                unit.show(samples[side].possible_rate().min(1.0)),
                runs[side].label
            )
        }
        Unproved if has_longer_run => {
            let [before, after] = shared_rates.map(|rate| unit.show(rate));
            format!(
                "{change}, but in the first {}, which both runs share, it was {before} and {after}, and that proves no change; record runs of about the same length",
                duration(shared)
            )
        }
        Unproved if samples.iter().all(|sample| sample.count < 2 * FEWEST) => {
            format!(
                "{change}, but there are too few to tell ({} against {}); {REPEAT}",
                Count(samples[0].count, noun),
                samples[1].count
            )
        }
        Unproved => format!(
            "{change}, but the {noun}s come too unevenly to tell that from chance; {REPEAT}"
        ),
    };
    (effect, words)
}
