//! Remembers what a segment needs from those before it, so that it can be read alone.

use std::collections::{HashMap, HashSet};

use crate::analysis::track::Tracker;
use crate::analysis::track::span::Stall;
use crate::analysis::track::update::{Context, Update};
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
use crate::event::item::Item;
use crate::event::kind::EventMask;
use crate::event::note::{Fact, Note};
use crate::event::process::AmbiguousPid;
use crate::event::segment::Earlier;
use crate::event::units::{BootTime, Pid, SECOND_NS};
use crate::recording::header::Header;

/// Idle processes are forgotten after this many items.
const TIDYING_INTERVAL: u64 = 128;
const MAX_LASTING: usize = 256;
const MAX_SHARED_NUMBERS: usize = 1024;
const MAX_INTRODUCED: usize = 32_768;

type Notes<'a> = &'a mut dyn FnMut(&Note);

pub(super) struct CarriedState {
    /// It knows the processes and their open evictions. It is given memory events only where they
    /// can show that a process runs.
    tracker: Tracker,
    settled: BootTime,
    items: u64,
    wall_clock: (BootTime, i64),
    host_readings: Option<Note>,
    /// The notes that hold for the rest of the stream.
    lasting: Vec<Note>,
    shared_numbers: HashMap<Pid, AmbiguousPid>,
    /// The processes that this segment has told of, and the latest of them.
    introduced: HashSet<CarriedProcess>,
    latest: Option<CarriedProcess>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CarriedProcess {
    Process(Pid),
    SharedNumber(Pid),
}

impl CarriedProcess {
    fn new(pid: Option<Pid>, namespace_pid: Option<Pid>) -> Option<Self> {
        pid.map(Self::Process).or(namespace_pid.map(Self::SharedNumber))
    }
}

impl CarriedState {
    pub(super) fn new(header: &Header) -> Self {
        let start = header.started.unwrap_or(BootTime::BOOT);
        Self {
            tracker: Tracker::new(header),
            settled: start,
            items: 0,
            wall_clock: (start, header.wall_clock_offset.unwrap_or(0)),
            host_readings: None,
            lasting: Vec::new(),
            shared_numbers: HashMap::new(),
            introduced: HashSet::new(),
            latest: None,
        }
    }

    pub(super) fn wall_clock_offset(&self) -> i64 {
        self.wall_clock.1
    }

    /// Takes the next item, and hands `stalls` those that have ended and, once a second, those that
    /// go on. Returns `false` for a memory event.
    pub(super) fn on_item(&mut self, item: &Item, mut stalls: impl FnMut(&Stall)) -> bool {
        let is_memory = |event: &Event| {
            event.kind().is_some_and(|kind| EventMask::MEMORY.contains(kind.mask()))
        };
        if let Item::Event(event) = item
            && is_memory(event)
        {
            let earlier_stalls = &self.tracker.context().completeness.earlier_stalls;
            if event.pid.is_some_and(|pid| earlier_stalls.is_in_doubt(pid)) {
                self.tracker.push(item, only_stalls(&mut stalls));
            }
            return false;
        }
        self.tracker.push(item, only_stalls(&mut stalls));
        if let Item::Note(note) = item {
            self.on_note(note, &mut stalls);
        }
        self.items += 1;
        if self.items.is_multiple_of(TIDYING_INTERVAL) {
            self.tracker.release_closed_stalls(only_stalls(&mut stalls));
        }

        true
    }

    fn on_note(&mut self, note: &Note, stalls: &mut impl FnMut(&Stall)) {
        match &note.fact {
            Fact::WallClockOffset(offset) => {
                self.wall_clock = (note.time, *offset);
                if note.time.nanos_since(self.settled) >= SECOND_NS {
                    // A session catches up before it reads the wall clock.
                    self.settled = note.time;
                    self.tracker.settle(note.time, only_stalls(stalls));
                    self.tracker.ongoing_stalls().for_each(|stall| stalls(&stall));
                }
            }
            Fact::Evidence(readings) if readings.pid.is_none() => {
                self.host_readings = Some(note.clone());
            }
            Fact::AmbiguousPid(ambiguous) => self.remember_ambiguous_pid(ambiguous.clone()),
            Fact::StacksMissing(_)
            | Fact::Subscribed(_)
            | Fact::GpuAdded(_)
            | Fact::GpuRemoved(_)
            | Fact::UnseenChildren
            | Fact::ChildrenLeftOut
            | Fact::Unfollowed(..)
                if self.lasting.len() < MAX_LASTING =>
            {
                self.lasting.push(note.clone());
            }
            _ => {}
        }
    }

