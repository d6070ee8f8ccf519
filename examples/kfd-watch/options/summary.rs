//! Reads inputs into a report.

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::analysis::{Report, Summary};

use crate::options::input::Input;
use crate::options::selection::FilterOptions;
use crate::options::window::{Window, WindowOptions};

/// Takes the inputs one at a time, so that only one file's working memory is held.
pub fn report(
    inputs: impl Iterator<Item = Result<Input>>,
    keeps_charts: bool,
    filter: &FilterOptions,
    window: &WindowOptions,
    stop: &Receiver<()>,
) -> Result<Report> {
    let mut failure = None;
    let summaries = inputs.map(|input| summarise(input?, keeps_charts, filter, window, stop));
    let report = Report::new(
        summaries.map_while(|summary| summary.map_err(|error| failure = Some(error)).ok()),
    );
    failure.map_or(Ok(report), Err)
}

fn summarise(
    mut input: Input,
    keeps_charts: bool,
    filter: &FilterOptions,
    window: &WindowOptions,
    stop: &Receiver<()>,
) -> Result<Summary> {
    let mut header = input.header().clone();
    let mut filter = filter.filter(&mut header)?;
    let mut window = Window::new(window, &input)?;
    let is_whole = window.is_whole();
    let mut summary = Summary::new(&header);
    if keeps_charts {
        summary.keep_charts();
    }
    summary.set_file(&input.name);
    summary.set_window(window.since, window.until);
    while input.read(
        stop,
        #[inline(always)]
        |mut item| {
            if !is_whole {
                window.advance(&item);
                summary.set_window(window.since, window.until);
                if item.time().is_none() && !window.is_inside() {
                    return;
                }
            }
            if filter.keeps(&mut item) {
                summary.push(&item);
            }
        },
    )? {}
    input.warn_of_remarks();
    input.remarks().into_iter().for_each(|remark| summary.remark(remark));
    Ok(summary)
}
