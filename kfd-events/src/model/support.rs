//! Which kinds a GPU and its driver can send. The driver accepts any mask, so it cannot be asked.

use crate::model::coverage::{DriverVersion, Gap, GapSubject};
use crate::model::gpu::Gpu;
use crate::model::kind::EventMask;

const SEND_THROTTLES: &[&str] = &["gfx908", "gfx90a", "gfx940", "gfx941", "gfx942"];
/// Prefixes of the architectures that are known not to.
const SEND_NO_THROTTLES: &[&str] = &["gfx7", "gfx8", "gfx90", "gfx10", "gfx11"];

impl Gpu {
    /// The kinds that this GPU does not send, or may not, and why.
    pub fn gaps(&self) -> Vec<Gap> {
        let gfx = self.gfx.as_deref().unwrap_or_default();
        let mut gaps = Vec::new();
        let mut add = |events: EventMask, certain: bool, reason: &str| {
            gaps.push(Gap::new(GapSubject::Events(events), certain, reason).on(self.id));
        };
        if self.traits.lacks_svm {
            add(
                EventMask::MEMORY,
                true,
                "the driver has no shared virtual memory here; use a kernel built with \
                 CONFIG_HSA_AMD_SVM (Debian 12's is not), or AMD's DKMS driver",
            );
        }
        if self.traits.vm_faults_off {
            add(EventMask::VM_FAULT, true, "silenced; set amdgpu.no_queue_eviction_on_vm_fault=0");
        } else if gfx.starts_with("gfx10") {
            let reason = "gfx10 sends them in Linux 6.1 but not in 6.12; look in `dmesg`";
            add(EventMask::VM_FAULT, false, reason);
        }
        if !self.is_one_of(SEND_THROTTLES) {
            let certain = SEND_NO_THROTTLES.iter().any(|prefix| gfx.starts_with(prefix));
            let reason = "only MI100, MI200 and MI300 are known to send it; use `amd-smi metric`";
            add(EventMask::POWER, certain, reason);
        } else if self.traits.throttle_logging_off {
            let reason = "throttle logging is off; write 60 to the PCI device's \
                          thermal_throttling_logging";
            add(EventMask::POWER, true, reason);
        }
        gaps
    }
}

impl DriverVersion {
    pub(crate) fn has_events(self) -> bool {
        self >= Self { major: 1, minor: 3 }
    }

    /// The kinds that a driver of this version does not send, or may not, and why.
    pub fn gaps(self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        if self < (Self { major: 1, minor: 10 }) {
            let reason = format!("KFD interface {self} is too old; use Linux 6.0 or later");
            let events = EventMask::MEMORY | EventMask::QUEUES;
            gaps.push(Gap::new(GapSubject::Events(events), true, reason));
        }
        // No version marks these two, and vendors backport them; 1.18 is that of their time.
        if self < (Self { major: 1, minor: 18 }) {
            let reason =
                "they are newer than this interface version; use Linux 6.16 or ROCm 7's driver";
            gaps.push(Gap::new(GapSubject::Events(EventMask::PROCESS), false, reason));
        }
        gaps
    }
}
