//! What to do about each cause: in the job, then in its container, then on the host.
//!
//! A remedy that a public report confirms belongs with the known problems instead.

macro_rules! settle {
    () => {
        "`sudo kfd-watch run -- COMMAND` takes the cause from the kernel's stack"
    };
}

pub(super) const SETTLE: &str = settle!();
pub(super) const HANG: &str =
    concat!("keep `dmesg` and restart the process; if it happens again, ", settle!());
pub(super) const HANG_WITH_CAUSE: &str =
    "keep `dmesg`, restart the process, and remove the cause of its stalls";
pub(super) const UNKNOWN_STACK: &str = "see what that task was doing; if it is the kernel's own work, send these frames to the amdgpu developers";
pub(super) const LOST_STACKS: &str =
    "run it again, and give the watcher a CPU of its own so that it keeps up";
pub(super) const NO_STACKS: &str =
    concat!("allow the kernel probe (the coverage notes say how); then ", settle!());

pub(super) const COMPACTION_ALREADY_OFF: &str = "background compaction is off, so mlock the job's \
    buffers, and on the host, as root: sysctl vm.compact_unevictable_allowed=0";
pub(super) const COMPACTION_ON_REQUEST: &str =
    "as root, stop the task that writes to vm.compact_memory or to a node's `compact` file";
pub(super) const RECLAIM: &str = "mlock the buffers that the GPU uses; or, as root, protect its \
    container (MemoryMin=, MemorySwapMax=0); or free host RAM";
pub(super) const SWAPPED_OUT: &str = "restart the process, and mlock its buffers; or, as root, keep it out of swap (MemorySwapMax=0 in its unit)";
pub(super) const CGROUP_LIMIT: &str = "use less host memory, or ask for more (Slurm's --mem, a \
    pod's limit); or, as root, raise memory.max and memory.high of its control group";
pub(super) const NUMA_BALANCING: &str = "give the job a memory policy (numactl --membind=NODE); \
    or on the host, as root: sysctl kernel.numa_balancing=0 (some CPU loads lose up to 20 %)";
pub(super) const THP_COLLAPSE: &str = "call prctl(PR_SET_THP_DISABLE) in the job; or on the host, \
    as root, write `never` to /sys/kernel/mm/transparent_hugepage/enabled";
pub(super) const KSM: &str = "do not mark the job's memory as mergeable (MADV_MERGEABLE, \
    MemoryKSM= in its unit); or on the host, as root, write 0 to /sys/kernel/mm/ksm/run";
macro_rules! spawn_workers {
    () => {
        "start workers with `spawn`, `forkserver` or posix_spawn instead of `fork`"
    };
}

pub(super) const FORK: &str = spawn_workers!();
pub(super) const FORK_WITH_PINNED_MEMORY: &str = concat!(
    spawn_workers!(),
    "; or set HSA_USERPTR_FOR_PAGED_MEM=0, which keeps a fork away from the runtime's own memory"
);

macro_rules! start_children_first {
    () => {
        "start child processes before the job first uses a GPU, or through a helper from before then \
         (Python's `forkserver`, started first); or use Linux 7.2 or later"
    };
}

/// It also serves for `fork` on a driver where every child stops its parent, however it was started.
pub(super) const CHILD_PROCESS: &str = start_children_first!();
pub(super) const PERHAPS_CHILD_PROCESS: &str =
    concat!("if the job starts other programs, ", start_children_first!(), "; ", settle!());
pub(super) const MIGRATION: &str = "with XNACK off, each migration stops the queues: keep the data in \
    hipMalloc memory and copy it with hipMemcpy, or move it less often; or, if the GPU has XNACK, \
    build for xnack+ and run with HSA_XNACK=1";
pub(super) const MADVISE: &str = "copy through buffers that are never given back (hipHostMalloc), \
    or stop the allocator from trimming";
pub(super) const MPROTECT: &str =
    "copy through buffers whose permissions never change (hipHostMalloc)";
pub(super) const MUNMAP: &str = "keep the buffers mapped and reuse them (hipHostMalloc), or \
    unregister each before it is freed";
pub(super) const COPY_ON_WRITE: &str = "write to each page before the GPU gets it, and do not give \
    it a private mapping of a file or memory that a forked child shares";
pub(super) const WRITEBACK: &str =
    "copy the file into ordinary memory for the GPU, or keep it on a tmpfs";
pub(super) const FREE_VRAM: &str =
    "leave about 3 GiB of VRAM free, or move the desktop and other programs off this GPU";
pub(super) const CHECKPOINT: &str = "take checkpoints less often";
pub(super) const PREFETCH: &str =
    "prefetch the range with hipMemPrefetchAsync, or allocate it with hipMalloc";
pub(super) const ALREADY_PREFETCHED: &str = "the job already prefetches, so move less: keep the CPU \
    off the range between kernels, or keep it in hipMalloc memory and copy what the CPU needs";
