//! Reads inputs into a report.

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::Item;
use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::Header;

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
    let summaries = window
        .narrow(inputs)
        .map(|input| summarise(input?, keeps_charts, filter, window, stop, &mut ()));
    let report = Report::new(
        summaries.map_while(|summary| summary.map_err(|error| failure = Some(error)).ok()),
    );
    failure.map_or(Ok(report), Err)
}

/// Sees the same items as a summary, so that its figures agree with the report's.
pub trait Bystander {
    fn begin(&mut self, _header: &Header) {}

    fn push(&mut self, _item: &Item, _window: &Window) {}

    /// It is asked after each read.
    fn wants_more(&mut self) -> bool {
        true
    }
}

impl Bystander for () {}

pub fn summarise(
    mut input: Input,
    keeps_charts: bool,
    filter: &FilterOptions,
    window: &WindowOptions,
    stop: &Receiver<()>,
    bystander: &mut impl Bystander,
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
    bystander.begin(&header);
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
                bystander.push(&item, &window);
            }
        },
    )? && bystander.wants_more()
    {}
    input.warn_of_remarks();
    input.remarks().into_iter().for_each(|remark| summary.remark(remark));
    Ok(summary)
}
