//! Gives each line of a log its time, its host and its boot.

use std::collections::HashMap;

use super::date::{Calendar, Date};
use super::prefix::Prefixed;
use crate::event::log::boot::{Boot, Host};
use crate::event::units::SECOND_NS;

const MAX_HOSTS: usize = 65_536;
/// The CPUs' lines can be a little out of order. A longer step back in the uptime is a restart.
const LONGEST_DISORDER_NS: u64 = 10 * SECOND_NS;

/// Which of a line's stamps is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Clock {
    Wall,
    Uptime,
}

#[derive(Debug, Clone, Copy, Default)]
struct HostState {
    boot: u32,
    wall_ns: Option<u64>,
    uptime_ns: Option<u64>,
}

/// What the dates so far have left open.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct DateGaps {
    year: bool,
    zone: bool,
    seconds: bool,
    pub(super) is_unreadable: bool,
}

#[derive(Debug)]
pub(super) struct Stamps {
    calendar: Calendar,
    clock: Clock,
    hosts: HashMap<Option<Host>, HostState>,
    last_host: Option<Host>,
    /// Whether the line before was the journal's mark between two boots.
    follows_mark: bool,
    pub(super) gaps: DateGaps,
    pub(super) has_deltas: bool,
    /// The earliest and the latest time.
    pub(super) extent: Option<(u64, u64)>,
}

pub(super) fn is_boot_mark(line: &[u8]) -> bool {
    line.starts_with(b"-- Boot ") || line.starts_with(b"-- Reboot ")
}

impl Stamps {
    pub(super) fn new(calendar: Calendar, clock: Clock) -> Self {
        Self {
            calendar,
            clock,
            hosts: HashMap::new(),
            last_host: None,
            follows_mark: false,
            gaps: DateGaps::default(),
            has_deltas: false,
            extent: None,
        }
    }

    /// Takes every line in turn. `begins_a_boot` says that it is the first that a kernel prints.
    pub(super) fn take(&mut self, prefixed: &Prefixed, begins_a_boot: bool) -> (Boot, Option<u64>) {
        let host = if prefixed.has_prefix() {
            prefixed.host()
        } else {
            prefixed.host().or_else(|| self.last_host.clone())
        };
        // In the journal of several hosts, the mark also stands wherever the host changes.
        let follows_mark =
            std::mem::replace(&mut self.follows_mark, is_boot_mark(prefixed.message));
        let is_marked = follows_mark && host == self.last_host;
        if self.hosts.len() >= MAX_HOSTS {
            self.hosts.clear();
        }
        let state = self.hosts.entry(host.clone()).or_default();
        let has_gone_back = prefixed
            .uptime_ns
            .is_some_and(|now| Some(now.saturating_add(LONGEST_DISORDER_NS)) < state.uptime_ns);
        if begins_a_boot || is_marked || has_gone_back {
            (state.boot, state.uptime_ns) = (state.boot.saturating_add(1), None);
        }

        let wall_ns = match (&prefixed.date, prefixed.delta_ns) {
            (Some(date), _) => date.unix_ns(&self.calendar, state.wall_ns),
            (None, Some(delta_ns)) => state.wall_ns.and_then(|last| last.checked_add(delta_ns)),
            (None, None) => None,
        };
        (state.wall_ns, state.uptime_ns) =
            (wall_ns.or(state.wall_ns), prefixed.uptime_ns.or(state.uptime_ns));
        prefixed.date.iter().for_each(|date| self.gaps.add(date, wall_ns.is_some()));
        self.has_deltas |= prefixed.delta_ns.is_some();

        let time = if self.clock == Clock::Wall { wall_ns } else { prefixed.uptime_ns };
        if let Some(time) = time {
            let (first, last) = self.extent.unwrap_or((time, time));
            self.extent = Some((first.min(time), last.max(time)));
        }
        self.last_host.clone_from(&host);
        (Boot { host, number: state.boot }, time)
    }
}

impl DateGaps {
    fn add(&mut self, date: &Date, is_read: bool) {
        self.is_unreadable |= !is_read;
        self.year |= date.year.is_none();
        self.zone |= date.utc_offset.is_none();
        self.seconds |= date.lacks_seconds;
    }

    /// What had to be assumed to read the dates.
    pub(super) fn assumption(&self) -> Option<&'static str> {
        match self {
            Self { seconds: true, .. } => Some(
                "its dates are local times cut to the minute, so times and durations can be a minute off; plain `dmesg` has exact ones",
            ),
            Self { year: true, .. } => Some(
                "its dates have no year or zone, and are taken as local times of the last 12 months",
            ),
            Self { zone: true, .. } => Some("its dates have no zone, and are taken as local times"),
            _ => None,
        }
    }
}