    fn remember_ambiguous_pid(&mut self, mut ambiguous: AmbiguousPid) {
        ambiguous.candidates.retain(|candidate| !candidate.gone);
        ambiguous.candidates.iter_mut().for_each(|candidate| candidate.stalled_ns = None);
        if ambiguous.candidates.is_empty() && !ambiguous.has_unknown {
            self.shared_numbers.remove(&ambiguous.namespace_pid);
            return;
        }
        if self.shared_numbers.len() >= MAX_SHARED_NUMBERS {
            self.shared_numbers.retain(|_, known| !known.candidates.is_empty());
        }
        if self.shared_numbers.len() < MAX_SHARED_NUMBERS {
            self.shared_numbers.insert(ambiguous.namespace_pid, ambiguous);
        }
    }

    pub(super) fn finish(&mut self, mut stalls: impl FnMut(&Stall)) {
        self.tracker.finish(only_stalls(&mut stalls));
    }

    /// Gives out the notes that a segment starts with.
    pub(super) fn begin_segment(&mut self, notes: Notes) {
        self.introduced.clear();
        self.latest = None;
        let (time, offset) = self.wall_clock;
        notes(&Note { time, fact: Fact::WallClockOffset(offset) });
        self.lasting.iter().chain(&self.host_readings).for_each(&mut *notes);
        let earlier_stalls = &self.tracker.context().completeness.earlier_stalls;
        for pid in Vec::from_iter(
            earlier_stalls.all_in_doubt().filter(|&pid| earlier_stalls.is_in_doubt(pid)),
        ) {
            self.introduce_process(CarriedProcess::Process(pid), notes);
        }
        for note in self.tracker.notes_to_inherit() {
            if let Fact::Inherited(inherited) = &note.fact
                && let Earlier::Eviction(open) = &*inherited.0
                && let Some(who) = CarriedProcess::new(open.pid, open.namespace_pid)
            {
                self.introduce_process(who, notes);
            }
            notes(&note);
        }
    }

    /// Gives out what is known of the item's process, unless this segment has told of it. Doing so
    /// only now keeps segments small on a host with many idle processes.
    pub(super) fn introduce(&mut self, item: &Item, notes: Notes) {
        let who = match item {
            Item::Event(event @ Event { pid: None, detail, .. }) => match detail {
                Detail::VmFault { tid, .. } => CarriedProcess::new(Pid::new(tid.get()), None),
                _ => CarriedProcess::new(None, event.namespace_pid()),
            },
            Item::Event(event) => CarriedProcess::new(event.pid, None),
            Item::Note(Note { fact: Fact::ProcessIdentity(identity), .. }) => {
                self.is_new(CarriedProcess::Process(identity.pid));
                return;
            }
            Item::Note(Note { fact: Fact::AmbiguousPid(ambiguous), .. }) => {
                self.is_new(CarriedProcess::SharedNumber(ambiguous.namespace_pid));
                return self.introduce_candidates(ambiguous, notes);
            }
            Item::Note(note) => CarriedProcess::new(note.fact.pid(), None),
            _ => None,
        };
        if let Some(who) = who.filter(|_| who != self.latest) {
            self.introduce_process(who, notes);
            self.latest = Some(who);
        }
    }

    fn is_new(&mut self, who: CarriedProcess) -> bool {
        if self.introduced.len() >= MAX_INTRODUCED {
            self.introduced.clear();
        }
        self.introduced.insert(who)
    }

    fn introduce_candidates(&mut self, ambiguous: &AmbiguousPid, notes: Notes) {
        ambiguous
            .candidates
            .iter()
            .for_each(|one| self.introduce_process(CarriedProcess::Process(one.pid), notes));
    }

    fn introduce_process(&mut self, who: CarriedProcess, notes: Notes) {
        if !self.is_new(who) {
            return;
        }
        let time = self.tracker.context().now;
        match who {
            CarriedProcess::Process(pid) => {
                let Context { processes, completeness, .. } = self.tracker.context();
                let earlier_stall =
                    completeness.earlier_stalls.to_fact(pid).map(|fact| Note { time, fact });
                earlier_stall.iter().chain(&processes.to_notes(pid, time)).for_each(notes)
            }
            CarriedProcess::SharedNumber(number) => {
                if let Some(ambiguous) = self.shared_numbers.get(&number).cloned() {
                    self.introduce_candidates(&ambiguous, notes);
                    notes(&Note { time, fact: Fact::AmbiguousPid(ambiguous) });
                }
            }
        }
    }
}

fn only_stalls(stalls: &mut impl FnMut(&Stall)) -> impl FnMut(Update<'_>, &Context) {
    |update, _| {
        if let Update::Stall(stall) = update {
            stalls(stall);
        }
    }
}
