//! The options of `run`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use kfd_events::Text;

use crate::options::layout::LayoutOptions;
use crate::options::limits::LimitOptions;
use crate::options::{AlertOptions, DriverOptions, EventOptions, RecordOptions, StackOptions};

#[derive(Debug, Args)]
pub struct Options {
    /// Write the report here instead of to standard error; expands as --record does. A name like *.html gives a page
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,
    #[command(flatten)]
    pub(super) layout: LayoutOptions,
    #[command(flatten)]
    pub(super) record: RecordOptions,
    /// Watch as root, through sudo, which shows the cause of each stall. The command still runs as you
    #[arg(long, conflicts_with_all = ["sysfs", "no_children"])]
    pub(super) sudo: bool,
    /// Report on the command's own process, and leave its children out
    #[arg(long)]
    pub(super) no_children: bool,
    /// Load nothing into the job; without root, its workers' events then go unseen
    #[arg(long)]
    pub(super) no_preload: bool,
    #[command(flatten)]
    pub(super) alerts: AlertOptions,
    #[command(flatten)]
    pub(super) events: EventOptions,
    #[command(flatten)]
    pub(super) stacks: StackOptions,
    #[command(flatten)]
    pub(super) driver: DriverOptions,
    /// The command and its arguments. Under a launcher, put `kfd-watch run` innermost
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    pub(super) limits: LimitOptions,
}

impl Options {
    pub(super) fn words(&self) -> impl Iterator<Item = Text> {
        self.command.iter().map(|word| Text::new(word.as_encoded_bytes()))
    }
}
