//! The rows of one input: their ids and their headings.

use std::collections::BTreeMap;

use serde_json::Value;

use super::writer::{TraceWriter, Track};
use crate::analysis::collections::add;
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::update::Context;
use crate::event::gpu::{Gpu, PciAddress};
use crate::event::log::boot::Host;
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Location};
use crate::recording::header::Header;

/// What a group of rows belongs to. The trace format calls every such group a process.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Process(ProcessId),
    Device(Option<GpuId>),
    /// What the kernel's log says of a device.
    Log(Option<Host>, Option<PciAddress>),
    Regions,
}

/// Only a damaged file names this many devices, and the tracker keeps fewer processes.
const MAX_GROUPS: usize = 32_768;

#[derive(Debug)]
struct Group {
    /// The pid that it has in the trace.
    pid: u64,
    rows: BTreeMap<Option<Location>, Row>,
}

#[derive(Debug)]
struct Row {
    track: Track,
    /// The bytes moved so far: to the GPU, and to the host.
    moved: [u64; 2],
}

#[derive(Debug)]
pub(super) struct Canvas {
    pub(super) writer: TraceWriter,
    gpus: Vec<Gpu>,
    /// It ends each heading, to say which input that is from.
    label: String,
    groups: BTreeMap<Owner, Group>,
}

impl Canvas {
    pub(super) fn new(header: &Header, label: Option<&str>, writer: TraceWriter) -> Self {
        let simulated = header.coverage.simulated.then_some("simulated");
        Self {
            writer,
            gpus: header.coverage.gpus.clone(),
            label: label.into_iter().chain(simulated).map(|label| format!(" [{label}]")).collect(),
            groups: BTreeMap::new(),
        }
    }

    /// Writes a group's heading and forgets the group. That comes last, because a process can change
    /// its name.
    pub(super) fn close(&mut self, owner: Owner, name: Option<&Text>) {
        let Some(group) = self.groups.remove(&owner) else { return };
        // A process keeps its exact name. The names of its rows carry the label.
        let heading =
            name.map_or_else(|| self.heading(owner), |name| name.to_string_lossy().into_owned());
        self.writer.name_process(group.pid, &heading);
    }

    pub(super) fn close_all(&mut self) {
        while let Some(owner) = self.groups.keys().next().cloned() {
            self.close(owner, None);
        }
    }

    fn heading(&self, owner: Owner) -> String {
        let heading = match owner {
            Owner::Process(process) => match (process.pid(), process.shared_number()) {
                (Some(pid), _) => format!("pid {pid}"),
                (None, Some(number)) => format!("pid {number} of some namespace"),
                (None, None) => "process".into(),
            },
            Owner::Device(gpu) => self.gpu_name(gpu.map(Location::Gpu)),
            Owner::Log(host, pci) => {
                let gpu = pci.map(|pci| format!(" of GPU {pci}")).unwrap_or_default();
                let host = host.map(|host| format!(" on {}", host.as_str())).unwrap_or_default();
                format!("kernel log{gpu}{host}")
            }
            Owner::Regions => "regions".into(),
        };
        heading + &self.label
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

    fn row(&mut self, owner: Owner, gpu: Option<Location>) -> &mut Row {
        if self.groups.len() >= MAX_GROUPS {
            self.close_all();
        }
        let is_new = self.groups.get(&owner).is_none_or(|group| !group.rows.contains_key(&gpu));
        let name = if is_new {
            format!("{} events{}", self.gpu_name(gpu), self.label)
        } else {
            String::new()
        };
        let own_pid = if let Owner::Process(process) = owner { process.pid() } else { None };
        let group = self
            .groups
            .entry(owner)
            .or_insert_with(|| Group { pid: self.writer.claim(own_pid), rows: BTreeMap::new() });
        group.rows.entry(gpu).or_insert_with(|| {
            let track = Track { pid: group.pid, tid: self.writer.made_up_id() };
            self.writer.name_track(track, &name);
            Row { track, moved: [0; 2] }
        })
    }

    /// Draws the part of a span that is inside the window.
    pub(super) fn span(
        &mut self,
        (owner, gpu): (Owner, Option<Location>),
        name: &str,
        (start, end): (BootTime, BootTime),
        args: &Value,
        context: &Context,
    ) {
        let mut parts = context
            .pauses
            .passes(context.window)
            .filter_map(|pass| pass.clip(start, end))
            .peekable();
        if parts.peek().is_some() {
            let track = self.row(owner, gpu).track;
            parts.for_each(|times| self.writer.span(track, name, times, args, &context.wall_clock));
        }
    }

    pub(super) fn instant(
        &mut self,
        (owner, gpu): (Owner, Option<Location>),
        name: &str,
        time: BootTime,
        args: &impl serde::Serialize,
        context: &Context,
    ) {
        if context.includes(time) {
            let track = self.row(owner, gpu).track;
            self.writer.instant(track, name, time, args, &context.wall_clock);
        }
    }

    /// Raises a process's counter of the most that can have moved.
    pub(super) fn bytes_moved(&mut self, step: &ByteStep, context: &Context) {
        let Row { track, moved } = self.row(Owner::Process(step.process), step.gpu);
        add(&mut moved[usize::from(!step.is_to_gpu)], step.bytes);
        let (track, values) =
            (*track, serde_json::json!({ "to_gpu": moved[0], "to_system": moved[1] }));
        let name = format!("{} bytes moved", self.gpu_name(step.gpu));
        self.writer.counter(track, &name, step.time, &values, &context.wall_clock);
    }
}

/// What one migration adds to a counter of bytes moved.
#[derive(Debug)]
pub(super) struct ByteStep {
    pub(super) time: BootTime,
    pub(super) process: ProcessId,
    pub(super) gpu: Option<Location>,
    pub(super) is_to_gpu: bool,
    pub(super) bytes: u64,
}
