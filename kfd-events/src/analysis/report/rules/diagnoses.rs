//! What a finding says for each diagnosis: its id, its words, whose problem it is and what to try.

use super::job_errors;
use super::problems::Sign;
use super::wording::{Case, Wording};
use crate::analysis::report::figures::Owner::{Hardware, Job, Software};
use crate::analysis::report::figures::Severity::{Info, Warning};
use crate::analysis::report::totals::diagnosis::Diagnosis;
use crate::analysis::track::incidents::incident::{Incident, IncidentDetail};
use crate::event::log::failure::{ENOMEM, Failure, GpuPart, Loss};
use crate::event::log::incident_kind::IncidentKind;
use crate::event::log::job_error::JobErrorKind;
use crate::event::log::{Client, Hang, ResetCause};
use crate::event::words::Count;

/// The kernel lets only a few reports of a link's errors through, so fewer are enough.
const MANY_PCIE_REPORTS: u64 = 50;
/// A killed process with less than this resident cannot have filled the RAM with its own pages.
const SMALL_RESIDENT_KB: u64 = 1 << 20;

const SHADER_FAULT: &str = "run one of AMD's samples: if that faults too, change the kernel, the \
    GPU's firmware or ROCm\nif only this program faults, find the access:\n$ rocgdb --args COMMAND";
const FETCHER_FAULT: &str = "change the GPU's firmware, the kernel or ROCm, starting with the last one updated; \
    the command fetcher reads the runtime's queues, and not the program's data";
const UNKNOWN_FAULT: &str = "ask the kernel's log what made the access:\n$ sudo dmesg | kfd-watch report -\n\
    then run one of AMD's samples: if that faults too, change the kernel, the GPU's firmware or ROCm\n\
    if only this program faults, find the access:\n$ rocgdb --args COMMAND";
const SCHEDULER_HANG: &str = "restart the GPU's jobs; if it happens again, run fewer processes on \
    this GPU, and as root update the kernel and the GPU's firmware";
const JOB_TIMEOUT: &str = "if a compute job shares this GPU with a display, give it shorter kernels \
    or a GPU of its own\notherwise, as root, update Mesa, the kernel and the GPU's firmware, or \
    raise amdgpu.lockup_timeout for work that is meant to take long";
const HARDWARE_ERROR: &str = "move jobs off this GPU and restart them from an earlier checkpoint\n\
    check its count of errors, and have it replaced if that keeps rising:\n$ amd-smi metric --ecc";
const REQUESTED_RESET: &str = "\
    restart the GPU's jobs, and find out who asked for the reset; a tool such as amd-smi can ask for one";
const UNKNOWN_RESET: &str = "\
    restart the GPU's jobs, and look for the cause in the kernel's log:\n\
    $ sudo dmesg | kfd-watch report -";
const RESET_WITH_NO_LOGGED_CAUSE: &str = "\
    restart the GPU's jobs, and read what the kernel logged just before the reset";

const FIND_THE_GPU: &str = "\
    restart the jobs from an earlier checkpoint\n\
    replace no GPU until the kernel's whole log, or this command, shows which one has the errors:\n\
    $ amd-smi metric --ecc";
const CHECK_THE_LINK: &str = "\
    restart the host, with a power cycle if the GPU stays away; check its slot, riser and power \
    cables, and try booting with pcie_aspm=off";
const CHANGE_THE_DRIVER: &str = "\
    restart the host, then change the kernel or the driver, and send the whole trace to the \
    amdgpu developers";
const OVERHEATED: &str = "check its fans, airflow and inlet temperature before it runs more jobs";
const UNREACHABLE: &str = "\
    restart the machine, with a power cycle if the GPU stays away; in a guest, tell whoever runs \
    the host";
const RESUME_FAILED: &str = "\
    restart the host; if it happens again, as root update the kernel and the GPU's firmware, or \
    boot with amdgpu.runpm=0 so that the GPU never sleeps";
const SMU_HANG: &str = "\
    restart the host, with a power cycle if the GPU stays away; if it happens again, remove any \
    overclocking, and as root update the GPU's firmware and the kernel";
const QUEUE_RESET: &str = "\
    restart that process; the GPU's other jobs can go on\n\
    if it hangs again, see which kernel does not end:\n$ kfd-watch inspect";
const IOMMU_FAULT: &str = "\
    change the GPU's firmware, the driver or the kernel; booting with iommu=pt may only hide the fault";
const ILLEGAL_COMMAND: &str = "\
    the runtime and the driver write the commands, and not the job's data, so change ROCm, the \
    driver or the GPU's firmware";
