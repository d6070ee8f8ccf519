//! Looks for evidence that a boot in a log is one that another input tells of too. The hosts of a
//! cluster have the same PCI addresses and can crash in the same second, so a like time is not enough.
//!
//! Different host names or kernels rule a match out. Otherwise this is the evidence.
//!
//! | Inputs | Evidence |
//! |---|---|
//! | A dated log and another input that name the same host | The same time, within 2 seconds |
//! | Two logs that count from the boot | The same stamps |
//! | Two dated logs without a host | The same dates; or the same pid, fault address or job number, within 15 hours |
//! | Any other pair | The same pid, fault address or job number, within 15 hours if the clocks compare; two incidents at one shift of up to 10 minutes; or one at the same time |
//! | A job's error and an incident of the kernel's | The same address, pid or time, unless they name different hosts |
//!
//! Incidents that look alike without such evidence are both counted, with a note, and make no limit count as
//! exceeded.

use std::cmp::Reverse;

use crate::analysis::report::totals::finished::FinishedSummary;
use crate::analysis::track::incidents::duplicates::SameBoot;
use crate::analysis::track::incidents::incident::{
    Incident, IncidentCounts, IncidentDetail, SAME_MOMENT_NS, may_be_equal,
};
use crate::event::log::boot::Boot;
use crate::event::units::{BootTime, SECOND_NS};
use crate::recording::header::Header;

/// The log's clock is not steered by a time server, and falls behind by up to this much.
const LONGEST_DRIFT_NS: u128 = 600 * SECOND_NS as u128;
/// It also stops while the host sleeps, and a date can be in another zone.
const LONGEST_SHIFT_NS: u128 = 15 * 3600 * SECOND_NS as u128;
/// Two copies of one stamp differ only by rounding.
const SAME_STAMP_NS: u128 = 1_000_000;
const SAME_DURATION_NS: u64 = SECOND_NS / 10;
/// How many incidents of the shorter list are compared, and how many shifts are tried.
const MOST_COMPARED: usize = 32;

/// One boot of one input.
struct Side<'a> {
    header: &'a Header,
    boot: &'a Boot,
    kernel: Option<&'a [u8]>,
    incidents: &'a [&'a Incident],
}

/// What speaks for one shift between two clocks.
#[derive(Debug, Default)]
struct Evidence {
    /// The incidents that both have. A reset that took equally long counts for its start and its end.
    shared: usize,
    /// Whether one of those has the same pid, address or job number in both.
    has_mark: bool,
    has_same_stamps: bool,
    has_conflict: bool,
}

/// The boots that the two share, each with whether they share an incident in it, and the log's incidents
/// that may or may not be the other's.
pub(super) fn compare(
    log: &FinishedSummary,
    other: &FinishedSummary,
) -> (Vec<(SameBoot, bool)>, IncidentCounts) {
    let (mut same_boots, mut look_alikes) = (Vec::new(), IncidentCounts::default());
    let (own_boots, their_boots) = (log.incidents.by_boot(), other.incidents.by_boot());
    let theirs = Vec::from_iter(
        their_boots.iter().map(|(boot, incidents)| Side::new(other, boot, incidents)),
    );
    for own in own_boots.iter().map(|(boot, incidents)| Side::new(log, boot, incidents)) {
        let candidates = || theirs.iter().filter(|theirs| own.may_be(theirs));
        let links = candidates().filter_map(|theirs| Some((theirs, best_shift(&own, theirs)?)));
        match links.max_by_key(|(_, (shared, _))| *shared) {
            Some((theirs, (shared, shift_ns))) => {
                same_boots.push((
                    SameBoot { own: own.boot.clone(), other: theirs.boot.clone(), shift_ns },
                    shared > 0,
                ));
            }
            None => {
                let alike =
                    own.incidents.iter().take(MOST_COMPARED).filter(|incident| {
                        candidates().any(|theirs| own.may_have(incident, theirs))
                    });
                alike.for_each(|incident| look_alikes[incident.kind()] += 1);
            }
        }
    }
    (same_boots, look_alikes)
}

