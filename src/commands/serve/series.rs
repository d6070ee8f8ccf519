//! The metric families. A series starts at zero if its events can be seen, and is left out if not.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use kfd_events::analysis::{Ending, Stall};
use kfd_events::internal::{Completeness, Moves};
use kfd_events::recording::Header;
use kfd_events::{
    Cause, DriverVersion, EventKind, EventMask, GapSubject, GpuId, Location, LossCause, Processes,
};
use prometheus::core::Collector;
use prometheus::{
    CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec,
    Opts, Registry,
};

use super::stall_meter::StallMeter;

pub const NO_LABELS: &[&str] = &[];
/// In the order of the driver's codes.
const TRIGGERS: [&str; 7] =
    ["svm", "userptr", "ttm", "suspend", "criu_checkpoint", "criu_restore", "unknown"];
const DIRECTIONS: [&str; 2] = ["to_gpu", "to_system"];
pub(super) const ERRORS: [&str; 3] = ["enomem", "einval", "other"];
/// Some drivers of the version before do too, which their first migration shows.
const REPORTS_ERRORS: DriverVersion = DriverVersion { major: 1, minor: 18 };
const FAULT_BUCKETS: [f64; 10] = [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 1.0];
const STALL_BUCKETS: [f64; 10] = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 60.0];

pub struct Series {
    pub registry: Registry,
    pub devices: Vec<Device>,
    pub places: HashMap<GpuId, usize>,
    events: IntCounterVec,
    pub by_trigger: StallMeter,
    pub by_cause: StallMeter,
    stall_durations: HistogramVec,
    pub stalled_processes: IntGaugeVec,
    fault_durations: HistogramVec,
    migrated_bytes: IntCounterVec,
    certain_bytes: IntCounterVec,
    pub failed_migrations: IntCounterVec,
    pub throttles: IntCounterVec,
    pub vm_faults: IntCounterVec,
    pub resets: IntCounterVec,
    losses: IntCounterVec,
    lost_events: IntCounterVec,
    pub malformed_lines: IntCounterVec,
    pub log_messages: IntCounterVec,
    pub up: IntGaugeVec,
    coverage: IntGaugeVec,
    pub unwatched: IntGaugeVec,
    pub sees_stalls: bool,
}

/// A device's label, and the series that are too busy to look up by label each time.
#[derive(Default)]
pub struct Device {
    pub pci: String,
    pub events: BTreeMap<&'static str, IntCounter>,
    /// For each direction, the possible bytes and the certain ones.
    migrated_bytes: [Option<[IntCounter; 2]>; 2],
    fault_durations: Option<Histogram>,
    reports_errors: bool,
}

pub fn registered<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

fn trigger_label(stall: &Stall) -> &'static str {
    let code = stall.trigger.and_then(|trigger| usize::try_from(trigger.code()).ok());
    code.and_then(|code| TRIGGERS.get(code)).unwrap_or(&"unknown")
}

