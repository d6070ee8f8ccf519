//! `watch`: prints events as they happen.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use kfd_events::Item;
use kfd_events::analysis::{Report, Summary};
use kfd_events::render::{ReportText, TimeZone};

use crate::options::output::Recording;
use crate::options::selection::{Filter, FilterOptions};
use crate::options::values;
use crate::options::{DriverOptions, RecordOptions};
use crate::session::{self, Consumer, Pause, Session};
use crate::status;
use crate::terminal::print::{PrintOptions, Printer};
use crate::terminal::{say, signals};

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    print: PrintOptions,
    #[command(flatten)]
    filter: FilterOptions,
    /// Stop after this long, such as 500ms, 2s or 1h
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    record: RecordOptions,
    #[command(flatten)]
    driver: DriverOptions,
}

struct Watcher {
    filter: Filter,
    printer: Printer,
    summary: Option<Summary>,
}

impl Consumer for Watcher {
    fn keeps(&self, item: &Item) -> bool {
        self.filter.keeps(item)
    }

    fn take(&mut self, item: &Item) {
        self.printer.push(item, true);
        if let Some(summary) = &mut self.summary {
            summary.push(item);
        }
    }

    fn pause(&mut self) -> Result<()> {
        self.printer.flush()
    }

    fn is_done(&self) -> bool {
        self.printer.is_done()
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let stop = signals::stop_requests(status::DONE)?;
    let (builder, simulator) = options.driver.builder(&options.filter.events);
    let mut session = Session::new(builder.start()?);
    let mut header = session::watcher_header(&session.collector);
    let filter = Filter::of_pids(&options.filter.pid, &mut header);
    if let Some(path) = &options.record.record {
        session.pipeline.recording = Some(Recording::create(path, options.record.force, &header)?);
    }
    let summary = io::stderr().is_terminal().then(|| Summary::new(&header));
    if summary.is_none() && session.pipeline.recording.is_none() {
        session.pipeline.observer.skip_evidence();
    }
    let mut printer = Printer::new(&options.print);
    printer.begin(&header, None);
    let mut watcher = Watcher { filter, printer, summary };
    session.tick(&mut watcher);
    session::announce(&session.collector.coverage(), "");

    let playing = simulator.zip(options.driver.simulate);
    let playback =
        playing.map(|(simulator, scenario)| simulator.play(scenario, None)).transpose()?;
    let deadline = options.duration.map(|duration| Instant::now() + duration);
    let pause = session.pump(&mut watcher, &stop, deadline);
    drop(playback);
    let recorded = session.finish(&mut watcher, |_, _| {});
    let printed = watcher.printer.flush();
    if let Some(summary) = watcher.summary {
        let report = Report::new([summary]);
        ReportText::new(&report, TimeZone::system()).brief().into_iter().for_each(say::plain);
    }
    recorded?;
    if let Pause::RecordingFailed(error) = pause? {
        return Err(error);
    }
    printed.map(|()| status::DONE)
}
