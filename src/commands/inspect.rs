//! `inspect`: whether each process's GPU work advances, and what it waits for.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use kfd_events::internal::{
    InspectedProcess, Inspection, Tone, is_privileged, kernel_log_lag_ns, process_identity,
    process_title,
};
use kfd_events::render::{Count, Nanos};
use kfd_events::{BootTime, EventMask, Gpu, Pid, Unreadable, WorkState};
use serde::Serialize;

use crate::advice::sudo::SUDO_KFD_WATCH;
use crate::options::summary::report_on_kernel_log;
use crate::options::{
    DriverOptions, EventOptions, Format, FormatOption, StackOptions, output, values,
};
use crate::status;
use crate::terminal::say;
use crate::terminal::style::Style;

/// A simulated job needs a moment to start its processes.
const SIMULATED_START: Duration = Duration::from_millis(200);
const LOG_CLOCK_ERROR_NS: u64 = 2_000_000_000;

#[derive(Debug, Args)]
pub struct Options {
    /// The processes, or their launcher; every GPU process if there is none
    #[arg(value_name = "PID", value_parser = values::pid, value_delimiter = ',')]
    pids: Vec<Pid>,
    #[command(flatten)]
    format: FormatOption,
    #[command(flatten)]
    stacks: StackOptions,
    #[command(flatten)]
    driver: DriverOptions,
}

#[derive(Debug, Serialize)]
struct Document {
    simulated: bool,
    processes: Vec<InspectedProcess>,
}

pub fn run(options: &Options) -> Result<u8> {
    let gpus = options.driver.topology()?.gpus;
    let events =
        EventOptions { events: vec![EventMask::QUEUES | EventMask::VM_FAULT], gpu: Vec::new() };
    let (builder, simulator) = options.driver.builder(&events);
    // The queues can still be read while the driver refuses new users, as it does during a reset.
    let collector = builder.open_timeout(Duration::from_millis(500)).start();
    let collector =
        collector.inspect_err(|error| say::warning(format_args!("stalls cannot be seen: {error}")));
    let inspection = Inspection::new(collector.ok(), &options.driver.sysfs);
    let playback = options.driver.play(simulator, None)?;
    if playback.is_some() {
        say::note("these processes are simulated");
        std::thread::sleep(SIMULATED_START);
    }

    let pids = choose(&inspection, &options.pids)?;
    let mut processes = inspection.run(&pids, options.stacks.are_wanted());
    if playback.is_none() {
        add_causes_from_log(&mut processes, &gpus);
    }
    let stdout = io::stdout().lock();
    match options.format.format {
        Format::Json => {
            output::json_document(stdout, &Document { simulated: playback.is_some(), processes })?
        }
        Format::Text => write_text(stdout, &processes, &gpus)?,
    }
    Ok(status::DONE)
}

fn choose(inspection: &Inspection, asked_for: &[Pid]) -> Result<Vec<Pid>> {
    let all = inspection.gpu_processes();
    if asked_for.is_empty() {
        return Ok(all);
    }
    let mut chosen = BTreeSet::new();
    for &pid in asked_for {
        let family = Vec::from_iter(
            all.iter().filter(|&&it| it == pid || inspection.descends_from(it, pid)),
        );
        match (family.is_empty(), inspection.exists(pid)) {
            (true, true) => {
                say::warning(format_args!("pid {pid} uses no GPU, and neither do its children"))
            }
            (true, false) => say::warning(format_args!("there is no process with pid {pid}")),
            _ => chosen.extend(family),
        }
    }
    ensure!(
        !chosen.is_empty(),
        "there is nothing to inspect; leave out the pids to see every GPU process"
    );
    Ok(chosen.into_iter().collect())
}

/// An earlier owner of the pid may have had the fault. The log has a clock of its own, which can be a little off.
fn is_since_its_start((logged, started): (BootTime, BootTime)) -> bool {
    logged.as_nanos().saturating_add_signed(kernel_log_lag_ns()) + LOG_CLOCK_ERROR_NS
        >= started.as_nanos()
}

