//! Turns one input's items into spans and incidents, and has each drawn.

use super::canvas::{Canvas, Owner};
use super::draw::ByteStep;
use super::writer::TraceWriter;
use crate::analysis::moved::MoveCounter;
use crate::analysis::processes::ProcessId;
use crate::analysis::spans::Pairer;
use crate::analysis::spans::incidents::Incidents;
use crate::analysis::stories::book::Book;
use crate::event::detail::Event;
use crate::event::header::{Format, Header};
use crate::event::item::Item;
use crate::event::note::{Fact, Note};
use crate::event::units::BootTime;

const MAX_UNDATED: usize = 4096;

#[derive(Debug)]
pub(super) struct Timeline {
    pub(super) canvas: Canvas,
    pairer: Pairer,
    incidents: Incidents,
    book: Book,
    has_events: bool,
    moves: MoveCounter<ProcessId>,
    last_time: Option<BootTime>,
    /// Bare kernel lines can begin with events that have no time. These wait for the first stamp.
    undated: Vec<Item>,
}

impl Timeline {
    pub(super) fn new(header: &Header, label: Option<&str>) -> Self {
        Self {
            canvas: Canvas::new(header, label),
            pairer: Pairer::new(header),
            incidents: Incidents::new(header),
            book: Book::default(),
            has_events: header.format != Format::KernelLog,
            moves: MoveCounter::new(header),
            last_time: header.started,
            undated: Vec::new(),
        }
    }

    pub(super) fn note_time(&mut self, item: &Item) {
        self.last_time = item.time().or(self.last_time);
    }

    pub(super) fn push(&mut self, item: &Item) {
        self.note_time(item);
        if self.last_time.is_none() && self.undated.len() < MAX_UNDATED {
            self.undated.push(item.clone());
        } else {
            self.draw_undated();
            self.draw(item);
        }
    }

    fn draw_undated(&mut self) {
        for item in std::mem::take(&mut self.undated) {
            self.draw(&item);
        }
    }

    fn draw(&mut self, item: &Item) {
        let (canvas, time) = (&mut self.canvas, self.last_time.unwrap_or(BootTime::BOOT));
        if let Item::Note(note @ Note { fact: Fact::KernelLog(entry), .. }) = item {
            self.book.push(time, entry, |step| canvas.logged(&step, self.has_events));
            return canvas.note(item, note, self.pairer.stalls.table.of_pid(None, time));
        }
        self.pairer.push(item, |span| canvas.paired(span));
        let table = &mut self.pairer.stalls.table;
        let process = || match item {
            Item::Event(event) => table.of_event(event, time),
            _ => ProcessId::default(),
        };
        let mut steps = Vec::new();
        self.moves.push(item, process, |moves| ByteStep::add_all(moves, &mut steps));
        canvas.bytes_moved(steps);
        table.forgotten.drain(..).for_each(|(process, life)| canvas.keep_name(process, &life));
        match item {
            Item::Event(event) => {
                let event = Event { time: Some(time), ..event.clone() };
                self.incidents.push(&event, |incident| canvas.incident(&incident));
                let process = match event.task() {
                    Some(_) => table.of_thread(&event, time),
                    None => table.of_event(&event, time),
                };
                canvas.event(item, &event, process);
            }
            Item::Loss(loss) => canvas.loss(loss, time),
            Item::Malformed(_) => {
                canvas.instant(Owner::Device(item.gpu()), None, item.name(), time, item)
            }
            Item::Note(note) => {
                let pid = if let Fact::Counters(counters) = note.fact {
                    Some(counters.pid)
                } else {
                    None
                };
                canvas.note(item, note, table.of_pid(pid, time));
            }
            Item::Flushed(_) => {}
        }
    }

    /// Draws what is still open or held back, and returns the writer for the next input.
    pub(super) fn finish(mut self) -> TraceWriter {
        self.draw_undated();
        let mut canvas = self.canvas;
        self.pairer.release_all(&mut |span| canvas.paired(span));
        let mut steps = Vec::new();
        self.moves.finish(|moves| ByteStep::add_all(moves, &mut steps));
        canvas.bytes_moved(steps);
        self.incidents.finish(|incident| canvas.incident(&incident));
        self.book.finish(|step| canvas.logged(&step, self.has_events));
        canvas.unfinished_regions(self.last_time.unwrap_or(BootTime::BOOT));
        canvas.finish(&self.pairer.stalls.table)
    }
}
