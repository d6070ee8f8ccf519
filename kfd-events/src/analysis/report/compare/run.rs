//! One side of a comparison, with its processes grouped by name and rank.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::chance::{Sample, Scale};
use crate::analysis::report::Report;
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

    fn sample_of(self, process: &ProcessReport) -> Sample {
        let ProcessReport { page_faults, migrations, .. } = process;
        let (record, faults) = (seconds(process.observed_ns), page_faults.count.unwrap_or(0));
        let sum = |both: [Option<u64>; 2]| both.into_iter().flatten().fold(0, u64::saturating_add);
        let possible_bytes = sum([migrations.bytes_to_gpu, migrations.bytes_to_system]);
        let certain_bytes =
            sum([migrations.certain_bytes_to_gpu, migrations.certain_bytes_to_system]);
        match self {
            Self::Stalls => stalls(process),
            Self::PageFaults => Sample::chance_for_equal_parts(faults, faults, record),
            Self::Bytes => Sample {
                certain: certain_bytes as f64,
                ..Sample::chance_for_equal_parts(
                    migrations.count.unwrap_or(0),
                    possible_bytes,
                    record,
                )
            },
        }
    }
}

pub(super) fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

fn stalls(process: &ProcessReport) -> Sample {
    let (stalls, certain) = (&process.stalls, seconds(process.stalls.stopped_ns));
    let longest: Vec<f64> = stalls.longest.iter().map(|stall| seconds(stall.duration_ns)).collect();
    // No other stall is longer than the last of those that are listed.
    let others = (certain - longest.iter().sum::<f64>()) * longest.last().unwrap_or(&certain);
    Sample {
        count: process.causes.iter().map(|cause| cause.stalls).fold(0, u64::saturating_add),
        certain,
        possible: seconds(stalls.possible_ns.unwrap_or(process.observed_ns)).max(certain),
        squares: longest.iter().map(|length| length * length).sum::<f64>() + others.max(0.0),
        seconds: seconds(process.observed_ns).max(certain),
    }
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
    pub(super) fn sample(&self, measure: Measure) -> Sample {
        self.samples[measure as usize]
    }

    /// Adds the processes of one input, which were there for `present` seconds of its `length`.
    fn add(&mut self, processes: Vec<&'a ProcessReport>, present: f64, length: f64) {
        let records: f64 = processes.iter().map(|process| seconds(process.observed_ns)).sum();
        let worst = processes.iter().copied().max_by_key(|process| process.stalls.stopped_ns);
        // Workers that run side by side are often stopped together, and wait for the slowest.
        let stopped =
            if records > length * 1.5 { Vec::from_iter(worst) } else { processes.clone() };
        for measure in Measure::ALL {
            let counted = if measure == Measure::Stalls { &stopped } else { &processes };
            let mut sum = counted
                .iter()
                .map(|process| measure.sample_of(process))
                .fold(Sample::default(), Sample::plus);
            sum.seconds = if counted.is_empty() { present } else { sum.seconds }.min(length);
            self.samples[measure as usize] = self.sample(measure).plus(sum);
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
            groups.entry(key).or_default().add(
                processes,
                seconds(present),
                seconds(source.observed_ns),
            );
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

    /// What the processes with this key had, or `None` if nothing shows that they ran. A command
    /// that is the same as in the `other` run may have done without them.
    pub(super) fn sample(&self, key: &Key, measure: Measure, other: &Self) -> Option<Sample> {
        if let Some(group) = self.groups.get(key) {
            return Some(group.sample(measure));
        }
        let is_same_command = self.is_of_a_command()
            && (self.groups.is_empty()
                || self.groups.keys().any(|key| other.groups.contains_key(key)));
        is_same_command.then(|| Sample { seconds: self.seconds(), ..Sample::default() })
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
