//! The options of `top`.

use std::path::PathBuf;

use clap::Args;

use crate::options::live::LiveOptions;
use crate::options::{AlertOptions, Countdown};

#[derive(Debug, Args)]
pub struct Options {
    /// Play this recording, or the recordings in this folder
    #[arg(conflicts_with_all = ["simulate", "record", "keep", "sysfs"])]
    pub(super) file: Option<PathBuf>,
    #[command(flatten)]
    pub(super) countdown: Countdown,
    #[command(flatten)]
    pub(super) alerts: AlertOptions,
    #[command(flatten)]
    pub(super) live: LiveOptions,
}
