//! One side of a comparison, with its processes grouped by name and rank.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::chance::Scale;
use super::sample::{Sample, Series};
use crate::analysis::collections::add;
use crate::analysis::report::Report;
use crate::analysis::report::describe::executions::Execution;
use crate::analysis::report::figures::{ProcessReport, Source};
use crate::analysis::track::completeness::IncompleteReason;
use crate::event::kind::EventMask;
use crate::event::text::Text;
use crate::event::words::{Count, Nanos};

/// What a run can cost, the gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Measure {
    Stalls,
    PageFaults,
    Bytes,
}

impl Measure {
    pub(super) const ALL: [Self; 3] = [Self::Stalls, Self::PageFaults, Self::Bytes];

    pub(super) fn events(self) -> EventMask {
        match self {
            Self::Stalls => EventMask::QUEUES,
            Self::PageFaults => EventMask::PAGE_FAULT_START,
            Self::Bytes => EventMask::MIGRATE_END,
        }
    }

    /// Faults and migrations come in bursts, so only a large change in them counts.
    pub(super) fn scale(self) -> Scale {
        match self {
            Self::Stalls => Scale { negligible: 0.01, least_ratio: 1.25, is_share: true },
            Self::PageFaults => Scale { negligible: 1.0, least_ratio: 2.0, is_share: false },
            Self::Bytes => Scale { negligible: 1e6, least_ratio: 2.0, is_share: false },
        }
    }

    /// When an input had this, whichever of its processes it was.
    fn timeline(self, source: &Source) -> &[u64] {
        match self {
            Self::Stalls => &source.timeline.stall_ns,
            Self::PageFaults => &source.timeline.page_faults,
            Self::Bytes => &source.timeline.migrated_bytes,
        }
    }

    /// A process's amounts, without their times.
    fn sample_of(self, process: &ProcessReport) -> Sample {
        let ProcessReport { stalls, page_faults, migrations, .. } = process;
        let sum =
            |both: [Option<u64>; 2]| both.into_iter().flatten().map(|bytes| bytes as f64).sum();
        let (faults, alive) = (
            page_faults.count.unwrap_or(0),
            Sample { seconds: seconds(process.observed_ns), ..Sample::default() },
        );
        match self {
            Self::Stalls => Sample {
                count: process.causes.iter().map(|cause| cause.stalls).fold(0, u64::saturating_add),
                certain: seconds(stalls.stopped_ns),
                possible: seconds(
                    stalls.possible_ns.unwrap_or(process.observed_ns).max(stalls.stopped_ns),
                ),
                seconds: seconds(process.observed_ns.max(stalls.stopped_ns)),
                largest: stalls.longest.iter().map(|stall| seconds(stall.duration_ns)).collect(),
                is_felt: process.has_felt_stalls,
                ..alive
            },
            Self::PageFaults => {
                Sample { count: faults, certain: faults as f64, possible: faults as f64, ..alive }
            }
            Self::Bytes => Sample {
                count: migrations.count.unwrap_or(0),
                certain: sum([migrations.certain_bytes_to_gpu, migrations.certain_bytes_to_system]),
                possible: sum([migrations.bytes_to_gpu, migrations.bytes_to_system]),
                ..alive
            },
        }
    }

    fn sum_of(self, processes: &[&ProcessReport]) -> Sample {
        processes
            .iter()
            .map(|process| self.sample_of(process))
            .fold(Sample::default(), Sample::plus)
    }
}

pub(super) fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// What a process or a region is matched by.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) rank: Option<u32>,
    pub(super) name: Option<Vec<u8>>,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => Text::new(name).fmt(f)?,
            None => f.write_str("a process with no name")?,
        }
        self.rank.map_or(Ok(()), |rank| write!(f, " (rank {rank})"))
    }
}

/// The processes of one run that have the same key.
#[derive(Debug, Clone, Default)]
pub(super) struct Group<'a> {
    /// One for each measure.
    samples: [Sample; 3],
    /// The processes whose stalls are in the sample.
    pub(super) stopped: Vec<&'a ProcessReport>,
}

impl<'a> Group<'a> {
    pub(super) fn sample(&self, measure: Measure) -> &Sample {
        &self.samples[measure as usize]
    }

    /// Adds the processes of one input, which were there for `present` seconds.
    fn add(&mut self, processes: Vec<&'a ProcessReport>, present: f64, source: &Source) {
        let length = seconds(source.observed_ns);
        let records: f64 = processes.iter().map(|process| seconds(process.observed_ns)).sum();
        let worst = processes.iter().copied().max_by_key(|process| process.stalls.stopped_ns);
        // Workers that run side by side are often stopped together, and wait for the slowest.
        let stopped =
            if records > length * 1.5 { Vec::from_iter(worst) } else { processes.clone() };
        for measure in Measure::ALL {
            let counted = if measure == Measure::Stalls { &stopped } else { &processes };
            let mut sum = measure.sum_of(counted);
            sum.seconds = if counted.is_empty() { present } else { sum.seconds }.min(length);
            let of_process = |process: &&ProcessReport| {
                Series::new(
                    seconds(process.observed_ns),
                    seconds(process.stalls.stopped_ns),
                    &process.stall_ns,
                )
            };
            let own = counted
                .iter()
                .map(of_process)
                .reduce(Series::then)
                .filter(|_| measure == Measure::Stalls);
            sum.executions.push(own.unwrap_or_else(|| {
                Series::new(sum.seconds, sum.certain, measure.timeline(source))
            }));
            let total = &mut self.samples[measure as usize];
            *total = std::mem::take(total).plus(sum);
        }
        self.stopped.extend(stopped);
    }
}

