//! `health`: whether each GPU is fit for jobs, with an exit status that a script can trust.

pub mod device;
mod host;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use kfd_events::internal::{Action, GpuHealth, Tone, health};
use kfd_events::recording::Stream;
use kfd_events::{Text, Topology};
use serde::Serialize;

use crate::options::values::{self, Moment};
use crate::options::window::WindowOptions;
use crate::options::{Format, FormatOption, input, output, summary};
use crate::status;
use crate::terminal::say;
use crate::terminal::style::Style;

#[derive(Debug, Args)]
pub struct Options {
    /// Saved kernel logs, recordings or a recorder's folder; this host if there is none
    #[arg(value_name = "FILE", conflicts_with_all = ["recorder", "sysfs"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: FormatOption,
    /// Count no error from before this, such as -24h. A GPU that was lost earlier in its boot is still lost
    #[arg(long, value_name = "TIME", value_parser = values::moment, allow_hyphen_values = true)]
    since: Option<Moment>,
    /// The flight recorder's folder, which is read if it is there
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kfd-watch")]
    recorder: PathBuf,
    /// The folder that holds topology/
    #[arg(long, value_name = "DIR", default_value = Topology::SYSFS)]
    sysfs: PathBuf,
}

#[derive(Debug, Serialize)]
struct Document<'a> {
    gpus: &'a [GpuHealth],
}

/// A scheduler drains a node for the status 1, so no failure of the command itself may give that.
pub fn run(options: &Options) -> u8 {
    let gpus = match options.files.is_empty() {
        true => host::check(&options.sysfs, &options.recorder, options.since),
        false => check_files(&options.files, options.since),
    };
    let gpus = gpus.unwrap_or_else(|error| {
        vec![GpuHealth {
            host: None,
            pci: None,
            action: Action::Unknown,
            reason: format!("{error:#}"),
        }]
    });
    let written = match options.format.format {
        Format::Json => output::json_document(io::stdout().lock(), &Document { gpus: &gpus }),
        Format::Text => write_text(&gpus),
    };
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        say::warning(format_args!("cannot write to standard output: {error}"));
    }
    match gpus.iter().map(|gpu| gpu.action).max() {
        Some(Action::None) => status::DONE,
        Some(Action::Reboot | Action::Service) => status::NEEDS_ACTION,
        Some(Action::Unknown) | None => status::CANNOT_TELL,
    }
}

fn check_files(files: &[PathBuf], since: Option<Moment>) -> Result<Vec<GpuHealth>> {
    let window = WindowOptions::since(since);
    Stream::wait_for_recorders(files);
    let [whole, recent] =
        summary::whole_and_part(input::open_all(files, true, window.has_time_of_day()), &window)?;
    Ok(health(&whole, &recent, None))
}

fn write_text(gpus: &[GpuHealth]) -> io::Result<()> {
    let (mut stdout, style) = (io::stdout().lock(), Style::for_stream(&io::stdout()));
    for GpuHealth { host, pci, action, reason } in gpus {
        let tone = match action {
            Action::None => Tone::Good,
            Action::Unknown => Tone::Warning,
            Action::Reboot | Action::Service => Tone::Critical,
        };
        let host = host.as_ref().map(|host| format!("{}  ", Text::new(host))).unwrap_or_default();
        let device = pci.map_or("(not named)".into(), |pci| pci.to_string());
        writeln!(
            stdout,
            "{host}{device:<12}  {:<7}  {}",
            style.paint(tone, action.name()),
            Text::new(reason)
        )?;
    }
    Ok(())
}
