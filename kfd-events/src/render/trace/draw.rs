//! Decides how each span, incident, event and note looks, and which row it goes on.

use std::sync::Arc;

use serde_json::json;

use super::canvas::{Canvas, Owner};
use crate::analysis::moved::Moves;
use crate::analysis::processes::ProcessId;
use crate::analysis::spans::incidents::Incident;
use crate::analysis::spans::{Ending, Span, Stall};
use crate::analysis::stories::Step;
use crate::event::codes::Outcome;
use crate::event::detail::{Detail, Event};
use crate::event::item::{Item, Loss};
use crate::event::log::Logged;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, Location};

/// What one migration adds to a counter of bytes moved.
pub(super) struct ByteStep {
    time: BootTime,
    process: ProcessId,
    gpu: Option<Location>,
    is_to_gpu: bool,
    bytes: u64,
}

impl ByteStep {
    pub(super) fn add_all(moves: &Moves<ProcessId>, steps: &mut Vec<Self>) {
        let (gpu, is_to_gpu, mut asked) = (moves.gpu, moves.is_to_gpu, 0u64);
        for one in moves.migrations.iter().filter(|one| one.asked > 0) {
            let before = moves.part(asked).possible;
            asked = asked.saturating_add(one.asked);
            let bytes = moves.part(asked).possible - before;
            steps.push(Self { time: one.end, process: one.kept, gpu, is_to_gpu, bytes });
        }
    }
}

impl Canvas {
    fn stall(&mut self, stall: &Stall) {
        let Stall { trigger, retries, ending, blame, .. } = stall;
        let args = json!({
            "trigger": trigger, "retries": retries, "ending": ending,
            "cause": blame.cause, "basis": blame.basis, "by": blame.by(),
        });
        // An eviction that stopped nothing for certain is still shown, as an event.
        if stall.waited_until > stall.start || stall.ending == Ending::Restored {
            let times = (stall.start, stall.waited_until);
            self.span(Owner::Process(stall.process), None, "stall", times, &args);
        }
    }

    pub(super) fn loss(&mut self, loss: &Loss, time: BootTime) {
        let name = if loss.count.is_some() { "loss" } else { "possible loss" };
        let args = json!({ "cause": loss.cause.name(), "count": loss.count, "kinds": loss.events });
        self.span(Owner::Device(Some(loss.gpu)), None, name, (loss.since.min(time), time), &args);
    }

    /// Draws the regions that never ended, up to the last time in the input.
    pub(super) fn unfinished_regions(&mut self, last_time: BootTime) {
        for (name, start) in std::mem::take(&mut self.open_regions).into_values() {
            let times = (start, last_time.max(start));
            self.span(Owner::Regions, None, &name, times, &json!({ "open": true }));
        }
    }

    pub(super) fn paired(&mut self, span: Span) {
        match span {
            Span::Stall(stall) => self.stall(&stall),
            Span::PossibleStall(doubt) => {
                let (owner, times) = (Owner::Process(doubt.process), (doubt.start, doubt.end));
                self.span(owner, None, "possible stall", times, &json!({}));
            }
            Span::PageFault(fault) => {
                let address = format!("{:#x}", fault.address);
                let mut args = json!({ "address": address, "access": fault.access, "resolution": fault.resolution });
                if let Some(buffer) = self.buffers.of_page(fault.end, fault.address) {
                    args["buffer"] = buffer.into();
                }
                let name = format!("page fault on {}", self.gpu_name(fault.gpu));
                self.span(
                    Owner::Process(fault.process),
                    fault.gpu,
                    &name,
                    (fault.start, fault.end),
                    &args,
                );
            }
            Span::Migration(span) => {
                let (migration, range) = (span.migration, span.migration.range);
                let mut args = json!({ "address": format!("{:#x}", range.start), "size_bytes": range.size, "trigger": migration.trigger });
                if let Outcome::Failed(errno) = span.outcome {
                    args["error"] = errno.into();
                }
                if let Some(buffer) = self.buffers.of_range(span.end, range) {
                    args["buffer"] = buffer.into();
                }
                let direction = if migration.is_to_gpu() { "to" } else { "from" };
                let name = format!("migration {direction} {}", self.gpu_name(span.gpu));
                self.span(
                    Owner::Process(span.process),
                    span.gpu,
                    &name,
                    (span.start, span.end),
                    &args,
                );
            }
            Span::Unmatched(half) => {
                self.instant(
                    Owner::Process(half.process),
                    half.gpu,
                    &format!("unpaired {}", half.kind),
                    half.time,
                    &json!({}),
                );
            }
        }
    }

