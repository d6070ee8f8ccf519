//! What each item does to the metrics.

use anyhow::Result;
use kfd_events::analysis::Stall;
use kfd_events::internal::{Context, IncidentKind, Span, Tracker, Update};
use kfd_events::recording::Header;
use kfd_events::{BootTime, Detail, Event, EventKind, Fact, Item, LossCause, Note, Outcome};
use prometheus::{Encoder, TextEncoder};

use super::series::{NO_LABELS, Series};
use super::workloads::{Families, Workloads};
use crate::terminal::announce;

/// Stalls are settled after this many exits, even if nobody scrapes.
const EXITS_A_SETTLING: usize = 256;

pub struct Metrics {
    tracker: Tracker,
    counters: Counters,
}

impl Metrics {
    pub fn new(header: &Header) -> Result<Self> {
        let (tracker, mut series) = (Tracker::new(header), Series::new(header)?);
        series.add_devices(header, &tracker.context().completeness);
        let workloads = Workloads::new(&series.registry)?;
        Ok(Self { tracker, counters: Counters { series, workloads, unsettled_exits: 0 } })
    }

    pub fn push(&mut self, item: &Item) {
        announce::missing_stacks(item);
        self.tracker.push(item, |update, context| self.counters.add(update, context));
    }

    /// Whether so many processes have exited that it is worth settling before the next scrape.
    pub fn wants_settling(&self) -> bool {
        self.counters.unsettled_exits >= EXITS_A_SETTLING
    }

    /// Counts what had ended by `now`, before which every event has been pushed, and lets go of the
    /// processes that have exited.
    pub fn settle(&mut self, now: BootTime) {
        self.counters.unsettled_exits = 0;
        self.tracker.settle(now, |update, context| self.counters.add(update, context));
    }

    /// The page as it stands at `now`, before which every event has been pushed.
    pub fn render(&mut self, now: BootTime) -> Vec<u8> {
        self.settle(now);
        let (Counters { series, workloads, .. }, context) =
            (&mut self.counters, self.tracker.context());
        let unsettled: Vec<Stall> =
            self.tracker.unsettled_spans().into_iter().filter_map(Span::into_stall).collect();
        if series.sees_stalls {
            series.by_trigger.advance(&unsettled, now);
            series.by_cause.advance(&unsettled, now);
            let stopped = unsettled.iter().filter(|stall| stall.is_ongoing()).count();
            series.stalled_processes.with_label_values(NO_LABELS).set(stopped as i64);
        }
        workloads.advance(&unsettled, &context.processes, now);
        workloads.publish(Families {
            stalls: series.sees_stalls,
            migrations: series.sees(EventKind::MigrateEnd),
            vm_faults: series.sees(EventKind::VmFault),
        });
        series.set_coverage(&context.completeness);

        let mut page = Vec::new();
        // It fails only for a family with no series, which `gather` leaves out.
        let _ = TextEncoder::new().encode(&series.registry.gather(), &mut page);
        page
    }
}

/// What the tracker's updates add up to.
struct Counters {
    series: Series,
    workloads: Workloads,
    unsettled_exits: usize,
}

impl Counters {
    fn add(&mut self, update: Update<'_>, context: &Context) {
        let Self { series, workloads, .. } = self;
        match update {
            Update::Event(tracked)
                if tracked.event.pid.is_none() || tracked.event.pid != context.header().watcher =>
            {
                self.on_event(tracked.event)
            }
            Update::PageFault(fault) => {
                series.add_page_fault(fault.gpu, fault.end.duration_since(fault.start))
            }
            Update::Moves(moves) => {
                series.add_moves(moves);
                workloads.add_moves(moves, &context.processes);
            }
            Update::Stall(stall) => {
                series.add_stall(stall);
                workloads.add_settled(stall, &context.processes);
            }
            Update::IncidentBegun(incident, process) => {
                let counters = match incident.kind() {
                    IncidentKind::VmFault => {
                        workloads.add_vm_fault(process, &context.processes);
                        &series.vm_faults
                    }
                    IncidentKind::Throttle => &series.throttles,
                    IncidentKind::Reset => &series.resets,
                    // Only the log tells of these, and its messages are counted one by one.
                    _ => return,
                };
                series.count(counters, incident.gpu);
            }
            Update::LogMessage(entry, _) => {
                let pci = entry.pci().map(|pci| pci.to_string()).unwrap_or_default();
                series.log_messages.with_label_values(&[&*pci, entry.kind()]).inc();
            }
            Update::Loss(loss) => series.add_loss(Some(loss.gpu), loss.cause, loss.count),
            Update::Malformed(line, _) => series.count(&series.malformed_lines, line.gpu()),
            Update::Note(note, _) => self.on_note(note),
            _ => {}
        }
    }

    fn on_note(&mut self, note: &Note) {
        match note.fact {
            Fact::ProcessExit(_) => self.unsettled_exits += 1,
            Fact::GpuAdded(_) => self.series.unwatched.with_label_values(NO_LABELS).inc(),
            Fact::GpuRemoved(gpu) => {
                if let Some(device) = self.series.device(Some(gpu)) {
                    self.series.up.with_label_values(&[&device.pci]).set(0);
                }
            }
            _ => {}
        }
    }

    fn on_event(&mut self, event: &Event) {
        let (series, name) = (&mut self.series, event.name());
        let Some(&place) = event.line().gpu().and_then(|gpu| series.places.get(&gpu)) else {
            return;
        };
        match series.devices[place].events.get(name) {
            Some(events) => events.inc(),
            // A vendor's driver can send what its version says it does not.
            None => series.start_kind(place, name, event.kind()).inc(),
        }
        match event.detail {
            Detail::MigrateEnd { outcome: Outcome::Succeeded, .. } => series.start_failures(place),
            Detail::MigrateEnd { outcome: Outcome::Failed(errno), .. } => {
                series.start_failures(place);
                let error = match errno {
                    libc::ENOMEM => "enomem",
                    libc::EINVAL => "einval",
                    _ => "other",
                };
                series
                    .failed_migrations
                    .with_label_values(&[&*series.devices[place].pci, error])
                    .inc();
            }
            Detail::Dropped { count, .. } => {
                series.add_loss(event.gpu, LossCause::KernelBuffer, Some(count))
            }
            _ => {}
        }
    }
}
