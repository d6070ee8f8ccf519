//! `trace`: a timeline in Chrome's JSON format, which Perfetto opens.

mod host_trace;
mod timeline;
mod writer;

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use flate2::Compression;
use flate2::write::GzEncoder;
use kfd_events::Coverage;
use kfd_events::recording::Header;

use crate::options::input::{Input, InputOptions};
use crate::options::output;
use crate::options::selection::{Filter, Window};
use crate::status;
use crate::terminal::{say, signals};
use host_trace::HostTrace;
use timeline::Timeline;
use writer::{Timebase, TraceWriter};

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
    let host = options.merge.as_deref().map(HostTrace::read).transpose()?;
    let sources = options.input.files.iter().map(|path| open(path, &options.input, host.is_some()));
    let sources = sources.collect::<Result<Vec<Source>>>()?;

    let mut file = output::create(&path, options.force)?;
    let written = if path.extension().is_some_and(|extension| extension == "gz") {
        let mut packed = GzEncoder::new(&mut file, Compression::fast());
        write(&mut packed, sources, host.as_ref(), &stop).and_then(|()| Ok(packed.try_finish()?))
    } else {
        write(&mut file, sources, host.as_ref(), &stop)
    };
    written.with_context(|| format!("cannot make {}", path.display()))?;
    Ok(status::DONE)
}

fn open(path: &std::path::Path, options: &InputOptions, needs_wall_clock: bool) -> Result<Source> {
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

fn write(
    output: &mut dyn Write,
    sources: Vec<Source>,
    host: Option<&HostTrace>,
    stop: &crossbeam_channel::Receiver<()>,
) -> Result<()> {
    let mut output = BufWriter::with_capacity(1 << 16, output);
    let (before, after) =
        host.map_or((r#"{"displayTimeUnit":"ms","traceEvents":["#, "]}\n"), HostTrace::halves);
    output.write_all(before.as_bytes())?;
    let mut writer = TraceWriter::new(&mut output, host);
    // Other boots are laid on the clock of the earliest, so that no time is negative.
    let earliest_boot = sources.iter().filter_map(|source| source.header.wall_clock_offset).min();
    let first_boot = sources.first().map(|source| source.header.boot_id.clone());
    let is_one_boot =
        sources.iter().all(|source| Some(&source.header.boot_id) == first_boot.as_ref());
    let has_several = sources.len() > 1;
    let mut failure = Ok(());
    for Source { mut input, header, filter, window } in sources {
        let timebase = match (host, header.wall_clock_offset.zip(earliest_boot)) {
            (Some(host), Some((offset, _))) => Timebase::Wall { offset, base: host.base_ns },
            (None, Some((offset, base))) if !is_one_boot => Timebase::Wall { offset, base },
            _ => Timebase::Boot,
        };
        writer.begin(timebase);
        let label = has_several.then(|| input.name.clone());
        let mut timeline = Timeline::new(&header, window, label, &mut writer);
        let mut read = Ok(true);
        while matches!(read, Ok(true)) && timeline.is_writable() {
            read = input.read(stop, |item| timeline.push(&item, filter.keeps(&item)));
        }
        timeline.finish();
        input.warn_of_remarks();
        failure = failure.and(read.map(drop));
    }
    let extent = writer.finish()?;
    if let (Some(host), Some(extent)) = (host, extent)
        && !host.overlaps(extent)
    {
        say::warning(
            "the recording and the trace do not overlap in time; are they from the same run?",
        );
    }
    output.write_all(after.as_bytes())?;
    output.flush()?;
    failure
}
