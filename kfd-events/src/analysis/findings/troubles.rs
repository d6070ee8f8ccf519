//! The tests of the rules about a device, and about what only the kernel's log tells.

use super::signs::hit;
use super::{Device, Hit, Run};
use crate::analysis::problems::Sign;
use crate::analysis::report::figures::ProcessReport;
use crate::analysis::stories::{Step, Trouble};
use crate::event::cause::Cause;
use crate::event::kind::EventMask;
use crate::event::log::{Client, Hang, ResetCause};
use crate::event::text::Text;
use crate::event::words::{Count, Nanos};

/// The kernel tells of a worker from its fourth long run, which any large job can cause.
const MANY_LONG_RUNS: u64 = 16;
const MOST_STEPS: usize = 6;

const SHADER_FAULT: &str = "run one of AMD's samples: if that faults too, change the kernel, the \
    GPU's firmware or ROCm; if only this program faults, run it under rocgdb";
const FETCHER_FAULT: &str = "the command fetcher reads the runtime's queues and not the program's \
    data, so change the GPU's firmware, the kernel or ROCm, starting with the last one updated";
const UNKNOWN_FAULT: &str = "read the kernel's log, which says what made the access; then run one \
    of AMD's samples: if that faults too, change the kernel, the GPU's firmware or ROCm; if only \
    this program faults, run it under rocgdb";
const SCHEDULER_HANG: &str = "restart the GPU's jobs; if it happens again, run fewer processes on \
    this GPU, and as root update the kernel and the GPU's firmware";
const JOB_TIMEOUT: &str = "if a compute job shares this GPU with a display, give it shorter kernels \
    or a GPU of its own; otherwise, as root, update Mesa, the kernel and the GPU's firmware, or \
    raise amdgpu.lockup_timeout for work that is meant to take long";
const HARDWARE_ERROR: &str = "move jobs off this GPU and restart them from an earlier checkpoint; \
    check its cooling, its power and `amd-smi metric --ecc`, and have it replaced if this recurs";
const REQUESTED_RESET: &str =
    "find out who asked for it, as with `amd-smi reset`, and restart the GPU's jobs";
const UNKNOWN_RESET: &str =
    "restart the GPU's jobs, and read the kernel's log from before the reset for its cause";

type Story<'a> = Vec<&'a Step>;

/// The step that a story is told under: a hardware error explains all the rest.
fn root<'a>(story: &Story<'a>) -> &'a Step {
    let is_error = |step: &&&Step| matches!(step.trouble, Trouble::HardwareError(_));
    story.iter().find(is_error).unwrap_or(&story[0])
}

fn steps<'a>(stories: &[&Story<'a>], kind: &str) -> Vec<&'a Step> {
    stories.iter().copied().flatten().copied().filter(|step| step.trouble.kind() == kind).collect()
}

impl Device<'_> {
    /// The stories that the finding of one kind tells. A story is one finding, except that an event
    /// always has the finding of its own kind, which programs look for.
    fn stories_of(&self, kind: &str) -> Vec<&Story<'_>> {
        let is_told = |story: &&Story| {
            let mut events = story.iter().filter(|step| step.incident.is_some()).peekable();
            match events.peek() {
                Some(_) => events.any(|step| step.trouble.kind() == kind),
                None => root(story).trouble.kind() == kind,
            }
        };
        self.stories.iter().filter(is_told).collect()
    }

    fn title(&self) -> String {
        match (self.report.pci, self.report.gpu_id) {
            (Some(pci), _) => format!("GPU {pci}"),
            (None, Some(gpu)) => format!("GPU id {gpu}"),
            (None, None) => "a GPU".into(),
        }
    }

    fn tell(&self, story: &Story) -> String {
        let tell = |step: &&Step| {
            let is_fault = matches!(step.trouble, Trouble::Fault { .. });
            match is_fault && self.shows_strangers && step.pid.is_none() {
                true => format!("{step}; it may be an unwatched process's"),
                false => step.to_string(),
            }
        };
        let (told, rest) = story.split_at(story.len().min(MOST_STEPS));
        let more = (!rest.is_empty()).then(|| Count(rest.len() as u64, "more step").to_string());
        told.iter().map(tell).chain(more).collect::<Vec<_>>().join("; then ")
    }

    /// `merged` is the device's count of this kind, which goes on past the steps that are kept.
    fn hit(&self, kind: &str, merged: u64, words: impl Fn(u64) -> String) -> Option<Hit> {
        let mut stories = self.stories_of(kind);
        let own = steps(&stories, kind);
        let unlisted =
            merged.saturating_sub(steps(&Vec::from_iter(&self.stories), kind).len() as u64);
        let pid = own.first()?.pid.filter(|&pid| own.iter().all(|step| step.pid == Some(pid)));
        let resets = steps(&stories, "reset").len() as u64 * u64::from(kind != "reset");
        let sequel = if resets > 0 {
            format!(", and then {}", Count(resets, "reset"))
        } else {
            String::new()
        };
        let summary = format!("{} {}{sequel}", self.title(), words(own.len() as u64 + unlisted));
        // The story that went furthest is the one that the reader came for.
        stories.sort_by_key(|story| std::cmp::Reverse(steps(&[story], "reset").len().min(1)));
        let (sign, otherwise) = remedy_for(root(stories[0]));
        let known = sign.and_then(|sign| self.platform.advice(sign));
        Some(Hit {
            pid,
            known,
            other_remedy: otherwise,
            ..hit(summary, stories.iter().map(|story| self.tell(story)))
        })
    }
}

