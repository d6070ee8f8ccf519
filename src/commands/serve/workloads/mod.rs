//! Totals for each pod, container, Slurm job and unit, in a bounded number of series.

#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use kfd_events::analysis::Stall;
use kfd_events::internal::{Moves, ProcessId, ProcessRecord, ProcessTable};
use kfd_events::{BootTime, Text, Workload};
use prometheus::{CounterVec, Opts, Registry};

use super::series::registered;

const LABELS: [&str; 4] = ["pod_uid", "container", "slurm_job", "unit"];
const MAX_WORKLOADS: usize = 500;
/// The labels of all workloads that found no room. No unit can have this name.
const OVERFLOW: [&str; 4] = ["", "", "", "(other workloads)"];
/// How long a workload's series outlast it, so that every scraper gets their last values.
const LINGER: Duration = Duration::from_secs(300);
const MAX_CACHED_PATHS: usize = 4096;

type Labels = [String; 4];

/// One thing for each family of series.
#[derive(Debug, Default, Clone, Copy)]
pub struct Families<T> {
    pub stalls: T,
    pub migrations: T,
    pub vm_faults: T,
}

#[derive(Debug, Default)]
struct Totals {
    settled_ns: u64,
    unsettled_ns: u64,
    /// The stall time that has been shown. If a stall turns out shorter, later ones make up for it.
    shown_ns: u64,
    migrated_bytes: u64,
    vm_faults: u64,
    /// The first scrape since the workload was last seen, once there has been one.
    quiet_since: Option<BootTime>,
}

type Shared = Rc<RefCell<Totals>>;

pub struct Workloads {
    counters: Families<CounterVec>,
    by_labels: HashMap<Labels, Shared>,
    /// This spares reading a path for every migration.
    by_path: HashMap<Box<[u8]>, Shared>,
    /// Where each unsettled stall has been counted. It stays there, and so is not counted twice,
    /// if its process moves or its workload finds room.
    by_stall: HashMap<(ProcessId, BootTime), Shared>,
}

fn labels_of(workload: Workload) -> Labels {
    let unit = workload.unit.as_ref().map(Text::to_string);
    [workload.pod_uid, workload.container, workload.slurm_job, unit].map(Option::unwrap_or_default)
}

fn certain_ns(stall: &Stall, now: BootTime) -> u64 {
    stall.certain_until.min(now).as_nanos().saturating_sub(stall.start.as_nanos())
}

fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

