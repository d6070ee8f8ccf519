//! Joins the consecutive segments of one run of a flight recorder, and tells of what is missing.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::segment::{Segment, Unrecorded, UnrecordedReason};
use crate::event::units::{BootTime, Pid};
use crate::recording::header::Header;
use crate::sys::threads::lock;

const MAX_EMITTED: usize = 1 << 17;
const MAX_REMARKS: usize = 16;

/// The files of a folder's damaged segments, by number. The reader adds those that it comes upon.
pub(crate) type DamagedSegments = Arc<Mutex<BTreeMap<u64, PathBuf>>>;

/// What the folder says of a run beyond its own segments. Times are in nanoseconds since 1970.
#[derive(Debug, Clone, Default)]
pub(crate) struct RunBounds {
    /// The run should begin by this time.
    pub(crate) start: Option<(i64, UnrecordedReason)>,
    /// When the next run began, and why this one did not last until then.
    pub(crate) next_run: Option<(i64, UnrecordedReason)>,
    /// The number of its last segment, which may be deleted before it is read.
    pub(crate) last_number: u64,
    /// The number of the next run's first segment.
    pub(crate) next_number: Option<u64>,
    /// When the folder was last written to.
    pub(crate) written_until: Option<i64>,
    pub(crate) damaged: DamagedSegments,
    /// Whether the question reaches up to now, and the recorder is still at work.
    pub(crate) is_recording: bool,
    /// The time that the reader is asked about.
    pub(crate) since: Option<i64>,
    pub(crate) until: Option<i64>,
}

/// A moment on the stream's own clock, and in nanoseconds since 1970.
type Moment = (BootTime, i64);

#[derive(Debug, Default)]
pub(crate) struct SegmentJoiner {
    pub(crate) bounds: RunBounds,
    current: Option<Segment>,
    /// Whether everything before the current segment has been read, so that it repeats nothing new.
    follows_closely: bool,
    /// The current segment's end. It is the stream's only if no other segment follows.
    end: Option<BootTime>,
    /// The recorder writes the wall clock after it has caught up, so no earlier event comes later.
    whole_until: Option<BootTime>,
    offset: i64,
    /// The notes about processes that have been given out since the last gap.
    emitted: HashSet<(Pid, &'static str)>,
    gaps: Vec<Unrecorded>,
    unlisted_gaps: u64,
}

impl SegmentJoiner {
    pub(super) fn is_in_use(&self) -> bool {
        self.current.is_some()
    }

    /// A segment that comes twice or out of order would be counted twice.
    pub(super) fn can_go_on_to(&self, header: &Header) -> bool {
        let number = |segment: Option<Segment>| segment.map(|segment| segment.number);
        header.started.is_some() && number(self.current) < number(header.segment)
    }

    /// Takes the header of a segment, and gives out the gap before it.
    pub(super) fn begin(&mut self, header: &Header, sink: &mut dyn FnMut(Item)) {
        let (Some(segment), Some(start)) = (header.segment, header.started) else { return };
        let (previous, end) = (self.current.replace(segment), self.end.take());
        let offset = header.wall_clock_offset.unwrap_or(self.offset);
        let begun = (start, offset.saturating_add_unsigned(start.as_nanos()));
        let Some((previous, since)) = previous.zip(self.whole_until) else {
            (self.whole_until, self.offset) = (Some(start), offset);
            if let Some((since, reason)) = self.bounds.start.filter(|due| due.0 < begun.1) {
                let reason = self.damage_among(0..segment.number).unwrap_or(reason);
                self.emit_gap(start, [self.at_wall(since), begun], reason, sink);
            }
            return;
        };
        let is_next = previous.number.checked_add(1) == Some(segment.number);
        self.follows_closely = is_next && end.is_some();
        if self.follows_closely {
            return;
        }
        let failed = match segment.failed_since {
            Some(failed) if end.is_some_and(|end| end < failed) => failed.min(start),
            None if !is_next => start,
            _ => since,
        };
        let turn = if failed == start { begun } else { self.at(failed) };
        if failed == start || since < failed {
            let reason = self.damage_among(previous.number..segment.number);
            self.emit_gap(
                since,
                [self.at(since), turn],
                reason.unwrap_or(UnrecordedReason::Deleted),
                sink,
            );
        }
        if failed != start {
            self.emit_gap(failed, [turn, begun], UnrecordedReason::WriteFailed, sink);
        }
        self.whole_until = Some(start);
        self.emitted.clear();
    }

