//! Rows of spans as text, JSON or CSV.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::row::SpanRow;
use crate::event::text::{Printable, Text};
use crate::event::words::Nanos;
use crate::render::bytes::bytes_moved;

/// A spreadsheet runs a cell that starts with one of these. Some take the wide forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

type Cell = fn(&SpanRow) -> Option<String>;

/// The columns of CSV, which are the keys of JSON.
const COLUMNS: [(&str, Cell); 19] = [
    ("span", |row| shown(Some(row.span))),
    ("start_ns", |row| shown(Some(row.start_ns))),
    ("duration_ns", |row| shown(row.duration_ns)),
    ("time", |row| row.time.clone()),
    ("pid", |row| shown(row.pid)),
    ("process", |row| row.process.as_ref().map(|name| inert(name.as_bytes()))),
    ("gpu_id", |row| shown(row.gpu_id)),
    ("trigger", |row| row.trigger.clone()),
    ("cause", |row| shown(row.cause.map(|cause| cause.name()))),
    ("ending", |row| row.ending.clone()),
    ("address", |row| row.address.clone()),
    ("size_bytes", |row| shown(row.size_bytes)),
    ("from", |row| shown(row.from)),
    ("to", |row| shown(row.to)),
    ("buffer", |row| row.buffer.as_ref().map(|name| inert(name.as_bytes()))),
    ("region", |row| row.region.as_ref().map(|name| inert(name.as_bytes()))),
    ("certain_bytes", |row| shown(row.certain_bytes)),
    ("pci", |row| shown(row.pci)),
    ("workload", |row| row.workload.as_ref().map(|name| inert(name.as_bytes()))),
];

fn shown(value: Option<impl Display>) -> Option<String> {
    value.map(|value| value.to_string())
}

/// Escapes control characters, and puts an apostrophe before what could start a formula. In much of
/// Europe a spreadsheet splits lines at semicolons, so a cell can start after one too.
fn inert(name: &[u8]) -> String {
    let defuse = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        format!("{}{part}", if start.starts_with(FORMULA_STARTS) { "'" } else { "" })
    };
    Printable(name).to_string().split(';').map(defuse).collect::<Vec<_>>().join(";")
}

#[derive(Debug)]
enum Output<W: Write> {
    Text(BufWriter<W>, TimeZone),
    Json(BufWriter<W>),
    Csv(Box<csv::Writer<W>>),
}

/// Writes the rows of a [`SpanTable`](super::SpanTable), one on each line.
#[derive(Debug)]
pub struct SpanWriter<W: Write> {
    output: Output<W>,
    file: Option<String>,
    has_begun: bool,
}

impl<W: Write> SpanWriter<W> {
    fn new(output: Output<W>) -> Self {
        Self { output, file: None, has_begun: false }
    }

    /// Lines for people, with times in `zone`. Their layout can change in any release.
    pub fn text(output: W, zone: TimeZone) -> Self {
        Self::new(Output::Text(BufWriter::new(output), zone))
    }

    /// One JSON object on each line.
    pub fn json(output: W) -> Self {
        Self::new(Output::Json(BufWriter::new(output)))
    }

    /// CSV with a header row. In a name, control characters become escapes such as `\n`, and an
    /// apostrophe goes before whatever a spreadsheet could take for a formula.
    pub fn csv(output: W) -> Self {
        Self::new(Output::Csv(Box::new(csv::Writer::from_writer(output))))
    }

    /// Names the input of the rows that follow, in a last column called `file`. Call it for every
    /// input or for none.
    pub fn set_file(&mut self, name: impl Into<String>) {
        self.file = Some(name.into());
    }

    /// Writes one row.
    pub fn write(&mut self, row: &SpanRow) -> io::Result<()> {
        #[derive(Serialize)]
        struct WithFile<'a> {
            #[serde(flatten)]
            row: &'a SpanRow,
            #[serde(skip_serializing_if = "Option::is_none")]
            file: Option<&'a str>,
        }

        self.begin()?;
        let file = self.file.as_deref();
        match &mut self.output {
            Output::Text(output, zone) => writeln!(output, "{}", line(row, file, zone)),
            Output::Json(output) => {
                serde_json::to_writer(&mut *output, &WithFile { row, file })?;
                writeln!(output)
            }
            Output::Csv(output) => {
                let cells = COLUMNS.iter().map(|(_, cell)| cell(row).unwrap_or_default());
                let file = file.map(|name| inert(name.as_bytes()));
                output.write_record(cells.chain(file)).map_err(as_io_error)
            }
        }
    }

    /// Writes out all that is buffered. A table with no rows still gets its header.
    pub fn flush(&mut self) -> io::Result<()> {
        self.begin()?;
        match &mut self.output {
            Output::Text(output, _) | Output::Json(output) => output.flush(),
            Output::Csv(output) => output.flush(),
        }
    }

    fn begin(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        match &mut self.output {
            Output::Text(output, _) => {
                writeln!(output, "{}", aligned(["start", "span", "took", "process", "details"]))
            }
            Output::Json(_) => Ok(()),
            Output::Csv(output) => {
                let names = COLUMNS.iter().map(|(name, _)| *name);
                output
                    .write_record(names.chain(self.file.as_ref().map(|_| "file")))
                    .map_err(as_io_error)
            }
        }
    }
}

/// Keeps the kind of the error, by which a caller knows a closed pipe.
fn as_io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}

fn aligned([start, span, took, process, details]: [&str; 5]) -> String {
    format!("{start:<26}  {span:<10}  {took:>7}  {process:<23}  {details}")
}

fn line(row: &SpanRow, file: Option<&str>, zone: &TimeZone) -> String {
    let start = match row.time.as_ref().and_then(|time| time.parse::<Timestamp>().ok()) {
        Some(time) => zone.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S%.6f").to_string(),
        None => format!("{:.6}s", row.start_ns as f64 / 1e9),
    };
    let took = shown(row.duration_ns.map(Nanos)).unwrap_or_default();
    let process = [shown(row.process.as_ref()), row.pid.map(|pid| format!("[{pid}]"))];
    let named = |label: &str, name: Option<&str>| Some(format!("{label} \"{}\"", Text::new(name?)));
    let details = [
        row.trigger.clone(),
        row.cause.map(|cause| format!("cause {}", cause.name())),
        row.address.clone(),
        row.certain_bytes
            .zip(row.size_bytes)
            .map(|(certain, possible)| bytes_moved(certain, possible)),
        row.from.zip(row.to).map(|(from, to)| format!("{from} -> {to}")),
        row.gpu_id
            .filter(|_| row.to.is_none() && row.pci.is_none())
            .map(|gpu| format!("gpu:{gpu}")),
        row.ending.clone(),
        named("buffer", row.buffer.as_deref()),
        named("region", row.region.as_deref()),
        row.pci.map(|pci| format!("GPU {pci}")),
        row.workload.as_ref().map(|workload| format!("workload {workload}")),
        named("file", file),
    ];
    let process: String = process.into_iter().flatten().collect();
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    aligned([&start, row.span, &took, &process, &details])
}
