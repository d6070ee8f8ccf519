//! `doctor`: what this host can report, what is in the way, and how to fix it. It changes nothing.

mod access;
mod check;
mod gpus;
mod history;
mod settings;
mod xnack;

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use kfd_events::internal::{Tone, has_host_pids, host_readings, process_status, process_totals};
use kfd_events::render::Nanos;
use kfd_events::{Pid, Text};
use serde::Serialize;

use crate::advice::sudo::SUDO_KFD_WATCH;
use crate::options::{DriverOptions, EventOptions, Format, FormatOption, output};
use crate::status;
use crate::terminal::style::Style;
use check::{Check, Status};

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    format: FormatOption,
    #[command(flatten)]
    driver: DriverOptions,
}

#[derive(Debug, Serialize)]
struct Process {
    pid: Pid,
    name: Option<Text>,
    evicted_ns: u64,
}

#[derive(Debug, Serialize)]
struct Diagnosis {
    can_collect: bool,
    simulated: bool,
    checks: Vec<Check>,
    processes: Vec<Process>,
}

pub fn run(options: &Options) -> Result<u8> {
    let diagnosis = diagnose(&options.driver);
    let written = match options.format.format {
        Format::Json => output::json_document(io::stdout().lock(), &diagnosis),
        Format::Text => write_text(&diagnosis),
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(if diagnosis.can_collect { status::DONE } else { status::FAILED }),
    }
}

fn diagnose(driver: &DriverOptions) -> Diagnosis {
    let simulated = driver.simulate.is_some();
    // This comes first, because the trial subscription adds this process to the driver's list.
    let processes = if simulated { Vec::new() } else { processes(driver) };
    let (builder, _simulator) = driver.builder(&EventOptions::default());
    let trial = builder
        .open_timeout(std::time::Duration::from_secs(1))
        .start()
        .map(|collector| collector.coverage());
    let topology = driver.topology();

    let mut checks = access::checks(&trial, simulated);
    checks.extend(gpus::checks(&topology, trial.as_ref().ok()));
    if !simulated {
        let gpus = topology.as_ref().map_or(&[][..], |topology| &topology.gpus);
        checks.extend(topology.iter().flat_map(xnack::checks));
        checks.extend(settings::checks(&settings::Host::read(host_readings(), gpus)));
        checks.extend(history::known_problems(gpus));
        checks.extend(history::incidents(gpus));
    }
    checks.extend(processes.iter().map(|process| {
        let name = process.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let summary = format!(
            "pid {}{name} has been evicted for {} so far",
            process.pid,
            Nanos(process.evicted_ns)
        );
        let fix = format!(
            "find out why: {SUDO_KFD_WATCH} --pid {} --record FILE, then kfd-watch report FILE",
            process.pid
        );
        Check::warning_if(process.evicted_ns >= 1_000_000_000, "process", summary, fix)
    }));
    Diagnosis { can_collect: trial.is_ok(), simulated, checks, processes }
}

fn processes(driver: &DriverOptions) -> Vec<Process> {
    let mut processes: Vec<Process> = process_totals(&driver.sysfs)
        .into_iter()
        .map(|(pid, totals)| Process {
            pid,
            name: has_host_pids().then(|| process_status(pid)).flatten().map(|status| status.name),
            evicted_ns: totals.evicted_ms.saturating_mul(1_000_000),
        })
        .collect();
    processes.sort_by_key(|process| std::cmp::Reverse(process.evicted_ns));
    processes
}

fn write_text(diagnosis: &Diagnosis) -> io::Result<()> {
    let (mut stdout, style) = (io::stdout().lock(), Style::for_stream(&io::stdout()));
    for check in &diagnosis.checks {
        let label = match check.status {
            Status::Fine => style.paint(Tone::Good, "fine"),
            Status::Warning => style.paint(Tone::Warning, "warning"),
            Status::Problem => style.paint(Tone::Critical, "problem"),
        };
        writeln!(stdout, "{label:<7}  {}", Text::new(&check.summary))?;
        check
            .fix
            .iter()
            .try_for_each(|fix| writeln!(stdout, "         fix: {}", Text::new(fix)))?;
    }
    let verdict = match (diagnosis.can_collect, diagnosis.simulated) {
        (true, true) => "Events can be collected from the simulator.",
        (true, false) => "Events can be collected.",
        (false, _) => {
            "Events cannot be collected here. Files can still be read, and --simulate shows the tool at work."
        }
    };
    writeln!(stdout, "\n{verdict}")
}
