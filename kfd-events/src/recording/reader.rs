//! Reads any of the input formats, in constant memory.

use std::collections::VecDeque;
use std::io::{self, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use jiff::tz::TimeZone;

use super::command_line::without_values;
use super::error::ReadError;
use super::header::Header;
use super::lines::{Feed, Lines};
use super::unpacked::Unpacked;
use crate::decode::split::Splitter;
use crate::event::item::Item;

const BUFFER: usize = 64 * 1024;
/// Room for the longest value that a writer keeps, with every byte escaped.
const LONGEST_LINE: usize = 1 << 20;

/// Reads an input of any [`Format`](super::Format), which it tells by the content.
///
/// Gzip, UTF-16, CRLF, a byte-order mark, blank lines, spaces around a line and pasted prompts make
/// no difference. It does its own buffering.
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
    input: DecodeReaderBytes<Unpacked<R>, Vec<u8>>,
    buffer: Box<[u8]>,
    splitter: Splitter,
    pub(super) lines: Lines,
    ready: VecDeque<Item>,
    /// Set once the input has ended, to whether it was whole.
    input_end: Option<bool>,
    at_end: bool,
    is_gzip: bool,
    pub(super) remarks: Vec<String>,
}

impl<R: Read> Reader<R> {
    /// Reads far enough to know the format and the header. A log's dates are taken to be in this
    /// host's time zone, unless they say otherwise.
    pub fn new(input: R) -> Result<Self, ReadError> {
        Self::unread(input)?.read_header()
    }

    /// The same for a log from another time zone.
    pub fn in_zone(input: R, zone: TimeZone) -> Result<Self, ReadError> {
        let mut reader = Self::unread(input)?;
        reader.lines.zone = Some(zone);
        reader.read_header()
    }

    pub(super) fn unread(input: R) -> io::Result<Self> {
        let input = Unpacked::new(input)?;
        Ok(Self {
            is_gzip: input.is_gzip(),
            input: DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input),
            buffer: vec![0; BUFFER].into(),
            splitter: Splitter::new(LONGEST_LINE),
            lines: Lines::default(),
            ready: VecDeque::new(),
            input_end: None,
            at_end: false,
            remarks: Vec::new(),
        })
    }

    pub(super) fn read_header(mut self) -> Result<Self, ReadError> {
        while !self.lines.knows_format() && !self.at_end {
            self.refill();
        }
        if !self.lines.knows_format() {
            self.lines.failure.take().map_or(Ok(()), Err)?;
        }
        // Earlier releases wrote the whole command line.
        self.lines.header.command = without_values(&self.lines.header.command);
        Ok(self)
    }

    /// What the input says about itself.
    pub fn header(&self) -> &Header {
        &self.lines.header
    }

    /// Hands `sink` the items of one read of the input, and returns whether there may be more.
    /// This is faster than iterating.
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

    fn advance(&mut self, sink: &mut impl FnMut(Item)) {
        if self.at_end {
            return;
        }
        if let Some(is_whole) = self.input_end {
            self.at_end = !self.lines.drain(is_whole, sink);
            return;
        }
        match self.input.read(&mut self.buffer) {
            Ok(0) => {
                self.input_end = Some(true);
                self.lines.end(self.splitter.finish(), sink);
            }
            Ok(len) => self.splitter.feed(&self.buffer[..len], &mut Feed(&mut self.lines, sink)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if self.is_only_cut_short(&error) => {
                self.input_end = Some(false);
                self.lines.end(None, sink);
                self.remarks.push("the gzip stream ends early: it was cut short".into());
            }
            Err(error) => {
                self.lines.flush(sink);
                while self.lines.drain(false, sink) {}
                self.lines.failure = Some(error.into());
            }
        }
        self.at_end |= self.lines.failure.is_some();
    }

    fn is_only_cut_short(&self, error: &io::Error) -> bool {
        let is_understood = self.lines.has_shown_a_format();
        self.is_gzip && is_understood && error.kind() == io::ErrorKind::UnexpectedEof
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
