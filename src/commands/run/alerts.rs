//! Tells a person at a terminal of a long stall while the command is still running.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use crossbeam_channel::Sender;
use kfd_events::Item;
use kfd_events::analysis::{ProcessTable, StallAlert, StallAlerts};
use kfd_events::recording::Header;

use crate::terminal::print::describe_stall;
use crate::terminal::say;

#[derive(Debug)]
pub struct Alerts {
    alerts: StallAlerts,
    processes: ProcessTable,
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
        Some(Self {
            alerts: StallAlerts::new(header, threshold),
            processes: ProcessTable::new(),
            lines,
        })
    }

    pub fn push(&mut self, item: &Item) {
        self.processes.push(item);
        self.alerts.push(item, |alert| {
            let (StallAlert::Ongoing(stall) | StallAlert::Ended(stall)) = alert else { return };
            let who = match stall.pid.map(|pid| (self.processes.name(pid, stall.start), pid)) {
                Some((Some(name), pid)) => format!("{name} (pid {pid})"),
                Some((None, pid)) => format!("pid {pid}"),
                None => "a process".into(),
            };
            let _ = self.lines.try_send(format!("kfd-watch: {who}: {}", describe_stall(&stall).1));
        });
    }
}
