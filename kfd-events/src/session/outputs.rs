//! Where a session's items go: the recording first, then the summary, then the caller.

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};

use crate::analysis::filter::Filter;
use crate::analysis::report::Report;
use crate::analysis::report::summary::Summary;
use crate::event::item::Item;
use crate::recording::header::Header;
use crate::recording::writer::Writer;

pub(super) struct Outputs {
    pub(super) summary: Option<Summary>,
    recording: io::Result<Option<Writer<Guarded>>>,
    has_unflushed: bool,
    pub(super) filter: Option<Filter>,
    #[cfg(feature = "files")]
    recorder: Option<super::recorder::Recorder>,
}

impl Outputs {
    pub(super) fn new(
        header: &Header,
        recording: Option<Box<dyn Write + Send>>,
        wants_report: bool,
    ) -> Self {
        Self {
            summary: wants_report.then(|| Summary::new(header)),
            recording: recording.map(|output| Writer::new(Guarded(output), header)).transpose(),
            has_unflushed: false,
            filter: None,
            #[cfg(feature = "files")]
            recorder: None,
        }
    }

    #[cfg(feature = "files")]
    pub(super) fn keep(&mut self, folder: Option<super::recorder::Claim>, header: &Header) {
        self.recorder = folder.map(|folder| super::recorder::Recorder::start(folder, header));
    }

    /// Whether the items go anywhere but to the caller.
    pub(super) fn has_any(&self) -> bool {
        #[cfg(feature = "files")]
        if self.recorder.is_some() {
            return true;
        }
        self.summary.is_some() || !matches!(self.recording, Ok(None))
    }

    pub(super) fn push(&mut self, item: &Item, sink: &mut impl FnMut(&Item)) {
        let Some(filter) = &mut self.filter else { return self.push_kept(item, sink) };
        let mut item = item.clone();
        if filter.keeps(&mut item) {
            self.push_kept(&item, sink);
        }
    }

    fn push_kept(&mut self, item: &Item, sink: &mut impl FnMut(&Item)) {
        self.record(|writer| writer.write(item));
        self.has_unflushed = true;
        #[cfg(feature = "files")]
        self.recorder.iter_mut().for_each(|recorder| recorder.push(item));
        if let Some(summary) = &mut self.summary {
            summary.push(item);
        }
        sink(item);
    }

    pub(super) fn flush(&mut self) {
        #[cfg(feature = "files")]
        if let Some(recorder) = &mut self.recorder {
            recorder.tick(crate::event::units::BootTime::now());
        }
        if std::mem::take(&mut self.has_unflushed) {
            self.record(Writer::flush);
        }
    }

    fn record(&mut self, action: impl FnOnce(&mut Writer<Guarded>) -> io::Result<()>) {
        if let Ok(Some(writer)) = &mut self.recording
            && let Err(error) = action(writer)
        {
            self.recording = Err(error);
        }
    }

    pub(super) fn recording_error(&self) -> Option<&io::Error> {
        self.recording.as_ref().err()
    }

    pub(super) fn remark(&mut self, remark: String) {
        if let Some(summary) = &mut self.summary {
            summary.remark(remark);
        }
    }

    pub(super) fn finish(mut self) -> (Report, io::Result<()>) {
        #[cfg(feature = "files")]
        self.recorder.take().into_iter().for_each(super::recorder::Recorder::finish);
        self.flush();
        (Report::new(self.summary), self.recording.map(drop))
    }
}

/// The caller's output. A panic in it ends the recording, and leaves the session whole.
struct Guarded(Box<dyn Write + Send>);

fn guard<T>(action: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(action))
        .unwrap_or_else(|_| Err(io::Error::other("the recording's writer panicked")))
}

impl Write for Guarded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        guard(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        guard(|| self.0.flush())
    }
}
