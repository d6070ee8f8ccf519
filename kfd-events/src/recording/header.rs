//! What a stream says about where it was made.

use std::env;

use super::command_line::without_values;
use super::launcher::{job_in, rank_in};
use crate::event::coverage::{Coverage, Processes};
use crate::event::gpu::PciAddress;
use crate::event::segment::Segment;
use crate::event::text::Text;
use crate::event::units::{BootTime, DEFAULT_PAGE_SIZE, GpuId, Pid};
use crate::sys::clock::wall_clock_offset;
use crate::sys::files::read_value;
use crate::sys::page_size;

/// The variables that remedies name, apart from `HSA_XNACK`. Any other could hold a secret.
const TUNING_VARIABLES: &[&str] = &[
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY",
    "GLIBC_TUNABLES",
    "GPU_MAX_HW_QUEUES",
    "GPU_PINNED_MIN_XFER_SIZE",
    "HIP_LAUNCH_BLOCKING",
    "HSA_ENABLE_SDMA",
    "HSA_USERPTR_FOR_PAGED_MEM",
    "HSA_USE_SVM",
    "MALLOC_CONF",
    "MALLOC_MMAP_MAX_",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_TRIM_THRESHOLD_",
    "MIMALLOC_PURGE_DELAY",
    "TCMALLOC_RELEASE_RATE",
];

/// A kind of input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Format {
    /// A recording, or a live stream.
    Recording,
    /// Lines copied from an event descriptor. They do not say what was subscribed to or lost.
    #[default]
    KernelLines,
    /// A log that the ROCm runtime wrote for `HSA_SVM_PROFILE`. It has no pids, and shows a retry
    /// as a restore.
    RuntimeLog,
    /// The kernel's log. It tells of faults, resets, timeouts and throttling, and of no stalls. If it
    /// has dates, its times count from 1970.
    KernelLog,
    /// What `amd-smi event` printed. It does not say what was lost.
    AmdSmi,
    /// A job's own output, of which only the ROCm runtime's fatal errors are read.
    JobOutput,
}

impl Format {
    /// Whether it is made of messages for people, and has no events.
    pub fn is_log(self) -> bool {
        matches!(self, Self::KernelLog | Self::JobOutput)
    }
}

/// Where, when and how a stream was collected. Inputs other than recordings leave nearly all unset.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Header {
    /// The kind of input.
    pub format: Format,
    /// The host's name.
    pub host: Option<String>,
    /// The kernel's id for that boot. Times and pids compare only within one.
    pub boot_id: Option<String>,
    /// The kernel's release.
    pub kernel: Option<String>,
    /// The scheduler's id for the job.
    pub job: Option<String>,
    /// The rank within the job.
    pub rank: Option<u32>,
    /// The command that was watched, or else the one that watched: its program, its script or module,
    /// and the names of its options. Any other word could be a secret, and is neither written nor read.
    pub command: Vec<Text>,
    /// Of the environment, only `*_VISIBLE_DEVICES` and a few variables that tune ROCm or the allocator.
    pub environment: Vec<(String, String)>,
    /// What could be seen at the start.
    pub coverage: Coverage,
    /// When collection began.
    pub started: Option<BootTime>,
    /// `CLOCK_REALTIME` minus `CLOCK_BOOTTIME` at that moment, in nanoseconds.
    pub wall_clock_offset: Option<i64>,
    /// A process that only watches. A reset evicts it too, which reports leave out.
    pub watcher: Option<Pid>,
    /// The only processes that the stream is about. Empty if it is not limited to a list.
    pub pids: Vec<Pid>,
    /// The only workload that the stream is about, as it was asked for.
    pub workload: Option<String>,
    /// The only GPUs of a log that the stream is about. Empty if it is not limited to a list.
    pub(crate) devices: Vec<PciAddress>,
    /// Whether some of a log's messages about crashes are left out, because of their kind.
    pub(crate) omits_messages: bool,
    /// What had to be assumed to read its dates.
    pub(crate) assumption: Option<&'static str>,
    pub(crate) page_size: Option<u64>,
    /// Whether a recording ends with a count of its lines. The first release wrote none.
    pub(crate) counts_lines: bool,
    /// Set if a flight recorder wrote it.
    pub(crate) segment: Option<Segment>,
    /// Whether `pids` were picked from a stream of all processes.
    pub(crate) is_narrowed_from_all: bool,
}

impl Header {
    /// The size of the pages that the raw lines count in; 4096 unless the input says otherwise.
    pub fn page_size(&self) -> u64 {
        self.page_size.unwrap_or(DEFAULT_PAGE_SIZE)
    }

    /// Describes this process and host, now.
    pub fn capture(coverage: Coverage) -> Self {
        let lossy = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        let current = Self { counts_lines: true, ..Self::default() };
        let mut environment: Vec<(String, String)> = env::vars_os()
            .map(|(name, value)| (lossy(&name), lossy(&value)))
            .filter(|(name, _)| current.keeps_variable(name))
            .collect();
        environment.sort();
        let words = Vec::from_iter(env::args_os().map(|word| Text::new(word.as_encoded_bytes())));
        Self {
            format: Format::Recording,
            host: nix::unistd::gethostname().ok().map(|name| lossy(&name)),
            boot_id: read_value("/proc/sys/kernel/random/boot_id"),
            kernel: read_value("/proc/sys/kernel/osrelease"),
            job: job_in(&variable),
            rank: rank_in(&variable),
            command: without_values(&words),
            environment,
            started: Some(BootTime::now()),
            wall_clock_offset: Some(wall_clock_offset()),
            watcher: None,
            pids: Vec::new(),
            workload: None,
            devices: Vec::new(),
            omits_messages: false,
            assumption: None,
            counts_lines: true,
            segment: None,
            is_narrowed_from_all: false,
            page_size: Some(if coverage.simulated { DEFAULT_PAGE_SIZE } else { page_size() }),
            coverage,
        }
    }

    /// Whether a variable is in `environment` if it was set. The first release kept fewer.
    pub(crate) fn keeps_variable(&self, name: &str) -> bool {
        name == "HSA_XNACK"
            || name.ends_with("_VISIBLE_DEVICES")
            || self.counts_lines && TUNING_VARIABLES.contains(&name)
    }

    /// When the stream begins, if that is in the middle of a flight recorder's run. Its first notes
    /// and stalls can be older.
    pub(crate) fn resumed(&self) -> Option<BootTime> {
        self.started.filter(|&started| self.segment.is_some_and(|segment| segment.run < started))
    }

    /// Says that the stream is only about these pids. An empty list changes nothing.
    pub(crate) fn limit_to(&mut self, pids: &[Pid]) {
        if !pids.is_empty() {
            self.pids = pids.to_vec();
            self.narrow();
        }
    }

    pub(crate) fn limit_to_workload(&mut self, name: &str) {
        self.workload = Some(name.into());
        self.narrow();
    }

    fn narrow(&mut self) {
        if self.coverage.processes == Processes::All {
            (self.coverage.processes, self.is_narrowed_from_all) = (Processes::Command, true);
        }
    }

    /// Whether its processes were picked by their pids or their workload.
    pub(crate) fn is_picked(&self) -> bool {
        !self.pids.is_empty() || self.workload.is_some()
    }

    pub(crate) fn device_of(&self, gpu: Option<GpuId>) -> Option<PciAddress> {
        self.coverage.gpus.iter().find(|it| Some(it.id) == gpu).map(|it| it.pci)
    }
}
