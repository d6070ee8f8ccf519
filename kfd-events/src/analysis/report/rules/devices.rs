//! The findings about a device. Its episodes that began in the same way make one finding, which is
//! named for that beginning.

use super::matches::Match;
use super::problems::Sign;
use super::views::InputView;
use crate::analysis::report::figures::Severity::{Critical, Info, Warning};
use crate::analysis::report::totals::episodes::{Episode, EpisodeGroup, ThrottleLimits};
use crate::analysis::track::completeness::Completeness;
use crate::analysis::track::incidents::incident::{
    DeviceKey, Incident, IncidentDetail, IncidentKind,
};
use crate::event::cause::Cause;
use crate::event::log::{Client, Hang, ResetCause};
use crate::event::words::{Count, Nanos};

const MAX_STOPPED_PROCESSES: usize = 6;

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

pub(super) fn find(input: &InputView<'_>) -> Vec<Match> {
    let mut groups = Vec::from_iter(input.finished.incidents.episodes());
    groups.sort_by_key(|&((device, kind), _)| (kind, device));
    groups
        .iter()
        .filter_map(|((device, kind), group)| for_group(input, *device, *kind, group))
        .collect()
}

/// A new kind of incident does not compile until it is here.
fn for_group(
    input: &InputView<'_>,
    device: DeviceKey,
    kind: IncidentKind,
    group: &EpisodeGroup,
) -> Option<Match> {
    let title = match device {
        (Some(pci), _) => format!("GPU {pci}"),
        (None, Some(gpu)) => format!("GPU id {gpu}"),
        (None, None) => "a GPU".into(),
    };
    let count = group.counts[kind];
    let (id, what) = match kind {
        IncidentKind::HardwareError => {
            ("hardware_error", Count(count, "hardware error").to_string())
        }
        IncidentKind::Reset => ("gpu_reset", Count(count, "reset").to_string()),
        IncidentKind::VmFault => {
            ("vm_fault", format!("{} (illegal memory access)", Count(count, "VM fault")))
        }
        IncidentKind::SchedulerHang => {
            ("scheduler_hang", Count(count, "scheduler hang").to_string())
        }
        IncidentKind::RingTimeout => ("ring_timeout", Count(count, "job timeout").to_string()),
        IncidentKind::Throttle => return Some(throttling(&title, count, &group.limits)),
    };
    let summary = match group.counts[IncidentKind::Reset] {
        resets @ 1.. if kind != IncidentKind::Reset => {
            format!("{title} had {what}, and then {}", Count(resets, "reset"))
        }
        _ => format!("{title} had {what}"),
    };

    let (sign, remedy) = remedy_for(&group.examples.first()?.origin)?;
    let gpu = input.finished.header().coverage.gpus.iter().find(|gpu| Some(gpu.pci) == device.0);
    let mut found = Match::new(id, Critical, summary)
        .evidence(group.examples.iter().map(|episode| describe(input, episode)))
        .advice(sign.and_then(|sign| input.platform(gpu).advice(sign)))
        .remedy(remedy);
    found.evidence.extend(stopped_by_faults(input, group).take(MAX_STOPPED_PROCESSES));
    found.pid = group.pid;
    Some(found)
}

/// What to look up among the known problems, and what to do beside their remedies.
fn remedy_for(origin: &Incident) -> Option<(Option<Sign>, &'static str)> {
    Some(match &origin.detail {
        IncidentDetail::Fault { first, .. } => match first.kind_of_client() {
            Some(Client::Commands) => (Some(Sign::FetcherFault), FETCHER_FAULT),
            None if origin.log_reports == 0 => (Some(Sign::Fault), UNKNOWN_FAULT),
            _ => (Some(Sign::Fault), SHADER_FAULT),
        },
        IncidentDetail::Hang(Hang::Mes(_)) => (Some(Sign::MesHang), SCHEDULER_HANG),
        IncidentDetail::Hang(_) => (None, SCHEDULER_HANG),
        IncidentDetail::RingTimeout(..) => (None, JOB_TIMEOUT),
        IncidentDetail::HardwareError(_) => (None, HARDWARE_ERROR),
        IncidentDetail::Reset(reset) => match reset.cause {
            Some(ResetCause::MesHang) => (Some(Sign::MesHang), SCHEDULER_HANG),
            Some(ResetCause::HwsHang) => (None, SCHEDULER_HANG),
            Some(ResetCause::JobTimeout | ResetCause::UserQueue) => (None, JOB_TIMEOUT),
            Some(ResetCause::HardwareError) => (None, HARDWARE_ERROR),
            Some(ResetCause::Request) => (None, REQUESTED_RESET),
            None => (None, UNKNOWN_RESET),
        },
        IncidentDetail::Throttle { .. } => return None,
    })
}

fn describe(input: &InputView<'_>, episode: &Episode) -> String {
    let shows_strangers = Completeness::may_show_strangers(input.finished.header());
    let mut parts = Vec::new();
    for incident in &episode.first_incidents {
        let may_be_a_strangers =
            shows_strangers && incident.kind() == IncidentKind::VmFault && incident.pid.is_none();
        parts.push(format!(
            "{incident}{}",
            if may_be_a_strangers { "; it may be an unwatched process's" } else { "" }
        ));
    }
    if let more @ 1.. = episode.counts.values().sum::<u64>() - episode.first_incidents.len() as u64
    {
        parts.push(Count(more, "more incident").to_string());
    }
    parts.join("; then ")
}

fn stopped_by_faults(input: &InputView<'_>, group: &EpisodeGroup) -> impl Iterator<Item = String> {
    let faulted = input
        .processes
        .iter()
        .filter(|process| process.pid.is_some_and(|pid| group.faulted.contains(&pid)));
    faulted.filter_map(|process| {
        let part = process.causes.iter().find(|part| part.cause == Cause::VmFault)?;
        Some(format!(
            "the driver then stopped {} for {}, and never ran it again",
            process.title(),
            Nanos(part.stopped_ns)
        ))
    })
}

fn throttling(title: &str, count: u64, limits: &ThrottleLimits) -> Match {
    let evidence = match (limits.names.is_empty(), limits.has_thermal) {
        (true, _) => "the driver named no limit".into(),
        (_, true) => format!("it ran hot; limits reached: {}", limits.names.join(", ")),
        _ => format!("limits reached: {}", limits.names.join(", ")),
    };
    // A GPU under full load is meant to run at its power limit.
    let severity = if limits.has_power && !limits.has_thermal { Info } else { Warning };
    Match::new(
        "throttling",
        severity,
        format!("{title} was throttled ({})", Count(count, "report")),
    )
    .evidence([evidence])
    .remedy_if(limits.has_thermal, "check this device's fans, airflow and inlet temperature")
}
