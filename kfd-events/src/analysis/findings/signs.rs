//! The tests of the rules that stand by themselves.

use super::{Hit, Job, Run, remedies};
use crate::analysis::report::figures::Bounce;
use crate::analysis::spans::{Ending, Stall};
use crate::analysis::summary::totals::Sum;
use crate::analysis::trust::{BlindSpot, Trust};
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::kind::EventMask;
use crate::event::text::Text;
use crate::event::units::SECOND_NS;
use crate::event::words::{Bytes, Count, ErrorNumber, Nanos};
use crate::event::xnack::Xnack;

/// Fewer round trips are a program that fetches its results a few times.
pub(crate) const PING_PONG_TRIPS: u64 = 5;
const MANY_MIGRATIONS: u64 = 10;
/// The driver pushes a whole range out of VRAM at once, so a few migrations can hold a great deal.
const MUCH_VRAM_BYTES: u64 = 64 << 20;
const LONG_ENOUGH_TO_WONDER_NS: u64 = 10 * SECOND_NS;
const MAX_EVIDENCE: usize = 3;

pub(super) fn hit(summary: String, evidence: impl IntoIterator<Item = String>) -> Hit {
    Hit { summary, evidence: evidence.into_iter().take(MAX_EVIDENCE).collect(), ..Hit::default() }
}

fn opened_by(trigger: Option<EvictionTrigger>) -> String {
    format!(
        "it began with: {}",
        trigger.map_or("an eviction that was not seen", EvictionTrigger::meaning)
    )
}

/// A finding about a stall that did not end, with its cause if that is known.
fn unended(stall: &Stall, summary: String, reading: String) -> Hit {
    let cause =
        (!stall.blame.is_open_question()).then(|| format!("it was stopped {}", stall.blame));
    let other_remedy = (!stall.blame.is_guess()).then_some(remedies::HANG_WITH_CAUSE);
    Hit {
        other_remedy,
        ..hit(summary, [reading, opened_by(stall.trigger)].into_iter().chain(cause))
    }
}

/// The longest stall that did not end, unless a VM fault opened it. That has a finding of its own.
fn unclosed_eviction(job: &Job) -> Option<Stall> {
    job.totals.unclosed.filter(|stall| stall.blame.cause != Cause::VmFault)
}

pub(super) fn hang(job: &Job) -> Option<Hit> {
    let stall = unclosed_eviction(job)?;
    let (title, waited) = (job.report.title(), Nanos(stall.waited_ns()));
    let is_long = stall.waited_ns() >= SECOND_NS;
    let summary = match stall.ending {
        Ending::Open if stall.is_retried => format!("{title} is still stopped after {waited}"),
        Ending::Exit if is_long => format!("{title} was stopped for {waited}, and never ran again"),
        _ => return None,
    };
    let retried = match stall.retries {
        0 => "its queues were not restored before it exited".into(),
        retries => format!("the driver kept failing to restore it ({})", Count(retries, "retry")),
    };
    // A report that is taken during a storm often catches a stall that is about to end.
    let hit = unended(&stall, summary, retried);
    let other_remedy = hit.other_remedy.filter(|_| is_long);
    Some(Hit { is_mild: !is_long, without_remedy: !is_long, other_remedy, ..hit })
}

pub(super) fn open_stall(job: &Job) -> Option<Hit> {
    let stall =
        unclosed_eviction(job).filter(|stall| stall.ending == Ending::Open && !stall.is_retried)?;
    let (title, took) = (job.report.title(), Nanos(stall.duration_ns()));
    let is_certain = stall.waited_until == stall.end;
    let is_like_an_exit = stall.trigger == Some(EvictionTrigger::Userptr) && stall.retries == 0;
    let summary = match is_certain {
        true => format!("{title} is still stopped after {took}"),
        false => format!("{title} has an eviction that is still open after {took}"),
    };
    let reading = match (is_certain, is_like_an_exit) {
        (true, _) => "its queues have not been restored, and it has not exited",
        (_, true) => "nothing is retrying it; a normal exit leaves one like it",
        _ => "nothing is retrying it; the process may have exited, or the restore was missed",
    };
    let is_mild = is_like_an_exit || stall.duration_ns() < SECOND_NS;
    let hit = unended(&stall, summary, reading.into());
    let other_remedy = hit.other_remedy.filter(|_| !is_mild);
    Some(Hit { is_mild, without_remedy: is_mild, other_remedy, ..hit })
}

pub(super) fn eviction_before_reset(job: &Job) -> Option<Hit> {
    let stall =
        job.totals.unclosed.filter(|stall| stall.trigger != Some(EvictionTrigger::Suspend))?;
    let took = Nanos(stall.reset?.nanos_since(stall.start));
    let summary = format!("an eviction of {} ended in a reset after {took}", job.report.title());
    let cost = (stall.waited_ns() > 0)
        .then(|| format!("it was stopped for {} in all", Nanos(stall.waited_ns())));
    Some(hit(summary, [opened_by(stall.trigger)].into_iter().chain(cost)))
}

