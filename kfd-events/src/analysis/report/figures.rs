//! The parts of a report. Field names are the keys of its JSON.

use std::collections::BTreeMap;
use std::fmt;

use crate::analysis::odd_ones::Signature;
use crate::analysis::track::blind_spot::BlindSpot;
use crate::analysis::track::causes::blame::{Blame, CauseBasis};
use crate::analysis::track::completeness::{KindCoverage, Unfollowed};
use crate::analysis::track::incidents::incident::IncidentCounts;
use crate::analysis::track::span::Ending;
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::coverage::Processes;
use crate::event::gpu::PciAddress;
use crate::event::kind::EventKind;
use crate::event::progress::{QueueHead, WorkState};
use crate::event::segment::Unrecorded;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::event::words::Nanos;
use crate::event::workload::Workload;
use crate::recording::header::Format;

/// Gives each part the same derives, and room to grow.
macro_rules! parts {
    ($($part:item)*) => {$(
        #[derive(Debug, Clone, PartialEq, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
        #[non_exhaustive]
        $part
    )*};
}

parts! {
    /// One input.
    pub struct Source {
        /// Its file's name, unless it was live.
        pub file: Option<String>,
        /// Its kind.
        pub format: Format,
        /// The host that it is from.
        pub host: Option<String>,
        /// The scheduler's id for the job.
        pub job: Option<String>,
        /// The rank within the job.
        pub rank: Option<u32>,
        /// Whether it is from the simulator.
        pub simulated: bool,
        /// How the watched command ended, as a shell gives it. `None` if the input does not say.
        pub exit_status: Option<u8>,
        /// The driver's events in it.
        pub events: u64,
        /// When it begins, in nanoseconds since 1970.
        pub start_unix_ns: Option<i64>,
        /// How long it lasts.
        pub observed_ns: u64,
        /// For how much of that the host slept, which does not count as a stall.
        pub slept_ns: u64,
        /// What it could see.
        pub coverage: SourceCoverage,
        /// When things happened.
        pub timeline: Timeline,
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(crate) is_worth_a_timeline: bool,
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(crate) has_several_hosts: bool,
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(crate) setup: Setup,
    }

    /// What an input could see.
    pub struct SourceCoverage {
        /// Whose events.
        pub processes: Processes,
        /// What it was meant to show and does not, the gravest first.
        pub blind_spots: Vec<BlindSpot>,
        /// How much of each kind.
        pub kinds: BTreeMap<EventKind, KindCoverage>,
        /// Whether the command had children whose events could not be seen.
        pub unseen_children: bool,
        /// The first 256 descendants that are known to have used a GPU unseen.
        pub unfollowed: Vec<Unfollowed>,
        /// The processes that are older than the watch, and may have been stopped all along.
        pub earlier_stalls: Vec<Pid>,
        /// The first 256 stretches that a flight recorder has no record of.
        pub unrecorded: Vec<Unrecorded>,
        /// Whether it is a recording that ended in good order.
        pub finished: bool,
        /// How many loss items and driver drop counts it holds.
        pub losses: u64,
        /// How many lines could not be read.
        pub malformed: u64,
        /// The lines of a log that look like trouble with a GPU, and that no rule accounts for.
        pub unknown_lines: u64,
        /// The first few of those that differ.
        pub unknown_quotes: Vec<Text>,
        /// What could not be seen, and which figures are lower bounds, for a person.
        pub notes: Vec<String>,
    }


    /// Amounts in 60 equal parts of the time observed.
    pub struct Timeline {
        /// Time stopped, summed over processes.
        pub stall_ns: Vec<u64>,
        /// Bytes moved either way.
        pub migrated_bytes: Vec<u64>,
        /// Page faults.
        pub page_faults: Vec<u64>,
        /// Events that tell of VM faults, resets or throttling.
        pub device_events: Vec<u64>,
        /// Time in which events may be missing, summed over GPUs and lanes.
        pub loss_ns: Vec<u64>,
    }

    /// A job of two or more workers, as a whole.
    ///
    /// | Inputs | A job? |
    /// |---|---|
    /// | One recording of `run` | Yes. Each process that used a GPU is a worker, even if it had no event |
    /// | Recordings of `run` or a `Profiler` with different ranks and one job id | Yes. A rank with no known process is one worker |
    /// | The same with no job id | Only if all were running at one moment |
    /// | A watch of all processes or of a list of pids; any other mix of files | No |
    ///
    /// Ranks from one boot line up by its clock. Others line up by the wall clock, and so only as well as the hosts'
    /// clocks agree; without a wall clock there is no job. The figures cover only the ranks that were given. They are
    /// exact up to at least 8,192 separate stalls, and beyond that the certain and the possible time can move apart.
    pub struct JobReport {
        /// How many workers it has. That is more than are listed if an input had too many.
        pub worker_count: u64,
        /// From the start of its first input to the end of its last.
        pub observed_ns: u64,
        /// The certain time in which one worker or more was stopped.
        pub any_stopped_ns: u64,
        /// The possible time in which that was so. `None` if nothing bounds it.
        pub any_possible_ns: Option<u64>,
        /// The workers, the most stopped first.
        pub workers: Vec<WorkerReport>,
    }

    /// One process of a job, or a rank whose process is not known.
    pub struct WorkerReport {
        /// The input's place in [`Report::sources`](crate::analysis::Report::sources).
        pub source: usize,
        /// Its own rank, or else that of its input.
        pub rank: Option<u32>,
        /// Its pid on its host.
        pub pid: Option<Pid>,
        /// Its name.
        pub name: Option<Text>,
        /// Its certain stall time.
        pub stopped_ns: u64,
        /// Its possible stall time. `None` if nothing bounds it.
        pub possible_ns: Option<u64>,
        /// The certain time in 60 equal parts of the job's, which are the same for every worker.
        pub stall_ns: Vec<u64>,
        /// How its work stood when it was last seen.
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(super) signature: Option<Signature>,
    }

    /// One process in one input.
    pub struct ProcessReport {
        /// The input's place in [`Report::sources`](crate::analysis::Report::sources).
        pub source: usize,
        /// Its pid on the host. `None` if the input has no pids, if the lines could not be tied to
        /// one process, or for the sum of processes that were too many to list.
        pub pid: Option<Pid>,
        /// Its pid inside its own container.
        pub namespace_pid: Option<Pid>,
        /// Its name.
        pub name: Option<Text>,
        /// Its rank in its job, if its launcher gave it one.
        pub rank: Option<u32>,
        /// Whose job it is.
        pub workload: Workload,
        /// The processes that these figures may belong to, where several had that number.
        pub candidates: Vec<CandidateReport>,
        /// Whether they may also belong to a process that the input is not about.
        pub may_be_stranger: bool,
        /// How much of its life the input covers.
        pub observed_ns: u64,
        /// Where the figures come from.
        pub basis: Basis,
        /// When its queues were stopped.
        pub stalls: Stalls,
        /// Its certain stall time by cause, the most costly first.
        pub causes: Vec<CauseReport>,
        /// Its recoverable page faults.
        pub page_faults: PageFaults,
        /// Its migrations.
        pub migrations: Migrations,
        /// Unmap events, of which each GPU sends its own.
        pub unmaps: Option<u64>,
        /// Up to 16 ranges that made two round trips or more, by bytes moved.
        pub ping_pong: Vec<Bounce>,
        /// Whether its GPU work advanced. `None` if its queues were not looked at.
        pub progress: Option<ProgressReport>,
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(crate) is_sum: bool,
        /// The certain stall time in equal parts of `observed_ns`. It is empty if there is none.
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(super) stall_ns: Vec<u64>,
        /// Whether a person would feel some stretch of its stalls.
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(super) has_felt_stalls: bool,
    }

    /// One of the processes that a figure may belong to.
    pub struct CandidateReport {
        /// Its pid on the host.
        pub pid: Option<Pid>,
        /// Its name.
        pub name: Option<Text>,
        /// How long the driver's counter says that it was stopped while it shared the number.
        pub counted_ns: Option<u64>,
    }

    /// Where a process's figures come from.
    #[derive(Copy, Eq)]
    pub enum Basis {
        /// The driver's events.
        #[default]
        Events,
        /// The driver's counters, read once a second. They miss a stall that is still open, and
        /// every figure that they cannot give is `None`.
        Counters,
    }

    /// The times when a process's queues were stopped, united over its GPUs.
    pub struct Stalls {
        /// Closed stalls: restored, or interrupted by loss.
        pub count: Option<u64>,
        /// Their time.
        pub total_ns: u64,
        /// The longest of them.
        pub longest_ns: Option<u64>,
        /// Failed attempts to restore.
        pub retries: Option<u64>,
        /// Stalls that are still open.
        pub open: Option<u64>,
        /// Their time, up to the end of the input.
        pub open_ns: Option<u64>,
        /// The certain time: that in which the queues were provably stopped.
        pub stopped_ns: u64,
        /// The possible time: that in which this cannot be ruled out. `None` if nothing bounds it.
        pub possible_ns: Option<u64>,
        /// The certain time as a fraction of the whole input's.
        pub share: Option<f64>,
        /// The certain time by the trigger that opened each stall; `unknown` if its start was missed.
        pub stopped_ns_by_trigger: BTreeMap<String, u64>,
        /// Whether the true times may be longer.
        pub lower_bound: bool,
        /// Closed stalls that loss cut short.
        pub interrupted: Option<u64>,
        /// Evictions that an exit or an `exec` left open. One is normal.
        pub left_by_exit: Option<u64>,
        /// Stalls that a reset left open.
        pub left_by_reset: Option<u64>,
        /// Restores whose eviction was missed, on all GPUs together.
        pub unpaired: Option<u64>,
        /// Up to five of the longest.
        pub longest: Vec<LongStall>,
    }

    /// A process's recoverable page faults.
    pub struct PageFaults {
        /// How many began.
        pub count: Option<u64>,
        /// Starts without an end, and ends without a start.
        pub unpaired: Option<u64>,
        /// The median time to serve one. Percentiles are at most 1.6 % too high.
        pub p50_ns: Option<u64>,
        /// The 99th percentile.
        pub p99_ns: Option<u64>,
        /// The longest.
        pub max_ns: Option<u64>,
    }

    /// A process's migrations.
    pub struct Migrations {
        /// How many ended.
        pub count: Option<u64>,
        /// How many of those failed.
        pub failed: Option<u64>,
        /// The failures, by errno.
        pub failed_by_errno: BTreeMap<i32, u64>,
        /// Starts without an end, and ends without a start.
        pub unpaired: Option<u64>,
        /// Bytes moved to a GPU. Where the driver's counters do not tell, it is what was asked for.
        pub bytes_to_gpu: Option<u64>,
        /// The same, to the host.
        pub bytes_to_system: Option<u64>,
        /// The part of `bytes_to_gpu` that the driver's counters prove. The rest was only asked for.
        pub certain_bytes_to_gpu: Option<u64>,
        /// The same, to the host.
        pub certain_bytes_to_system: Option<u64>,
        /// Whether fewer bytes may have moved, because the certain figures are lower.
        pub upper_bound: bool,
        /// Bytes a second while moving to a GPU. It is an upper bound where the bytes are.
        pub bandwidth_to_gpu: Option<u64>,
        /// The same, to the host.
        pub bandwidth_to_system: Option<u64>,
    }

    /// A range that goes back and forth.
    ///
    /// A range *bounces* if it makes two round trips or more between the host and a GPU, in pieces of any size. A
    /// buffer that is freed takes its trips with it. But the driver reports no free of a range that is not mapped on a
    /// GPU, so small new buffers at one address can look like one that bounces; the finding then says so.
    pub struct Bounce {
        /// Its first byte.
        #[cfg_attr(feature = "serde", serde(serialize_with = "as_hex"))]
        pub address: u64,
        /// Its size.
        pub size_bytes: u64,
        /// How often it left a place and came back.
        pub round_trips: u64,
        /// The name that the program gave it.
        pub name: Option<String>,
        /// Whether page faults caused at least half of the moves.
        pub by_page_faults: bool,
        /// Whether prefetches made most of its moves to a GPU.
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(crate) is_prefetched: bool,
        /// Whether it always moved as a whole. The driver does not report when such a range is freed.
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(crate) is_one_piece: bool,
    }

    /// One device in one input. What an earlier input from the same boot saw too is counted there.
    pub struct GpuReport {
        /// The input's place in [`Report::sources`](crate::analysis::Report::sources).
        pub source: usize,
        /// The host, pod or file that a log's lines name.
        pub host: Option<String>,
        /// The device, if the input lists its GPUs.
        pub pci: Option<PciAddress>,
        /// Its first partition, if the input says.
        pub gpu_id: Option<GpuId>,
        /// Times that it said it was throttled.
        pub throttles: u64,
        /// VM faults, with repeats merged.
        pub vm_faults: u64,
        /// Resets, each once for all partitions.
        pub resets: u64,
        /// Throttles as this input has them, before any merging.
        pub raw_throttles: u64,
        /// The same for VM faults.
        pub raw_vm_faults: u64,
        /// The same for resets.
        pub raw_resets: u64,
        /// Its incidents of every kind, with repeats merged.
        #[cfg_attr(feature = "serde", serde(skip))]
        pub(super) incidents: IncidentCounts,
    }

    /// What happened during a region, or during all regions of one name.
    pub struct RegionReport {
        /// The input's place in [`Report::sources`](crate::analysis::Report::sources).
        pub source: usize,
        /// The name, exactly as given.
        pub name: String,
        /// How many regions.
        pub count: u64,
        /// Their time.
        pub total_ns: u64,
        /// Events of any kind that were raised inside.
        pub events: u64,
        /// The certain stall time inside.
        pub stall_ns: u64,
        /// The possible stall time inside. `None` if nothing bounds it.
        pub possible_stall_ns: Option<u64>,
        /// Page faults that began inside.
        pub page_faults: u64,
        /// Migrations that ended inside.
        pub migrations: u64,
        /// The most that can have moved to a GPU. A migration that crosses an edge is split by time once it ends.
        pub bytes_to_gpu: u64,
        /// The same, to the host.
        pub bytes_to_system: u64,
        /// The part of `bytes_to_gpu` that the driver's counters prove. The rest was only asked for.
        pub certain_bytes_to_gpu: u64,
        /// The same, to the host.
        pub certain_bytes_to_system: u64,
        /// Whether every kind that these rest on was collected, and no event or stall may be missing.
        pub complete: bool,
        /// Why it is not complete, for a person.
        pub why_incomplete: Option<String>,
    }
}

