//! The lines of a recording's body other than raw ones, written and read side by side.

use super::escapes::unescape;
use super::fields::{Fields, Tag};
use super::foreign::job_output::recorded_error;
use super::foreign::kernel_messages::recorded_entry;
use super::{progress_tags, segment_tags};
use crate::decode::cursor::Cursor;
use crate::event::cause::{Callers, Cause, Culprit, StackGap};
use crate::event::item::{Loss, LossCause};
use crate::event::lane::Lane;
use crate::event::line::Origin;
use crate::event::log::boot::{Boot, Host};
use crate::event::log::{LogEntry, Logged};
use crate::event::note::{Counters, Evidence, Fact, Note, PageCounters, RegionMark};
use crate::event::process::{AmbiguousPid, Candidate, Identity};
use crate::event::segment::Earlier;
use crate::event::text::Text;
use crate::event::units::{AddressRange, BootTime, GpuId, Pid};

const MAX_READINGS: usize = 128;
const LONGEST_READING_NAME: usize = 64;
const MAX_FRAMES: usize = 32;
const LONGEST_FRAME: usize = 128;
const LONGEST_CALLER: usize = 1024;

pub(super) fn write_origin(out: &mut Vec<u8>, origin: Origin) {
    Tag::new(out, "read")
        .time("at", origin.read_at)
        .maybe("gpu", origin.gpu)
        .maybe("lane", origin.lane);
}

pub(super) fn read_origin(fields: Fields<'_>) -> Origin {
    let lane = fields.word("lane").and_then(|name| read_lane(name.as_bytes()));
    Origin { read_at: fields.time("at"), gpu: fields.gpu("gpu"), lane }
}

/// A short cut, since there can be one of these for every event. It returns the fields' length too.
pub(super) fn read_origin_as_written(bytes: &[u8]) -> Option<(Origin, usize)> {
    let mut cursor = Cursor::new(bytes);
    cursor.expect(b"at=")?;
    let read_at = Some(BootTime::from_nanos(cursor.long_decimal()?));
    cursor.expect(b" gpu=")?;
    let gpu = GpuId::new(cursor.decimal()?.try_into().ok()?);
    cursor.expect(b" lane=")?;
    let rest = &bytes[cursor.position()..];
    let name = &rest[..memchr::memchr(b'\n', rest)?];
    Some((Origin { read_at, gpu, lane: Some(read_lane(name)?) }, cursor.position() + name.len()))
}

fn read_lane(name: &[u8]) -> Option<Lane> {
    Lane::ALL.into_iter().find(|lane| lane.name().as_bytes() == name)
}

pub(super) fn write_loss(out: &mut Vec<u8>, loss: &Loss) {
    Tag::new(out, "loss")
        .time("at", loss.until)
        .time("since", loss.since)
        .put("gpu", loss.gpu)
        .put("lane", loss.lane)
        .hex("events", loss.events.bits())
        .put("cause", loss.cause.name())
        .maybe("count", loss.count);
}

pub(super) fn read_loss(fields: Fields<'_>) -> Option<Loss> {
    Some(Loss {
        gpu: fields.gpu("gpu")?,
        lane: read_lane(fields.word("lane")?.as_bytes()).unwrap_or(Lane::Newer),
        events: fields.events()?,
        cause: match fields.word("cause")? {
            "channel" => LossCause::Channel,
            _ => LossCause::KernelBuffer,
        },
        count: fields.get("count"),
        since: fields.time("since")?,
        until: fields.time("at")?,
    })
}