const MEMORY_LIMIT: &str = "\
    use a smaller model or context, or free RAM; swap does not help, since the limit is on \
    resident memory";
const VRAM_EXHAUSTED: &str = "\
    leave VRAM free for the display, with a smaller model or batch, or move the desktop off this \
    GPU";
const WORN_MEMORY: &str = "\
    drain this GPU, and have it checked; this lists the pages that it has retired:\n$ amd-smi bad-pages";
const NO_ATOMICS: &str = "\
    move it to a slot that is wired to the CPU, and in a guest pass PCIe atomics through";
const MISSING_FIRMWARE: &str = "\
    as root, install or update the GPU's firmware package, rebuild the initramfs, and restart";
const START_FAILED: &str = "\
    power the host off and on; if it fails again, as root try a kernel and firmware that know \
    this GPU, and then check its slot and power cables";
const OOM_KILL: &str = "\
    use less memory, with a smaller model, context or batch, or give the job more RAM";

/// A new diagnosis does not compile until it is here.
pub(super) fn wording(diagnosis: Diagnosis, case: &Case<'_>) -> Wording {
    let Case { gpu, group, origin, .. } = *case;
    let (id, new) = (origin.kind().name(), Wording::new);
    let (again, reports) = (Case::times(group.episodes), Case::times(group.reports));
    match diagnosis {
        Diagnosis::Uncorrectable => {
            let summary = match origin.failure() {
                Some(failure) if failure.is_in_memory() => {
                    format!("{gpu} had uncorrectable errors in its memory (umc){again}")
                }
                _ => case.had("hardware error"),
            };
            new(id, Some(Hardware), summary, HARDWARE_ERROR)
        }
        Diagnosis::Overheated => new(
            id,
            Some(Hardware),
            format!("{gpu} reached a critical temperature{again}"),
            OVERHEATED,
        )
        .says_it_all(),
        Diagnosis::LeftBus => {
            let how = if origin.failure() == Some(&Failure::Lost(Loss::Link)) {
                "lost its PCIe link and left the bus"
            } else {
                "fell off the bus"
            };
            new(id, Some(Hardware), format!("{gpu} {how}{again}"), CHECK_THE_LINK).says_it_all()
        }
        Diagnosis::Unreachable => {
            new(id, Some(Hardware), format!("the driver cannot reach {gpu}"), UNREACHABLE)
        }
        Diagnosis::ErrorOfSomeGpu => {
            new(id, Some(Hardware), case.had("hardware error"), FIND_THE_GPU)
                .meaning(interrupt_blames_nobody(origin))
        }
        Diagnosis::ResetOfSomeGpu => new(
            "gpu_reset",
            Some(Hardware),
            format!("a hive of GPUs was reset for a hardware error{again}"),
            FIND_THE_GPU,
        ),
        Diagnosis::PcieError => {
            new(id, Some(Hardware), case.had("uncorrectable PCIe error"), CHECK_THE_LINK)
        }
        Diagnosis::StartFailed => start_failed(case).says_it_all(),
        Diagnosis::ResumeFailed => {
            new(id, Some(Software), format!("{gpu} failed to resume{again}"), RESUME_FAILED)
                .says_it_all()
        }
        Diagnosis::SmuHang => {
            let wording = new(
                id,
                Some(Software),
                format!("the power controller (SMU) of {gpu} stopped answering{again}"),
                SMU_HANG,
            );
            match group.counts[IncidentKind::RingTimeout] {
                0 => wording,
                _ => wording.meaning(
                    "the job that timed out is a victim of that, and a longer time limit \
                 will not help",
                ),
            }
        }
        Diagnosis::DriverCrash => {
            let task = case.task().map(|task| format!(" while serving {task}")).unwrap_or_default();
            new(
                id,
                Some(Software),
                format!("the kernel crashed inside amdgpu{task}{again}"),
                CHANGE_THE_DRIVER,
            )
        }
        Diagnosis::HungTask => {
            let has_killed_entity = case.boot.is_some_and(|boot| boot.has_killed_entity);
            let is_fence =
                matches!(origin.failure(), Some(Failure::HungTask { waits_for_fence: true, .. }));
            let summary = format!(
                "tasks are stuck in amdgpu{}{}",
                if is_fence { ", waiting for a fence" } else { "" },
                if has_killed_entity { ", after a push to a killed entity" } else { "" }
            );
            new(id, Some(Software), summary, CHANGE_THE_DRIVER)
                .sign_if(has_killed_entity, Sign::KilledEntity)
        }
        Diagnosis::Reset | Diagnosis::ResetForError => reset(case),
        Diagnosis::Fault | Diagnosis::FetcherFault => fault(case),
        Diagnosis::SchedulerHang => {
            let is_mes = group
                .examples
                .iter()
                .any(|episode| matches!(episode.origin.detail, IncidentDetail::Hang(Hang::Mes(_))));
            new(id, Some(Software), case.had("scheduler hang"), SCHEDULER_HANG)
                .sign_if(is_mes, Sign::MesHang)
        }
        Diagnosis::RingTimeout => new(id, None, case.had("job timeout"), JOB_TIMEOUT),
        Diagnosis::QueueReset => {
            let whose = case.task().unwrap_or_else(|| "a process".into());
            new(
                id,
                Some(Job),
                format!("the queues of {whose} hung on {gpu}, and were reset{again}"),
                QUEUE_RESET,
            )
        }
        Diagnosis::IommuFault => new(
            id,
            Some(Software),
            format!(
                "the IOMMU blocked accesses by {gpu} to host memory{}",
                Case::times(group.reports.saturating_add(origin.suppressed))
            ),
            IOMMU_FAULT,
        )
        .says_it_all(),
        Diagnosis::IllegalCommand => new(
            id,
            Some(Software),
            format!("the command processor of {gpu} met an illegal command{reports}"),
            ILLEGAL_COMMAND,
        ),
        Diagnosis::ShaderError => Wording {
            severity: Warning,
            ..new(
                id,
                Some(Job),
                format!("waves of a shader on {gpu} reported errors{reports}, with no VM fault"),
                job_errors::FIND_THE_KERNEL,
            )
        },
        Diagnosis::OomKill | Diagnosis::OtherOomKill => oom_kill(case),
        Diagnosis::MemoryLimit => new(
            id,
            Some(Job),
            "the driver refused to map more host RAM for the GPU".into(),
            MEMORY_LIMIT,
        ),
        Diagnosis::VramExhausted => Wording {
            severity: Warning,
            ..new(id, Some(Job), format!("the VRAM of {gpu} ran out{again}"), VRAM_EXHAUSTED)
        },
        Diagnosis::Job(kind) => job_errors::wording(kind, case),
        Diagnosis::Wear => {
            new(id, Some(Hardware), format!("{gpu} has {}", group.wear), WORN_MEMORY)
                .warning_if(group.wear.is_worn())
        }
        Diagnosis::PcieCorrected => {
            let summary =
                format!("the PCIe link of {gpu} had {}", Count(group.reports, "corrected error"));
            new(
                id,
                Some(Hardware),
                summary,
                "check its slot and riser, and try booting with pcie_aspm=off",
            )
            .warning_if(group.reports >= MANY_PCIE_REPORTS)
        }
        Diagnosis::Throttle => throttling(case),
    }
}

