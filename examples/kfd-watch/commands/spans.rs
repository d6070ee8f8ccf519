//! `spans`: one row for each stall, page fault and migration.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use crossbeam_channel::Receiver;
use kfd_events::Item;
use kfd_events::analysis::{ProcessReport, Report};
use kfd_events::recording::Header;
use kfd_events::render::{Bytes, Count, Nanos, SpanRow, SpanTable, SpanWriter, TimeZone};

use crate::options::input::{Input, InputOptions};
use crate::options::summary::{self, Bystander};
use crate::options::window::Window;
use crate::status;
use crate::terminal::{say, signals};

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// For people
    Text,
    /// One object a line
    Json,
    /// With a header row
    Csv,
}

#[derive(Debug, Args)]
pub struct Options {
    /// The form of the output
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    input: InputOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let stop = signals::stop_requests(status::FAILED)?;
    let (output, files) = (io::stdout().lock(), &options.input.files);
    let mut writer = match options.format {
        Format::Text => SpanWriter::text(output, TimeZone::system()),
        Format::Json => SpanWriter::json(output),
        Format::Csv => SpanWriter::csv(output),
    };
    let names_files = files.len() > 1 || files.iter().any(|path| path.is_dir());
    let mut status = status::DONE;
    for input in options.input.open(!io::stdout().is_terminal()) {
        let listed = input.and_then(|input| {
            if names_files {
                writer.set_file(&input.name);
            }
            list(input, &options.input, &mut writer, &stop)
        });
        match listed {
            Ok(written) => written.context("cannot write to standard output")?,
            // One bad file does not cost the others.
            Err(error) => {
                say::error(format_args!("{error:#}"));
                status = status::FAILED;
            }
        }
        if !stop.is_empty() {
            return Ok(status::FAILED);
        }
    }
    Ok(status)
}

/// The outer error is the input's, and the inner one is the output's.
fn list(
    input: Input,
    options: &InputOptions,
    writer: &mut SpanWriter<impl Write>,
    stop: &Receiver<()>,
) -> Result<io::Result<()>> {
    let name = input.name.clone();
    let mut listing = Listing { table: None, rows: Rows { writer, sums: [0; 3], written: Ok(()) } };
    let summary =
        summary::summarise(input, false, &options.filter, &options.window, stop, &mut listing);
    let Listing { table, mut rows } = listing;
    table.into_iter().for_each(|table| table.finish(|row| rows.add(&row)));
    let summary = summary?;
    let written = rows.written.and_then(|()| rows.writer.flush());
    if written.is_ok() {
        warn_of_missing_rows(&name, &Report::new([summary]), rows.sums);
    }
    Ok(written)
}

struct Listing<'a, W: Write> {
    table: Option<SpanTable>,
    rows: Rows<'a, W>,
}

struct Rows<'a, W: Write> {
    writer: &'a mut SpanWriter<W>,
    /// The stall time, the page faults and the bytes in the rows so far.
    sums: [u64; 3],
    written: io::Result<()>,
}

impl<W: Write> Rows<'_, W> {
    fn add(&mut self, row: &SpanRow) {
        let (sum, amount) = match row.span {
            "stall" => (&mut self.sums[0], row.duration_ns),
            "page_fault" => (&mut self.sums[1], Some(1)),
            _ => (&mut self.sums[2], row.size_bytes),
        };
        *sum = sum.saturating_add(amount.unwrap_or(0));
        if self.written.is_ok() {
            self.written = self.writer.write(row);
        }
    }
}

impl<W: Write> Bystander for Listing<'_, W> {
    fn begin(&mut self, header: &Header) {
        self.table = Some(SpanTable::new(header));
    }

    fn push(&mut self, item: &Item, window: &Window) {
        if let Some(table) = &mut self.table {
            table.set_window(window.since, window.until);
            table.push(item, |row| self.rows.add(&row));
        }
    }

    fn wants_more(&mut self) -> bool {
        // A pipe can pause for long, and whoever reads our output should not wait for it.
        if self.rows.written.is_ok() {
            self.rows.written = self.rows.writer.flush();
        }
        self.rows.written.is_ok()
    }
}

/// A table has no place to say what it lacks, so standard error does.
fn warn_of_missing_rows(name: &str, report: &Report, listed: [u64; 3]) {
    let warn = |words: String| say::warning(format_args!("{name}: {words}"));
    for coverage in report.sources.iter().map(|source| &source.coverage) {
        match coverage.blind_spots.first() {
            _ if coverage.losses > 0 => {
                warn("rows may be missing, because events were lost".into())
            }
            _ if coverage.malformed > 0 => warn(format!(
                "rows may be missing, because {} could not be read",
                Count(coverage.malformed, "line")
            )),
            Some(spot) => warn(format!("rows may be missing, because {spot}")),
            None => {}
        }
    }
    let unlisted = |figure: fn(&ProcessReport) -> Option<u64>, listed: u64| {
        let total = report.processes.iter().filter_map(figure).fold(0, u64::saturating_add);
        total.checked_sub(listed).filter(|&rest| rest > 0)
    };
    let moved = |process: &ProcessReport| {
        Some(process.migrations.bytes_to_gpu?.saturating_add(process.migrations.bytes_to_system?))
    };
    let parts = [
        unlisted(|process| Some(process.stalls.stopped_ns), listed[0])
            .map(|nanos| format!("{} of stalls", Nanos(nanos))),
        unlisted(|process| process.page_faults.count, listed[1])
            .map(|count| Count(count, "page fault").to_string()),
        unlisted(moved, listed[2]).map(|bytes| format!("{} moved", Bytes(bytes))),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if !parts.is_empty() {
        warn(format!(
            "the report counts more than the rows, from the driver's counters: {}",
            parts.join(", ")
        ));
    }
}
