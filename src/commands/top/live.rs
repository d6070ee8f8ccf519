//! Feeds `top` from the driver or the simulator.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::analysis::Report;
use kfd_events::sim::Playback;
use kfd_events::{Item, Session};

use super::board::{Board, Snapshot};
use super::feed::{Feed, Input};
use super::options::Options;
use crate::advice;
use crate::options::live::Prepared;
use crate::options::{Countdown, output};
use crate::terminal::say;

pub struct Live<'a> {
    options: &'a Options,
    session: Session,
    consumers: Consumers,
    recording: Option<PathBuf>,
    scenario: Option<Playback>,
}

/// What takes the session's items.
struct Consumers {
    board: Board,
    countdown: Countdown,
}

impl Consumers {
    fn push(&mut self, item: &Item) {
        self.board.push(item);
        self.countdown.push(item);
    }
}

impl<'a> Live<'a> {
    pub fn start(options: &'a Options) -> Result<Self> {
        let Prepared { builder, simulator, recording } = options.live.prepare()?;
        let session = builder.inspect_queues().start();
        if let Some(error) = session.recording_error() {
            return Err(output::recording_failed(recording.as_deref(), error));
        }
        let board = Board::new(session.header(), options.alerts.stall_threshold);
        let consumers = Consumers { board, countdown: options.countdown };
        let scenario = options.live.driver.play(simulator, None)?;
        Ok(Self { options, session, consumers, recording, scenario })
    }

    /// Ends the recording, and leaves the findings on the terminal.
    pub fn finish(self) -> Result<()> {
        drop(self.scenario);
        let (report, recorded) = self.session.finish(|_| {});
        advice::brief(&report).into_iter().for_each(say::plain);
        recorded.map_err(|error| output::recording_failed(self.recording.as_deref(), &error))
    }
}

impl Feed for Live<'_> {
    fn follow(&mut self, input: &Receiver<Input>, deadline: Instant) -> Result<()> {
        while !self.is_done() {
            self.session.wait(input, Some(deadline));
            // The refresh takes the readings that are due, so they are not taken twice.
            if !input.is_empty() || Instant::now() >= deadline {
                break;
            }
            self.session.advance(|item| self.consumers.push(item))?;
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.consumers.countdown.is_done()
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let now = self.session.catch_up(|item| self.consumers.push(item))?;
        let mut snapshot = self.consumers.board.snapshot(now, self.session.gpu_processes());
        snapshot.source = "live".into();
        let failure = self.session.recording_error();
        snapshot.warnings.extend(
            failure.map(|error| {
                output::recording_failed(self.recording.as_deref(), error).to_string()
            }),
        );
        if self.options.live.keep.health().is_some_and(|health| !health.is_writing) {
            snapshot.warnings.push("the flight recorder cannot write; is its disk full?".into());
        }
        Ok(snapshot)
    }

    fn report(&mut self) -> Result<Report> {
        Ok(self.session.report(|item| self.consumers.push(item))?)
    }
}