/// `lines` is how many lines come before this one, which the end of a recording states.
pub(super) fn write_note(out: &mut Vec<u8>, note: &Note, lines: Option<u64>) {
    let mut line = Tag::new(out, note.fact.name());
    let tag = line.time("at", note.time);
    match &note.fact {
        Fact::GpuAdded(gpu) | Fact::GpuRemoved(gpu) => tag.put("gpu", gpu),
        Fact::Subscribed(events) => tag.hex("events", events.bits()),
        Fact::CommandExit(status) => tag.put("status", status),
        Fact::WallClockOffset(offset) => tag.put("offset_ns", offset),
        Fact::ProcessName(pid, name) | Fact::Unfollowed(pid, name) => {
            tag.put("pid", pid).text("name", Some(name.as_bytes()))
        }
        Fact::ProcessExit(pid)
        | Fact::ProcessLastSeen(pid)
        | Fact::ProcessExec(pid)
        | Fact::NoQueues(pid)
        | Fact::EarlierStallPossible(pid)
        | Fact::NoEarlierStall(pid)
        | Fact::ProcessAlive(pid)
        | Fact::QueueCreated(pid) => tag.put("pid", pid),
        Fact::ProcessIdentity(identity) => tag
            .put("pid", identity.pid)
            .maybe("namespace_pid", identity.namespace_pid)
            .time("started", identity.started)
            .maybe("parent", identity.parent)
            .maybe("rank", identity.rank)
            .maybe("slurm_job", identity.slurm_job)
            .text("cgroup", identity.cgroup.as_ref().map(Text::as_bytes)),
        Fact::AmbiguousPid(ambiguous) => ambiguous.candidates.iter().fold(
            tag.put("namespace_pid", ambiguous.namespace_pid)
                .put("unknown", u8::from(ambiguous.has_unknown)),
            write_candidate,
        ),
        Fact::KernelLog(entry) | Fact::JobError(entry) => {
            let tag = tag.maybe("overrun", (entry.logged == Logged::Overrun).then_some(1));
            let host_key =
                if matches!(entry.boot.host, Some(Host::Label(_))) { "label" } else { "host" };
            let tag = tag
                .text(host_key, entry.boot.host.as_ref().map(Host::as_str))
                .maybe("boot", Some(entry.boot.number).filter(|&number| number > 0));
            // A job's process is named before its message, and not inside it.
            let process = entry.process().filter(|_| matches!(entry.logged, Logged::Job(_)));
            let tag = tag
                .maybe("pid", process.map(|(pid, _)| pid))
                .text("name", process.map(|(_, name)| name.as_bytes()));
            entry.lines.iter().fold(tag, |tag, line| tag.text("line", Some(line)))
        }
        Fact::UnseenChildren
        | Fact::DescendantsRemain
        | Fact::ChildrenLeftOut
        | Fact::CausesInferred
        | Fact::NoGpuUse
        | Fact::UnknownWorkload
        | Fact::LinesMissing => tag,
        Fact::Counters(counters) => tag
            .put("pid", counters.pid)
            .time("since", counters.since)
            .put("stalled_ns", counters.stalled_ns)
            .maybe("page_faults", counters.page_faults)
            .maybe("bytes_to_gpu", counters.bytes_to_gpu)
            .maybe("bytes_to_system", counters.bytes_to_system),
        Fact::PageCounters(counters) => tag
            .put("pid", counters.pid)
            .put("gpu", counters.gpu)
            .time("since", counters.since)
            .time("counted_until", counters.counted_until)
            .put("bytes_to_gpu", counters.bytes_to_gpu)
            .put("bytes_to_system", counters.bytes_to_system),
        Fact::Culprit(culprit) => culprit.frames.iter().fold(
            tag.maybe("pid", culprit.pid)
                .put("cause", culprit.cause.name())
                .text("by", Some(culprit.by.as_bytes()))
                .maybe("by_pid", culprit.by_pid),
            |tag, frame| tag.text("frame", Some(frame)),
        ),
        Fact::Callers(callers) => callers.frames.iter().fold(
            tag.put("pid", callers.pid)
                .put("cause", callers.cause.name())
                .text("thread", Some(callers.thread.as_bytes())),
            |tag, frame| tag.text("frame", Some(frame)),
        ),
        Fact::Progress(progress) => progress_tags::write_progress(tag, progress),
        Fact::QueueHeads(heads) => progress_tags::write_heads(tag, heads),
        Fact::StacksMissing(gap) => tag.put("reason", gap.name()).maybe("errno", gap.errno()),
        Fact::Evidence(evidence) | Fact::Clues(evidence) => evidence
            .readings()
            .fold(tag.maybe("pid", evidence.pid), |tag, (name, value)| tag.put(name, value)),
        Fact::RegionStart(mark) | Fact::RegionEnd(mark) => {
            tag.put("id", mark.id).text("name", Some(&*mark.name))
        }
        Fact::RangeName(range, name) => {
            tag.hex("address", range.start).put("size", range.size).text("name", name.as_deref())
        }
        Fact::Unrecorded(gap) => segment_tags::write_unrecorded(tag, gap),
        Fact::Inherited(inherited) => segment_tags::write_earlier(tag, &inherited.0),
        // The last key shows that the line is whole, even if its newline has been stripped.
        Fact::End => tag.maybe("lines", lines).put("whole", 1),
    };
}

