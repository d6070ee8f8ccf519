//! The part of an input that the options pick. A report, a table of spans and a trace all read one,
//! so that their figures agree.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use crossbeam_channel::Receiver;
use kfd_events::internal::Filter;
use kfd_events::recording::{Header, Stream};
use kfd_events::{BootTime, Item};

use super::input::{Input, open_all};
use super::selection::FilterOptions;
use super::window::{Window, WindowOptions};

#[derive(Debug, Args)]
pub struct InputOptions {
    /// Recordings, folders of them, kernel logs, jobs' output, HSA_SVM_PROFILE logs, amd-smi's events or bare kernel lines, plain or gzipped; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: FilterOptions,
    #[command(flatten)]
    pub window: WindowOptions,
}

impl InputOptions {
    /// Opens each input that bears on the window when its turn comes.
    pub fn open(&self, wants_progress: bool) -> impl Iterator<Item = Result<Input>> {
        self.wait_for_recorders();
        self.window.narrow(open_all(&self.files, wants_progress, self.window.has_time_of_day()))
    }

    pub fn wait_for_recorders(&self) {
        if self.window.may_reach_now() {
            Stream::wait_for_recorders(&self.files);
        }
    }
}

/// It gets the items outside the window too, because a stall can reach across an edge.
pub trait Consumer {
    fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>);

    fn pause_window(&mut self, start: BootTime, end: BootTime);

    fn push(&mut self, item: &Item);

    /// Takes an item that the options leave out.
    fn skip(&mut self, item: &Item);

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

    /// Closes the input if it can be opened again, so that any number of excerpts can wait their turn.
    pub fn set_aside(self) -> WaitingExcerpt {
        let Self { input, header, filter, window } = self;
        let input = match input.stream() {
            Some(stream) => WaitingInput::Closed(stream.clone()),
            None => WaitingInput::Pipe(input.into()),
        };
        WaitingExcerpt { input, header, filter, window }
    }

    pub fn feed(&mut self, consumer: &mut impl Consumer, stop: &Receiver<()>) -> Result<()> {
        self.feed_quietly(consumer, stop)?;
        self.input.warn_of_remarks();
        Ok(())
    }

    pub fn feed_quietly(
        &mut self,
        consumer: &mut impl Consumer,
        stop: &Receiver<()>,
    ) -> Result<()> {
        let Self { input, filter, window, .. } = self;
        let is_whole = window.is_whole();
        consumer.set_window(window.since, window.until);
        while input.read(
            stop,
            #[inline(always)]
            |mut item| {
                if !is_whole {
                    window.advance(&item);
                    if let Some((start, end)) = window.pause.take() {
                        consumer.pause_window(start, end);
                    }
                    consumer.set_window(window.since, window.until);
                }
                let is_outside = !is_whole && item.time().is_none() && !window.is_inside();
                if !is_outside && filter.keeps(&mut item) {
                    consumer.push(&item);
                } else {
                    consumer.skip(&item);
                }
            },
        )? && consumer.wants_more()
        {}
        Ok(())
    }
}

pub struct WaitingExcerpt {
    input: WaitingInput,
    pub header: Header,
    filter: Filter,
    window: Window,
}

enum WaitingInput {
    /// It stays open, because it can be read only once.
    Pipe(Box<Input>),
    Closed(Stream),
}

impl WaitingExcerpt {
    pub fn open(self) -> Result<Excerpt> {
        let Self { input, header, filter, window } = self;
        let input = match input {
            WaitingInput::Pipe(input) => *input,
            WaitingInput::Closed(stream) => Input::open(stream, true)?,
        };
        Ok(Excerpt { input, header, filter, window })
    }
}
