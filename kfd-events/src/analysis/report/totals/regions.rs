//! Attributes activity to regions by its stamps.
//!
//! The regions' edges cut time into slices. Activity is added to slices, and a region's result is
//! the sum of those between its edges. An edge always precedes later activity in the stream.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use enum_map::{Enum, EnumMap};

use super::strip::{Cell, RegionStrips};
use crate::analysis::report::figures::RegionReport;
use crate::analysis::track::moves::{Move, Moves};
use crate::analysis::track::regions::{EndedRegion, OpenRegions, RECENT_REGIONS};
use crate::analysis::track::span::{Span, Stall};
use crate::analysis::track::update::Context;
use crate::event::units::BootTime;

const MAX_NAMES: usize = 4096;
pub(super) const OTHER_NAMES: &str = "(other regions)";

pub(super) const EVENTS_MISSING: &str = "page faults or migrations may have been lost";
pub(super) const READ_TOO_LATE: &str = "events were read after too many later regions had ended";

/// A start and an end.
type Stretch = (BootTime, BootTime);

/// What a slice counts.
#[derive(Debug, Clone, Copy, Enum)]
pub(super) enum Measure {
    StallNanos,
    /// Possible stall time beyond the certain.
    UncertainNanos,
    PageFaults,
    Migrations,
    BytesToGpu,
    BytesToSystem,
    CertainBytesToGpu,
    CertainBytesToSystem,
    Events,
    Gaps,
    /// Regions that the program did not end.
    CutShort,
}

impl Measure {
    /// The certain bytes and the possible ones.
    fn for_bytes(is_to_gpu: bool) -> (Self, Self) {
        match is_to_gpu {
            true => (Self::CertainBytesToGpu, Self::BytesToGpu),
            false => (Self::CertainBytesToSystem, Self::BytesToSystem),
        }
    }

    /// A process can have the same stall under its own pid and under a number that it shares.
    /// Adding both would count that time twice, so the second is only possible.
    pub(super) fn for_stall(stall: &Stall) -> Self {
        if stall.process.shared_number().is_some() {
            Self::UncertainNanos
        } else {
            Self::StallNanos
        }
    }
}

/// What the stream fails to show, whatever the region.
#[derive(Debug, Clone)]
pub(super) struct RegionCoverage {
    /// Why page faults or migrations may be missing, if they may.
    pub(super) counts: Option<String>,
    /// Why stall time has no upper bound, if it has none.
    pub(super) stalls: Option<String>,
    pub(super) has_lost_evictions: bool,
    /// From when on a process that no line names may have been stopped.
    pub(super) possible_since: Option<BootTime>,
}

/// Sums wrap, so that a difference of two running totals is right whatever came before.
#[derive(Debug, Clone, Copy, Default)]
struct Tally(EnumMap<Measure, u64>);

impl Tally {
    fn join(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self(self.0.map(|measure, amount| with(amount, other.0[measure])))
    }

    fn add(&mut self, measure: Measure, amount: u64) {
        self.0[measure] = self.0[measure].wrapping_add(amount);
    }
}

/// A slice's tally. Nearly all are empty, and back-to-back regions are bound by their size.
#[derive(Debug, Clone, Default)]
struct Sparse(Option<Box<Tally>>);

impl Sparse {
    fn add(&mut self, measure: Measure, amount: u64) {
        self.0.get_or_insert_default().add(measure, amount);
    }

    fn added_to(&self, sum: Tally) -> Tally {
        self.0.as_ref().map_or(sum, |tally| sum.join(**tally, u64::wrapping_add))
    }
}

#[derive(Debug, Clone)]
struct Ended {
    id: u64,
    name: Arc<str>,
    start: BootTime,
    end: BootTime,
    /// Its time inside the window.
    nanos: u64,
    /// Whether it was ended here, and not by the program.
    is_cut_short: bool,
}

