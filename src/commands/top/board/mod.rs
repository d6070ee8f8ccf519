//! Follows a stream, and says how each process stands at a moment.

pub mod process;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kfd_events::analysis::{Ending, Stall};
use kfd_events::internal::{Context, ProcessId, ProcessRecord, TrackedEvent, Tracker, Update};
use kfd_events::recording::Header;
use kfd_events::{
    BootTime, Detail, EventMask, Fact, Identity, Item, Note, Progress, StackGap, Text,
};

use super::recent::{SECOND_NS, add};
use process::{Process, Row, State, WINDOW_SECONDS};

/// A stall waits this long for late lines, and for the reading of VRAM that can explain it.
const SETTLING_NS: u64 = 5 * SECOND_NS;
/// With this many rows, a process that has exited gets none.
const MAX_ROWS: usize = 32_768;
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

#[derive(Debug)]
pub struct Board {
    tracker: Tracker,
    figures: Figures,
}

impl Board {
    pub fn new(header: &Header, threshold: Duration) -> Self {
        let figures = Figures {
            processes: BTreeMap::new(),
            long_stalls: VecDeque::new(),
            threshold,
            start: header.started,
            losses: None,
        };
        Self { tracker: Tracker::new(header), figures }
    }

    pub fn push(&mut self, item: &Item) {
        self.figures.start = self.figures.start.or(item.time());
        self.tracker.push(item, |update, context| self.figures.add(update, context));
    }

    /// Every item up to `now` must have been pushed. `silent` are processes that the driver lists,
    /// of which the stream need not have told.
    pub fn snapshot(&mut self, now: BootTime, silent: Vec<(Identity, Text)>) -> Snapshot {
        let settled = BootTime::from_nanos(now.as_nanos().saturating_sub(SETTLING_NS));
        self.tracker.settle(settled, |update, context| self.figures.add(update, context));
        self.figures
            .processes
            .retain(|_, process| process.exited_ns.is_none_or(|exit| is_recent(exit, now)));

        let mut figures = self.figures_if_ended(now);
        let context = self.tracker.context();
        for (identity, name) in silent {
            let id = context.processes.owner_of(identity.pid, now);
            figures.processes.entry(id).or_default().describe_if_unnamed(&identity, name);
        }

        for (id, process) in &mut figures.processes {
            process.is_in_doubt =
                id.pid().is_some_and(|pid| context.completeness.earlier_stalls.is_in_doubt(pid));
        }
        let start = figures.start.unwrap_or(now);
        let shown =
            if start <= now { context.completeness.subscribed_kinds() } else { EventMask::empty() };
        let period = (start.as_nanos(), now.as_nanos());
        let mut rows = Vec::from_iter(
            figures.processes.into_iter().map(|(id, process)| process.into_row(id, period, shown)),
        );
        rows.sort_by_cached_key(Row::order);
        Snapshot {
            header: context.header().clone(),
            now,
            offset: context.wall_clock.offset(),
            rows,
            long_stalls: figures.long_stalls.into(),
            losses: figures.losses,
            stack_gap: context.completeness.stack_gap,
            source: String::new(),
            warnings: Vec::new(),
        }
    }

    /// Ends a copy of the stream, so that what is still open shows as a report would show it now.
    fn figures_if_ended(&self, now: BootTime) -> Figures {
        let (mut tracker, mut figures) = (self.tracker.clone(), self.figures.clone());
        tracker.push(&Item::Note(Note::new(now, Fact::End)), |update, context| {
            figures.add(update, context)
        });
        tracker.finish(|update, context| figures.add_at_end(update, context, now));
        figures
    }
}

/// What the tracker's updates add up to.
#[derive(Debug, Clone)]
struct Figures {
    processes: BTreeMap<ProcessId, Process>,
    long_stalls: VecDeque<(Stall, Option<Text>)>,
    threshold: Duration,
    /// Since when the stream has been unbroken. In a stretch with no record, that lies ahead.
    start: Option<BootTime>,
    losses: Option<(u64, BootTime)>,
}