impl<'a> Side<'a> {
    fn new(finished: &'a FinishedSummary, boot: &'a Boot, incidents: &'a [&'a Incident]) -> Self {
        let header = finished.header();
        let logged = finished.log.boots.get(boot).and_then(|facts| facts.kernel.as_ref());
        let kernel = logged
            .map(|release| release.as_bytes())
            .or(header.kernel.as_deref().map(str::as_bytes));
        Self { header, boot, kernel, incidents }
    }

    fn host(&self) -> Option<&str> {
        self.boot.short_host(self.header.host.as_deref())
    }

    fn may_be(&self, other: &Self) -> bool {
        !other.header.coverage.simulated
            && may_be_equal(self.host(), other.host())
            && may_be_equal(self.kernel, other.kernel)
    }

    fn has_times(&self) -> bool {
        self.incidents.iter().any(|incident| incident.time > BootTime::BOOT)
    }

    /// The times of a log with dates count from 1970.
    fn counts_from_boot(&self) -> bool {
        self.header.wall_clock_offset != Some(0)
    }

    /// How far the other's clock is ahead if both are right, where that can be told.
    fn expected_shift(&self, other: &Self) -> Option<i128> {
        (self.has_times() && other.has_times()).then_some(())?;
        match self.header.wall_clock_offset.zip(other.header.wall_clock_offset) {
            Some((own, theirs)) => Some(i128::from(own) - i128::from(theirs)),
            None => (self.counts_from_boot() && other.counts_from_boot()).then_some(0),
        }
    }

    /// Whether the other has an incident like this one, at a time that does not rule it out.
    fn may_have(&self, incident: &Incident, other: &Self) -> bool {
        let is_in_reach = |theirs: &Incident| {
            self.expected_shift(other).is_none_or(|shift| {
                (shift_between(incident, theirs) - shift).unsigned_abs() <= LONGEST_DRIFT_NS
            })
        };
        !are_both_dmesg(self, other)
            && other.incidents.iter().any(|theirs| agree(incident, theirs) && is_in_reach(theirs))
    }
}

/// Two logs that count from the boot have the same stamp for the same line.
fn are_both_dmesg(own: &Side<'_>, theirs: &Side<'_>) -> bool {
    [own, theirs]
        .iter()
        .all(|side| side.header.format.is_log() && side.counts_from_boot() && side.has_times())
}

fn shift_between(own: &Incident, theirs: &Incident) -> i128 {
    i128::from(theirs.time.as_nanos()) - i128::from(own.time.as_nanos())
}

/// Whether nothing that the two say rules out that they are the same.
fn agree(own: &Incident, theirs: &Incident) -> bool {
    own.may_be(theirs)
        && match (&own.detail, &theirs.detail) {
            (IncidentDetail::RingTimeout(own), IncidentDetail::RingTimeout(theirs)) => {
                own.ring == theirs.ring && may_be_equal(own.sequence, theirs.sequence)
            }
            // The driver sends the event for a reset's end even if the reset has failed.
            (IncidentDetail::Reset(own), IncidentDetail::Reset(other))
                if theirs.event.is_none() =>
            {
                may_be_equal(own.has_succeeded, other.has_succeeded)
                    && may_be_equal(own.cause, other.cause)
            }
            _ => {
                own.addresses.is_empty()
                    || theirs.addresses.is_empty()
                    || has_same_address(own, theirs)
            }
        }
}

fn has_same_address(own: &Incident, theirs: &Incident) -> bool {
    own.addresses.iter().any(|address| theirs.addresses.contains(address))
}

fn has_same_mark(own: &Incident, theirs: &Incident) -> bool {
    let has_same_job = matches!((&own.detail, &theirs.detail), (IncidentDetail::RingTimeout(own), IncidentDetail::RingTimeout(theirs)) if own.sequence.and(theirs.sequence).is_some());
    own.pid.and(theirs.pid).is_some()
        || has_same_job
        || (has_same_address(own, theirs) && own.addresses != [0])
}

/// The incidents of each that are compared. Of the shorter list, those are only the first few.
fn compared<'a>(own: &Side<'a>, theirs: &Side<'a>) -> [&'a [&'a Incident]; 2] {
    let first_few = |side: &Side<'a>| &side.incidents[..side.incidents.len().min(MOST_COMPARED)];
    match own.incidents.len() <= theirs.incidents.len() {
        true => [first_few(own), theirs.incidents],
        false => [own.incidents, first_few(theirs)],
    }
}