/// `Some(None)` for a tag that is no note's; `None` for a damaged line.
pub(super) fn read_note(tag: &[u8], fields: Fields<'_>) -> Option<Option<Note>> {
    let mark = || Some(RegionMark { id: fields.get("id")?, name: fields.string("name")?.into() });
    let fact = match tag {
        b"gpu_added" => Fact::GpuAdded(fields.gpu("gpu")?),
        b"gpu_removed" => Fact::GpuRemoved(fields.gpu("gpu")?),
        b"subscribed" => Fact::Subscribed(fields.events()?),
        b"wall_clock" => Fact::WallClockOffset(fields.get("offset_ns")?),
        b"process_name" => Fact::ProcessName(fields.pid("pid")?, Text::new(fields.bytes("name")?)),
        b"process_exit" => Fact::ProcessExit(fields.pid("pid")?),
        b"process_last_seen" => Fact::ProcessLastSeen(fields.pid("pid")?),
        b"process_exec" => Fact::ProcessExec(fields.pid("pid")?),
        b"process" => Fact::ProcessIdentity(Identity {
            pid: fields.pid("pid")?,
            namespace_pid: fields.pid("namespace_pid"),
            started: fields.time("started"),
            parent: fields.pid("parent"),
            rank: fields.get("rank"),
            cgroup: fields.bytes("cgroup").map(Text::new),
            slurm_job: fields.get("slurm_job"),
        }),
        b"namesakes" => Fact::AmbiguousPid(AmbiguousPid {
            namespace_pid: fields.pid("namespace_pid")?,
            has_unknown: fields.flag("unknown"),
            candidates: fields
                .pairs()
                .filter(|(key, _)| *key == b"candidate")
                .map(|(_, value)| read_candidate(value))
                .collect::<Option<_>>()?,
        }),
        b"unseen_children" => Fact::UnseenChildren,
        b"descendants_remain" => Fact::DescendantsRemain,
        b"children_left_out" => Fact::ChildrenLeftOut,
        b"unfollowed" => Fact::Unfollowed(fields.pid("pid")?, Text::new(fields.bytes("name")?)),
        b"kernel_log" if fields.flag("overrun") => Fact::KernelLog(LogEntry::overrun().into()),
        b"kernel_log" | b"job_error" => match read_entry(tag, fields) {
            Some(entry) => Fact::from_entry(entry),
            None => return Some(None),
        },
        b"no_gpu_use" => Fact::NoGpuUse,
        b"unknown_workload" => Fact::UnknownWorkload,
        b"lines_missing" => Fact::LinesMissing,
        b"counters" => Fact::Counters(Counters {
            pid: fields.pid("pid")?,
            since: fields.time("since")?,
            stalled_ns: fields.get("stalled_ns")?,
            page_faults: fields.get("page_faults"),
            bytes_to_gpu: fields.get("bytes_to_gpu"),
            bytes_to_system: fields.get("bytes_to_system"),
        }),
        b"page_counters" => Fact::PageCounters(PageCounters {
            pid: fields.pid("pid")?,
            gpu: fields.gpu("gpu")?,
            since: fields.time("since")?,
            counted_until: fields.time("counted_until")?,
            bytes_to_gpu: fields.get("bytes_to_gpu")?,
            bytes_to_system: fields.get("bytes_to_system")?,
        }),
        b"command_exit" => Fact::CommandExit(fields.get("status")?),
        b"earlier_stall_possible" => Fact::EarlierStallPossible(fields.pid("pid")?),
        b"no_earlier_stall" => Fact::NoEarlierStall(fields.pid("pid")?),
        b"process_alive" => Fact::ProcessAlive(fields.pid("pid")?),
        b"no_queues" => Fact::NoQueues(fields.pid("pid")?),
        b"queue_created" => Fact::QueueCreated(fields.pid("pid")?),
        b"evidence" => Fact::Evidence(read_evidence(fields)),
        b"clues" if fields.word("pid").is_none() => Fact::CausesInferred,
        b"clues" => {
            Fact::Clues(Evidence { pid: Some(fields.pid("pid")?), ..read_evidence(fields) })
        }
        b"culprit" => Fact::Culprit(read_culprit(fields)?.into()),
        b"callers" => Fact::Callers(read_callers(fields)?.into()),
        b"progress" => Fact::Progress(progress_tags::read_progress(fields)?.into()),
        b"queue_heads" => Fact::QueueHeads(progress_tags::read_heads(fields)?.into()),
        b"stacks_missing" => Fact::StacksMissing(read_stack_gap(fields)?),
        b"region_start" => Fact::RegionStart(mark()?),
        b"region_end" => Fact::RegionEnd(mark()?),
        b"range_name" => Fact::RangeName(
            AddressRange { start: fields.hex("address")?, size: fields.get("size")? },
            fields.string("name").map(Into::into),
        ),
        b"unrecorded" => Fact::Unrecorded(segment_tags::read_unrecorded(fields)?.into()),
        b"open_eviction" => Fact::Inherited(segment_tags::read_open_eviction(fields)?.into()),
        b"earlier_loss" => Fact::Inherited(Earlier::Loss.into()),
        b"end" => fields.flag("whole").then_some(Fact::End)?,
        _ => return Some(None),
    };
    Some(Some(Note { time: fields.time("at")?, fact }))
}

