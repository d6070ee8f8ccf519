//! The findings that say why a process was held up: each cause's test, words and remedy.
//!
//! Remedies go from the narrowest step to the widest: in the job, in its container, on the host.

use super::callers;
use super::matches::Match;
use super::problems::{Problem, STRATA_ON_HIP, Sign};
use super::views::{MILLISECOND, ProcessView};
use crate::analysis::collections::add;
use crate::analysis::report::figures::{CauseReport, Owner};
use crate::analysis::report::totals::host::HostActivity;
use crate::analysis::report::totals::host::HostCounter::{self, *};
use crate::analysis::report::totals::process::Sum;
use crate::analysis::track::causes::blame::Blame;
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger::{Svm, Userptr};
use crate::event::units::SECOND_NS;
use crate::event::words::{Bytes, Count, Nanos};

pub(super) const FREE_VRAM: &str =
    "leave about 3 GiB of VRAM free, or move the desktop and other programs off this GPU";
const START_CHILDREN_FIRST: &str = "start child processes before the job first uses a GPU, or through a helper that was started before \
    then, such as Python's forkserver; or use Linux 7.2 or later";

/// The rules that tell more than a cause's name does. The first one that fires is taken.
const CLOSER_RULES: &[fn(&ProcessView<'_>, &CauseReport) -> Option<Match>] = &[
    callers::allocator,
    swapped_out,
    kernel_regression,
    host_memory_short,
    mapped_model_on_apu,
    mapped_weights,
    allocator_trims,
];

/// The finding for the stalls of one cause, without its summary. `None` if the cause is not known, or has
/// its finding elsewhere.
pub(super) fn find(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    let found = CLOSER_RULES
        .iter()
        .find_map(|rule| rule(process, part))
        .or_else(|| for_cause(process, part))?;
    Some(Match { owner: found.owner.or(owner_of(part.cause)), ..found })
}

/// What would be found if a candidate were the cause: by a closer rule if one fits, and then by its own.
pub(super) fn find_if(
    process: &ProcessView<'_>,
    part: &CauseReport,
    cause: Cause,
) -> impl Iterator<Item = Match> {
    let supposed = CauseReport { cause, blame: Blame::inferred(cause), ..part.clone() };
    let closer = CLOSER_RULES.iter().find_map(|rule| rule(process, &supposed));
    closer.into_iter().chain(for_cause(process, &supposed))
}

fn owner_of(cause: Cause) -> Option<Owner> {
    use Cause::*;
    match cause {
        Compaction | Reclaim | NumaBalancing | ThpCollapse | Ksm => Some(Owner::Software),
        CgroupLimit | Fork | ChildProcess | Madvise | Mprotect | Munmap | CopyOnWrite
        | Writeback | Migration | VramPressure | Checkpoint => Some(Owner::Job),
        VmFault | Suspend | Unknown => None,
    }
}

/// Each cause's own finding. A new cause does not compile until it is here.
fn for_cause(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    let named = Match::for_cause(part.cause.name());
    Some(match part.cause {
        Cause::Compaction => compaction(process, named),
        Cause::Reclaim => reclaim(process),
        Cause::CgroupLimit => named
            .remedy("use less host memory, or ask for more (Slurm's --mem, a pod's limit)")
            .or_wider("as root, raise memory.max and memory.high of its control group"),
        Cause::NumaBalancing => named
            .evidence(rises(process, &[NumaMarked, NumaMigrated]))
            .remedy("bind the job's memory to the NUMA node of its GPU:\n$ numactl --membind=NODE COMMAND")
            .or_wider("turn it off on the host, which costs some CPU loads up to 20 %:\n$ sudo sysctl kernel.numa_balancing=0"),
        Cause::ThpCollapse => named.remedy("call prctl(PR_SET_THP_DISABLE) in the job").or_wider(
            "turn huge pages off on the host:\n$ echo never | sudo tee /sys/kernel/mm/transparent_hugepage/enabled",
        ),
        Cause::Ksm => named
            .remedy(
                "do not mark the job's memory as mergeable (MADV_MERGEABLE, MemoryKSM= in its unit)",
            )
            .or_wider("turn merging off on the host:\n$ echo 0 | sudo tee /sys/kernel/mm/ksm/run"),
        Cause::Fork => fork(process, part, named),
        Cause::ChildProcess => named.remedy(START_CHILDREN_FIRST),
        Cause::Madvise => named.remedy(
            "copy through buffers that are never given back (hipHostMalloc), or stop the \
                allocator from trimming",
        ),
        Cause::Mprotect => {
            named.remedy("copy through buffers whose permissions never change (hipHostMalloc)")
        }
        Cause::Munmap => named.remedy(format!(
            "keep the buffers mapped and reuse them (hipHostMalloc), or unregister each before it \
                is freed{}", callers::remedy_if_it_was_free(part))),
        Cause::CopyOnWrite => named.remedy(
            "write to each page before the GPU gets it, and do not give it a private mapping of a \
                file or memory that a forked child shares",
        ),
        Cause::Writeback => {
            named.remedy("copy the file into ordinary memory for the GPU, or keep it on a tmpfs")
        }
        Cause::Migration => named.remedy(
            "keep the data in hipMalloc memory and copy it with hipMemcpy, or move it less often",
        ).or_wider(
            "if the GPU has XNACK, build for xnack+ and turn that on, so that a migration does not stop the \
                queues:\n$ export HSA_XNACK=1",
        ),
        // An APU has no VRAM to leave free.
        Cause::VramPressure if process.input.has_only_apus() => return None,
        Cause::VramPressure => named.evidence(fullest_vram(process)).remedy(FREE_VRAM),
        Cause::Checkpoint => named.remedy("take checkpoints less often"),
        // The findings about the fault or the reset tell of their stalls.
        Cause::VmFault | Cause::Suspend | Cause::Unknown => return None,
    })
}

fn compaction(process: &ProcessView<'_>, named: Match) -> Match {
    const IN_THE_BACKGROUND: Problem = Problem::reported(
        "turn off background compaction on the host:\n\
         $ sudo sysctl vm.compaction_proactiveness=0 vm.watermark_boost_factor=0",
        &["gfx1151"],
        &["libratechw/Strata/tree/a13f5285516c/summary"],
    );
    if is_compacted_under(process, &["sysctl_compaction_handler", "compact_store"]) == Some(true) {
        return named.remedy(
            "as root, stop the task that writes to vm.compact_memory or to a NUMA node's compact file",
        );
    }

    let mut found = named.evidence(rises(process, &[Migrated]));
    if let (direct @ 1.., background) = pages_compacted(process) {
        found.evidence.push(format!(
            "{background} pages moved in the background, and {direct} while allocations waited for \
             compaction; more free RAM would avoid those waits"
        ));
    }
    let host = &process.input.finished.host;
    let settings =
        host.latest("vm.compaction_proactiveness").zip(host.latest("vm.watermark_boost_factor"));
    if let Some((proactiveness, boost)) = settings {
        found.evidence.push(format!(
            "vm.compaction_proactiveness is {proactiveness}, vm.watermark_boost_factor is {boost}"
        ));
    }
    match settings {
        Some((0, 0)) => found.remedy(
            "background compaction is off already, so mlock the job's buffers, and keep compaction away from \
             locked pages:\n$ sudo sysctl vm.compact_unevictable_allowed=0",
        ),
        _ => found.advice(process.input.advice_for(&IN_THE_BACKGROUND)),
    }
}

fn reclaim(process: &ProcessView<'_>) -> Match {
    const OF_PINNED_MEMORY: Problem = Problem::reported(
        "have the runtime use memory that the host cannot reclaim, which can cost 4 % of throughput:\n$ export HSA_USERPTR_FOR_PAGED_MEM=0",
        &["gfx1201"],
        &[STRATA_ON_HIP],
    );
    let found = match process.is_mostly(&[Userptr]) {
        true => Match::for_cause("pinned_memory_reclaimed")
            .advice(process.input.advice_for(&OF_PINNED_MEMORY))
            .remedy("mlock the buffers, or free host RAM"),
        false => {
            Match::for_cause("reclaim").remedy("mlock the buffers that the GPU uses").or_wider(
                "as root, protect its container (MemoryMin=, MemorySwapMax=0); or free host RAM",
            )
        }
    };
    found.evidence(rises(process, &[ScannedInBackground, ScannedDirectly, ReclaimWaits]))
}

fn fork(process: &ProcessView<'_>, part: &CauseReport, named: Match) -> Match {
    let driver = process.input.finished.header().coverage.driver;
    if driver.is_some_and(|driver| driver.surely_evicts_for_children()) {
        return named.remedy(START_CHILDREN_FIRST);
    }
    let found = named.remedy(
        callers::remedy_for_python(part)
            .unwrap_or("start workers with spawn, forkserver or posix_spawn instead of fork"),
    );
    match process.is_mostly(&[Userptr]) {
        true => found.or_wider(
            "keep a fork away from the runtime's own memory:\n$ export HSA_USERPTR_FOR_PAGED_MEM=0",
        ),
        false => found,
    }
}

fn swapped_out(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    const MANY_PAGES: u64 = 10_000;
    let growth = &process.totals.host_growth.counters;
    let swapped_kb = process.reading("swapped_kb");
    // The host's swap traffic matters only if the process's own share is not known.
    let is_swapped =
        swapped_kb.map_or(growth[SwappedIn].max(growth[SwappedOut]) >= MANY_PAGES, |kb| kb > 0);
    let never_ends = process
        .totals
        .unclosed
        .is_some_and(|stall| stall.retries > 0 && stall.certain_ns() >= SECOND_NS);
    if !(is_one_of(part, &[Cause::Reclaim])
        && process.is_mostly(&[Svm])
        && never_ends
        && is_swapped)
    {
        return None;
    }
    let found = Match::for_cause("swapped_out")
        .owner(Owner::Software)
        .closer_cause("its memory being swapped out")
        .evidence(
            swapped_kb.map(|kb| format!("{} of it was in swap", Bytes(kb.saturating_mul(1024)))),
        )
        .evidence(rises(process, &[SwappedIn, SwappedOut]))
        .remedy(
            "restart the process, and mlock its buffers; or, as root, keep it out of swap \
             (MemorySwapMax=0 in its unit)",
        );
    Some(found)
}

fn kernel_regression(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    let advice = process.input.advice_for_sign(Sign::WholeSecondStalls)?;
    let count = process.totals.get(Sum::WholeSecondStalls);
    if part.cause == Cause::VmFault || count <= process.totals.get(Sum::Closed) / 2 {
        return None;
    }
    let evidence = format!("{} lasted a whole number of seconds", Count(count, "stall"));
    Some(
        Match::for_cause("kernel_regression")
            .owner(Owner::Software)
            .closer_cause("a known regression in this kernel")
            .evidence([evidence])
            .advice(Some(advice)),
    )
}

fn host_memory_short(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    const REPORTED: Problem = Problem::reported(
        "free host RAM, by loading a smaller model or stopping a neighbour",
        &["gfx1151"],
        &["peonist-ai/halogen-flash-server/issues/85"],
    );
    let (direct, background) = pages_compacted(process);
    let is_direct =
        is_compacted_under(process, &["try_to_compact_pages", "__alloc_pages_direct_compact"])
            .unwrap_or(
                process.totals.host_growth.counters[CompactionWaits] >= 10 && direct > background,
            );
    if !(is_one_of(part, &[Cause::Compaction]) && is_direct) {
        return None;
    }
    let available_kb = process.input.finished.host.range("mem_available_kb");
    let found = Match::for_cause("host_memory_short")
        .closer_cause("a shortage of host memory")
        .evidence(rises(process, &[CompactionWaits, Migrated]))
        .evidence(available_kb.map(|(least, _)| {
            format!("available RAM fell to {}", Bytes(least.saturating_mul(1024)))
        }))
        .advice(process.input.advice_for(&REPORTED));
    Some(found)
}

/// What a copy from a mapped file can show as.
const OF_A_MAPPED_FILE: &[Cause] = &[Cause::Unknown, Cause::Munmap, Cause::CopyOnWrite];
const MAPS_A_MODEL: &str = "it had model files memory-mapped";

fn mapped_model_on_apu(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    const REPORTED: Problem = Problem::reported(
        "if the model fits in RAM, load it without mmap; llama.cpp takes --load-mode none, or --no-mmap in older builds",
        &["gfx1151"],
        &["ggml-org/llama.cpp/issues/15018"],
    );
    let fits = is_one_of(part, OF_A_MAPPED_FILE)
        && process.input.has_only_apus()
        && process.is_mostly(&[Svm])
        && process.has_retries()
        && process.has("model_mappings");
    fits.then(|| {
        Match::for_cause("mapped_model_on_apu")
            .owner(Owner::Job)
            .closer_cause("a memory-mapped model on an APU")
            .evidence([MAPS_A_MODEL.into()])
            .advice(process.input.advice_for(&REPORTED))
    })
}

fn mapped_weights(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    const REPORTED: Problem = Problem::reported(
        "have the runtime copy through a buffer of its own:\n$ export GPU_PINNED_MIN_XFER_SIZE=1048576",
        &["gfx1030", "gfx950"],
        &["sgl-project/sglang/pull/37720", STRATA_ON_HIP],
    );
    let (count, unmaps) = (process.totals.get(Sum::Closed), process.totals.get(Sum::UnmapsFromCpu));
    let mean = process.totals.get(Sum::ClosedNanos).checked_div(count)?;
    let is_one_per_tensor = count >= 20 && (2 * MILLISECOND..=50 * MILLISECOND).contains(&mean);
    if !(is_one_of(part, OF_A_MAPPED_FILE)
        && process.is_mostly(&[Svm, Userptr])
        && is_one_per_tensor)
    {
        return None;
    }
    let copies_from_a_file = match process.reading("model_mappings") {
        Some(1..) => MAPS_A_MODEL.into(),
        // Where the mappings could not be read, an unmap with each stall is the next best sign.
        None if unmaps >= count => format!("it unmapped {} meanwhile", Count(unmaps, "range")),
        _ => return None,
    };
    let found = Match::for_cause("mapped_weights")
        .owner(Owner::Job)
        .closer_cause("copies from a memory-mapped file")
        .evidence([
            format!("{} of {} on average", Count(count, "stall"), Nanos(mean)),
            copies_from_a_file,
        ])
        .advice(process.input.advice_for(&REPORTED));
    Some(found)
}

fn allocator_trims(process: &ProcessView<'_>, part: &CauseReport) -> Option<Match> {
    // Where the callers are known, they say whether it was the allocator.
    let fits = is_one_of(part, &[Cause::Madvise])
        && part.callers.is_empty()
        && !process.input.has_only_apus()
        && process.is_mostly(&[Svm])
        && process.has_retries()
        && process.has("trimming_allocator");
    fits.then(|| {
        Match::for_cause("allocator_trims")
            .owner(Owner::Job)
            .closer_cause("the allocator giving back pages that the GPU copied")
            .evidence(["it uses jemalloc or tcmalloc".into()])
            .remedy("copy through pinned buffers (hipHostMalloc)")
    })
}

/// Whether the part's cause has been shown, and is one of these. A stack that matches nothing shows `Unknown`.
fn is_one_of(part: &CauseReport, causes: &[Cause]) -> bool {
    causes.contains(&part.cause) && !part.blame.is_unexplained()
}

/// A sentence for each of these counters that rose.
fn rises(process: &ProcessView<'_>, counters: &[HostCounter]) -> Vec<String> {
    let growths = counters
        .iter()
        .map(|&counter| (counter.name(), process.totals.host_growth.counters[counter]));
    let risen = growths.filter(|&(_, growth)| growth > 0);
    risen
        .map(|(name, growth)| format!("the host's {name} rose by {growth} across the stalls"))
        .collect()
}

pub(super) fn fullest_vram(process: &ProcessView<'_>) -> Option<String> {
    let (_, fullest) = process.input.finished.host.range("vram_used_percent")?;
    Some(format!("VRAM was up to {fullest} % full"))
}

/// The pages that were compacted while allocations waited for that, and those while none did.
fn pages_compacted(process: &ProcessView<'_>) -> (u64, u64) {
    let growth = &process.totals.host_growth;
    (
        growth.compacted_directly,
        growth.pages[HostActivity::Compaction].saturating_sub(growth.compacted_directly),
    )
}

/// Whether most of the stacks of compaction have one of these frames. `None` if there are none.
fn is_compacted_under(process: &ProcessView<'_>, names: &[&str]) -> Option<bool> {
    let (mut under, mut all) = (0, 0);
    for (frames, count) in process.totals.causes.stacks(Cause::Compaction) {
        add(&mut all, *count);
        if frames.iter().any(|frame| names.contains(&frame.as_str())) {
            add(&mut under, *count);
        }
    }
    (all > 0).then_some(under > all / 2)
}
