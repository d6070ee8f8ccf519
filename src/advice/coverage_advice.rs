//! How to see what a report has missed.

use kfd_events::analysis::BlindSpot;

use super::sudo::SUDO_KFD_WATCH;

pub fn advice(spot: BlindSpot) -> Option<String> {
    let advice = match spot {
        BlindSpot::EmptyWindow => "leave out --since and --until to see which time it covers",
        BlindSpot::ProcessNotSeen => "leave out --pid to see which pids there are",
        BlindSpot::WorkloadNotSeen => "leave out --workload to see which workloads there are",
        BlindSpot::UnknownWorkload => "leave out --workload to see it",
        BlindSpot::LinesMissing => "report on the whole file, with --since and --until for a part",
        BlindSpot::Unfinished => "it was cut short, or is still being written",
        BlindSpot::OtherProcesses => &format!(
            "start the job under the tool:\n$ kfd-watch run -- COMMAND\nor watch the host as root:\n$ {SUDO_KFD_WATCH}"
        ),
        BlindSpot::EarlierStall => "start the job under the tool:\n$ kfd-watch run -- COMMAND",
        BlindSpot::UnseenChildren => {
            "put the tool right before the program that uses the GPU, or follow the children as root:\n\
             $ kfd-watch run --sudo -- COMMAND"
        }
        BlindSpot::DescendantsRemain => &format!(
            "make the command wait for them, or watch the host:\n$ {SUDO_KFD_WATCH} --record host.kfd"
        ),
        BlindSpot::NoGpuUse => {
            "put the tool where the job's own processes start, as in one of these:\n\
             $ docker run IMAGE kfd-watch run -- COMMAND\n$ srun kfd-watch run -- COMMAND"
        }
        BlindSpot::ChildrenLeftOut => "leave out --no-children to see them",
        BlindSpot::UnwatchedGpu => "ask why:\n$ kfd-watch doctor",
        BlindSpot::EvictionsNotCollected => "add queues to --events",
        BlindSpot::EvictionsLost => {
            "record again with fewer kinds of event, and with a watcher that has priority:\n\
             $ kfd-watch run --sudo --events queues,health -- COMMAND"
        }
        _ => return None,
    };
    Some(advice.into())
}
