//! Lays one input's items out on tracks, by process and GPU.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kfd_events::analysis::{Incident, Incidents, Pairer, Span};
use kfd_events::recording::Header;
use kfd_events::{BootTime, Detail, Event, Fact, Gpu, GpuId, Item, Location, Note, Outcome, Pid};
use serde_json::{Value, json};

use super::writer::{TraceWriter, Track};
use crate::options::selection::Window;

/// Whose rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Process(Option<Pid>),
    Device(Option<GpuId>),
    Regions,
}

pub struct Timeline<'a, 'w> {
    pairer: Pairer,
    incidents: Incidents,
    canvas: Canvas<'a, 'w>,
}

struct Canvas<'a, 'w> {
    writer: &'a mut TraceWriter<'w>,
    window: Window,
    gpus: Vec<Gpu>,
    /// What to add to each heading.
    label: String,
    owners: BTreeMap<Owner, u64>,
    tracks: BTreeMap<(Owner, Option<Location>), Track>,
    names: HashMap<Pid, String>,
    /// Bytes so far, to the GPU and to the host.
    moved: HashMap<(Option<Pid>, Option<Location>), [u64; 2]>,
    open_regions: BTreeMap<u64, (Arc<str>, BootTime)>,
    last_time: Option<BootTime>,
    /// Bare lines can begin with events that have no time; they get the first stamp.
    undated: Vec<Item>,
}

const MAX_UNDATED: usize = 4096;

impl<'a, 'w> Timeline<'a, 'w> {
    pub fn new(
        header: &Header,
        window: Window,
        file: Option<String>,
        writer: &'a mut TraceWriter<'w>,
    ) -> Self {
        let simulated = header.coverage.simulated.then(|| "simulated".to_owned());
        if let Some(started) = header.started {
            writer.place(started);
        }
        let canvas = Canvas {
            writer,
            window,
            gpus: header.coverage.gpus.clone(),
            label: file.into_iter().chain(simulated).map(|label| format!(" [{label}]")).collect(),
            owners: BTreeMap::new(),
            tracks: BTreeMap::new(),
            names: HashMap::new(),
            moved: HashMap::new(),
            open_regions: BTreeMap::new(),
            last_time: header.started,
            undated: Vec::new(),
        };
        Self { pairer: Pairer::new(header), incidents: Incidents::new(header), canvas }
    }

    pub fn is_writable(&self) -> bool {
        self.canvas.writer.is_writable()
    }

    pub fn push(&mut self, item: &Item, is_wanted: bool) {
        self.canvas.window.advance(item.time());
        self.canvas.last_time = item.time().or(self.canvas.last_time);
        match self.canvas.last_time {
            _ if !is_wanted => {}
            None if self.canvas.undated.len() < MAX_UNDATED => {
                self.canvas.undated.push(item.clone())
            }
            time => {
                self.draw_undated();
                self.draw(item, time.unwrap_or(BootTime::from_nanos(0)));
            }
        }
    }

    fn draw_undated(&mut self) {
        for item in std::mem::take(&mut self.canvas.undated) {
            self.draw(&item, self.canvas.last_time.unwrap_or(BootTime::from_nanos(0)));
        }
    }

    fn draw(&mut self, item: &Item, time: BootTime) {
        let canvas = &mut self.canvas;
        self.pairer.push(item, |span| canvas.paired(span));
        match item {
            Item::Event(event) => {
                let mut event = event.clone();
                event.time = Some(time);
                self.incidents.push(&event, |incident| canvas.incident(&incident));
                canvas.event(item, &event, time);
            }
            Item::Loss(loss) => {
                let name = if loss.count.is_some() { "loss" } else { "possible loss" };
                let args = json!({ "cause": loss.cause.name(), "count": loss.count, "kinds": loss.events });
                canvas.span(
                    Owner::Device(Some(loss.gpu)),
                    None,
                    name,
                    (loss.since.min(time), time),
                    &args,
                );
            }
            Item::Malformed(_) => {
                canvas.instant(Owner::Device(item.gpu()), None, item.name(), time, item)
            }
            Item::Note(note) => canvas.note(item, note),
            _ => {}
        }
    }

    pub fn finish(mut self) {
        self.draw_undated();
        let mut canvas = self.canvas;
        self.pairer.finish(|span| canvas.paired(span));
        self.incidents.finish(|incident| canvas.incident(&incident));
        for (name, start) in std::mem::take(&mut canvas.open_regions).into_values() {
            let end = canvas.last_time.map_or(start, |last| last.max(start));
            canvas.span(Owner::Regions, None, &name, (start, end), &json!({ "open": true }));
        }
        for (owner, pid) in std::mem::take(&mut canvas.owners) {
            let name = match owner {
                // A process keeps its exact name; its rows say where it is from.
                Owner::Process(Some(process)) if canvas.names.contains_key(&process) => {
                    canvas.names[&process].clone()
                }
                Owner::Process(Some(process)) => format!("pid {process}{}", canvas.label),
                Owner::Process(None) => format!("process{}", canvas.label),
                Owner::Device(gpu) => {
                    format!("{}{}", canvas.gpu_name(gpu.map(Location::Gpu)), canvas.label)
                }
                Owner::Regions => format!("regions{}", canvas.label),
            };
            canvas.writer.name_process(pid, &name);
        }
    }
}