/// What ran, and on what. The texts are safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct Setup {
    pub(crate) command: Option<String>,
    pub(crate) kernels: Option<String>,
    pub(crate) gpus: Option<String>,
}

/// What the looks at a process's queues showed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ProgressReport {
    /// How its work stood at the last look that could tell.
    pub state: WorkState,
    /// The longest time in which work was waiting and none advanced, stalls included.
    pub longest_no_progress_ns: u64,
    /// The queues that held that work.
    pub queues: Vec<QueueHead>,
}

/// One of a process's longest stalls.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LongStall {
    /// When it began.
    pub start_ns: BootTime,
    /// The same moment in nanoseconds since 1970, if the input knows the wall clock.
    pub start_unix_ns: Option<i64>,
    /// How long the process waited.
    pub duration_ns: u64,
    /// What opened it, unless its start was missed.
    pub trigger: Option<EvictionTrigger>,
    /// Failed attempts to restore.
    pub retries: u64,
    /// How it ended.
    pub ending: Ending,
}

impl Bounce {
    /// Whether it calls for a finding. Fewer round trips are a program that fetches its results.
    pub(super) fn is_ping_pong(&self) -> bool {
        self.by_page_faults && self.round_trips >= 5
    }

    pub(crate) fn bytes_moved(&self) -> u64 {
        self.size_bytes.saturating_mul(self.round_trips).saturating_mul(2)
    }
}

