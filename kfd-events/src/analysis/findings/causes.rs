//! The tests that explain why a process was held up.

use super::{Hit, Job};
use crate::analysis::report::figures::Basis;
use crate::analysis::summary::totals::Sum;
use crate::model::codes::EvictionTrigger::{self, Svm, Ttm, Userptr};
use crate::model::header::Format;
use crate::model::units::SECOND_NS;
use crate::model::words::{Bytes, Count, Nanos};

const MILLISECOND: u64 = 1_000_000;
/// Reported cases moved hundreds of thousands of pages; an idle host moves a few hundred.
const MANY_PAGES: u64 = 10_000;

/// A hit, if `holds`. Readings that the input lacks are left out of the evidence.
fn hit_if<const N: usize>(holds: bool, evidence: [Option<String>; N]) -> Option<Hit> {
    holds.then(|| Hit { evidence: evidence.into_iter().flatten().collect(), ..Hit::default() })
}

impl Job<'_> {
    fn stopped_ns(&self) -> u64 {
        self.report.stalls.stopped_ns
    }

    fn longest_ns(&self) -> u64 {
        self.report.stalls.longest.first().map_or(0, |stall| stall.duration_ns)
    }

    fn is_share_of_life(&self, nanos: u64) -> bool {
        nanos >= 15 * MILLISECOND && nanos >= self.report.observed_ns / 100
    }

    /// Whether the stalls are worth a finding: a stretch of them that a person would feel, or 1 %
    /// of the process's own life.
    pub(super) fn is_held_up(&self) -> bool {
        let is_felt = self.totals.certain_stretch.worst_excess_ns >= 250 * MILLISECOND
            || (self.stopped_ns() >= SECOND_NS && self.totals.get(Sum::CountedNanos) >= SECOND_NS);
        is_felt || self.is_share_of_life(self.stopped_ns())
    }

    /// Whether even the possible stall time is negligible, in every stretch of the process's life.
    pub(super) fn is_in_the_clear(&self) -> bool {
        self.totals.possible_stretch.worst_excess_ns < 50 * MILLISECOND
            && self.report.stalls.possible_ns.is_some_and(|nanos| !self.is_share_of_life(nanos))
    }

    /// Puts the cost in front of a cause.
    pub(super) fn explain(&self, cause: &str, mut hit: Hit) -> Hit {
        let stalls = &self.report.stalls;
        let at_least = if stalls.lower_bound { "at least " } else { "" };
        let observed = Nanos(self.report.observed_ns);
        hit.summary = format!(
            "{} was stopped {at_least}{} of {observed}",
            self.report.title(),
            Nanos(self.stopped_ns())
        );
        if !cause.is_empty() {
            hit.summary += &format!(", most likely by {cause}");
        }
        if let Some((Some(trigger), nanos)) =
            self.totals.waited_by_trigger.iter().max_by_key(|(_, nanos)| **nanos)
        {
            let percent = *nanos as f64 * 100.0 / self.stopped_ns() as f64;
            hit.evidence.insert(
                0,
                format!("{percent:.0} % of that time began with: {}", trigger.meaning()),
            );
        }
        hit.evidence.extend(self.report.candidates.iter().filter_map(|candidate| {
            let (pid, counted) = (candidate.pid?, Nanos(candidate.counted_ns?));
            Some(format!("the driver's counter says that pid {pid} was stopped {counted}"))
        }));
        hit
    }

    pub(super) fn is_mostly(&self, triggers: &[EvictionTrigger]) -> bool {
        let by_trigger = triggers
            .iter()
            .filter_map(|&trigger| self.totals.waited_by_trigger.get(&Some(trigger)));
        by_trigger.fold(0, |sum: u64, nanos| sum.saturating_add(*nanos)) > self.stopped_ns() / 2
    }

    /// Whether the host changed pages under the process. Counters name no trigger, so they may have.
    fn host_moved_pages(&self) -> bool {
        self.report.basis == Basis::Counters || self.is_mostly(&[Svm, Userptr])
    }

    fn has_retries(&self) -> bool {
        self.totals.get(Sum::Retries) > 0
    }

    fn growth(&self, counter: &str) -> u64 {
        self.run.digest.host.growth(counter, &self.totals.when_stalled)
    }

    fn rose(&self, counter: &str) -> Option<String> {
        let growth = self.growth(counter);
        (growth > 0).then(|| format!("the host's {counter} rose by {growth} across the stalls"))
    }

    fn setting(&self, name: &str) -> Option<u64> {
        self.run.digest.host.values(name).next_back()
    }

    fn reading(&self, name: &str) -> Option<u64> {
        self.totals.readings.get(name).copied()
    }

    fn has(&self, reading: &str) -> bool {
        self.reading(reading).is_some_and(|value| value > 0)
    }

    fn pages_compacted(&self) -> u64 {
        self.growth("pgmigrate_success").saturating_sub(self.growth("numa_pages_migrated"))
    }
}