fn read_evidence(fields: Fields<'_>) -> Evidence {
    let reading = |(name, value): (&[u8], &[u8])| {
        let is_reading = !matches!(name, b"at" | b"pid") && name.len() <= LONGEST_READING_NAME;
        let name = str::from_utf8(name).ok().filter(|_| is_reading)?;
        Some((name.to_owned(), str::from_utf8(value).ok()?.parse().ok()?))
    };
    Evidence {
        pid: fields.pid("pid"),
        readings: fields.pairs().filter_map(reading).take(MAX_READINGS).collect(),
    }
}

fn read_cause(fields: Fields<'_>) -> Option<Cause> {
    let name = fields.word("cause")?;
    // A later release may know more causes.
    Some(Cause::ALL.iter().copied().find(|cause| cause.name() == name).unwrap_or_default())
}

fn read_frames(fields: Fields<'_>, longest: usize) -> Vec<String> {
    let frames = fields.pairs().filter(|(key, _)| *key == b"frame");
    let frames = frames.map(|(_, name)| String::from_utf8_lossy(&unescape(name)).into_owned());
    frames.filter(|name| name.len() <= longest).take(MAX_FRAMES).collect()
}

fn read_culprit(fields: Fields<'_>) -> Option<Culprit> {
    Some(Culprit {
        pid: fields.pid("pid"),
        cause: read_cause(fields)?,
        by: Text::new(fields.bytes("by")?),
        by_pid: fields.pid("by_pid"),
        frames: read_frames(fields, LONGEST_FRAME),
    })
}

fn read_callers(fields: Fields<'_>) -> Option<Callers> {
    Some(Callers {
        pid: fields.pid("pid")?,
        cause: read_cause(fields)?,
        thread: Text::new(fields.bytes("thread")?),
        frames: read_frames(fields, LONGEST_CALLER),
    })
}

fn read_stack_gap(fields: Fields<'_>) -> Option<StackGap> {
    let (name, refused) = (fields.word("reason")?, fields.get("errno").map(StackGap::Refused));
    let mut gaps = [StackGap::Lost, StackGap::HiddenSymbols].into_iter().chain(refused);
    Some(gaps.find(|gap| gap.name() == name).unwrap_or(StackGap::Unsupported))
}

fn write_candidate<'a, 'b>(tag: &'a mut Tag<'b>, candidate: &Candidate) -> &'a mut Tag<'b> {
    let Candidate { pid, watched, gone, stalled_ns } = *candidate;
    let growth = stalled_ns.map(|nanos| nanos.to_string()).unwrap_or_default();
    tag.put("candidate", format_args!("{pid},{},{},{growth}", u8::from(watched), u8::from(gone)))
}

fn read_candidate(value: &[u8]) -> Option<Candidate> {
    let mut parts = str::from_utf8(value).ok()?.split(',');
    Some(Candidate {
        pid: Pid::new(parts.next()?.parse().ok()?)?,
        watched: parts.next()? == "1",
        gone: parts.next()? == "1",
        stalled_ns: parts.next()?.parse().ok(),
    })
}

/// `None` if this release does not know the message.
fn read_entry(tag: &[u8], fields: Fields<'_>) -> Option<LogEntry> {
    let lines = fields.pairs().filter(|(key, _)| *key == b"line").map(|(_, line)| unescape(line));
    let entry = if tag == b"job_error" { recorded_error(lines) } else { recorded_entry(lines) }?;
    let host = fields.string("host").map(|name| Host::Name(name.into()));
    let host = host.or_else(|| Some(Host::Label(fields.string("label")?.into())));
    let process = fields.pid("pid").zip(fields.bytes("name").map(Text::new)).or(entry.process);
    Some(LogEntry {
        boot: Boot { host, number: fields.get("boot").unwrap_or(0) },
        process,
        ..entry
    })
}
