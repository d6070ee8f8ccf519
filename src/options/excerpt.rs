//! The part of an input that the options pick. A report and a table of spans both read one, so
//! that their figures agree.

use anyhow::Result;
use crossbeam_channel::Receiver;
use kfd_events::analysis::Filter;
use kfd_events::recording::Header;
use kfd_events::{BootTime, Item};

use crate::options::input::Input;
use crate::options::selection::FilterOptions;
use crate::options::window::{Window, WindowOptions};

/// It gets the items outside the window too, because a stall can reach across an edge.
pub trait Consumer {
    fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>);

    fn push(&mut self, item: &Item);

    /// It is asked after each read.
    fn wants_more(&mut self) -> bool {
        true
    }
}

pub struct Excerpt {
    pub input: Input,
    /// The input's header, narrowed to what the filter lets through.
    pub header: Header,
    filter: Filter,
    window: Window,
}

impl Excerpt {
    pub fn new(input: Input, filter: &FilterOptions, window: &WindowOptions) -> Result<Self> {
        let mut header = input.header().clone();
        let filter = filter.filter(&mut header)?;
        Ok(Self { window: Window::new(window, &input)?, input, header, filter })
    }

    pub fn feed(&mut self, consumer: &mut impl Consumer, stop: &Receiver<()>) -> Result<()> {
        let Self { input, filter, window, .. } = self;
        let is_whole = window.is_whole();
        consumer.set_window(window.since, window.until);
        while input.read(
            stop,
            #[inline(always)]
            |mut item| {
                if !is_whole {
                    window.advance(&item);
                    consumer.set_window(window.since, window.until);
                    if item.time().is_none() && !window.is_inside() {
                        return;
                    }
                }
                if filter.keeps(&mut item) {
                    consumer.push(&item);
                }
            },
        )? && consumer.wants_more()
        {}
        input.warn_of_remarks();
        Ok(())
    }
}