#[cfg(feature = "serde")]
fn as_hex<S: serde::Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&crate::event::words::Hex(*address), serializer)
}

/// How much of the buffers of one name moved, in one input.
#[derive(Debug, Clone, PartialEq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BufferReport {
    /// The input's place in [`Report::sources`](crate::analysis::Report::sources).
    pub source: usize,
    /// The name, exactly as given.
    pub name: String,
    /// The most of it that can have moved to a GPU, counted each time that it did.
    pub bytes_to_gpu: u64,
    /// The same, to the host.
    pub bytes_to_system: u64,
    /// The part of `bytes_to_gpu` that the driver's counters prove. The rest was only asked for.
    pub certain_bytes_to_gpu: u64,
    /// The same, to the host.
    pub certain_bytes_to_system: u64,
    /// Whether every move was seen. If not, the figures are lower bounds.
    pub complete: bool,
    /// Why it is not complete, for a person.
    pub why_incomplete: Option<String>,
    /// The regions in which it moved, the most first. A move counts in every region that was open.
    pub regions: Vec<BufferInRegion>,
}

/// How much of a buffer moved during all regions of one name.
#[derive(Debug, Clone, PartialEq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BufferInRegion {
    /// The regions' name.
    pub name: String,
    /// The most that can have moved to a GPU. A migration that crosses an edge is split by time.
    pub bytes_to_gpu: u64,
    /// The same, to the host.
    pub bytes_to_system: u64,
    /// The part of `bytes_to_gpu` that the driver's counters prove. The rest was only asked for.
    pub certain_bytes_to_gpu: u64,
    /// The same, to the host.
    pub certain_bytes_to_system: u64,
}

