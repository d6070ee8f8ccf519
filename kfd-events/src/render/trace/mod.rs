//! A timeline in Chrome's JSON format, which Perfetto opens.

mod canvas;
mod draw;
mod loose_json;
pub(super) mod other;

mod writer;

use std::io::{self, Write};

use crate::analysis::track::Tracker;
use crate::analysis::track::window::Window;
use crate::event::item::Item;
use crate::event::units::BootTime;
use crate::recording::header::Header;
use canvas::Canvas;
use draw::Drawing;
use other::OtherTrace;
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
    tracker: Tracker,
    drawing: Drawing,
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
        let (base_ns, other) = match clock {
            TraceClock::Boot => (None, None),
            TraceClock::Wall(base_ns) => (Some(base_ns), None),
            TraceClock::MergedInto(other) => (Some(other.base_ns), Some(other)),
        };
        let (mut writer, mut tail, mut other_extent) =
            (TraceWriter::default(), b"]}\n".to_vec(), None);
        match other {
            None => output.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?,
            Some(other) => {
                output.write_all(other.head())?;
                (tail, other_extent) = (other.tail(), other.extent);
                (writer.needs_comma, writer.other_pids) = (other.needs_comma(), other.pids);
            }
        }
        let header = Header::default();
        let (tracker, drawing) =
            (Tracker::new(&header), Drawing::new(Canvas::new(&header, None, writer), &header));
        Ok(Self { output, tracker, drawing, base_ns, tail, other_extent })
    }

    /// Ends the previous stream and starts the one that `header` describes, with no window.
    /// `label` is added to the names of its rows, to tell several streams apart.
    pub fn begin_input(&mut self, header: &Header, label: Option<&str>) {
        let mut writer = self.end_input();
        writer.base_ns = self.base_ns.filter(|_| header.wall_clock_offset.is_some());
        self.tracker = Tracker::new(header);
        if let Some(started) = header.started {
            writer.include_in_extent(started, &self.tracker.context().wall_clock);
        }
        self.drawing = Drawing::new(Canvas::new(header, label, writer), header);
    }

    /// Draws what is still open or held back, and returns the writer for the next input.
    fn end_input(&mut self) -> TraceWriter {
        self.drawing.on_stamp(BootTime::BOOT, self.tracker.context());
        self.tracker.finish(|update, context| self.drawing.add(update, None, context));
        self.drawing.draw_byte_steps(self.tracker.context());
        self.drawing.canvas.close_all();
        std::mem::take(&mut self.drawing.canvas.writer)
    }

    /// From now on draws only what lies between two times, as
    /// [`Summary::set_window`](crate::analysis::Summary::set_window) counts it. A span that crosses
    /// an edge is cut there.
    pub fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.tracker.set_window(Window::new(since, until));
    }

    /// Leaves a stretch out of the window, which goes on after it.
    #[doc(hidden)]
    pub fn pause_window(&mut self, start: BootTime, end: BootTime) {
        self.tracker.pause_window(start, end);
    }

    /// Takes the stream's next item.
    pub fn push(&mut self, item: &Item) -> io::Result<()> {
        self.on_stamp(item);
        self.tracker.push(item, |update, context| self.drawing.add(update, Some(item), context));
        self.drawing.draw_byte_steps(self.tracker.context());
        let buffer = &mut self.drawing.canvas.writer.buffer;
        if buffer.len() >= BUFFER {
            self.output.write_all(buffer)?;
            buffer.clear();
        }
        Ok(())
    }

    /// Takes an item that is not to be drawn. Its stamp still places the events that follow it, if
    /// they have no time of their own.
    pub fn skip(&mut self, item: &Item) {
        self.on_stamp(item);
        self.tracker.skip(item);
    }

    fn on_stamp(&mut self, item: &Item) {
        if let Some(time) = item.time() {
            self.drawing.on_stamp(time, self.tracker.context());
        }
    }

    /// Whether the streams so far lie wholly before or after the trace that they are merged into.
    pub fn misses_other_trace(&self) -> bool {
        let TraceWriter { extent, .. } = self.drawing.canvas.writer;
        extent.zip(self.other_extent).is_some_and(|((first_ns, last_ns), (first_us, last_us))| {
            last_us < first_ns as f64 / 1e3 || (last_ns as f64 / 1e3) < first_us
        })
    }

    /// Ends the last stream and the trace, flushes, and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        let writer = self.end_input();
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
