//! The view of a stream from which a report is made.

use super::figures::RegionReport;
use super::totals::accumulator::Accumulator;
use super::totals::finished::FinishedSummary;
use crate::analysis::track::Tracker;
use crate::analysis::track::update::{Context, Update};
use crate::analysis::track::window::Window;
use crate::event::item::Item;
use crate::event::units::BootTime;
use crate::recording::header::Header;

/// The totals of one stream so far. Push every item, then make a [`Report`](crate::analysis::Report).
#[derive(Debug, Clone)]
pub struct Summary {
    tracker: Tracker,
    totals: Accumulator,
}

impl Summary {
    /// An empty summary of the stream that `header` describes.
    pub fn new(header: &Header) -> Self {
        Self { tracker: Tracker::new(header), totals: Accumulator::new(header) }
    }

    /// Names the file that the stream comes from.
    pub fn set_file(&mut self, name: impl Into<String>) {
        self.totals.file = Some(name.into());
    }

    /// From now on counts only what lies between two times; `None` leaves that side open. Go on
    /// pushing every item. A stall that crosses an edge counts with its part inside, and if events
    /// were lost before the window, a stall may run through it unseen.
    pub fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.tracker.set_window(Window::new(since, until));
    }

    /// Leaves a stretch out of the window, which goes on after it.
    #[doc(hidden)]
    pub fn pause_window(&mut self, start: BootTime, end: BootTime) {
        self.tracker.pause_window(start, end);
    }

    /// From now on also keeps when and where things happened, so that a page of the report can draw
    /// them. That takes more time and a few megabytes more, however long the stream is.
    pub fn keep_charts(&mut self) {
        self.totals.keep_charts();
    }

    /// Adds a remark to the report's coverage, such as one of a [`Reader`](crate::recording::Reader)'s.
    pub fn remark(&mut self, remark: impl Into<String>) {
        self.totals.remarks.push(remark.into());
    }

    /// Takes the next item.
    pub fn push(&mut self, item: &Item) {
        self.push_and_share(item, |_, _| {});
    }

    /// Takes the next item, and also hands its updates to another view.
    pub(crate) fn push_and_share(
        &mut self,
        item: &Item,
        mut view: impl FnMut(Update<'_>, &Context),
    ) {
        self.tracker.push(
            item,
            #[inline(always)]
            |update, context| {
                self.totals.add(update, context);
                view(update, context);
            },
        );
    }

    /// Takes an item that is not to be counted. Its stamp still dates the lines that have none.
    pub fn skip(&mut self, item: &Item) {
        self.tracker.skip(item);
    }

    /// One recent region's figures, given that every event up to `now` has been pushed.
    pub(crate) fn region(&mut self, id: u64, now: BootTime) -> Option<RegionReport> {
        self.tracker.settle(now, |update, context| self.totals.add(update, context));
        self.totals.region(id, &self.tracker)
    }

    /// Ends the stream, and also hands its last updates to another view.
    pub(crate) fn finish(mut self, mut view: impl FnMut(Update<'_>, &Context)) -> FinishedSummary {
        self.tracker.finish(|update, context| {
            self.totals.add(update, context);
            view(update, context);
        });
        self.totals.finish(&self.tracker)
    }
}
