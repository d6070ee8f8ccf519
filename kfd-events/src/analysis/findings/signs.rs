//! The tests of the rules that stand by themselves.

use super::{Device, Hit, Job, Run};
use crate::analysis::report::figures::{Bounce, KindCoverage};
use crate::analysis::spans::Ending;
use crate::analysis::summary::processes::Sum;
use crate::model::codes::EvictionTrigger;
use crate::model::coverage::Processes;
use crate::model::event::Detail;
use crate::model::kind::EventMask;
use crate::model::text::Text;
use crate::model::throttle::ThrottleReasons;
use crate::model::units::SECOND_NS;
use crate::model::words::{Bytes, Count, ErrorNumber, Nanos};

/// Fewer round trips are a program that fetches its results a few times.
const PING_PONG_TRIPS: u64 = 5;
const MANY_MIGRATIONS: u64 = 10;
const MAX_EVIDENCE: usize = 3;

fn hit(summary: String, evidence: impl IntoIterator<Item = String>) -> Hit {
    Hit { summary, evidence: evidence.into_iter().take(MAX_EVIDENCE).collect(), ..Hit::default() }
}

fn opened_by(trigger: Option<EvictionTrigger>) -> String {
    format!(
        "it began with: {}",
        trigger.map_or("an eviction that was not seen", EvictionTrigger::meaning)
    )
}

pub(super) fn hang(job: &Job) -> Option<Hit> {
    let stall = job.totals.unclosed.filter(|stall| stall.retries > 0)?;
    let (title, waited) = (job.report.title(), Nanos(stall.waited_ns()));
    let is_long = stall.waited_ns() >= SECOND_NS;
    let summary = match stall.ending {
        Ending::Open if stall.waited_until == stall.end => {
            format!("{title} is still stopped after {waited}")
        }
        Ending::Exit if is_long => format!("{title} was stopped for {waited}, and never ran again"),
        _ => return None,
    };
    let retried =
        format!("the driver kept failing to restore it ({})", Count(stall.retries, "retry"));
    Some(Hit { is_mild: !is_long, ..hit(summary, [retried, opened_by(stall.trigger)]) })
}

pub(super) fn open_stall(job: &Job) -> Option<Hit> {
    let is_unretried = |stall: &crate::analysis::spans::Stall| {
        stall.retries == 0 || stall.waited_until < stall.end
    };
    let stall =
        job.totals.unclosed.filter(|stall| stall.ending == Ending::Open && is_unretried(stall))?;
    let is_like_an_exit = stall.trigger == Some(EvictionTrigger::Userptr) && stall.retries == 0;
    let summary = format!(
        "{} has an eviction that is still open after {}",
        job.report.title(),
        Nanos(stall.duration_ns())
    );
    let reading = match is_like_an_exit {
        true => "nothing is retrying it; a normal exit leaves one like it",
        false => "nothing is retrying it; the process may have exited, or the restore was missed",
    };
    let is_mild = is_like_an_exit || stall.duration_ns() < SECOND_NS;
    Some(Hit { is_mild, ..hit(summary, [reading.into(), opened_by(stall.trigger)]) })
}

pub(super) fn eviction_before_reset(job: &Job) -> Option<Hit> {
    let stall = job
        .totals
        .unclosed
        .filter(|stall| stall.ending == Ending::Reset && stall.waited_ns() > 0)?;
    let is_cause =
        stall.trigger != Some(EvictionTrigger::Suspend) && job.run.digest.devices.has_reset();
    let summary = format!(
        "an eviction of {} ended in a reset after {}",
        job.report.title(),
        Nanos(stall.waited_ns())
    );
    is_cause.then(|| Hit {
        without_remedy: !job.run.has_gpu(&["gfx1103"]),
        ..hit(summary, [opened_by(stall.trigger)])
    })
}

pub(super) fn ping_pong(job: &Job) -> Option<Hit> {
    let all = job.run.digest.bounces.get(&job.report.pid)?;
    let bounces: Vec<&Bounce> =
        all.iter().filter(|b| b.by_page_faults && b.round_trips >= PING_PONG_TRIPS).collect();
    let moved = bounces.iter().map(|bounce| bounce.bytes_moved()).fold(0, u64::saturating_add);
    let ranges = Count(bounces.len() as u64, "range");
    let summary = format!(
        "{} bounces {ranges} between host and GPU, moving {}",
        job.report.title(),
        Bytes(moved)
    );
    let describe = |bounce: &&Bounce| {
        let name = bounce
            .name
            .as_ref()
            .map(|name| format!("\"{}\", ", Text::new(name)))
            .unwrap_or_default();
        let (size, trips) = (Bytes(bounce.size_bytes), Count(bounce.round_trips, "round trip"));
        format!("{name}{size} at {:#x}: {trips}, driven by page faults", bounce.address)
    };
    (!bounces.is_empty()).then(|| Hit {
        without_remedy: job.run.has_only_apus(),
        ..hit(summary, bounces.iter().map(describe))
    })
}

pub(super) fn vram_migrations(job: &Job) -> Option<Hit> {
    let count = job.totals.get(Sum::VramMigrations);
    let summary = format!("memory of {} was pushed out of VRAM to make room", job.report.title());
    (count >= MANY_MIGRATIONS && !job.run.has_only_apus()).then(|| {
        hit(summary, [format!("{} had the trigger ttm_eviction", Count(count, "migration"))])
    })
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

impl Device<'_> {
    fn title(&self) -> String {
        match (self.report.pci, self.report.gpu_id) {
            (Some(pci), _) => format!("GPU {pci}"),
            (None, Some(gpu)) => format!("GPU id {gpu}"),
            (None, None) => "a GPU".into(),
        }
    }
}

