//! Every rule, as data. Keep the tables in `docs/report.md` in step with it.

use super::Severity::{self, Critical, Info, Warning};
use super::{Device, Hit, Job, Run, causes, remedies, signs, troubles};
use crate::event::cause::Cause::{self, *};

pub(super) struct Rule {
    pub(super) id: &'static str,
    pub(super) severity: Severity,
    pub(super) test: Test,
    /// It comes after any that the known problems have, and is always an experiment.
    pub(super) remedy: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(super) enum Test {
    /// Tells of the stalls that have one of these causes. Only the first rule that fires for a
    /// cause is told, so the more specific ones come first.
    Cause(&'static [Cause], fn(&Job) -> Option<Hit>),
    Job(fn(&Job) -> Option<Hit>),
    Device(fn(&Device) -> Option<Hit>),
    Run(fn(&Run) -> Option<Hit>),
}

const fn rule(id: &'static str, severity: Severity, test: Test) -> Rule {
    Rule { id, severity, test, remedy: None }
}

/// A cause that needs no further test, under its own name.
const fn plain(cause: &'static [Cause; 1], remedy: &'static str) -> Rule {
    rule(cause[0].name(), Warning, Test::Cause(cause, |_| Some(Hit::default()))).remedy(remedy)
}

impl Rule {
    const fn remedy(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }
}

/// What a copy from a mapped file can show as.
const OF_A_MAPPED_FILE: &[Cause] = &[Unknown, Munmap, CopyOnWrite];

#[rustfmt::skip]
pub(super) const RULES: &[Rule] = &[
    rule("hang", Critical, Test::Job(signs::hang))
        .remedy(remedies::HANG),
    rule("eviction_before_reset", Critical, Test::Job(signs::eviction_before_reset)),
    rule("stopped_by_reset", Critical, Test::Job(signs::stopped_by_reset))
        .remedy("restart the process: the driver does not restore its queues after a reset"),
    rule("hardware_error", Critical, Test::Device(troubles::hardware_error)),
    rule("gpu_reset", Critical, Test::Device(troubles::reset)),
    rule("vm_fault", Critical, Test::Device(troubles::vm_fault)),
    rule("scheduler_hang", Critical, Test::Device(troubles::scheduler_hang)),
    rule("ring_timeout", Critical, Test::Device(troubles::ring_timeout)),
    rule("gpu_removed", Critical, Test::Run(signs::gpu_removed)),

    rule("swapped_out", Warning, Test::Cause(&[Reclaim, Unknown], causes::swapped_out))
        .remedy(remedies::SWAPPED_OUT),
    rule("kernel_regression", Warning, Test::Cause(Cause::ALL, causes::kernel_regression)),
    rule("vram_pressure", Warning, Test::Cause(&[VramPressure], causes::vram_pressure))
        .remedy(remedies::FREE_VRAM),
    rule("numa_balancing", Warning, Test::Cause(&[NumaBalancing], causes::numa_balancing))
        .remedy(remedies::NUMA_BALANCING),
    rule("host_memory_short", Warning, Test::Cause(&[Compaction], causes::host_memory_short)),
    rule("compaction", Warning, Test::Cause(&[Compaction], causes::compaction)),
    rule("pinned_memory_reclaimed", Warning, Test::Cause(&[Reclaim], causes::pinned_memory_reclaimed))
        .remedy("mlock the buffers, or free host RAM"),
    rule("reclaim", Warning, Test::Cause(&[Reclaim], causes::reclaim))
        .remedy(remedies::RECLAIM),
    rule("mapped_model_on_apu", Warning, Test::Cause(OF_A_MAPPED_FILE, causes::mapped_model_on_apu)),
    rule("mapped_weights", Warning, Test::Cause(OF_A_MAPPED_FILE, causes::mapped_weights)),
    rule("allocator_trims", Warning, Test::Cause(&[Madvise, Unknown], causes::allocator_trims))
        .remedy("copy through pinned buffers (hipHostMalloc)"),
    plain(&[CgroupLimit], remedies::CGROUP_LIMIT),
    plain(&[ThpCollapse], remedies::THP_COLLAPSE),
    plain(&[Ksm], remedies::KSM),
    rule("fork", Warning, Test::Cause(&[Fork], causes::fork))
        .remedy(remedies::FORK),
    plain(&[ChildProcess], remedies::CHILD_PROCESS),
    plain(&[Migration], remedies::MIGRATION),
    plain(&[Madvise], remedies::MADVISE),
    plain(&[Mprotect], remedies::MPROTECT),
    plain(&[Munmap], remedies::MUNMAP),
    plain(&[CopyOnWrite], remedies::COPY_ON_WRITE),
    plain(&[Writeback], remedies::WRITEBACK),
    plain(&[Checkpoint], remedies::CHECKPOINT),
    rule("stalls", Warning, Test::Cause(&[Unknown, VramPressure], causes::unexplained))
        .remedy(remedies::SETTLE),

    rule("ping_pong", Warning, Test::Job(signs::ping_pong))
        .remedy(remedies::PREFETCH),
    rule("slow_migrations", Warning, Test::Job(signs::slow_migrations)),
    rule("vram_migrations", Warning, Test::Job(signs::vram_migrations))
        .remedy(remedies::FREE_VRAM),
    rule("failed_migrations", Warning, Test::Job(signs::failed_migrations)),
    rule("open_stall", Warning, Test::Job(signs::open_stall))
        .remedy(remedies::HANG),
    rule("throttling", Warning, Test::Device(troubles::throttling))
        .remedy("check this device's fans, airflow and inlet temperature"),
    rule("restore_worker_busy", Warning, Test::Run(troubles::restore_worker_busy))
        .remedy("record the job to see its stalls and their cause: `sudo kfd-watch run -- COMMAND`"),
    rule("queues_oversubscribed", Warning, Test::Run(troubles::queues_oversubscribed)),

    rule("no_evictions", Info, Test::Run(signs::no_evictions)),
    rule("xnack_off", Info, Test::Run(signs::xnack_off)),
    rule("events_lost", Info, Test::Run(signs::events_lost)),
];
