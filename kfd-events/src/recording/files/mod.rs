//! Finds the streams in files and folders, and opens them.

mod heartbeat;
pub(crate) mod name;
mod run;
pub(crate) mod text;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::error::ReadError;
use super::header::{Format, Header};
use super::reader::Reader;
use crate::event::words::Count;
use heartbeat::{Reach, unix_now};
use name::{Label, SegmentName};
use run::{Found, Run};

/// This much of a file holds its header, if it is a recording.
const LONGEST_HEADER: u64 = 32 << 20;
const MAX_LISTINGS: usize = 5;
const POLL: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// One stream on disk: a file, or the segments of one run of a
/// [flight recorder](crate::SessionBuilder::keep).
///
/// ```no_run
/// use kfd_events::recording::Stream;
///
/// for stream in Stream::find(&["/var/lib/kfd-watch"]) {
///     for item in stream.open(|_| {})? {
///         println!("{}", item?);
///     }
/// }
/// # Ok::<(), kfd_events::recording::ReadError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Stream {
    name: PathBuf,
    run: Option<Run>,
    remark: Option<String>,
}

/// The header of a file, or `None` if that is no recording.
type Opened = Result<Option<Header>, ReadError>;

/// A path's streams, before the segments among them have been joined.
enum Entry {
    File(PathBuf),
    /// The segments that were found in one folder, and those of them that have no header to read.
    Segments(PathBuf, Vec<Found>, Vec<(SegmentName, PathBuf)>),
}

impl Stream {
    /// The streams that `paths` stand for, in order. A folder stands for the recordings in it, and
    /// segments from one folder are joined. A path that cannot be read fails when it is opened.
    pub fn find(paths: &[impl AsRef<Path>]) -> Vec<Self> {
        let (mut entries, mut remarks) = (Vec::new(), Vec::new());
        for path in paths.iter().map(AsRef::as_ref) {
            if !path.is_dir() {
                add(&mut entries, path.into(), header_of(path));
                continue;
            }
            let (recordings, others) = recordings_in(path);
            if recordings.is_empty() {
                entries.push(Entry::File(path.into()));
            } else if others > 0 {
                let (others, path) = (Count(others, "file"), path.display());
                remarks.push(format!("left out {others} in {path}: only recordings are read"));
            }
            recordings.into_iter().for_each(|(file, header)| add(&mut entries, file, header));
        }
        let streams = entries.into_iter().flat_map(|entry| match entry {
            Entry::File(name) => vec![(name, None)],
            // With no whole segment, no gap has a place. Opening them says what is wrong.
            Entry::Segments(_, found, damaged) if found.is_empty() => {
                damaged.into_iter().map(|(_, file)| (file, None)).collect()
            }
            Entry::Segments(folder, found, damaged) => run::join(&folder, found, damaged)
                .into_iter()
                .map(|(name, run)| (name, Some(run)))
                .collect(),
        });
        let mut remark = (!remarks.is_empty()).then(|| remarks.join("; "));
        streams.map(|(name, run)| Self { name, run, remark: remark.take() }).collect()
    }

    /// Waits until each recorder that is at work on one of these folders has written all that has happened so
    /// far. That takes a few seconds. Without it, the stream of a running recorder ends that much earlier.
    pub fn wait_for_recorders(paths: &[impl AsRef<Path>]) {
        let (asked, deadline) = (unix_now(), Instant::now() + LONGEST_WAIT);
        for folder in paths.iter().map(AsRef::as_ref).filter(|path| path.is_dir()) {
            let reach = || Reach::while_recording(&segments_in(folder).pop()?.1);
            while reach().is_some_and(|reach| reach.whole_until < asked)
                && Instant::now() < deadline
            {
                std::thread::sleep(POLL);
            }
        }
    }

    /// What to call it: the file, or the folder and which of its runs this is.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The files that it reads.
    pub fn files(&self) -> Vec<&Path> {
        self.run.as_ref().map_or_else(|| vec![self.name()], Run::files)
    }

    /// For segments, the first and last moment of all runs in their folder, in nanoseconds since
    /// 1970. The first call reads the last segment.
    pub fn period(&self) -> Option<RangeInclusive<i64>> {
        self.run.as_ref().map(Run::period)
    }

    /// The stream for a question about the time between two moments, or `None` if other runs in its
    /// folder answer that. It skips segments from long before, and tells of time that the folder
    /// does not reach. It still holds items from outside, and a plain file stays as it is.
    pub fn between(self, since_unix_ns: Option<i64>, until_unix_ns: Option<i64>) -> Option<Self> {
        let Some(run) = self.run else { return Some(self) };
        Some(Self { run: Some(run.between(since_unix_ns, until_unix_ns)?), ..self })
    }

