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

const RUN: &str = "the run as a whole";

/// A title, and rows of a label with its two values and their change.
struct Table {
    title: String,
    rows: Vec<[String; 4]>,
}

fn word(verdict: Effect) -> &'static str {
    match verdict {
        Effect::Better => "better",
        Effect::Worse => "worse",
        Effect::Same => "same",
        Effect::Unproved => "unproved",
    }
}

/// It is empty where a run does not show the figure.
fn change(figure: &Figure) -> String {
    let Some((before, after)) = figure.before.zip(figure.after) else { return String::new() };
    match after / before {
        _ if before == after => "none".into(),
        _ if before == 0.0 => "new".into(),
        _ if after == 0.0 => "gone".into(),
        ..0.005 => "over 99 % less".into(),
        ratio @ ..0.995 => format!("{:.0} % less", 100.0 * (1.0 - ratio)),
        ..1.005 => "under 1 %".into(),
        ratio @ ..1.995 => format!("{:.0} % more", 100.0 * (ratio - 1.0)),
        ratio @ ..9.95 => format!("{ratio:.1} times"),
        ratio => format!("{ratio:.0} times"),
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
        [figure.label.clone(), show(figure.before), show(figure.after), change(figure)]
    };
    Table { title, rows: figures.iter().enumerate().filter(is_shown).map(row).collect() }
}

/// All texts in these are safe for a terminal.
fn tables(comparison: &Comparison) -> Vec<Table> {
    let Comparison { figures, settings, processes, regions, .. } = comparison;
    let title = match &processes[..] {
        [only] => only.title.clone(),
        _ => RUN.into(),
    };
    let mut tables = vec![table_of(title, figures)];
    let safe = |text: Option<&str>| Text::new(text.unwrap_or("not set")).to_string();
    let rows = settings.iter().map(|one| {
        [Some(&*one.name), one.before.as_deref(), one.after.as_deref(), Some("")].map(safe)
    });
    let title =
        if settings.is_empty() { "no recorded setting differs" } else { "settings that differ" };
    tables.push(Table { title: title.into(), rows: rows.collect() });

    let several_processes = if processes.len() > 1 { &processes[..] } else { &[] };
    for (noun, all) in [("process", several_processes), ("region", regions)] {
        let table = |one: &MatchedFigures| table_of(format!("{noun} {}", one.title), &one.figures);
        for table in all.iter().take(MOST_SHOWN).map(table) {
            // The run's figures are often those of its one busy process.
            let first = &mut tables[0];
            match noun == "process"
                && first.title == RUN
                && table.rows.iter().all(|row| first.rows.contains(row))
                && table.rows.len() > 1
            {
                true => first.title = format!("the run, and its {}", table.title),
                false => tables.push(table),
            }
        }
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
            let heading = if rows.iter().any(|row| !row[3].is_empty()) { "  change" } else { "" };
            writeln!(f, "\n{title:<38} {:>12} {:>12}{heading}", "before", "after")?;
            for [label, before, after, change] in rows {
                match before.len().max(after.len()) {
                    ..=12 => writeln!(
                        f,
                        "{}",
                        format!("  {label:<36} {before:>12} {after:>12}  {change}").trim_end()
                    )?,
                    _ => writeln!(f, "  {label}\n    before  {before}\n    after   {after}")?,
                }
            }
        }
        Ok(())
    }
}
