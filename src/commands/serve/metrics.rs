//! What each item does to the metrics.

use anyhow::Result;
use kfd_events::analysis::{Incidents, MoveCounter, Moves, Pairer, Span, Stall, Trust};
use kfd_events::recording::Header;
use kfd_events::{BootTime, Detail, Event, Fact, Item, LossCause, Outcome, Pid};
use prometheus::{Encoder, IntCounterVec, TextEncoder};

use super::series::{ERRORS, NO_LABELS, Series};
use super::workloads::Workloads;
use crate::terminal::announce;

/// Stalls are settled after this many exits, even if nobody scrapes.
const EXITS_A_SETTLING: usize = 256;

pub struct Metrics {
    pairer: Pairer,
    incidents: Incidents,
    unsettled_exits: usize,
    series: Series,
    workloads: Workloads,
    /// Stalls that the pairer has just given out. Their processes are looked up once it has returned.
    settled: Vec<Stall>,
    watcher: Option<Pid>,
    trust: Trust,
    moves: MoveCounter<()>,
}

impl Metrics {
    pub fn new(header: &Header) -> Result<Self> {
        let mut series = Series::new(header)?;
        let trust = Trust::new(header);
        series.add_devices(header, &trust);
        Ok(Self {
            pairer: Pairer::new(header),
            incidents: Incidents::new(header),
            workloads: Workloads::new(&series.registry)?,
            settled: Vec::new(),
            unsettled_exits: 0,
            series,
            watcher: header.watcher,
            trust,
            moves: MoveCounter::new(header),
        })
    }

    pub fn push(&mut self, item: &Item) {
        announce::missing_stacks(item);
        self.trust.push(item);
        match item {
            Item::Event(event) if event.pid.is_some() && event.pid == self.watcher => return,
            Item::Event(event) => self.count(item.name(), event),
            Item::Loss(loss) => self.series.add_loss(Some(loss.gpu), loss.cause, loss.count),
            Item::Malformed(_) => {
                let device = self.series.device(item.gpu());
                device.iter().for_each(|device| {
                    self.series.malformed_lines.with_label_values(&[&device.pci]).inc()
                });
            }
            Item::Note(note) => match (&note.fact, self.series.device(item.gpu())) {
                (Fact::KernelLog(entry), _) => {
                    let pci = entry.pci().map(|pci| pci.to_string()).unwrap_or_default();
                    self.series.log_messages.with_label_values(&[&*pci, entry.kind()]).inc();
                }
                (Fact::ProcessExit(_), _) => self.unsettled_exits += 1,
                (Fact::GpuAdded(_), _) => self.series.unwatched.with_label_values(NO_LABELS).inc(),
                (Fact::GpuRemoved(_), Some(device)) => {
                    self.series.up.with_label_values(&[&device.pci]).set(0);
                }
                _ => {}
            },
            _ => {}
        }
        self.take_spans(|pairer, sink| pairer.push(item, sink));
        self.take_moves(|counter, sink| counter.push(item, || (), sink));
    }

    fn take_spans(&mut self, give: impl FnOnce(&mut Pairer, &mut dyn FnMut(Span))) {
        give(&mut self.pairer, &mut |span| {
            if let Span::Stall(stall) = span {
                self.settled.push(stall);
            }
            self.series.add_span(span);
        });
        for stall in self.settled.drain(..) {
            self.workloads.add_settled(&stall, self.pairer.processes());
        }
    }

    fn take_moves(&mut self, give: impl FnOnce(&mut MoveCounter<()>, &mut dyn FnMut(&Moves<()>))) {
        give(&mut self.moves, &mut |moves| {
            self.series.add_moves(moves);
            self.workloads.add_moves(moves, self.pairer.processes());
        });
    }

    fn count(&mut self, name: &'static str, event: &Event) {
        let series = &mut self.series;
        let Some(&place) = event.line().gpu().and_then(|gpu| series.places.get(&gpu)) else {
            return;
        };
        match series.devices[place].events.get(name) {
            Some(events) => events.inc(),
            // A vendor's driver can send what its version says it does not.
            None => series.start_kind(place, name, event.kind()).inc(),
        }
        if let Detail::MigrateEnd { outcome: Outcome::Succeeded | Outcome::Failed(_), .. } =
            event.detail
        {
            series.start_failures(place);
        }
        let device = &series.devices[place];
        let is_new = self.incidents.push(event, |_| {});
        if is_new && matches!(event.detail, Detail::VmFault { .. }) {
            self.workloads.add_vm_fault(event, self.pairer.processes());
        }
        let count_once = |counters: &IntCounterVec| {
            counters.with_label_values(&[&device.pci]).inc_by(is_new.into())
        };
        match event.detail {
            Detail::VmFault { .. } => count_once(&series.vm_faults),
            Detail::ThermalThrottle { .. } => count_once(&series.throttles),
            Detail::GpuPreReset { .. } | Detail::GpuPostReset { .. } => count_once(&series.resets),
            Detail::MigrateEnd { outcome: Outcome::Failed(errno), .. } => {
                let error = ERRORS[[libc::ENOMEM, libc::EINVAL]
                    .iter()
                    .position(|&known| known == errno)
                    .unwrap_or(2)];
                series.failed_migrations.with_label_values(&[&*device.pci, error]).inc();
            }
            Detail::Dropped { count, .. } => {
                series.add_loss(event.gpu, LossCause::KernelBuffer, Some(count))
            }
            _ => {}
        }
    }

    /// Whether so many processes have exited that it is worth settling before the next scrape.
    pub fn wants_settling(&self) -> bool {
        self.unsettled_exits >= EXITS_A_SETTLING
    }

    /// Counts the stalls that ended by `now`, before which every event has been pushed, and lets go
    /// of the processes that have exited.
    pub fn settle(&mut self, now: BootTime) {
        self.unsettled_exits = 0;
        self.take_moves(|counter, sink| counter.settle(now, sink));
        self.take_spans(|pairer, sink| pairer.settle(now, sink));
    }

    /// The page as it stands at `now`, before which every event has been pushed.
    pub fn render(&mut self, now: BootTime) -> Vec<u8> {
        self.settle(now);
        let unsettled = self.pairer.unsettled_stalls();
        if self.series.sees_stalls {
            self.series.by_trigger.advance(&unsettled, now);
            self.series.by_cause.advance(&unsettled, now);
            let stopped = unsettled.iter().filter(|stall| stall.is_ongoing()).count();
            self.series.stalled_processes.with_label_values(NO_LABELS).set(stopped as i64);
        }
        self.workloads.advance(&unsettled, self.pairer.processes(), now);
        self.workloads.publish(self.series.visible_to_workloads());
        self.series.set_coverage(&self.trust);
        let mut page = Vec::new();
        // It fails only for a family with no series, which `gather` leaves out.
        let _ = TextEncoder::new().encode(&self.series.registry.gather(), &mut page);
        page
    }
}
