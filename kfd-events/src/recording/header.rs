//! What a recording says about where it was made.

use std::env;

use super::fields::{Fields, Tag};
use crate::decode::DEFAULT_PAGE_SIZE;
use crate::host::gpu::Traits;
use crate::host::observer::wall_clock_offset;
use crate::host::{page_size, read_value};
use crate::{BootTime, Coverage, DriverVersion, Gap, GapSubject, Gpu, GpuId, Pid, Processes, Text};

/// Launchers' variables, the innermost first: torchrun runs inside srun.
const RANK_VARIABLES: &[&str] =
    &["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "FLUX_TASK_RANK", "SLURM_PROCID"];
const JOB_VARIABLES: &[&str] =
    &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "TORCHELASTIC_RUN_ID"];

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
    /// The command that was watched, or else the one that watched.
    pub command: Vec<Text>,
    /// Of the environment, only `HSA_XNACK` and `*_VISIBLE_DEVICES`.
    pub environment: Vec<(String, String)>,
    /// What could be seen at the start.
    pub coverage: Coverage,
    /// When collection began.
    pub started: Option<BootTime>,
    /// `CLOCK_REALTIME` minus `CLOCK_BOOTTIME` at that moment, in nanoseconds.
    pub wall_clock_offset: Option<i64>,
    /// A process that only watches. A reset evicts it too, which reports leave out.
    pub watcher: Option<Pid>,
    page_size: Option<u64>,
}

impl Header {
    /// Describes this process and host, now.
    pub fn capture(coverage: Coverage) -> Self {
        let lossy = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        let first_set = |names: &[&str]| {
            names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
        };
        let mut environment: Vec<(String, String)> = env::vars_os()
            .map(|(name, value)| (lossy(&name), lossy(&value)))
            .filter(|(name, _)| name == "HSA_XNACK" || name.ends_with("_VISIBLE_DEVICES"))
            .collect();
        environment.sort();
        Self {
            format: Format::Recording,
            host: nix::unistd::gethostname().ok().map(|name| lossy(&name)),
            boot_id: read_value("/proc/sys/kernel/random/boot_id"),
            kernel: read_value("/proc/sys/kernel/osrelease"),
            job: first_set(JOB_VARIABLES),
            rank: RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok()),
            command: env::args_os().map(|word| Text::new(word.as_encoded_bytes())).collect(),
            environment,
            started: Some(BootTime::now()),
            wall_clock_offset: Some(wall_clock_offset()),
            watcher: None,
            page_size: Some(if coverage.simulated { DEFAULT_PAGE_SIZE } else { page_size() }),
            coverage,
        }
    }

    /// The size of the pages that the raw lines count in; 4096 unless the input says otherwise.
    pub fn page_size(&self) -> u64 {
        self.page_size.unwrap_or(DEFAULT_PAGE_SIZE)
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        let coverage = &self.coverage;
        Tag::new(out, "host")
            .text("name", self.host.as_ref())
            .text("boot_id", self.boot_id.as_ref())
            .text("kernel", self.kernel.as_ref())
            .maybe("driver", coverage.driver)
            .maybe("page_size", self.page_size)
            .put("simulated", u8::from(coverage.simulated));
        Tag::new(out, "job")
            .text("id", self.job.as_ref())
            .maybe("rank", self.rank)
            .maybe("watcher", self.watcher);
        for word in &self.command {
            Tag::new(out, "arg").text("value", Some(word.as_bytes()));
        }
        for (name, value) in &self.environment {
            Tag::new(out, "env").text("name", Some(name)).text("value", Some(value));
        }
        coverage.gpus.iter().for_each(|gpu| write_gpu(out, gpu));
        Tag::new(out, "coverage")
            .put("processes", coverage.processes.name())
            .hex("events", coverage.events.bits());
        coverage.gaps.iter().for_each(|gap| write_gap(out, gap));
        Tag::new(out, "begin").time("at", self.started).maybe("offset_ns", self.wall_clock_offset);
    }

    /// Takes one line of a header. `Some(false)` for a tag of no header; `None` for a damaged line.
    pub(super) fn read(&mut self, tag: &[u8], fields: Fields<'_>) -> Option<bool> {
        let coverage = &mut self.coverage;
        match tag {
            b"host" => {
                self.host = fields.string("name");
                self.boot_id = fields.string("boot_id");
                self.kernel = fields.string("kernel");
                coverage.simulated = fields.flag("simulated");
                coverage.driver = fields.word("driver").and_then(read_version);
                if fields.word("page_size").is_some() {
                    self.page_size =
                        Some(fields.get("page_size").filter(|size: &u64| size.is_power_of_two())?);
                }
            }
            b"job" => {
                (self.job, self.rank) = (fields.string("id"), fields.get("rank"));
                self.watcher = fields.pid("watcher");
            }
            b"arg" => self.command.push(Text::new(fields.bytes("value")?)),
            b"env" => self.environment.push((fields.string("name")?, fields.string("value")?)),
            b"gpu" => coverage.gpus.push(read_gpu(fields)?),
            b"gap" => coverage.gaps.push(read_gap(fields)?),
            b"coverage" => {
                coverage.events = fields.events()?;
                coverage.processes = [Processes::All, Processes::Command, Processes::Own]
                    .into_iter()
                    .find(|processes| fields.word("processes") == Some(processes.name()))
                    .unwrap_or_default();
            }
            b"begin" => {
                (self.started, self.wall_clock_offset) =
                    (fields.time("at"), fields.get("offset_ns"))
            }
            _ => return Some(false),
        }
        Some(true)
    }
}

