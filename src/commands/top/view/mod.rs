//! Lays out the screen.

mod fit;
mod panels;
mod status;
mod table;

use kfd_events::analysis::Report;
use kfd_events::internal::ProcessId;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, TableState};

use super::board::Snapshot;
use super::board::process::Row;
use crate::terminal::style;
use fit::{shorten, wrap};

const SMALLEST: (u16, u16) = (40, 10);
const FEWEST_TABLE_LINES: usize = 4;

pub struct View {
    pub report: Report,
    pub snapshot: Snapshot,
    is_playback: bool,
    /// Until a key picks a process, the worst is selected.
    selected: Option<ProcessId>,
    table: TableState,
    /// While the selected process's findings fill the screen, how far they are scrolled.
    details: Option<usize>,
    has_colour: bool,
}

impl View {
    pub fn new(report: Report, snapshot: Snapshot, is_playback: bool) -> Self {
        let has_colour = style::Style::for_stream(&std::io::stdout()).has_colour;
        Self {
            report,
            snapshot,
            is_playback,
            selected: None,
            table: TableState::new(),
            details: None,
            has_colour,
        }
    }

    fn selected_place(&self) -> usize {
        self.snapshot.rows.iter().position(|row| Some(row.id) == self.selected).unwrap_or(0)
    }

    fn selected_row(&self) -> Option<&Row> {
        self.snapshot.rows.get(self.selected_place())
    }

    pub fn press(&mut self, key: KeyCode) {
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -10,
            KeyCode::PageDown => 10,
            KeyCode::Home => isize::MIN,
            KeyCode::Enter => {
                self.details = self.details.xor(Some(0));
                0
            }
            KeyCode::Esc => return self.details = None,
            _ => return,
        };
        let mut place = self.selected_place();
        match &mut self.details {
            Some(scroll) => *scroll = scroll.saturating_add_signed(step),
            None => place = place.saturating_add_signed(step),
        }
        let rows = &self.snapshot.rows;
        self.selected = rows.get(place).or(rows.last()).map(|row| row.id);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let area = frame.area();
        let (width, height) = (usize::from(area.width), usize::from(area.height));
        if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
            let words =
                format!("Make the window {}x{} or larger; q quits.", SMALLEST.0, SMALLEST.1);
            return frame.render_widget(Paragraph::new(wrap(&words, width, Style::new())), area);
        }
        let mut top = vec![status::title(&self.snapshot, width)];
        top.extend(status::coverage(&self.report, &self.snapshot, width, (height / 6).max(2)));
        let [top_area, body, keys] = Layout::vertical([
            Constraint::Length(top.len() as u16),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(area);
        frame.render_widget(Paragraph::new(top), top_area);
        frame.render_widget(self.keys(), keys);

        let room = usize::from(body.height);
        if let Some(scroll) = self.details {
            let lines = panels::details(&self.report, &self.snapshot, self.selected_row(), width);
            let scroll = scroll.min(lines.len().saturating_sub(room));
            self.details = Some(scroll);
            frame.render_widget(Paragraph::new(lines[scroll..].to_vec()), body);
        } else {
            let lower = self.lower_panels(width, room);
            let [table_area, lower_area] =
                Layout::vertical([Constraint::Fill(1), Constraint::Length(lower.len() as u16)])
                    .areas(body);
            self.table.select(Some(self.selected_place()));
            table::draw(frame, table_area, &self.snapshot, &mut self.table);
            frame.render_widget(Paragraph::new(lower), lower_area);
        }
        if !self.has_colour {
            frame.buffer_mut().set_style(area, Color::Reset);
        }
    }

    /// On a low screen the finding gets room first, then the incidents, then the GPUs.
    fn lower_panels(&self, width: usize, room: usize) -> Vec<Line<'static>> {
        let (report, snapshot) = (&self.report, &self.snapshot);
        let wanted_by_table =
            (snapshot.rows.len() + 2).clamp(FEWEST_TABLE_LINES, (room / 3).max(FEWEST_TABLE_LINES));
        let mut left = room.saturating_sub(wanted_by_table);
        let mut fit = |lines: Vec<Line<'static>>, most: usize| {
            let lines = if left < 2 { Vec::new() } else { shorten(lines, most.min(left), width) };
            left -= lines.len();
            lines
        };
        let finding = fit(panels::finding(report, self.selected_row(), width), (room / 3).max(6));
        let mut incidents = panels::incidents(report, snapshot, width);
        incidents.truncate((room / 5).max(3));
        let incidents = fit(incidents, usize::MAX);
        let gpus = fit(panels::gpus(report, snapshot, width), (room / 7).max(3));
        [gpus, incidents, finding].concat()
    }

    fn keys(&self) -> Line<'static> {
        let mut keys = match self.details {
            Some(_) => vec![("q", "quit"), ("↑↓", "scroll"), ("Enter", "back")],
            None => vec![("q", "quit"), ("↑↓", "select"), ("Enter", "details")],
        };
        match self.is_playback {
            true => {
                keys.extend([("Space", "pause"), ("+-", "speed"), ("→", "10 s"), ("End", "last")])
            }
            false => keys.extend([("STOP%", "of the last 10 s"), ("?", "inferred")]),
        }
        keys.into_iter()
            .flat_map(|(key, job)| [key.bold(), Span::raw(format!(" {job}  ")).dim()])
            .collect()
    }
}
