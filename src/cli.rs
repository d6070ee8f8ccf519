//! The command line.

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    diff, doctor, health, inspect, list, replay, report, run, serve, spans, top, trace, watch,
};

/// Shows why an AMD GPU job stalls: queue evictions, page migrations, faults, resets and throttling,
/// from the KFD driver's own events.
#[derive(Debug, Parser)]
#[command(
    name = "kfd-watch",
    version = env!("KFD_WATCH_VERSION"),
    args_conflicts_with_subcommands = true,
    after_help = "With no command, it watches. To try it without a GPU: kfd-watch --simulate\n\n\
                  Exit status: 0 done, 1 failed, 2 wrong usage, 3 a --max-* limit was exceeded or \
                  could not be proved; `run` passes on its command's."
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
    Watch(watch::Options),
    /// Show which processes are stopped, and why, live or from a recording
    Top(top::options::Options),
    /// Say whether each process's GPU work advances, and which kernel it waits at
    Inspect(inspect::Options),
    /// List the GPUs
    List(list::Options),
    /// Print a file's events, as `watch` would have
    Replay(replay::Options),
    /// Say what happened in files, what it cost and what to do
    Report(report::Options),
    /// Say whether a remedy helped, from a run before it and one after
    Diff(diff::Options),
    /// List each stall, page fault and migration, for pandas, DuckDB or a spreadsheet
    Spans(spans::Options),
    /// Make a timeline for Perfetto, alone or inside a PyTorch trace
    Trace(trace::Options),
    /// Run a command and report on it, without root
    Run(run::options::Options),
    /// Say what this host can report, what is in the way and how to fix it
    Doctor(doctor::Options),
    /// Say whether each GPU is fit for jobs, or needs a reboot or service
    Health(health::Options),
    /// Serve Prometheus metrics at /metrics
    Serve(serve::Options),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page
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
