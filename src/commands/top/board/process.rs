//! One process, and the row that it gets.

use std::cmp::Reverse;

use kfd_events::analysis::{CauseBasis, Stall};
use kfd_events::internal::{ProcessId, ProcessRecord};
use kfd_events::{
    BootTime, Cause, Counters, EventMask, Identity, Progress, Text, WorkState, Workload,
};

use crate::commands::top::recent::{KEPT_SECONDS, Recent, SECOND_NS, add};

/// Shares and rates are those of this many seconds.
pub const WINDOW_SECONDS: u64 = 10;

/// Whether a process's queues are stopped at this moment. The worst comes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum State {
    Exited,
    #[default]
    Running,
    /// Its queues are empty.
    Idle,
    /// Its queues cannot be read, or it is older than the watch and nothing has shown yet that it runs.
    Unknown,
    /// Its evictions cannot be seen.
    Unseen,
    /// With the nanoseconds for which its work has waited.
    NoProgress(u64),
    MaybeStopped,
    /// With the nanoseconds for which that is certain.
    Stopped(u64),
}

#[derive(Debug, Clone, Default)]
pub struct Process {
    pub name: Option<Text>,
    rank: Option<u32>,
    workload: Workload,
    /// Nothing before this is its own.
    born_ns: Option<u64>,
    pub exited_ns: Option<u64>,
    pub has_events: bool,
    /// When the driver's counters last told of it, and whether they tell of its memory too.
    counted: Option<(u64, bool)>,
    pub state: State,
    /// Whether it may have been stopped ever since the watch began.
    pub is_in_doubt: bool,
    pub progress: Option<Progress>,
    pub recent: Recent,
}

/// What the table shows of a process. A figure is `None` if the stream cannot show it.
#[derive(Debug, Clone)]
pub struct Row {
    pub id: ProcessId,
    pub name: Option<Text>,
    pub rank: Option<u32>,
    pub workload: Workload,
    pub state: State,
    /// What the last look at its queues showed.
    pub progress: Option<Progress>,
    pub has_events: bool,
    pub share: Option<f64>,
    /// Whether the true share may be noticeably higher.
    pub is_lower_bound: bool,
    /// The certain and the possible share of each second, oldest first. It is `None` where the
    /// process was not watched.
    pub history: Vec<Option<(f64, f64)>>,
    pub cause: Option<(Cause, CauseBasis)>,
    pub faults_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
}

impl Process {
    pub fn describe(&mut self, record: &ProcessRecord) {
        (self.name, self.rank) = (record.own_name().cloned(), record.rank());
        self.workload = record.workload().map(|it| Workload::clone(it)).unwrap_or_default();
        self.born_ns = record.born.map(BootTime::as_nanos);
        self.exited_ns = record.exit.map(|exit| exit.noticed.as_nanos());
    }

    /// For a process that the driver lists, and that the stream may not have named.
    pub fn describe_if_unnamed(&mut self, identity: &Identity, name: Text) {
        if self.name.is_none() {
            self.name = Some(name);
            self.workload = identity.workload().unwrap_or_default();
            self.born_ns = identity.started.map(BootTime::as_nanos).or(self.born_ns);
        }
    }

    pub fn add_stall(&mut self, stall: &Stall) {
        let cause = (stall.blame.cause, stall.blame.basis);
        self.recent.spread(
            stall.start.as_nanos(),
            stall.certain_until.as_nanos(),
            |second, nanos| {
                add(&mut second.stopped_ns, nanos);
                add(second.causes.entry(cause).or_default(), nanos);
            },
        );
    }

    pub fn add_possible_stall(&mut self, start: BootTime, end: BootTime) {
        self.recent.spread(start.as_nanos(), end.as_nanos(), |second, nanos| {
            add(&mut second.uncertain_ns, nanos)
        });
    }

    /// Counters tell of the same time as events, so they count only where there are no events.
    pub fn add_counters(&mut self, counters: &Counters, time_ns: u64) {
        if self.has_events {
            return;
        }
        self.counted = Some((time_ns, counters.page_faults.is_some()));
        // The driver adds a stall when it ends, so it is drawn as ending now.
        let start = time_ns.saturating_sub(counters.stalled_ns);
        self.recent.spread(start, time_ns, |second, nanos| add(&mut second.stopped_ns, nanos));
        let second = self.recent.at(time_ns);
        add(&mut second.faults, counters.page_faults.unwrap_or(0));
        add(&mut second.bytes, counters.bytes_to_gpu.unwrap_or(0));
        add(&mut second.bytes, counters.bytes_to_system.unwrap_or(0));
    }

