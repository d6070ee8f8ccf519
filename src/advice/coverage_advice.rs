//! The first line of a report that is incomplete: what was missed, and how to see it.

use kfd_events::Unrecorded;
use kfd_events::analysis::{BlindSpot, Report};
use kfd_events::internal::Clock;
use kfd_events::render::TimeZone;

use super::sudo::SUDO_KFD_WATCH;

/// One line for each kind of blind spot in any of the inputs.
pub fn first_lines(report: &Report) -> Vec<String> {
    let mut spots = Vec::new();
    for spot in report.sources.iter().flat_map(|source| &source.coverage.blind_spots) {
        if !spots.contains(spot) {
            spots.push(*spot);
        }
    }
    let line = |spot: BlindSpot| {
        if spot == BlindSpot::Unrecorded {
            return Some(format!("incomplete: there is no record {}", unrecorded(report)));
        }
        let names = match spot {
            BlindSpot::UnseenChildren => unfollowed(report),
            BlindSpot::EarlierStall => older(report),
            _ => String::new(),
        };
        Some(format!("incomplete: {spot}{names}; {}", advice(spot)?))
    };
    spots.into_iter().filter_map(line).collect()
}

/// The first few stretches, in local time.
fn unrecorded(report: &Report) -> String {
    let mut all = Vec::from_iter(report.sources.iter().flat_map(|it| &it.coverage.unrecorded));
    all.sort_by_key(|gap| gap.since_unix_ns);
    let mut clock = Clock::dated(TimeZone::system());
    let describe = |gap: &&Unrecorded| {
        let since = clock.format(gap.since_unix_ns).to_owned();
        format!("from {since} to {} ({})", clock.format(gap.until_unix_ns), gap.reason)
    };
    first_few(all.iter().map(describe))
}

fn first_few(mut all: impl Iterator<Item = String>) -> String {
    let mut few: Vec<String> = all.by_ref().take(3).collect();
    few.extend(Some(all.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
    few.join(", ")
}

fn unfollowed(report: &Report) -> String {
    let all = report.sources.iter().flat_map(|source| &source.coverage.unfollowed);
    let names = first_few(all.map(|one| format!("{} (pid {})", one.name, one.pid)));
    if names.is_empty() { names } else { format!(": {names}") }
}

fn older(report: &Report) -> String {
    let pids = report.sources.iter().flat_map(|source| &source.coverage.earlier_stalls);
    format!(": {}", first_few(pids.map(|pid| format!("pid {pid}"))))
}

/// `None` where the user's own choice of input is the reason. The coverage section tells of those.
fn advice(spot: BlindSpot) -> Option<String> {
    let advice = match spot {
        BlindSpot::EmptyWindow => "leave out --since and --until to see which time it covers",
        BlindSpot::ProcessNotSeen => "leave out --pid to see which pids there are",
        BlindSpot::WorkloadNotSeen => "leave out --workload to see which workloads there are",
        BlindSpot::UnknownWorkload => "leave out --workload to see it",
        BlindSpot::LinesMissing => "report on the whole file, with --since and --until for a part",
        BlindSpot::Unfinished => "it was cut short, or is still being written",
        BlindSpot::OtherProcesses => {
            return Some(format!("use `kfd-watch run -- COMMAND`, or `{SUDO_KFD_WATCH}`"));
        }
        BlindSpot::EarlierStall => "start the job with `kfd-watch run -- COMMAND`",
        BlindSpot::UnseenChildren => {
            "put `kfd-watch run --` right before the program that uses the GPU, or use `kfd-watch run --sudo`"
        }
        BlindSpot::DescendantsRemain => {
            return Some(format!(
                "make the command wait for them, or watch the host with `{SUDO_KFD_WATCH} --record FILE`"
            ));
        }
        BlindSpot::NoGpuUse => {
            "`run` belongs where the job's own processes start, as in `docker run IMAGE kfd-watch run -- COMMAND` \
             or `srun kfd-watch run -- COMMAND`"
        }
        BlindSpot::ChildrenLeftOut => "leave out --no-children to see them",
        BlindSpot::UnwatchedGpu => "`kfd-watch doctor` tells why",
        BlindSpot::EvictionsNotCollected => "add `queues` to --events",
        BlindSpot::EvictionsLost => {
            "record again with `--events queues`, with `run --sudo` or `ulimit -r 1`"
        }
        _ => return None,
    };
    Some(advice.into())
}
