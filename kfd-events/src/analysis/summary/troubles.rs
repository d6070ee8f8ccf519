//! Collects what events and the kernel's log tell of the devices, and joins the two.

use crate::analysis::report::devices::{DeviceLog, Handed};
use crate::analysis::spans::incidents::Incidents;
use crate::analysis::stories::book::{Background, Book};
use crate::event::detail::Event;
use crate::event::header::Header;
use crate::event::log::{LogEntry, Logged};
use crate::event::units::BootTime;

/// Events wait this many at a time to be sorted, so that the order of lanes cannot matter.
const SORTED_AT_ONCE: usize = 16_384;

#[derive(Debug, Clone)]
pub(super) struct Troubles {
    waiting: Vec<Event>,
    incidents: Incidents,
    of_events: DeviceLog,
    book: Book,
    of_log: DeviceLog,
}

fn is_about_the_host(entry: &LogEntry) -> bool {
    matches!(entry.logged, Logged::KernelRelease(_) | Logged::DeviceId(_))
}

/// The kernel's release and a mark of lost lines are read from a log too, but name no GPU.
pub(super) fn is_about_a_gpu(entry: &LogEntry) -> bool {
    !matches!(entry.logged, Logged::KernelRelease(_) | Logged::Overrun)
}

impl Troubles {
    pub(super) fn new(header: &Header) -> Self {
        let (waiting, of_events, book, of_log) = Default::default();
        Self { waiting, incidents: Incidents::new(header), of_events, book, of_log }
    }

    pub(super) fn push_event(&mut self, event: Event) {
        self.waiting.push(event);
        if self.waiting.len() >= SORTED_AT_ONCE {
            self.merge_events();
        }
    }

    fn merge_events(&mut self) {
        self.waiting.sort_by_key(|event| (event.time, event.gpu, event.line.lane()));
        for event in self.waiting.drain(..) {
            self.incidents.push(&event, |incident| self.of_events.add(incident.into()));
        }
    }

    /// Returns whether the message tells of trouble.
    pub(super) fn push_message(&mut self, time: BootTime, entry: &LogEntry) -> bool {
        self.book.push(time, entry, |step| self.of_log.add(step));
        !is_about_the_host(entry)
    }

    /// What a host says as it boots still holds inside a later window.
    pub(super) fn push_outside_window(&mut self, entry: &LogEntry) {
        if is_about_the_host(entry) {
            self.push_message(BootTime::BOOT, entry);
        }
    }

    pub(super) fn finish(mut self) -> (DeviceLog, Background) {
        self.merge_events();
        let Self { incidents, mut of_events, book, mut of_log, .. } = self;
        incidents.finish(|incident| of_events.add(incident.into()));
        let background = book.finish(|step| of_log.add(step));
        if of_events.steps.is_empty() {
            return (of_log, background);
        }
        of_log.yield_to(&mut of_events, 0, Handed::All);
        (of_events, background)
    }
}
