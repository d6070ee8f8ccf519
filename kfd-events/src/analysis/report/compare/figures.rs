//! The figures of two runs, side by side.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::run::{Group, Key, Measure, Run, seconds};
use super::sample::Sample;
use crate::analysis::report::figures::{GpuReport, RegionReport};
use crate::event::cause::Cause;
use crate::event::kind::EventMask;
use crate::event::text::Text;
use crate::event::words::{Bytes, Nanos};

/// One figure in two runs. A value is `None` if that run does not show it.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Figure {
    /// Its name, which ends in its unit, such as `page_faults_per_second`.
    pub name: String,
    /// Its certain value in the first run.
    pub before: Option<f64>,
    /// The same in the second.
    pub after: Option<f64>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) label: String,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) unit: Unit,
}

/// The figures of the processes, or of the regions, that have one name and rank.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct MatchedFigures {
    /// The name, if the input has one.
    pub name: Option<Text>,
    /// The rank of their input.
    pub rank: Option<u32>,
    /// Their figures.
    pub figures: Vec<Figure>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) title: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Share,
    Nanos,
    PerSecond,
    BytesPerSecond,
}

impl Unit {
    pub(super) fn for_measure(measure: Measure) -> Self {
        [Self::Share, Self::PerSecond, Self::BytesPerSecond][measure as usize]
    }

    pub(crate) fn show(self, value: f64) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            Self::Share if value == 0.0 => f.write_str("0 %"),
            Self::Share if value < 0.0005 => f.write_str("<0.1 %"),
            Self::Share => write!(f, "{:.1} %", value * 100.0),
            Self::Nanos => write!(f, "{}", Nanos(value as u64)),
            Self::PerSecond if value == 0.0 || value >= 100.0 => write!(f, "{value:.0}/s"),
            Self::PerSecond if value < 0.01 => write!(f, "{:.2}/h", value * 3600.0),
            Self::PerSecond => write!(f, "{value:.2}/s"),
            Self::BytesPerSecond => write!(f, "{}/s", Bytes(value as u64)),
        })
    }
}

fn figure(name: &str, label: &str, unit: Unit, values: [Option<f64>; 2]) -> Figure {
    let [before, after] = values.map(|value| value.filter(|value| value.is_finite()));
    Figure { name: name.into(), before, after, label: label.into(), unit }
}

fn rate_figure(measure: Measure, values: [Option<f64>; 2]) -> Figure {
    let (name, label) = match measure {
        Measure::Stalls => ("stopped_share", "stopped"),
        Measure::PageFaults => ("page_faults_per_second", "page faults"),
        Measure::Bytes => ("migrated_bytes_per_second", "bytes moved"),
    };
    figure(name, label, Unit::for_measure(measure), values)
}

fn longest_stall_figure(values: [Option<f64>; 2]) -> Figure {
    figure("longest_stall_ns", "longest stall", Unit::Nanos, values)
}

/// Only a run that could see something can say that there was none of it.
fn if_shown(run: &Run, events: EventMask, value: f64) -> Option<f64> {
    (value > 0.0 || run.why_incomplete(events).is_none()).then_some(value)
}

/// Whether a certain rate is zero only because nothing proves what was seen.
fn is_unproved_zero(measure: Measure, certain: f64, possible: f64) -> bool {
    // Many a healthy exit leaves a few milliseconds of possible stall.
    let scale = measure.scale();
    certain == 0.0 && possible > if scale.is_share { scale.least_share() } else { 0.0 }
}

/// `value` is a figure that follows from the certain part of `sample`.
fn if_proved(run: &Run, measure: Measure, sample: &Sample, value: f64) -> Option<f64> {
    let possible = if sample.possible > 0.0 { sample.possible_rate() } else { 0.0 };
    if_shown(run, measure.events(), value)
        .filter(|_| !is_unproved_zero(measure, sample.certain, possible))
}

fn rate_if_shown(run: &Run, measure: Measure, sample: &Sample) -> Option<f64> {
    if_proved(run, measure, sample, sample.rate())
}