fn interrupt_blames_nobody(origin: &Incident) -> String {
    let gpus = Vec::from_iter(origin.interrupted.iter().map(ToString::to_string)).join(", ");
    let who = if gpus.is_empty() { "a GPU" } else { &gpus };
    format!(
        "the log does not show which GPU had the error; {who} raised the interrupt, but any GPU of a hive can do that"
    )
}

fn start_failed(case: &Case<'_>) -> Wording {
    let Case { gpu, origin, boot, .. } = *case;
    let error = match origin.failure() {
        Some(Failure::Start(Some(error))) => format!(" (error -{error})"),
        _ => String::new(),
    };
    let summary = format!("the driver could not start {gpu}{error}, so no job can use it");
    let wording = |remedy| Wording::new(origin.kind().name(), Some(Software), summary, remedy);
    let lacks_bar =
        boot.zip(origin.pci).is_some_and(|(boot, pci)| boot.unassigned_bars.contains(&pci));
    match boot.and_then(|boot| boot.missing_firmware.as_ref()) {
        _ if origin.failure() == Some(&Failure::NoAtomics) => wording(NO_ATOMICS),
        _ if lacks_bar => Wording { remedy: None, ..wording("") }
            .meaning("its PCI BARs did not fit into the host's address space")
            .sign_if(true, Sign::UnassignedBar),
        _ if origin.failure() == Some(&Failure::Start(Some(ENOMEM))) => wording(
            "power the host off and on, and try a newer kernel\n\
            to see whether its BARs did not fit:\n$ sudo dmesg | grep 'failed to assign'",
        )
        .meaning("this error often means that its PCI BARs did not fit")
        .sign_if(true, Sign::UnassignedBar),
        Some(line) => {
            wording(MISSING_FIRMWARE).meaning(format!("a firmware file is missing: {line}"))
        }
        None => wording(START_FAILED),
    }
}

