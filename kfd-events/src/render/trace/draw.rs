//! Decides how each update looks, and which row it goes on.

use serde_json::json;

use super::canvas::{ByteStep, Canvas, Owner};
use crate::analysis::collections::add;
use crate::analysis::track::incidents::incident::Incident;
use crate::analysis::track::moves::Moves;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::span::{MigrationSpan, PageFaultSpan, PossibleStall, Stall, Unmatched};
use crate::analysis::track::update::{Context, TrackedEvent, Update};
use crate::event::codes::Outcome;
use crate::event::detail::{Detail, Migration};
use crate::event::item::{Item, Loss};
use crate::event::log::Logged;
use crate::event::note::{Fact, Note};
use crate::event::text::Text;
use crate::event::units::BootTime;
use crate::recording::header::Header;

const MAX_UNDATED: usize = 4096;

/// Folds a tracker's updates into the records of one input.
#[derive(Debug)]
pub(super) struct Drawing {
    pub(super) canvas: Canvas,
    /// The two directions are counted apart, so their steps wait here to be put in order.
    byte_steps: Vec<ByteStep>,
    /// Bare kernel lines can begin with events that have no time. They are drawn at the first stamp.
    undated: Vec<(Item, Option<ProcessId>)>,
    first_stamp: Option<BootTime>,
}

impl Drawing {
    pub(super) fn new(canvas: Canvas, header: &Header) -> Self {
        Self { canvas, byte_steps: Vec::new(), undated: Vec::new(), first_stamp: header.started }
    }

    /// `item` is the one that brought the update, if one did.
    pub(super) fn add(&mut self, update: Update<'_>, item: Option<&Item>, context: &Context) {
        match (update, item) {
            (Update::Event(TrackedEvent { time, process, .. }), Some(item)) => {
                self.line(item, Some(process), time, context)
            }
            (Update::Malformed(_, time), Some(item)) => self.line(item, None, time, context),
            (Update::Counters { process, time, .. }, Some(item)) => self.canvas.instant(
                (Owner::Process(process), None),
                item.name(),
                time,
                item,
                context,
            ),
            (Update::LogMessage(entry, time), Some(item))
                if matches!(entry.logged, Logged::BusyWorker(..) | Logged::Oversubscribed(_)) =>
            {
                self.canvas.instant(
                    (Owner::Log(entry.boot.host.clone(), entry.pci), None),
                    entry.kind(),
                    time,
                    item,
                    context,
                );
            }
            (Update::Note(note, _), Some(item)) => self.note(note, item, context),
            (Update::Stall(stall), _) if stall.has_stopped_or_closed() => {
                self.stall(stall, context)
            }
            (Update::PossibleStall(PossibleStall { process, start, end }), _) => {
                self.canvas.span(
                    (Owner::Process(process), None),
                    "possible stall",
                    (start, end),
                    &json!({}),
                    context,
                );
            }
            (Update::PageFault(fault), _) => self.page_fault(&fault, context),
            (Update::Migration(span), _) => self.migration(&span, context),
            (Update::Moves(moves), _) => self.moves(moves),
            (Update::Unmatched(Unmatched { process, gpu, time, kind }), _) => {
                self.canvas.instant(
                    (Owner::Process(process), gpu),
                    &format!("unpaired {kind}"),
                    time,
                    &json!({}),
                    context,
                );
            }
            (Update::Incident(incident), _) => self.incident(incident, context),
            (Update::Loss(loss), _) => self.loss(loss, context),
            (Update::RegionEnded(region), _) => {
                let args = if region.is_cut_short { json!({ "open": true }) } else { json!({}) };
                self.canvas.span(
                    (Owner::Regions, None),
                    &region.name,
                    (region.start, region.end),
                    &args,
                    context,
                );
            }
            (Update::ProcessEnded(process, record), _) => {
                self.draw_byte_steps(context);
                let ranked = record.name.as_ref().zip(record.rank()).map(|(name, rank)| {
                    Text::new(format!("{} rank {rank}", name.to_string_lossy()))
                });
                self.canvas
                    .close(Owner::Process(process), ranked.as_ref().or(record.name.as_ref()));
            }
            _ => {}
        }
    }

    /// Takes the time of each item, whether or not that is drawn.
    pub(super) fn on_stamp(&mut self, time: BootTime, context: &Context) {
        if self.first_stamp.is_none() {
            self.first_stamp = Some(time);
            for (item, process) in std::mem::take(&mut self.undated) {
                self.line(&item, process, time, context);
            }
        }
    }

    /// Draws a line that is not part of a span or an incident.
    fn line(&mut self, item: &Item, process: Option<ProcessId>, time: BootTime, context: &Context) {
        let row = match (item, process) {
            (Item::Event(event), Some(process)) => match event.detail {
                Detail::QueueEviction { .. }
                | Detail::UnmapFromGpu { .. }
                | Detail::ProcessStart { .. }
                | Detail::ProcessEnd { .. } => (Owner::Process(process), event.location()),
                Detail::ThermalThrottle { .. }
                | Detail::Dropped { .. }
                | Detail::Unknown { .. } => (Owner::Device(event.gpu), None),
                _ => return,
            },
            _ => (Owner::Device(item.gpu()), None),
        };
        if self.first_stamp.is_none() && self.undated.len() < MAX_UNDATED {
            self.undated.push((item.clone(), process));
        } else {
            self.canvas.instant(row, item.name(), time, item, context);
        }
    }

