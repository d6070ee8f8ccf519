//! The lines that tell of a process's queues, written and read side by side.

use super::escapes::unescape;
use super::fields::{Fields, Tag};
use crate::event::progress::{Packet, Progress, QueueHead, QueueHeads, Unreadable, WorkState};
use crate::event::units::GpuId;

const MAX_QUEUES: usize = 64;
const LONGEST_NAME: usize = 1024;

pub(super) fn write_progress<'a, 'b>(tag: &'a mut Tag<'b>, progress: &Progress) -> &'a mut Tag<'b> {
    let tag = tag
        .put("pid", progress.pid)
        .put("state", progress.state.name())
        .time("since", progress.since)
        .maybe("reason", progress.unreadable.map(Unreadable::name))
        .maybe("on_run_list", progress.is_on_run_list.then_some(1));
    progress.queues.iter().fold(tag, write_queue)
}

pub(super) fn read_progress(fields: Fields<'_>) -> Option<Progress> {
    let (state, reason) = (fields.word("state")?, fields.word("reason"));
    Some(Progress {
        pid: fields.pid("pid")?,
        // A later release may know more states.
        state: WorkState::ALL
            .into_iter()
            .find(|it| it.name() == state)
            .unwrap_or(WorkState::Unknown),
        since: fields.time("since")?,
        unreadable: Unreadable::ALL.into_iter().find(|it| Some(it.name()) == reason),
        is_on_run_list: fields.flag("on_run_list"),
        queues: read_queues(fields)?,
    })
}

pub(super) fn write_heads<'a, 'b>(tag: &'a mut Tag<'b>, heads: &QueueHeads) -> &'a mut Tag<'b> {
    heads.queues.iter().fold(tag.put("pid", heads.pid), write_queue)
}

pub(super) fn read_heads(fields: Fields<'_>) -> Option<QueueHeads> {
    Some(QueueHeads { pid: fields.pid("pid")?, queues: read_queues(fields)? })
}

fn write_queue<'a, 'b>(tag: &'a mut Tag<'b>, queue: &QueueHead) -> &'a mut Tag<'b> {
    let head = queue.head.map_or("", Packet::name);
    tag.put("queue", format_args!("{},{},{head}", queue.gpu_id, queue.waiting))
        .text("kernel", queue.kernel.as_ref())
        .text("previous_kernel", queue.previous_kernel.as_ref())
}

/// A kernel's name belongs to the queue before it.
fn read_queues(fields: Fields<'_>) -> Option<Vec<QueueHead>> {
    let mut queues: Vec<QueueHead> = Vec::new();
    for (key, value) in fields.pairs() {
        let name = || {
            Some(String::from_utf8_lossy(&unescape(value)).into_owned())
                .filter(|it| it.len() <= LONGEST_NAME)
        };
        match key {
            b"queue" if queues.len() == MAX_QUEUES => break,
            b"queue" => queues.push(read_queue(value)?),
            b"kernel" => queues.last_mut()?.kernel = name(),
            b"previous_kernel" => queues.last_mut()?.previous_kernel = name(),
            _ => {}
        }
    }
    Some(queues)
}

fn read_queue(value: &[u8]) -> Option<QueueHead> {
    let mut parts = str::from_utf8(value).ok()?.split(',');
    let (gpu_id, waiting) = (GpuId::new(parts.next()?.parse().ok()?)?, parts.next()?.parse().ok()?);
    let kind =
        |name: &str| Packet::ALL.into_iter().find(|it| it.name() == name).unwrap_or(Packet::Other);
    let head = Some(parts.next()?).filter(|name| !name.is_empty()).map(kind);
    Some(QueueHead { gpu_id, waiting, head, kernel: None, previous_kernel: None })
}
