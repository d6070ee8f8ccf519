//! A comparison of two runs, for people.

pub(super) mod page;

use std::fmt;

use crate::analysis::report::compare::Comparison;
use crate::analysis::report::compare::chance::Effect;
use crate::analysis::report::compare::figures::{Figure, MatchedFigures};
use crate::event::text::Text;
use crate::event::words::Count;

/// How many processes, and how many regions, are shown. JSON has them all.
const MOST_SHOWN: usize = 8;

/// A title, and rows of a label with its two values.
struct Table {
    title: String,
    rows: Vec<[String; 3]>,
}

fn word(verdict: Effect) -> &'static str {
    match verdict {
        Effect::Better => "better",
        Effect::Worse => "worse",
        Effect::Same => "same",
        Effect::Unproved => "unproved",
    }
}

/// Leaves out what neither run had, apart from the first figure.
fn table_of(title: String, figures: &[Figure]) -> Table {
    let is_shown = |(place, figure): &(usize, &Figure)| {
        *place == 0 || figure.before > Some(0.0) || figure.after > Some(0.0)
    };
    let row = |(_, figure): (usize, &Figure)| {
        let show = |value: Option<f64>| {
            value.map_or("not seen".into(), |value| figure.unit.show(value).to_string())
        };
        [figure.label.clone(), show(figure.before), show(figure.after)]
    };
    Table { title, rows: figures.iter().enumerate().filter(is_shown).map(row).collect() }
}

/// All texts in these are safe for a terminal.
fn tables(comparison: &Comparison) -> Vec<Table> {
    let Comparison { figures, settings, processes, regions, .. } = comparison;
    let title = match &processes[..] {
        [only] => only.title.clone(),
        _ => "the run (stalls are the worst process's)".into(),
    };
    let mut tables = vec![table_of(title, figures)];
    let safe = |text: Option<&str>| Text::new(text.unwrap_or("not set")).to_string();
    let rows = settings
        .iter()
        .map(|one| [Some(&*one.name), one.before.as_deref(), one.after.as_deref()].map(safe));
    let title =
        if settings.is_empty() { "no recorded setting differs" } else { "settings that differ" };
    tables.push(Table { title: title.into(), rows: rows.collect() });

    let several_processes = if processes.len() > 1 { &processes[..] } else { &[] };
    for (noun, all) in [("process", several_processes), ("region", regions)] {
        let table = |one: &MatchedFigures| table_of(format!("{noun} {}", one.title), &one.figures);
        tables.extend(all.iter().take(MOST_SHOWN).map(table));
        if let Some(left @ 1..) = all.len().checked_sub(MOST_SHOWN) {
            let title = format!("({} more are in the JSON)", Count(left as u64, noun));
            tables.push(Table { title, rows: Vec::new() });
        }
    }
    tables
}

/// Plain text for people, whose wording and layout can change in any release. It needs the `render`
/// feature.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Comparison { verdict, reasons, inputs: [before, after], .. } = self;
        for (place, reason) in reasons.iter().enumerate() {
            match place {
                0 => writeln!(f, "{}: {reason}", word(*verdict))?,
                _ => writeln!(f, "  - {reason}")?,
            }
        }
        writeln!(f, "\nbefore  {before}\nafter   {after}")?;
        for Table { title, rows } in tables(self) {
            if rows.is_empty() {
                writeln!(f, "\n{title}")?;
                continue;
            }
            writeln!(f, "\n{title:<42} {:>12} {:>12}", "before", "after")?;
            for [label, before, after] in rows {
                match before.len().max(after.len()) {
                    ..=12 => writeln!(f, "  {label:<40} {before:>12} {after:>12}")?,
                    _ => writeln!(f, "  {label}\n    before  {before}\n    after   {after}")?,
                }
            }
        }
        Ok(())
    }
}
