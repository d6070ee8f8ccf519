//! Finds the process of a stall where several processes have the same number. The driver's count of
//! each one's stopped time shows it, because that grows when the process is restored.

use super::overlaps::{Growth, Overlaps};
use super::union::{COPIES_NS, StallUnion};
use crate::analysis::track::processes::id::ProcessId;
use crate::analysis::track::span::Stall;
use crate::event::process::Candidate;
use crate::event::units::{BootTime, SECOND_NS};

/// The driver counts in clock ticks, which are at most this long.
pub(crate) const JIFFY_NS: u64 = 10_000_000;
/// How long a stall and the growth of a counter wait for each other.
pub(super) const PATIENCE_NS: u64 = 2 * SECOND_NS;
const MAX_CANDIDATES: usize = 64;

#[derive(Debug, Clone, Copy)]
struct OwnerCandidate {
    process: ProcessId,
    is_watched: bool,
    /// Growth that no stall has been matched with, and when it was last seen to grow.
    growth_ns: u64,
    grew_at: BootTime,
    read_at: BootTime,
    /// Its counter says nothing of the stalls that ended before this.
    uncounted_until: BootTime,
    is_gone: bool,
}

/// Which process some stalls belong to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Attribution {
    Owner(ProcessId),
    /// They are those of a process that the stream is not about.
    Stranger,
    /// They are those of one or more of the candidates, all of which are watched.
    Shared,
    /// They may or may not be those of a watched process.
    Uncertain,
}

#[derive(Debug, Clone, Default)]
pub(super) struct OwnerCandidates {
    owners: Vec<OwnerCandidate>,
    has_unknown: bool,
    has_unknown_strangers: bool,
    /// Restored stalls that wait to be attributed.
    pub(super) waiting: StallUnion,
    overlaps: Overlaps,
}

impl OwnerCandidates {
    pub(super) fn set_unknown(&mut self, has_unknown: bool, are_strangers: bool) {
        (self.has_unknown, self.has_unknown_strangers) =
            (has_unknown, has_unknown && are_strangers);
    }

    pub(super) fn update(&mut self, process: ProcessId, candidate: &Candidate, time: BootTime) {
        let place = self.owners.iter().position(|owner| owner.process == process);
        if place.is_none() && self.owners.len() >= MAX_CANDIDATES {
            return self.set_unknown(true, self.has_unknown_strangers || !candidate.watched);
        }
        let owner = match place {
            Some(place) => &mut self.owners[place],
            None => self.owners.push_mut(OwnerCandidate {
                process,
                is_watched: candidate.watched,
                growth_ns: 0,
                grew_at: time,
                read_at: BootTime::BOOT,
                uncounted_until: BootTime::BOOT,
                is_gone: false,
            }),
        };
        owner.is_gone = candidate.gone;
        let read_before = std::mem::replace(&mut owner.read_at, time);
        match candidate.stalled_ns {
            None => owner.uncounted_until = time,
            Some(0) => {}
            Some(growth) => {
                (owner.growth_ns, owner.grew_at) = (owner.growth_ns.saturating_add(growth), time);
                self.overlaps.add_growth(Growth {
                    process,
                    nanos: growth,
                    since: read_before,
                    until: time,
                });
            }
        }
    }

    pub(super) fn wait_for_counters(&mut self, stall: Stall) {
        self.waiting.insert(stall);
        self.overlaps.add_stall(stall);
    }

    pub(super) fn watched(&self) -> impl Iterator<Item = ProcessId> {
        self.owners.iter().filter(|owner| owner.is_watched).map(|owner| owner.process)
    }

    /// Whether every exit of a process with this number would be noticed.
    pub(super) fn knows_all(&self) -> bool {
        !self.has_unknown
    }

    /// What holds for a stall that the counters do not explain.
    pub(super) fn without_counters(&self) -> Attribution {
        let strangers = self.owners.iter().filter(|owner| !owner.is_watched).count();
        match self.owners[..] {
            [only] if !self.has_unknown => only.attribution(),
            _ if strangers > 0 || self.has_unknown_strangers => Attribution::Uncertain,
            _ => Attribution::Shared,
        }
    }

