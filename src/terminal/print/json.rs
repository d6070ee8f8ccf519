//! One JSON object a line.

use kfd_events::analysis::{CauseBasis, Ending, Stall};
use kfd_events::{BootTime, Cause, EvictionTrigger, GpuId, Item, Pid, Text};
use serde::Serialize;

use super::{Lines, Who, clock};

/// The library's keys, and those that take the stream's background.
#[derive(Serialize)]
struct Object<'a, T> {
    #[serde(flatten)]
    body: T,
    time: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buffer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    simulated: bool,
}

#[derive(Serialize)]
struct Alert {
    event: &'static str,
    time_ns: BootTime,
    /// A stall is of all of its process's GPUs.
    gpu_id: Option<GpuId>,
    pid: Option<Pid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace_pid: Option<Pid>,
    since_ns: BootTime,
    duration_ns: u64,
    trigger: Option<EvictionTrigger>,
    retries: u64,
    ending: Ending,
    cause: Cause,
    basis: CauseBasis,
    by: Option<Text>,
}

fn write(
    lines: &mut Lines,
    body: impl Serialize,
    time: Option<BootTime>,
    who: Who,
    named: Option<String>,
) {
    let Lines { buffer, clock, background, .. } = lines;
    let object = Object {
        body,
        time: clock::unix_nanos(time, background.offset).map(|nanos| clock.format(nanos)),
        process: background.name(who, time),
        buffer: named,
        file: background.file.as_deref(),
        simulated: background.simulated,
    };
    // Neither these types nor a `Vec` can fail.
    let _ = serde_json::to_writer(&mut *buffer, &object);
    buffer.push(b'\n');
}

pub(super) fn item(lines: &mut Lines, item: &Item) {
    write(lines, item, item.time(), Who::of_item(item), lines.background.buffer(item));
}

pub(super) fn stall(lines: &mut Lines, event: &'static str, stall: &Stall) {
    let Stall { pid, namespace_pid, start, end, trigger, retries, ending, blame, .. } = *stall;
    let duration_ns = stall.waited_until.as_nanos() - start.as_nanos();
    let alert = Alert {
        event,
        time_ns: end,
        gpu_id: None,
        pid,
        namespace_pid,
        since_ns: start,
        duration_ns,
        trigger,
        retries,
        ending,
        cause: blame.cause,
        basis: blame.basis,
        by: blame.by(),
    };
    write(lines, alert, Some(end), Who::of_stall(stall), None);
}