#[derive(Debug, Clone, Default)]
struct Total {
    count: u64,
    nanos: u64,
    tally: Tally,
    last_end: Option<BootTime>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Regions {
    /// Each runs from its time to the next one's.
    slices: Vec<(BootTime, Sparse)>,

    ended: VecDeque<Ended>,
    by_name: BTreeMap<Arc<str>, Total>,
    /// Activity before this is too late for the regions that are already summed by name.
    summed_until: Option<BootTime>,
    missed_some: bool,
    /// Whether some of the counts were lost, inside a region or not.
    pub(super) has_gap: bool,
    /// `None` unless the summary keeps charts.
    pub(super) strips: Option<RegionStrips>,
}

impl Ended {
    /// Adds the parts of stalls that have not been given out yet, which come oldest first.
    fn add_unsettled(&self, unsettled: &[Span], tally: &mut Tally) {
        for span in unsettled {
            let (measure, start, end) = match span {
                Span::Stall(stall) => (Measure::for_stall(stall), stall.start, stall.certain_until),
                Span::PossibleStall(possible) => {
                    (Measure::UncertainNanos, possible.start, possible.end)
                }
                _ => continue,
            };
            if start >= self.end {
                break;
            }
            tally.add(measure, end.min(self.end).nanos_since(start.max(self.start)));
        }
    }
}

impl Regions {
    pub(super) fn is_unused(&self) -> bool {
        self.slices.is_empty()
    }

    /// Starts a new slice at the edge of a region.
    pub(super) fn cut(&mut self, time: BootTime) {
        if self.slices.last().is_none_or(|last| last.0 < time) {
            self.slices.push((time, Sparse::default()));
        } else if let Err(index) = self.slices.binary_search_by_key(&time, |slice| slice.0) {
            self.slices.insert(index, (time, Sparse::default()));
        }
    }

    pub(super) fn on_end(&mut self, region: &EndedRegion, context: &Context) {
        self.cut(region.end);
        let Some((first, last)) = context.window.clip(region.start, region.end) else { return };
        let EndedRegion { id, name, start, end, is_cut_short } = region.clone();
        if is_cut_short {
            total_for(&mut self.by_name, &name).tally.add(Measure::CutShort, 1);
        }
        self.ended.push_back(Ended {
            id,
            name,
            start,
            end,
            nanos: context.pauses.nanos_between(first, last),
            is_cut_short,
        });
    }

    fn slices_up_to(&self, time: BootTime) -> usize {
        self.slices.partition_point(|slice| slice.0 <= time)
    }

    pub(super) fn add(&mut self, time: BootTime, measure: Measure, amount: u64) {
        self.missed_some |= Some(time) < self.summed_until;
        if let Some(index) = self.slices_up_to(time).checked_sub(1) {
            self.slices[index].1.add(measure, amount);
        }
    }

    /// Splits `amount` by time over the slices that the span crosses.
    pub(super) fn spread(&mut self, start: BootTime, end: BootTime, measure: Measure, amount: u64) {
        if end <= start {
            return self.add(start, measure, amount);
        }
        for index in self.slices_up_to(start).saturating_sub(1)..self.slices_up_to(end) {
            let next = self.slices.get(index + 1).map_or(end, |slice| slice.0);
            let (time, tally) = &mut self.slices[index];
            tally.add(measure, share((start, end), (*time, next), amount));
        }
    }

    /// Adds the migrations that were counted together. Those that share a slice are bounded
    /// as one, which is exact if they all do.
    pub(super) fn add_moves(&mut self, moves: &Moves) {
        let mut spans: Vec<(Stretch, u64)> = Vec::new();
        for one in moves.migrations {
            let Some(start) = one.start else { continue };
            let is_in_one_slice =
                |first: BootTime| self.slices_up_to(first.min(start)) == self.slices_up_to(one.end);
            match spans.last_mut() {
                Some(((first, last), asked)) if *last <= one.end && is_in_one_slice(*first) => {
                    (*last, *asked) = (one.end, asked.saturating_add(one.asked));
                }
                _ => spans.push(((start, one.end), one.asked)),
            }
        }
        let (certain, possible) = Measure::for_bytes(moves.is_to_gpu);
        for ((start, end), asked) in spans {
            self.spread(start, end, certain, moves.part(asked).certain);
            self.spread(start, end, possible, moves.part(asked).possible);
        }
    }

