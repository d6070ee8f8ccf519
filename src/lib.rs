//! `kfd-watch`: arguments and presentation over the `kfd-events` library.

mod advice;
mod cli;
mod commands;
mod help;
mod options;
mod status;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::cli::{Cli, Command};
use crate::commands::{
    diff, doctor, health, inspect, list, manual, replay, report, run, serve, spans, top, trace,
    watch,
};
use crate::terminal::{say, signals};

/// Runs the tool.
pub fn main() -> ExitCode {
    if let Some(status) =
        run::stages::enter().or_else(run::sudo::watcher::enter).or_else(health::device::enter)
    {
        return status.into();
    }
    signals::survive_file_size_limit();
    let outcome = match cli::parse() {
        Command::Watch(options) => watch::run(&options),
        Command::Top(options) => top::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::List(options) => list::run(&options),
        Command::Replay(options) => replay::run(&options),
        Command::Report(options) => report::run(&options),
        Command::Diff(options) => diff::run(&options),
        Command::Spans(options) => spans::run(&options),
        Command::Trace(options) => trace::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Health(options) => Ok(health::run(&options)),
        Command::Serve(options) => serve::run(&options),
        Command::Completions { shell } => manual::completions(Cli::command(), shell),
        Command::Man => manual::page(Cli::command()),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return status::DONE;
        }
        say::error(format_args!("{error:#}"));
        if let Some(kfd_events::Error::NoDriver { .. } | kfd_events::Error::Topology { .. }) =
            error.downcast_ref()
        {
            say::note(
                "to try the tool without a GPU, add --simulate; `kfd-watch doctor` tells more",
            );
        }
        status::FAILED
    }))
}

/// Whether whoever read our output has had enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