    fn note(&mut self, note: &Note, item: &Item, context: &Context) {
        match &note.fact {
            Fact::Unrecorded(gap) => {
                let args = json!({ "reason": gap.reason });
                self.canvas.span(
                    (Owner::Device(None), None),
                    item.name(),
                    (gap.since, gap.until),
                    &args,
                    context,
                );
            }
            Fact::GpuAdded(gpu) | Fact::GpuRemoved(gpu) => self.canvas.instant(
                (Owner::Device(Some(*gpu)), None),
                item.name(),
                note.time,
                item,
                context,
            ),
            _ => {}
        }
        self.canvas.writer.include_in_extent(note.time, &context.wall_clock);
    }

    fn stall(&mut self, stall: &Stall, context: &Context) {
        let Stall { trigger, retries, ending, blame, .. } = stall;
        let args = json!({
            "trigger": trigger, "retries": retries, "ending": ending,
            "cause": blame.cause, "basis": blame.basis, "by": blame.by(),
        });
        self.canvas.span(
            (Owner::Process(stall.process), None),
            "stall",
            (stall.start, stall.certain_until),
            &args,
            context,
        );
    }

    fn page_fault(&mut self, fault: &PageFaultSpan, context: &Context) {
        let address = format!("{:#x}", fault.address);
        let mut args =
            json!({ "address": address, "access": fault.access, "resolution": fault.resolution });
        if let Some(buffer) = context.buffers.label_for_page(fault.end, fault.address) {
            args["buffer"] = buffer.into();
        }
        let name = format!("page fault on {}", self.canvas.gpu_name(fault.gpu));
        self.canvas.span(
            (Owner::Process(fault.process), fault.gpu),
            &name,
            (fault.start, fault.end),
            &args,
            context,
        );
    }

    fn migration(&mut self, span: &MigrationSpan, context: &Context) {
        let Migration { range, trigger, .. } = span.migration;
        let address = format!("{:#x}", range.start);
        let mut args = json!({ "address": address, "size_bytes": range.size, "trigger": trigger });
        if let Outcome::Failed(errno) = span.outcome {
            args["error"] = errno.into();
        }
        if let Some(buffer) = context.buffers.label_for_range(span.end, range) {
            args["buffer"] = buffer.into();
        }
        let direction = if span.migration.is_to_gpu() { "to" } else { "from" };
        let name = format!("migration {direction} {}", self.canvas.gpu_name(span.gpu));
        self.canvas.span(
            (Owner::Process(span.process), span.gpu),
            &name,
            (span.start, span.end),
            &args,
            context,
        );
    }

    fn moves(&mut self, moves: &Moves<'_>) {
        let (gpu, is_to_gpu, mut asked) = (moves.gpu, moves.is_to_gpu, 0);
        for one in moves.migrations.iter().filter(|one| one.asked > 0) {
            let before = moves.part(asked).possible;
            add(&mut asked, one.asked);
            let bytes = moves.part(asked).possible - before;
            self.byte_steps.push(ByteStep {
                time: one.end,
                process: one.process,
                gpu,
                is_to_gpu,
                bytes,
            });
        }
    }

    pub(super) fn draw_byte_steps(&mut self, context: &Context) {
        self.byte_steps.sort_by_key(|step| step.time);
        for step in self.byte_steps.drain(..) {
            self.canvas.bytes_moved(&step, context);
        }
    }

    fn loss(&mut self, loss: &Loss, context: &Context) {
        let name = if loss.count.is_some() { "loss" } else { "possible loss" };
        let args = json!({ "cause": loss.cause.name(), "count": loss.count, "kinds": loss.events });
        self.canvas.span(
            (Owner::Device(Some(loss.gpu)), None),
            name,
            (loss.since.min(loss.until), loss.until),
            &args,
            context,
        );
    }

    /// What events said goes on the GPU's row, and what the log said on the log's.
    fn incident(&mut self, incident: &Incident, context: &Context) {
        let time = if incident.time == BootTime::BOOT {
            self.first_stamp.unwrap_or(BootTime::BOOT)
        } else {
            incident.time
        };
        let (row, times, reports) =
            ((Owner::Device(incident.gpu), None), (time, incident.last_time), incident.reports());
        match &incident.event {
            Some(Detail::VmFault { tid, task }) => {
                let args =
                    json!({ "tid": tid, "task": task, "pid": incident.pid, "reports": reports });
                self.canvas.instant(row, "vm_fault", time, &args, context);
            }
            Some(
                Detail::GpuPreReset { sequence, cause } | Detail::GpuPostReset { sequence, cause },
            ) => {
                let finished = incident.has_recovered();
                let args = json!({ "sequence": sequence, "cause": cause, "finished": finished, "reports": reports });
                self.canvas.span(row, "reset", times, &args, context);
            }
            _ => {}
        }
        if incident.log_reports == 0 {
            return;
        }
        // Beside events, the log's slices get names of their own, so that a query counts nothing twice.
        let prefix = if context.header().format.is_log() { "" } else { "logged " };
        let (row, name) = (
            (Owner::Log(incident.boot.host.clone(), incident.pci), None),
            format!("{prefix}{}", incident.kind().name()),
        );
        let args =
            json!({ "pid": incident.pid, "task": incident.name, "detail": incident.to_string() });
        match incident.last_time > time {
            true => self.canvas.span(row, &name, times, &args, context),
            false => self.canvas.instant(row, &name, time, &args, context),
        }
    }
}