    /// The name and the edges of each region that may overlap a span which has just ended.
    pub(super) fn since<'a>(
        &'a self,
        start: BootTime,
        open: &'a OpenRegions,
    ) -> impl Iterator<Item = (&'a Arc<str>, Stretch)> {
        let open = open.iter().map(|(name, start)| (name, (start, BootTime::MAX)));
        let ended = self.ended.iter().rev().take_while(move |region| region.end > start);
        open.chain(ended.map(|region| (&region.name, (region.start, region.end))))
    }

    /// Whether a region that overlaps what follows `start` may already have been summed by name.
    pub(super) fn has_summed_after(&self, start: BootTime) -> bool {
        Some(start) < self.summed_until
    }

    pub(super) fn add_gap(&mut self, start: BootTime, end: BootTime) {
        self.has_gap = true;
        self.missed_some |= self.has_summed_after(start);
        let (first, last) = (self.slices_up_to(start).saturating_sub(1), self.slices_up_to(end));
        self.slices
            .iter_mut()
            .take(last)
            .skip(first)
            .for_each(|slice| slice.1.add(Measure::Gaps, 1));
    }

    /// Sums all but the latest regions by name, and joins the slices that only they kept apart.
    pub(super) fn compact(&mut self, unsettled: &[Span], open: &OpenRegions) {
        self.sum_by_name(self.ended.len().saturating_sub(RECENT_REGIONS), unsettled);
        let ended = self.ended.iter().flat_map(|region| [region.start, region.end]);
        let mut edges: Vec<BootTime> = open.iter().map(|(_, start)| start).chain(ended).collect();
        edges.sort();
        let mut edges = edges.into_iter().peekable();
        self.slices.dedup_by(|(time, tally), (_, kept)| {
            while edges.next_if(|edge| edge < time).is_some() {}
            let is_needless = edges.peek() != Some(time);
            if is_needless && let Some(tally) = &tally.0 {
                *kept = Sparse(Some(Box::new(kept.added_to(**tally))));
            }
            is_needless
        });
    }

    fn sum_by_name(&mut self, count: usize, unsettled: &[Span]) {
        // Each slice that is not empty, with the sum of all slices up to and including it.
        let mut running = Tally::default();
        let filled = self.slices.iter().filter(|slice| slice.1.0.is_some());
        let up_to = |(time, tally): &(BootTime, Sparse)| {
            running = tally.added_to(running);
            (*time, running)
        };
        let totals: Vec<(BootTime, Tally)> = filled.map(up_to).collect();
        let count_before = |time: BootTime| totals.partition_point(|total| total.0 < time);
        let sum_of =
            |count: usize| count.checked_sub(1).map_or(Tally::default(), |last| totals[last].1);
        let mut regions = self.ended.drain(..count).peekable();
        while let Some(name) = regions.peek().map(|region| Arc::clone(&region.name)) {
            let total = total_for(&mut self.by_name, &name);
            let mut strip = self.strips.as_mut().and_then(|strips| strips.strip_for(&name));
            while let Some(region) = regions.next_if(|region| Arc::ptr_eq(&region.name, &name)) {
                let (before, through) = (count_before(region.start), count_before(region.end));
                if before < through || !unsettled.is_empty() {
                    let mut tally = sum_of(through).join(sum_of(before), u64::wrapping_sub);
                    region.add_unsettled(unsettled, &mut tally);
                    total.tally = total.tally.join(tally, u64::saturating_add);
                }
                if let Some(strip) = &mut strip {
                    strip
                        .add(Cell { amount: region.nanos, ..Cell::span(region.start, region.end) });
                }
                total.count += 1;
                total.nanos = total.nanos.saturating_add(region.nanos);
                total.last_end = total.last_end.max(Some(region.end));
                self.summed_until = self.summed_until.max(Some(region.end));
            }
        }
    }

