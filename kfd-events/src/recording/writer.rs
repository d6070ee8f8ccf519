//! Appends items to a recording.

use std::io::{self, Write};

use super::escapes::escape;
use super::fields::Tag;
use super::header::Header;
use super::header_tags::write_header;
use super::tags;
use super::version::{MAGIC, VERSION};
use crate::event::detail::Detail;
use crate::event::item::{Flaw, Item};
use crate::event::line::{Line, Origin};
use crate::event::note::{Fact, Note};

const BUFFER: usize = 64 * 1024;

/// Writes a recording. It buffers, so [`flush`](Self::flush) about once a second: whatever was
/// flushed can be read, even while writing goes on or after a crash.
///
/// After one error every call fails, so that nothing is appended to a torn line.
#[derive(Debug)]
pub struct Writer<W> {
    output: W,
    buffer: Vec<u8>,
    origin: Origin,
    ended: bool,
    /// How many lines have left the buffer, if the recording counts them.
    flushed_lines: Option<u64>,
    flushed_bytes: u64,
    failure: Option<io::ErrorKind>,
}

impl<W: Write> Writer<W> {
    /// Writes the header, at once.
    pub fn new(output: W, header: &Header) -> io::Result<Self> {
        let mut buffer = format!("{MAGIC} {VERSION}\n").into_bytes();
        write_header(header, &mut buffer);
        let mut writer = Self {
            output,
            buffer,
            origin: Origin::default(),
            ended: false,
            flushed_lines: header.counts_lines.then_some(0),
            flushed_bytes: 0,
            failure: None,
        };
        writer.flush()?;
        Ok(writer)
    }

    /// Appends an item.
    pub fn write(&mut self, item: &Item) -> io::Result<()> {
        match item {
            Item::Event(event) => {
                if event.is_renumbered {
                    Tag::new(&mut self.buffer, "renumbered").maybe("pid", event.pid);
                } else if event.task().is_some() && event.pid.is_some() {
                    Tag::new(&mut self.buffer, "owner").maybe("pid", event.pid);
                }
                let tag = match event.detail {
                    _ if !event.is_from_runtime_log() => "k",
                    Detail::QueueRestore { rescheduled: true } => "log_retry",
                    _ => "log",
                };
                self.raw(tag, &event.line);
            }
            Item::Malformed(malformed) => match malformed.flaw {
                Flaw::TooLong => self.raw("long", &malformed.line),
                Flaw::Unfinished => self.raw("cut", &malformed.line),
                Flaw::DamagedRecording => self.raw("damaged", &malformed.line),
                Flaw::UnknownLogPrefix => self.raw("unread", &malformed.line),
                Flaw::Sentence => self.raw("sentence", &malformed.line),
                Flaw::RuntimeCouldNotRead | Flaw::GarbledLog => self.raw("log", &malformed.line),
                _ => self.raw("k", &malformed.line),
            },
            Item::Loss(loss) => tags::write_loss(&mut self.buffer, loss),
            Item::Flushed(id) => _ = Tag::new(&mut self.buffer, "flushed").put("id", id.get()),
            Item::Note(note) => {
                self.ended = note.fact == Fact::End;
                let lines = self.ended.then(|| self.lines()).flatten();
                tags::write_note(&mut self.buffer, note, lines);
            }
        }
        if self.buffer.len() >= BUFFER || self.failure.is_some() { self.flush() } else { Ok(()) }
    }

    /// Appends a note that repeats what an earlier segment said.
    #[cfg(feature = "files")]
    pub(crate) fn write_carried(&mut self, note: &Note) {
        self.buffer.extend_from_slice(super::segment_tags::CARRIED);
        tags::write_note(&mut self.buffer, note, None);
    }

    /// How many bytes have been written.
    #[cfg(feature = "files")]
    pub(crate) fn len(&self) -> u64 {
        self.flushed_bytes + self.buffer.len() as u64
    }

    fn lines(&self) -> Option<u64> {
        Some(self.flushed_lines? + memchr::memchr_iter(b'\n', &self.buffer).count() as u64)
    }

    fn raw(&mut self, tag: &str, line: &Line) {
        if line.origin != self.origin {
            self.origin = line.origin;
            tags::write_origin(&mut self.buffer, line.origin);
        }
        self.buffer.extend_from_slice(tag.as_bytes());
        self.buffer.push(b' ');
        escape(&mut self.buffer, line.as_bytes(), true);
        self.buffer.push(b'\n');
    }

    /// Hands everything written so far to the output.
    pub fn flush(&mut self) -> io::Result<()> {
        let result = match self.failure {
            Some(kind) => Err(kind.into()),
            None => self.output.write_all(&self.buffer).and_then(|()| self.output.flush()),
        };
        self.flushed_lines = self.lines();
        self.flushed_bytes += self.buffer.len() as u64;
        self.buffer.clear();
        self.failure = result.as_ref().err().map(io::Error::kind);
        result
    }

    /// Writes [`Fact::End`] unless that was the last note, flushes, and gives the output back.
    /// Without it a recording still opens, as one that was cut short.
    pub fn finish(mut self) -> io::Result<W> {
        if !self.ended {
            self.write(&Item::Note(Note::now(Fact::End)))?;
        }
        self.flush()?;
        Ok(self.output)
    }
}