pub(super) fn swapped_out(job: &Job) -> Option<Hit> {
    let swapped = job.reading("swapped_kb").filter(|&kb| kb > 0);
    // The host's swap traffic says nothing of a process that is known to have none in swap.
    let host_swaps = job.reading("swapped_kb").is_none()
        && job.growth("pswpin").max(job.growth("pswpout")) >= MANY_PAGES;
    let never_ends = job
        .totals
        .unclosed
        .is_some_and(|stall| stall.retries > 0 && stall.waited_ns() >= SECOND_NS);
    hit_if(
        job.is_mostly(&[Svm]) && never_ends && (swapped.is_some() || host_swaps),
        [
            swapped.map(|kb| format!("{} of it was in swap", Bytes(kb.saturating_mul(1024)))),
            job.rose("pswpin"),
            job.rose("pswpout"),
        ],
    )
}

pub(super) fn kernel_regression(job: &Job) -> Option<Hit> {
    let kernel = job.run.digest.header().kernel.as_deref()?;
    let is_affected = kernel == "7.0.0-28" || kernel.starts_with("7.0.0-28-");
    let whole_seconds = job.totals.get(Sum::WholeSecondStalls);
    hit_if(
        is_affected && whole_seconds > job.totals.get(Sum::Closed) / 2,
        [Some(format!(
            "{} lasted a whole number of seconds, on kernel 7.0.0-28",
            Count(whole_seconds, "stall")
        ))],
    )
}

pub(super) fn vram_pressure(job: &Job) -> Option<Hit> {
    let fullest = job.run.digest.host.values("vram_used_percent").max();
    hit_if(
        job.is_mostly(&[Ttm]) && !job.run.has_only_apus(),
        [fullest.map(|percent| format!("VRAM was up to {percent} % full"))],
    )
}

pub(super) fn numa_balancing(job: &Job) -> Option<Hit> {
    let is_on = job.setting("kernel.numa_balancing")? != 0 && job.setting("numa_multi_node")? != 0;
    let is_busy = job.growth("numa_pte_updates") >= MANY_PAGES;
    hit_if(
        job.host_moved_pages() && is_on && is_busy && job.pages_compacted() < MANY_PAGES,
        [
            job.rose("numa_pte_updates"),
            job.rose("numa_pages_migrated"),
            Some("kernel.numa_balancing is on".into()),
        ],
    )
}

pub(super) fn host_memory_short(job: &Job) -> Option<Hit> {
    let least_free = job.run.digest.host.values("mem_available_kb").min();
    hit_if(
        job.host_moved_pages()
            && job.pages_compacted() >= MANY_PAGES
            && job.growth("compact_stall") >= 10,
        [
            job.rose("compact_stall"),
            job.rose("pgmigrate_success"),
            least_free
                .map(|kb| format!("available RAM fell to {}", Bytes(kb.saturating_mul(1024)))),
        ],
    )
}