impl Workloads {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name: &str, what: &str| {
            let help = format!("{what}, by pod, container, Slurm job or unit.");
            registered(registry, CounterVec::new(Opts::new(name, help), &LABELS))
        };
        let counters = Families {
            stalls: counter(
                "kfd_workload_stall_seconds_total",
                "Time that processes were stopped",
            )?,
            migrations: counter("kfd_workload_migrated_bytes_total", "Bytes migrated either way")?,
            vm_faults: counter("kfd_workload_vm_faults_total", "Illegal memory accesses")?,
        };
        let (by_labels, by_path, by_stall) = Default::default();
        Ok(Self { counters, by_labels, by_path, by_stall })
    }

    /// The totals of a workload, which counts as seen. `None` stands for all that are not known.
    fn totals_for_workload(&mut self, workload: Option<&Workload>) -> Shared {
        let path = workload.and_then(|it| it.cgroup.as_ref()).map_or(&[][..], Text::as_bytes);
        let totals = self.by_path.get(path).cloned().unwrap_or_else(|| {
            let mut labels = labels_of(workload.cloned().unwrap_or_default());
            let needs_room = labels != Labels::default() && !self.by_labels.contains_key(&labels);
            if needs_room && self.by_labels.len() >= MAX_WORKLOADS {
                labels = OVERFLOW.map(String::from);
            }
            if self.by_path.len() >= MAX_CACHED_PATHS {
                self.by_path.clear();
            }
            let totals = self.by_labels.entry(labels).or_default();
            self.by_path.insert(path.into(), Rc::clone(totals));
            Rc::clone(totals)
        });
        totals.borrow_mut().quiet_since = None;
        totals
    }

    fn totals_for_stall(&mut self, stall: &Stall, table: &ProcessTable) -> Shared {
        let earlier = self.by_stall.get(&(stall.process, stall.start)).cloned();
        earlier
            .inspect(|totals| totals.borrow_mut().quiet_since = None)
            .unwrap_or_else(|| self.totals_for_process(stall.process, table))
    }

    fn totals_for_process(&mut self, process: ProcessId, table: &ProcessTable) -> Shared {
        self.totals_for_workload(
            table.record(process).and_then(ProcessRecord::workload).map(AsRef::as_ref),
        )
    }

    pub fn add_vm_fault(&mut self, process: ProcessId, table: &ProcessTable) {
        add(&mut self.totals_for_process(process, table).borrow_mut().vm_faults, 1);
    }

    pub fn add_moves(&mut self, moves: &Moves<'_>, table: &ProcessTable) {
        if moves.added.possible > 0 {
            add(
                &mut self.totals_for_process(moves.process, table).borrow_mut().migrated_bytes,
                moves.added.possible,
            );
        }
    }

    pub fn add_settled(&mut self, stall: &Stall, table: &ProcessTable) {
        if let nanos @ 1.. = certain_ns(stall, stall.certain_until) {
            add(&mut self.totals_for_stall(stall, table).borrow_mut().settled_ns, nanos);
        }
    }

    /// Brings the totals up to `now`, and drops the workloads that went long enough ago.
    pub fn advance(&mut self, unsettled: &[Stall], table: &ProcessTable, now: BootTime) {
        let mut by_stall = HashMap::new();
        // A stall that may be of several processes waits until the driver's counters say whose.
        for stall in unsettled.iter().filter(|stall| stall.pid.is_some()) {
            if let nanos @ 1.. = certain_ns(stall, now) {
                let totals = self.totals_for_stall(stall, table);
                add(&mut totals.borrow_mut().unsettled_ns, nanos);
                by_stall.insert((stall.process, stall.start), totals);
            }
        }
        self.by_stall = by_stall;

        self.mark_running(table);
        self.by_labels.retain(|_, totals| {
            totals.borrow().quiet_since.is_none_or(|since| now.duration_since(since) < LINGER)
        });
        self.by_path.clear();
        // The room that has come free goes to running workloads before brief ones can take it.
        self.mark_running(table);

        for totals in self.by_labels.values() {
            let totals = &mut *totals.borrow_mut();
            let stalled_ns = totals.settled_ns.saturating_add(totals.unsettled_ns);
            (totals.shown_ns, totals.unsettled_ns) = (totals.shown_ns.max(stalled_ns), 0);
            totals.quiet_since.get_or_insert(now);
        }
    }

    fn mark_running(&mut self, table: &ProcessTable) {
        table.running_workloads().for_each(|workload| _ = self.totals_for_workload(Some(workload)));
    }

    /// Fills in the series. A zero is left out of a family whose events cannot be seen.
    pub fn publish(&self, is_visible: Families<bool>) {
        let fill = |counters: &CounterVec, is_visible: bool, value: fn(&Totals) -> f64| {
            counters.reset();
            for (labels, totals) in &self.by_labels {
                let value = value(&totals.borrow());
                if is_visible || value > 0.0 {
                    counters.with_label_values(labels).inc_by(value);
                }
            }
        };
        let Families { stalls, migrations, vm_faults } = &self.counters;
        fill(stalls, is_visible.stalls, |totals| totals.shown_ns as f64 / 1e9);
        fill(migrations, is_visible.migrations, |totals| totals.migrated_bytes as f64);
        fill(vm_faults, is_visible.vm_faults, |totals| totals.vm_faults as f64);
    }
}