fn read_version(text: &str) -> Option<DriverVersion> {
    let (major, minor) = text.split_once('.')?;
    Some(DriverVersion { major: major.parse().ok()?, minor: minor.parse().ok()? })
}

fn write_gpu(out: &mut Vec<u8>, gpu: &Gpu) {
    let flag = |is_set: bool| is_set.then_some(1);
    Tag::new(out, "gpu")
        .put("index", gpu.index)
        .put("node", gpu.node)
        .put("id", gpu.id)
        .put("pci", gpu.pci)
        .put("partition", gpu.partition)
        .text("gfx", gpu.gfx.as_ref())
        .maybe("render_minor", gpu.render_minor)
        .maybe("unique_id", gpu.unique_id)
        .maybe("apu", flag(gpu.traits.is_apu))
        .maybe("lacks_svm", flag(gpu.traits.lacks_svm))
        .maybe("throttle_logging_off", flag(gpu.traits.throttle_logging_off))
        .maybe("vm_faults_off", flag(gpu.traits.vm_faults_off));
}

fn read_gpu(fields: Fields<'_>) -> Option<Gpu> {
    Some(Gpu {
        index: fields.get("index")?,
        node: fields.get("node")?,
        id: fields.gpu("id")?,
        pci: fields.get("pci")?,
        partition: fields.get("partition")?,
        gfx: fields
            .string("gfx")
            .filter(|gfx| gfx.bytes().all(|byte| byte.is_ascii_alphanumeric())),
        render_minor: fields.get("render_minor"),
        unique_id: fields.get("unique_id"),
        traits: Traits {
            is_apu: fields.flag("apu"),
            lacks_svm: fields.flag("lacks_svm"),
            throttle_logging_off: fields.flag("throttle_logging_off"),
            vm_faults_off: fields.flag("vm_faults_off"),
        },
    })
}

fn write_gap(out: &mut Vec<u8>, gap: &Gap) {
    let gpus: Vec<String> = gap.gpus.iter().map(GpuId::to_string).collect();
    let mut tag = Tag::new(out, "gap");
    match gap.subject {
        GapSubject::Events(events) => tag.put("subject", "events").hex("events", events.bits()),
        GapSubject::Gpu => tag.put("subject", "gpu"),
        GapSubject::ForbiddenGpu => tag.put("subject", "forbidden_gpu"),
        GapSubject::OtherProcesses => tag.put("subject", "other_processes"),
        GapSubject::RealTime => tag.put("subject", "real_time"),
    };
    tag.put("gpus", gpus.join(","))
        .put("certain", u8::from(gap.certain))
        .text("reason", Some(&gap.reason));
}

fn read_gap(fields: Fields<'_>) -> Option<Gap> {
    let subject = match fields.word("subject")? {
        "events" => GapSubject::Events(fields.events()?),
        "forbidden_gpu" => GapSubject::ForbiddenGpu,
        "other_processes" => GapSubject::OtherProcesses,
        "real_time" => GapSubject::RealTime,
        // A gap that this release does not know must still rule out a clean verdict.
        _ => GapSubject::Gpu,
    };
    let gpus = fields.word("gpus")?.split(',').filter_map(|id| GpuId::new(id.parse().ok()?));
    Some(Gap {
        subject,
        gpus: gpus.collect(),
        certain: fields.flag("certain"),
        reason: fields.string("reason")?,
    })
}
