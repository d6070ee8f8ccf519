//! Tells whether a recorder is at work on a folder, and up to when its newest segment is whole.

use std::fs::{File, TryLockError};
use std::path::Path;

use super::text::SegmentText;
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::units::SECOND_NS;
use crate::recording::reader::Reader;
use crate::recording::wall_clock::WallClock;

/// A recorder writes the time every few seconds, and one of commit 622d36d every ten. One that is silent for longer is stuck.
const LONGEST_SILENCE_NS: i64 = 15 * SECOND_NS.cast_signed();

/// How far a segment reaches, in nanoseconds since 1970.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reach {
    pub(super) last_item: i64,
    /// The recorder writes the wall clock after it has caught up, so no earlier event comes later.
    pub(super) whole_until: i64,
}

impl Reach {
    /// The real read meets any error again, and reports it.
    pub(super) fn of(segment: &Path) -> Option<Self> {
        let mut reader = Reader::new(SegmentText::new(vec![segment.into()], |_| {})).ok()?;
        let (mut clock, mut last) = (WallClock::new(reader.header()), reader.header().started?);
        let mut whole_until = last;
        let mut take = |item: Item| {
            last = last.max(item.time().unwrap_or(last));
            if let Item::Note(Note { time, fact: Fact::WallClockOffset(offset) }) = item {
                clock.add_offset(time, offset);
                whole_until = whole_until.max(time);
            }
        };
        while reader.read(&mut take).unwrap_or(false) {}
        Some(Self {
            last_item: clock.unix_nanos(last)?,
            whole_until: clock.unix_nanos(whole_until)?,
        })
    }

    /// `None` unless a recorder holds the folder of this segment, and has lately written to it.
    pub(super) fn while_recording(segment: &Path) -> Option<Self> {
        let folder = File::open(std::path::absolute(segment).ok()?.parent()?).ok()?;
        let is_held = matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock));
        drop(folder);
        is_held
            .then(|| Self::of(segment))?
            .filter(|reach| unix_now() - reach.whole_until <= LONGEST_SILENCE_NS)
    }
}

pub(super) fn unix_now() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64
}