    /// Attributes the stalls that ended by `now`, when the counters were read. `open` has the starts
    /// of the evictions that are still open. A counter does not grow while its process is still
    /// stopped, so a flat one means something only if every candidate `is_idle`.
    pub(super) fn attribute(
        &mut self,
        now: BootTime,
        open: &[BootTime],
        is_idle: bool,
    ) -> Option<Vec<(Attribution, Stall)>> {
        let awaits_a_copy = |stall: &Stall| {
            open.iter().any(|start| start.as_nanos().abs_diff(stall.start.as_nanos()) < COPIES_NS)
        };
        let ended =
            || self.waiting.iter().take_while(|stall| stall.end <= now && !awaits_a_copy(stall));
        let (Some(first), Some(last)) = (ended().next(), ended().last()) else {
            self.forget_stale(now, open.is_empty() && self.waiting.len() == 0);
            return None;
        };
        let total = ended().map(Stall::certain_ns).fold(0, u64::saturating_add);
        // The rounding errors of many stalls partly cancel.
        let tolerance = JIFFY_NS * (1 + (ended().count() as u64).isqrt());
        let grown: Vec<&OwnerCandidate> =
            self.owners.iter().filter(|owner| owner.growth_ns > 0).collect();
        let uncounted: Vec<&OwnerCandidate> =
            self.owners.iter().filter(|owner| first.end <= owner.uncounted_until).collect();
        let would_have_grown =
            is_idle && total > 2 * tolerance && last.end.plus(JIFFY_NS) <= now && grown.is_empty();
        let shortest = ended().map(Stall::certain_ns).min().unwrap_or(0);
        let has_all = |owner: &OwnerCandidate| {
            // A short stall fits into the tolerance, and may be that of a process whose counter was not read.
            let has_rival = uncounted.iter().any(|other| other.process != owner.process);
            owner.growth_ns.abs_diff(total) <= tolerance
                && !(has_rival && total.saturating_sub(owner.growth_ns) > shortest / 2)
        };
        let until = last.end;
        let parts = (grown.len() > 1)
            .then(|| self.overlaps.split(&Vec::from_iter(ended().copied()), JIFFY_NS))
            .flatten();
        // A counter that tells of more than has ended belongs to a stall that began with an eviction which
        // is still open. The end of that one will tell them apart.
        let awaits_an_end = open.iter().any(|&start| start < first.start)
            && grown.iter().any(|owner| owner.growth_ns > total + tolerance);
        let attribution = match (&grown[..], &uncounted[..]) {
            _ if parts.is_some() => Attribution::Shared,
            ([only], _) if has_all(only) => only.attribution(),
            (_, [only]) if would_have_grown && !self.has_unknown => only.attribution(),
            (_, []) if would_have_grown && self.has_unknown_strangers => Attribution::Stranger,
            _ if first.end.plus(PATIENCE_NS) <= now && !awaits_an_end => self.without_counters(),
            _ => return None,
        };
        self.owners.iter_mut().for_each(OwnerCandidate::forget_growth);
        self.overlaps.forget_until(until, now);
        let united = Vec::from_iter(std::iter::from_fn(|| self.waiting.pop(until)));
        let of_owner = |(process, stall): (ProcessId, Stall)| {
            let owner = self.owners.iter().find(|owner| owner.process == process);
            (owner.map_or(attribution, OwnerCandidate::attribution), stall)
        };
        Some(match parts {
            Some(parts) => parts.into_iter().map(of_owner).collect(),
            None => united.into_iter().map(|stall| (attribution, stall)).collect(),
        })
    }

    fn forget_stale(&mut self, now: BootTime, is_idle: bool) {
        let is_stale = |time: BootTime| time.plus(PATIENCE_NS) <= now;
        if is_idle {
            self.overlaps.forget_until(now, now.minus(PATIENCE_NS));
        }
        for owner in self.owners.iter_mut().filter(|owner| is_stale(owner.grew_at)) {
            owner.forget_growth();
        }
        self.owners.retain(|owner| !(owner.is_gone && is_idle && is_stale(owner.uncounted_until)));
    }
}

impl OwnerCandidate {
    /// The growth may be that of a stall that still waits, so the counter no longer clears it.
    fn forget_growth(&mut self) {
        if std::mem::take(&mut self.growth_ns) > 0 {
            self.uncounted_until = self.uncounted_until.max(self.grew_at);
        }
    }

    fn attribution(&self) -> Attribution {
        if self.is_watched { Attribution::Owner(self.process) } else { Attribution::Stranger }
    }
}
