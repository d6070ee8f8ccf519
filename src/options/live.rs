//! What `watch` and `top` share: the options of a live view, and the session that they ask for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use kfd_events::sim::Simulator;
use kfd_events::{Session, SessionBuilder};

use super::keep::KeepOptions;
use super::selection::FilterOptions;
use super::{DriverOptions, RecordOptions, StackOptions, values};

#[derive(Debug, Args)]
pub struct LiveOptions {
    #[command(flatten)]
    pub filter: FilterOptions,
    /// Stop after this long, such as 500ms, 2s or 1h
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    record: RecordOptions,
    #[command(flatten)]
    pub keep: KeepOptions,
    #[command(flatten)]
    stacks: StackOptions,
    #[command(flatten)]
    pub driver: DriverOptions,
}

/// A session that is ready to start.
pub struct Prepared {
    pub builder: SessionBuilder,
    pub simulator: Option<Simulator>,
    /// The expanded name of the recording.
    pub recording: Option<PathBuf>,
}

impl LiveOptions {
    pub fn prepare(&self) -> Result<Prepared> {
        let (builder, simulator) = self.driver.builder(&self.filter.events);
        let builder = Session::builder(builder.start()?).only_watching().pids(&self.filter.pid);
        let builder =
            self.filter.workload.iter().fold(builder, |builder, name| builder.workload(name));
        let builder = builder.stacks(self.stacks.are_wanted()).kernel_log();
        let (builder, recording) = self.record.apply(self.keep.apply(builder)?)?;
        Ok(Prepared { builder, simulator, recording })
    }
}
