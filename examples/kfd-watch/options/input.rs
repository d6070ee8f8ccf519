//! Opens input files and pipes, plain or gzipped, and shows progress.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use crossbeam_channel::Receiver;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use kfd_events::recording::{Header, ReadError, Reader};
use kfd_events::{Coverage, Gpu, Item};
use nix::time::{ClockId, clock_gettime};

use crate::options::file_id::FileId;
use crate::options::selection::FilterOptions;
use crate::options::window::WindowOptions;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The progress bar appears only if reading takes longer than this.
const BAR_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub struct InputOptions {
    /// Recordings, kernel logs, HSA_SVM_PROFILE logs, amd-smi's events or bare kernel lines, plain or gzipped; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: FilterOptions,
    #[command(flatten)]
    pub window: WindowOptions,
}

/// Whether the name is `-`.
pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens a file or standard input. A regular file comes with its size.
fn open_raw(path: &Path) -> Result<(Box<dyn Read>, Option<u64>)> {
    let (id, opened): (_, (Box<dyn Read>, _)) = if is_standard_stream(path) {
        (FileId::of_stream(io::stdin()), (Box::new(io::stdin()), None))
    } else {
        let file = File::open(path)?;
        let size = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        (FileId::of_stream(&file), (Box::new(file), size))
    };
    if id.is_some() && id == FileId::of_stream(io::stdout()) {
        bail!("standard output is redirected into it; redirect that to another file");
    }
    Ok(opened)
}

/// The same bytes, unpacked if they are gzipped.
pub fn unpacked(mut raw: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let mut start = Vec::new();
    raw.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_gzip = start == GZIP_MAGIC;
    let whole = io::Cursor::new(start).chain(raw);
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}

/// All of an input, unpacked, or `None` if that is more than `limit` bytes.
pub fn read_whole(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let read = || -> Result<_> {
        let (raw, size) = open_raw(path)?;
        if size > Some(limit) {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(size.unwrap_or(0) as usize);
        if raw.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
            return Ok(None);
        }
        if !bytes.starts_with(&GZIP_MAGIC) {
            return Ok(Some(bytes));
        }
        // A small file can unpack to any size, so measure it before giving it memory.
        let unpack = || MultiGzDecoder::new(&bytes[..]).take(limit + 1);
        let size = io::copy(&mut unpack(), &mut io::sink())?;
        if size > limit {
            return Ok(None);
        }
        let mut whole = Vec::with_capacity(size as usize);
        unpack().read_to_end(&mut whole)?;
        Ok(Some(whole))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Turns seconds since 1970 on this host's local clock into true ones.
fn from_local(seconds: i64) -> i64 {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    let local = Timestamp::from_second(seconds).map(|time| TimeZone::UTC.to_datetime(time));
    local.and_then(|local| ZONE.to_timestamp(local)).map_or(seconds, Timestamp::as_second)
}

/// Opens each input when its turn comes.
pub fn open_all(paths: &[PathBuf], wants_progress: bool) -> impl Iterator<Item = Result<Input>> {
    paths.iter().map(move |path| Input::open(path, wants_progress))
}

pub struct Input {
    pub name: String,
    file: Option<PathBuf>,
    reader: Reader<Box<dyn Read>>,
    header: Header,
    bar: ProgressBar,
    /// When to show the bar, if it is wanted and not yet shown.
    show_bar_at: Option<Instant>,
    caveat: Option<&'static str>,
}

impl Input {
    pub fn open(path: &Path, wants_progress: bool) -> Result<Self> {
        let name = path.to_string_lossy().into_owned();
        let open = || -> Result<_> {
            let (raw, size) = open_raw(path)?;
            let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
            let reader = Reader::in_zone(unpacked(bar.wrap_read(raw))?, from_local)?;
            Ok((reader, bar, size.map(|_| path.into())))
        };
        let (reader, bar, file) = open().with_context(|| format!("cannot read {name}"))?;
        let show_bar_at = wants_progress.then(|| Instant::now() + BAR_DELAY);
        let header = reader.header().clone();
        Ok(Self { name, file, reader, header, bar, show_bar_at, caveat: None })
    }

    /// This host's kernel log, with what the host knows beside it.
    pub fn of_kernel_log(gpus: Vec<Gpu>) -> Result<Self> {
        let mut log = kfd_events::host::kernel_log().map_err(|error| {
            anyhow!("cannot read the kernel's log: {error}; use sudo, or try `journalctl -k | kfd-watch report -`")
        })?;
        // An empty record tells that the log reaches up to now. Like this clock, the log's leaves out
        // sleep and is not steered by a time server.
        let awake = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC_RAW)?);
        log.extend(format!("6,0,{},-;\n", awake.as_micros()).bytes());
        let reader = Reader::new(Box::new(io::Cursor::new(log)) as Box<dyn Read>)?;
        let (host, mut header) = (Header::capture(Coverage::default()), reader.header().clone());
        let ahead_of = |other: Duration| {
            let now = host.started.map_or(0, |now| now.as_nanos());
            now.wrapping_sub(other.as_nanos() as u64).cast_signed()
        };
        let slept_ns = ahead_of(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into());
        header.wall_clock_offset =
            host.wall_clock_offset.map(|offset| offset.saturating_add(ahead_of(awake)));
        (header.host, header.kernel, header.coverage.gpus) = (host.host, host.kernel, gpus);
        let caveat = (slept_ns > 1_000_000_000)
            .then_some("the host has slept, so lines from before that are dated too late; the journal has their true times");
        let (name, bar) = ("the kernel's log".into(), ProgressBar::hidden());
        Ok(Self { name, file: None, reader, header, bar, show_bar_at: None, caveat })
    }

    /// The path to open it again by. A pipe or standard input has none.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Hands `sink` the items of one read, and returns whether there may be more.
    #[inline]
    pub fn read(&mut self, stop: &Receiver<()>, sink: impl FnMut(Item)) -> Result<bool> {
        if !stop.is_empty() {
            self.caveat = Some("reading was interrupted");
            return Ok(false);
        }
        if self.show_bar_at.take_if(|time| *time <= Instant::now()).is_some() {
            let template = if self.bar.length().is_some() {
                "reading {wide_bar} {percent}% ({eta})"
            } else {
                "reading {bytes}"
            };
            self.bar.set_style(ProgressStyle::with_template(template)?);
            // This draws only on a terminal.
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        match self.reader.read(sink) {
            Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.caveat = Some("the gzip stream is cut short; it was read up to that point");
                Ok(false)
            }
            result => result.with_context(|| format!("cannot read {}", self.name)),
        }
    }

    /// What a person should know about this input.
    pub fn remarks(&self) -> Vec<String> {
        self.bar.finish_and_clear();
        self.reader.remarks().into_iter().chain(self.caveat.map(Into::into)).collect()
    }

    pub fn warn_of_remarks(&self) {
        for remark in self.remarks() {
            crate::terminal::say::warning(format_args!("{}: {remark}", self.name));
        }
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_limit_applies_to_the_unpacked_size() {
        let text = vec![b' '; 10_000];
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(&text).unwrap();
        for content in [&text, &packed.finish().unwrap()] {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(content).unwrap();
            assert_eq!(read_whole(file.path(), 10_000).unwrap().as_ref(), Some(&text));
            assert_eq!(read_whole(file.path(), 9_999).unwrap(), None);
        }
    }
}