    pub(super) fn incident(&mut self, incident: &Incident) {
        let (owner, time, reports) = (Owner::Device(incident.gpu), incident.time, incident.reports);
        match &incident.detail {
            Detail::VmFault { tid, task, .. } => {
                let args =
                    json!({ "tid": tid, "task": task, "pid": incident.pid, "reports": reports });
                self.instant(owner, None, "vm_fault", time, &args);
            }
            Detail::GpuPreReset { sequence, cause, .. }
            | Detail::GpuPostReset { sequence, cause, .. } => {
                let args = json!({ "sequence": sequence, "cause": cause, "finished": incident.end.is_some(), "reports": reports });
                self.span(
                    owner,
                    None,
                    "reset",
                    (time, incident.end.unwrap_or(time).max(time)),
                    &args,
                );
            }
            _ => {}
        }
    }

    /// Where events tell of the same things, the log's account gets names of its own.
    pub(super) fn logged(&mut self, step: &Step, is_beside_events: bool) {
        let name =
            format!("{}{}", if is_beside_events { "logged " } else { "" }, step.trouble.kind());
        let args = json!({ "pid": step.pid, "task": step.name, "detail": step.to_string() });
        match step.last_time > step.time {
            true => {
                self.span(Owner::Log(step.pci), None, &name, (step.time, step.last_time), &args)
            }
            false => self.instant(Owner::Log(step.pci), None, &name, step.time, &args),
        }
    }

    /// Draws the counters of the most that can have moved. The two directions are counted apart, so
    /// their steps have to be put in order.
    pub(super) fn bytes_moved(&mut self, mut steps: Vec<ByteStep>) {
        steps.sort_by_key(|step| step.time);
        for ByteStep { time, process, gpu, is_to_gpu, bytes } in steps {
            if self.is_in_window(time) {
                let moved = self.moved.entry((process, gpu)).or_default();
                let total = &mut moved[usize::from(!is_to_gpu)];
                *total = total.saturating_add(bytes);
                let values = json!({ "to_gpu": moved[0], "to_system": moved[1] });
                let track = self.track(Owner::Process(process), gpu);
                let name = format!("{} bytes moved", self.gpu_name(gpu));
                self.writer.counter(track, &name, time, &values);
            }
        }
    }

    /// Draws the events that are not part of a span or incident.
    pub(super) fn event(&mut self, item: &Item, event: &Event, id: ProcessId) {
        let (process, gpu) = (Owner::Process(id), event.location());
        let time = event.time.unwrap_or(BootTime::BOOT);
        match &event.detail {
            Detail::QueueEviction { .. }
            | Detail::UnmapFromGpu { .. }
            | Detail::ProcessStart { .. }
            | Detail::ProcessEnd { .. } => self.instant(process, gpu, item.name(), time, item),
            Detail::ThermalThrottle { .. } | Detail::Dropped { .. } | Detail::Unknown { .. } => {
                self.instant(Owner::Device(event.gpu), None, item.name(), time, item);
            }
            _ => {}
        }
    }

    pub(super) fn note(&mut self, item: &Item, Note { time, fact, .. }: &Note, process: ProcessId) {
        self.buffers.push(item);
        match fact {
            Fact::WallClockOffset(offset) => self.writer.wall_clock.add_offset(*time, *offset),
            Fact::RegionStart(mark) => {
                _ = self.open_regions.insert(mark.id, (Arc::clone(&mark.name), *time))
            }
            Fact::RegionEnd(mark) => {
                if let Some((name, start)) = self.open_regions.remove(&mark.id) {
                    self.span(Owner::Regions, None, &name, (start, start.max(*time)), &json!({}));
                }
            }
            Fact::Unrecorded(gap) => {
                let reason = json!({ "reason": gap.reason });
                self.span(Owner::Device(None), None, item.name(), (gap.since, gap.until), &reason);
            }
            Fact::GpuAdded(gpu) | Fact::GpuRemoved(gpu) => {
                self.instant(Owner::Device(Some(*gpu)), None, item.name(), *time, item)
            }
            Fact::KernelLog(entry)
                if matches!(entry.logged, Logged::BusyWorker(..) | Logged::Oversubscribed(_)) =>
            {
                self.instant(Owner::Log(entry.pci), None, entry.kind(), *time, item)
            }
            Fact::Counters(_) => {
                self.instant(Owner::Process(process), None, item.name(), *time, item)
            }
            _ => {}
        }
        self.writer.include_in_extent(*time);
    }
}