impl Series {
    pub fn new(header: &Header) -> Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            registered(&registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let histogram = |name: &str, help: &str, buckets: &[f64], labels: &[&str]| {
            registered(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), labels),
            )
        };
        let coverage = &header.coverage;
        gauge(
            "kfd_build_info",
            "The exporter's version, and whether its events are simulated.",
            &["version", "simulated"],
        )?
        .with_label_values(&[env!("CARGO_PKG_VERSION"), &coverage.simulated.to_string()])
        .set(1);
        gauge("kfd_coverage_all_processes", "1 if every process's events can be seen.", NO_LABELS)?
            .with_label_values(NO_LABELS)
            .set((coverage.processes == Processes::All).into());
        let info = gauge(
            "kfd_gpu_info",
            "A GPU or partition that is watched.",
            &["pci", "partition", "index", "gpu_id", "gfx"],
        )?;
        for gpu in &coverage.gpus {
            let labels = [
                gpu.pci.to_string(),
                gpu.partition.to_string(),
                gpu.index.to_string(),
                gpu.id.to_string(),
                gpu.gfx.clone().unwrap_or_default(),
            ];
            info.with_label_values(&labels).set(1);
        }
        let meter = |name: &str, label: &str, value| {
            let help =
                format!("Time that processes were stopped, by the {label} that opened the stall.");
            let seconds = registered(&registry, CounterVec::new(Opts::new(name, help), &[label]));
            seconds.map(|seconds| StallMeter::new(seconds, value))
        };
        Ok(Self {
            events: counter(
                "kfd_events_total",
                "Events from the driver, with repeats from each partition.",
                &["pci", "kind"],
            )?,
            by_trigger: meter("kfd_stall_seconds_total", "trigger", trigger_label)?,
            by_cause: meter("kfd_stall_cause_seconds_total", "cause", |stall| {
                stall.blame.cause.name()
            })?,
            stall_durations: histogram(
                "kfd_stall_duration_seconds",
                "How long each stall lasted.",
                &STALL_BUCKETS,
                NO_LABELS,
            )?,
            stalled_processes: gauge(
                "kfd_stalled_processes",
                "Processes whose queues are stopped now.",
                NO_LABELS,
            )?,
            fault_durations: histogram(
                "kfd_page_fault_duration_seconds",
                "Time to serve a GPU page fault.",
                &FAULT_BUCKETS,
                &["pci"],
            )?,
            migrated_bytes: counter(
                "kfd_migrated_bytes_total",
                "Bytes that migrations moved or, where the driver's counters do not tell, asked to move.",
                &["pci", "direction"],
            )?,
            certain_bytes: counter(
                "kfd_migrated_certain_bytes_total",
                "The part of kfd_migrated_bytes_total that the driver's counters prove.",
                &["pci", "direction"],
            )?,
            failed_migrations: counter(
                "kfd_failed_migrations_total",
                "Migrations that reported an error.",
                &["pci", "error"],
            )?,
            throttles: counter("kfd_throttles_total", "Reports of throttling.", &["pci"])?,
            vm_faults: counter(
                "kfd_vm_faults_total",
                "Illegal memory accesses, with repeats merged.",
                &["pci"],
            )?,
            resets: counter("kfd_resets_total", "Resets, each once for all partitions.", &["pci"])?,
            losses: counter(
                "kfd_losses_total",
                "Times that events were lost, or may have been.",
                &["pci", "cause"],
            )?,
            lost_events: counter(
                "kfd_lost_events_total",
                "Events that are known to have been lost.",
                &["pci", "cause"],
            )?,
            malformed_lines: counter(
                "kfd_malformed_lines_total",
                "Lines that could not be read.",
                &["pci"],
            )?,
            log_messages: counter(
                "kfd_kernel_log_messages_total",
                "Messages about a GPU in the kernel's log. One incident can write many.",
                &["pci", "kind"],
            )?,
            up: gauge(
                "kfd_gpu_up",
                "0 once the device, or a partition of it, has gone.",
                &["pci"],
            )?,
            coverage: gauge(
                "kfd_coverage",
                "1 if all events of this kind are collected.",
                &["pci", "kind"],
            )?,
            unwatched: gauge(
                "kfd_unwatched_gpus",
                "GPUs that are hidden or were refused, or that appeared after the start.",
                NO_LABELS,
            )?,
            registry,
            devices: Vec::new(),
            places: HashMap::new(),
            sees_stalls: false,
        })
    }

    pub fn add_devices(&mut self, header: &Header, completeness: &Completeness) {
        let coverage = &header.coverage;
        let mut devices = BTreeMap::new();
        for gpu in &coverage.gpus {
            let place = devices.len();
            let (place, events) = devices.entry(gpu.pci).or_insert((place, EventMask::all()));
            *events &= completeness.complete_kinds(gpu.id);
            self.places.insert(gpu.id, *place);
        }
        self.devices.resize_with(devices.len(), Device::default);
        for (pci, (place, events)) in devices {
            let pci = pci.to_string();
            self.devices[place].pci.clone_from(&pci);
            self.up.with_label_values(&[&pci]).set(1);
            self.malformed_lines.with_label_values(&[&pci]);
            for cause in [LossCause::KernelBuffer, LossCause::Channel] {
                self.losses.with_label_values(&[&*pci, cause.name()]);
            }
            self.lost_events.with_label_values(&[&*pci, LossCause::Channel.name()]);
            events.kinds().for_each(|kind| _ = self.start_kind(place, kind.name(), Some(kind)));
            if events.contains(EventMask::MIGRATE_END) && coverage.driver >= Some(REPORTS_ERRORS) {
                self.start_failures(place);
            }
        }
        let refused = coverage
            .gaps
            .iter()
            .filter(|gap| matches!(gap.subject, GapSubject::Gpu | GapSubject::ForbiddenGpu));
        self.unwatched
            .with_label_values(NO_LABELS)
            .set(refused.map(|gap| gap.gpus.len().max(1) as i64).sum());
    }

    /// A device's silence means something only if that of all its partitions does.
    pub fn set_coverage(&self, completeness: &Completeness) {
        let mut complete = vec![EventMask::all(); self.devices.len()];
        self.places
            .iter()
            .for_each(|(&gpu, &place)| complete[place] &= completeness.complete_kinds(gpu));
        for (device, events) in self.devices.iter().zip(complete) {
            for kind in EventMask::all().kinds() {
                let gauge = self.coverage.with_label_values(&[&*device.pci, kind.name()]);
                gauge.set(events.contains(kind.mask()).into());
            }
        }
    }

    /// Starts every series that rests on this kind at zero, and returns its count of events.
    pub fn start_kind(
        &mut self,
        place: usize,
        name: &'static str,
        kind: Option<EventKind>,
    ) -> &IntCounter {
        let device = &mut self.devices[place];
        let pci = &*device.pci;
        match kind {
            Some(EventKind::VmFault) => _ = self.vm_faults.with_label_values(&[pci]),
            Some(EventKind::ThermalThrottle) => _ = self.throttles.with_label_values(&[pci]),
            Some(EventKind::GpuPreReset) => _ = self.resets.with_label_values(&[pci]),
            Some(EventKind::PageFaultEnd) => {
                device.fault_durations = Some(self.fault_durations.with_label_values(&[pci]))
            }
            Some(EventKind::MigrateEnd) => {
                device.migrated_bytes = DIRECTIONS.map(|direction| {
                    Some(
                        [&self.migrated_bytes, &self.certain_bytes]
                            .map(|bytes| bytes.with_label_values(&[pci, direction])),
                    )
                });
            }
            Some(EventKind::QueueRestore) => {
                self.by_trigger.start_at_zero(TRIGGERS);
                self.by_cause.start_at_zero(Cause::ALL.iter().map(|cause| cause.name()));
                self.stall_durations.with_label_values(NO_LABELS);
                self.sees_stalls = true;
            }
            _ => {}
        }
        device.events.entry(name).or_insert_with(|| self.events.with_label_values(&[pci, name]))
    }

    /// Starts the failures at zero, once the driver is known to report them.
    pub fn start_failures(&mut self, place: usize) {
        let device = &mut self.devices[place];
        if !std::mem::replace(&mut device.reports_errors, true) {
            ERRORS.iter().for_each(|error| {
                _ = self.failed_migrations.with_label_values(&[&*device.pci, error])
            });
        }
    }

    /// Whether any device's events of this kind can be seen.
    pub fn sees(&self, kind: EventKind) -> bool {
        self.devices.iter().any(|device| device.events.contains_key(kind.name()))
    }

    /// Adds one to the counter of a GPU's device.
    pub fn count(&self, counters: &IntCounterVec, gpu: Option<GpuId>) {
        if let Some(device) = self.device(gpu) {
            counters.with_label_values(&[&device.pci]).inc();
        }
    }

    pub fn device(&self, gpu: Option<GpuId>) -> Option<&Device> {
        self.devices.get(*self.places.get(&gpu?)?)
    }

    pub fn add_moves(&self, moves: &Moves<'_>) {
        let device = self.device(moves.gpu.and_then(Location::gpu));
        let counters =
            device.and_then(|device| device.migrated_bytes[usize::from(!moves.is_to_gpu)].as_ref());
        if let Some([possible, certain]) = counters {
            possible.inc_by(moves.added.possible);
            certain.inc_by(moves.added.certain);
        }
    }

    pub fn add_page_fault(&self, gpu: Option<Location>, duration: Duration) {
        let device = self.device(gpu.and_then(Location::gpu));
        if let Some(durations) = device.and_then(|device| device.fault_durations.as_ref()) {
            durations.observe(duration.as_secs_f64());
        }
    }

    pub fn add_stall(&mut self, stall: &Stall) {
        self.by_trigger.add_settled(stall);
        self.by_cause.add_settled(stall);
        if stall.ending == Ending::Restored || self.sees_stalls && stall.certain_ns() > 0 {
            self.stall_durations
                .with_label_values(NO_LABELS)
                .observe(stall.certain_ns() as f64 / 1e9);
        }
    }

    pub fn add_loss(&self, gpu: Option<GpuId>, cause: LossCause, count: Option<u64>) {
        let Some(device) = self.device(gpu) else { return };
        let labels = [&*device.pci, cause.name()];
        self.losses.with_label_values(&labels).inc();
        count.iter().for_each(|&count| self.lost_events.with_label_values(&labels).inc_by(count));
    }
}
