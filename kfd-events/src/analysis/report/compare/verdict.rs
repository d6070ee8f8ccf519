//! Weighs two runs. Crashes decide first, then stalls, then page faults, then bytes moved.

use std::collections::BTreeSet;

use super::chance::Effect::{self, Better, Same, Unproved, Worse};
use super::chance::{self, FEWEST, Sample, Scale};
use super::figures::Unit;
use super::run::{Key, Measure, Run};
use crate::analysis::report::figures::Severity;
use crate::analysis::track::incidents::incident::IncidentCounts;
use crate::event::coverage::Coverage;
use crate::event::kind::EventMask;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::words::Count;

/// Chance goes this many standard deviations far about once in a hundred times.
const DEVIATIONS: f64 = 2.5;
/// Among many processes one goes that far by chance, so all but the worst have to go further.
const DEVIATIONS_OF_OTHERS: f64 = 4.0;
const CRASHES: EventMask = EventMask::VM_FAULT.union(EventMask::GPU_PRE_RESET);
const RUN_LONGER: &str = "record longer runs, or give a folder with several of each";

/// An effect, and the words for it.
type Judgement = (Effect, String);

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
    let crashes = weigh_crashes(runs);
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
    let others =
        rulings().filter(|judgement| judgement.0 != Same && !reason.contains(&judgement.1));
    let mut reasons: Vec<String> = others.map(|judgement| judgement.1.clone()).collect();
    reasons.insert(0, reason);
    reasons.dedup();
    reasons.extend(runs.iter().filter(|_| matches!(verdict, Better | Worse)).filter_map(burst));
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

/// Lets an effect stand only if each run that looks good could have shown more.
fn if_complete(runs: &[Run; 2], events: EventMask, judgement: Judgement) -> Judgement {
    let looks_good = |side: &usize| judgement.0 != [Better, Worse][*side];
    let why_incomplete = (0..2)
        .filter(looks_good)
        .find_map(|side| Some((runs[side].label, runs[side].why_incomplete(events)?)));
    why_incomplete.map_or(judgement, |(label, why_incomplete)| {
        (Unproved, format!("in the run {label}, {why_incomplete}"))
    })
}

/// One crash can show as a fault, a timeout and a reset, or as a finding alone.
fn crash_count(run: &Run) -> u64 {
    let mut by_kind = IncidentCounts::default();
    for (kind, count) in run.report.gpus.iter().flat_map(|gpu| gpu.incidents) {
        by_kind[kind] += count;
    }
    (by_kind[IncidentKind::Throttle], by_kind[IncidentKind::CorrectedErrors]) = (0, 0);
    let critical =
        run.report.findings.iter().filter(|finding| finding.severity == Severity::Critical);
    by_kind.into_values().max().filter(|&most| most > 0).unwrap_or(critical.count() as u64)
}

fn weigh_crashes(runs: &[Run; 2]) -> Option<Judgement> {
    let counts = runs.each_ref().map(crash_count);
    let samples = [0, 1].map(|side| {
        Sample::chance_for_equal_parts(counts[side], counts[side], runs[side].seconds())
    });
    let scale = Scale { negligible: 0.0, least_ratio: 2.0, is_share: false };
    let words = format!("crashes and hangs went from {} to {}", counts[0], counts[1]);
    match chance::effect(samples, scale, DEVIATIONS) {
        _ if counts[0] == counts[1] => None,
        Unproved => Some((Unproved, format!("{words}, which is too few to tell; {RUN_LONGER}"))),
        effect => Some(if_complete(runs, CRASHES, (effect, words))),
    }
}

