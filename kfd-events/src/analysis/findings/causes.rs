//! The tests that explain why a process was held up.

use super::{Hit, Job, remedies};
use crate::analysis::blame::CauseBasis;
use crate::analysis::report::guess::MANY_PAGES;
use crate::analysis::summary::totals::Sum;
use crate::event::cause::{Cause, StackGap};
use crate::event::codes::EvictionTrigger::{self, Svm, Userptr};
use crate::event::header::Format;
use crate::event::text::Text;
use crate::event::units::SECOND_NS;
use crate::event::words::{Bytes, Count, Nanos};

const MILLISECOND: u64 = 1_000_000;
/// The frames of compaction that an allocation had to wait for, and of that which was asked for.
const DIRECT_COMPACTION: &[&str] = &["try_to_compact_pages", "__alloc_pages_direct_compact"];
const REQUESTED_COMPACTION: &[&str] = &["sysctl_compaction_handler", "compact_store"];

/// A hit, if `holds`. Readings that the input lacks are left out of the evidence.
fn hit_if<const N: usize>(holds: bool, evidence: [Option<String>; N]) -> Option<Hit> {
    holds.then(|| Hit { evidence: evidence.into_iter().flatten().collect(), ..Hit::default() })
}

/// The same, with closer words for the cause.
fn hit_by<const N: usize>(
    cause: &'static str,
    holds: bool,
    evidence: [Option<String>; N],
) -> Option<Hit> {
    hit_if(holds, evidence).map(|hit| Hit { cause: Some(cause), ..hit })
}

