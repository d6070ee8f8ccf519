//! Samples what anyone may read about a process and its host, around its stalls and between them.

mod counters;
mod window;

use std::collections::BTreeMap;

use super::observer::Observer;
use super::roster::{Known, Standing};
use crate::model::event::{Detail, Event};
use crate::model::item::Item;
use crate::model::kind::EventMask;
use crate::model::note::{Evidence, Fact, Note};
use crate::model::units::{BootTime, Pid};
use counters::Host;
use window::Window;

/// This many processes are sampled in case they stall, and as many again that have.
const MAX_PROCESSES: usize = 64;
/// After sampling, it rests this many times as long, which bounds its share of a CPU.
const REST: u64 = 4;

/// Makes the [`Fact::Clues`] notes of a live stream.
#[derive(Debug)]
pub(crate) struct Clues {
    windows: BTreeMap<Pid, Window>,
    /// The latest reading, with which the first window of a new process begins.
    host: Host,
    rested: BootTime,
    has_begun: bool,
}

impl Clues {
    pub(crate) fn new() -> Self {
        Self {
            windows: BTreeMap::new(),
            host: Host::read(),
            rested: BootTime::BOOT,
            has_begun: false,
        }
    }

    fn window(&mut self, pid: Pid, room: usize) -> Option<&mut Window> {
        let has_room = self.windows.len() < room || self.windows.contains_key(&pid);
        has_room.then(|| self.windows.entry(pid).or_insert_with(|| Window::new(pid, self.host)))
    }

    /// Takes an item of the stream, and returns a note that has to come before it.
    pub(crate) fn see(&mut self, item: &Item) -> Option<Note> {
        match item {
            Item::Event(Event {
                detail: detail @ (Detail::QueueEviction { .. } | Detail::QueueRestore { .. }),
                time: Some(time),
                pid,
                ..
            }) => {
                if let Some(window) = pid.and_then(|pid| self.window(pid, 2 * MAX_PROCESSES)) {
                    window.see(detail, *time);
                }
                // This tells a reader not to guess, even about a process that cannot be sampled.
                let fact = Fact::Clues(Evidence { pid: None, readings: Vec::new() });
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
        let glimpses = self.windows.values().filter_map(Window::next_glimpse);
        glimpses.chain(end).min()
    }

    /// Reads the counters that are due, or with `is_last` all of them. On a tick, `watched` has the
    /// processes that could stall. Returns whether the stream has to catch up before [`tell`](Self::tell).
    pub(crate) fn read(
        &mut self,
        watched: Option<&[Pid]>,
        is_last: bool,
        in_proc: impl Fn(Pid) -> Option<Pid>,
    ) -> bool {
        let now = BootTime::now();
        watched.into_iter().flatten().for_each(|&pid| _ = self.window(pid, MAX_PROCESSES));
        let is_due = |time: Option<BootTime>| time.is_some_and(|time| time <= now);
        let (mut host, mut is_troubled) = (watched.map(|_| Host::read()), false);
        for (&pid, window) in &mut self.windows {
            window.in_proc = window.in_proc.or_else(|| in_proc(pid));
            let ends = window.end().map_or(watched.is_some(), |end| end.max(self.rested) <= now);
            if ends || is_last {
                window.read_end(*host.get_or_insert_with(Host::read));
                is_troubled |= window.is_troubled(now);
            } else if is_due(window.next_glimpse()) {
                window.glimpse(now);
            }
        }
        if let Some(host) = host {
            let done = BootTime::now();
            (self.host, self.rested) = (host, done.plus(REST * done.nanos_since(now)));
        }
        is_troubled
    }

    /// Tells of the windows that have been read.
    pub(crate) fn tell(&mut self, notes: &mut dyn FnMut(Note)) {
        self.windows.retain(|_, window| window.close(notes));
    }
}

impl Observer {
    /// The watched processes that are using a GPU.
    pub(crate) fn gpu_users(&self) -> Vec<Pid> {
        let is_user =
            |known: &&Known| known.is_watched && matches!(known.standing, Standing::Listed(_));
        let pids = self.roster().known.values().filter(is_user).map(|known| known.identity.pid);
        pids.filter(|&pid| Some(pid) != self.watcher).collect()
    }

    /// What `/proc` calls a process of the stream, if it is surely the same one.
    pub(crate) fn in_proc(&self, pid: Pid) -> Option<Pid> {
        self.roster()
            .known
            .get(&pid)
            .filter(|known| !known.is_nameless && known.exited.is_none())?
            .in_proc
    }
}
