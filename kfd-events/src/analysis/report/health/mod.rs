//! Whether each GPU is fit for jobs. It rests on the same episodes as the findings about devices.

#![allow(missing_docs, reason = "this is public only for the tool")]

pub(crate) mod action;
pub(crate) mod counters;
pub(super) mod evidence;
mod history;

use std::collections::{BTreeMap, BTreeSet};

use super::Report;
use crate::event::gpu::PciAddress;
use action::Action;
use counters::DeviceReading;
use evidence::GpuKey;
use history::History;

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct GpuHealth {
    /// Set only if the inputs are of several hosts.
    pub host: Option<String>,
    /// `None` if the inputs do not say which GPU it is.
    pub pci: Option<PciAddress>,
    pub action: Action,
    pub reason: String,
}

/// What has been read of the host that this runs on.
#[derive(Debug, Default)]
pub struct LiveHost {
    pub devices: BTreeMap<PciAddress, DeviceReading>,
    /// What could not be read, if anything.
    pub doubt: Option<String>,
    /// Whether errors with no time count, which they do unless the question has a start.
    pub counts_undated_errors: bool,
}

/// The worst come first. `recent` is the part of `whole` that was asked about. A GPU that was lost before
/// that is lost still, so its state is taken from `whole`.
pub fn health(whole: &Report, recent: &Report, live: Option<&LiveHost>) -> Vec<GpuHealth> {
    let mut histories =
        history::of_each_gpu(&whole.health, &recent.health, live.map(|live| &live.devices));
    let unnamed = BTreeMap::from_iter(
        histories
            .extract_if(.., |key, _| key.pci.is_none())
            .map(|(key, history)| (key.host, history)),
    );
    let hosts = BTreeSet::from_iter(histories.keys().map(|key| &key.host).chain(unnamed.keys()));
    let entry = |host: &Option<String>, pci, (action, reason)| GpuHealth {
        host: host.clone().filter(|_| hosts.len() > 1),
        pci,
        action,
        reason,
    };

    let mut all = Vec::new();
    for (GpuKey { host, pci }, history) in &histories {
        let reading = live.zip(*pci).and_then(|(live, pci)| live.devices.get(&pci));
        let verdict = judge(history, unnamed.get(host), reading, live);
        // A GPU that this host no longer has matters only if it was lost in this boot.
        if live.is_none() || reading.is_some() || verdict.0 == Action::Reboot {
            all.push((host, entry(host, *pci, verdict)));
        }
    }
    for (host, history) in &unnamed {
        let verdict = history.verdict();
        if verdict.0 > Action::Unknown || all.iter().all(|(own, _)| *own != host) {
            let doubt =
                live.and_then(|live| live.doubt.clone()).filter(|_| verdict.0 <= Action::Unknown);
            all.push((
                host,
                entry(host, None, doubt.map_or(verdict, |doubt| (Action::Unknown, doubt))),
            ));
        }
    }
    let mut all = Vec::from_iter(all.into_iter().map(|(_, gpu)| gpu));
    if all.is_empty() {
        let doubt = live.and_then(|live| live.doubt.clone());
        all.push(entry(&None, None, (Action::Unknown, doubt.unwrap_or("no GPU was found".into()))));
    }
    all.sort_by_key(|gpu| std::cmp::Reverse(gpu.action));
    all
}

/// `unnamed` is what has happened to some GPU of the same host.
fn judge(
    history: &History,
    unnamed: Option<&History>,
    reading: Option<&DeviceReading>,
    live: Option<&LiveHost>,
) -> (Action, String) {
    // One failure can count as many errors, so the counters speak only for those that no log has.
    let counts_errors = live.is_some_and(|live| live.counts_undated_errors)
        && !history.has_error_in_this_boot
        && unnamed.is_none_or(|it| !it.has_error_in_this_boot);
    let of_some_gpu = unnamed
        .and_then(History::trouble)
        .map(|(_, reason)| (Action::Unknown, format!("it may be this GPU: {reason}")));
    let verdicts = [
        live.and_then(|live| live.doubt.clone()).map(|doubt| (Action::Unknown, doubt)),
        of_some_gpu,
        Some(history.verdict()),
        reading.and_then(|reading| reading.verdict(counts_errors)),
    ];
    let worst = verdicts
        .into_iter()
        .flatten()
        .reduce(|worst, next| if next.0 > worst.0 { next } else { worst });
    worst.unwrap_or_else(|| history.verdict())
}
