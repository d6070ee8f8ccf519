//! Keeps the session going from the command's start until its last event is in.

use std::io;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use kfd_events::analysis::Report;
use kfd_events::sim::Playback;
use kfd_events::{Fact, Item, Note, Session};

use super::alerts::Alerts;
use super::child::Exit;
use super::family::Family;
use crate::terminal::sigbus;

/// A helper of the command, such as Python's resource tracker, can take this long to follow it.
const LINGER: Duration = Duration::from_secs(2);
pub const POLL: Duration = Duration::from_millis(20);

pub struct Watch<'a> {
    pub session: Session,
    pub alerts: Option<Alerts>,
    pub on_recording_error: &'a mut dyn FnMut(&io::Error),
    /// It gets a message whenever a child may have ended. Without it, the end is polled for.
    pub endings: Option<&'a Receiver<()>>,
    /// Whether any event was a watched process's.
    pub has_events: bool,
}

impl Watch<'_> {
    /// `exit` tells how the command ended, once it has.
    pub fn follow(
        mut self,
        family: Family,
        mut exit: impl FnMut() -> Option<Exit>,
        playback: Option<Playback>,
    ) -> Report {
        while exit().is_none() && self.step(self.endings.is_none()) {}
        drop(playback);
        if let Some(exit) = exit() {
            self.note(family.facts_at_exit(exit));
            let deadline = Instant::now() + LINGER;
            while family.has_survivors() && Instant::now() < deadline && self.step(true) {}
            let _ = self.session.catch_up(|item| self.has_events |= is_of_a_process(item));
            self.note(family.finish(exit, self.has_events));
        } else {
            self.note(vec![Fact::DescendantsRemain]);
        }
        let (report, recorded) = self.session.finish(|_| {});
        recorded.unwrap_or_else(|error| (self.on_recording_error)(&error));
        report
    }

    fn note(&mut self, facts: Vec<Fact>) {
        facts.into_iter().for_each(|fact| self.session.note(Note::now(fact)));
    }

    /// Returns whether collection can go on.
    fn step(&mut self, polls: bool) -> bool {
        let never = crossbeam_channel::never();
        let wake = self.endings.unwrap_or(&never);
        self.session.wait(wake, polls.then(|| Instant::now() + POLL));
        let _ = wake.try_recv();
        let advanced = self.session.advance(|item| {
            self.has_events |= is_of_a_process(item);
            self.alerts.iter_mut().for_each(|alerts| alerts.push(item));
        });
        if let Some(error) = self.session.recording_error() {
            (self.on_recording_error)(error);
        }
        advanced.is_ok() && !sigbus::has_begun()
    }
}

fn is_of_a_process(item: &Item) -> bool {
    matches!(item, Item::Event(event) if event.pid.or(event.namespace_pid()).is_some())
}
