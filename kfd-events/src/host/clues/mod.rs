//! Samples what anyone may read about a process and its host, around its stalls and between them.

mod counters;
mod window;

use std::collections::BTreeMap;

use nix::time::ClockId;

use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, Pid, clock_nanos};
use counters::HostCounters;
use window::Window;

pub(crate) use window::{STARTUP_NS, STARTUP_WINDOW_NS};

/// This many processes are sampled in case they stall, and as many again that have.
const MAX_PROCESSES: usize = 64;
/// Windows grow longer if sampling would take more than one part in this many of a CPU.
const REST: u64 = 5;

/// Makes the [`Fact::Clues`] notes of a live stream.
#[derive(Debug)]
pub(crate) struct Clues {
    windows: BTreeMap<Pid, Window>,
    /// The latest reading, which stands in until a new process's window has its own.
    host: HostCounters,
    rested: BootTime,
    has_begun: bool,
}

impl Clues {
    pub(crate) fn new() -> Self {
        Self {
            windows: BTreeMap::new(),
            host: HostCounters::read(),
            rested: BootTime::BOOT,
            has_begun: false,
        }
    }

    pub(crate) fn has_no_process(&self) -> bool {
        self.windows.is_empty()
    }

    fn window(&mut self, pid: Pid, room: usize) -> Option<&mut Window> {
        let has_room = self.windows.len() < room || self.windows.contains_key(&pid);
        has_room.then(|| self.windows.entry(pid).or_insert_with(|| Window::new(pid, self.host)))
    }

    /// Takes an item of the stream, and returns a note that has to come before it.
    pub(crate) fn on_item(&mut self, item: &Item) -> Option<Note> {
        match item {
            Item::Event(Event {
                detail: detail @ (Detail::QueueEviction { .. } | Detail::QueueRestore { .. }),
                time: Some(time),
                pid,
                ..
            }) => {
                if let Some(window) = pid.and_then(|pid| self.window(pid, 2 * MAX_PROCESSES)) {
                    window.on_line(detail, *time);
                }
                let fact = Fact::CausesInferred;
                return (!std::mem::replace(&mut self.has_begun, true))
                    .then_some(Note { time: *time, fact });
            }
            Item::Loss(loss) if loss.events.intersects(EventMask::QUEUES) => {
                self.windows.values_mut().for_each(Window::forget_open);
            }
            Item::Note(Note { fact: Fact::ProcessIdentity(identity), .. }) => {
                self.window(identity.pid, MAX_PROCESSES);
            }
            Item::Note(Note { fact: Fact::ProcessExit(pid), .. }) => _ = self.windows.remove(pid),
            _ => {}
        }
        None
    }

    /// When [`read`](Self::read) next has work, unless that can wait for a tick.
    pub(crate) fn due(&self) -> Option<BootTime> {
        let end =
            self.windows.values().filter_map(Window::end).min().map(|end| end.max(self.rested));
        let size_samples = self.windows.values().filter_map(Window::next_size_sample);
        size_samples.chain(end).min()
    }

    /// Reads the counters that are due, or with `is_last` all of them. On a tick, `watched` has the
    /// processes that could stall. Returns whether the stream has to catch up before [`emit_notes`](Self::emit_notes).
    pub(crate) fn read(
        &mut self,
        watched: Option<&[Pid]>,
        is_last: bool,
        in_proc: impl Fn(Pid) -> Option<Pid>,
    ) -> bool {
        let (now, spent) = (BootTime::now(), || clock_nanos(ClockId::CLOCK_THREAD_CPUTIME_ID));
        if watched.is_none() && !is_last && self.due().is_none_or(|due| now < due) {
            return false;
        }
        let spent_before = spent();
        watched.into_iter().flatten().for_each(|&pid| _ = self.window(pid, MAX_PROCESSES));
        let is_due = |time: Option<BootTime>| time.is_some_and(|time| time <= now);
        let (mut host, mut stalled_recently) = (None, false);
        for (&pid, window) in &mut self.windows {
            window.in_proc = window.in_proc.or_else(|| in_proc(pid));
            let ends = window.end().map_or(watched.is_some(), |end| end.max(self.rested) <= now);
            if ends || is_last {
                window.read_end(*host.get_or_insert_with(HostCounters::read));
                stalled_recently |= window.stalled_recently(now);
            } else if is_due(window.next_size_sample()) {
                window.sample_sizes(now, || *host.get_or_insert_with(HostCounters::read));
            }
        }
        self.host = host.unwrap_or(self.host);
        self.rested = self.rested.max(now).plus(REST * spent().saturating_sub(spent_before));
        stalled_recently
    }

    /// Tells of the windows that have been read.
    pub(crate) fn emit_notes(&mut self, notes: &mut dyn FnMut(Note)) {
        self.windows.retain(|_, window| window.close(notes));
    }
}
