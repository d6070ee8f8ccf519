//! Tells a person at a terminal of a long stall while the command is still running.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use kfd_events::Item;
use kfd_events::analysis::StallAlert;
use kfd_events::internal::{Tracker, Update};
use kfd_events::recording::Header;

use crate::terminal::print::text::describe_stall;
use crate::terminal::say;

#[derive(Debug)]
pub struct Alerts {
    tracker: Tracker,
    lines: Sender<String>,
}

impl Alerts {
    /// `None` unless standard error is a terminal.
    pub fn new(header: &Header, threshold: Duration) -> Option<Self> {
        io::stderr().is_terminal().then_some(())?;
        // A terminal can be paused, so another thread writes to it.
        let (lines, waiting) = crossbeam_channel::bounded(256);
        thread::Builder::new()
            .name("kfd-alerts".into())
            .spawn(move || waiting.iter().for_each(say::plain))
            .ok()?;
        Some(Self { tracker: Tracker::new(header).with_alerts(threshold), lines })
    }

    pub fn push(&mut self, item: &Item) {
        self.tracker.push(item, |update, context| {
            let Update::Alert(StallAlert::Ongoing(stall) | StallAlert::Ended(stall)) = update
            else {
                return;
            };
            let who = match stall.pid.map(|pid| (context.name_of(stall.process), pid)) {
                Some((Some(name), pid)) => format!("{name} (pid {pid})"),
                Some((None, pid)) => format!("pid {pid}"),
                None => "a process".into(),
            };
            let _ = self.lines.try_send(format!("kfd-watch: {who}: {}", describe_stall(stall).1));
        });
    }
}