    pub(super) fn result<'a>(
        &self,
        id: u64,
        unsettled: &[Span],
        uncounted: impl Iterator<Item = &'a Move>,
        covered: RegionCoverage,
    ) -> Option<RegionReport> {
        let region =
            self.ended.iter().rev().find(|region| region.id == id && !region.is_cut_short)?;
        let slices = self.slices[self.slices_up_to(region.start).saturating_sub(1)..].iter();
        let within = slices.take_while(|slice| slice.0 < region.end);
        let mut tally = within.fold(Tally::default(), |sum, slice| slice.1.added_to(sum));
        region.add_unsettled(unsettled, &mut tally);
        for (one, start) in uncounted.filter_map(|one| Some((one, one.start?))) {
            let (_, possible) = Measure::for_bytes(one.migration.is_to_gpu());
            tally.add(possible, share((start, one.end), (region.start, region.end), one.asked));
        }
        let total = Total { count: 1, nanos: region.nanos, tally, last_end: Some(region.end) };
        Some(report(&region.name, &total, &covered))
    }

    /// Every name's totals, the most stalled first.
    pub(super) fn finish(&mut self, mut covered: RegionCoverage) -> Vec<RegionReport> {
        self.sum_by_name(self.ended.len(), &[]);
        if self.missed_some {
            covered.counts.get_or_insert_with(|| READ_TOO_LATE.into());
            covered.stalls.get_or_insert_with(|| READ_TOO_LATE.into());
        }
        let mut reports: Vec<_> =
            self.by_name.iter().map(|(name, total)| report(name, total, &covered)).collect();
        reports.sort_by_key(|region| std::cmp::Reverse((region.stall_ns, region.total_ns)));
        reports
    }
}

/// The part of a span's `amount` that falls between two edges. The parts of a span add up exactly.
pub(super) fn share((start, end): Stretch, (first, next): Stretch, amount: u64) -> u64 {
    let length = u128::from(end.nanos_since(start));
    if length == 0 {
        return if first <= start && start < next { amount } else { 0 };
    }
    let until = |time: BootTime| {
        (u128::from(amount) * u128::from(time.min(end).nanos_since(start)) / length) as u64
    };
    until(next) - until(first)
}

fn total_for<'a>(by_name: &'a mut BTreeMap<Arc<str>, Total>, name: &Arc<str>) -> &'a mut Total {
    let has_room = by_name.len() < MAX_NAMES || by_name.contains_key(name);
    by_name.entry(if has_room { Arc::clone(name) } else { OTHER_NAMES.into() }).or_default()
}

fn report(name: &str, total: &Total, covered: &RegionCoverage) -> RegionReport {
    let get = |measure: Measure| total.tally.0[measure];
    let stall_ns = get(Measure::StallNanos);
    let possible_ns = match covered.possible_since.is_some_and(|since| Some(since) < total.last_end)
    {
        true => total.nanos,
        false => stall_ns.saturating_add(get(Measure::UncertainNanos)).min(total.nanos),
    };
    let possible_stall_ns = covered.stalls.is_none().then_some(possible_ns.max(stall_ns));
    let own_reason = if get(Measure::Gaps) > 0 {
        Some(EVENTS_MISSING)
    } else if get(Measure::CutShort) > 0 {
        Some("the program did not end it")
    } else if possible_ns <= stall_ns {
        None
    } else if covered.has_lost_evictions {
        Some(
            "evictions or restores may have been lost, so the process may have been stopped for longer",
        )
    } else {
        Some(
            "the start, the end or the owner of a stall in it is not known, as when it ends before an eviction is retried or restored",
        )
    };
    let why_incomplete =
        (covered.stalls.as_deref().or(covered.counts.as_deref()).or(own_reason)).map(str::to_owned);
    RegionReport {
        source: 0,
        name: name.to_owned(),
        count: total.count,
        total_ns: total.nanos,
        events: get(Measure::Events),
        stall_ns,
        possible_stall_ns,
        page_faults: get(Measure::PageFaults),
        migrations: get(Measure::Migrations),
        bytes_to_gpu: get(Measure::BytesToGpu),
        bytes_to_system: get(Measure::BytesToSystem),
        certain_bytes_to_gpu: get(Measure::CertainBytesToGpu),
        certain_bytes_to_system: get(Measure::CertainBytesToSystem),
        complete: why_incomplete.is_none(),
        why_incomplete,
    }
}