    /// Opens it. `on_read` is told how many bytes each read took from the disk.
    pub fn open(
        &self,
        on_read: impl Fn(u64) + Clone + Send + 'static,
    ) -> Result<Reader<Box<dyn Read + Send>>, ReadError> {
        let mut reader = match &self.run {
            Some(run) => run.open(on_read)?,
            None if self.name.is_dir() => {
                fs::read_dir(&self.name)?;
                return Err(ReadError::NoRecordings);
            }
            None => {
                let file = text::Metered(File::open(&self.name)?, on_read);
                Reader::new(Box::new(file) as Box<dyn Read + Send>)?
            }
        };
        reader.remarks.extend(self.remark.clone());
        Ok(reader)
    }
}

/// The oldest first.
fn segments_in(folder: &Path) -> Vec<(SegmentName, PathBuf)> {
    let paths = steady_listing(folder).into_iter().map(|name| folder.join(name));
    paths.filter_map(|path| Some((SegmentName::from_path(&path)?, path))).collect()
}

/// The segments of a recorder's folder that can hold a reset or a hardware error, as many of the newest as fit
/// into this many bytes.
pub fn segments_with_resets(folder: &Path, mut room: u64) -> Vec<PathBuf> {
    let mut segments = segments_in(folder);
    segments.retain(|(name, _)| name.label > Label::Ordinary);
    // Only the first incident of a series has its own label, so those come first.
    segments.sort_by_key(|(name, _)| std::cmp::Reverse((name.label == Label::Reset, name.number)));
    let fits = |path: &PathBuf| {
        let has_room = room > 0;
        room = room.saturating_sub(path.metadata().map_or(0, |file| file.len()));
        has_room
    };
    segments.into_iter().map(|(_, path)| path).take_while(fits).collect()
}

fn add(entries: &mut Vec<Entry>, path: PathBuf, header: Opened) {
    // A file that may not be opened is not damaged, and its error has a remedy.
    let name =
        SegmentName::from_path(&path).filter(|_| path.is_file() && File::open(&path).is_ok());
    let is_newer = matches!(header, Err(ReadError::NewerVersion { .. }));
    let found = header.ok().flatten().and_then(|header| Found::new(&path, header));
    let damaged = name.filter(|_| found.is_none() && !is_newer).map(|name| (name, path.clone()));
    if found.is_none() && damaged.is_none() {
        return entries.push(Entry::File(path));
    }
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
    for entry in &mut *entries {
        if let Entry::Segments(known, all_found, all_damaged) = entry
            && known == folder
        {
            all_found.extend(found);
            return all_damaged.extend(damaged);
        }
    }
    entries.push(Entry::Segments(folder.into(), Vec::from_iter(found), Vec::from_iter(damaged)));
}

/// The header of a regular file, if that is a recording.
pub(crate) fn header_of(path: &Path) -> Opened {
    // Looking into a pipe would take its first lines away.
    if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return Ok(None);
    }
    match Reader::new(text::SegmentText::new(vec![path.into()], |_| {}).take(LONGEST_HEADER)) {
        Ok(reader) => Ok(Some(reader.header().clone()).filter(|it| it.format == Format::Recording)),
        Err(ReadError::NotEvents { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// The files of a folder that are, or may be, recordings, and how many others it has.
fn recordings_in(folder: &Path) -> (Vec<(PathBuf, Opened)>, u64) {
    let (mut recordings, mut others) = (Vec::new(), 0);
    for path in steady_listing(folder).into_iter().map(|name| folder.join(name)) {
        match header_of(&path) {
            // The recorder has just deleted it.
            Ok(None) if !path.exists() => {}
            Ok(None) if SegmentName::from_path(&path).is_none() => {
                others += u64::from(!path.is_dir())
            }
            header => recordings.push((path, header)),
        }
    }
    (recordings, others)
}

/// A listing can miss a segment that is renamed meanwhile, so it is taken until two agree.
fn steady_listing(folder: &Path) -> Vec<OsString> {
    let list = || -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    };
    let mut last = Vec::new();
    for _ in 0..MAX_LISTINGS {
        let mut names = list().unwrap_or_default();
        names.sort();
        if std::mem::replace(&mut last, names) == last {
            break;
        }
    }
    last
}
