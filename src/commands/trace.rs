//! `trace`: a timeline in Chrome's JSON format, which Perfetto opens.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use crossbeam_channel::Receiver;
use kfd_events::recording::{Header, Stream};
use kfd_events::render::{Bytes, OtherTrace, Trace, TraceClock};

use crate::options::input::{self, Input, InputOptions};
use crate::options::output;
use crate::options::window::Window;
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

/// An input that has passed the checks.
struct Source {
    name: String,
    content: Content,
    boot_id: Option<String>,
    wall_clock_offset: Option<i64>,
    window: Window,
}

enum Content {
    /// It stays open, because it can be read only once.
    Pipe(Box<Input>),
    /// It is opened again in its turn.
    Stored(Stream),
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
    let sources = sources.collect::<Result<Vec<Source>>>()?;
    let clock = match &options.merge {
        Some(other) => TraceClock::MergedInto(read_other_trace(other)?),
        None => shared_clock(&sources),
    };

    let mut file = output::create(&path, options.force)?;
    let written = write(&mut file, clock, sources, options, &stop);
    written.with_context(|| format!("the trace {} is incomplete", path.display()))?;
    Ok(status::DONE)
}

fn check(input: Input, output: &Path, options: &Options) -> Result<Source> {
    let files = input.stream().into_iter().flat_map(Stream::files);
    output::refuse_if_in_use(output, &Vec::from_iter(files.map(PathBuf::from)))?;
    let mut header = input.header().clone();
    if options.merge.is_some() && header.wall_clock_offset.is_none() {
        bail!(
            "{} does not know the wall clock, so it cannot be lined up with another trace: use a \
             recording (--record), or leave out --merge",
            input.name
        );
    }
    options.input.filter.filter(&mut header)?;
    let window = Window::new(&options.input.window, &input)?;
    let (name, stream) = (input.name.clone(), input.stream().cloned());
    let content = stream.map_or_else(|| Content::Pipe(input.into()), Content::Stored);
    let Header { boot_id, wall_clock_offset, .. } = header;
    Ok(Source { name, content, boot_id, wall_clock_offset, window })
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
fn shared_clock(sources: &[Source]) -> TraceClock {
    let is_one_boot = sources.iter().all(|source| source.boot_id == sources[0].boot_id);
    match sources.iter().filter_map(|source| source.wall_clock_offset).min() {
        Some(earliest_boot) if !is_one_boot => TraceClock::Wall(earliest_boot),
        _ => TraceClock::Boot,
    }
}

fn write(
    output: &mut dyn Write,
    clock: TraceClock,
    sources: Vec<Source>,
    options: &Options,
    stop: &Receiver<()>,
) -> Result<()> {
    let mut trace = Trace::new(output, clock)?;
    let (mut first_failure, has_several) = (Ok(()), sources.len() > 1);
    for source in sources {
        let name = source.name.clone();
        // The trace stays usable after an input fails, and still gets the other inputs.
        match add_input(&mut trace, source, has_several, &options.input, stop) {
            Ok(written) => written?,
            Err(error) => first_failure = first_failure.and(Err(error)),
        }
        if !stop.is_empty() {
            say::warning(format_args!("interrupted: the trace ends with {name}"));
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
    Source { content, mut window, .. }: Source,
    has_several: bool,
    options: &InputOptions,
    stop: &Receiver<()>,
) -> Result<std::io::Result<()>> {
    let mut input = match content {
        Content::Pipe(input) => *input,
        Content::Stored(stream) => Input::open(stream, true)?,
    };
    let mut header = input.header().clone();
    let mut filter = options.filter.filter(&mut header)?;
    trace.begin_input(&header, has_several.then_some(&input.name));
    let (mut read, mut written) = (Ok(true), Ok(()));
    while matches!(read, Ok(true)) && written.is_ok() {
        read = input.read(stop, |mut item| {
            window.advance(&item);
            trace.set_window(window.since, window.until);
            if !filter.keeps(&mut item) || item.time().is_none() && !window.is_inside() {
                trace.skip(&item);
            } else if written.is_ok() {
                written = trace.push(&item);
            }
        });
    }
    input.warn_of_remarks();
    if written.is_ok() {
        read?;
    }
    Ok(written)
}
