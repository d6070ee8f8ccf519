//! `trace`: a timeline in Chrome's JSON format, which Perfetto opens.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use flate2::Compression;
use flate2::write::GzEncoder;
use kfd_events::Coverage;
use kfd_events::recording::Header;
use kfd_events::render::{OtherTrace, Trace, TraceClock};

use crate::options::input::{self, Input, InputOptions};
use crate::options::output;
use crate::options::selection::{Filter, Window};
use crate::status;
use crate::terminal::{say, signals};

#[derive(Debug, Args)]
pub struct Options {
    /// The trace to write, gzipped if its name ends in .gz; - is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Put the events into a copy of this PyTorch (Kineto) trace, on its clock
    #[arg(long, value_name = "TRACE")]
    merge: Option<PathBuf>,
    /// Overwrite OUT even if it is a recording
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    input: InputOptions,
}

struct Source {
    input: Input,
    header: Header,
    filter: Filter,
    window: Window,
}

pub fn run(options: &Options) -> Result<u8> {
    let stop = signals::stop_requests(status::FAILED)?;
    let path = output::expand(&options.output, &Header::capture(Coverage::default()));
    if options
        .input
        .files
        .iter()
        .chain(&options.merge)
        .any(|input| output::is_same_file(input, &path))
    {
        bail!("{} is also an input: choose another name for the trace", path.display());
    }
    // Whatever can be refused is refused before the output is touched.
    let other = options.merge.as_deref().map(read_other_trace).transpose()?;
    let sources =
        options.input.files.iter().map(|path| open(path, &options.input, other.is_some()));
    let sources = sources.collect::<Result<Vec<Source>>>()?;

    let mut file = output::create(&path, options.force)?;
    let written = if path.extension().is_some_and(|extension| extension == "gz") {
        let mut packed = GzEncoder::new(&mut file, Compression::fast());
        write(&mut packed, sources, other, &stop).and_then(|()| Ok(packed.try_finish()?))
    } else {
        write(&mut file, sources, other, &stop)
    };
    written.with_context(|| format!("cannot make {}", path.display()))?;
    Ok(status::DONE)
}

fn open(path: &Path, options: &InputOptions, needs_wall_clock: bool) -> Result<Source> {
    let input = Input::open(path, true)?;
    let mut header = input.header().clone();
    if needs_wall_clock && header.wall_clock_offset.is_none() {
        bail!(
            "{} does not know the wall clock, so it cannot be lined up with another trace: use a \
             recording (--record), or leave out --merge",
            input.name
        );
    }
    let filter = Filter::new(&options.filter, &mut header)?;
    let window = Window::new(&options.window, &header)?;
    Ok(Source { input, header, filter, window })
}

fn read_other_trace(path: &Path) -> Result<OtherTrace> {
    let mut bytes = Vec::new();
    input::open_bytes(path)?
        .0
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    OtherTrace::new(bytes).with_context(|| {
        format!(
            "cannot merge with {}, which should come from PyTorch's export_chrome_trace",
            path.display()
        )
    })
}

/// Inputs from different boots are placed by the wall clock. It is counted from the earliest boot,
/// so that no time is negative.
fn shared_clock(sources: &[Source]) -> TraceClock {
    let is_one_boot =
        sources.windows(2).all(|pair| pair[0].header.boot_id == pair[1].header.boot_id);
    match sources.iter().filter_map(|source| source.header.wall_clock_offset).min() {
        Some(earliest_boot) if !is_one_boot => TraceClock::Wall(earliest_boot),
        _ => TraceClock::Boot,
    }
}

fn write(
    output: &mut dyn Write,
    sources: Vec<Source>,
    other: Option<OtherTrace>,
    stop: &crossbeam_channel::Receiver<()>,
) -> Result<()> {
    let clock = other.map_or_else(|| shared_clock(&sources), TraceClock::MergedInto);
    let mut trace = Trace::new(output, clock)?;
    let has_several = sources.len() > 1;
    let mut failure = Ok(());
    for Source { mut input, header, filter, mut window } in sources {
        trace.begin_input(&header, has_several.then_some(&input.name));
        let (mut read, mut written) = (Ok(true), Ok(()));
        while matches!(read, Ok(true)) && written.is_ok() {
            read = input.read(stop, |item| {
                window.advance(item.time());
                trace.set_window(window.since, window.until);
                if !filter.keeps(&item) {
                    trace.skip(&item);
                } else if written.is_ok() {
                    written = trace.push(&item);
                }
            });
        }
        written?;
        input.warn_of_remarks();
        failure = failure.and(read.map(drop));
    }
    if trace.misses_other_trace() {
        say::warning(
            "the recording and the trace do not overlap in time; are they from the same run?",
        );
    }
    trace.finish()?;
    failure
}
