//! Reads inputs into a report.

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::analysis::{Report, Summary};
use kfd_events::{BootTime, Item};

use crate::options::excerpt::{Consumer, Excerpt};
use crate::options::input::Input;
use crate::options::selection::FilterOptions;
use crate::options::window::WindowOptions;

/// Takes the inputs one at a time, so that only one file's working memory is held.
pub fn report(
    inputs: impl Iterator<Item = Result<Input>>,
    keeps_charts: bool,
    filter: &FilterOptions,
    window: &WindowOptions,
    stop: &Receiver<()>,
) -> Result<Report> {
    let mut failure = None;
    let summaries = window
        .narrow(inputs)
        .map(|input| summarise(Excerpt::new(input?, filter, window)?, keeps_charts, stop));
    let report = Report::new(
        summaries.map_while(|summary| summary.map_err(|error| failure = Some(error)).ok()),
    );
    failure.map_or(Ok(report), Err)
}

fn summarise(mut excerpt: Excerpt, keeps_charts: bool, stop: &Receiver<()>) -> Result<Summary> {
    let mut summary = Summary::new(&excerpt.header);
    if keeps_charts {
        summary.keep_charts();
    }
    summary.set_file(&excerpt.input.name);
    excerpt.feed(&mut summary, stop)?;
    excerpt.input.remarks().into_iter().for_each(|remark| summary.remark(remark));
    Ok(summary)
}

impl Consumer for Summary {
    fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        Summary::set_window(self, since, until);
    }

    #[inline(always)]
    fn push(&mut self, item: &Item) {
        Summary::push(self, item);
    }
}
