//! The options that several commands share, and the files that they name.

pub mod excerpt;
mod file_id;
mod gzip;
pub mod input;
pub mod keep;
pub mod layout;
pub mod limits;
pub mod live;
pub mod output;
mod ownership;
mod pipe_copy;
pub mod selection;
pub mod summary;
mod time_of_day;
pub mod values;
pub mod window;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use kfd_events::sim::{Playback, Scenario, Simulator};
use kfd_events::{
    Builder, Collector, Error, EventMask, GpuSelector, Item, Pid, SessionBuilder, Topology,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// For programs: one object a line for events, else one document
    Json,
}

#[derive(Debug, Args)]
pub struct FormatOption {
    /// The form of the output
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    pub format: Format,
}

/// Where live events come from.
#[derive(Debug, Clone, Args)]
pub struct DriverOptions {
    /// Read the built-in simulator, not /dev/kfd: tour, healthy, eviction-storm, ping-pong, fault-reset, no-progress or churn
    #[arg(long, value_name = "SCENARIO", num_args = 0..=1, require_equals = true, default_missing_value = "tour")]
    pub simulate: Option<Scenario>,
    /// The folder that holds topology/ and proc/
    #[arg(long, value_name = "DIR", default_value = Topology::SYSFS, conflicts_with = "simulate")]
    pub sysfs: PathBuf,
}

impl DriverOptions {
    pub fn real() -> Self {
        Self { simulate: None, sysfs: Topology::SYSFS.into() }
    }

    pub fn topology(&self) -> Result<Topology, Error> {
        match self.simulate {
            Some(_) => Ok(Simulator::new().topology()),
            None => Topology::read_from(&self.sysfs),
        }
    }

    /// The tool looks at the topology on its own timer, so that an idle host wakes it just once.
    pub fn builder(&self, subscribe: &EventOptions) -> (Builder, Option<Simulator>) {
        let builder = Collector::builder()
            .sysfs(&self.sysfs)
            .events(subscribe.events())
            .gpus(subscribe.gpu.iter().copied())
            .only_watching()
            .real_time(true)
            .topology_thread(false);
        match self.simulate.map(|_| Simulator::new()) {
            Some(simulator) => (builder.simulator(&simulator), Some(simulator)),
            None => (builder, None),
        }
    }

    /// Plays the scenario, if there is one, until the result is dropped.
    pub fn play(
        &self,
        simulator: Option<Simulator>,
        pid: Option<Pid>,
    ) -> Result<Option<Playback>, Error> {
        let playing = simulator.zip(self.simulate);
        playing.map(|(simulator, scenario)| simulator.play(scenario, pid)).transpose()
    }
}

/// Which events of which GPUs.
#[derive(Debug, Clone, Default, Args)]
pub struct EventOptions {
    /// Kinds of event, or the groups all (default), health, power, memory, queues and process
    #[arg(long, value_name = "LIST")]
    pub events: Vec<EventMask>,
    /// GPUs, by index (3), GPU id (0x1a2b or id:6699) or PCI address
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub gpu: Vec<GpuSelector>,
}

impl EventOptions {
    pub fn events(&self) -> EventMask {
        self.events.iter().copied().reduce(EventMask::union).unwrap_or(EventMask::all())
    }
}

/// `--count`. A copy of it counts the events down.
#[derive(Debug, Clone, Copy, Args)]
pub struct Countdown {
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

impl Countdown {
    pub fn push(&mut self, item: &Item) {
        if let (Item::Event(_), Some(left)) = (item, &mut self.count) {
            *left = left.saturating_sub(1);
        }
    }

    pub fn is_done(self) -> bool {
        self.count == Some(0)
    }
}

#[derive(Debug, Args)]
pub struct AlertOptions {
    /// Announce a stall that has lasted this long
    #[arg(long, value_name = "TIME", value_parser = values::duration, default_value = "1s")]
    pub stall_threshold: Duration,
}

#[derive(Debug, Args)]
pub struct StackOptions {
    /// Do not probe the kernel for the causes of stalls, even with privilege
    #[arg(long)]
    no_stacks: bool,
}

impl StackOptions {
    pub fn are_wanted(&self) -> bool {
        !self.no_stacks
    }
}

#[derive(Debug, Args)]
pub struct RecordOptions {
    /// Also keep a recording, gzipped if its name ends in .gz; %h, %p, %r and %j expand to host, pid, rank and job
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Overwrite an existing recording
    #[arg(long)]
    pub force: bool,
}

impl RecordOptions {
    /// Creates the recording, if one was asked for, and returns its expanded name.
    pub fn apply(
        &self,
        session: SessionBuilder,
    ) -> anyhow::Result<(SessionBuilder, Option<PathBuf>)> {
        let Some(pattern) = &self.record else { return Ok((session, None)) };
        let (path, file) = output::create_recording(pattern, self.force)?;
        Ok((session.record(file), Some(path)))
    }
}
