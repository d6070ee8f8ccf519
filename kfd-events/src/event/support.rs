//! Which kinds a GPU and its driver can send. The driver accepts any mask, so it cannot be asked.
//!

//! For a version between those whose source was read, a gap is marked as not certain.

use super::driver_version::DriverVersion;
use super::gap::Gap;
use super::gap_cause::GapCause;
use super::gpu::Gpu;
use super::kind::EventMask;
use super::xnack::page_fault_gap;

const SEND_THROTTLES: &[&str] =
    &["gfx908", "gfx90a", "gfx940", "gfx941", "gfx942", "gfx950", "gfx1250"];
/// The other members of these families are known to send no throttle events.
const FAMILIES_WITHOUT_THROTTLES: &[&str] = &["gfx7", "gfx8", "gfx90", "gfx10", "gfx11", "gfx120"];

/// The kinds that a GPU does not send, or may not, and why. Without the driver's version, some of the
/// answers are not certain. `has_first_partition` says whether its device's first partition is watched.
pub fn gpu_gaps(gpu: &Gpu, driver: Option<DriverVersion>, has_first_partition: bool) -> Vec<Gap> {
    let memory = match gpu.traits.lacks_svm {
        true => [Some(svm_gap()), None],
        false => [migration_gap(gpu, driver), page_fault_gap(gpu, driver)],
    };
    let others = [vm_fault_gap(gpu, driver), throttle_gap(gpu, has_first_partition)];
    memory.into_iter().chain(others).flatten().map(|gap| gap.on(gpu.id)).collect()
}

/// Whether the driver migrates pages into memory of this GPU's own; `None` if that is unknown.
///
/// Linux 6.1 treats every APU's carve-out as VRAM, and 6.12 never does. Linux 7.2 does so if
/// the carve-out is at least as large as the GTT.
pub(crate) fn has_vram(gpu: &Gpu, driver: Option<DriverVersion>) -> Option<bool> {
    if !gpu.traits.is_apu {
        return Some(true);
    }
    let driver = driver?;
    match gpu.traits.large_carve_out {
        _ if driver <= DriverVersion::LINUX_6_1 => Some(true),
        Some(true) if driver > DriverVersion::LINUX_6_16 => Some(true),
        Some(false) if driver >= DriverVersion::LINUX_6_12 => Some(false),
        _ => None,
    }
}

fn migration_gap(gpu: &Gpu, driver: Option<DriverVersion>) -> Option<Gap> {
    let (problem, certain) = match has_vram(gpu, driver) {
        Some(true) => return None,
        Some(false) => ("an APU works in system memory, so pages have nowhere to move", true),
        None => (
            "an APU moves pages only under some drivers, and recent ones need its carve-out \
             to be at least as large as its GTT",
            false,
        ),
    };
    Some(Gap::for_events(EventMask::MIGRATIONS, GapCause::NoVram, problem).certain_if(certain))
}

fn vm_fault_gap(gpu: &Gpu, driver: Option<DriverVersion>) -> Option<Gap> {
    if gpu.traits.vm_faults_off {
        let problem = "amdgpu.no_queue_eviction_on_vm_fault silences them";
        let gap = Gap::for_events(EventMask::VM_FAULT, GapCause::TurnedOff, problem);
        return Some(gap.with_remedy("boot with it set to 0"));
    }
    let sends_for_gfx10 = driver.is_some_and(|driver| driver <= DriverVersion::LINUX_6_1);
    if sends_for_gfx10 || !gpu.is_in_family(&["gfx10"]) {
        return None;
    }
    let known_silent = DriverVersion::LINUX_6_12..=DriverVersion::LINUX_7_3;
    let problem = "gfx10 sends them in Linux 6.1, but not in 6.12, 7.2 or 7.3";
    let gap = Gap::for_events(EventMask::VM_FAULT, GapCause::Architecture, problem);
    let certain = driver.is_some_and(|driver| known_silent.contains(&driver));
    Some(gap.with_remedy("look for them in `dmesg`").certain_if(certain))
}

fn throttle_gap(gpu: &Gpu, has_first_partition: bool) -> Option<Gap> {
    let gap = |cause, problem, remedy| {
        Gap::for_events(EventMask::POWER, cause, problem).with_remedy(remedy)
    };
    if !gpu.is_one_of(SEND_THROTTLES) {
        let problem = "only Instinct GPUs from MI100 on are known to report throttling";
        let gap = gap(GapCause::Architecture, problem, "use `amd-smi metric`");
        Some(gap.certain_if(gpu.is_in_family(FAMILIES_WITHOUT_THROTTLES)))
    } else if gpu.traits.is_virtual_function {
        let problem = "an SR-IOV virtual function does not get the throttling interrupt";
        let remedy = "use `amd-smi metric`, or ask whoever runs the physical host";
        // On MI100 the guest's driver does listen for it, so the host decides.
        Some(
            gap(GapCause::VirtualFunction, problem, remedy).certain_if(!gpu.is_one_of(&["gfx908"])),
        )
    } else if gpu.traits.throttle_logging_off {
        let remedy = "write 60 to the PCI device's thermal_throttling_logging";
        Some(gap(GapCause::TurnedOff, "throttle logging is off", remedy))
    } else if !has_first_partition {
        let problem = "only a device's first partition reports throttling";
        Some(gap(GapCause::FirstPartitionUnwatched, problem, "watch that partition too"))
    } else {
        None
    }
}

