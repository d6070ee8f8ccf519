//! `replay`: prints a file's events as `watch` would have.

use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::Args;
use crossbeam_channel::Receiver;
use kfd_events::recording::Stream;
use kfd_events::{Fact, Item, Note};

use crate::options::excerpt::InputOptions;
use crate::options::input::Input;
use crate::options::window::Window;
use crate::status;
use crate::terminal::print::{PrintOptions, Printer};
use crate::terminal::{say, signals};

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    print: PrintOptions,
    #[command(flatten)]
    input: InputOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let stop = signals::stop_requests(status::DONE)?;
    let mut printer = Printer::new(&options.print, None);
    let mut status = status::DONE;
    let has_several = Stream::find(&options.input.files).len() > 1;
    for input in options.input.open(!io::stdout().is_terminal()) {
        let replayed =
            input.and_then(|input| replay(input, has_several, &options.input, &mut printer, &stop));
        printer.flush()?;
        // One bad file does not cost the others.
        if let Err(error) = replayed {
            say::error(format_args!("{error:#}"));
            status = status::FAILED;
        }
        if printer.is_done() || !stop.is_empty() {
            break;
        }
    }
    Ok(status)
}

fn replay(
    mut input: Input,
    has_several: bool,
    options: &InputOptions,
    printer: &mut Printer,
    stop: &Receiver<()>,
) -> Result<()> {
    let mut header = input.header().clone();
    let mut filter = options.filter.filter(&mut header)?;
    let mut window = Window::new(&options.window, &input)?;
    printer.begin(&header, has_several.then_some(&input.name));
    if header.coverage.simulated {
        say::note(format_args!("{} was recorded from the simulator", input.name));
    }
    let mut more = true;
    while more && !printer.is_done() {
        more = input.read(stop, |mut item| {
            window.advance(&item);
            let is_inside = match &item {
                Item::Loss(loss) => window.overlaps(loss.since, loss.until),
                Item::Note(Note { fact: Fact::Unrecorded(gap), .. }) => {
                    window.overlaps(gap.since, gap.until)
                }
                _ => window.is_inside(),
            };
            if filter.keeps(&mut item) {
                printer.push(&item, is_inside);
            }
        })?;
        printer.write_out();
    }
    input.warn_of_remarks();
    Ok(())
}