fn weigh(own: &Side<'_>, theirs: &Side<'_>, shift_ns: i128) -> Evidence {
    let mut evidence = Evidence { has_same_stamps: true, ..Evidence::default() };
    let [ones, others] = compared(own, theirs);
    for one in ones {
        let error_ns = |other: &Incident| (shift_between(one, other) - shift_ns).unsigned_abs();
        let mut at_that_time = others
            .iter()
            .filter(|other| error_ns(other) <= SAME_MOMENT_NS.into() && one.kind() == other.kind());
        let Some(other) = at_that_time.clone().find(|other| agree(one, other)) else {
            evidence.has_conflict |= at_that_time.any(|other| one.pci == other.pci);
            continue;
        };
        let took = [one, other].map(|incident| incident.last_time.nanos_since(incident.time));
        let took_as_long = other.event.is_some()
            && one.reset().is_some()
            && took[0] > 0
            && took[0].abs_diff(took[1]) <= SAME_DURATION_NS;
        // Throttling comes so often that some of it lines up at any shift.
        evidence.shared += if one.stands_aside() {
            usize::from(evidence.shared == 0)
        } else {
            1 + usize::from(took_as_long)
        };
        evidence.has_mark |= has_same_mark(one, other);
        evidence.has_same_stamps &= error_ns(other) <= SAME_STAMP_NS;
    }
    evidence
}

/// How many incidents the two share and how far the other's clock is ahead, if they are of one boot.
fn best_shift(own: &Side<'_>, theirs: &Side<'_>) -> Option<(usize, Option<i128>)> {
    let [ones, others] = compared(own, theirs);
    let pairs = || ones.iter().flat_map(|&one| others.iter().map(move |&other| (one, other)));
    let alike = || pairs().filter(|(one, other)| agree(one, other) && !one.stands_aside());
    if !(own.has_times() && theirs.has_times()) {
        return alike().any(|(one, other)| has_same_mark(one, other)).then_some((1, None));
    }
    let expected = own.expected_shift(theirs);
    let distance =
        |shift_ns: i128| expected.map_or(0, |expected| (shift_ns - expected).unsigned_abs());
    let mut shifts = Vec::from_iter(
        alike().map(|(one, other)| (!has_same_mark(one, other), shift_between(one, other))),
    );
    shifts.sort_by_key(|&(lacks_mark, shift_ns)| (lacks_mark, distance(shift_ns)));
    let shifts = expected
        .into_iter()
        .chain(shifts.into_iter().map(|(_, shift_ns)| shift_ns).take(MOST_COMPARED));

    let has_same_name = own.host().and(theirs.host()).is_some();
    let is_proved = |shift_ns: i128, evidence: &Evidence| {
        let is_expected = expected == Some(shift_ns);
        let has_same_lines = is_expected && evidence.shared > 0 && evidence.has_same_stamps;
        match evidence {
            _ if is_expected && has_same_name && own.header.wall_clock_offset.is_some() => true,
            Evidence { has_conflict: true, .. } => false,
            _ if are_both_dmesg(own, theirs) => has_same_lines,
            Evidence { has_mark: true, .. } => distance(shift_ns) <= LONGEST_SHIFT_NS,
            _ if theirs.header.format.is_log()
                && expected.is_some()
                && own.host().or(theirs.host()).is_none() =>
            {
                has_same_lines
            }
            Evidence { shared: 2.., .. } => distance(shift_ns) <= LONGEST_DRIFT_NS,
            Evidence { shared, .. } => is_expected && *shared > 0,
        }
    };
    let proved = shifts
        .map(|shift_ns| (shift_ns, weigh(own, theirs, shift_ns)))
        .filter(|(shift_ns, evidence)| is_proved(*shift_ns, evidence));
    let (shift_ns, evidence) = proved
        .max_by_key(|(shift_ns, evidence)| (evidence.shared, Reverse(distance(*shift_ns))))?;
    Some((evidence.shared, Some(shift_ns)))
}