    /// Gives out a note, unless it `is_carried` and repeats what an earlier segment has given.
    pub(super) fn on_note(&mut self, note: Note, is_carried: bool, sink: &mut dyn FnMut(Item)) {
        let (time, wall_before) = self.at(note.time);
        let is_known = match note.fact {
            Fact::End => return self.end = Some(time),
            Fact::WallClockOffset(offset) => {
                (self.whole_until, self.offset) = (self.whole_until.max(Some(time)), offset);
                self.follows_closely
            }
            // A process is introduced before its first line in a segment, so the one before may not
            // have known of it.
            _ if let Some(pid) = introduced(&note.fact) => {
                if self.emitted.len() >= MAX_EMITTED {
                    self.emitted.clear();
                }
                !self.emitted.insert((pid, note.fact.name()))
            }
            _ => self.follows_closely,
        };
        if !(is_carried && is_known) {
            sink(Item::Note(note));
        }
        // A host can boot with its clock far behind. The time that it then skips includes its downtime.
        let skipped = wall_before.saturating_add(1)..self.at(time).1;
        if let Some(since) = self.bounds.since.filter(|since| skipped.contains(since)) {
            let edges = [(time, since), self.at(time.plus(1))];
            self.emit_gap(time, edges, UnrecordedReason::OutOfRange, sink);
        }
    }

    /// Gives out the gap after the last segment, and then its end.
    pub(super) fn finish(&mut self, sink: &mut dyn FnMut(Item)) {
        let Some(whole_until) = self.whole_until else { return };
        let RunBounds { next_run, until, last_number, next_number, written_until, .. } =
            self.bounds;
        let number = self.current.map_or(0, |last| last.number);
        let is_deleted = number < last_number
            || next_run.is_some_and(|(_, reason)| reason == UnrecordedReason::Deleted);
        let cut = self
            .damage_among(number..next_number.unwrap_or(u64::MAX))
            .or(is_deleted.then_some(UnrecordedReason::Deleted));
        let last = self.end.filter(|_| cut.is_none()).unwrap_or(whole_until);
        let is_past_the_question = until.is_some_and(|until| until <= self.at(last).1);
        let beyond =
            until.or(written_until.filter(|_| cut.is_some())).filter(|_| !is_past_the_question);
        if let Some((until, reason)) =
            next_run.or(beyond.map(|until| (until, UnrecordedReason::OutOfRange)))
        {
            self.emit_gap(last, [self.at(last), self.at_wall(until)], cut.unwrap_or(reason), sink);
        }
        if let Some(time) = self.end.or(self.bounds.is_recording.then_some(whole_until)) {
            sink(Item::Note(Note { time, fact: Fact::End }));
        }
    }

    fn damage_among(&self, numbers: Range<u64>) -> Option<UnrecordedReason> {
        lock(&self.bounds.damaged)
            .keys()
            .any(|number| numbers.contains(number))
            .then_some(UnrecordedReason::Damaged)
    }

    fn emit_gap(
        &mut self,
        time: BootTime,
        [(since, since_unix_ns), (until, until_unix_ns)]: [Moment; 2],
        reason: UnrecordedReason,
        sink: &mut dyn FnMut(Item),
    ) {
        // The wall clock may have been set back in the meantime.
        let (until, until_unix_ns) = (until.max(since), until_unix_ns.max(since_unix_ns));
        let gap = Unrecorded { since_unix_ns, until_unix_ns, reason, since, until };
        if self.bounds.since.is_none_or(|since| since < until_unix_ns)
            && self.bounds.until.is_none_or(|until| since_unix_ns <= until)
        {
            match self.gaps.len() < MAX_REMARKS {
                true => self.gaps.push(gap),
                false => self.unlisted_gaps += 1,
            }
        }
        sink(Item::Note(Note { time, fact: Fact::Unrecorded(gap.into()) }));
    }

    fn at(&self, time: BootTime) -> Moment {
        (time, self.offset.saturating_add_unsigned(time.as_nanos()))
    }

    fn at_wall(&self, unix_ns: i64) -> Moment {
        (BootTime::from_nanos(unix_ns.saturating_sub(self.offset).max(0).cast_unsigned()), unix_ns)
    }

    /// Whether the segments go on past the time that was asked about, or are still being written.
    pub(super) fn needs_no_end(&self) -> bool {
        let times = self.bounds.until.zip(self.whole_until);
        self.bounds.is_recording
            || times.is_some_and(|(until, whole_until)| until < self.at(whole_until).1)
    }

    pub(super) fn remarks(&self) -> impl Iterator<Item = String> {
        let more = self.unlisted_gaps;
        let more = (more > 0).then(|| format!("more stretches with no record: {more}"));
        let has_damage = self.gaps.iter().any(|gap| gap.reason == UnrecordedReason::Damaged);
        let damaged = lock(&self.bounds.damaged);
        let files = damaged.values().filter(|_| has_damage).take(MAX_REMARKS);
        let files = Vec::from_iter(
            files.map(|file| format!("left out {}, which is damaged or empty", file.display())),
        );
        self.gaps.iter().map(ToString::to_string).chain(more).chain(files)
    }
}

fn introduced(fact: &Fact) -> Option<Pid> {
    match fact {
        Fact::ProcessIdentity(_)
        | Fact::ProcessName(..)
        | Fact::ProcessLastSeen(_)
        | Fact::EarlierStallPossible(_)
        | Fact::NoEarlierStall(_)
        | Fact::ProcessExit(_) => fact.pid(),
        Fact::AmbiguousPid(ambiguous) => Some(ambiguous.namespace_pid),
        _ => None,
    }
}
