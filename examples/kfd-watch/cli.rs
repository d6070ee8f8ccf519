//! The commands, and the options that several of them share.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use kfd_events::sim::{Scenario, Simulator};
use kfd_events::{Builder, Collector, Error, EventMask, GpuSelector, Topology};

use crate::{doctor, list, replay, report, run, serve, trace, watch};

/// Shows why an AMD GPU job stalls: queue evictions, page migrations, faults, resets and throttling,
/// from the KFD driver's own events.
#[derive(Debug, Parser)]
#[command(
    name = "kfd-watch",
    version = env!("KFD_WATCH_VERSION"),
    args_conflicts_with_subcommands = true,
    after_help = "With no command, it watches. To try it without a GPU: kfd-watch --simulate\n\n\
                  Exit status: 0 done, 1 failed, 2 wrong usage, 3 a --max-* limit was broken or \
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
    /// List the GPUs
    List(list::Options),
    /// Print a file's events, as `watch` would have
    Replay(replay::Options),
    /// Say what happened in files, what it cost and what to do
    Report(report::Options),
    /// Make a timeline for Perfetto, alone or inside a PyTorch trace
    Trace(trace::Options),
    /// Run a command and report on it, without root
    Run(run::Options),
    /// Say what this host can report, what is in the way and how to fix it
    Doctor(doctor::Options),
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// For programs: one object a line for events, else one document
    Json,
}

#[derive(Debug, Args)]
pub struct FormatOption {
    /// The form of the output
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    pub format: Format,
}

/// Where live events come from.
#[derive(Debug, Clone, Args)]
pub struct DriverOptions {
    /// Read the built-in simulator, not /dev/kfd: tour, healthy, eviction-storm, ping-pong, fault-reset or churn
    #[arg(long, value_name = "SCENARIO", num_args = 0..=1, require_equals = true, default_missing_value = "tour")]
    pub simulate: Option<Scenario>,
    /// The folder that holds topology/ and proc/
    #[arg(long, value_name = "DIR", default_value = Topology::SYSFS, conflicts_with = "simulate")]
    pub sysfs: PathBuf,
}

impl DriverOptions {
    pub fn topology(&self) -> Result<Topology, Error> {
        match self.simulate {
            Some(_) => Ok(Simulator::new().topology()),
            None => Topology::read_from(&self.sysfs),
        }
    }

    /// The tool looks at the topology on its own timer, so that an idle host wakes it just once.
    pub fn builder(&self, subscribe: &EventOptions) -> (Builder, Option<Simulator>) {
        let builder = Collector::builder()
            .sysfs(&self.sysfs)
            .events(subscribe.events())
            .gpus(subscribe.gpu.iter().copied())
            .real_time(true)
            .topology_thread(false);
        match self.simulate.map(|_| Simulator::new()) {
            Some(simulator) => (builder.simulator(&simulator), Some(simulator)),
            None => (builder, None),
        }
    }
}

/// Which events of which GPUs.
#[derive(Debug, Clone, Default, Args)]
pub struct EventOptions {
    /// Kinds of event, or the groups all (default), health, power, memory, queues and process
    #[arg(long, value_name = "LIST")]
    pub events: Vec<EventMask>,
    /// GPUs, by index (3), GPU id (0x1a2b or id:6699) or PCI address
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub gpu: Vec<GpuSelector>,
}

impl EventOptions {
    pub fn events(&self) -> EventMask {
        self.events.iter().copied().reduce(EventMask::union).unwrap_or(EventMask::all())
    }
}

#[derive(Debug, Args)]
pub struct RecordOptions {
    /// Also keep a recording; %h, %p, %r and %j expand to host, pid, rank and job
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// Overwrite an existing recording
    #[arg(long)]
    pub force: bool,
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
        assert_eq!(found, include_str!("../../docs/api/kfd-watch.txt"));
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
