//! Where `top` gets its items from: a live session or a file.

use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::analysis::Report;
use ratatui::crossterm::event::{Event, KeyCode};

use super::board::Snapshot;

/// A key or a resize, or `None` for a request to stop.
pub type Input = Option<Event>;

pub trait Feed {
    /// Takes items until `input` is ready, the deadline has passed or the feed is done.
    fn follow(&mut self, input: &Receiver<Input>, deadline: Instant) -> Result<()>;
    /// Whether it has taken as many events as `--count` asks for.
    fn is_done(&self) -> bool;
    fn snapshot(&mut self) -> Result<Snapshot>;
    fn report(&mut self) -> Result<Report>;
    /// Returns whether the key has moved the stream on, or changed its pace.
    fn press(&mut self, _key: KeyCode) -> bool {
        false
    }
    /// Whether the report is out of date in a way that cannot wait for its next turn.
    fn has_jumped(&mut self) -> bool {
        false
    }
}
