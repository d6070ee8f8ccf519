//! Merges the copies of an error that a job's ranks print, and finds the kernel's account of it.

use super::incident::{Incident, IncidentDetail, may_be_equal, shift};
use crate::event::log::incident_kind::IncidentKind;
use crate::event::log::job_error::{JobError, JobErrorKind};
use crate::event::units::{BootTime, SECOND_NS};

/// Ranks notice one failure within this long of each other, and of the kernel.
const SAME_FAILURE_NS: u64 = 60 * SECOND_NS;
/// The runtime is told of a fault at once.
const SAME_FAULT_NS: u64 = 5 * SECOND_NS;
/// The kernel and the runtime both print the page of a fault, but differ in the bits above these.
const PAGE_BITS: u64 = 0xffff_ffff_f000;

/// The hosts that the headers of the job's input and of the kernel's name.
pub(crate) type InputHosts<'a> = [Option<&'a str>; 2];

/// `shift_ns` is how far the second one's clock is ahead, if the two can be compared.
fn gap(one: &Incident, other: &Incident, shift_ns: Option<i128>) -> Option<u64> {
    let shift_ns = shift_ns.filter(|_| one.time.min(other.time) > BootTime::BOOT)?;
    let (first, last) = (shift(one.time, shift_ns), shift(one.last_time, shift_ns));
    Some(first.nanos_since(other.last_time).max(other.time.nanos_since(last)))
}

/// Adds `copy` to `earlier` if it is another rank's copy of the same error, or a framework's echo.
pub(crate) fn merge_copy(earlier: &mut Incident, copy: &Incident, shift_ns: Option<i128>) -> bool {
    let gap = gap(copy, earlier, shift_ns);
    let is_near = gap.is_none_or(|gap| gap <= SAME_FAILURE_NS) && earlier.boot == copy.boot;
    let (true, IncidentDetail::Job(own), Some(theirs)) =
        (is_near, &mut earlier.detail, copy.job_errors())
    else {
        return false;
    };
    // A job can survive a lack of VRAM, so that is no echo of whatever else it dies of.
    let is_echo = |one: &JobError, of: &JobError| {
        one.is_from_framework && !of.is_from_framework && one.kind != JobErrorKind::OutOfVram
    };
    if own.first.kind != theirs.first.kind
        && !is_echo(&own.first, &theirs.first)
        && !is_echo(&theirs.first, &own.first)
    {
        return false;
    }
    own.add(theirs);
    if own.copies.len() > 1 && earlier.pid != copy.pid {
        (earlier.pid, earlier.name) = (None, None);
    }
    if let Some(shift_ns) = shift_ns.filter(|_| gap.is_some()) {
        earlier.last_time = earlier.last_time.max(shift(copy.last_time, shift_ns));
    }
    earlier.log_reports += copy.log_reports;
    true
}

/// Whether the kernel of the job's host logs this kind of incident when the runtime prints that error.
pub(crate) fn can_explain(kernels: &Incident, job: &Incident, hosts: InputHosts<'_>) -> bool {
    use IncidentKind::*;
    let Some(error) = job.job_errors().map(|errors| &errors.first) else { return false };
    let kinds: &[IncidentKind] = match error.kind.incident_kind() {
        VmFault | ShaderError => &[VmFault, ShaderError],
        GpuHang => &[Reset, SchedulerHang, RingTimeout, QueueReset, SmuHang, HardwareError],
        HardwareError => &[HardwareError, Reset],
        VramExhausted => &[VramExhausted, MemoryLimit],
        _ if error.kind == JobErrorKind::HostMemory => &[MemoryLimit],
        _ if error.kind == JobErrorKind::Other => &[VmFault, Reset, QueueReset],
        _ => &[],
    };
    kinds.contains(&kernels.kind())
        && !kernels.stands_aside()
        && may_be_equal(job.boot.short_host(hosts[0]), kernels.boot.short_host(hosts[1]))
}

/// Gives a job's error to the incident that the same address, pid or time ties it to. Returns whether
/// there was one.
pub(crate) fn join_with_kernels(
    job: &Incident,
    incidents: &mut [Incident],
    hosts: InputHosts<'_>,
    shift_ns: Option<i128>,
) -> bool {
    let Some(errors) = job.job_errors() else { return false };
    let strength = |kernels: &Incident| {
        if !can_explain(kernels, job, hosts) {
            return None;
        }
        let is_theirs = |own: &u64| {
            kernels.addresses.iter().any(|theirs| theirs & PAGE_BITS == own & PAGE_BITS)
        };
        let has_address = errors.addresses.iter().any(is_theirs);
        let has_other_address =
            !has_address && !errors.addresses.is_empty() && !kernels.addresses.is_empty();
        let gap = gap(job, kernels, shift_ns);
        let within_ns =
            if kernels.kind() == IncidentKind::VmFault { SAME_FAULT_NS } else { SAME_FAILURE_NS };
        let ties = [
            // A null address is the same in any two crashes, so it ties nothing that the clocks part.
            has_address && (errors.first.kind != JobErrorKind::NullAddress || gap.is_none()),
            job.pid.is_some()
                && job.pid == kernels.pid
                && gap.is_none_or(|gap| gap <= SAME_FAILURE_NS),
            gap.is_some_and(|gap| gap <= within_ns) && !has_other_address,
        ];
        ties.contains(&true).then_some((ties, std::cmp::Reverse(gap)))
    };
    let best = incidents
        .iter_mut()
        .filter_map(|kernels| Some((strength(kernels)?, kernels)))
        .max_by_key(|(strength, _)| *strength);
    let Some((_, kernels)) = best else { return false };
    match &mut kernels.in_job {
        Some(earlier) => earlier.add(errors),
        none => *none = Some(errors.clone().into()),
    }
    true
}
