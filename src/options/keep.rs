//! `--keep`: the flight recorder of a live command.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};
use clap::Args;
use kfd_events::SessionBuilder;

use super::{output, values};
use crate::terminal::{say, signals};

#[derive(Debug, Args)]
pub struct KeepOptions {
    /// Keep a rolling recording in this folder; the minutes around resets, faults and long stalls go last
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// The most that the rolling recording may take
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, default_value = "1GiB", requires = "keep")]
    keep_size: u64,
    /// How often writing has failed or resumed. The two take turns, so it is odd during a failure.
    #[arg(skip)]
    changes: Arc<AtomicU64>,
}

/// How the recorder is doing.
#[derive(Debug, Clone, Copy)]
pub struct Health {
    pub is_writing: bool,
    pub failures: u64,
}

impl KeepOptions {
    /// Adds the recorder, if one was asked for. It warns when writing fails. End the session with
    /// `finish`, or the last segment is left without an end.
    pub fn apply(&self, session: SessionBuilder) -> Result<SessionBuilder> {
        let Some(folder) = self.folder() else { return Ok(session) };
        signals::allow_for_a_recorder();
        let (changes, name) = (Arc::clone(&self.changes), folder.display().to_string());
        let on_change = move |error: Option<&io::Error>| {
            changes.fetch_add(1, Relaxed);
            match error {
                Some(error) => say::warning(format_args!(
                    "cannot write to {name}: {error}; watching goes on, and recording resumes when \
                     the disk has room and works"
                )),
                None => say::note(format_args!("recording to {name} again")),
            }
        };
        session.keep(&folder, self.keep_size, on_change).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::InvalidInput => "raise --keep-size",
                ErrorKind::ResourceBusy => "stop that one, or choose another folder",
                _ => "choose a folder that this user may write to",
            };
            anyhow!("cannot keep a recording in {}: {error}; {remedy}", folder.display())
        })
    }

    pub fn folder(&self) -> Option<PathBuf> {
        self.keep.as_deref().map(output::expand)
    }

    /// `None` without `--keep`.
    pub fn health(&self) -> Option<Health> {
        let changes = self.changes.load(Relaxed);
        let health =
            Health { is_writing: changes.is_multiple_of(2), failures: changes.div_ceil(2) };
        self.keep.is_some().then_some(health)
    }
}