/// The driver never lets a process run again after its VM fault, and only the kernel's log remembers that.
fn add_causes_from_log(processes: &mut [InspectedProcess], gpus: &[Gpu]) {
    let is_open = |it: &InspectedProcess| {
        it.may_be_stopped || (it.state == WorkState::Stopped && it.reason.is_none())
    };
    let log = processes.iter().any(is_open).then(|| report_on_kernel_log(gpus));
    let Some(Ok(report)) = log else { return };
    for process in processes.iter_mut().filter(|it| is_open(it)) {
        let started = process_identity(process.pid).and_then(|it| it.started);
        let has_faulted = report.incidents.iter().any(|incident| {
            incident.kind == "vm_fault"
                && incident.pid == Some(process.pid)
                && incident.time_ns.zip(started).is_some_and(is_since_its_start)
        });
        if has_faulted {
            (process.state, process.may_be_stopped) = (WorkState::Stopped, false);
            (process.reason, process.unreadable) = (Some("by a VM fault".into()), None);
        }
    }
}

fn write_text(mut out: impl Write, processes: &[InspectedProcess], gpus: &[Gpu]) -> io::Result<()> {
    if processes.is_empty() {
        return writeln!(out, "No process uses a GPU.");
    }
    let style = Style::for_stream(&io::stdout());
    for process in processes {
        let title = process_title(process.name.as_ref(), process.rank, Some(process.pid), None);
        let (tone, state) = state(process);
        writeln!(out, "{}: {}", style.paint(Tone::Strong, title), style.paint(tone, state))?;
        details(process, gpus).iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    let notes = notes(processes);
    if !notes.is_empty() {
        writeln!(out)?;
    }
    notes.iter().try_for_each(|note| writeln!(out, "{note}"))
}

fn state(process: &InspectedProcess) -> (Tone, String) {
    let (took, reason) = (Nanos(process.observed_ns), process.reason.as_deref());
    match process.state {
        WorkState::Stopped => (
            Tone::Critical,
            format!(
                "the driver has stopped it, {}",
                reason.unwrap_or("for a reason that was not seen")
            ),
        ),
        WorkState::NoProgress => (
            Tone::Warning,
            format!("work is waiting, and has not advanced for the {took} that it was watched"),
        ),
        WorkState::Running => (Tone::Good, "its work advances".into()),
        WorkState::Idle if process.queues.is_empty() => {
            (Tone::Warning, "it has no GPU queue yet, so the GPU is waiting for the host".into())
        }
        WorkState::Idle => (
            Tone::Warning,
            format!(
                "its queues have been empty for {took}, so the GPU is probably waiting for the host"
            ),
        ),
        _ => (
            Tone::Warning,
            format!("unknown, because {}", reason.unwrap_or("its queues could not be read")),
        ),
    }
}

fn details(process: &InspectedProcess, gpus: &[Gpu]) -> Vec<String> {
    let mut lines = Vec::from_iter(
        process.differs.then(|| "it differs from the other workers of its job".to_owned()),
    );
    lines.extend(process.stalls.iter().map(|stalls| format!("the driver stopped it for {stalls}")));
    let is_idle = process.state == WorkState::Idle;
    let shown = process
        .queues
        .iter()
        .filter(|queue| queue.waiting > 0 || (is_idle && queue.previous_kernel.is_some()));
    let mut queues =
        Vec::from_iter(shown.map(|queue| match gpus.iter().find(|gpu| gpu.id == queue.gpu_id) {
            Some(gpu) => format!("GPU {} ({}): {queue}", gpu.index, gpu.pci),
            None => format!("GPU id {}: {queue}", queue.gpu_id),
        }));
    queues.sort();
    lines.extend(queues.chunk_by(PartialEq::eq).map(|same| match same.len() {
        1 => same[0].clone(),
        count => format!("{} (in {})", same[0], Count(count as u64, "queue")),
    }));
    if is_idle {
        let command = match process.is_python {
            true => format!("py-spy dump --pid {}", process.pid),
            false => format!("gdb -batch -ex 'thread apply all bt' -p {}", process.pid),
        };
        lines.push(format!("to see what the host is doing: {command}"));
    }
    lines
}

/// What holds for several processes is said once.
fn notes(processes: &[InspectedProcess]) -> Vec<String> {
    let waiting = || processes.iter().filter(|it| it.state == WorkState::NoProgress);
    let may_be_stopped = waiting().any(|it| it.may_be_stopped);
    let is_refused = processes.iter().any(|it| it.unreadable == Some(Unreadable::Refused));
    let notes = [
        waiting().next().map(|_| {
            "A long kernel, or a collective that waits for a peer, also makes no progress."
                .to_owned()
        }),
        may_be_stopped.then(|| {
            "So does a process that the driver stopped earlier, which could not be ruled out."
                .into()
        }),
        ((may_be_stopped || is_refused) && !is_privileged())
            .then(|| format!("Root can see more: {SUDO_KFD_WATCH} inspect")),
    ];
    notes.into_iter().flatten().collect()
}