fn reset(case: &Case<'_>) -> Wording {
    let cause = case.group.examples.iter().find_map(|episode| {
        episode.origin.reset()?.cause.filter(|&cause| cause != ResetCause::Request)
    });
    let cause = cause.or(case.origin.reset().and_then(|reset| reset.cause));
    let (owner, remedy) = match cause {
        Some(ResetCause::MesHang | ResetCause::HwsHang) => (Some(Software), SCHEDULER_HANG),
        Some(ResetCause::JobTimeout | ResetCause::UserQueue) => (None, JOB_TIMEOUT),
        Some(ResetCause::HardwareError) => (Some(Hardware), HARDWARE_ERROR),
        Some(ResetCause::Request) => (None, REQUESTED_RESET),
        None if case.origin.log_reports == 0 => (None, UNKNOWN_RESET),
        None => (None, RESET_WITH_NO_LOGGED_CAUSE),
    };
    Wording::new("gpu_reset", owner, case.had("reset"), remedy)
        .sign_if(cause == Some(ResetCause::MesHang), Sign::MesHang)
}

fn fault(case: &Case<'_>) -> Wording {
    let client = |incident: &Incident| match &incident.detail {
        IncidentDetail::Fault(fault) => fault.kind_of_client(),
        _ => None,
    };
    let (owner, sign, remedy) =
        match case.group.examples.iter().find_map(|episode| client(&episode.origin)) {
            Some(Client::Commands) => (Some(Software), Sign::FetcherFault, FETCHER_FAULT),
            Some(Client::Shader) => (Some(Job), Sign::Fault, SHADER_FAULT),
            None if case.origin.log_reports == 0 => (None, Sign::Fault, UNKNOWN_FAULT),
            _ => (None, Sign::Fault, SHADER_FAULT),
        };
    let is_null = case
        .origin
        .in_job
        .as_ref()
        .is_some_and(|errors| errors.first.kind == JobErrorKind::NullAddress);
    let whose = if sign == Sign::FetcherFault { " in its command fetcher" } else { "" };
    let summary = format!("{} (illegal memory access){whose}", case.had("VM fault"));
    Wording::new("vm_fault", owner, summary, remedy)
        .sign_if(true, if is_null { Sign::NullAddress } else { sign })
}

fn oom_kill(case: &Case<'_>) -> Wording {
    let kill = match case.origin.failure() {
        Some(Failure::OomKill(kill)) => *kill,
        _ => Default::default(),
    };
    let whose = if kill.is_in_cgroup { "a control group" } else { "the host" };
    let victim = case.task().unwrap_or_else(|| Count(case.group.episodes, "process").to_string());
    let summary = format!("{whose} ran out of RAM and killed {victim}");
    let wording = |summary| Wording::new("oom_kill", Some(Job), summary, OOM_KILL);
    if kill.gpu == GpuPart::Unknown {
        return Wording { owner: None, ..wording(summary) }
            .meaning("the log does not show whether a GPU had a part in that")
            .warning_if(false);
    }
    let tie = if kill.gpu == GpuPart::Victim {
        ", which used a GPU"
    } else {
        ", while memory was being taken for a GPU"
    };
    let is_small = !kill.is_in_cgroup && kill.resident_kb.is_some_and(|kb| kb < SMALL_RESIDENT_KB);
    let meaning = is_small.then(|| {
        "the process itself held little memory, so most was probably lent to the GPU (GTT), \
         which counts for no process"
            .into()
    });
    Wording { meaning, ..wording(summary + tie) }
}

fn throttling(case: &Case<'_>) -> Wording {
    let limits = &case.group.limits;
    let meaning = match (limits.names.is_empty(), limits.has_thermal) {
        (true, _) => "the driver named no limit".into(),
        (_, true) => format!("it ran hot; limits reached: {}", limits.names.join(", ")),
        _ => format!("limits reached: {}", limits.names.join(", ")),
    };
    Wording {
        id: "throttling",
        // A GPU under full load is meant to run at its power limit.
        severity: if limits.has_power && !limits.has_thermal { Info } else { Warning },
        owner: limits.has_thermal.then_some(Hardware),
        summary: format!("{} was throttled{}", case.gpu, Case::times(case.group.episodes)),
        says_it_all: true,
        meaning: Some(meaning),
        sign: None,
        remedy: limits
            .has_thermal
            .then_some("check this device's fans, airflow and inlet temperature"),
    }
}
