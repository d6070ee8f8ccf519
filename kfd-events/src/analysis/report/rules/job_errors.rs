//! What each fatal error in a job's output means, and what to do next.

use super::problems::Sign;
use super::wording::{Case, Wording};
use crate::analysis::report::figures::Owner::{Hardware, Job, Software};
use crate::event::log::job_error::JobErrorKind::{self, *};

/// The debug agent prints the kernel and its source line, and needs no rebuild.
pub(super) const FIND_THE_KERNEL: &str = "\
    to find the kernel that did it, run the job again with the ROCr debug agent:\n\
    $ export HSA_TOOLS_LIB=librocm-debug-agent.so.2";
const AFTER_A_FAULT: &str = "\
    on its host, ask which process and which part of the GPU made the access:\n\
    $ sudo dmesg | kfd-watch report -\n\
    to find the kernel that did it, run the job again with the ROCr debug agent:\n\
    $ export HSA_TOOLS_LIB=librocm-debug-agent.so.2";
const ASK_THE_KERNEL: &str = "\
    on the job's host, ask the kernel's log for the cause:\n$ sudo dmesg | kfd-watch report -\n\
    if the host has restarted since:\n$ journalctl -k -b -1 | kfd-watch report -";
const AFTER_A_TRAP: &str = "\
    look for an assertion's message above the error\n\
    to find the kernel, run the job again with the ROCr debug agent:\n\
    $ export HSA_TOOLS_LIB=librocm-debug-agent.so.2";
const BUILD_FOR_THE_GPU: &str = "\
    build the program and its libraries for the GPU's architecture, which this names:\n$ rocminfo | grep gfx\n\
    unset HSA_OVERRIDE_GFX_VERSION, or make it match";
const FREE_VRAM: &str = "\
    leave more VRAM free, with a smaller model, batch or cache: a kernel's launch can need some \
    too";
const RAISE_LIMITS: &str = "\
    leave more VRAM free, and check the limits on processes and open files:\n$ ulimit -u -n";
const CHECK_SELINUX: &str = "\
    in a container, check whether SELinux refuses to map /dev/kfd:\n$ sudo ausearch -m avc\n\
    otherwise the kernel's log may have the cause:\n$ sudo dmesg | kfd-watch report -";
const LOG_LAUNCHES: &str = "\
    run the job again, and have the runtime name each kernel that it launches:\n$ export AMD_LOG_LEVEL=3";

pub(super) fn wording(kind: JobErrorKind, case: &Case<'_>) -> Wording {
    let (owner, meaning, remedy) = match kind {
        MemoryFault => (None, None, AFTER_A_FAULT),
        NullAddress => (
            Some(Job),
            Some("a kernel followed a null pointer, or was built for another GPU"),
            AFTER_A_FAULT,
        ),
        Aperture => (
            Some(Job),
            Some("a wild pointer or index does that, and the kernel's log may have no line for it"),
            FIND_THE_KERNEL,
        ),
        Trap => (
            Some(Job),
            Some(
                "the job's own code stopped itself, often on an index out of range; \
                 this is no hardware fault, in spite of the runtime's wording",
            ),
            AFTER_A_TRAP,
        ),
        IllegalInstruction | NoCodeForGpu => (Some(Job), None, BUILD_FOR_THE_GPU),
        Hang => (
            None,
            Some("a reset stops every job on the GPU, so this one need not be at fault"),
            ASK_THE_KERNEL,
        ),
        Ecc => (Some(Hardware), None, ASK_THE_KERNEL),
        OutOfVram => (Some(Job), None, FREE_VRAM),
        OutOfResources => (
            None,
            Some(
                "a launch needs VRAM for scratch memory, and the runtime needs threads and events",
            ),
            RAISE_LIMITS,
        ),
        HostMemory => (
            Some(Software),
            Some("the node in this message owns the memory, and node 0 is the CPU"),
            CHECK_SELINUX,
        ),
        BadLaunch => (
            Some(Job),
            Some("its size, its registers or its shared memory do not fit this GPU"),
            LOG_LAUNCHES,
        ),
        Other => (None, None, ASK_THE_KERNEL),
    };
    let summary = format!("{}{}", case.origin, Case::times(case.group.episodes));
    let wording = Wording::new(kind.incident_kind().name(), owner, summary, remedy);
    Wording { meaning: meaning.map(Into::into), ..wording }
        .sign_if(kind == NullAddress, Sign::NullAddress)
}