impl Job<'_> {
    fn stopped_ns(&self) -> u64 {
        self.report.stalls.stopped_ns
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

    pub(super) fn is_mostly(&self, triggers: &[EvictionTrigger]) -> bool {
        let by_trigger = triggers
            .iter()
            .filter_map(|&trigger| self.totals.waited_by_trigger.get(&Some(trigger)));
        by_trigger.fold(0, |sum: u64, nanos| sum.saturating_add(*nanos)) > self.stopped_ns() / 2
    }

    fn has_retries(&self) -> bool {
        self.totals.get(Sum::Retries) > 0
    }

    fn growth(&self, counter: &str) -> u64 {
        self.run.digest.host.across(&self.totals.when_stalled, |interval| interval.growth(counter))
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

    /// Whether most of the stacks of compaction have one of these frames. `None` if there are none.
    fn is_compacted_under(&self, names: &[&str]) -> Option<bool> {
        let (mut under, mut all) = (0u128, 0);
        for (frames, count) in self.totals.causes.stacks(Cause::Compaction) {
            all += u128::from(*count);
            under += u128::from(*count)
                * u128::from(frames.iter().any(|frame| names.contains(&&**frame)));
        }
        (all > 0).then_some(under * 2 > all)
    }

    /// The pages that were compacted while allocations waited for that, and those while none did.
    fn pages_compacted(&self) -> [u64; 2] {
        [true, false].map(|is_direct| {
            self.run.digest.host.across(&self.totals.when_stalled, |interval| {
                interval.pages_compacted()
                    * u64::from((interval.growth("compact_stall") > 0) == is_direct)
            })
        })
    }

    fn has_unknown_stack(&self) -> bool {
        self.report
            .causes
            .iter()
            .find(|part| part.cause == Cause::Unknown)
            .is_some_and(|part| part.basis == CauseBasis::Stack)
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
    hit_by(
        "its memory being swapped out",
        job.is_mostly(&[Svm]) && never_ends && (swapped.is_some() || host_swaps),
        [
            swapped.map(|kb| format!("{} of it was in swap", Bytes(kb.saturating_mul(1024)))),
            job.rose("pswpin"),
            job.rose("pswpout"),
        ],
    )
}

pub(super) fn kernel_regression(job: &Job) -> Option<Hit> {
    let kernel = Text::new(job.run.digest.header().kernel.as_deref()?);
    let is_affected = job.run.advice("kernel_regression").is_some();
    let whole_seconds = job.totals.get(Sum::WholeSecondStalls);
    hit_by(
        "a known regression in this kernel",
        is_affected && whole_seconds > job.totals.get(Sum::Closed) / 2,
        [Some(format!(
            "{} lasted a whole number of seconds, on kernel {kernel}",
            Count(whole_seconds, "stall")
        ))],
    )
}

fn fullest_vram(job: &Job) -> Option<String> {
    let fullest = job.run.digest.host.values("vram_used_percent").max()?;
    Some(format!("VRAM was up to {fullest} % full when it was read, once a second"))
}

pub(super) fn vram_pressure(job: &Job) -> Option<Hit> {
    hit_if(!job.run.has_only_apus(), [fullest_vram(job)])
}

pub(super) fn fork(job: &Job) -> Option<Hit> {
    let driver = job.run.digest.header().coverage.driver;
    let children_evict = driver.is_some_and(|driver| driver.surely_evicts_for_children());
    let other_remedy = match children_evict {
        true => Some(remedies::CHILD_PROCESS),
        false => job.is_mostly(&[Userptr]).then_some(remedies::FORK_WITH_PINNED_MEMORY),
    };
    Some(Hit { other_remedy, ..Hit::default() })
}

pub(super) fn numa_balancing(job: &Job) -> Option<Hit> {
    hit_if(true, [job.rose("numa_pte_updates"), job.rose("numa_pages_migrated")])
}

pub(super) fn host_memory_short(job: &Job) -> Option<Hit> {
    let least_free = job.run.digest.host.values("mem_available_kb").min();
    let [direct, background] = job.pages_compacted();
    let is_direct = job.growth("compact_stall") >= 10 && direct > background;
    hit_by(
        "a shortage of host memory",
        job.is_compacted_under(DIRECT_COMPACTION).unwrap_or(is_direct),
        [
            job.rose("compact_stall"),
            job.rose("pgmigrate_success"),
            least_free
                .map(|kb| format!("available RAM fell to {}", Bytes(kb.saturating_mul(1024)))),
        ],
    )
}

pub(super) fn compaction(job: &Job) -> Option<Hit> {
    if job.is_compacted_under(REQUESTED_COMPACTION) == Some(true) {
        return Some(Hit { other_remedy: Some(remedies::COMPACTION_ON_REQUEST), ..Hit::default() });
    }
    let settings =
        job.setting("vm.compaction_proactiveness").zip(job.setting("vm.watermark_boost_factor"));
    let [direct, background] = job.pages_compacted();
    let hit = hit_if(
        true,
        [
            job.rose("pgmigrate_success"),
            (direct > 0).then(|| {
                format!("{background} pages moved in the background, and {direct} while allocations waited for compaction, which free RAM would spare them")
            }),
            settings.map(|(proactiveness, boost)| {
                format!("vm.compaction_proactiveness is {proactiveness}, vm.watermark_boost_factor is {boost}")
            }),
        ],
    )?;
    let other_remedy = (settings == Some((0, 0))).then_some(remedies::COMPACTION_ALREADY_OFF);
    Some(Hit { other_remedy, ..hit })
}

pub(super) fn pinned_memory_reclaimed(job: &Job) -> Option<Hit> {
    reclaim(job).filter(|_| job.is_mostly(&[Userptr]))
}

pub(super) fn reclaim(job: &Job) -> Option<Hit> {
    hit_if(true, [job.rose("pgscan_kswapd"), job.rose("pgscan_direct"), job.rose("allocstall")])
}

fn maps_a_model(job: &Job) -> Option<String> {
    job.has("model_mappings").then(|| "it had model files memory-mapped".into())
}

pub(super) fn mapped_model_on_apu(job: &Job) -> Option<Hit> {
    hit_by(
        "a memory-mapped model on an APU",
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
    hit_by(
        "copies from a memory-mapped file",
        job.is_mostly(&[Svm, Userptr]) && is_one_per_tensor && copies_from_a_file,
        [
            Some(format!("{} of {} on average", Count(count, "stall"), Nanos(mean))),
            maps_a_model(job)
                .or_else(|| Some(format!("it unmapped {} meanwhile", Count(unmaps, "range")))),
        ],
    )
}

pub(super) fn allocator_trims(job: &Job) -> Option<Hit> {
    // Having such an allocator proves little, so it may not stand in for stacks or clues that say no.
    let may_trim =
        !job.run.digest.follows_causes || job.report.causes.first()?.cause == Cause::Madvise;
    hit_by(
        "the allocator giving back pages that the GPU copied",
        may_trim
            && !job.run.has_only_apus()
            && job.is_mostly(&[Svm])
            && job.has_retries()
            && job.has("trimming_allocator"),
        [Some("it uses jemalloc or tcmalloc".into())],
    )
}

pub(super) fn unexplained(job: &Job) -> Option<Hit> {
    let digest = job.run.digest;
    if job.has_unknown_stack() {
        return Some(Hit { other_remedy: Some(remedies::UNKNOWN_STACK), ..Hit::default() });
    }
    let why = match (digest.follows_causes, digest.host.has_samples()) {
        _ if job.report.causes.iter().any(|part| !part.candidates.is_empty()) => None,
        _ if digest.stack_gap == Some(StackGap::Lost) => Some("the kernel's stacks were lost"),
        (true, _) => Some("nothing that could be seen points to one cause"),
        (_, true) => Some("the host's memory counters point to no known cause"),
        _ if job.run.source.format == Format::Recording => {
            Some("this recording has no memory counters, so the cause cannot be told")
        }
        _ => Some("this input has no memory counters; make a recording to get a cause"),
    };
    let other_remedy = digest.stack_gap.map(|gap| match gap {
        StackGap::Lost => remedies::LOST_STACKS,
        _ => remedies::NO_STACKS,
    });
    let suspects_a_child =
        job.report.causes.iter().any(|part| part.candidates.contains(&Cause::ChildProcess));
    let other_remedy = other_remedy.or(suspects_a_child.then_some(remedies::PERHAPS_CHILD_PROCESS));
    let vram = fullest_vram(job).filter(|_| job.totals.causes.has_unexplained_ttm());
    hit_if(true, [why.map(str::to_owned), vram]).map(|hit| Hit { other_remedy, ..hit })
}
