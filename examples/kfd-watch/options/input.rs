//! Opens input files and pipes, plain or gzipped, and shows progress.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use crossbeam_channel::Receiver;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use kfd_events::Item;
use kfd_events::recording::{Header, ReadError, Reader};

use crate::options::selection::{FilterOptions, WindowOptions};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Work that is over sooner needs no progress bar.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub struct InputOptions {
    /// Recordings, bare kernel lines or HSA_SVM_PROFILE logs, plain or gzipped; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: FilterOptions,
    #[command(flatten)]
    pub window: WindowOptions,
}

/// The bytes of a file or of standard input, unpacked if need be, and a bar that follows them.
pub fn open_bytes(path: &Path) -> Result<(Box<dyn Read>, ProgressBar)> {
    let open = || -> io::Result<_> {
        let (mut raw, size): (Box<dyn Read>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let size = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
            (Box::new(file), size)
        };
        let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden());
        let mut start = Vec::new();
        raw.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP_MAGIC;
        let whole = bar.wrap_read(io::Cursor::new(start).chain(raw));
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
        Ok((bytes, bar))
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

pub struct Input {
    pub name: String,
    reader: Reader<Box<dyn Read>>,
    bar: ProgressBar,
    /// When to show the bar, if it is wanted and not yet shown.
    show_bar_at: Option<Instant>,
    cut_short: Option<&'static str>,
}

impl Input {
    pub fn open(path: &Path, wants_progress: bool) -> Result<Self> {
        let name = path.to_string_lossy().into_owned();
        let (bytes, bar) = open_bytes(path)?;
        let reader = Reader::new(bytes).with_context(|| format!("cannot read {name}"))?;
        let show_bar_at = wants_progress.then(|| Instant::now() + PATIENCE);
        Ok(Self { name, reader, bar, show_bar_at, cut_short: None })
    }

    pub fn header(&self) -> &Header {
        self.reader.header()
    }

    /// Hands `sink` the items of one read, and returns whether there may be more.
    #[inline]
    pub fn read(&mut self, stop: &Receiver<()>, sink: impl FnMut(Item)) -> Result<bool> {
        if !stop.is_empty() {
            self.cut_short = Some("reading was interrupted");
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
                self.cut_short = Some("the gzip stream is cut short; what it holds was read");
                Ok(false)
            }
            result => result.with_context(|| format!("cannot read {}", self.name)),
        }
    }

    /// What a person should know about this input.
    pub fn remarks(&self) -> Vec<String> {
        self.bar.finish_and_clear();
        self.reader.remarks().into_iter().chain(self.cut_short.map(Into::into)).collect()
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
