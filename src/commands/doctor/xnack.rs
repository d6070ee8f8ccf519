//! Whether jobs that start from this environment have XNACK, and what that means for managed memory.

use std::env;

use kfd_events::{Topology, Xnack};

use super::check::Check;

pub(super) fn checks(topology: &Topology) -> Vec<Check> {
    if topology.gpus.is_empty() {
        return Vec::new();
    }
    let requested = match env::var("HSA_XNACK").as_deref() {
        Ok("0") => Some(false),
        Ok("1") => Some(true),
        _ => None,
    };
    let (is_off, mode) = mode(topology.xnack(), requested);
    let prefetch = (is_off && topology.prefetch_needs_xnack()).then(|| {
        Check::warning(
            "prefetch",
            "XNACK is off and XGMI does not link all these GPUs, so even a prefetch leaves managed memory on the host",
            "if the job prefetches, show each process one GPU (ROCR_VISIBLE_DEVICES), or use hipMalloc",
        )
    });
    [mode].into_iter().chain(prefetch).collect()
}

/// Returns whether XNACK is known to be off, and the check that says so.
fn mode(xnack: Xnack, requested: Option<bool>) -> (bool, Check) {
    let fine = |summary| Check::fine("xnack", summary);
    match (xnack, requested) {
        (Xnack::Unavailable, Some(true)) => {
            let summary =
                "HSA_XNACK=1 has no effect: a process with access to these GPUs cannot have XNACK";
            let fix = "build the job for xnack-, or see above for what rules out page faults";
            (true, Check::warning("xnack", summary, fix))
        }
        (Xnack::Unavailable, _) => (
            true,
            fine(
                "a process with access to these GPUs cannot have XNACK, so it takes no recoverable page faults",
            ),
        ),
        (_, Some(false)) | (Xnack::OnRequest, None) => {
            let summary = "XNACK is off in this environment: jobs take no recoverable page faults, and managed memory does not move on demand";
            let fix = "if the job needs that, build it for xnack+ and set HSA_XNACK=1";
            (true, Check::warning("xnack", summary, fix))
        }
        (Xnack::OnRequest | Xnack::OnByDefault, Some(true)) => {
            (false, fine("HSA_XNACK=1: jobs from this environment can take page faults"))
        }
        (Xnack::OnByDefault, None) => {
            (false, fine("XNACK is on by default: jobs from this environment can take page faults"))
        }
        _ => (
            false,
            fine("cannot tell whether these GPUs have XNACK; `rocminfo` shows xnack+ if it is on"),
        ),
    }
}
