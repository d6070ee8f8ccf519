//! Joins two accounts of the same time, such as events and the log, so that each incident counts once.

use std::collections::BTreeMap;

use super::incident::{Incident, SAME_MOMENT_NS, distance};
use crate::event::log::boot::Boot;
use crate::event::units::BootTime;

/// An incident's time and its place in the log. The place decides where dates are cut to whole seconds.
type Rank = (BootTime, usize);

/// Which of the incidents that only one account has are moved to the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MergePolicy {
    None,
    /// Those in an episode of which the other account has a part.
    SharedEpisodes,
    All,
}

/// Says that a boot of one input is a boot of another.
#[derive(Debug, Clone)]
pub(crate) struct SameBoot {
    pub(crate) own: Boot,
    pub(crate) other: Boot,
    /// How far the other's clock is ahead. `None` if one of the two has no times.
    pub(crate) shift_ns: Option<i128>,
}

/// Takes the incidents that `other` has too out of `own`, and adds what they say to those of `other`,
/// as far as `same` ties the two. Without it they are of one stream. Returns copies of the incidents that `policy` has moved.
pub(crate) fn merge_duplicates_into(
    own: &mut Vec<Incident>,
    other: &mut Vec<Incident>,
    same: Option<&SameBoot>,
    policy: MergePolicy,
) -> Vec<Incident> {
    let shift_ns = same.map_or(Some(0), |same| same.shift_ns);
    let carried_over = |incident: &Incident| match same {
        None => Some(incident.clone()),
        Some(same) => (incident.boot == same.own).then(|| Incident {
            boot: same.other.clone(),
            ..incident.shifted(shift_ns.unwrap_or(0))
        }),
    };
    let episodes = episode_numbers(own);
    let mut is_matched = vec![false; other.len()];
    let mut is_episode_shared = vec![false; own.len()];
    let mut ranks: Vec<Rank> = other.iter().map(|incident| (incident.time, 0)).collect();
    for (index, incident) in own.iter_mut().enumerate() {
        let Some(shifted) = (!other.is_empty()).then(|| carried_over(incident)).flatten() else {
            continue;
        };
        for ((twin, rank), is_matched) in other.iter_mut().zip(&mut ranks).zip(&mut is_matched) {
            // Without times, the incidents of each kind are paired in their order.
            let is_same = if shift_ns.is_some() {
                shifted.is_same_as(twin)
            } else {
                !*is_matched && !incident.is_duplicate && shifted.may_be(twin)
            };
            if !is_same || twin.boot != shifted.boot {
                continue;
            }
            *is_matched = true;
            if shifted.event.is_none() && distance(shifted.time, twin.time) <= SAME_MOMENT_NS {
                *rank = (shifted.time, index);
            }
            twin.learn_from(&shifted);
            incident.is_duplicate = true;
            is_episode_shared[episodes[index]] = true;
        }
    }

    let mut moved = Vec::new();
    for (index, incident) in std::mem::take(own).into_iter().enumerate() {
        let is_moved = match policy {
            MergePolicy::None => false,
            MergePolicy::SharedEpisodes => is_episode_shared[episodes[index]],
            MergePolicy::All => true,
        };
        if incident.is_duplicate {
            continue;
        }
        if is_moved
            && shift_ns.is_some()
            && let Some(incident) = carried_over(&incident)
        {
            let incident = moved.push_mut(incident);
            ranks.push((incident.time, index));
        } else {
            own.push(incident);
        }
    }
    let has_events = other.iter().any(|incident| incident.event.is_some());
    if has_events || same.is_none() {
        other.extend_from_slice(&moved);
    } else {
        // A log of several boots is in order only as it stands, so it is not sorted.
        for incident in &moved {
            let mut of_boot =
                other.iter().enumerate().filter(|(_, theirs)| theirs.boot == incident.boot);
            let next =
                of_boot.find(|(_, theirs)| theirs.time > incident.time).map(|(place, _)| place);
            let end =
                other.iter().rposition(|theirs| theirs.boot == incident.boot).map(|last| last + 1);
            other.insert(next.or(end).unwrap_or(other.len()), incident.clone());
        }
    }
    if has_events {
        put_in_order(other, ranks);
    }
    moved
}

/// Adds what the log says to the events' incidents, and marks the log's as duplicates.
pub(super) fn mark_duplicates(logged: &mut [Incident], for_events: &mut [Incident]) {
    for incident in logged {
        for twin in for_events.iter_mut() {
            if incident.is_same_as(twin) {
                twin.learn_from(incident);
                incident.is_duplicate = true;
            }
        }
    }
}

/// For each incident, the index of the first one of its episode.
fn episode_numbers(incidents: &[Incident]) -> Vec<usize> {
    let (mut numbers, mut latest) = (Vec::<usize>::new(), BTreeMap::new());
    for (index, incident) in incidents.iter().enumerate() {
        // Throttling goes on beside an episode, and does not end it.
        let before = latest.insert((incident.device(), incident.stands_aside()), index);
        let before = before.filter(|&before| incident.follows(&incidents[before]));
        numbers.push(before.map_or(index, |before| numbers[before]));
    }
    numbers
}

/// The log knows best what came first, but its clock is a little off from that of events. So the
/// incidents are ordered by the log, and those that only it has get times between their neighbours'.
fn put_in_order(incidents: &mut Vec<Incident>, ranks: Vec<Rank>) {
    let mut ranked: Vec<(Rank, Incident)> = ranks.into_iter().zip(incidents.drain(..)).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    incidents.extend(ranked.into_iter().map(|(_, incident)| incident));

    let (mut earliest, mut latest) = (BootTime::BOOT, BootTime::MAX);
    for incident in incidents.iter_mut() {
        if incident.event.is_none() {
            incident.time = incident.time.max(earliest);
            incident.last_time = incident.last_time.max(earliest);
        }
        earliest = incident.time;
    }
    for incident in incidents.iter_mut().rev() {
        // An event is timed when it is read, which can be after a later one on another lane.
        if incident.log_reports > 0 {
            incident.time = incident.time.min(latest);
        }
        latest = incident.time;
    }
}

/// A paste can have an excerpt and then the whole log, which reads as two boots. No two boots have the
/// same incident in the same microsecond, so only the later, fuller account is kept.
pub(super) fn drop_repeated_excerpts(logged: &mut Vec<Incident>) {
    let key = |incident: &Incident| (incident.time, incident.kind(), incident.device());
    let last_boots =
        BTreeMap::from_iter(logged.iter().map(|incident| (key(incident), incident.boot.number)));
    logged.retain(|incident| {
        let has_microseconds = !incident.time.as_nanos().is_multiple_of(1_000_000);
        !has_microseconds || last_boots[&key(incident)] == incident.boot.number
    });
}
