//! The findings about one process, apart from the causes of its stalls.

use super::causes::FREE_VRAM;
use super::explain;
use super::matches::Match;
use super::problems::{Problem, Sign};
use super::progress;
use super::views::ProcessView;
use crate::analysis::report::figures::Severity::{Critical, Info, Warning};
use crate::analysis::report::figures::{Bounce, Owner};
use crate::analysis::report::totals::process::Sum;
use crate::analysis::track::span::{Ending, Stall};
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::text::Text;
use crate::event::units::SECOND_NS;
use crate::event::words::{Bytes, Count, ErrorNumber, Nanos, Share};

pub(super) const RULES: &[fn(&ProcessView<'_>) -> Option<Match>] = &[
    hang,
    eviction_before_reset,
    stopped_by_reset,
    ping_pong,
    slow_migrations,
    vram_migrations,
    failed_migrations,
    open_stall,
    progress::no_progress,
    progress::stopped_earlier,
];

const RESTART: &str =
    "save the kernel's log, and then restart the process:\n$ sudo dmesg >dmesg.txt";
const PREFETCH: &str = "prefetch the range with hipMemPrefetchAsync, or allocate it with hipMalloc";
const ALREADY_PREFETCHED: &str = "the job already prefetches, so move less: keep the CPU off the range \
    between kernels, or keep it in hipMalloc memory and copy what the CPU needs";

fn hang(process: &ProcessView<'_>) -> Option<Match> {
    let stall = unclosed_eviction(process)?;
    let (title, waited) = (process.report.title(), Nanos(stall.certain_ns()));
    // A report that is taken during a storm often catches a short stall that is about to end.
    let is_long = stall.certain_ns() >= SECOND_NS;
    let summary = match stall.ending {
        Ending::Open if stall.is_retried => format!("{title} is still stopped after {waited}"),
        Ending::Exit if is_long => format!("{title} was stopped for {waited}, and never ran again"),
        _ => return None,
    };
    let retried = match stall.retries {
        0 => "its queues were not restored before it exited".into(),
        retries => format!("the driver kept failing to restore it ({})", Count(retries, "retry")),
    };
    let found =
        Match::new("hang", if is_long { Critical } else { Warning }, summary).evidence([retried]);
    Some(with_opening(found, process, &stall).remedy_if(is_long, RESTART))
}

fn open_stall(process: &ProcessView<'_>) -> Option<Match> {
    let stall = unclosed_eviction(process)
        .filter(|stall| stall.ending == Ending::Open && !stall.is_retried)?;
    let (title, took) = (process.report.title(), Nanos(stall.duration_ns()));
    let is_certain = stall.certain_until == stall.end;
    let is_like_an_exit = stall.trigger == Some(EvictionTrigger::Userptr) && stall.retries == 0;
    let summary = match is_certain {
        true => format!("{title} is still stopped after {took}"),
        false => format!("{title} has an eviction that is still open after {took}"),
    };
    let reading = match (is_certain, is_like_an_exit) {
        (true, _) => "its queues have not been restored, and it has not exited",
        (_, true) => "nothing is retrying it; this is normal when a process exits",
        _ => "nothing is retrying it; the process may have exited, or the restore was missed",
    };
    let is_serious = !is_like_an_exit && stall.duration_ns() >= SECOND_NS;
    let found = Match::new("open_stall", if is_serious { Warning } else { Info }, summary)
        .evidence([reading.into()]);
    let needs_proof = is_serious && stall.blame.is_guess() && !explain::applies(process);
    Some(Match {
        needs_proof,
        ..with_opening(found, process, &stall).remedy_if(is_serious, RESTART)
    })
}

/// The longest stall that did not end, unless a VM fault opened it. That has a finding of its own.
fn unclosed_eviction(process: &ProcessView<'_>) -> Option<Stall> {
    process.totals.unclosed.filter(|stall| stall.blame.cause != Cause::VmFault)
}

fn opened_by(trigger: Option<EvictionTrigger>) -> Option<String> {
    match trigger {
        Some(trigger) => Some(format!("the stall began when {}", explain::opening(trigger)?)),
        None => Some("the start of the stall was not seen".into()),
    }
}

/// Adds a stall's trigger and cause, unless the finding about the process's main cause has them.
fn with_opening(found: Match, process: &ProcessView<'_>, stall: &Stall) -> Match {
    let main = process.report.causes.first().filter(|_| explain::applies(process));
    if main.is_some_and(|main| main.cause == stall.blame.cause)
        && process.is_mostly(stall.trigger.as_slice())
    {
        return found;
    }
    let cause = (!stall.blame.is_unexplained()).then(|| format!("it was stopped {}", stall.blame));
    found.evidence(opened_by(stall.trigger)).evidence(cause)
}

fn eviction_before_reset(process: &ProcessView<'_>) -> Option<Match> {
    let stall = unclosed_eviction(process)
        .filter(|stall| stall.trigger != Some(EvictionTrigger::Suspend))?;
    let took = Nanos(stall.reset?.nanos_since(stall.start));
    let summary =
        format!("an eviction of {} ended in a reset after {took}", process.report.title());
    // The finding for a process that has not run since has the time.
    let cost = (stall.certain_ns() > 0 && !stall.is_ongoing())
        .then(|| format!("it was stopped for {} in all", Nanos(stall.certain_ns())));
    Some(
        Match::new("eviction_before_reset", Critical, summary)
            .owner(Owner::Software)
            .evidence(opened_by(stall.trigger))
            .evidence(cost)
            .advice(process.input.advice_for_sign(Sign::EvictionBeforeReset)),
    )
}

fn stopped_by_reset(process: &ProcessView<'_>) -> Option<Match> {
    const ID: &str = "stopped_by_reset";
    let title = process.report.title();
    if let Some(stall) = unclosed_eviction(process)
        .filter(|stall| stall.ending == Ending::Reset && stall.is_ongoing())
    {
        let summary = format!(
            "{title} has not run since a reset, and has been stopped for {}",
            Nanos(stall.certain_ns())
        );
        let found = Match::new(
            ID,
            if stall.certain_ns() >= SECOND_NS { Critical } else { Warning },
            summary,
        )
        .evidence(["a reset of any GPU stops the queues of every process".into()])
        .remedy("restart the process: the driver does not restore its queues after a reset");
        return Some(found);
    }
    let by_reset = Nanos(*process.totals.certain_by_trigger.get(&Some(EvictionTrigger::Suspend))?);
    if !(process.is_held_up() && process.is_mostly(&[EvictionTrigger::Suspend])) {
        return None;
    }
    let summary = format!("{title} was stopped for {by_reset} by a reset");
    Some(Match::new(ID, Warning, summary))
}

fn ping_pong(process: &ProcessView<'_>) -> Option<Match> {
    let all = process.input.finished.bounces.get(&process.totals.id)?;
    let bounces: Vec<&Bounce> = all.iter().filter(|bounce| bounce.is_ping_pong()).collect();
    let remedy = if bounces.first()?.is_prefetched { ALREADY_PREFETCHED } else { PREFETCH };
    let moved = bounces.iter().map(|bounce| bounce.bytes_moved()).fold(0, u64::saturating_add);
    let summary = format!(
        "{} bounces {} between host and GPU, moving {}{}",
        process.report.title(),
        Count(bounces.len() as u64, "range"),
        if process.report.migrations.upper_bound { "up to " } else { "" },
        Bytes(moved.min(process.totals.bytes_moved()))
    );
    Some(
        Match::new("ping_pong", Warning, summary)
            .owner(Owner::Job)
            .evidence(bounces.into_iter().map(describe_bounce))
            .remedy_if(!process.input.lacks_vram(), remedy),
    )
}

fn describe_bounce(bounce: &Bounce) -> String {
    let name =
        bounce.name.as_ref().map(|name| format!("\"{}\", ", Text::new(name))).unwrap_or_default();
    let (size, trips) = (Bytes(bounce.size_bytes), Count(bounce.round_trips, "round trip"));
    let how = if bounce.is_prefetched {
        "prefetched to the GPU and faulted back"
    } else {
        "driven by page faults"
    };
    let caveat = match bounce.is_one_piece && bounce.name.is_none() {
        true => "; it may also be a new buffer each time, at the same address",
        false => "",
    };
    format!("{name}{size} at {:#x}: {trips}, {how}{caveat}", bounce.address)
}

fn vram_migrations(process: &ProcessView<'_>) -> Option<Match> {
    const MANY_MIGRATIONS: u64 = 10;
    /// The driver pushes a whole range out of VRAM at once, so a few migrations can hold a great deal.
    const MANY_BYTES: u64 = 64 << 20;
    let (count, size) =
        (process.totals.get(Sum::VramMigrations), process.totals.get(Sum::VramMigrationBytes));
    if (count < MANY_MIGRATIONS && size < MANY_BYTES) || process.input.lacks_vram() {
        return None;
    }
    let summary =
        format!("memory of {} was pushed out of VRAM to make room", process.report.title());
    let evidence = format!(
        "the driver made {} for that, of {} in all",
        Count(count, "migration"),
        Bytes(size)
    );
    Some(
        Match::new("vram_migrations", Warning, summary)
            .owner(Owner::Job)
            .evidence([evidence])
            .remedy(FREE_VRAM),
    )
}

fn failed_migrations(process: &ProcessView<'_>) -> Option<Match> {
    let (failed, all) =
        (process.totals.get(Sum::FailedMigrations), process.totals.get(Sum::Migrations));
    let summary =
        format!("{failed} of {} of {} failed", Count(all, "migration"), process.report.title());
    let errors = process
        .totals
        .failures
        .iter()
        .map(|(&errno, count)| format!("{count} with {}", ErrorNumber(errno)));
    (failed > 0).then(|| Match::new("failed_migrations", Warning, summary).evidence(errors))
}

pub(super) fn slow_migrations(process: &ProcessView<'_>) -> Option<Match> {
    const BY_CPU_FAULTS: Problem = Problem::reported(
        "before threads write to a buffer that the GPU has used, touch it from one thread or \
         prefetch it to the host (hipMemPrefetchAsync)",
        &[],
        &["ROCm/rocm-libraries/pull/12323"],
    );
    let [busy_ns, by_cpu_ns, to_gpu, to_system] =
        [Sum::MigratingNanos, Sum::CpuFaultNanos, Sum::TimedBytesToGpu, Sum::TimedBytesToSystem]
            .map(|sum| process.totals.get(sum));
    let (moved, observed_ns) = (to_gpu.saturating_add(to_system), process.report.observed_ns);
    // A byte a nanosecond is a twentieth of what the slowest link carries.
    if busy_ns < SECOND_NS.max(observed_ns / 4) || moved >= busy_ns {
        return None;
    }

    let is_by_cpu = by_cpu_ns > busy_ns / 2;
    let (why, took) = if is_by_cpu { (", on CPU faults", by_cpu_ns) } else { ("", busy_ns) };
    let summary = format!(
        "{} spent {} of {} ({}) in slow migrations{why}",
        process.report.title(),
        Nanos(took),
        Nanos(observed_ns),
        Share(took, observed_ns)
    );
    let speed = Bytes((u128::from(moved) * u128::from(SECOND_NS) / u128::from(busy_ns)) as u64);
    let evidence = match process.report.migrations.upper_bound {
        true => format!("all migrations moved up to {}, at {speed}/s or less", Bytes(moved)),
        false => format!("all migrations moved {} at only {speed}/s", Bytes(moved)),
    };
    let found =
        Match::new("slow_migrations", Warning, summary).owner(Owner::Job).evidence([evidence]);
    Some(if is_by_cpu {
        found.advice(process.input.advice_for(&BY_CPU_FAULTS))
    } else if process.totals.get(Sum::PrefetchNanos) > (busy_ns - by_cpu_ns) / 2 {
        found.remedy(ALREADY_PREFETCHED)
    } else {
        found.remedy(PREFETCH)
    })
}