impl BufferReport {
    pub(super) fn bytes_moved(&self) -> u64 {
        self.bytes_to_gpu.saturating_add(self.bytes_to_system)
    }
}

/// The stalls of one process that one cause opened. It displays as words that follow "stopped",
/// such as `3.10 s by memory compaction (kcompactd0)`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CauseReport {
    /// The cause.
    pub cause: Cause,
    /// How it is known.
    pub basis: CauseBasis,
    /// How many stalls. Time that only the driver's counters show adds none.
    pub stalls: u64,
    /// Their certain time.
    pub stopped_ns: u64,
    /// The task that cost the most of that, if a probe saw it.
    pub by: Option<Text>,
    /// The most common [frames](crate::Culprit::frames) of their stacks.
    pub frames: Vec<String>,
    /// The most common [callers](crate::Callers::frames) in the process itself, if it stopped itself.
    pub callers: Vec<String>,
    /// The name of their thread.
    pub thread: Option<Text>,
    /// For an unknown cause, those that would fit. Any whose counters rose sharply with the stalls come first.
    pub candidates: Vec<Cause>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) blame: Blame,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) has_other_tasks: bool,
    /// Words that say more than the cause's name does, if a rule has found any.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) closer_cause: Option<&'static str>,
}

impl CauseReport {
    /// The words without the time.
    pub(crate) fn reason(&self) -> impl fmt::Display {
        fmt::from_fn(|f| match self.closer_cause {
            Some(words) if self.cause == Cause::Unknown || self.blame.is_guess() => {
                write!(f, "most likely by {words}")
            }
            Some(words) => {
                self.blame.fmt_among(self.has_other_tasks, f)?;
                write!(f, ", which points to {words}")
            }
            None => self.blame.fmt_among(self.has_other_tasks, f),
        })
    }

