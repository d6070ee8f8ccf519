//! The command line.

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    diff, doctor, health, inspect, list, replay, report, run, serve, spans, top, trace, watch,
};
use crate::help;

/// Shows why an AMD GPU job stalls: queue evictions, page migrations, faults, resets and throttling,
/// from the KFD driver's own events.
#[derive(Debug, Parser)]
#[command(
    name = "kfd-watch",
    version = env!("KFD_WATCH_VERSION"),
    args_conflicts_with_subcommands = true,
    after_help = help::TOOL
)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    watch: watch::Options,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print events as they happen
    #[command(after_help = help::WATCH)]
    Watch(watch::Options),
    /// Show which processes are stopped, and why, live or from a recording
    #[command(after_help = help::TOP)]
    Top(top::options::Options),
    /// Say whether each process's GPU work advances, and which kernel it waits at
    #[command(after_help = help::INSPECT)]
    Inspect(inspect::Options),
    /// List the GPUs
    #[command(after_help = help::LIST)]
    List(list::Options),
    /// Print a file's events, as `watch` would have
    #[command(after_help = help::REPLAY)]
    Replay(replay::Options),
    /// Say what happened in files, what it cost and what to do
    #[command(after_help = help::REPORT)]
    Report(report::Options),
    /// Say whether a remedy helped, from a run before it and one after
    #[command(after_help = help::DIFF)]
    Diff(diff::Options),
    /// List each stall, page fault and migration, for pandas, DuckDB or a spreadsheet
    #[command(after_help = help::SPANS)]
    Spans(spans::Options),
    /// Make a timeline for Perfetto, alone or inside a PyTorch trace
    #[command(after_help = help::TRACE)]
    Trace(trace::Options),
    /// Run a command and report on it, without root
    #[command(after_help = help::RUN)]
    Run(run::options::Options),
    /// Say what this host can report, what is in the way and how to fix it
    #[command(after_help = help::DOCTOR)]
    Doctor(doctor::Options),
    /// Say whether each GPU is fit for jobs, or needs a reboot or service
    #[command(after_help = help::HEALTH)]
    Health(health::Options),
    /// Serve Prometheus metrics at /metrics
    #[command(after_help = help::SERVE)]
    Serve(serve::Options),
    /// Print a shell's completion script
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    #[command(after_help = help::MAN)]
    Man,
}

pub fn parse() -> Command {
    let cli = Cli::parse_from(command_first(std::env::args_os().collect()));
    cli.command.unwrap_or(Command::Watch(cli.watch))
}

/// Lets options come before their command too, as in `kfd-watch --format json list`.
fn command_first(mut words: Vec<OsString>) -> Vec<OsString> {
    let cli = Cli::command();
    let takes_next_word = |word: &str| {
        let mut options = cli.get_subcommands().flat_map(clap::Command::get_arguments);
        options.any(|option| {
            option.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
                && option.get_action().takes_values()
                && !option.is_require_equals_set()
        })
    };
    let mut index = 1;
    while let Some(word) =
        words.get(index).and_then(|word| word.to_str()).filter(|&word| word != "--")
    {
        if cli.find_subcommand(word).is_some() {
            words[1..=index].rotate_right(1);
            break;
        }
        index += 1 + usize::from(takes_next_word(word));
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn the_commands_and_options_are_as_listed() {
        let line = |command: &clap::Command| {
            let options = command
                .get_arguments()
                .filter_map(|option| Some(format!(" --{}", option.get_long()?)));
            format!("{}{}\n", command.get_name(), options.collect::<String>())
        };
        let found: String = Cli::command().get_subcommands().map(line).collect();
        assert_eq!(found, include_str!("../docs/api/kfd-watch.txt"));
    }

    #[test]
    fn a_command_moves_to_the_front_but_a_value_with_its_name_does_not() {
        let moved = |line: &str| {
            command_first(line.split(' ').map(Into::into).collect()).join(" ".as_ref())
        };
        assert_eq!(moved("k --format json --simulate list"), "k list --format json --simulate");
        assert_eq!(moved("k --record run"), "k --record run");
        assert_eq!(moved("k --record a run -- list"), "k run --record a -- list");
    }
}
