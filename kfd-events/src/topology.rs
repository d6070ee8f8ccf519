//! Finds the GPUs in sysfs.

use std::ops::RangeInclusive;
use std::path::Path;
use std::{fmt, fs, io};

use crate::event::error::Error;
use crate::event::gap::{Gap, GapSubject};
use crate::event::gap_cause::GapCause;
use crate::event::gpu::{Gpu, GpuSelector, PciAddress, Traits};
use crate::event::support;
use crate::event::units::GpuId;
use crate::event::xnack::Xnack;
use crate::sys::files::{keyed_number, numbered_entries, read_value};

/// The architectures of GPUs that are built into a CPU.
const APUS: &[&str] = &[
    "gfx700", "gfx801", "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036",
    "gfx1037", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153", "gfx1154", "gfx1170",
    "gfx1171",
];
/// MI300A shares its architecture with discrete GPUs, so only its PCI id identifies it.
const MI300A_DEVICE_ID: u64 = 0x74a0;
/// The PCI ids of the SR-IOV virtual functions of MI100, MI200, MI300 and MI350. A guest has no
/// other sign of one in sysfs.
const VIRTUAL_FUNCTION_IDS: &[RangeInclusive<u64>] =
    &[0x7390..=0x7390, 0x7410..=0x7410, 0x74b0..=0x74bf, 0x75b0..=0x75bf];
const PARTITIONABLE: &[&str] = &["gfx940", "gfx941", "gfx942", "gfx950"];

/// The GPUs that the driver lists. Reading it does not open `/dev/kfd`.
///
/// ```no_run
/// for gpu in kfd_events::Topology::read()?.gpus {
///     println!("GPU {} is {}, partition {}", gpu.index, gpu.pci, gpu.partition);
/// }
/// # Ok::<(), kfd_events::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Topology {
    /// Every GPU and partition that could be read, in the driver's order.
    pub gpus: Vec<Gpu>,
    /// The nodes that could not be read.
    pub skipped: Vec<SkippedNode>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) generation: Option<u64>,
}

/// A node that could not be read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct SkippedNode {
    /// Its folder under `topology/nodes`.
    pub node: u32,
    /// Whether the device cgroup hides it, as a scheduler does with other jobs' GPUs.
    pub forbidden: bool,
    /// Why, and what to do, in words. [`gap`](Self::gap) has the two apart.
    pub reason: String,
    #[cfg_attr(feature = "serde", serde(skip))]
    problem: String,
}

impl SkippedNode {
    fn new(node: u32, error: &io::Error) -> Self {
        let forbidden = error.raw_os_error() == Some(libc::EPERM);
        let problem = match forbidden {
            true => "the device cgroup hides this GPU".into(),
            false => error.to_string(),
        };
        let reason = format!("{problem}; {}", Self::remedy(forbidden));
        Self { node, forbidden, reason, problem }
    }

    fn remedy(forbidden: bool) -> &'static str {
        match forbidden {
            true => "allow its /dev/dri/renderD* node, if this job is meant to have it",
            false => "try again, and look for amdgpu errors in `dmesg` if it still fails",
        }
    }

    /// The gap that this node leaves in coverage, with its typed cause and its remedy.
    pub fn gap(&self) -> Gap {
        let (subject, cause) = match self.forbidden {
            true => (GapSubject::ForbiddenGpu, GapCause::HiddenByCgroup),
            false => (GapSubject::Gpu, GapCause::UnreadableNode),
        };
        let problem = format!("node {} is skipped: {}", self.node, self.problem);
        Gap::new(subject, cause, problem).with_remedy(Self::remedy(self.forbidden))
    }
}

impl fmt::Display for SkippedNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} is skipped: {}", self.node, self.reason)
    }
}

impl Topology {
    /// The driver's folder in sysfs, which holds `topology/` and `proc/`.
    pub const SYSFS: &str = "/sys/class/kfd/kfd";

    /// Reads this host's topology.
    pub fn read() -> Result<Self, Error> {
        Self::read_from(Self::SYSFS)
    }