pub(super) fn stopped_by_reset(job: &Job) -> Option<Hit> {
    let by_reset = job.totals.waited_by_trigger.get(&Some(EvictionTrigger::Suspend)).copied();
    let stays_stopped =
        job.totals.unclosed.filter(|stall| stall.ending == Ending::Reset && stall.is_ongoing());
    let title = job.report.title();
    match stays_stopped {
        Some(stall) => {
            let summary = format!(
                "{title} has not run since a reset, and has been stopped for {}",
                Nanos(stall.waited_ns())
            );
            let evidence = "a reset of any GPU stops the queues of every process".into();
            Some(Hit { is_mild: stall.waited_ns() < SECOND_NS, ..hit(summary, [evidence]) })
        }
        None if job.is_held_up() && job.is_mostly(&[EvictionTrigger::Suspend]) => {
            let summary = format!("{title} was stopped for {} by a reset", Nanos(by_reset?));
            let evidence = opened_by(Some(EvictionTrigger::Suspend));
            Some(Hit { is_mild: true, without_remedy: true, ..hit(summary, [evidence]) })
        }
        None => None,
    }
}

pub(super) fn ping_pong(job: &Job) -> Option<Hit> {
    let all = job.run.digest.bounces.get(&job.totals.id)?;
    let bounces: Vec<&Bounce> =
        all.iter().filter(|b| b.by_page_faults && b.round_trips >= PING_PONG_TRIPS).collect();
    let moved = bounces.iter().map(|bounce| bounce.bytes_moved()).fold(0, u64::saturating_add);
    let moved = moved.min(job.totals.bytes_moved());
    let ranges = Count(bounces.len() as u64, "range");
    let summary = format!(
        "{} bounces {ranges} between host and GPU, moving {}{}",
        job.report.title(),
        if job.report.migrations.upper_bound { "up to " } else { "" },
        Bytes(moved)
    );
    let describe = |bounce: &&Bounce| {
        let name = bounce
            .name
            .as_ref()
            .map(|name| format!("\"{}\", ", Text::new(name)))
            .unwrap_or_default();
        let (size, trips) = (Bytes(bounce.size_bytes), Count(bounce.round_trips, "round trip"));
        let how = if bounce.is_prefetched {
            "prefetched to the GPU and faulted back"
        } else {
            "driven by page faults"
        };
        let doubt = match bounce.is_one_piece && bounce.name.is_none() {
            true => "; the driver does not tell whether that is one buffer or a new one each time",
            false => "",
        };
        format!("{name}{size} at {:#x}: {trips}, {how}{doubt}", bounce.address)
    };
    (!bounces.is_empty()).then(|| Hit {
        without_remedy: job.run.lacks_vram(),
        other_remedy: (bounces[0].is_prefetched && !job.run.lacks_vram())
            .then_some(remedies::ALREADY_PREFETCHED),
        ..hit(summary, bounces.iter().map(describe))
    })
}

pub(super) fn vram_migrations(job: &Job) -> Option<Hit> {
    let count = job.totals.get(Sum::VramMigrations);
    let summary = format!("memory of {} was pushed out of VRAM to make room", job.report.title());
    let size = job.totals.get(Sum::VramMigrationBytes);
    let evidence = format!(
        "{} had the trigger ttm_eviction, for ranges of {} in all",
        Count(count, "migration"),
        Bytes(size)
    );
    ((count >= MANY_MIGRATIONS || size >= MUCH_VRAM_BYTES) && !job.run.lacks_vram())
        .then(|| hit(summary, [evidence]))
}

pub(super) fn failed_migrations(job: &Job) -> Option<Hit> {
    let (failed, all) = (job.totals.get(Sum::FailedMigrations), job.totals.get(Sum::Migrations));
    let summary =
        format!("{failed} of {} of {} failed", Count(all, "migration"), job.report.title());
    let errors = job
        .totals
        .failures
        .iter()
        .map(|(&errno, count)| format!("{count} with {}", ErrorNumber(errno)));
    (failed > 0).then(|| hit(summary, errors))
}