    /// Whether nothing at all points to a cause.
    pub(crate) fn is_unexplained(&self) -> bool {
        self.blame.is_unexplained() && self.closer_cause.is_none()
    }
}

impl fmt::Display for CauseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Nanos(self.stopped_ns), self.reason())
    }
}

/// One fault, reset, timeout, hardware error or throttling of a device.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct IncidentReport {
    /// The input's place in [`Report::sources`](crate::analysis::Report::sources).
    pub source: usize,
    /// `vm_fault`, `scheduler_hang`, `ring_timeout`, `reset`, `hardware_error` or `throttle`.
    pub kind: &'static str,
    /// When it began, in nanoseconds since 1970. In JSON it is `time`, in the form of RFC 3339.
    #[cfg_attr(feature = "serde", serde(rename = "time", serialize_with = "as_date"))]
    pub unix_ns: Option<i64>,
    /// The same moment on the input's own clock, if that has any times.
    pub time_ns: Option<BootTime>,
    /// The host, pod or file that a log's line names.
    pub host: Option<String>,
    /// The device, if the input names it.
    pub pci: Option<PciAddress>,
    /// The process concerned, as the host numbers it.
    pub pid: Option<Pid>,
    /// Its name, or that of its thread.
    pub name: Option<Text>,
    /// Whose job that is, if the input shows it.
    pub workload: Option<Workload>,
    /// What happened, for a person. It is safe for a terminal.
    pub detail: String,
}

#[cfg(feature = "serde")]
fn as_date<S: serde::Serializer>(unix_ns: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&unix_ns.map(crate::event::words::rfc_3339), serializer)
}

impl Stalls {
    /// The possible time, if it reads as more than the certain.
    pub(crate) fn notably_possible_ns(&self) -> Option<u64> {
        self.possible_ns
            .filter(|&most| Nanos(most).to_string() != Nanos(self.stopped_ns).to_string())
    }

    /// The words before the certain time, where the true one may read otherwise.
    pub(crate) fn at_least(&self) -> &'static str {
        let reads_the_same = self.possible_ns.is_some() && self.notably_possible_ns().is_none();
        if self.lower_bound && !reads_the_same { "at least " } else { "" }
    }
}

