//! `trace`: a timeline in Chrome's JSON format, which Perfetto opens.

use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use crossbeam_channel::Receiver;
use kfd_events::recording::Stream;
use kfd_events::render::{Bytes, OtherTrace, Trace, TraceClock};
use kfd_events::{BootTime, Item};

use crate::options::excerpt::{Consumer, Excerpt, InputOptions, WaitingExcerpt};
use crate::options::input::{self, Input};
use crate::options::output;
use crate::status;
use crate::terminal::{say, signals};

/// The other trace is held in memory, so its size is limited.
const LARGEST_MERGE: u64 = 2 << 30;

#[derive(Debug, Args)]
pub struct Options {
    /// The trace to write, gzipped if its name ends in .gz; - is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Put the events into a copy of this PyTorch (Kineto) trace, on its clock; up to 2 GiB unpacked
    #[arg(long, value_name = "TRACE")]
    merge: Option<PathBuf>,
    /// Overwrite OUT even if it is a recording
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    input: InputOptions,
}

pub fn run(options: &Options) -> Result<u8> {
    let stop = signals::stop_requests(status::FAILED)?;
    let path = output::expand(&options.output);

    // Whatever can be refused is refused before the output is touched.
    let inputs = || options.input.files.iter().chain(&options.merge);
    if inputs().filter(|input| input::is_standard_stream(input)).count() > 1 {
        bail!(
            "standard input can be read only once: give - for one input, and files for the others"
        );
    }
    output::refuse_if_in_use(&path, inputs())?;
    let sources = options.input.open(true).map(|input| check(input?, &path, options));
    let sources = sources.collect::<Result<Vec<WaitingExcerpt>>>()?;
    let clock = match &options.merge {
        Some(other) => TraceClock::MergedInto(read_other_trace(other)?),
        None => shared_clock(&sources),
    };

    let mut file = output::create(&path, options.force)?;
    let written = write(&mut file, clock, sources, &stop);
    written.with_context(|| format!("the trace {} is incomplete", path.display()))?;
    Ok(status::DONE)
}

fn check(input: Input, output: &Path, options: &Options) -> Result<WaitingExcerpt> {
    let files = input.stream().into_iter().flat_map(Stream::files);
    output::refuse_if_in_use(output, &Vec::from_iter(files.map(PathBuf::from)))?;
    if options.merge.is_some() && input.header().wall_clock_offset.is_none() {
        bail!(
            "{} does not know the wall clock, so it cannot be lined up with another trace: use a \
             recording (--record), or leave out --merge",
            input.name
        );
    }
    Ok(Excerpt::new(input, &options.input.filter, &options.input.window)?.set_aside())
}

fn read_other_trace(path: &Path) -> Result<OtherTrace> {
    let name = path.display();
    let Some(bytes) = input::read_whole(path, LARGEST_MERGE)? else {
        bail!(
            "cannot merge with {name}: it holds more than the limit of {}; profile fewer steps, or \
             leave out --merge",
            Bytes(LARGEST_MERGE)
        );
    };
    OtherTrace::new(bytes).or_else(|error| {
        bail!("cannot merge with {name}: {error}; write one with PyTorch's export_chrome_trace")
    })
}

/// Inputs from different boots are placed by the wall clock. It is counted from the earliest boot,
/// so that no time is negative.
fn shared_clock(sources: &[WaitingExcerpt]) -> TraceClock {
    let is_one_boot =
        sources.iter().all(|source| source.header.boot_id == sources[0].header.boot_id);
    match sources.iter().filter_map(|source| source.header.wall_clock_offset).min() {
        Some(earliest_boot) if !is_one_boot => TraceClock::Wall(earliest_boot),
        _ => TraceClock::Boot,
    }
}

fn write(
    output: &mut dyn Write,
    clock: TraceClock,
    sources: Vec<WaitingExcerpt>,
    stop: &Receiver<()>,
) -> Result<()> {
    let mut trace = Trace::new(output, clock)?;
    let (mut first_failure, has_several) = (Ok(()), sources.len() > 1);
    for source in sources {
        // The trace stays usable after an input fails, and still gets the other inputs.
        match add_input(&mut trace, source, has_several, stop) {
            Ok(written) => written?,
            Err(error) => first_failure = first_failure.and(Err(error)),
        }
        if !stop.is_empty() {
            break;
        }
    }
    if trace.misses_other_trace() {
        say::warning(
            "the recording and the trace do not overlap in time; are they from the same run?",
        );
    }
    trace.finish()?;
    first_failure
}

/// The outer error is the input's, and the inner one is the output's.
fn add_input(
    trace: &mut Trace<impl Write>,
    source: WaitingExcerpt,
    has_several: bool,
    stop: &Receiver<()>,
) -> Result<io::Result<()>> {
    let mut excerpt = source.open()?;
    trace.begin_input(&excerpt.header, has_several.then_some(&excerpt.input.name));
    let mut output = Output { trace, written: Ok(()) };
    let read = excerpt.feed(&mut output, stop);
    if !stop.is_empty() {
        say::warning(format_args!("interrupted: the trace ends with {}", excerpt.input.name));
    }
    if output.written.is_ok() {
        read?;
    }
    Ok(output.written)
}

/// It keeps its first error, and writes nothing after that.
struct Output<'a, W> {
    trace: &'a mut Trace<W>,
    written: io::Result<()>,
}

impl<W: Write> Consumer for Output<'_, W> {
    fn set_window(&mut self, since: Option<BootTime>, until: Option<BootTime>) {
        self.trace.set_window(since, until);
    }

    fn pause_window(&mut self, start: BootTime, end: BootTime) {
        self.trace.pause_window(start, end);
    }

    fn push(&mut self, item: &Item) {
        if self.written.is_ok() {
            self.written = self.trace.push(item);
        }
    }

    fn skip(&mut self, item: &Item) {
        self.trace.skip(item);
    }

    fn wants_more(&mut self) -> bool {
        self.written.is_ok()
    }
}