pub(super) fn compaction(job: &Job) -> Option<Hit> {
    let settings =
        job.setting("vm.compaction_proactiveness").zip(job.setting("vm.watermark_boost_factor"));
    let hit = hit_if(
        job.host_moved_pages() && job.pages_compacted() >= MANY_PAGES,
        [
            job.rose("pgmigrate_success"),
            settings.map(|(proactiveness, boost)| {
                format!("vm.compaction_proactiveness is {proactiveness}, vm.watermark_boost_factor is {boost}")
            }),
        ],
    )?;
    Some(Hit { without_remedy: settings == Some((0, 0)), ..hit })
}

pub(super) fn pinned_memory_reclaimed(job: &Job) -> Option<Hit> {
    let scanned = job.growth("pgscan_kswapd").saturating_add(job.growth("pgscan_direct"));
    hit_if(
        job.is_mostly(&[Userptr]) && job.longest_ns() >= SECOND_NS && scanned >= MANY_PAGES,
        [job.rose("pgscan_kswapd"), job.rose("pgscan_direct"), job.rose("allocstall")],
    )
}

fn maps_a_model(job: &Job) -> Option<String> {
    job.has("model_mappings").then(|| "it had model files memory-mapped".into())
}

pub(super) fn mapped_model_on_apu(job: &Job) -> Option<Hit> {
    hit_if(
        job.run.has_only_apus()
            && job.is_mostly(&[Svm])
            && job.has_retries()
            && job.has("model_mappings"),
        [maps_a_model(job)],
    )
}

pub(super) fn mapped_weights(job: &Job) -> Option<Hit> {
    let (count, unmaps) = (job.totals.get(Sum::Closed), job.totals.get(Sum::UnmapsFromCpu));
    let mean = job.totals.get(Sum::ClosedNanos).checked_div(count)?;
    let is_one_per_tensor = count >= 20 && (2 * MILLISECOND..=50 * MILLISECOND).contains(&mean);
    // Where the mappings could not be read, an unmap with each stall is the next best sign.
    let copies_from_a_file =
        job.reading("model_mappings").map_or(unmaps >= count, |mappings| mappings > 0);
    hit_if(
        job.is_mostly(&[Svm, Userptr]) && is_one_per_tensor && copies_from_a_file,
        [
            Some(format!("{} of {} on average", Count(count, "stall"), Nanos(mean))),
            maps_a_model(job)
                .or_else(|| Some(format!("it unmapped {} meanwhile", Count(unmaps, "range")))),
        ],
    )
}

pub(super) fn allocator_trims(job: &Job) -> Option<Hit> {
    hit_if(
        !job.run.has_only_apus()
            && job.is_mostly(&[Svm])
            && job.has_retries()
            && job.has("trimming_allocator"),
        [Some("it uses jemalloc or tcmalloc".into())],
    )
}

pub(super) fn fork(job: &Job) -> Option<Hit> {
    let children = job.reading("forked_children")?;
    hit_if(
        job.is_mostly(&[Userptr]) && children > 0,
        [Some(format!("it had {} while it was evicted", Count(children, "forked worker")))],
    )
}

pub(super) fn thp_collapse(job: &Job) -> Option<Hit> {
    hit_if(
        job.is_mostly(&[Svm, Userptr])
            && job.longest_ns() < 250 * MILLISECOND
            && job.setting("thp_always")? != 0
            && job.growth("thp_collapse_alloc") > 0,
        [job.rose("thp_collapse_alloc"), Some("transparent huge pages are set to `always`".into())],
    )
}

pub(super) fn unexplained(job: &Job) -> Option<Hit> {
    let why = match job.run.digest.host.has_samples() {
        true => "the host's memory counters point to no known cause",
        false if job.run.source.format == Format::Recording => {
            "this recording has no memory counters, so the cause cannot be told"
        }
        false => "this input has no memory counters; make a recording to get a cause",
    };
    hit_if(true, [Some(why.into())])
}
