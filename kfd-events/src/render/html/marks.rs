//! Every row's marks in a compact text, from which `script/marks.js` draws the part that shows.
//!
//! Marks are set apart by spaces. Each has hexadecimal fields with commas between them: the nanoseconds since the
//! previous start, its length, its count, its amount, its lowest address within the band, and the size of its
//! range. A field that is empty or missing is the same as in the mark before. Where the amount is a time, the
//! field has the rest of the length, which is mostly 0.

use std::fmt::Write;

use super::frame::{Html, escaped};
use super::rows::{Measure, Row};
use crate::analysis::report::totals::strip::Cell;
use crate::event::units::BootTime;

/// The details of incidents may take this part of the room.
const DETAILS_SHARE: usize = 4;

/// A row, and the start of its chart.
pub(super) type PlacedRow = (Row, BootTime);

/// The higher this is, the sooner a row's marks are joined. Single stalls matter most.
fn eagerness(row: &Row) -> usize {
    match row.measure {
        Measure::Time("stall") | Measure::Incidents(_) => 1,
        Measure::Ranges { noun: "move", .. } => 4,
        _ => 32,
    }
}

/// Writes a template for each row, in their order. Marks are joined only as far as `room` demands.
pub(super) fn write_marks(html: &mut Html, mut rows: Vec<PlacedRow>, room: usize) {
    let mut details_room = room / DETAILS_SHARE;
    let details = Vec::from_iter(rows.iter().map(|(row, _)| details(row, &mut details_room)));
    let room = room.saturating_sub(details.iter().map(String::len).sum());
    let mut limit =
        rows.iter().map(|(row, _)| row.strip.cells().len() * eagerness(row)).max().unwrap_or(0);
    let texts = loop {
        rows.iter_mut().for_each(|(row, _)| row.strip.thin_to(limit / eagerness(row)));
        let texts = Vec::from_iter(rows.iter().map(encode));
        if limit <= 1 || texts.iter().map(String::len).sum::<usize>() <= room {
            break texts;
        }
        limit = limit * 3 / 4;
    };
    for (marks, details) in texts.iter().zip(details) {
        html.markup(format_args!("<template data-marks=\"{marks}\">{details}</template>\n"));
    }
}

fn details(row: &Row, room: &mut usize) -> String {
    let Measure::Incidents(details) = &row.measure else { return String::new() };
    let paragraphs = details.iter().map(|detail| format!("<p>{}</p>", escaped(detail)));
    paragraphs
        .take_while(|it| room.checked_sub(it.len()).map(|left| *room = left).is_some())
        .collect()
}

fn encode((row, origin): &PlacedRow) -> String {
    let is_coarse = row.strip.has_joined_cells();
    let extent = |cell: &Cell| match row.measure.is_rate() && is_coarse
        || row.measure.is_time() && cell.count > 1
    {
        true => row.strip.extent(cell),
        false => (cell.start, cell.end),
    };
    let mut cells = Vec::from_iter(row.strip.cells().iter().map(|cell| (extent(cell), cell)));
    cells.sort_by_key(|((start, _), _)| *start);
    let base = if let Measure::Ranges { low, .. } = row.measure { low } else { 0 };

    let (mut text, mut previous, mut previous_start) =
        (String::new(), [0; 6], i128::from(origin.as_nanos()));
    for ((start, end), cell) in cells {
        let (length, amount) = (i128::from(end.nanos_since(start)), i128::from(cell.amount));
        let fields = [
            i128::from(start.as_nanos()) - previous_start,
            length,
            cell.count.into(),
            if row.measure.is_time() { length - amount } else { amount },
            i128::from(cell.low) - i128::from(base),
            (cell.high - cell.low).into(),
        ];
        for (field, before) in fields.into_iter().zip(previous) {
            if field != before {
                let _ =
                    write!(text, "{}{:x}", if field < 0 { "-" } else { "" }, field.unsigned_abs());
            }
            text.push(',');
        }
        text.truncate(text.trim_end_matches(',').len());
        text.push(' ');
        (previous, previous_start) = (fields, start.as_nanos().into());
    }
    text
}
