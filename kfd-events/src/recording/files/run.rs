//! Sorts a folder's segments into the runs of its recorder. Times are in nanoseconds since 1970.
//!
//! Each run is a stream of its own, because a restart can change the GPUs, the coverage and the
//! clock. A run answers for the time from its start to that of the next.

use std::cmp::Reverse;
use std::fs;
use std::io::{Cursor, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::heartbeat::Reach;
use super::name::SegmentName;
use super::text::SegmentText;
use crate::event::segment::{Segment, UnrecordedReason};
use crate::event::units::SECOND_NS;
use crate::recording::error::ReadError;
use crate::recording::header::Header;
use crate::recording::lines::segments::RunBounds;
use crate::recording::reader::Reader;
use crate::recording::wall_clock::WallClock;
use crate::recording::writer::Writer;
use crate::sys::threads::lock;

/// Reading starts this long before a window, so that what ends inside it has its start.
const LEAD_NS: i64 = 60_000_000_000;

#[derive(Debug, Clone)]
pub(super) struct Found {
    path: PathBuf,
    header: Arc<Header>,
    segment: Segment,
    start: i64,
}

impl Found {
    /// `None` unless the header is a segment's.
    pub(super) fn new(path: &Path, header: Header) -> Option<Self> {
        let start = WallClock::new(&header).unix_nanos(header.started?)?;
        Some(Self { path: path.into(), segment: header.segment?, header: header.into(), start })
    }

    fn is_of_the_run_of(&self, other: &Self) -> bool {
        (&self.header.boot_id, self.segment.run) == (&other.header.boot_id, other.segment.run)
    }

    fn reason_for_gap_before(&self, next: &Self) -> UnrecordedReason {
        if next.segment.number.saturating_sub(self.segment.number) > 1 {
            UnrecordedReason::Deleted
        } else if self.header.boot_id == next.header.boot_id {
            UnrecordedReason::Restart
        } else {
            UnrecordedReason::Reboot
        }
    }
}

/// What all runs of a folder share.
#[derive(Debug)]
struct Extent {
    start: i64,
    last_segment: Found,
    end: OnceLock<i64>,
}

#[derive(Debug, Clone)]
pub(super) struct Run {
    /// In order, and never empty.
    segments: Vec<Found>,
    is_first: bool,
    bounds: RunBounds,
    extent: Arc<Extent>,
}

/// The runs, oldest first, each with its name. `damaged` are the segments that have no header to read.
pub(super) fn join(
    folder: &Path,
    mut found: Vec<Found>,
    mut damaged: Vec<(SegmentName, PathBuf)>,
) -> Vec<(PathBuf, Run)> {
    // Copying a folder twice can leave one segment under two labels. The longer copy is the later.
    found.sort_by_cached_key(|one| {
        let len = fs::metadata(&one.path).map_or(0, |file| file.len());
        (one.header.boot_id.clone(), one.segment.run, one.segment.number, Reverse(len))
    });
    found.dedup_by(|a, b| a.is_of_the_run_of(b) && a.segment.number == b.segment.number);
    let mut runs: Vec<&[Found]> = found.chunk_by(Found::is_of_the_run_of).collect();
    runs.sort_by_key(|run| (run[0].segment.number, run[0].start));
    damaged.retain(|(name, _)| found.iter().all(|one| one.segment.number != name.number));
    let first_number = runs.first().map(|run| run[0].segment.number);
    let damaged_start = damaged
        .iter()
        .filter(|(name, _)| Some(name.number) < first_number)
        .filter_map(|(name, _)| name.unix_ns())
        .min();
    let files = damaged.iter().map(|(_, path)| path).chain(found.iter().map(|one| &one.path));
    let written_until = files
        .filter_map(|path| {
            Some(fs::metadata(path).ok()?.mtime().saturating_mul(SECOND_NS.cast_signed()))
        })
        .max();
    let damaged =
        Arc::new(Mutex::new(damaged.into_iter().map(|(name, path)| (name.number, path)).collect()));
    let start = found.iter().map(|one| one.start).chain(damaged_start).min();
    let Some((start, last)) = start.zip(runs.last().and_then(|run| run.last())) else {
        return Vec::new();
    };
    let extent = Arc::new(Extent { start, last_segment: last.clone(), end: OnceLock::new() });
    let describe = |(index, segments): (usize, &&[Found])| {
        let next = segments.last().zip(runs.get(index + 1).map(|run| &run[0]));
        let bounds = RunBounds {
            // A name has the date only to the second, and the next segment can begin within that.
            start: Some((
                damaged_start.filter(|_| index == 0).map_or(segments[0].start, |date| {
                    date.min(segments[0].start.saturating_sub(1))
                }),
                UnrecordedReason::Deleted,
            )),
            next_number: next.map(|(_, next)| next.segment.number),
            written_until,
            damaged: Arc::clone(&damaged),
            next_run: next.map(|(last, next)| (next.start, last.reason_for_gap_before(next))),
            last_number: segments.last().map_or(0, |last| last.segment.number),
            ..RunBounds::default()
        };
        let name = match (found.len() + lock(&damaged).len(), runs.len()) {
            (1, _) => segments[0].path.clone(),
            (_, 1) => folder.into(),
            (_, count) => format!("{} (run {} of {count})", folder.display(), index + 1).into(),
        };
        let (segments, extent) = (segments.to_vec(), Arc::clone(&extent));
        (name, Run { segments, is_first: index == 0, bounds, extent })
    };
    runs.iter().enumerate().map(describe).collect()
}

impl Run {
    pub(super) fn files(&self) -> Vec<&Path> {
        self.segments.iter().map(|segment| segment.path.as_path()).collect()
    }

    pub(super) fn period(&self) -> RangeInclusive<i64> {
        let Extent { start, last_segment, end } = &*self.extent;
        *start..=*end.get_or_init(|| {
            Reach::of(&last_segment.path).map_or(*start, |it| it.last_item).max(*start)
        })
    }

    pub(super) fn between(mut self, since: Option<i64>, until: Option<i64>) -> Option<Self> {
        // The wall clock may have been set, so the first segment need not be the earliest.
        let starts = || self.segments.iter().map(|segment| segment.start);
        let (earliest, latest) = (starts().min()?, starts().max()?);
        let handed_over = self.bounds.next_run.map(|(next, _)| next.max(latest));
        let is_too_early = since.zip(handed_over).is_some_and(|(since, end)| end <= since);
        if is_too_early || (!self.is_first && until.is_some_and(|until| until < earliest)) {
            return None;
        }
        if let Some(since) = since {
            let lead = since.saturating_sub(LEAD_NS);
            let needless = starts().skip(1).take_while(|&next| next <= lead).count();
            self.segments.drain(..needless);
            let start = self.segments[0].start;
            self.bounds.start = Some(match self.is_first && since < start {
                true => (since, UnrecordedReason::OutOfRange),
                false => (start, UnrecordedReason::Deleted),
            });
        }
        (self.bounds.since, self.bounds.until) = (since, until);
        Some(self)
    }

    pub(super) fn open(
        &self,
        on_read: impl Fn(u64) + Clone + Send + 'static,
    ) -> Result<Reader<Box<dyn Read + Send>>, ReadError> {
        let (segments, damaged) = (self.segments.clone(), Arc::clone(&self.bounds.damaged));
        let on_damage = move |path: &Path| {
            let found = segments.iter().find(|one| one.path == path);
            lock(&damaged).extend(found.map(|one| (one.segment.number, one.path.clone())));
        };
        let text = SegmentText::new(self.files().into_iter().map(Into::into).collect(), on_read)
            .skipping_damaged(on_damage);
        // A question with an end of its own is answered only if the segments reach that end.
        let is_recording = self.bounds.next_run.is_none()
            && self.bounds.until.is_none()
            && Reach::while_recording(&self.extent.last_segment.path).is_some();
        let reader = read(
            Box::new(text) as Box<dyn Read + Send>,
            RunBounds { is_recording, ..self.bounds.clone() },
        )?;
        if reader.header().segment.is_some() {
            return Ok(reader);
        }
        // All its segments are damaged, or have been deleted since they were listed, so it is one gap.
        let mut header = Vec::new();
        Writer::new(&mut header, &self.segments[0].header)?;
        let bounds = RunBounds { last_number: u64::MAX, ..self.bounds.clone() };
        read(Box::new(Cursor::new(header)), bounds)
    }
}

fn read<R: Read>(text: R, bounds: RunBounds) -> Result<Reader<R>, ReadError> {
    let mut reader = Reader::unread(text)?;
    reader.lines.joiner.bounds = bounds;
    reader.read_header()
}
