//! Where the report and the recording go. A recording that was asked for has to be written, or a later
//! comparison would judge an old file. Any other failure costs a warning, and nothing else.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use kfd_events::analysis::Report;
use kfd_events::render::{ReportText, TimeZone};

use super::options::Options;
use crate::advice;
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

/// A file that is ready for a recording.
pub struct Recording {
    pub path: PathBuf,
    pub file: Box<dyn Write + Send>,
}

impl Recording {
    /// The file of `--record`, if that was given.
    pub fn create(options: &Options, is_rank: bool) -> Result<Option<Self>> {
        let create = |pattern: &Path| Self::at(&own(pattern, is_rank), options);
        options.record.record.as_deref().map(create).transpose()
    }

    fn at(pattern: &Path, options: &Options) -> Result<Self> {
        output::create_recording(pattern, options.record.force)
            .map(|(path, file)| Self { path, file })
    }

    /// Removes a file that will get no run, so that it cannot pass for one.
    pub fn discard(path: &Path) {
        if path.symlink_metadata().is_ok_and(|file| file.is_file()) {
            let _ = fs::remove_file(path);
        }
    }
}

fn own(pattern: &Path, is_rank: bool) -> PathBuf {
    if is_rank { output::for_each_rank(pattern) } else { pattern.into() }
}

fn is_standard_error(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(path).is_some_and(|it| Some(it) == identity("/proc/self/fd/2".as_ref()))
}

impl Outputs {
    /// Also returns the file to record to. A rank has one even if none was asked for.
    pub fn open(
        options: &Options,
        is_rank: bool,
        asked_for: Option<Recording>,
    ) -> (Self, Option<Box<dyn Write + Send>>) {
        let fallback = || {
            let created = (is_rank && options.report.is_none())
                .then(|| Recording::at(RANK_RECORDING.as_ref(), options))?;
            created.inspect_err(|error| say::warning(format_args!("not recording: {error:#}"))).ok()
        };
        let (recording, file) = asked_for.or_else(fallback).map(|it| (it.path, it.file)).unzip();
        let report = options.report.as_deref().and_then(|pattern| {
            let path = output::expand(&own(pattern, is_rank));
            let file = output::refuse_if_in_use(&path, &recording)
                .and_then(|()| output::create(&path, options.record.force));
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
        (Self { report, recording, format }, file)
    }

    pub fn needs_charts(&self) -> bool {
        self.format == DocumentFormat::Html
    }

    /// Fails if a recording that was asked for could not even take its header.
    pub fn check_start(&self, options: &Options, error: Option<&io::Error>) -> Result<()> {
        let failure =
            error.zip(self.recording.as_deref()).filter(|_| options.record.record.is_some());
        let Some((error, path)) = failure else { return Ok(()) };
        bail!(
            "cannot write the recording {}: {error}; free some space or record elsewhere",
            path.display()
        )
    }

    /// Call it if the command does not start.
    pub fn discard(self) {
        self.recording.as_deref().into_iter().for_each(Recording::discard);
    }

    /// Warns only the first time.
    pub fn recording_failed(&mut self, error: &io::Error) {
        if let Some(path) = self.recording.take() {
            say::warning(output::recording_failed(Some(&path), error));
        }
    }

    pub fn write(&mut self, options: &Options, report: &Report, is_rank: bool) {
        let annotations =
            advice::annotations(report, self.recording.as_deref(), options.limits.failures(report));
        let written = self.report.take().and_then(|(path, file)| {
            let failed = |error: &io::Error| {
                say::warning(format_args!("cannot write {}: {error}", path.display()))
            };
            options
                .layout
                .write(file, report, annotations.clone(), self.format, Style::default())
                .inspect_err(failed)
                .ok()?;
            Some(path)
        });
        // A program may be reading the report from standard error, where a verdict would spoil it.
        if written.as_deref().is_some_and(is_standard_error) && !is_rank {
            return;
        }
        if is_rank || written.is_some() {
            let text = ReportText::new(report, TimeZone::system()).annotations(annotations);
            let files: Vec<String> = written
                .iter()
                .chain(&self.recording)
                .map(|path| path.display().to_string())
                .collect();
            say::note(format_args!("{} [{}]", text.headline(), files.join(", ")));
            text.cautions().into_iter().for_each(say::note);
        } else {
            // A page that could not be written to its file is of no use among the job's output.
            let is_stray_page = options.report.is_some() && self.format == DocumentFormat::Html;
            let format = if is_stray_page { DocumentFormat::Text } else { self.format };
            let _ = options.layout.write(
                io::stderr().lock(),
                report,
                annotations,
                format,
                Style::for_stream(&io::stderr()),
            );
        }
    }
}
