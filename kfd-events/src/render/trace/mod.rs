//! A timeline in Chrome's JSON format, which Perfetto opens.

mod canvas;
mod draw;
mod loose_json;
pub(super) mod other;
mod timeline;
mod writer;

use std::io::{self, Write};

use crate::event::header::Header;
use crate::event::item::Item;
use crate::event::units::BootTime;
use crate::event::wall_clock::WallClock;
use other::OtherTrace;
use timeline::Timeline;
use writer::TraceWriter;

const BUFFER: usize = 64 * 1024;

/// The clock of a [`Trace`]. An input that does not know the wall clock stays on its boot clock.
///
/// If the wall clock is set during a span, the span starts at the time that the clock read then and
/// keeps its true length.
#[derive(Debug)]
#[non_exhaustive]
pub enum TraceClock {
    /// `CLOCK_BOOTTIME`, as in the driver and rocprofv3. It suits inputs from one boot.
    Boot,
    /// The wall clock, counted from this moment, which is given in nanoseconds since 1970.
    Wall(i64),
    /// The clock of another trace. The output is a copy of that trace with our events added.
    MergedInto(OtherTrace),
}

/// Writes streams of items as one trace, a stream at a time. It does its own buffering.
///
/// For each stream, call [`begin_input`](Self::begin_input) and then [`push`](Self::push) its
/// items. The output is incomplete until [`finish`](Self::finish), and after any error.
#[derive(Debug)]
pub struct Trace<W> {
    output: W,
    timeline: Timeline,
    /// The wall-clock time that stamps count from, unless they are on the boot clock.
    base_ns: Option<i64>,
    /// What follows the last event.
    tail: Vec<u8>,
    /// The first and last stamp of the other trace, in microseconds.
    other_extent: Option<(f64, f64)>,
}

impl<W: Write> Trace<W> {
    /// Writes everything that comes before our first event.
    pub fn new(mut output: W, clock: TraceClock) -> io::Result<Self> {
        let mut timeline = Timeline::new(&Header::default(), None);
        let (base_ns, other) = match clock {
            TraceClock::Boot => (None, None),
            TraceClock::Wall(base_ns) => (Some(base_ns), None),
            TraceClock::MergedInto(other) => (Some(other.base_ns), Some(other)),
        };
        let Some(other) = other else {
            output.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
            return Ok(Self {
                output,
                timeline,
                base_ns,
                tail: b"]}\n".into(),
                other_extent: None,
            });
        };
        output.write_all(other.head())?;
        let (writer, tail) = (&mut timeline.canvas.writer, other.tail());
        (writer.needs_comma, writer.other_pids) = (other.needs_comma(), other.pids);
        Ok(Self { output, timeline, base_ns, tail, other_extent: other.extent })
    }

    /// Ends the previous stream and starts the one that `header` describes, with no window.
    /// `label` is added to the names of its rows, to tell several streams apart.
    pub fn begin_input(&mut self, header: &Header, label: Option<&str>) {
        let previous = std::mem::replace(&mut self.timeline, Timeline::new(header, label));
        let mut writer = previous.finish();
        writer.wall_clock = WallClock::new(header);
        writer.base_ns = self.base_ns.filter(|_| header.wall_clock_offset.is_some());
        if let Some(started) = header.started {
            writer.include_in_extent(started);
        }
        self.timeline.canvas.writer = writer;
    }

    /// From now on draws only what lies between two times, as
    /// [`Summary::set_window`](crate::analysis::Summary::set_window) counts it. A span that crosses
    /// an edge is cut there.
    pub fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.timeline.canvas.window =
            (since.unwrap_or(BootTime::BOOT), until.unwrap_or(BootTime::MAX));
    }

    /// Takes the stream's next item.
    pub fn push(&mut self, item: &Item) -> io::Result<()> {
        self.timeline.push(item);
        let buffer = &mut self.timeline.canvas.writer.buffer;
        if buffer.len() >= BUFFER {
            self.output.write_all(buffer)?;
            buffer.clear();
        }
        Ok(())
    }

    /// Takes an item that is not to be drawn. Its stamp still places the events that follow it, if
    /// they have no time of their own.
    pub fn skip(&mut self, item: &Item) {
        self.timeline.note_time(item);
    }

    /// Whether the streams so far lie wholly before or after the trace that they are merged into.
    pub fn misses_other_trace(&self) -> bool {
        let TraceWriter { extent, .. } = self.timeline.canvas.writer;
        extent.zip(self.other_extent).is_some_and(|((first_ns, last_ns), (first_us, last_us))| {
            last_us < first_ns as f64 / 1e3 || (last_ns as f64 / 1e3) < first_us
        })
    }

    /// Ends the last stream and the trace, flushes, and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        let writer = self.timeline.finish();
        // The other trace may stop inside an event, which then follows ours.
        let is_event_next = writer.needs_comma && self.tail.starts_with(b"{");
        let joint = if is_event_next { "\n," } else { "\n" };
        for part in [&writer.buffer[..], joint.as_bytes(), &self.tail] {
            self.output.write_all(part)?;
        }
        self.output.flush()?;
        Ok(self.output)
    }
}