pub(super) fn reset(device: &Device) -> Option<Hit> {
    let resets = device.incidents.iter().filter(|incident| incident.is_reset()).map(|reset| {
        let cause = match &reset.detail {
            Detail::GpuPreReset { cause: Some(cause), .. } => format!("cause: {cause}"),
            _ => "the driver gave no cause; `dmesg` has it".into(),
        };
        match reset.end.map(|end| end.nanos_since(reset.time)) {
            None => format!("{cause}; it was not seen to finish"),
            Some(0) => cause,
            Some(took) => format!("{cause}; it took {}", Nanos(took)),
        }
    });
    let summary = format!("{} had {}", device.title(), Count(device.report.resets, "reset"));
    (device.report.resets > 0).then(|| hit(summary, resets))
}

pub(super) fn vm_fault(device: &Device) -> Option<Hit> {
    let faults = || {
        device.incidents.iter().filter_map(|fault| match &fault.detail {
            Detail::VmFault { tid, task } => Some((fault, tid, task)),
            _ => None,
        })
    };
    let evidence = faults().map(|(fault, tid, task)| {
        format!("by the process of thread {tid} \"{task}\", in {}", Count(fault.reports, "report"))
    });
    let pid = faults().next().and_then(|(first, ..)| first.pid);
    let pid = pid.filter(|_| faults().all(|(fault, ..)| fault.pid == pid));
    let summary = format!(
        "{} had {} (illegal memory access)",
        device.title(),
        Count(device.report.vm_faults, "VM fault")
    );
    (device.report.vm_faults > 0).then(|| Hit { pid, ..hit(summary, evidence) })
}

pub(super) fn throttling(device: &Device) -> Option<Hit> {
    let bits = device.incidents.iter().fold(0, |bits, incident| match incident.detail {
        Detail::ThermalThrottle { reasons, .. } => bits | reasons.bits(),
        _ => bits,
    });
    let reasons = ThrottleReasons::from_bits(bits);
    let names: Vec<_> = reasons.names().collect();
    let summary =
        format!("{} was throttled ({})", device.title(), Count(device.report.throttles, "report"));
    let evidence = match names.is_empty() {
        true => "the driver named no limit".into(),
        false => format!("limits reached: {}", names.join(", ")),
    };
    // A GPU under full load is meant to run at its power limit.
    let (is_mild, without_remedy) =
        (reasons.is_power() && !reasons.is_thermal(), !reasons.is_thermal());
    (device.report.throttles > 0).then(|| Hit {
        is_mild,
        without_remedy,
        ..hit(summary, [evidence])
    })
}

impl Run<'_> {
    /// Whether silence in these kinds proves anything.
    fn vouches_for(&self, events: EventMask) -> bool {
        let is_complete =
            |kind| self.source.coverage.kinds.get(&kind) == Some(&KindCoverage::Complete);
        self.digest.seen.blind_spot(&self.digest.header).is_none()
            && events.kinds().all(is_complete)
    }
}

pub(super) fn no_evictions(run: &Run) -> Option<Hit> {
    let is_clear = |(totals, report)| {
        let job = Job { run, totals, report };
        let unresolved =
            [Sum::Open, Sum::LeftByReset, Sum::DoubtfulNanos].map(|sum| job.totals.get(sum));
        !job.is_held_up() && !job.totals.missed_part_of_a_stall() && unresolved == [0; 3]
    };
    let is_proved = run.vouches_for(EventMask::QUEUES) && run.digest.other_processes.is_none();
    if !is_proved || !run.digest.processes.iter().zip(run.processes).all(is_clear) {
        return None;
    }
    let summary = match run.processes.iter().map(|process| process.stalls.stopped_ns).max() {
        None | Some(0) => "no evictions stopped the GPU's work: look elsewhere".into(),
        Some(most) => {
            format!("evictions cost only {}, which rules them out: look elsewhere", Nanos(most))
        }
    };
    Some(hit(summary, [format!("every eviction in {} was seen", Nanos(run.source.observed_ns))]))
}

pub(super) fn xnack_off(run: &Run) -> Option<Hit> {
    let header = &run.digest.header;
    // A watcher's environment says nothing of the jobs that it watches.
    let is_set_off = header.coverage.processes != Processes::All
        && header.environment.iter().any(|(name, value)| name == "HSA_XNACK" && value == "0");
    let is_still = run
        .digest
        .processes
        .iter()
        .all(|totals| totals.get(Sum::PageFaults) + totals.get(Sum::Migrations) == 0);
    let applies = run.has_gpu(&["gfx90a", "gfx942", "gfx950"]) && !run.has_only_apus();
    (is_set_off
        && is_still
        && applies
        && run.vouches_for(EventMask::MIGRATIONS | EventMask::PAGE_FAULTS))
    .then(|| {
        let evidence = "HSA_XNACK=0, and there was no page fault or migration".into();
        hit("any managed memory stayed on the host".into(), [evidence])
    })
}

pub(super) fn events_lost(run: &Run) -> Option<Hit> {
    let seen = &run.digest.seen;
    let counted = (seen.lost_events > 0)
        .then(|| format!("at least {} lost for certain", Count(seen.lost_events, "event")));
    let evidence =
        [format!("the stream marks {}", Count(seen.loss_items, "gap"))].into_iter().chain(counted);
    (seen.loss_items > 0)
        .then(|| hit("events may be missing, so some figures are lower bounds".into(), evidence))
}

pub(super) fn gpu_removed(run: &Run) -> Option<Hit> {
    let count = run.digest.seen.gpus_removed;
    let evidence =
        "the driver stopped listing it: it was unplugged, unbound or fell off the bus".into();
    (count > 0).then(|| hit(format!("{} disappeared", Count(count, "GPU")), [evidence]))
}