pub(super) fn slow_migrations(job: &Job) -> Option<Hit> {
    let [busy_ns, by_cpu_ns, to_gpu, to_system] =
        [Sum::MigratingNanos, Sum::CpuFaultNanos, Sum::TimedBytesToGpu, Sum::TimedBytesToSystem]
            .map(|sum| job.totals.get(sum));
    let (moved, observed_ns) = (to_gpu.saturating_add(to_system), job.report.observed_ns);
    // A byte a nanosecond is a twentieth of what the slowest link carries.
    if busy_ns < SECOND_NS.max(observed_ns / 4) || moved >= busy_ns {
        return None;
    }
    let is_by_cpu = by_cpu_ns > busy_ns / 2;
    let (why, took) = if is_by_cpu { (" on CPU faults", by_cpu_ns) } else { ("", busy_ns) };
    let summary = format!(
        "migrations{why} took {} of {} in {}",
        Nanos(took),
        Nanos(observed_ns),
        job.report.title()
    );
    let speed = (u128::from(moved) * u128::from(SECOND_NS) / u128::from(busy_ns)) as u64;
    let evidence = match job.report.migrations.upper_bound {
        true => {
            format!("all migrations moved up to {}, at {}/s or less", Bytes(moved), Bytes(speed))
        }
        false => format!("all migrations moved {} at only {}/s", Bytes(moved), Bytes(speed)),
    };
    let is_prefetched = job.totals.get(Sum::PrefetchNanos) > (busy_ns - by_cpu_ns.min(busy_ns)) / 2;
    let remedy = if is_prefetched { remedies::ALREADY_PREFETCHED } else { remedies::PREFETCH };
    let other_remedy = (!is_by_cpu).then_some(remedy);
    Some(Hit { other_remedy, ..hit(summary, [evidence]) })
}

pub(super) fn no_evictions(run: &Run) -> Option<Hit> {
    let is_clear = |(totals, report)| {
        let job = Job { run, totals, report };
        job.is_in_the_clear()
            && slow_migrations(&job).is_none()
            && totals.get(Sum::Open) == 0
            && totals.get(Sum::LeftByReset) == 0
    };
    let is_proved =
        run.digest.trust.objection(EventMask::QUEUES).is_none() && run.digest.rest.is_none();
    if !is_proved
        || run.has_vm_faults
        || !run.digest.processes.iter().zip(run.processes).all(is_clear)
    {
        return None;
    }
    let left_out = run.source.coverage.blind_spots.contains(&BlindSpot::ChildrenLeftOut);
    let (whose, advice) = match left_out {
        true => ("the command's own process", "its children were not watched"),
        false => ("the GPU's work", "look elsewhere"),
    };
    let summary = match run.processes.iter().filter_map(|process| process.stalls.possible_ns).max()
    {
        None | Some(0) => format!("no evictions stopped {whose}: {advice}"),
        Some(most) => format!(
            "evictions cost {whose} at most {}, which rules them out: {advice}",
            Nanos(most)
        ),
    };
    Some(hit(summary, [format!("every eviction in {} was seen", Nanos(run.source.observed_ns))]))
}

pub(super) fn xnack_off(run: &Run) -> Option<Hit> {
    let header = run.digest.header();
    let setting = header.environment.iter().find(|(name, _)| name == "HSA_XNACK");
    let (summary, setting) =
        match (setting.map(|(_, value)| &**value), Xnack::of(&header.coverage.gpus)) {
            // A watcher's environment says nothing of the jobs that it watches.
            _ if !Trust::is_about_a_job(header) || !header.pids.is_empty() && setting.is_none() => {
                return None;
            }
            (Some("0"), Xnack::OnRequest | Xnack::OnByDefault) => {
                ("any managed memory stayed on the host", "HSA_XNACK=0")
            }
            // Most jobs leave it unset and use no managed memory, so a brief one is not told.
            (None, Xnack::OnRequest) if run.source.observed_ns >= LONG_ENOUGH_TO_WONDER_NS => (
                "if the job uses managed memory, that may have stayed on the host",
                "HSA_XNACK was not set at its start",
            ),
            _ => return None,
        };
    let is_still = run.digest.processes.iter().all(|totals| {
        totals.best_of(Sum::PageFaults, Sum::CountedPageFaults) == 0
            && totals.get(Sum::Migrations) <= totals.get(Sum::QueuePrefetches)
    });
    let is_proved =
        run.digest.trust.objection(EventMask::MIGRATIONS | EventMask::PAGE_FAULTS).is_none();
    let evidence = format!("{setting}, and the job had no page fault or migration of its own");
    (is_still && is_proved && !run.lacks_vram()).then(|| hit(summary.into(), [evidence]))
}

pub(super) fn events_lost(run: &Run) -> Option<Hit> {
    let trust = &run.digest.trust;
    let counted = (trust.lost_events > 0)
        .then(|| format!("at least {} lost for certain", Count(trust.lost_events, "event")));
    let evidence =
        [format!("the stream marks {}", Count(trust.loss_items, "gap"))].into_iter().chain(counted);
    (trust.loss_items > 0)
        .then(|| hit("events may be missing, so some figures are lower bounds".into(), evidence))
}

pub(super) fn gpu_removed(run: &Run) -> Option<Hit> {
    let count = run.digest.trust.gpus_removed;
    let evidence =
        "the driver stopped listing it: it was unplugged, unbound or fell off the bus".into();
    (count > 0).then(|| hit(format!("{} disappeared", Count(count, "GPU")), [evidence]))
}
