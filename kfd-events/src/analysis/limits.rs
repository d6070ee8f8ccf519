//! Checks a report against a budget.

use std::time::Duration;

use super::summary::Digest;
use super::summary::processes::Sum;
use super::{GpuReport, KindCoverage, ProcessReport, Report, Source};
use crate::model::kind::EventMask;
use crate::model::words::{Bytes, Count, Nanos};

/// The most that a run may cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// Time stopped, in total, for any one process.
    Stall(Duration),
    /// Bytes migrated, both ways and by all processes together.
    MigratedBytes(u64),
    /// Recoverable page faults of all processes together.
    PageFaults(u64),
    /// VM faults on all devices together.
    VmFaults(u64),
    /// Throttling events on all devices together.
    Throttles(u64),
    /// Resets of all devices together.
    Resets(u64),
}

/// Whether a [`Limit`] held. The text says why not, for a person.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// It held, and everything that it rests on was seen.
    Met,
    /// What was seen is already over it.
    Broken(String),
    /// What was seen is within it, but not everything was seen.
    Unproved(String),
}

/// What a verdict needs to know of an input beyond its figures.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Proof {
    blind_spot: Option<&'static str>,
    missed_part_of_a_stall: bool,
    /// Time stopped of the worst process, if every eviction that may have been harmless was not.
    most_stopped_ns: u64,
}

impl Proof {
    pub(super) fn of(digest: &Digest) -> Self {
        let all = || digest.processes.iter().chain(&digest.other_processes);
        let at_worst = all().map(|totals| {
            totals.get(Sum::WaitedNanos).saturating_add(totals.get(Sum::DoubtfulNanos))
        });
        Self {
            blind_spot: digest.seen.blind_spot(&digest.header),
            missed_part_of_a_stall: all().any(|totals| totals.missed_part_of_a_stall()),
            most_stopped_ns: at_worst.max().unwrap_or(0),
        }
    }

    fn doubt(&self, source: &Source, events: EventMask, limit: Limit) -> Option<String> {
        let is_device_wide = matches!(limit, Limit::Throttles(_) | Limit::Resets(_));
        let is_recording = source.format == crate::model::header::Format::Recording;
        if let Some(blind_spot) = self.blind_spot.filter(|_| !(is_device_wide && is_recording)) {
            return Some(blind_spot.into());
        }
        for kind in events.kinds() {
            match source.coverage.kinds.get(&kind).copied().unwrap_or_default() {
                KindCoverage::Complete => {}
                KindCoverage::Lossy => return Some(format!("{kind} events may have been lost")),
                KindCoverage::NotCollected => {
                    return Some(format!("{kind} events were not collected"));
                }
                KindCoverage::Unknown => {
                    return Some(format!("{kind} events may not arrive from every GPU"));
                }
            }
        }
        match limit {
            _ if !source.coverage.finished => Some("the recording has no end".into()),
            Limit::Stall(_) if self.missed_part_of_a_stall => {
                Some("the start or end of a stall was missed".into())
            }
            Limit::Stall(most) if u128::from(self.most_stopped_ns) > most.as_nanos() => {
                Some(format!(
                    "with an eviction that was never undone, it may be {}",
                    Nanos(self.most_stopped_ns)
                ))
            }
            _ => None,
        }
    }
}

impl Report {
    /// Judges one limit. Loss in kinds that the limit does not rest on makes no difference.
    pub fn check(&self, limit: Limit) -> Verdict {
        let of_processes = |figure: fn(&ProcessReport) -> [Option<u64>; 2]| {
            self.processes.iter().flat_map(figure).flatten().fold(0, u64::saturating_add)
        };
        let of_gpus = |figure: fn(&GpuReport) -> u64| self.gpus.iter().map(figure).sum::<u64>();
        let counted = |found: u64, most: u64, noun: &str| {
            (found > most).then(|| format!("{}, over {most}", Count(found, noun)))
        };
        let (events, excess) = match limit {
            Limit::Stall(most) => {
                let most = u64::try_from(most.as_nanos()).unwrap_or(u64::MAX);
                let worst = self.processes.iter().find(|process| process.stalls.stopped_ns > most);
                let excess = |process: &ProcessReport| {
                    format!(
                        "{} was stopped for {}, over {}",
                        process.title(),
                        Nanos(process.stalls.stopped_ns),
                        Nanos(most)
                    )
                };
                (EventMask::QUEUES, worst.map(excess))
            }
            Limit::MigratedBytes(most) => {
                let found = of_processes(|process| {
                    [process.migrations.bytes_to_gpu, process.migrations.bytes_to_system]
                });
                let excess = (found > most)
                    .then(|| format!("{} migrated, over {}", Bytes(found), Bytes(most)));
                (EventMask::MIGRATE_END, excess)
            }
            Limit::PageFaults(most) => {
                let found = of_processes(|process| [process.page_faults.count, None]);
                (EventMask::PAGE_FAULT_START, counted(found, most, "page fault"))
            }
            Limit::VmFaults(most) => {
                (EventMask::VM_FAULT, counted(of_gpus(|gpu| gpu.vm_faults), most, "VM fault"))
            }
            Limit::Throttles(most) => {
                (EventMask::POWER, counted(of_gpus(|gpu| gpu.throttles), most, "throttle"))
            }
            Limit::Resets(most) => {
                (EventMask::GPU_PRE_RESET, counted(of_gpus(|gpu| gpu.resets), most, "reset"))
            }
        };
        let doubt = || {
            self.proofs
                .iter()
                .zip(&self.sources)
                .find_map(|(proof, source)| proof.doubt(source, events, limit))
        };
        match excess {
            Some(excess) => Verdict::Broken(excess),
            None if self.sources.is_empty() => Verdict::Unproved("there is no input".into()),
            None => doubt().map_or(Verdict::Met, Verdict::Unproved),
        }
    }
}

impl ProcessReport {
    /// How to refer to the process, such as `python3 (pid 4242)`. It is safe for a terminal.
    pub fn title(&self) -> String {
        match (&self.name, self.pid) {
            (Some(name), Some(pid)) => format!("{name} (pid {pid})"),
            (Some(name), None) => name.to_string(),
            (None, Some(pid)) => format!("pid {pid}"),
            (None, None) => "the process".into(),
        }
    }
}
