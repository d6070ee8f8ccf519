//! The list of what happened to the devices, and the joining of inputs that saw the same things.

use std::collections::HashMap;

use super::devices::Handed;
use crate::analysis::stories::Step;
use crate::analysis::summary::digest::Digest;
use crate::event::gpu::PciAddress;
use crate::event::header::{Format, Header};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};

/// One fault, reset, timeout, hardware error or throttling of a device.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct IncidentReport {
    /// The input's place in [`Report::sources`](super::Report::sources).
    pub source: usize,
    /// `vm_fault`, `scheduler_hang`, `ring_timeout`, `reset`, `hardware_error` or `throttle`.
    pub kind: &'static str,
    /// When it began, in nanoseconds since 1970. In JSON it is `time`, in the form of RFC 3339.
    #[cfg_attr(feature = "serde", serde(rename = "time", serialize_with = "as_date"))]
    pub unix_ns: Option<i64>,
    /// The same moment on the input's own clock, if that has any times.
    pub time_ns: Option<BootTime>,
    /// The device, if the input names it.
    pub pci: Option<PciAddress>,
    /// The process concerned, as the host numbers it.
    pub pid: Option<Pid>,
    /// Its name, or that of its thread.
    pub name: Option<Text>,
    /// What happened, for a person. It is safe for a terminal.
    pub detail: String,
}

#[cfg(feature = "serde")]
fn as_date<S: serde::Serializer>(unix_ns: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&unix_ns.map(crate::event::calendar::rfc_3339), serializer)
}

pub(super) fn list(digest: &Digest) -> Vec<IncidentReport> {
    let report = |step: &Step| {
        let time_ns = Some(step.time).filter(|&time| time > BootTime::BOOT);
        IncidentReport {
            source: 0,
            kind: step.trouble.kind(),
            unix_ns: time_ns.and_then(|time| digest.wall_clock.unix_nanos(time)),
            time_ns,
            pci: step.pci,
            pid: step.pid,
            name: step.name.clone(),
            detail: step.to_string(),
        }
    };
    digest.devices.steps.iter().map(report).collect()
}

/// Puts the incidents of several inputs in order, if they all know the wall clock.
pub(super) fn sort(incidents: &mut [IncidentReport]) {
    if incidents.iter().all(|incident| incident.unix_ns.is_some()) {
        incidents.sort_by_key(|incident| incident.unix_ns);
    }
}

/// How far the clock of `other` is ahead of a log's, if the two can be of one host.
fn shift_from_log(log: &Header, other: &Header) -> Option<i128> {
    let short_name = |header: &Header| Some(header.host.as_ref()?.split('.').next()?.to_owned());
    if other.coverage.simulated
        || short_name(log).zip(short_name(other)).is_some_and(|(a, b)| a != b)
    {
        return None;
    }
    match (log.wall_clock_offset, other.wall_clock_offset) {
        (Some(own), Some(theirs)) => Some(i128::from(own) - i128::from(theirs)),
        // Both count from a boot. If those differ, no step will be at the same moment.
        _ => Some(0),
    }
}

/// Leaves each thing that several inputs saw with one of them, which is one with events if any is.
pub(super) fn count_once(digests: &mut [Digest]) {
    let is_log = |digest: &Digest| digest.header().format == Format::KernelLog;
    let mut order: Vec<usize> = (0..digests.len()).collect();
    order.sort_by_key(|&index| is_log(&digests[index]));
    // For each boot, the inputs that have steps which no earlier one saw.
    let mut witnesses: HashMap<Option<String>, Vec<usize>> = HashMap::new();
    for index in order {
        let boot = digests[index].header().boot_id.clone();
        let mut earlier: Vec<usize> = match is_log(&digests[index]) {
            true => witnesses.values().flatten().copied().collect(),
            false => witnesses.get(&boot).filter(|_| boot.is_some()).cloned().unwrap_or_default(),
        };
        earlier.sort_unstable();
        for other in earlier {
            let Ok([own, other]) = digests.get_disjoint_mut([index, other]) else { continue };
            if !is_log(own) {
                own.devices.yield_to(&mut other.devices, 0, Handed::None);
            } else if let Some(shift) = shift_from_log(own.header(), other.header()) {
                own.devices.yield_to(&mut other.devices, shift, Handed::OfSharedStories);
            }
        }
        if !digests[index].devices.is_empty() {
            witnesses.entry(boot).or_default().push(index);
        }
    }
}