/// The figures of stalls, for a group of each run.
fn for_stalls(runs: &[Run; 2], groups: [Option<&Group>; 2]) -> Vec<Figure> {
    let both = |value: &dyn Fn(&Group) -> f64| {
        [0, 1].map(|side| {
            let group = groups[side]?;
            if_proved(&runs[side], Measure::Stalls, group.sample(Measure::Stalls), value(group))
        })
    };
    let per_second = |group: &Group, amount: f64| match amount {
        0.0 => 0.0,
        _ => amount / group.sample(Measure::Stalls).seconds,
    };
    let longest = |group: &Group| {
        let stalls = group.stopped.iter().flat_map(|process| &process.stalls.longest);
        stalls.map(|stall| stall.duration_ns).max().unwrap_or(0) as f64
    };
    let mut figures =
        vec![rate_figure(Measure::Stalls, both(&|group| group.sample(Measure::Stalls).rate()))];
    for &cause in Cause::ALL {
        let shares = both(&|group| {
            let parts = group.stopped.iter().flat_map(|process| &process.causes);
            per_second(
                group,
                parts.filter(|part| part.cause == cause).map(|part| seconds(part.stopped_ns)).sum(),
            )
        });
        if shares.iter().any(|share| *share > Some(0.0)) {
            let (name, label) =
                (format!("{}_share", cause.name()), format!("  by {}", cause.meaning()));
            figures.push(figure(&name, &label, Unit::Share, shares));
        }
    }
    let rates = both(&|group| per_second(group, group.sample(Measure::Stalls).count as f64));
    figures.push(figure("stalls_per_second", "stalls", Unit::PerSecond, rates));
    figures.push(longest_stall_figure(both(&longest)));
    figures
}

/// Stalls are those of the job, or on a host those of the most stopped process. The rest is of all together.
pub(super) fn for_runs(runs: &[Run; 2]) -> Vec<Figure> {
    let nobody = Group::default();
    let worst = runs
        .each_ref()
        .map(|run| Some(run.worst(Measure::Stalls).map_or(&nobody, |worst| worst.1)));
    let mut figures = for_stalls(runs, worst);
    if runs.iter().all(Run::is_of_a_command) {
        let shown = |value: fn(&Run) -> f64| {
            runs.each_ref()
                .map(|run| if_proved(run, Measure::Stalls, &run.job(Measure::Stalls), value(run)))
        };
        let is_of_one_process = |run: &Run| {
            let stopped =
                run.report.processes.iter().filter(|process| process.stalls.stopped_ns > 0);
            stopped.count() <= run.report.executions.len() && run.groups.len() <= 1
        };
        // The causes of several workers' stalls overlap, so only each worker's own figures have them.
        if !runs.iter().all(is_of_one_process) {
            figures.truncate(1);
            figures.push(longest_stall_figure(shown(|run| run.longest_stall_ns() as f64)));
        }
        figures[0] = rate_figure(Measure::Stalls, shown(|run| run.job(Measure::Stalls).rate()));
    }
    let rates = |events: EventMask, total: &dyn Fn(&Run) -> f64| {
        runs.each_ref().map(|run| if_shown(run, events, total(run) / run.seconds()))
    };
    for measure in [Measure::PageFaults, Measure::Bytes] {
        let total = |run: &Run| rate_if_shown(run, measure, &run.sum(measure));
        figures.push(rate_figure(measure, runs.each_ref().map(total)));
    }
    type OfGpu = fn(&GpuReport) -> u64;
    let of_gpus: [(&str, &str, EventMask, OfGpu); 3] = [
        ("vm_faults_per_second", "VM faults", EventMask::VM_FAULT, |gpu| gpu.vm_faults),
        ("resets_per_second", "resets", EventMask::GPU_PRE_RESET, |gpu| gpu.resets),
        ("throttles_per_second", "throttles", EventMask::POWER, |gpu| gpu.throttles),
    ];
    for (name, label, events, count) in of_gpus {
        let total =
            |run: &Run| run.report.gpus.iter().fold(0.0, |sum, gpu| sum + count(gpu) as f64);
        figures.push(figure(name, label, Unit::PerSecond, rates(events, &total)));
    }
    figures
}

