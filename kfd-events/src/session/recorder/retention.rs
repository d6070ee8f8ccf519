//! Decides which segments an incident protects, and which segment goes when room is needed.

use std::ops::Range;

use crate::event::units::{BootTime, SECOND_NS};
use crate::recording::files::name::{Label, SegmentName};

/// An incident protects this much time on each side.
pub(super) const REACH_NS: u64 = 300 * SECOND_NS;
/// But it protects only this share of the folder on each side, or a flood would claim it all.
const REACH_SHARE: u64 = 16;
/// This share stays for ordinary segments, or the next incident would have no minutes before it.
const ORDINARY_SHARE: u64 = 4;
/// On a full disk, this many ordinary segments are not given up for new ones.
const KEPT_ON_A_FULL_DISK: usize = 4;
const BLOCK: u64 = 4096;
const DIRECTORY_ENTRY: u64 = 128;
/// A recorder that keeps restarting must not leave more files than this.
const MAX_SEGMENTS: u64 = 4096;

#[derive(Debug, Clone, Copy)]
pub(super) struct Mark {
    pub(super) label: Label,
    pub(super) time: BootTime,
}

#[derive(Debug)]
pub(super) struct Stored {
    pub(super) name: SegmentName,
    /// It is the name's, unless the file could not be renamed.
    pub(super) label: Label,
    pub(super) len: u64,
    /// `None` for a segment of an earlier run.
    pub(super) began: Option<BootTime>,
}

impl Stored {
    pub(super) fn new(name: SegmentName, len: u64, began: Option<BootTime>) -> Self {
        Self { label: name.label, name, len, began }
    }
}

/// The segments in a folder, oldest first. The last is being written, and never goes.
#[derive(Debug)]
pub(super) struct Inventory {
    pub(super) segments: Vec<Stored>,
    size: u64,
}

impl Inventory {
    pub(super) fn new(size: u64) -> Self {
        Self { segments: Vec::new(), size }
    }

    /// The room that a segment takes on the disk.
    fn cost(&self, segment: &Stored) -> u64 {
        (segment.len.next_multiple_of(BLOCK) + DIRECTORY_ENTRY).max(self.size / MAX_SEGMENTS)
    }

    fn cost_of(&self, is_counted: impl Fn(Label) -> bool) -> u64 {
        let counted = self.segments.iter().filter(|segment| is_counted(segment.label));
        counted.map(|segment| self.cost(segment)).sum()
    }

    pub(super) fn is_too_large(&self) -> bool {
        BLOCK + self.cost_of(|_| true) > self.size
    }

    fn finished(&self, label: Label) -> impl Iterator<Item = usize> {
        (0..self.segments.len().saturating_sub(1))
            .filter(move |&place| self.segments[place].label == label)
    }

    /// The place of the segment to delete. Among incidents, the kind that takes the most room
    /// gives way, so that a series of one kind cannot push out another.
    pub(super) fn least_needed(&self) -> Option<usize> {
        let ordinary = self.finished(Label::Ordinary).next();
        let labels = Label::ALL.into_iter().filter(|&label| label != Label::Ordinary).rev();
        let oldest = labels.filter_map(|label| Some((label, self.finished(label).next()?)));
        let incident = oldest.max_by_key(|&(label, _)| self.cost_of(|other| other == label));
        let incident = incident.map(|(_, place)| place);
        match self.cost_of(|label| label != Label::Ordinary) {
            cost if cost > self.size - self.size / ORDINARY_SHARE => incident.or(ordinary),
            _ => ordinary.or(incident),
        }
    }

    /// The same when the disk is full. Another program may take whatever is freed, so no incident
    /// is given up.
    pub(super) fn spare(&self) -> Option<usize> {
        let has_enough = self.finished(Label::Ordinary).count() > KEPT_ON_A_FULL_DISK;
        self.finished(Label::Ordinary).next().filter(|_| has_enough)
    }

    /// The places of the segments that an incident at `time` protects.
    pub(super) fn around(&self, time: BootTime) -> Range<usize> {
        let segments = &self.segments;
        let holds_it = |segment: &Stored| segment.began.is_some_and(|began| began <= time);
        let Some(place) = segments.iter().rposition(holds_it) else { return 0..0 };
        let within_share = |side: &mut dyn Iterator<Item = &Stored>| {
            let mut left = self.size / REACH_SHARE;
            side.take_while(|segment| {
                let has_room = left > 0;
                left = left.saturating_sub(self.cost(segment));
                has_room
            })
            .count()
        };
        let is_near = |began: Option<BootTime>| {
            began.is_some_and(|began| began.as_nanos().abs_diff(time.as_nanos()) <= REACH_NS)
        };
        // A segment ends when the next one begins.
        let pairs = segments[..=place].windows(2).rev();
        let mut before = pairs.take_while(|pair| is_near(pair[1].began)).map(|pair| &pair[0]);
        let mut after = segments[place + 1..].iter().take_while(|segment| is_near(segment.began));
        place - within_share(&mut before)..place + 1 + within_share(&mut after)
    }
}
