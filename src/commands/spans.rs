//! `spans`: one row for each stall, page fault and migration.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use crossbeam_channel::Receiver;
use kfd_events::render::{SpanRow, SpanTable, SpanWriter, TimeZone};
use kfd_events::{BootTime, Item};

use crate::options::excerpt::{Consumer, Excerpt, InputOptions};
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
            list(
                Excerpt::new(input, &options.input.filter, &options.input.window)?,
                &mut writer,
                &stop,
            )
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
    mut excerpt: Excerpt,
    writer: &mut SpanWriter<impl Write>,
    stop: &Receiver<()>,
) -> Result<io::Result<()>> {
    let table = SpanTable::new(&excerpt.header);
    let mut listing = Listing { table, output: Output { writer, written: Ok(()) } };
    let read = excerpt.feed(&mut listing, stop);
    let Listing { table, mut output } = listing;
    let omissions = table.finish(|row| output.write(&row));
    read?;
    if output.flush() {
        let name = &excerpt.input.name;
        omissions.iter().for_each(|omission| say::warning(format_args!("{name}: {omission}")));
    }
    Ok(output.written)
}

/// It keeps its first error, and writes nothing after that.
struct Output<'a, W: Write> {
    writer: &'a mut SpanWriter<W>,
    written: io::Result<()>,
}

impl<W: Write> Output<'_, W> {
    fn write(&mut self, row: &SpanRow) {
        if self.written.is_ok() {
            self.written = self.writer.write(row);
        }
    }

    /// Returns whether everything has been written.
    fn flush(&mut self) -> bool {
        if self.written.is_ok() {
            self.written = self.writer.flush();
        }
        self.written.is_ok()
    }
}

struct Listing<'a, W: Write> {
    table: SpanTable,
    output: Output<'a, W>,
}

impl<W: Write> Consumer for Listing<'_, W> {
    fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.table.set_window(since, until);
    }

    fn pause_window(&mut self, start: BootTime, end: BootTime) {
        self.table.pause_window(start, end);
    }

    fn push(&mut self, item: &Item) {
        self.table.push(item, |row| self.output.write(&row));
    }

    fn skip(&mut self, item: &Item) {
        self.table.skip(item);
    }

    fn wants_more(&mut self) -> bool {
        // A pipe can pause for long, and whoever reads our output should not wait for it.
        self.output.flush()
    }
}
