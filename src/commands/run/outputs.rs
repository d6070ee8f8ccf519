//! Where the report and the recording go. A file that fails costs a warning, and nothing else.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kfd_events::SessionBuilder;
use kfd_events::analysis::Report;
use kfd_events::render::{ReportText, TimeZone};

use super::options::Options;
use crate::advice::coverage_advice;
use crate::options::layout::DocumentFormat;
use crate::options::output;
use crate::terminal::say;
use crate::terminal::style::Style;

/// Where a rank records when it was given no file.
const RANK_RECORDING: &str = "kfd-watch.%j.%r.%p.kfd";

/// Opened before the command starts, so that a wrong name is told at once.
pub struct Outputs {
    report: Option<(PathBuf, Box<dyn Write>)>,
    recording: Option<PathBuf>,
    format: DocumentFormat,
}

impl Outputs {
    pub fn open(
        options: &Options,
        is_rank: bool,
        mut session: SessionBuilder,
    ) -> (Self, SessionBuilder) {
        let own =
            |pattern: &Path| if is_rank { output::for_each_rank(pattern) } else { pattern.into() };
        let fallback = (is_rank && options.report.is_none()).then(|| RANK_RECORDING.into());
        let force = options.record.force;
        let mut recording = None;
        if let Some(pattern) = options.record.record.as_deref().map(own).or(fallback) {
            match output::create_recording(&pattern, force) {
                Ok((path, file)) => (recording, session) = (Some(path), session.record(file)),
                Err(error) => say::warning(format_args!("not recording: {error:#}")),
            }
        }
        let report = options.report.as_deref().and_then(|pattern| {
            let path = output::expand(&own(pattern));
            let file = output::refuse_if_in_use(&path, &recording)
                .and_then(|()| output::create(&path, force));
            Some((path, file.inspect_err(|error| say::warning(format_args!("{error:#}"))).ok()?))
        });
        let mut format = options.layout.format(options.report.as_deref());
        let remedy = "the report will be text; pass `--report report.html` for a page";
        if options.report.is_none()
            && let Err(error) = format.check_fits(&io::stderr(), remedy)
        {
            say::warning(error);
            format = DocumentFormat::Text;
        }
        if format == DocumentFormat::Html {
            session = session.keep_charts();
        }
        (Self { report, recording, format }, session)
    }

    /// Warns only the first time.
    pub fn recording_failed(&mut self, error: &io::Error) {
        if let Some(path) = self.recording.take() {
            say::warning(output::recording_failed(Some(&path), error));
        }
    }

    pub fn write(&mut self, options: &Options, report: &Report, is_rank: bool) {
        let recording = self.recording.as_deref();
        let written = self.report.take().and_then(|(path, file)| {
            let failed = |error: &io::Error| {
                say::warning(format_args!("cannot write {}: {error}", path.display()))
            };
            options
                .layout
                .write(file, report, recording, self.format, Style::default())
                .inspect_err(failed)
                .ok()?;
            Some(path)
        });
        if is_rank {
            coverage_advice::first_lines(report).into_iter().for_each(say::note);
            let text = ReportText::new(report, TimeZone::UTC);
            let files: Vec<String> = written
                .iter()
                .chain(&self.recording)
                .map(|path| path.display().to_string())
                .collect();
            say::note(format_args!("{} [{}]", text.headline(), files.join(", ")));
        } else if written.is_none() {
            // A page that could not be written to its file is of no use among the job's output.
            let is_stray_page = options.report.is_some() && self.format == DocumentFormat::Html;
            let format = if is_stray_page { DocumentFormat::Text } else { self.format };
            let _ = options.layout.write(
                io::stderr().lock(),
                report,
                recording,
                format,
                Style::for_stream(&io::stderr()),
            );
        }
    }
}