fn svm_gap() -> Gap {
    Gap::for_events(
        EventMask::MEMORY,
        GapCause::NoSvm,
        "the driver has no shared virtual memory here",
    )
    .with_remedy(
        "use a kernel built with CONFIG_HSA_AMD_SVM (Debian 12's is not), or AMD's DKMS driver",
    )
}

/// Whether a prefetch leaves memory on the host when XNACK is off and all of `gpus` are in use.
///
/// HIP gives every GPU access to managed memory. Without XNACK, the driver then moves a range into
/// one device's VRAM only if XGMI links that device to all the others.
pub(crate) fn prefetch_needs_xnack(gpus: &[Gpu]) -> bool {
    let are_linked = |a: &Gpu, b: &Gpu| {
        a.pci == b.pci || (a.traits.hive.is_some() && a.traits.hive == b.traits.hive)
    };
    // Without shared virtual memory nothing moves, and XNACK would not change that.
    gpus.iter().any(|gpu| !gpu.traits.lacks_svm)
        && gpus.windows(2).any(|pair| !are_linked(&pair[0], &pair[1]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::coverage::Coverage;
    use crate::event::gap::GapSubject;
    use crate::event::gpu::Traits;

    /// The coverage of one GPU under the driver with this minor version.
    fn coverage(gpu: &Gpu, minor: u32) -> Coverage {
        let driver = Some(DriverVersion { major: 1, minor });
        let mut coverage = Coverage { gpus: vec![gpu.clone()], driver, ..Coverage::default() };
        coverage.set_events(EventMask::all());
        coverage
    }

    /// Under Linux 6.1, an unread version, 6.12 and 7.3: whether a gap in `events` is certain.
    fn certainty(gpu: &Gpu, events: EventMask) -> [Option<bool>; 4] {
        [11, 14, 17, 23].map(|minor| {
            let gaps = coverage(gpu, minor).gaps;
            gaps.iter().find(|gap| gap.subject == GapSubject::Events(events)).map(|gap| gap.certain)
        })
    }

    #[test]
    fn gfx10_sends_vm_faults_only_under_the_old_driver() {
        let of = |gfx| certainty(&Gpu::example(gfx), EventMask::VM_FAULT);
        assert_eq!(of("gfx1030"), [None, Some(false), Some(true), Some(true)]);
        assert_eq!([of("gfx1100"), of("gfx1201"), of("gfx906")], [[None; 4]; 3]);
    }

    #[test]
    fn whether_an_apu_migrates_depends_on_its_carve_out_and_the_driver() {
        let of = |large_carve_out| {
            let traits = Traits { is_apu: true, large_carve_out, ..Traits::default() };
            certainty(&Gpu { traits, ..Gpu::example("gfx1151") }, EventMask::MIGRATIONS)
        };
        assert_eq!(of(Some(false)), [None, Some(false), Some(true), Some(true)]);
        // Kernels after 6.12 share its interface version, so that one cannot be certain.
        assert_eq!(of(Some(true)), [None, Some(false), Some(false), None]);
        assert_eq!(of(None), [None, Some(false), Some(false), Some(false)]);
    }

    #[test]
    fn silence_is_reliable_about_what_cannot_happen_but_not_about_what_is_unreported() {
        let traits = Traits { is_apu: true, large_carve_out: Some(false), ..Traits::default() };
        let gpu = Gpu { traits, ..Gpu::example("gfx1036") };
        let coverage = coverage(&gpu, 23);
        assert_eq!(coverage.gaps.len(), 4);
        let unreported = EventMask::VM_FAULT | EventMask::POWER;
        assert_eq!(coverage.reliable_events(gpu.id), EventMask::all() - unreported);
    }

    #[test]
    fn watching_the_first_partition_is_advised_only_where_it_would_help() {
        let causes = |is_virtual_function| {
            let traits = Traits { is_virtual_function, ..Traits::default() };
            let gpu = Gpu { partition: 1, traits, ..Gpu::example("gfx942") };
            coverage(&gpu, 23).gaps.iter().map(|gap| gap.cause).collect::<Vec<_>>()
        };
        assert_eq!(causes(false), [GapCause::FirstPartitionUnwatched]);
        assert_eq!(causes(true), [GapCause::VirtualFunction]);
    }
}
