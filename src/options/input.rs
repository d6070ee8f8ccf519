//! Opens input files, folders and pipes, plain or gzipped, and shows progress.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::Receiver;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use kfd_events::internal::{Unpacked, kernel_log, kernel_log_lag_ns};
use kfd_events::recording::{Header, Reader, Stream};
use kfd_events::{BootTime, Coverage, Gpu, Item};
use nix::time::{ClockId, clock_gettime};

use super::file_id::FileId;
use super::pipe_copy::{Piped, copy_if_log};
use super::values::Edge;
use crate::advice::sudo::SUDO_KFD_WATCH;

/// The progress bar appears only if reading takes longer than this.
const BAR_DELAY: Duration = Duration::from_millis(500);

/// Whether the name is `-`.
pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

fn refuse_if_output(input: Option<FileId>) -> Result<()> {
    if input.is_some() && input == FileId::from_stream(io::stdout()) {
        bail!("standard output is redirected into it; redirect that to another file");
    }
    Ok(())
}

/// Checks that an input is not also the output, and returns its size if it is a regular file.
fn check(path: &Path) -> Result<Option<u64>> {
    if is_standard_stream(path) {
        return refuse_if_output(FileId::from_stream(io::stdin())).map(|()| None);
    }
    refuse_if_output(FileId::from_path(path))?;
    Ok(path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len()))
}

/// All of an input, unpacked, or `None` if that is more than `limit` bytes.
pub fn read_whole(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    read_unpacked(path, limit).with_context(|| format!("cannot read {}", path.display()))
}

fn read_unpacked(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let size = check(path)?;
    let raw = open_raw(path)?;
    if size > Some(limit) {
        return Ok(None);
    }
    let mut bytes = Vec::with_capacity(size.unwrap_or(0) as usize);
    if raw.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Ok(None);
    }
    if !Unpacked::new(&bytes[..])?.is_gzip() {
        return Ok(Some(bytes));
    }
    // A small file can unpack to any size, so measure it before giving it memory.
    let unpack = || Unpacked::new(&bytes[..]).map(|whole| whole.take(limit + 1));
    let size = io::copy(&mut unpack()?, &mut io::sink())?;
    if size > limit {
        return Ok(None);
    }
    let mut whole = Vec::with_capacity(size as usize);
    unpack()?.read_to_end(&mut whole)?;
    Ok(Some(whole))
}

/// Opens each input when its turn comes. A folder stands for the recordings in it, and the segments
/// of one run of a flight recorder are one input. `reads_twice` says that a log will be opened again.
pub fn open_all(
    paths: &[PathBuf],
    wants_progress: bool,
    reads_twice: bool,
) -> impl Iterator<Item = Result<Input>> {
    Stream::find(paths).into_iter().map(move |stream| match reads_twice && is_pipe(&stream) {
        true => Input::open_pipe_for_two_reads(stream, wants_progress),
        false => Input::open(stream, wants_progress),
    })
}

fn is_pipe(stream: &Stream) -> bool {
    is_standard_stream(stream.name())
        || stream.name().metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

fn open_raw(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if is_standard_stream(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

pub struct Input {
    pub name: String,
    /// The window, if it has been settled for all the inputs of a folder.
    pub(super) edges: Option<[Option<Edge>; 2]>,
    stream: Option<Stream>,
    reader: Reader<Box<dyn Read + Send>>,
    header: Header,
    bar: ProgressBar,
    /// When to show the bar, if it is wanted and not yet shown.
    pub(super) show_bar_at: Option<Instant>,
    caveat: Option<&'static str>,
    /// The copy of a piped log, which `stream` opens.
    _copy: Option<File>,
}

impl Input {
    pub fn open(stream: Stream, wants_progress: bool) -> Result<Self> {
        let name = stream.name().to_string_lossy().into_owned();
        let (reader, bar) =
            open_with_bar(&stream).with_context(|| format!("cannot read {name}"))?;
        let show_bar_at = wants_progress.then(|| Instant::now() + BAR_DELAY);
        let stream = (!is_pipe(&stream)).then_some(stream);
        let mut input = Self::from_reader(name, reader);
        (input.stream, input.bar, input.show_bar_at) = (stream, bar, show_bar_at);
        Ok(input)
    }

    fn from_reader(name: String, reader: Reader<Box<dyn Read + Send>>) -> Self {
        let (header, bar) = (reader.header().clone(), ProgressBar::hidden());
        Self {
            name,
            edges: None,
            stream: None,
            reader,
            header,
            bar,
            show_bar_at: None,
            caveat: None,
            _copy: None,
        }
    }

    fn open_pipe_for_two_reads(stream: Stream, wants_progress: bool) -> Result<Self> {
        let name = stream.name().to_string_lossy().into_owned();
        let open =
            || match copy_if_log(check(stream.name()).and_then(|_| Ok(open_raw(stream.name())?))?)?
            {
                Piped::Other(whole) => Ok(Self::from_reader(name.clone(), Reader::new(whole)?)),
                Piped::Log(copy, path) => {
                    let mut input = open_all(&[path], wants_progress, false)
                        .next()
                        .context("its copy is gone")??;
                    (input.name, input._copy) = (name.clone(), Some(copy));
                    anyhow::Ok(input)
                }
            };
        open().with_context(|| format!("cannot read {name}"))
    }

    /// This host's kernel log, with what the host knows beside it.
    pub fn from_kernel_log(gpus: Vec<Gpu>) -> Result<Self> {
        let log = kernel_log().map_err(|error| {
            anyhow!("cannot read the kernel's log: {error}; use `{SUDO_KFD_WATCH} report --kernel-log`, or try `journalctl -k | kfd-watch report -`")
        })?;
        let reader = Reader::new(Box::new(io::Cursor::new(log)) as Box<dyn Read + Send>)?;
        let (host, mut header) = (Header::capture(Coverage::default()), reader.header().clone());
        let awake = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
        let slept = Duration::from_nanos(BootTime::now().as_nanos()).saturating_sub(awake);
        header.wall_clock_offset =
            host.wall_clock_offset.map(|offset| offset.saturating_add(kernel_log_lag_ns()));
        (header.host, header.kernel, header.coverage.gpus) = (host.host, host.kernel, gpus);
        header.boot_id = host.boot_id;
        let caveat = (slept > Duration::from_secs(1))
            .then_some("the host has slept, so lines from before that are dated too late; the journal has their true times");
        let mut input = Self::from_reader("the kernel's log".into(), reader);
        (input.header, input.caveat) = (header, caveat);
        Ok(input)
    }

    /// What to open it again by. A pipe or standard input has none.
    pub fn stream(&self) -> Option<&Stream> {
        self.stream.as_ref()
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Hands `sink` the items of one read, and returns whether there may be more.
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
        self.reader.read(sink).with_context(|| format!("cannot read {}", self.name))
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

fn open_with_bar(stream: &Stream) -> Result<(Reader<Box<dyn Read + Send>>, ProgressBar)> {
    let sizes = stream.files().into_iter().map(check).collect::<Result<Vec<_>>>()?;
    let size = sizes.into_iter().flatten().reduce(u64::saturating_add);
    let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
    let progress = bar.clone();
    let reader = match is_standard_stream(stream.name()) {
        true => Reader::new(Box::new(bar.wrap_read(io::stdin())) as Box<dyn Read + Send>),
        false => stream.open(move |len| progress.inc(len)),
    };
    Ok((reader?, bar))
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
