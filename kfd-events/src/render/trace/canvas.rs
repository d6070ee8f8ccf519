//! The rows of one input: their ids, their headings, and the window that they show.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::writer::{TraceWriter, Track};
use crate::analysis::processes::{Life, ProcessId, ProcessTable};
use crate::analysis::summary::names::BufferNames;
use crate::event::gpu::{Gpu, PciAddress};
use crate::event::header::Header;
use crate::event::units::{BootTime, GpuId, Location};

/// What a group of rows belongs to. The trace format calls every such group a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Process(ProcessId),
    Device(Option<GpuId>),
    /// What the kernel's log says of a device.
    Log(Option<PciAddress>),
    Regions,
}

#[derive(Debug)]
pub(super) struct Canvas {
    pub(super) writer: TraceWriter,
    pub(super) window: (BootTime, BootTime),
    names: HashMap<ProcessId, String>,
    /// The bytes moved so far: to the GPU, and to the host.
    pub(super) moved: HashMap<(ProcessId, Option<Location>), [u64; 2]>,
    pub(super) open_regions: BTreeMap<u64, (Arc<str>, BootTime)>,
    pub(super) buffers: BufferNames,
    gpus: Vec<Gpu>,
    /// Ends each heading, to say which input it is from.
    label: String,
    /// The pid that each owner has in the trace.
    owners: BTreeMap<Owner, u64>,
    tracks: BTreeMap<(Owner, Option<Location>), Track>,
}

impl Canvas {
    pub(super) fn new(header: &Header, label: Option<&str>) -> Self {
        let simulated = header.coverage.simulated.then_some("simulated");
        Self {
            writer: TraceWriter::default(),
            window: (BootTime::BOOT, BootTime::MAX),
            names: HashMap::new(),
            moved: HashMap::new(),
            open_regions: BTreeMap::new(),
            buffers: BufferNames::default(),
            gpus: header.coverage.gpus.clone(),
            label: label.into_iter().chain(simulated).map(|label| format!(" [{label}]")).collect(),
            owners: BTreeMap::new(),
            tracks: BTreeMap::new(),
        }
    }

    pub(super) fn keep_name(&mut self, process: ProcessId, life: &Life) {
        if let Some(name) = &life.name {
            self.names.insert(process, name.to_string_lossy().into_owned());
        }
    }

    /// Writes the headings, which come last because a process can change its name.
    pub(super) fn finish(mut self, table: &ProcessTable) -> TraceWriter {
        for (owner, pid) in std::mem::take(&mut self.owners) {
            if let Owner::Process(process) = owner
                && let Some(life) = table.life(process)
            {
                self.keep_name(process, life);
            }
            self.writer.name_process(pid, &self.heading(owner));
        }
        self.writer
    }

    fn heading(&self, owner: Owner) -> String {
        let heading = match owner {
            // A process keeps its exact name. The names of its rows carry the label.
            Owner::Process(process) if let Some(name) = self.names.get(&process) => {
                return name.clone();
            }
            Owner::Process(process) => match (process.pid(), process.shared_number()) {
                (Some(pid), _) => format!("pid {pid}"),
                (None, Some(number)) => format!("pid {number} of some namespace"),
                (None, None) => "process".into(),
            },
            Owner::Device(gpu) => self.gpu_name(gpu.map(Location::Gpu)),
            Owner::Log(Some(pci)) => format!("kernel log of GPU {pci}"),
            Owner::Log(None) => "kernel log".into(),
            Owner::Regions => "regions".into(),
        };
        heading + &self.label
    }

    pub(super) fn is_in_window(&self, time: BootTime) -> bool {
        self.window.0 <= time && time <= self.window.1
    }

    pub(super) fn gpu_name(&self, gpu: Option<Location>) -> String {
        match gpu {
            Some(Location::Gpu(id)) => match self.gpus.iter().find(|gpu| gpu.id == id) {
                Some(gpu) => format!("GPU {}", gpu.index),
                None => format!("GPU {:#x}", id.get()),
            },
            Some(Location::LocalGpu(number)) => format!("GPU {number}"),
            _ => "GPU".into(),
        }
    }

    pub(super) fn track(&mut self, owner: Owner, gpu: Option<Location>) -> Track {
        if let Some(&track) = self.tracks.get(&(owner, gpu)) {
            return track;
        }
        let own_pid = if let Owner::Process(process) = owner { process.pid() } else { None };
        let pid = *self.owners.entry(owner).or_insert_with(|| self.writer.claim(own_pid));
        let track = Track { pid, tid: self.writer.made_up_id() };
        self.writer.name_track(track, &format!("{} events{}", self.gpu_name(gpu), self.label));
        self.tracks.insert((owner, gpu), track);
        track
    }

    /// Draws the part of a span that is inside the window.
    pub(super) fn span(
        &mut self,
        owner: Owner,
        gpu: Option<Location>,
        name: &str,
        times: (BootTime, BootTime),
        args: &Value,
    ) {
        let (start, end) = (times.0.max(self.window.0), times.1.max(times.0).min(self.window.1));
        if start <= end {
            let track = self.track(owner, gpu);
            self.writer.span(track, name, (start, end), args);
        }
    }

    pub(super) fn instant(
        &mut self,
        owner: Owner,
        gpu: Option<Location>,
        name: &str,
        time: BootTime,
        args: &impl serde::Serialize,
    ) {
        if self.is_in_window(time) {
            let track = self.track(owner, gpu);
            self.writer.instant(track, name, time, args);
        }
    }
}