pub(super) struct Run<'a> {
    pub(super) report: &'a Report,
    /// `before` or `after`.
    pub(super) label: &'static str,
    pub(super) groups: BTreeMap<Key, Group<'a>>,
}

impl<'a> Run<'a> {
    pub(super) fn new(report: &'a Report, label: &'static str) -> Self {
        let mut by_input = BTreeMap::<(usize, Option<&[u8]>), Vec<&ProcessReport>>::new();
        for (source, conditions) in report.conditions.iter().enumerate() {
            by_input.extend(
                conditions.presence.keys().map(|name| ((source, Some(&name[..])), Vec::new())),
            );
        }
        for process in &report.processes {
            let name = process.name.as_ref().map(Text::as_bytes);
            by_input.entry((process.source, name)).or_default().push(process);
        }
        let mut groups = BTreeMap::<Key, Group>::new();
        for ((place, name), processes) in by_input {
            let Some((source, conditions)) =
                report.sources.get(place).zip(report.conditions.get(place))
            else {
                continue;
            };
            let present = name.and_then(|name| conditions.presence.get(name)).copied().unwrap_or(0);
            let key = Key { rank: source.rank, name: name.map(Into::into) };
            groups.entry(key).or_default().add(processes, seconds(present), source);
        }
        Self { report, label, groups }
    }

    pub(super) fn ranks(&self) -> BTreeSet<Option<u32>> {
        self.report.sources.iter().map(|source| source.rank).collect()
    }

    /// How long it lasts. Inputs of one rank are repeats, and those of different ranks run at once.
    pub(super) fn seconds(&self) -> f64 {
        let total: f64 = self.report.sources.iter().map(|source| seconds(source.observed_ns)).sum();
        total / self.ranks().len().max(1) as f64
    }

    /// The group with the most of something.
    pub(super) fn worst(&self, measure: Measure) -> Option<(&Key, &Group<'a>)> {
        let amount =
            |group: &Group| (group.sample(measure).certain, group.sample(measure).possible);
        self.groups.iter().max_by(|one, other| {
            amount(one.1).partial_cmp(&amount(other.1)).unwrap_or(std::cmp::Ordering::Equal)
        })
    }

    /// The amounts of all processes together.
    pub(super) fn sum(&self, measure: Measure) -> Sample {
        Sample {
            seconds: self.seconds(),
            ..measure.sum_of(&Vec::from_iter(&self.report.processes))
        }
    }

    /// What a command had as a whole. Its stall time is that in which any of its workers was stopped.
    pub(super) fn job(&self, measure: Measure) -> Sample {
        let Report { executions, conditions, sources, processes, .. } = self.report;
        let mut parts = vec![(Vec::new(), Vec::new()); executions.len()];
        for process in processes {
            parts[conditions[process.source].execution].0.push(process);
        }
        for (source, input) in sources.iter().zip(conditions) {
            let (timeline, shape) = (measure.timeline(source), &mut parts[input.execution].1);
            shape.resize(timeline.len(), 0);
            shape.iter_mut().zip(timeline).for_each(|(sum, amount)| add(sum, *amount));
        }
        let of_execution =
            |(execution, (processes, shape)): (&Execution, &(Vec<&ProcessReport>, Vec<u64>))| {
                let mut sum =
                    Sample { seconds: seconds(execution.observed_ns), ..measure.sum_of(processes) };
                let shape = if measure == Measure::Stalls {
                    (sum.certain, sum.possible) =
                        (seconds(execution.stopped_ns), seconds(execution.possible_ns));
                    &execution.stall_ns
                } else {
                    shape
                };
                Sample { executions: vec![Series::new(sum.seconds, sum.certain, shape)], ..sum }
            };
        executions.iter().zip(&parts).map(of_execution).fold(Sample::default(), Sample::plus)
    }

    /// For how long each execution's longest-lived process used a GPU. `None` if no process is known.
    pub(super) fn gpu_seconds(&self) -> Option<f64> {
        let samples = self.groups.values().map(|group| group.sample(Measure::Stalls));
        samples.map(|sample| sample.seconds / sample.executions.len() as f64).reduce(f64::max)
    }

    pub(super) fn longest_stall_ns(&self) -> u64 {
        let stalls = self.report.processes.iter().flat_map(|process| &process.stalls.longest);
        stalls.map(|stall| stall.duration_ns).max().unwrap_or(0)
    }

    pub(super) fn is_of_a_command(&self) -> bool {
        self.report.conditions.iter().all(|input| input.is_of_a_command())
    }

    pub(super) fn asks_for_xnack(&self) -> bool {
        self.report.conditions.iter().any(|input| input.setting("HSA_XNACK") == Some(Some("1")))
    }

    pub(super) fn collects(&self, events: EventMask) -> bool {
        self.report.conditions.iter().all(|input| input.collects(events))
    }

    pub(super) fn why_incomplete(&self, events: EventMask) -> Option<IncompleteReason> {
        self.report.conditions.iter().find_map(|input| input.why_incomplete(events))
    }

    pub(super) fn describe(&self) -> String {
        let sources = &self.report.sources;
        let name = match &sources[..] {
            [Source { file: Some(file), .. }] => Text::new(file).to_string(),
            _ => Count(sources.len() as u64, "input").to_string(),
        };
        let events = sources.iter().map(|source| source.events).fold(0, u64::saturating_add);
        let simulated =
            if sources.iter().any(|source| source.simulated) { " (simulated)" } else { "" };
        format!(
            "{name}: {} in {}{simulated}",
            Count(events, "event"),
            Nanos((self.seconds() * 1e9) as u64)
        )
    }
}
