//! One GPU, and ways to name it.

use std::fmt;
use std::str::FromStr;

use super::error::ParseError;
use super::units::GpuId;

/// A GPU, or one partition of it: what the driver calls a node.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Gpu {
    /// Its place among the GPUs, in topology order. This ignores `*_VISIBLE_DEVICES`, so it is not
    /// HIP's ordinal: match those by [`pci`](Self::pci).
    pub index: usize,
    /// Its folder under `topology/nodes`.
    pub node: u32,
    /// The id that events carry.
    #[cfg_attr(feature = "serde", serde(rename = "gpu_id"))]
    pub id: GpuId,
    /// The device, which its partitions share.
    pub pci: PciAddress,
    /// Which partition of the device, from 0.
    pub partition: u8,
    /// The architecture, such as `gfx942`.
    pub gfx: Option<String>,
    /// The number in `/dev/dri/renderD<N>`.
    pub render_minor: Option<u32>,
    /// A serial number, which partitions may or may not share.
    #[cfg_attr(feature = "serde", serde(serialize_with = "as_hex"))]
    pub unique_id: Option<u64>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) traits: Traits,
}

/// The facts that decide which events a GPU sends and which advice fits it. Recordings keep them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Traits {
    pub(crate) is_apu: bool,
    /// Whether an APU's reserved memory is at least as large as its GTT, if that is known.
    pub(crate) large_carve_out: Option<bool>,
    pub(crate) lacks_svm: bool,
    pub(crate) throttle_logging_off: bool,
    pub(crate) vm_faults_off: bool,
    pub(crate) is_virtual_function: bool,
    /// The value of `amdgpu.noretry`, if it is known. -1 leaves the choice to the driver.
    pub(crate) noretry: Option<i32>,
    /// Another GPU of the host, watched or not, rules XNACK out.
    pub(crate) xnack_blocked: bool,
    /// The XGMI hive that links this GPU to others.
    pub(crate) hive: Option<u64>,
    /// The version of the scheduler's firmware, on a GPU that has MES.
    pub(crate) mes_firmware: Option<u32>,
    /// Whether the driver is AMD's own package and not the kernel's, if that is known.
    pub(crate) has_dkms: Option<bool>,
    pub(crate) iommu_translates: Option<bool>,
}

#[cfg(feature = "serde")]
fn as_hex<S: serde::Serializer>(id: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&id.map(crate::event::words::Hex), serializer)
}

impl Gpu {
    pub(crate) fn is_one_of(&self, architectures: &[&str]) -> bool {
        self.gfx.as_deref().is_some_and(|gfx| architectures.contains(&gfx))
    }

    /// Whether the architecture's name starts with one of `prefixes`.
    pub(crate) fn is_in_family(&self, prefixes: &[&str]) -> bool {
        self.gfx.as_deref().is_some_and(|gfx| prefixes.iter().any(|start| gfx.starts_with(start)))
    }
}

#[cfg(test)]
impl Gpu {
    pub(crate) fn example(gfx: &str) -> Self {
        Self {
            index: 0,
            node: 1,
            id: GpuId::new(6699).unwrap(),
            pci: PciAddress::new(0, 0x500),
            partition: 0,
            gfx: Some(gfx.into()),
            render_minor: None,
            unique_id: None,
            traits: Traits::default(),
        }
    }
}

/// A PCI address, written `0000:c5:00.0` as `hipDeviceGetPCIBusId` gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    domain: u32,
    /// Bus, device and function, packed as the kernel does.
    location: u16,
}

impl PciAddress {
    pub(crate) const fn new(domain: u32, location: u16) -> Self {
        Self { domain, location }
    }

    pub(crate) const fn function(self) -> u8 {
        (self.location & 7) as u8
    }

    pub(crate) const fn first_function(self) -> Self {
        Self { location: self.location & !7, ..self }
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bus, device) = (self.location >> 8, self.location >> 3 & 31);
        f.pad(&format!("{:04x}:{bus:02x}:{device:02x}.{:x}", self.domain, self.function()))
    }
}

/// The domain may be left out, as `lspci` does.
impl FromStr for PciAddress {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let field =
            |digits: &str, max: u32| u32::from_str_radix(digits, 16).ok().filter(|&n| n <= max);
        let parse = || {
            let (rest, function) = text.split_once('.')?;
            let (rest, device) = rest.rsplit_once(':')?;
            let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
            let location = field(bus, 0xff)? << 8 | field(device, 31)? << 3 | field(function, 7)?;
            Some(Self::new(field(domain, u32::MAX)?, location as u16))
        };
        parse().ok_or_else(|| {
            ParseError::new(format!("{text:?} is not a PCI address; write it like 0000:c5:00.0"))
        })
    }
}

/// A way to pick GPUs. As text it is an index (`3`), an id (`0x1a2b` or `id:6699`) or a PCI address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum GpuSelector {
    /// By [`Gpu::index`].
    Index(usize),
    /// By [`Gpu::id`].
    Id(GpuId),
    /// Every partition of a device. AMD's tools show partition N as function N, and such an
    /// address picks that one partition.
    Pci(PciAddress),
}

impl GpuSelector {
    /// Whether this picks `gpu`.
    pub fn matches(self, gpu: &Gpu) -> bool {
        match self {
            Self::Index(index) => gpu.index == index,
            Self::Id(id) => gpu.id == id,
            Self::Pci(pci) => {
                gpu.pci == pci
                    || (gpu.pci == pci.first_function() && gpu.partition == pci.function())
            }
        }
    }
}

impl fmt::Display for GpuSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Id(id) => write!(f, "id:{id}"),
            Self::Pci(pci) => pci.fmt(f),
        }
    }
}

impl FromStr for GpuSelector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.trim().to_ascii_lowercase();
        let id = lower.strip_prefix("id:");
        let selector = match (id.unwrap_or(&lower).strip_prefix("0x"), id) {
            (Some(hex), _) => u32::from_str_radix(hex, 16).ok().and_then(GpuId::new).map(Self::Id),
            (None, Some(id)) => id.parse().ok().and_then(GpuId::new).map(Self::Id),
            (None, None) => lower.parse().map(Self::Index).or(lower.parse().map(Self::Pci)).ok(),
        };
        selector.ok_or_else(|| {
            ParseError::new(format!(
                "{text:?} does not name a GPU; use an index (3), a GPU id (0x1a2b or id:6699) or a PCI \
                 address (0000:c5:00.0)"
            ))
        })
    }
}
