//! One row for each stall, page fault and migration.

use serde::Serialize;

use super::innermost::InnermostRegions;
use crate::analysis::track::moves::{Move, Moves};
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::span::{PageFaultSpan, Stall, Unmatched};
use crate::analysis::track::update::{Context, Update};
use crate::event::cause::Cause;
use crate::event::codes::Outcome;
use crate::event::gpu::PciAddress;
use crate::event::kind::EventKind;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Location, Pid};
use crate::event::words::rfc_3339;
use crate::recording::header::Format;

const UNPAIRED: &str = "unpaired";

/// One row of a [`SpanTable`](crate::render::SpanTable). Field names are its columns, and `None` is what does not apply or is
/// not known.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct SpanRow {
    /// `stall`, `page_fault` or `migration`.
    pub span: &'static str,
    /// When it began, or when it ended if its start was missed, in nanoseconds since boot.
    pub start_ns: u64,
    /// How long it took. For a stall, this is the certain time.
    pub duration_ns: Option<u64>,
    /// The start on the wall clock, in RFC 3339.
    pub time: Option<String>,
    /// The process, as the host numbers it.
    pub pid: Option<Pid>,
    /// Its name.
    pub process: Option<Text>,
    /// The GPU. A stall is of all of its process's GPUs, so it has none.
    pub gpu_id: Option<GpuId>,
    /// The driver's reason for a stall or a migration, or a page fault's kind of access.
    pub trigger: Option<String>,
    /// What caused a stall.
    pub cause: Option<Cause>,
    /// A stall's [`Ending`](crate::analysis::Ending), a page fault's resolution, or a migration's `succeeded` or `failed`.
    /// It is `unpaired` if the other half was missed.
    pub ending: Option<String>,
    /// The first byte, as a `0x` string, which a spreadsheet cannot round.
    pub address: Option<String>,
    /// The most that a migration can have moved.
    pub size_bytes: Option<u64>,
    /// Where a migration came from.
    pub from: Option<Location>,
    /// Where it went.
    pub to: Option<Location>,
    /// The buffer that it touched, or the names of several with commas between them.
    pub buffer: Option<String>,
    /// Of the regions that were open at its start, the one that began last.
    pub region: Option<String>,
    /// The part of `size_bytes` that the driver's counters prove.
    pub certain_bytes: Option<u64>,
    /// The device. A stall has one only if its process may use no other.
    pub pci: Option<PciAddress>,
    /// The process's Slurm job, pod, unit or container, as `--workload` takes it.
    pub workload: Option<Text>,
}

/// Folds a tracker's updates into rows.
#[derive(Debug, Default)]
pub(super) struct RowMaker {
    regions: InnermostRegions,
}

impl RowMaker {
    pub(super) fn add(
        &mut self,
        update: Update<'_>,
        context: &Context,
        sink: &mut dyn FnMut(SpanRow),
    ) {
        match update {
            // The eviction that every exit leaves has stopped nothing.
            Update::Stall(stall) if stall.has_stopped_or_closed() => {
                sink(self.stall(stall, context))
            }
            Update::PageFault(fault) => sink(self.page_fault(&fault, context)),
            // A report counts page faults by their starts, and migrations by their ends.
            Update::Unmatched(Unmatched {
                kind: EventKind::PageFaultStart,
                process,
                gpu,
                time,
            }) => {
                sink(SpanRow {
                    ending: Some(UNPAIRED.into()),
                    ..self.row("page_fault", process, gpu, time, context)
                });
            }
            Update::Moves(moves) => {
                moves.migrations.iter().for_each(|one| sink(self.migration(one, moves, context)))
            }
            Update::RegionBegun(time) => self.regions.on_change(time, &context.regions),
            Update::RegionEnded(region) => self.regions.on_change(region.end, &context.regions),
            Update::OldRegionsSettled(unsettled) => self.regions.forget_settled(unsettled),
            _ => {}
        }
    }

    fn stall(&self, stall: &Stall, context: &Context) -> SpanRow {
        SpanRow {
            duration_ns: Some(stall.certain_ns()),
            trigger: stall.trigger.map(|trigger| trigger.to_string()),
            cause: Some(stall.blame.cause),
            ending: Some(stall.ending.name().into()),
            pci: context
                .processes
                .record(stall.process)
                .and_then(|it| it.stopped_on.get().copied()),
            ..self.row("stall", stall.process, None, stall.start, context)
        }
    }

    fn page_fault(&self, fault: &PageFaultSpan, context: &Context) -> SpanRow {
        SpanRow {
            duration_ns: Some(fault.end.nanos_since(fault.start)),
            trigger: Some(fault.access.to_string()),
            ending: Some(fault.resolution.to_string()),
            address: Some(format!("{:#x}", fault.address)),
            buffer: context.buffers.label_for_page(fault.end, fault.address),
            ..self.row("page_fault", fault.process, fault.gpu, fault.start, context)
        }
    }

    fn migration(&self, one: &Move, moves: &Moves<'_>, context: &Context) -> SpanRow {
        let (migration, moved) = (one.migration, moves.part(one.asked));
        let ending = match (one.start, one.outcome) {
            (None, _) => Some(UNPAIRED),
            (_, Outcome::Succeeded) => Some("succeeded"),
            (_, Outcome::Failed(_)) => Some("failed"),
            (_, Outcome::NotReported) => None,
        };
        // A runtime log does not keep a trigger that it has no word for.
        let has_trigger =
            migration.trigger.code() >= 0 || context.header().format != Format::RuntimeLog;
        SpanRow {
            duration_ns: one.start.map(|start| one.end.nanos_since(start)),
            trigger: has_trigger.then(|| migration.trigger.to_string()),
            ending: ending.map(str::to_owned),
            address: Some(format!("{:#x}", migration.range.start)),
            size_bytes: Some(moved.possible),
            certain_bytes: Some(moved.certain),
            from: migration.from,
            to: migration.to,
            buffer: context.buffers.label_for_range(one.end, migration.range),
            ..self.row("migration", one.process, moves.gpu, one.start.unwrap_or(one.end), context)
        }
    }

    /// The columns that every kind of span has.
    fn row(
        &self,
        span: &'static str,
        process: ProcessId,
        gpu: Option<Location>,
        start: BootTime,
        context: &Context,
    ) -> SpanRow {
        SpanRow {
            span,
            start_ns: start.as_nanos(),
            time: context.wall_clock.unix_nanos(start).map(rfc_3339),
            pid: process.pid(),
            process: context.name_of(process).cloned(),
            gpu_id: gpu.and_then(Location::gpu),
            pci: context.header().device_of(gpu.and_then(Location::gpu)),
            workload: context.processes.workload(process).and_then(|workload| workload.id()),
            region: self.regions.at(start).map(|name| name.to_string()),
            ..SpanRow::default()
        }
    }
}