fn matched(key: &Key, figures: Vec<Figure>) -> MatchedFigures {
    MatchedFigures {
        name: key.name.as_ref().map(Text::new),
        rank: key.rank,
        figures,
        title: key.to_string(),
    }
}

pub(super) fn for_processes(runs: &[Run; 2]) -> Vec<MatchedFigures> {
    let keys: BTreeSet<&Key> = runs.iter().flat_map(|run| run.groups.keys()).collect();
    let stopped = |key: &Key| {
        let groups = runs.iter().filter_map(|run| run.groups.get(key));
        groups.map(|group| group.sample(Measure::Stalls).certain).sum::<f64>()
    };
    let mut keys = Vec::from_iter(keys);
    keys.sort_by(|one, other| stopped(other).total_cmp(&stopped(one)));
    keys.into_iter().map(|key| process_figures(runs, key)).collect()
}

fn process_figures(runs: &[Run; 2], key: &Key) -> MatchedFigures {
    let groups = runs.each_ref().map(|run| run.groups.get(key));
    let mut figures = for_stalls(runs, groups);
    for measure in [Measure::PageFaults, Measure::Bytes] {
        let rate = |side: usize| rate_if_shown(&runs[side], measure, groups[side]?.sample(measure));
        figures.push(rate_figure(measure, [0, 1].map(rate)));
    }
    matched(key, figures)
}

pub(super) fn for_regions(runs: &[Run; 2]) -> Vec<MatchedFigures> {
    let mut regions = BTreeMap::<Key, [Vec<&RegionReport>; 2]>::new();
    for (side, Run { report, .. }) in runs.iter().enumerate() {
        for region in &report.regions {
            let rank = report.sources.get(region.source).and_then(|source| source.rank);
            regions.entry(Key { rank, name: Some(region.name.clone().into()) }).or_default()[side]
                .push(region);
        }
    }
    regions.iter().map(|(key, sides)| region_figures(key, sides)).collect()
}

fn region_figures(key: &Key, sides: &[Vec<&RegionReport>; 2]) -> MatchedFigures {
    type Amount = fn(&RegionReport) -> f64;
    let ratio = |above: Amount, below: Amount| {
        sides.each_ref().map(|regions| {
            let sum = |amount: Amount| regions.iter().fold(0.0, |sum, region| sum + amount(region));
            let is_shown = sum(above) > 0.0 || regions.iter().all(|region| region.complete);
            is_shown.then(|| sum(above) / sum(below))
        })
    };
    let length: Amount = |region| seconds(region.total_ns);
    let bounded = |measure: Measure, certain: Amount, possible: Amount| {
        let (certain, possible) = (ratio(certain, length), ratio(possible, length));
        let rate = |side: usize| {
            let (certain, possible) = certain[side].zip(possible[side])?;
            (!is_unproved_zero(measure, certain, possible)).then_some(certain)
        };
        rate_figure(measure, [0, 1].map(rate))
    };
    let mean = ratio(|region| region.total_ns as f64, |region| region.count as f64);
    let figures = vec![
        figure("mean_ns", "mean time", Unit::Nanos, mean),
        bounded(
            Measure::Stalls,
            |region| seconds(region.stall_ns),
            |region| seconds(region.possible_stall_ns.unwrap_or(region.total_ns)),
        ),
        rate_figure(Measure::PageFaults, ratio(|region| region.page_faults as f64, length)),
        bounded(
            Measure::Bytes,
            |region| region.certain_bytes_to_gpu as f64 + region.certain_bytes_to_system as f64,
            |region| region.bytes_to_gpu as f64 + region.bytes_to_system as f64,
        ),
    ];
    matched(key, figures)
}
