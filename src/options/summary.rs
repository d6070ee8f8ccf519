//! Reads inputs into a report.

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::analysis::{Report, Summary};
use kfd_events::{BootTime, Gpu, Item};

use super::excerpt::{Consumer, Excerpt};
use super::input::Input;
use super::selection::FilterOptions;
use super::window::WindowOptions;

/// Takes the inputs one at a time, so that only one file's working memory is held.
pub fn report(
    inputs: impl Iterator<Item = Result<Input>>,
    keeps_charts: bool,
    filter: &FilterOptions,
    window: &WindowOptions,
    stop: &Receiver<()>,
) -> Result<Report> {
    let summaries = window
        .narrow(inputs)
        .map(|input| summarise(Excerpt::new(input?, filter, window)?, keeps_charts, stop));
    Report::try_new(summaries)
}

/// The report on this host's own log.
pub fn report_on_kernel_log(gpus: &[Gpu]) -> Result<Report> {
    let mut log = Input::from_kernel_log(gpus.to_vec())?;
    let mut summary = Summary::new(log.header());
    while log.read(&crossbeam_channel::never(), |item| summary.push(&item))? {}
    Ok(Report::new([summary]))
}

/// The report on all of the inputs, and that on their part in the window.
pub fn whole_and_part(
    inputs: impl Iterator<Item = Result<Input>>,
    window: &WindowOptions,
) -> Result<[Report; 2]> {
    let (mut wholes, mut parts) = (Vec::new(), Vec::new());
    for input in inputs {
        let mut excerpt = Excerpt::new(input?, &FilterOptions::default(), window)?;
        let mut both = WholeAndPart([(); 2].map(|()| Summary::new(&excerpt.header)));
        excerpt.feed_quietly(&mut both, &crossbeam_channel::never())?;
        let [whole, part] = both.0;
        wholes.push(whole);
        parts.push(part);
    }
    Ok([wholes, parts].map(Report::new))
}

struct WholeAndPart([Summary; 2]);

impl Consumer for WholeAndPart {
    fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.0[1].set_window(since, until);
    }

    fn pause_window(&mut self, start: BootTime, end: BootTime) {
        self.0[1].pause_window(start, end);
    }

    fn push(&mut self, item: &Item) {
        self.0.iter_mut().for_each(|summary| summary.push(item));
    }

    fn skip(&mut self, item: &Item) {
        self.0[0].push(item);
        self.0[1].skip(item);
    }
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

    fn pause_window(&mut self, start: BootTime, end: BootTime) {
        Summary::pause_window(self, start, end);
    }

    #[inline(always)]
    fn push(&mut self, item: &Item) {
        Summary::push(self, item);
    }

    fn skip(&mut self, item: &Item) {
        Summary::skip(self, item);
    }
}