    /// Reads the topology under `sysfs`, a folder like [`SYSFS`](Self::SYSFS).
    pub fn read_from(sysfs: impl AsRef<Path>) -> Result<Self, Error> {
        let sysfs = sysfs.as_ref();
        // The driver rebuilds the whole tree when a node comes or goes.
        for _ in 0..3 {
            let topology = scan(sysfs)?;
            if topology.generation == generation(sysfs) {
                return Ok(topology);
            }
        }
        scan(sysfs)
    }

    /// The GPUs that any of `selectors` picks, or all of them if there is no selector.
    ///
    /// # Errors
    /// [`Error::UnknownGpu`] if one of the selectors picks nothing.
    pub fn select(&self, selectors: &[GpuSelector]) -> Result<Vec<Gpu>, Error> {
        match self.unmatched(selectors).next() {
            Some(error) => Err(error),
            None => Ok(self.matching(selectors)),
        }
    }

    /// Whether a process that has access to all of these GPUs can have XNACK.
    pub fn xnack(&self) -> Xnack {
        Xnack::for_gpus(&self.gpus)
    }

    /// Whether, with XNACK off, a process that uses all of these GPUs cannot prefetch managed
    /// memory into VRAM. That is so when XGMI does not link them all.
    pub fn prefetch_needs_xnack(&self) -> bool {
        support::prefetch_needs_xnack(&self.gpus)
    }

    pub(crate) fn matching(&self, selectors: &[GpuSelector]) -> Vec<Gpu> {
        let picked = |gpu: &&Gpu| selectors.is_empty() || selectors.iter().any(|s| s.matches(gpu));
        self.gpus.iter().filter(picked).cloned().collect()
    }

    /// An error for each distinct selector that picks no GPU.
    pub(crate) fn unmatched(&self, selectors: &[GpuSelector]) -> impl Iterator<Item = Error> {
        let describe = |gpu: &Gpu| format!("{} (id:{}, {})", gpu.index, gpu.id, gpu.pci);
        let distinct = (0..selectors.len()).filter(|&n| !selectors[..n].contains(&selectors[n]));
        let missing =
            distinct.map(|n| selectors[n]).filter(|s| !self.gpus.iter().any(|gpu| s.matches(gpu)));
        missing.map(move |selector| {
            let mut available: Vec<String> = self.gpus.iter().take(8).map(describe).collect();
            match self.gpus.len() {
                0 => available.push("none".into()),
                1..=8 => {}
                count => available.push(format!("and so on up to {}", count - 1)),
            }
            Error::UnknownGpu { selector: selector.to_string(), available: available.join(", ") }
        })
    }
}

pub(crate) fn generation(sysfs: &Path) -> Option<u64> {
    read_value(sysfs.join("topology/generation_id"))
}

fn scan(sysfs: &Path) -> Result<Topology, Error> {
    let mut topology = Topology { generation: generation(sysfs), ..Topology::default() };
    let nodes = sysfs.join("topology/nodes");
    let is_out_of_descriptors = |error: &io::Error| error.raw_os_error() == Some(libc::EMFILE);
    let numbers =
        numbered_entries(&nodes).map_err(|source| match is_out_of_descriptors(&source) {
            true => Error::OutOfDescriptors { source },
            false => Error::Topology { path: nodes.clone(), source },
        })?;
    for node in numbers {
        match read_node(&nodes.join(node.to_string()), node, topology.gpus.len()) {
            Ok(gpu) => topology.gpus.extend(gpu),
            Err(error) => topology.skipped.push(SkippedNode::new(node, &error)),
        }
    }
    group_partitions(&mut topology.gpus);
    read_settings(sysfs, &mut topology.gpus);
    Xnack::mark_blocked(&mut topology.gpus);
    Ok(topology)
}