impl Canvas<'_, '_> {
    fn gpu_name(&self, gpu: Option<Location>) -> String {
        match gpu {
            Some(Location::Gpu(id)) => match self.gpus.iter().find(|gpu| gpu.id == id) {
                Some(gpu) => format!("GPU {}", gpu.index),
                None => format!("GPU {:#x}", id.get()),
            },
            Some(Location::LocalGpu(number)) => format!("GPU {number}"),
            _ => "GPU".into(),
        }
    }

    fn track(&mut self, owner: Owner, gpu: Option<Location>) -> Track {
        if let Some(&track) = self.tracks.get(&(owner, gpu)) {
            return track;
        }
        let own_pid = if let Owner::Process(pid) = owner { pid } else { None };
        let pid = *self.owners.entry(owner).or_insert_with(|| self.writer.claim(own_pid));
        let track = Track { pid, tid: self.writer.made_up_id() };
        self.writer.name_track(track, &format!("{} events{}", self.gpu_name(gpu), self.label));
        self.tracks.insert((owner, gpu), track);
        track
    }

    fn span(
        &mut self,
        owner: Owner,
        gpu: Option<Location>,
        name: &str,
        times: (BootTime, BootTime),
        args: &Value,
    ) {
        if self.window.overlaps(times.0, times.1) {
            let track = self.track(owner, gpu);
            self.writer.span(track, name, times, args);
        }
    }

    fn instant(
        &mut self,
        owner: Owner,
        gpu: Option<Location>,
        name: &str,
        time: BootTime,
        args: &impl serde::Serialize,
    ) {
        if self.window.overlaps(time, time) {
            let track = self.track(owner, gpu);
            self.writer.instant(track, name, time, args);
        }
    }

    fn paired(&mut self, span: Span) {
        match span {
            Span::Stall(stall) => {
                let args = json!({ "trigger": stall.trigger, "retries": stall.retries, "ending": stall.ending });
                self.span(
                    Owner::Process(stall.pid),
                    None,
                    "stall",
                    (stall.start, stall.end),
                    &args,
                );
            }
            Span::PageFault(fault) => {
                let address = format!("{:#x}", fault.address);
                let args = json!({ "address": address, "access": fault.access, "resolution": fault.resolution });
                let name = format!("page fault on {}", self.gpu_name(fault.gpu));
                self.span(
                    Owner::Process(fault.pid),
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
                let direction = if migration.is_to_gpu() { "to" } else { "from" };
                let name = format!("migration {direction} {}", self.gpu_name(span.gpu));
                self.span(Owner::Process(span.pid), span.gpu, &name, (span.start, span.end), &args);
            }
            Span::Unmatched(half) => {
                self.instant(
                    Owner::Process(half.pid),
                    half.gpu,
                    &format!("unpaired {}", half.kind),
                    half.time,
                    &json!({}),
                );
            }
            _ => {}
        }
    }

    fn incident(&mut self, incident: &Incident) {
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

    /// The events that no span or incident stands for, and the counters.
    fn event(&mut self, item: &Item, event: &Event, time: BootTime) {
        let (process, gpu) = (Owner::Process(event.pid), event.location());
        match &event.detail {
            Detail::MigrateEnd { migration, outcome, .. }
                if !outcome.failed() && self.window.overlaps(time, time) =>
            {
                let moved = self.moved.entry((event.pid, gpu)).or_default();
                let total = &mut moved[usize::from(!migration.is_to_gpu())];
                *total = total.saturating_add(migration.range.size);
                let values = json!({ "to_gpu": moved[0], "to_system": moved[1] });
                let (track, name) =
                    (self.track(process, gpu), format!("{} bytes moved", self.gpu_name(gpu)));
                self.writer.counter(track, &name, time, &values);
            }
            Detail::QueueEviction { .. } | Detail::UnmapFromGpu { .. } => {
                self.instant(process, gpu, item.name(), time, item)
            }
            Detail::ProcessStart { tid, task, .. } | Detail::ProcessEnd { tid, task, .. } => {
                let pid = event.pid.or(Pid::new(tid.get()));
                if let Some(pid) = pid {
                    self.names.entry(pid).or_insert_with(|| task.to_string_lossy().into_owned());
                }
                self.instant(Owner::Process(pid), gpu, item.name(), time, item);
            }
            Detail::ThermalThrottle { .. } | Detail::Dropped { .. } | Detail::Unknown { .. } => {
                self.instant(Owner::Device(event.gpu), None, item.name(), time, item);
            }
            _ => {}
        }
    }

    fn note(&mut self, item: &Item, Note { time, fact, .. }: &Note) {
        match fact {
            Fact::WallClockOffset(offset) => self.writer.set_offset(*offset),
            Fact::ProcessName(pid, name) => {
                _ = self.names.insert(*pid, name.to_string_lossy().into_owned())
            }
            Fact::RegionStart(mark) => {
                _ = self.open_regions.insert(mark.id, (Arc::clone(&mark.name), *time))
            }
            Fact::RegionEnd(mark) => {
                if let Some((name, start)) = self.open_regions.remove(&mark.id) {
                    self.span(Owner::Regions, None, &name, (start, start.max(*time)), &json!({}));
                }
            }
            Fact::GpuAdded(gpu) | Fact::GpuRemoved(gpu) => {
                self.instant(Owner::Device(Some(*gpu)), None, item.name(), *time, item)
            }
            Fact::Counters(counters) => {
                self.instant(Owner::Process(Some(counters.pid)), None, item.name(), *time, item)
            }
            Fact::End => _ = self.writer.place(*time),
            _ => {}
        }
    }
}
