//! Reads any of the input formats, in constant memory.

use std::collections::VecDeque;
use std::io::{self, Read};

use super::lines::{Feed, Lines};
use crate::decode::split::Splitter;
use crate::event::header::{Format, Header};
use crate::event::item::Item;

const BUFFER: usize = 64 * 1024;
/// Room for the longest value that a writer keeps, with every byte escaped.
const LONGEST_LINE: usize = 1 << 20;

/// A file could not be read. The items before the fault were delivered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The input failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It has text, but no line that can be read.
    #[error("no line holds an event: {advice}")]
    #[non_exhaustive]
    NotEvents {
        /// What it seems to be, and what to do.
        advice: String,
    },
    /// It is a recording in a later format.
    #[error(
        "the recording has format version {version}, and this release reads version {}: use a \
         newer release",
        super::VERSION
    )]
    #[non_exhaustive]
    NewerVersion {
        /// The version that it names.
        version: String,
    },
    /// A recording's header cannot be read, so nothing in it can be trusted.
    #[error("the recording's header is damaged at line {line}: copy the file again, or mend it")]
    #[non_exhaustive]
    DamagedHeader {
        /// Counted from 1.
        line: u64,
    },
    /// A recording starts in the middle of the input.
    #[error("another recording starts at line {line}: pass each one as a file of its own")]
    #[non_exhaustive]
    Joined {
        /// Counted from 1.
        line: u64,
    },
    /// A folder was given, and no file in it is a recording.
    #[error("the folder holds no recording: name logs and other inputs one by one")]
    NoRecordings,
}

/// Reads an input of any [`Format`], which it tells by the content.
///
/// CRLF, a byte-order mark, blank lines, spaces around a line and pasted prompts make no
/// difference. It does its own buffering, and no decompression.
///
/// ```
/// use kfd_events::recording::{Format, Reader};
///
/// let pasted = "$ cat events\r\n9 2057866106 -4242 1a2b 1 \r\n\r\n3 1 RAS error\r\n";
/// let reader = Reader::new(pasted.as_bytes())?;
/// assert_eq!(reader.header().format, Format::KernelLines);
/// let names = reader.map(|item| Ok(item?.name())).collect::<Result<Vec<_>, Box<dyn std::error::Error>>>()?;
/// assert_eq!(names, ["queue_eviction", "gpu_pre_reset"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Reader<R> {
    input: R,
    buffer: Box<[u8]>,
    splitter: Splitter,
    pub(super) lines: Lines,
    ready: VecDeque<Item>,
    at_end: bool,
    /// Whether an input that ends too early is worth only a remark.
    pub(super) may_be_cut_short: bool,
    pub(super) remarks: Vec<String>,
}

impl<R: Read> Reader<R> {
    /// Reads far enough to know the format and the header. A log's dates are taken to be in UTC
    /// unless they say otherwise.
    pub fn new(input: R) -> Result<Self, ReadError> {
        Self::in_zone(input, |seconds| seconds)
    }

    /// The same, for a log whose dates are local. `from_local` gets such a date as seconds since
    /// 1970 as if it were in UTC, and returns the true number.
    pub fn in_zone(input: R, from_local: fn(i64) -> i64) -> Result<Self, ReadError> {
        Self::unread(input, from_local).read_header()
    }

    pub(super) fn unread(input: R, from_local: fn(i64) -> i64) -> Self {
        let mut reader = Self {
            input,
            buffer: vec![0; BUFFER].into(),
            splitter: Splitter::new(LONGEST_LINE),
            lines: Lines::default(),
            ready: VecDeque::new(),
            at_end: false,
            may_be_cut_short: false,
            remarks: Vec::new(),
        };
        reader.lines.from_local = Some(from_local);
        reader
    }

    pub(super) fn read_header(mut self) -> Result<Self, ReadError> {
        while !self.lines.knows_format() && !self.at_end {
            self.refill();
        }
        if !self.lines.knows_format() {
            self.lines.failure.take().map_or(Ok(()), Err)?;
        }
        Ok(self)
    }

    /// What the input says about itself.
    pub fn header(&self) -> &Header {
        &self.lines.header
    }

    /// Hands `sink` the items of one read of the input, and returns whether there may be more.
    /// This is faster than iterating.
    #[inline]
    pub fn read(&mut self, mut sink: impl FnMut(Item)) -> Result<bool, ReadError> {
        if !self.ready.is_empty() {
            self.ready.drain(..).for_each(sink);
            return Ok(true);
        }
        self.advance(&mut sink);
        self.lines.failure.take().map_or(Ok(!self.at_end), Err)
    }

    /// What a person should know about the input so far: a torn last line, skipped lines.
    pub fn remarks(&self) -> Vec<String> {
        [self.lines.remarks(self.at_end), self.remarks.clone()].concat()
    }

    #[inline]
    fn advance(&mut self, sink: &mut impl FnMut(Item)) {
        if self.at_end {
            return;
        }
        match self.input.read(&mut self.buffer) {
            Ok(0) => {
                self.at_end = true;
                self.lines.finish(self.splitter.finish(), sink);
            }
            Ok(len) => self.splitter.feed(&self.buffer[..len], &mut Feed(&mut self.lines, sink)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if self.is_only_cut_short(&error) => {
                self.at_end = true;
                self.lines.finish(None, sink);
                self.remarks.push("the gzip stream ends early: it was cut short".into());
            }
            Err(error) => {
                self.lines.flush(sink);
                self.lines.failure = Some(error.into());
            }
        }
        self.at_end |= self.lines.failure.is_some();
    }

    fn is_only_cut_short(&self, error: &io::Error) -> bool {
        let is_understood = self.lines.knows_format() || self.header().format == Format::Recording;
        self.may_be_cut_short && is_understood && error.kind() == io::ErrorKind::UnexpectedEof
    }

    fn refill(&mut self) {
        let mut ready = std::mem::take(&mut self.ready);
        self.advance(&mut |item| ready.push_back(item));
        self.ready = ready;
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Item, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.at_end {
            self.refill();
        }
        self.ready.pop_front().map(Ok).or_else(|| self.lines.failure.take().map(Err))
    }
}
