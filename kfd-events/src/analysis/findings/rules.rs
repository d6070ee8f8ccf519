//! Every rule, as data. Keep the tables in `docs/report.md` in step with it.

use super::Severity::{self, Critical, Info, Warning};
use super::{Device, Hit, Job, Run, causes, signs};

pub(super) struct Rule {
    pub(super) id: &'static str,
    pub(super) severity: Severity,
    pub(super) test: Test,
    pub(super) remedy: Option<&'static str>,
    /// Where a published report shows that the remedy worked. Elsewhere it is an experiment.
    pub(super) confirmed_on: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub(super) enum Test {
    /// Explains a process that was held up, in these words. Only the first that fires is told,
    /// because their remedies work against each other.
    Cause(&'static str, fn(&Job) -> Option<Hit>),
    Job(fn(&Job) -> Option<Hit>),
    Device(fn(&Device) -> Option<Hit>),
    Run(fn(&Run) -> Option<Hit>),
}

const fn rule(id: &'static str, severity: Severity, test: Test) -> Rule {
    Rule { id, severity, test, remedy: None, confirmed_on: &[] }
}

impl Rule {
    const fn remedy(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    const fn confirmed_on(self, confirmed_on: &'static [&'static str]) -> Self {
        Self { confirmed_on, ..self }
    }
}

const FREE_VRAM: &str =
    "leave about 3 GiB of VRAM free, or move the desktop and other programs off this GPU";

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    rule("hang", Critical, Test::Job(signs::hang)),
    rule("eviction_before_reset", Critical, Test::Job(signs::eviction_before_reset))
        .remedy("boot with amdgpu.cwsr_enable=0"),
    rule("stopped_by_reset", Critical, Test::Job(signs::stopped_by_reset))
        .remedy("restart the process: the driver does not restore its queues after a reset"),
    rule("gpu_reset", Critical, Test::Device(signs::reset)),
    rule("vm_fault", Critical, Test::Device(signs::vm_fault))
        .remedy("run the program under rocgdb to find the kernel that goes out of bounds"),
    rule("gpu_removed", Critical, Test::Run(signs::gpu_removed)),

    rule("swapped_out", Warning, Test::Cause("its memory being swapped out", causes::swapped_out))
        .remedy("restart the process, and keep it out of swap (MemorySwapMax=0 in its unit)"),
    rule("kernel_regression", Warning, Test::Cause("a known regression in this kernel", causes::kernel_regression))
        .remedy("boot kernel 7.0.0-14, or one that has commit 342981fff328")
        .confirmed_on(&["gfx1100", "gfx1201"]),
    rule("vram_pressure", Warning, Test::Cause("a shortage of VRAM", causes::vram_pressure))
        .remedy(FREE_VRAM),
    rule("numa_balancing", Warning, Test::Cause("NUMA balancing", causes::numa_balancing))
        .remedy("sysctl kernel.numa_balancing=0 (host-wide; some CPU loads lose up to 20 %)"),
    rule("host_memory_short", Warning, Test::Cause("a shortage of host memory", causes::host_memory_short))
        .remedy("free host RAM, by stopping a neighbour or loading a smaller model")
        .confirmed_on(&["gfx1151"]),
    rule("compaction", Warning, Test::Cause("host memory compaction", causes::compaction))
        .remedy("sysctl vm.compaction_proactiveness=0 vm.watermark_boost_factor=0 (host-wide)")
        .confirmed_on(&["gfx1151"]),
    rule("pinned_memory_reclaimed", Warning, Test::Cause("the host reclaiming pinned memory", causes::pinned_memory_reclaimed))
        .remedy("run with HSA_USERPTR_FOR_PAGED_MEM=0 (it can cost about 4 % of throughput)")
        .confirmed_on(&["gfx1201"]),
    rule("mapped_model_on_apu", Warning, Test::Cause("a memory-mapped model on an APU", causes::mapped_model_on_apu))
        .remedy("if the model fits in RAM, load it without mmap (llama.cpp: --no-mmap)")
        .confirmed_on(&["gfx1151"]),
    rule("mapped_weights", Warning, Test::Cause("copies from a memory-mapped file", causes::mapped_weights))
        .remedy("run with GPU_PINNED_MIN_XFER_SIZE=1048576")
        .confirmed_on(&["gfx1030", "gfx950"]),
    rule("allocator_trims", Warning, Test::Cause("the allocator giving back pages that the GPU copied", causes::allocator_trims))
        .remedy("copy through pinned buffers (hipHostMalloc)"),
    rule("fork", Warning, Test::Cause("fork()", causes::fork))
        .remedy("start workers with `spawn` or `forkserver` instead of `fork`"),
    rule("thp_collapse", Warning, Test::Cause("huge pages being collapsed", causes::thp_collapse))
        .remedy("write `madvise` to /sys/kernel/mm/transparent_hugepage/enabled"),
    rule("stalls", Warning, Test::Cause("", causes::unexplained)),

    rule("ping_pong", Warning, Test::Job(signs::ping_pong))
        .remedy("prefetch the range with hipMemPrefetchAsync, or allocate it with hipMalloc"),
    rule("vram_migrations", Warning, Test::Job(signs::vram_migrations))
        .remedy(FREE_VRAM),
    rule("failed_migrations", Warning, Test::Job(signs::failed_migrations)),
    rule("open_stall", Warning, Test::Job(signs::open_stall)),
    rule("throttling", Warning, Test::Device(signs::throttling))
        .remedy("check this device's fans, airflow and inlet temperature"),

    rule("no_evictions", Info, Test::Run(signs::no_evictions)),
    rule("xnack_off", Info, Test::Run(signs::xnack_off))
        .remedy("if it uses hipMallocManaged, build for xnack+ and run with HSA_XNACK=1")
        .confirmed_on(&["gfx942", "gfx950"]),
    rule("events_lost", Info, Test::Run(signs::events_lost)),
];
