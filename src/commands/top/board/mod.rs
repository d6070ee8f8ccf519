//! Follows a stream, and says how each process stands at a moment.

pub mod process;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kfd_events::analysis::{Ending, MoveCounter, Moves, Pairer, Span, Stall};
use kfd_events::recording::{Format, Header};
use kfd_events::{
    BootTime, Detail, Event, EventMask, Fact, Identity, Item, Note, Pid, Processes, StackGap, Text,
};

use super::recent::{SECOND_NS, add};
use process::{Key, Process, Row, State, WINDOW_SECONDS};

/// A stall waits this long for late lines, and for the clues to its cause.
const SETTLING_NS: u64 = 5 * SECOND_NS;
const MAX_PROCESSES: usize = 2048;
const MAX_LONG_STALLS: usize = 32;

/// How things stand at one moment.
#[derive(Debug)]
pub struct Snapshot {
    pub header: Header,
    pub now: BootTime,
    /// The wall clock minus the boot clock.
    pub offset: Option<i64>,
    /// The worst first.
    pub rows: Vec<Row>,
    /// The latest stalls that passed the threshold, each with its process's name.
    pub long_stalls: Vec<(Stall, Option<Text>)>,
    /// How often events were lost, and when that last happened.
    pub losses: Option<(u64, BootTime)>,
    pub stack_gap: Option<StackGap>,
    /// A few words on where the items come from.
    pub source: String,
    /// What has gone wrong with the input or the recording.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
struct Tally {
    processes: BTreeMap<Key, Process>,
    long_stalls: VecDeque<(Stall, Option<Text>)>,
    threshold: Duration,
}

impl Tally {
    fn add_moves(&mut self, moves: &Moves<Key>) {
        let key = moves.migrations.last().map_or(Key::new(moves.pid, None), |last| last.kept);
        if let Some(process) = self.processes.get_mut(&key) {
            add(&mut process.recent.at(moves.time.as_nanos()).bytes, moves.added.possible);
        }
    }

    /// Returns the process of a stall or a doubt.
    fn add(&mut self, span: &Span) -> Option<&mut Process> {
        let key = match span {
            Span::Stall(stall) => Key::new(stall.pid, stall.namespace_pid),
            Span::PossibleStall(doubt) => Key::new(doubt.pid, doubt.namespace_pid),
            _ => return None,
        };
        if matches!(span, Span::Stall(stall) if stall.is_ongoing()) {
            // A process that is stopped now has a row, even if no line of it has been kept.
            self.processes.entry(key).or_default();
        }
        let process = self.processes.get_mut(&key);
        if let Span::Stall(stall) = span
            && stall.waited_until.duration_since(stall.start)
                >= self.threshold.max(Duration::from_nanos(1))
        {
            let name = process.as_ref().and_then(|process| process.name_at(stall.start.as_nanos()));
            self.long_stalls.push_front((*stall, name));
            self.long_stalls.truncate(MAX_LONG_STALLS);
        }
        let process = process?;
        process.add_span(span);
        Some(process)
    }
}

#[derive(Debug)]
pub struct Board {
    header: Header,
    pairer: Pairer,
    moves: MoveCounter<Key>,
    tally: Tally,
    /// Since when the stream has been unbroken. In a stretch with no record, that lies ahead.
    start: Option<BootTime>,
    offset: Option<i64>,
    losses: Option<(u64, BootTime)>,
    stack_gap: Option<StackGap>,
}

impl Board {
    pub fn new(header: &Header, threshold: Duration) -> Self {
        Self {
            header: header.clone(),
            pairer: Pairer::new(header),
            moves: MoveCounter::new(header),
            tally: Tally { processes: BTreeMap::new(), long_stalls: VecDeque::new(), threshold },
            start: header.started,
            offset: header.wall_clock_offset,
            losses: None,
            stack_gap: None,
        }
    }

    pub fn push(&mut self, item: &Item) {
        self.start = self.start.or(item.time());
        match item {
            Item::Event(Event { detail: Detail::Dropped { count: 1.., .. }, .. })
            | Item::Loss(_) => {
                let (count, last) = self.losses.unzip();
                let time = item.time().or(last).or(self.start).unwrap_or(BootTime::from_nanos(0));
                self.losses = Some((count.unwrap_or(0) + 1, time));
            }
            Item::Event(event) => self.take_event(event),
            Item::Note(note) => self.take_note(note),
            _ => {}
        }
        self.pairer.push(item, |span| _ = self.tally.add(&span));
        let key = || match item {
            Item::Event(event) => Key::new(event.pid, event.namespace_pid()),
            _ => Key::new(None, None),
        };
        self.moves.push(item, key, |moves| self.tally.add_moves(moves));
    }

    fn process(&mut self, key: Key) -> &mut Process {
        let processes = &mut self.tally.processes;
        if processes.len() >= MAX_PROCESSES && !processes.contains_key(&key) {
            let worth = |(key, process): (&Key, &Process)| {
                (process.exited_ns.is_none(), process.recent.since(0).stopped_ns, *key)
            };
            let mut by_worth: Vec<_> = processes.iter().map(worth).collect();
            by_worth.sort_unstable();
            by_worth[..MAX_PROCESSES / 2].iter().for_each(|(.., key)| _ = processes.remove(key));
        }
        processes.entry(key).or_default()
    }

    /// The process that has this pid now. If the last one has exited, the pid has been reused.
    fn living(&mut self, pid: Pid) -> &mut Process {
        let process = self.process(Key::new(Some(pid), None));
        if let Some(exited_ns) = process.exited_ns {
            process.pass_on_pid(exited_ns);
        }
        process
    }