/// What to look up among the known problems, and what to do beside their remedies.
fn remedy_for(root: &Step) -> (Option<Sign>, Option<&'static str>) {
    let (sign, remedy) = match &root.trouble {
        Trouble::Fault { first, .. } => match first.kind_of_client() {
            Some(Client::Commands) => (Some(Sign::FetcherFault), FETCHER_FAULT),
            None if root.log_reports == 0 => (Some(Sign::Fault), UNKNOWN_FAULT),
            _ => (Some(Sign::Fault), SHADER_FAULT),
        },
        Trouble::Hang(Hang::Mes(_)) => (Some(Sign::MesHang), SCHEDULER_HANG),
        Trouble::Hang(_) => (None, SCHEDULER_HANG),
        Trouble::RingTimeout(..) => (None, JOB_TIMEOUT),
        Trouble::HardwareError(_) => (None, HARDWARE_ERROR),
        Trouble::Reset(reset) => match reset.cause {
            Some(ResetCause::MesHang) => (Some(Sign::MesHang), SCHEDULER_HANG),
            Some(ResetCause::HwsHang) => (None, SCHEDULER_HANG),
            Some(ResetCause::JobTimeout | ResetCause::UserQueue) => (None, JOB_TIMEOUT),
            Some(ResetCause::HardwareError) => (None, HARDWARE_ERROR),
            Some(ResetCause::Request) => (None, REQUESTED_RESET),
            None => (None, UNKNOWN_RESET),
        },
        Trouble::Throttle { .. } => return (None, None),
    };
    (sign, Some(remedy))
}

pub(super) fn reset(device: &Device) -> Option<Hit> {
    device.hit("reset", device.report.resets, |count| format!("had {}", Count(count, "reset")))
}

pub(super) fn vm_fault(device: &Device) -> Option<Hit> {
    let words = |count| format!("had {} (illegal memory access)", Count(count, "VM fault"));
    let mut hit = device.hit("vm_fault", device.report.vm_faults, words)?;
    let faults = steps(&device.stories_of("vm_fault"), "vm_fault");
    let has_faulted = |process: &&ProcessReport| {
        faults.iter().any(|step| step.pid.is_some() && step.pid == process.pid)
    };
    let stalls = device.processes.iter().filter(has_faulted).filter_map(|process| {
        let part = process.causes.iter().find(|part| part.cause == Cause::VmFault)?;
        Some(format!(
            "the driver then stopped {} for {}, and never ran it again",
            process.title(),
            Nanos(part.stopped_ns)
        ))
    });
    hit.evidence.extend(stalls.take(MOST_STEPS));
    Some(hit)
}

pub(super) fn scheduler_hang(device: &Device) -> Option<Hit> {
    device.hit("scheduler_hang", 0, |count| format!("had {}", Count(count, "scheduler hang")))
}

pub(super) fn ring_timeout(device: &Device) -> Option<Hit> {
    device.hit("ring_timeout", 0, |count| format!("had {}", Count(count, "job timeout")))
}

pub(super) fn hardware_error(device: &Device) -> Option<Hit> {
    device.hit("hardware_error", 0, |count| format!("had {}", Count(count, "hardware error")))
}

pub(super) fn throttling(device: &Device) -> Option<Hit> {
    let (mut names, mut is_hot, mut is_at_power_limit) = (Vec::new(), false, false);
    for step in device.stories.iter().flatten() {
        if let Trouble::Throttle { limits, is_thermal, is_power } = &step.trouble {
            (is_hot, is_at_power_limit) = (is_hot | is_thermal, is_at_power_limit | is_power);
            for name in limits.to_string().split(", ").flat_map(|names| names.split(" and ")) {
                if !name.is_empty() && names.len() < 16 && !names.iter().any(|old| old == name) {
                    names.push(name.to_owned());
                }
            }
        }
    }
    let count = Count(device.report.throttles, "report");
    let evidence = match (names.is_empty(), is_hot) {
        (true, _) => "the driver named no limit".into(),
        (_, true) => format!("it ran hot; limits reached: {}", names.join(", ")),
        _ => format!("limits reached: {}", names.join(", ")),
    };
    // A GPU under full load is meant to run at its power limit.
    (device.report.throttles > 0).then(|| Hit {
        is_mild: is_at_power_limit && !is_hot,
        without_remedy: !is_hot,
        ..hit(format!("{} was throttled ({count})", device.title()), [evidence])
    })
}

pub(super) fn restore_worker_busy(run: &Run) -> Option<Hit> {
    let workers = &run.digest.log.busy_workers;
    let most = *workers.values().max()?;
    let summary = format!(
        "the driver's worker that restores stopped queues ran long at least {}, so evictions are likely",
        Count(most, "time")
    );
    let mut workers = Vec::from_iter(workers);
    workers.sort_by_key(|(_, times)| std::cmp::Reverse(**times));
    let evidence = workers
        .iter()
        .map(|(name, times)| format!("{name}: {} since boot", Count(**times, "time")));
    // Where the evictions themselves were collected, this adds nothing.
    run.digest
        .trust
        .objection(EventMask::QUEUES)
        .is_some()
        .then(|| Hit { is_mild: most < MANY_LONG_RUNS, ..hit(summary, evidence) })
}

pub(super) fn queues_oversubscribed(run: &Run) -> Option<Hit> {
    let shortages = &run.digest.log.shortages;
    let evidence = shortages
        .iter()
        .map(|(words, times)| format!("{}, {}", Text::new(words), Count(*times, "time")));
    let summary = "processes asked for too many hardware queues, so they had to take turns".into();
    (!shortages.is_empty()).then(|| hit(summary, evidence))
}
