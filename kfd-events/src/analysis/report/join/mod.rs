//! Counts once what several inputs saw, where there is evidence that they tell of the same boot.

mod same_boot;

use std::collections::HashMap;

use super::totals::finished::FinishedSummary;
use crate::analysis::track::incidents::duplicates::{MergePolicy, SameBoot};
use crate::event::log::boot::Boot;

/// Leaves each thing that several inputs saw with one of them, which is one with events if any is.
pub(super) fn count_once(summaries: &mut [FinishedSummary]) {
    let is_log = |finished: &FinishedSummary| finished.header().format.is_log();
    let mut order: Vec<usize> = (0..summaries.len()).collect();
    order.sort_by_key(|&index| is_log(&summaries[index]));
    // For each boot, the inputs that have incidents which no earlier one saw.
    let mut witnesses: HashMap<Option<String>, Vec<usize>> = HashMap::new();
    for &index in &order {
        let boot = summaries[index].header().boot_id.clone();
        let mut earlier: Vec<usize> = match is_log(&summaries[index]) {
            true => witnesses.values().flatten().copied().collect(),
            false => witnesses.get(&boot).filter(|_| boot.is_some()).cloned().unwrap_or_default(),
        };
        earlier.sort_unstable_by_key(|&other| (is_log(&summaries[other]), other));
        for other in earlier {
            let Ok([own, other]) = summaries.get_disjoint_mut([index, other]) else { continue };
            if is_log(own) {
                join_log(own, other);
            } else {
                let same =
                    SameBoot { own: Boot::default(), other: Boot::default(), shift_ns: Some(0) };
                own.incidents.merge_duplicates_into(&mut other.incidents, &same, MergePolicy::None);
            }
        }
        if !summaries[index].incidents.is_empty() {
            witnesses.entry(boot).or_default().push(index);
        }
    }
    let witnesses =
        Vec::from_iter(order.into_iter().filter(|&index| !summaries[index].incidents.is_empty()));
    join_job_errors(summaries, &witnesses);
    summaries.iter_mut().for_each(|finished| finished.incidents.shorten_lists());
}

fn join_log(log: &mut FinishedSummary, other: &mut FinishedSummary) {
    let (same_boots, look_alikes) = same_boot::compare(log, other);
    log.incidents.look_alikes =
        look_alikes.map(|kind, count| count.max(log.incidents.look_alikes[kind]));
    for (same, shares_incidents) in same_boots {
        log.incidents.merge_duplicates_into(
            &mut other.incidents,
            &same,
            MergePolicy::SharedEpisodes,
        );
        if let Some(facts) = log.log.boots.get(&same.own).filter(|_| shares_incidents) {
            other.log.boots.entry(same.other).or_default().learn_from(facts);
        }
    }
}

/// The later inputs go first, so that the copies of all ranks end up with the first.
fn join_job_errors(summaries: &mut [FinishedSummary], witnesses: &[usize]) {
    let names = Vec::from_iter(summaries.iter().map(|finished| finished.header().host.clone()));
    let hosts = |own: usize, other: usize| [names[own].as_deref(), names[other].as_deref()];
    for &index in witnesses.iter().rev() {
        for &other in witnesses {
            let hosts = hosts(index, other);
            let Ok([own, other]) = summaries.get_disjoint_mut([index, other]) else { continue };
            let offsets = own.header().wall_clock_offset.zip(other.header().wall_clock_offset);
            if !other.header().coverage.simulated {
                own.incidents.merge_job_errors_into(
                    &mut other.incidents,
                    hosts,
                    offsets.map(|(own, theirs)| i128::from(own) - i128::from(theirs)),
                );
            }
        }
    }
    for &index in witnesses {
        let has_untied_cause = witnesses.iter().any(|&other| {
            summaries[index]
                .incidents
                .may_be_explained_by(&summaries[other].incidents, hosts(index, other))
        });
        summaries[index].incidents.has_untied_cause = has_untied_cause;
    }
}