    /// A stall comes before what its queues show, because it explains that.
    fn state_at(&self, now_ns: u64, sees_evictions: bool) -> State {
        let seen =
            self.progress.as_ref().map(|it| (it.state, now_ns.saturating_sub(it.since.as_nanos())));
        match (self.state, seen) {
            _ if self.exited_ns.is_some() => State::Exited,
            (State::Stopped(_), _) => self.state,
            (_, Some((WorkState::Stopped, nanos))) => State::Stopped(nanos),
            (State::MaybeStopped, _) => self.state,
            (_, Some((WorkState::NoProgress, nanos))) => State::NoProgress(nanos),
            (_, Some((WorkState::Idle, _))) => State::Idle,
            (_, Some((WorkState::Running, _))) => State::Running,
            _ if !sees_evictions => State::Unseen,
            _ if self.is_in_doubt || seen.is_some() => State::Unknown,
            _ => State::Running,
        }
    }

    /// The stream has run from `start_ns` to `now_ns`, and its silence means something for `shown`.
    pub fn into_row(self, id: ProcessId, (start_ns, now_ns): (u64, u64), shown: EventMask) -> Row {
        let counted = self.counted.filter(|_| !self.has_events);
        let (first_ns, last_ns) = (
            start_ns.max(self.born_ns.unwrap_or(0)),
            self.exited_ns.map_or(now_ns, |exit| exit.min(now_ns)),
        );
        let now_second = now_ns / SECOND_NS;
        let since_ns = (now_second.saturating_sub(WINDOW_SECONDS - 1) * SECOND_NS).max(first_ns);
        let (sum, length_ns) = (self.recent.since(since_ns), last_ns.saturating_sub(since_ns));
        let part = |nanos: u64, whole: u64| (nanos as f64 / whole.max(1) as f64).min(1.0);
        let shows = |events: EventMask, is_counted: bool| {
            length_ns > 0 && counted.map_or(shown.contains(events), |_| is_counted)
        };
        let rate = |amount: u64, events: EventMask| {
            let is_known = shows(events, counted.is_some_and(|counted| counted.1))
                || amount > 0 && length_ns > 0;
            is_known.then(|| amount as f64 * 1e9 / length_ns as f64)
        };
        let shows_stalls = shows(EventMask::QUEUES, true) || sum.stopped_ns > 0 && length_ns > 0;
        let of_second = |age: u64| {
            let number = now_second.checked_sub(age)?;
            let start = number * SECOND_NS;
            let watched_ns =
                start.saturating_add(SECOND_NS).min(last_ns).saturating_sub(start.max(first_ns));
            let (certain, uncertain) = self
                .recent
                .second(number)
                .map_or((0, 0), |second| (second.stopped_ns, second.uncertain_ns));
            let uncertain = if self.is_in_doubt { watched_ns } else { uncertain };
            (watched_ns > 0 && (shows_stalls || certain > 0)).then(|| {
                (part(certain, watched_ns), part(certain.saturating_add(uncertain), watched_ns))
            })
        };
        let sees_evictions = counted.is_none() && shown.contains(EventMask::QUEUES);
        Row {
            id,
            state: self.state_at(now_ns, sees_evictions),
            has_events: self.has_events,
            share: shows_stalls.then(|| part(sum.stopped_ns, length_ns)),
            is_lower_bound: !sees_evictions
                || self.is_in_doubt
                || sum.uncertain_ns > length_ns / 100,
            history: (0..KEPT_SECONDS).rev().map(of_second).collect(),
            cause: (sum.causes.iter().max_by_key(|(_, nanos)| **nanos).map(|(cause, _)| *cause))
                .or((sum.stopped_ns > 0).then_some((Cause::Unknown, CauseBasis::Inferred))),
            faults_per_second: rate(sum.faults, EventMask::PAGE_FAULT_START),
            bytes_per_second: rate(sum.bytes, EventMask::MIGRATE_END),
            name: self.name,
            rank: self.rank,
            progress: self.progress,
            workload: self.workload,
        }
    }
}

impl Row {
    /// Puts the worst first. The figures are rounded, so that rows do not trade places all the time.
    pub fn order(&self) -> impl Ord + use<> {
        let percent = (self.share.unwrap_or(0.0) * 100.0).ceil() as u64;
        let magnitude = |rate: Option<f64>| (rate.unwrap_or(0.0) as u64).checked_ilog2();
        let is_hanging = self.state >= State::Stopped(SECOND_NS)
            || matches!(self.state, State::NoProgress(nanos) if nanos >= WINDOW_SECONDS * SECOND_NS);
        let traffic = (magnitude(self.faults_per_second), magnitude(self.bytes_per_second));
        (
            Reverse((
                is_hanging,
                self.state != State::Exited,
                percent,
                self.state == State::MaybeStopped,
                traffic,
            )),
            self.id,
        )
    }
}