impl Figures {
    fn add(&mut self, update: Update<'_>, context: &Context) {
        match update {
            Update::Event(event) => self.on_event(&event, context),
            Update::Loss(loss) => self.on_loss(loss.until),
            Update::Stall(stall) => self.on_stall(stall, context),
            Update::PossibleStall(possible) => {
                if let Some(process) = self.processes.get_mut(&possible.process) {
                    process.add_possible_stall(possible.start, possible.end);
                }
            }
            Update::Moves(moves) => {
                if let Some(process) = self.processes.get_mut(&moves.process) {
                    add(&mut process.recent.at(moves.time.as_nanos()).bytes, moves.added.possible);
                }
            }
            Update::Counters { process, counters, time } => {
                self.processes.entry(process).or_default().add_counters(&counters, time.as_nanos());
            }
            Update::Note(Note { fact: Fact::Unrecorded(stretch), .. }, _) => {
                self.start = self.start.max(Some(stretch.until))
            }
            Update::Note(
                Note {
                    fact: Fact::ProcessIdentity(_) | Fact::ProcessName(..) | Fact::AmbiguousPid(_),
                    ..
                },
                Some(id),
            ) if !is_watcher(id, context) => {
                self.processes.entry(id).or_default();
            }
            Update::Note(Note { fact: Fact::Progress(progress), .. }, Some(id)) => {
                self.processes.entry(id).or_default().progress = Some(Progress::clone(progress))
            }
            Update::ProcessEnded(id, record) => self.on_process_ended(id, record, context.now),
            _ => {}
        }
    }

    /// Takes an update that ending the stream at `now` has brought. It shows how a process stands.
    fn add_at_end(&mut self, update: Update<'_>, context: &Context, now: BootTime) {
        if let Update::ProcessEnded(id, record) = update {
            self.processes.entry(id).and_modify(|process| process.describe(record));
            return;
        }
        self.add(update, context);
        let (id, state) = match update {
            Update::Stall(stall) if stall.is_ongoing() => {
                (stall.process, State::Stopped(stall.certain_ns()))
            }
            Update::Stall(stall) if stall.ending == Ending::Open => {
                (stall.process, State::MaybeStopped)
            }
            Update::PossibleStall(possible) if possible.end >= now => {
                (possible.process, State::MaybeStopped)
            }
            _ => return,
        };
        self.processes.entry(id).and_modify(|process| process.state = process.state.max(state));
    }

    fn on_event(
        &mut self,
        &TrackedEvent { event, time, process, .. }: &TrackedEvent<'_>,
        context: &Context,
    ) {
        if let Detail::Dropped { count: 1.., .. } = event.detail {
            return self.on_loss(time);
        }
        let of_a_process = EventMask::MEMORY | EventMask::QUEUES;
        if is_watcher(process, context)
            || !event.kind().is_some_and(|kind| of_a_process.contains(kind.mask()))
        {
            return;
        }
        let process = self.processes.entry(process).or_default();
        process.has_events = true;
        if let Detail::PageFaultStart { .. } = event.detail {
            add(&mut process.recent.at(time.as_nanos()).faults, 1);
        }
    }

    fn on_loss(&mut self, time: BootTime) {
        self.losses = Some((self.losses.map_or(0, |(count, _)| count) + 1, time));
    }

    fn on_stall(&mut self, stall: &Stall, context: &Context) {
        if stall.certain_ns() > 0 && Duration::from_nanos(stall.certain_ns()) >= self.threshold {
            self.long_stalls.push_front((*stall, context.name_of(stall.process).cloned()));
            self.long_stalls.truncate(MAX_LONG_STALLS);
        }
        // A process that is stopped now has a row, even if no line of it has been kept.
        if stall.is_ongoing() || self.processes.contains_key(&stall.process) {
            self.processes.entry(stall.process).or_default().add_stall(stall);
        }
    }

    /// A process that has exited keeps its row for as long as its figures are shown.
    fn on_process_ended(&mut self, id: ProcessId, record: &ProcessRecord, now: BootTime) {
        let keeps_row = record.exit.is_some_and(|exit| is_recent(exit.noticed.as_nanos(), now));
        if keeps_row && self.processes.len() < MAX_ROWS {
            self.processes.entry(id).and_modify(|process| process.describe(record));
        } else {
            self.processes.remove(&id);
        }
    }
}

fn is_watcher(id: ProcessId, context: &Context) -> bool {
    id.pid().is_some() && id.pid() == context.header().watcher
}

fn is_recent(exited_ns: u64, now: BootTime) -> bool {
    now.as_nanos().saturating_sub(exited_ns) < (WINDOW_SECONDS - 1) * SECOND_NS
}
