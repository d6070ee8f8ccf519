//! The lines that only a flight recorder's segments have, written and read side by side.

use super::fields::{Fields, Tag};
use crate::event::codes::EvictionTrigger;
use crate::event::segment::{Earlier, OpenEviction, Segment, Unrecorded, UnrecordedReason};

/// It comes before a note that repeats what an earlier segment said.
pub(super) const CARRIED: &[u8] = b"carried ";

pub(super) fn write_segment(out: &mut Vec<u8>, segment: &Segment) {
    Tag::new(out, "segment")
        .time("run", segment.run)
        .put("number", segment.number)
        .time("failed_since", segment.failed_since);
}

pub(super) fn read_segment(fields: Fields<'_>) -> Option<Segment> {
    Some(Segment {
        run: fields.time("run")?,
        number: fields.get("number")?,
        failed_since: fields.time("failed_since"),
    })
}

pub(super) fn write_earlier<'a, 'b>(tag: &'a mut Tag<'b>, earlier: &Earlier) -> &'a mut Tag<'b> {
    let Earlier::Eviction(open) = earlier else { return tag };
    let (last_seen, left) = open.may_have_left.unzip();
    tag.maybe("pid", open.pid)
        .maybe("namespace_pid", open.namespace_pid)
        .maybe("gpu", open.gpu)
        .maybe("trigger", open.trigger.map(EvictionTrigger::code))
        .maybe("vm_fault", open.is_vm_fault.then_some(1))
        .put("retries", open.retries)
        .time("last_retry", open.last_retry)
        .maybe("nested", open.has_seen_restore.then_some(1))
        .maybe("outlived", open.was_outlived.then_some(1))
        .time("last_seen", last_seen)
        .time("left", left)
}

pub(super) fn read_open_eviction(fields: Fields<'_>) -> Option<Earlier> {
    Some(Earlier::Eviction(OpenEviction {
        pid: fields.pid("pid"),
        namespace_pid: fields.pid("namespace_pid"),
        gpu: fields.gpu("gpu"),
        trigger: fields.get("trigger").map(EvictionTrigger::from_code),
        is_vm_fault: fields.flag("vm_fault"),
        // Sums of retries must not overflow.
        retries: fields.get::<u64>("retries")?.min(u32::MAX.into()),
        last_retry: fields.time("last_retry"),
        has_seen_restore: fields.flag("nested"),
        was_outlived: fields.flag("outlived"),
        may_have_left: fields.time("last_seen").zip(fields.time("left")),
    }))
}

pub(super) fn write_unrecorded<'a, 'b>(tag: &'a mut Tag<'b>, gap: &Unrecorded) -> &'a mut Tag<'b> {
    tag.time("since", gap.since)
        .time("until", gap.until)
        .put("since_unix_ns", gap.since_unix_ns)
        .put("until_unix_ns", gap.until_unix_ns)
        .put("reason", gap.reason.name())
}

pub(super) fn read_unrecorded(fields: Fields<'_>) -> Option<Unrecorded> {
    let name = fields.word("reason")?;
    Some(Unrecorded {
        since: fields.time("since")?,
        until: fields.time("until")?,
        since_unix_ns: fields.get("since_unix_ns")?,
        until_unix_ns: fields.get("until_unix_ns")?,
        reason: UnrecordedReason::ALL.into_iter().find(|reason| reason.name() == name)?,
    })
}