impl ProcessReport {
    /// How to refer to the process, such as `python3 (pid 4242)`. It is safe for a terminal.
    pub fn title(&self) -> String {
        let (None, Some(number)) = (self.pid, self.namespace_pid) else {
            return process_title(self.name.as_ref(), self.rank, self.pid, self.namespace_pid);
        };
        let mut names: Vec<String> = self
            .candidates
            .iter()
            .map(|one| process_title(one.name.as_ref(), None, one.pid, None))
            .collect();
        match (names.len(), self.may_be_stranger) {
            (0, _) => return format!("a process with pid {number} in its own namespace"),
            (1, false) => return names.remove(0),
            (_, true) => names.push(format!("another container's pid {number}")),
            _ => {}
        }
        // The figures are those of all the candidates' stalls together.
        format!("one or more of {}", names.join(" and "))
    }
}

/// An answer, with what it rests on. Its texts are safe for a terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Finding {
    /// The rule's name, such as `ping_pong`. It is stable; the texts are not.
    pub id: &'static str,
    /// How bad.
    pub severity: Severity,
    /// The input's place in [`Report::sources`](crate::analysis::Report::sources).
    pub source: usize,
    /// The process concerned, if it is one.
    pub pid: Option<Pid>,
    /// The device that it is about. It is `None` if there are several, or if the input does not say which is at fault.
    pub pci: Option<PciAddress>,
    /// The job that it is about, if it is one.
    pub workload: Option<Workload>,
    /// Whose problem it is, if the input shows that.
    pub owner: Option<Owner>,
    /// What happened, in one sentence.
    pub summary: String,
    /// What shows it. The host's counters support a cause, and never prove it.
    pub evidence: Vec<String>,
    /// What to try, the narrowest step first, if anything is known that fits this hardware.
    pub remedy: Option<String>,
    /// How far the remedy's first step can be trusted.
    pub confidence: Option<Confidence>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) cost_ns: u64,
    /// The [steps](super::step) of the remedy.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) steps: Vec<String>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) episodes: ToldEpisodes,
}

/// The episodes that a finding tells in full.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct ToldEpisodes {
    /// When each began, on the input's clock and in nanoseconds since 1970, as far as that is known.
    pub(crate) starts: Vec<(BootTime, Option<i64>)>,
    pub(crate) incidents: u64,
}

/// What a [`Report`](super::Report) comes to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum Assessment {
    /// There is a warning or worse.
    Trouble,
    /// There is none, and nothing in the inputs leaves that in doubt.
    Clear,
    /// There is none, but the inputs leave doubt.
    #[default]
    Unknown,
}

/// Whose problem a [`Finding`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Owner {
    /// The program, its data or its settings.
    Job,
    /// The driver, the firmware, the runtime or the host's settings.
    Software,
    /// The GPU, its link, its power or its cooling.
    Hardware,
}

/// How bad a [`Finding`] is. Greater is worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Severity {
    /// Worth knowing; no alarm.
    Info,
    /// It cost time.
    Warning,
    /// A job hung or died.
    Critical,
}

/// How far a remedy can be trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Confidence {
    /// A published report shows that it worked on this architecture.
    Confirmed,
    /// It is worth a try: measure before and after.
    Experiment,
}

/// How to refer to a process, such as `train.py rank 3 (pid 4242)`. It is safe for a terminal.
pub fn process_title(
    name: Option<&Text>,
    rank: Option<u32>,
    pid: Option<Pid>,
    namespace_pid: Option<Pid>,
) -> String {
    let name = match (name, rank) {
        (Some(name), Some(rank)) => Some(format!("{name} rank {rank}")),
        (None, Some(rank)) => Some(format!("rank {rank}")),
        (name, None) => name.map(Text::to_string),
    };
    let in_container = match namespace_pid {
        Some(number) if namespace_pid != pid => format!(", {number} in its container"),
        _ => String::new(),
    };
    match (name, pid) {
        (Some(name), Some(pid)) => format!("{name} (pid {pid}{in_container})"),
        (Some(name), None) => name,
        (None, Some(pid)) => format!("pid {pid}{in_container}"),
        (None, None) => "the process".into(),
    }
}

impl Source {
    /// Whether it lacks something that its format can show. No log says what it has lost.
    pub(crate) fn has_blind_spot(&self) -> bool {
        let is_expected = |spot| self.format.is_log() && spot == BlindSpot::NotARecording;
        self.coverage.blind_spots.iter().any(|&spot| !is_expected(spot))
    }
}
