//! Which GPUs can have XNACK. The rules are those of the driver's `kfd_process_xnack_mode`.
//!
//! | GPU | Default `amdgpu.noretry` | `noretry=0` | `noretry=1` |
//! |---|---|---|---|
//! | gfx90a, gfx942, gfx950 | With `HSA_XNACK=1` | On | With `HSA_XNACK=1` |
//! | gfx900, gfx906, gfx908 | Never | On | Never |
//! | gfx902, gfx904, gfx90c | On | On | Never |
//! | gfx1250 | Depends on the chip's revision | On | Never |
//! | gfx10 to gfx12.0; from 6.12, a gfx90a virtual function | Never | Never | Never |

use super::driver_version::DriverVersion;
use super::gap::{Gap, GapSubject};
use super::gap_cause::GapCause;
use super::gpu::Gpu;
use super::kind::EventMask;

/// These predate shared virtual memory, and the driver ignores them when it decides on XNACK.
const IGNORED_FAMILIES: &[&str] = &["gfx7", "gfx8"];
const FAMILIES_WITHOUT_XNACK: &[&str] = &["gfx10", "gfx11", "gfx120"];
/// Each process chooses on these. `amdgpu.noretry` only sets the default.
const CHOOSE_PER_PROCESS: &[&str] = &["gfx90a", "gfx940", "gfx941", "gfx942", "gfx950"];
const RETRY_OFF_BY_DEFAULT: &[&str] = &["gfx900", "gfx906", "gfx908"];
const RETRY_ON_BY_DEFAULT: &[&str] = &["gfx902", "gfx904", "gfx909", "gfx90c"];
/// The driver's default for these depends on the chip's revision.
const RETRY_DEFAULT_VARIES: &[&str] = &["gfx1250"];

/// Whether a process can have XNACK, the mode in which a GPU takes recoverable page faults.
///
/// A process has one mode for all the GPUs that its device cgroup allows, even those that it does
/// not use. One GPU that lacks XNACK therefore rules it out for the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Xnack {
    /// It is off, whatever `HSA_XNACK` says. The [`Coverage`](crate::Coverage) has a gap that says why.
    Unavailable,
    /// It is off unless `HSA_XNACK=1` is set.
    OnRequest,
    /// It is on unless `HSA_XNACK=0` is set.
    OnByDefault,
    /// An architecture or a setting of the driver is not known.
    Unknown,
}

impl Xnack {
    /// The answer for a process that has access to all of `gpus`.
    pub(crate) fn for_gpus(gpus: &[Gpu]) -> Self {
        if gpus.is_empty() {
            return Self::Unknown;
        }
        if gpus.iter().all(|gpu| gpu.traits.lacks_svm) {
            return Self::Unavailable;
        }
        let modes: Vec<Self> = gpus
            .iter()
            .filter(|gpu| !gpu.is_in_family(IGNORED_FAMILIES))
            .map(|gpu| if gpu.traits.xnack_blocked { Self::Unavailable } else { own_xnack(gpu) })
            .collect();
        [Self::Unavailable, Self::Unknown, Self::OnRequest, Self::OnByDefault]
            .into_iter()
            .find(|mode| modes.contains(mode))
            .unwrap_or(Self::Unavailable)
    }

    /// Marks the GPUs that could have XNACK if it were not for another one. The mark keeps the
    /// answer right when only some of the host's GPUs are watched or recorded.
    pub(crate) fn mark_blocked(gpus: &mut [Gpu]) {
        let is_unavailable = Self::for_gpus(gpus) == Self::Unavailable;
        for gpu in gpus.iter_mut().filter(|gpu| !gpu.traits.lacks_svm) {
            gpu.traits.xnack_blocked = is_unavailable && own_xnack(gpu) != Self::Unavailable;
        }
    }
}

/// The answer for a process that has access to this GPU alone.
fn own_xnack(gpu: &Gpu) -> Xnack {
    if never_has_xnack(gpu) {
        return Xnack::Unavailable;
    }
    if gpu.is_one_of(CHOOSE_PER_PROCESS) {
        let is_default = gpu.traits.noretry == Some(0);
        return if is_default { Xnack::OnByDefault } else { Xnack::OnRequest };
    }
    let follows_noretry = [RETRY_OFF_BY_DEFAULT, RETRY_ON_BY_DEFAULT, RETRY_DEFAULT_VARIES]
        .iter()
        .any(|architectures| gpu.is_one_of(architectures));
    match gpu.traits.noretry.filter(|_| follows_noretry) {
        Some(-1) if gpu.is_one_of(RETRY_OFF_BY_DEFAULT) => Xnack::Unavailable,
        Some(-1) if gpu.is_one_of(RETRY_ON_BY_DEFAULT) => Xnack::OnByDefault,
        Some(-1) | None => Xnack::Unknown,
        Some(0) => Xnack::OnByDefault,
        Some(_) => Xnack::Unavailable,
    }
}

fn never_has_xnack(gpu: &Gpu) -> bool {
    gpu.is_in_family(IGNORED_FAMILIES)
        || gpu.is_in_family(FAMILIES_WITHOUT_XNACK)
        || is_mi200_virtual_function(gpu)
}

fn is_mi200_virtual_function(gpu: &Gpu) -> bool {
    gpu.traits.is_virtual_function && gpu.is_one_of(&["gfx90a"])
}

/// Says why this GPU takes no recoverable page faults, if it takes none.
pub(super) fn page_fault_gap(gpu: &Gpu, driver: Option<DriverVersion>) -> Option<Gap> {
    let gap = |cause, problem| Gap::new(GapSubject::Events(EventMask::PAGE_FAULTS), cause, problem);
    if never_has_xnack(gpu) {
        // Linux 6.1 does not yet refuse XNACK to a virtual function.
        let certain = !is_mi200_virtual_function(gpu) || driver >= Some(DriverVersion::LINUX_6_12);
        let problem = "they need XNACK, which the driver does not offer on this model of GPU";
        Some(gap(GapCause::NoXnack, problem).certain_if(certain))
    } else if own_xnack(gpu) == Xnack::Unavailable {
        let problem = "they need XNACK, which this model of GPU has only with amdgpu.noretry=0";
        let remedy = "boot with that setting if the job needs them";
        Some(gap(GapCause::RetryOff, problem).with_remedy(remedy))
    } else if gpu.traits.xnack_blocked {
        let problem = "they need XNACK, but another GPU here lacks it, which turns it off for \
                       any process that has access to both";
        let remedy = "keep the other GPU's render node out of the job's device cgroup or container";
        // A job may have a narrower device cgroup than this process.
        Some(gap(GapCause::XnackBlockedByOtherGpu, problem).with_remedy(remedy).certain_if(false))
    } else {
        None
    }
}