    fn take_event(&mut self, event: &Event) {
        let of_a_process = EventMask::MEMORY | EventMask::QUEUES;
        let is_watcher = event.pid.is_some() && event.pid == self.header.watcher;
        let Some(time) = event.time.filter(|_| {
            !is_watcher && event.kind().is_some_and(|kind| of_a_process.contains(kind.mask()))
        }) else {
            return;
        };
        let process = self.process(Key::new(event.pid, event.namespace_pid()));
        // A line can follow its process's exit by a moment. A later one is the next owner's.
        if let Some(exited_ns) =
            process.exited_ns.filter(|&exit| time.as_nanos().saturating_sub(exit) > SECOND_NS)
        {
            process.pass_on_pid(exited_ns);
        }
        process.has_events = true;
        if let Detail::PageFaultStart { .. } = event.detail {
            add(&mut process.recent.at(time.as_nanos()).faults, 1);
        }
    }

    fn take_note(&mut self, Note { time, fact, .. }: &Note) {
        let is_watcher = |pid: &Pid| Some(*pid) == self.header.watcher;
        match fact {
            Fact::ProcessIdentity(identity) if !is_watcher(&identity.pid) => {
                self.living(identity.pid).identify(identity)
            }
            Fact::ProcessName(pid, name) if !is_watcher(pid) => {
                self.living(*pid).name = Some(name.clone())
            }
            Fact::ProcessExit(pid) => {
                if let Some(process) = self.tally.processes.get_mut(&Key::new(Some(*pid), None)) {
                    process.exited_ns = process.exited_ns.or(Some(time.as_nanos()));
                }
            }
            Fact::Namesakes(namesakes) => {
                let has_gone =
                    !namesakes.has_unknown && namesakes.candidates.iter().all(|one| one.gone);
                self.process(Key::new(None, Some(namesakes.namespace_pid))).exited_ns =
                    has_gone.then_some(time.as_nanos());
            }
            Fact::Counters(counters) => {
                self.process(Key::new(Some(counters.pid), None))
                    .add_counters(counters, time.as_nanos());
            }
            Fact::WallClockOffset(offset) => self.offset = Some(*offset),
            Fact::Unrecorded(stretch) => self.start = self.start.max(Some(stretch.until)),
            Fact::StacksMissing(gap) => self.stack_gap = Some(*gap),
            _ => {}
        }
    }

    /// The kinds for which a process's silence means that it had none.
    fn shown_kinds(&self, now: BootTime) -> EventMask {
        let coverage = &self.header.coverage;
        let is_whole =
            self.header.format == Format::Recording && coverage.processes != Processes::Unknown;
        // A GPU that cannot migrate has no migrations to miss.
        if is_whole && self.start <= Some(now) { coverage.events } else { EventMask::empty() }
    }

    /// Every item up to `now` must have been pushed. `silent` are processes that the driver lists,
    /// of which the stream need not have told.
    pub fn snapshot(&mut self, now: BootTime, silent: Vec<(Identity, Text)>) -> Snapshot {
        let now_ns = now.as_nanos();
        let settled = BootTime::from_nanos(now_ns.saturating_sub(SETTLING_NS));
        self.pairer.settle(settled, |span| _ = self.tally.add(&span));
        self.moves.settle(now, |moves| self.tally.add_moves(moves));
        let is_recent =
            |exited_ns: u64| now_ns.saturating_sub(exited_ns) < (WINDOW_SECONDS - 1) * SECOND_NS;
        self.tally.processes.retain(|_, process| process.exited_ns.is_none_or(is_recent));

        let mut tally = self.tally.clone();
        for (identity, name) in silent {
            let process = tally.processes.entry(Key::new(Some(identity.pid), None)).or_default();
            if process.name.is_none() {
                process.name = Some(name);
                process.identify(&identity);
            }
        }
        // A copy is ended, so that what is still open shows as a report would show it now.
        self.moves.clone().finish(|moves| tally.add_moves(moves));
        let mut pairer = self.pairer.clone();
        pairer.push(&Item::Note(Note::new(now, Fact::End)), |span| _ = tally.add(&span));
        pairer.finish(|span| {
            if let Some(process) = tally.add(&span) {
                process.state = process.state.max(state_shown_by(&span, now));
            }
        });

        let (start_ns, shown) =
            (self.start.map_or(now_ns, BootTime::as_nanos), self.shown_kinds(now));
        let row = |(key, process): (Key, Process)| process.into_row(key, (start_ns, now_ns), shown);
        let mut rows: Vec<Row> = tally.processes.into_iter().map(row).collect();
        rows.sort_by_cached_key(Row::rank);
        Snapshot {
            header: self.header.clone(),
            now,
            offset: self.offset,
            rows,
            long_stalls: tally.long_stalls.into(),
            losses: self.losses,
            stack_gap: self.stack_gap,
            source: String::new(),
            warnings: Vec::new(),
        }
    }
}

fn state_shown_by(span: &Span, now: BootTime) -> State {
    match span {
        Span::Stall(stall) if stall.is_ongoing() => {
            State::Stopped(stall.waited_until.as_nanos().saturating_sub(stall.start.as_nanos()))
        }
        Span::Stall(stall) if stall.ending == Ending::Open => State::MaybeStopped,
        Span::PossibleStall(doubt) if doubt.end >= now => State::MaybeStopped,
        _ => State::Running,
    }
}