/// Reads one node. It returns `None` for a CPU.
fn read_node(folder: &Path, node: u32, index: usize) -> io::Result<Option<Gpu>> {
    let invalid = |what: &str| io::Error::other(format!("its {what} is missing or not a number"));
    let id = fs::read_to_string(folder.join("gpu_id"))?;
    let Some(id) = GpuId::new(id.trim().parse().map_err(|_| invalid("gpu_id"))?) else {
        return Ok(None);
    };
    let properties = fs::read_to_string(folder.join("properties"))?;
    let property = |key: &str| keyed_number(&properties, key);
    let location = property("location_id").ok_or_else(|| invalid("location_id"))?;
    let mut gpu = Gpu {
        index,
        node,
        id,
        pci: PciAddress::new(property("domain").unwrap_or(0) as u32, location as u16),
        partition: 0,
        gfx: property("gfx_target_version")
            .filter(|&version| version != 0)
            .map(|v| format!("gfx{}{:x}{:x}", v / 10000, v / 100 % 100, v % 100)),
        render_minor: property("drm_render_minor").and_then(|minor| minor.try_into().ok()),
        unique_id: property("unique_id").filter(|&id| id != 0),
        traits: Traits::default(),
    };
    let device_id = property("device_id").unwrap_or(0);
    gpu.traits.is_apu = gpu.is_one_of(APUS) || device_id == MI300A_DEVICE_ID;
    // MI300A normally has no carve-out, and then lacks the files that would give its size.
    gpu.traits.large_carve_out = (device_id == MI300A_DEVICE_ID).then_some(false);
    gpu.traits.is_virtual_function =
        VIRTUAL_FUNCTION_IDS.iter().any(|ids| ids.contains(&device_id));
    gpu.traits.hive = property("hive_id").filter(|&id| id != 0);
    gpu.traits.lacks_svm = property("capability")
        .is_some_and(|bits| bits & u64::from(kfd_sys::HSA_CAP_SVMAPI_SUPPORTED) == 0);
    Ok(Some(gpu))
}

/// The driver puts a partition's number where the PCI function would be.
fn group_partitions(gpus: &mut [Gpu]) {
    let devices: Vec<PciAddress> = gpus.iter().map(|gpu| gpu.pci.first_function()).collect();
    for gpu in gpus {
        let device = gpu.pci.first_function();
        let has_siblings = devices.iter().filter(|&&other| other == device).count() > 1;
        // A cgroup can hide the siblings.
        if has_siblings || gpu.is_one_of(PARTITIONABLE) {
            (gpu.partition, gpu.pci) = (gpu.pci.function(), device);
        }
    }
}

/// Reads the traits that lie outside the driver's folder, in the same sysfs.
fn read_settings(sysfs: &Path, gpus: &mut [Gpu]) {
    let Some(root) = sysfs_root(sysfs) else { return };
    let parameter = |name| read_value::<i32>(root.join("module/amdgpu/parameters").join(name));
    let vm_faults_off = parameter("no_queue_eviction_on_vm_fault").is_some_and(|value| value != 0);
    let noretry = parameter("noretry");
    // Only AMD's package gives the module a version.
    let module = root.join("module/amdgpu");
    let has_dkms = module.exists().then(|| module.join("version").exists());
    for Gpu { pci, traits, .. } in gpus {
        let device = root.join(format!("bus/pci/devices/{pci}"));
        traits.vm_faults_off = vm_faults_off;
        traits.noretry = noretry;
        traits.has_dkms = has_dkms;
        traits.mes_firmware = read_value::<String>(device.join("fw_version/mes_fw_version"))
            .and_then(|text| u32::from_str_radix(text.strip_prefix("0x")?, 16).ok())
            .filter(|&version| version != 0);
        let iommu = read_value::<String>(device.join("iommu_group/type"));
        traits.iommu_translates =
            device.exists().then(|| iommu.is_some_and(|kind| kind.starts_with("DMA")));
        // The driver offers this setting only as a line of text.
        traits.throttle_logging_off = fs::read_to_string(device.join("thermal_throttling_logging"))
            .is_ok_and(|text| text.contains("disabled"));
        // This link exists only where the virtual function is used on the host itself.
        traits.is_virtual_function |= device.join("physfn").is_symlink();
        let size = |name| read_value::<u64>(device.join(name));
        if traits.is_apu
            && let Some((vram, gtt)) = size("mem_info_vram_total").zip(size("mem_info_gtt_total"))
        {
            traits.large_carve_out = Some(vram >= gtt);
        }
    }
}

/// The `/sys` that holds the driver's folder, or `None` if the folder was copied out of it.
pub fn sysfs_root(sysfs: &Path) -> Option<&Path> {
    ["class/kfd/kfd", "devices/virtual/kfd/kfd"].into_iter().find_map(|tail| {
        sysfs
            .ancestors()
            .nth(Path::new(tail).components().count())
            .filter(|_| sysfs.ends_with(tail))
    })
}
