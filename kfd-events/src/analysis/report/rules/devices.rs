//! The findings about a device. Its episodes that have the same diagnosis make one finding.

use super::diagnoses::wording;
use super::matches::Match;
use super::progress::heads_at;
use super::views::InputView;
use super::wording::Case;
use crate::analysis::report::figures::ToldEpisodes;
use crate::analysis::report::totals::diagnosis::Diagnosis;
use crate::analysis::report::totals::episodes::{Episode, EpisodeGroup};
use crate::analysis::track::completeness::Completeness;
use crate::analysis::track::incidents::incident::{DeviceKey, Incident, SAME_MOMENT_NS};
use crate::analysis::track::incidents::job_errors::JobErrors;
use crate::event::cause::Cause;
use crate::event::log::incident_kind::IncidentKind;
use crate::event::text::Text;
use crate::event::units::BootTime;
use crate::event::words::{Count, Nanos};

const MAX_STOPPED_PROCESSES: usize = 6;
const MAX_BYSTANDERS: usize = 8;

pub(super) fn find(input: &InputView<'_>) -> Vec<Match> {
    let groups = input.finished.incidents.episodes();
    groups
        .iter()
        .filter_map(|((diagnosis, device), group)| for_group(input, *diagnosis, device, group))
        .collect()
}

fn for_group(
    input: &InputView<'_>,
    diagnosis: Diagnosis,
    device: &DeviceKey,
    group: &EpisodeGroup,
) -> Option<Match> {
    let gpu = match (device.pci, device.gpu) {
        (Some(pci), _) => format!("GPU {pci}"),
        (None, Some(gpu)) => format!("GPU id {gpu}"),
        (None, None) => "a GPU".into(),
    };
    let (origin, log) = (&group.examples.first()?.origin, &input.finished.log);
    let words =
        wording(diagnosis, &Case { gpu: &gpu, group, origin, boot: log.boots.get(&origin.boot) });

    let host = device.host.as_ref().filter(|_| log.has_several_hosts());
    let mut summary =
        host.map(|host| format!("on {}, ", Text::new(host.as_str()))).unwrap_or_default()
            + &words.summary;
    if let resets @ 1.. = group.counts[IncidentKind::Reset]
        && origin.reset().is_none()
    {
        let resets = Count(resets, "reset");
        summary += &if summary.contains(" had ") {
            format!(", and then {resets}")
        } else {
            format!(", and {resets} followed")
        };
    }
    let mut found = Match::new(words.id, words.severity, summary);
    let is_told_by_summary =
        words.says_it_all && group.counts.values().sum::<u64>() == group.episodes;
    if !origin.stands_aside() && !is_told_by_summary {
        let stories = Vec::from_iter(group.examples.iter().map(|episode| describe(input, episode)));
        found = found.evidence(stories.chunk_by(PartialEq::eq).map(|same| {
            match same.len() as u64 == group.episodes && same.len() > 1 {
                true => format!("each time: {}", same[0]),
                false => same[0].clone(),
            }
        }));
    }
    found.evidence.extend(words.meaning);
    found.evidence.extend(heads_at(input, group));
    found.evidence.extend(bystanders(diagnosis, group));
    found.evidence.extend(from_the_job(input, &group.examples[0]));
    found
        .evidence
        .extend(ends_the_log(input, diagnosis, group).then(|| "the log ends there".into()));
    found.evidence.extend(stopped_by_faults(input, group).take(MAX_STOPPED_PROCESSES));

    // A known problem of one boot's kernel is not the cause of what happened under another too.
    let advice = |sign| {
        let of_boots = group
            .boots
            .iter()
            .map(|boot| input.platform(device.pci, boot, origin.family).advice(sign));
        of_boots.min_by_key(|advice| advice.as_ref().map(|advice| advice.steps.len()))?
    };
    let needs_restart = group.examples.iter().any(|episode| episode.needs_restart);
    let remedy = words.remedy.map(|remedy| {
        match needs_restart
            && !remedy.contains("restart the host")
            && !remedy.contains("power cycle")
        {
            true => format!("restart the host, since the GPU did not come back; then {remedy}"),
            false => remedy.into(),
        }
    });
    Some(Match {
        advice: words.sign.and_then(advice),
        remedy,
        pid: group.pid,
        workload: group.workload.clone(),
        pci: device.pci,
        owner: words.owner,
        episodes: told_in_full(input, group),
        ..found
    })
}

/// None are, unless the examples have every incident.
fn told_in_full(input: &InputView<'_>, group: &EpisodeGroup) -> ToldEpisodes {
    let incidents = group.examples.iter().map(|episode| episode.first_incidents.len() as u64).sum();
    if incidents < group.counts.values().sum() {
        return ToldEpisodes::default();
    }
    let times =
        group.examples.iter().filter_map(|episode| Some(episode.first_incidents.first()?.time));
    let starts = times
        .filter(|&time| time > BootTime::BOOT)
        .map(|time| (time, input.finished.wall_clock.unix_nanos(time)));
    ToldEpisodes { starts: starts.collect(), incidents }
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

fn bystanders(diagnosis: Diagnosis, group: &EpisodeGroup) -> Option<String> {
    let is_blamed = diagnosis.names_a_gpu() && diagnosis != Diagnosis::Reset;
    let gpus =
        Vec::from_iter(group.bystanders.iter().take(MAX_BYSTANDERS).map(ToString::to_string));
    (is_blamed && !gpus.is_empty()).then(|| {
        format!(
            "these GPUs are not at fault, and were only interrupted or reset with it: {}",
            gpus.join(", ")
        )
    })
}

/// What the job's own output adds.
fn from_the_job(input: &InputView<'_>, episode: &Episode) -> Vec<String> {
    let own = episode.origin.job_errors();
    let joined: Option<&JobErrors> =
        episode.first_incidents.iter().find_map(|incident| incident.in_job.as_deref());
    let Some(error) = own.or(joined).map(|errors| &errors.first) else { return Vec::new() };
    let lines = [
        joined.map(|errors| format!("the job's output has this too: {errors}")),
        error.reason.as_ref().map(|reason| format!("the runtime's words: {reason}")),
        error.last_kernel.as_ref().map(|kernel| format!("the last kernel launched was {kernel}")),
        (own.is_some() && input.finished.incidents.has_untied_cause)
            .then(|| "an incident in the kernel's log may be the cause, but no pid, address or time links the two".into()),
    ];
    lines.into_iter().flatten().collect()
}

/// A log that stops at a failure of the whole GPU suggests that the host stopped too.
fn ends_the_log(input: &InputView<'_>, diagnosis: Diagnosis, group: &EpisodeGroup) -> bool {
    let is_unresolved = |latest: &Incident| {
        latest.is_open_reset() || (diagnosis == Diagnosis::SmuHang && latest.reset().is_none())
    };
    let is_last = |latest: &Incident| {
        input.finished.observed.is_some_and(|(_, end)| {
            latest.time > BootTime::BOOT && end <= latest.last_time.plus(SAME_MOMENT_NS)
        })
    };
    let mut examples = group.examples.iter();
    input.finished.header().format.is_log()
        && input.finished.log.boots.len() == 1
        && examples.any(|episode| {
            (is_unresolved(&episode.latest)
                || episode.first_incidents.iter().any(Incident::is_open_reset))
                && is_last(&episode.latest)
        })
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