fn weigh(runs: &[Run; 2], measure: Measure) -> Judgement {
    let load = |run: &Run| {
        run.worst(measure).map_or(0.0, |worst| worst.1.sample(measure).certain / run.seconds())
    };
    let loads = runs.each_ref().map(load);
    let mut worse_first = [&runs[0], &runs[1]];
    worse_first.rotate_left(usize::from(loads[1] > loads[0]));
    let worst = worse_first.into_iter().find_map(|run| run.worst(measure)).map(|worst| worst.0);
    let Some(worst) = worst else {
        let judgement = match runs.iter().all(Run::is_of_a_command) {
            true => (Same, "nothing happened to the job in either run".into()),
            false => (Unproved, "neither run shows a process".into()),
        };
        return if_complete(runs, measure.events(), judgement);
    };

    let keys: BTreeSet<&Key> = runs.iter().flat_map(|run| run.groups.keys()).collect();
    let others = keys.into_iter().filter(|key| *key != worst);
    let others: Vec<Judgement> =
        others.map(|key| weigh_group(runs, key, measure, DEVIATIONS_OF_OTHERS)).collect();
    let main = weigh_group(runs, worst, measure, DEVIATIONS);
    let first =
        |effect: Effect| [&main].into_iter().chain(&others).find(|judgement| judgement.0 == effect);
    let judgement = match (first(Better), first(Worse)) {
        (Some(better), Some(worse)) => (Unproved, format!("{}, but {}", better.1, worse.1)),
        _ if main.0 == Unproved => main.clone(),
        // A few long stalls prove nothing themselves, but the run that has them is no better.
        (Some(change), None) | (None, Some(change))
            if main.0 != Same
                && loads[0].min(loads[1]) * measure.scale().least_ratio
                    > loads[0].max(loads[1])
                && !others.is_empty() =>
        {
            (Unproved, format!("{}, but the worst process of each run fared alike", change.1))
        }
        (Some(change), None) | (None, Some(change)) => change.clone(),
        (None, None) => main.clone(),
    };
    let [xnack_before, xnack_after] = runs.each_ref().map(Run::asks_for_xnack);
    if measure != Measure::Stalls && judgement.0 != Same && xnack_before != xnack_after {
        let advice = "HSA_XNACK trades page faults for slow access to the host, so compare the job's own times";
        return (Unproved, format!("{}; {advice}", judgement.1));
    }
    if_complete(runs, measure.events(), judgement)
}

fn weigh_group(runs: &[Run; 2], key: &Key, measure: Measure, deviations: f64) -> Judgement {
    let (scale, unit) = (measure.scale(), Unit::for_measure(measure));
    let samples = match [0, 1].map(|side| runs[side].sample(key, measure, &runs[1 - side])) {
        [Some(before), Some(after)] => [before, after],
        [before, _] => {
            let label = runs[usize::from(before.is_some())].label;
            return (
                Unproved,
                format!(
                    "nothing shows that {key} used a GPU in the run {label}; record the same command both times"
                ),
            );
        }
    };
    let [before, after] = samples.map(|sample| unit.show(sample.rate()));
    let (change, noun) = match measure {
        Measure::Stalls => {
            (format!("{key} was stopped {before} of the time before, and {after} after"), "stall")
        }
        Measure::PageFaults => {
            (format!("the page faults of {key} went from {before} to {after}"), "page fault")
        }
        Measure::Bytes => {
            (format!("the bytes that {key} moved went from {before} to {after}"), "migration")
        }
    };
    let [least, most] =
        [f64::min, f64::max].map(|pick| pick(samples[0].certain, samples[1].certain));
    let uncertain_side = (0..2).find(|&side| {
        samples[side].possible_rate()
            > (samples[side].rate() * scale.least_ratio).max(scale.negligible)
    });
    match chance::effect(samples, scale, deviations) {
        // A job that loads its data once has a lower rate only because it ran for longer.
        Better | Worse if !scale.is_share && most < least * 1.25 => (
            Unproved,
            format!("{change}, but the total is the same; compare runs of the same length"),
        ),
        Same if samples
            .iter()
            .all(|sample| sample.count >= FEWEST && sample.rate() >= scale.negligible) =>
        {
            let blur = unit.show(deviations * chance::deviation(samples, scale));
            (
                Same,
                format!("{change}; a change of less than {blur} would not show in runs this long"),
            )
        }
        Unproved if measure == Measure::Bytes && uncertain_side.is_some() => {
            let [before, after] = samples.map(|sample| unit.show(sample.possible_rate()));
            let asked = format!("{key} moved up to {before} before, and up to {after} after");
            (
                Unproved,
                format!("{asked}, but the driver's counters do not say how much it really was"),
            )
        }
        Unproved if let Some(side) = uncertain_side => {
            let possible = unit.show(samples[side].possible_rate().min(1.0));
            (
                Unproved,
                format!("{change}, but it may have been up to {possible} {}", runs[side].label),
            )
        }
        Unproved => {
            let counts = format!("{} against {}", Count(samples[0].count, noun), samples[1].count);
            (Unproved, format!("{change}, but there are too few to tell ({counts}); {RUN_LONGER}"))
        }
        effect => (effect, change),
    }
}

/// The stalls in one burst are not independent samples, so a verdict that rests on one needs a repeat.
fn burst(run: &Run) -> Option<String> {
    let [source] = &run.report.sources[..] else { return None };
    let columns = &source.timeline.stall_ns;
    let (first, last) = (
        columns.iter().position(|&nanos| nanos > 0)?,
        columns.iter().rposition(|&nanos| nanos > 0)?,
    );
    let has_many = run.worst(Measure::Stalls)?.1.sample(Measure::Stalls).count >= FEWEST;
    (has_many && (last - first + 1) * 4 <= columns.len()).then(|| {
        format!("the stalls of the run {} came in one burst; repeat both runs to see whether it comes each time", run.label)
    })
}
