//! The problems that public reports describe. Findings and host checks both read this table. A
//! problem that belongs to one finding alone stands beside that finding. Open a source before citing it.

use crate::analysis::report::figures::Confidence;
use crate::event::gpu::{Gpu, Traits};
use crate::event::text::Text;

/// What a problem looks like in a report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
    /// A VM fault of a shader, or of a client that is not known.
    Fault,
    /// A VM fault of the command fetcher.
    FetcherFault,
    MesHang,
    EvictionBeforeReset,
    /// Stalls that last a whole number of seconds.
    WholeSecondStalls,
}

/// What has to hold on the host, beside the GPU's architecture.
#[derive(Debug, Clone, Copy)]
enum Condition {
    None,
    MesFirmware(u32),
    MesFirmwareOtherThan(u32),
    Dkms,
    Kernel(&'static [&'static str]),
    /// The host has several GPUs behind an IOMMU that translates their addresses.
    TranslatingIommu,
}

pub(super) struct Problem {
    signs: &'static [Sign],
    /// Empty if any GPU can have it.
    gpus: &'static [&'static str],
    condition: Condition,
    /// The id of its host check and what goes wrong, if it can be found before it strikes.
    check: Option<(&'static str, &'static str)>,
    remedy: &'static str,
    /// Where the sources show that the remedy worked. Elsewhere it is an experiment.
    confirmed_on: &'static [&'static str],
    sources: &'static [&'static str],
}

const ANY: Problem = Problem {
    signs: &[],
    gpus: &[],
    condition: Condition::None,
    check: None,
    remedy: "",
    confirmed_on: &[],
    sources: &[],
};
const SLOW_COPIES: &str = "copies from mapped files can take whole seconds, and may raise no event";
pub(super) const STRATA_ON_HIP: &str = "libratechw/Strata/blob/040e3e773762/docs/AMD_HIP.md";

/// Where several rows fit, their remedies are given in this order.
const PROBLEMS: &[Problem] = &[
    Problem {
        signs: &[Sign::Fault, Sign::FetcherFault, Sign::MesHang],
        gpus: &["gfx1150", "gfx1151"],
        condition: Condition::MesFirmware(0x83),
        check: Some(("mes_firmware", "jobs fault or hang as soon as they start")),
        remedy: "as root, return to firmware 0x80, which linux-firmware 20251111 has",
        confirmed_on: &["gfx1150", "gfx1151"],
        sources: &["ROCm/legacy-rocm-build/issues/5724"],
    },
    Problem {
        signs: &[Sign::Fault, Sign::FetcherFault],
        gpus: &["gfx1150", "gfx1151"],
        condition: Condition::Dkms,
        check: Some(("dkms", "on this APU even AMD's samples can fault")),
        remedy: "as root, remove it and its firmware package, and boot the kernel that AMD names \
            for your ROCm release (on Ubuntu, an OEM kernel from 6.14.0-1018 on)",
        confirmed_on: &["gfx1151"],
        sources: &["ROCm/legacy-rocm-build/issues/6146"],
    },
    Problem {
        signs: &[Sign::Fault],
        gpus: &["gfx1100"],
        condition: Condition::Kernel(&["6.18.3", "6.18.4", "6.18.5"]),
        check: Some(("kernel", "one user had VM faults that an older kernel did not give")),
        remedy: "as root, boot another kernel, such as 6.17.9",
        confirmed_on: &["gfx1100"],
        sources: &["ROCm/legacy-rocm-build/issues/5051"],
    },
    Problem {
        signs: &[Sign::MesHang, Sign::EvictionBeforeReset],
        gpus: &["gfx1103", "gfx1151"],
        condition: Condition::MesFirmwareOtherThan(0x83),
        remedy: "as root, boot with amdgpu.cwsr_enable=0",
        confirmed_on: &["gfx1103", "gfx1151"],
        sources: &["ROCm/legacy-rocm-build/issues/5590", "ROCm/legacy-rocm-build/issues/6658"],
        ..ANY
    },
    Problem {
        signs: &[Sign::WholeSecondStalls],
        condition: Condition::Kernel(&["7.0.0-28"]),
        check: Some(("kernel", SLOW_COPIES)),
        remedy: "as root, upgrade to kernel 7.0.0-30, or another that has commit 342981fff328",
        confirmed_on: &["gfx1100", "gfx1201"],
        sources: &["ROCm/legacy-rocm-build/issues/6523"],
        ..ANY
    },
    Problem {
        signs: &[Sign::WholeSecondStalls],
        condition: Condition::Kernel(&["7.0.12"]),
        check: Some(("kernel", SLOW_COPIES)),
        remedy: "load the model without mmap; or, as root, boot another kernel, such as 7.0.11",
        confirmed_on: &["gfx1200"],
        sources: &["ROCm/legacy-rocm-build/issues/6358"],
        ..ANY
    },
    Problem {
        condition: Condition::TranslatingIommu,
        check: Some(("iommu", "collectives between GPUs can hang")),
        remedy: "as root, boot with iommu=pt",
        confirmed_on: &["gfx908"],
        sources: &["ROCm/rccl/issues/1129"],
        ..ANY
    },
];

/// The architectures in the table, by the PCI device id that a kernel log gives.
const DEVICE_IDS: &[(u16, &str)] = &[
    (0x150e, "gfx1150"),
    (0x1586, "gfx1151"),
    (0x15bf, "gfx1103"),
    (0x15c8, "gfx1103"),
    (0x738c, "gfx908"),
    (0x744c, "gfx1100"),
];

/// What is known of one GPU and its host.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Platform<'a> {
    gfx: Option<&'a str>,
    traits: Traits,
    kernel: Option<&'a str>,
    has_several_devices: bool,
}

/// What the table says to do.
#[derive(Debug, Clone)]
pub(crate) struct Advice {
    pub(crate) steps: Vec<String>,
    /// How far the first step can be trusted.
    pub(crate) confidence: Confidence,
}

impl<'a> Platform<'a> {
    pub(crate) fn new(gpu: Option<&'a Gpu>, all: &[Gpu], kernel: Option<&'a str>) -> Self {
        Self {
            gfx: gpu.and_then(|gpu| gpu.gfx.as_deref()),
            traits: gpu.map(|gpu| gpu.traits).unwrap_or_default(),
            kernel,
            has_several_devices: all.iter().any(|other| other.pci != all[0].pci),
        }
    }

    /// Fills in the architecture from the PCI device ids of all of the host's GPUs.
    pub(crate) fn or_device_ids(self, ids: &[u16]) -> Self {
        let name = |id: &u16| DEVICE_IDS.iter().find(|row| row.0 == *id).map_or("", |row| row.1);
        let of_all = ids.first().map(name).filter(|&first| ids.iter().all(|id| name(id) == first));
        Self { gfx: self.gfx.or(of_all), ..self }
    }

    /// `None` if it is not known.
    fn meets(&self, condition: Condition) -> Option<bool> {
        match condition {
            Condition::None => Some(true),
            Condition::MesFirmware(version) => Some(self.traits.mes_firmware? == version),
            Condition::MesFirmwareOtherThan(version) => {
                Some(self.traits.mes_firmware != Some(version))
            }
            Condition::Dkms => self.traits.has_dkms,
            Condition::Kernel(releases) => Some(self.kernel.is_some_and(|kernel| {
                let goes_on = |rest: &str| rest.starts_with(|next: char| next.is_ascii_digit());
                releases
                    .iter()
                    .any(|one| kernel.strip_prefix(one).is_some_and(|rest| !goes_on(rest)))
            })),
            Condition::TranslatingIommu => {
                self.traits.iommu_translates.filter(|_| self.has_several_devices)
            }
        }
    }

    /// The state of what the condition is about, or the question that would tell it.
    fn state(&self, condition: Condition) -> String {
        match (condition, self.meets(condition)) {
            (Condition::MesFirmware(version), None) => format!(
                "if /sys/class/drm/card*/device/fw_version/mes_fw_version shows {version:#x}"
            ),
            (Condition::MesFirmware(_), _) => {
                format!("the MES firmware is {:#x}", self.traits.mes_firmware.unwrap_or(0))
            }
            (Condition::Dkms, None) => "if amdgpu-dkms is installed".into(),
            (Condition::Dkms, Some(true)) => "the driver is amdgpu-dkms".into(),
            (Condition::Dkms, _) => "the driver is the kernel's own, not amdgpu-dkms".into(),
            (Condition::Kernel(_), _) => {
                format!("the kernel is {}", Text::new(self.kernel.unwrap_or("")))
            }
            (Condition::TranslatingIommu, Some(true)) => "the IOMMU translates for the GPUs".into(),
            (Condition::TranslatingIommu, _) => "no IOMMU translates for the GPUs".into(),
            (Condition::None | Condition::MesFirmwareOtherThan(_), _) => String::new(),
        }
    }

    /// `None` if the problem is that of some GPUs, and this one's architecture is not known.
    fn has_gpu_of(&self, problem: &Problem) -> Option<bool> {
        if problem.gpus.is_empty() { Some(true) } else { Some(problem.gpus.contains(&self.gfx?)) }
    }

    /// The remedies of every problem with this sign that the platform may have.
    pub(super) fn advice(&self, sign: Sign) -> Option<Advice> {
        // Only these signs are rare enough to point to a GPU's own problem by themselves.
        let is_rare = matches!(sign, Sign::FetcherFault | Sign::MesHang);
        let problems = PROBLEMS.iter().filter(|problem| {
            problem.signs.contains(&sign)
                && self.has_gpu_of(problem).unwrap_or(is_rare)
                && self.meets(problem.condition) != Some(false)
        });
        self.advice_for(&Vec::from_iter(problems))
    }

    pub(super) fn advice_for(&self, problems: &[&Problem]) -> Option<Advice> {
        let is_confirmed = problems.first()?.confirmed_on.contains(&self.gfx.unwrap_or(""));
        Some(Advice {
            steps: problems.iter().map(|problem| self.step(problem)).collect(),
            confidence: if is_confirmed { Confidence::Confirmed } else { Confidence::Experiment },
        })
    }

    /// A problem's remedy, after the conditions under which it applies.
    fn step(&self, problem: &Problem) -> String {
        let mut conditions = Vec::new();
        if self.has_gpu_of(problem).is_none() {
            conditions.push(format!("on {}", problem.gpus.join(" or ")));
        }
        conditions.extend(Some(self.state(problem.condition)).filter(|state| !state.is_empty()));
        match conditions.is_empty() {
            true => problem.remedy_with_links(),
            false => format!("{}: {}", conditions.join(", "), problem.remedy_with_links()),
        }
    }
}

impl Problem {
    /// A problem that any host can have. `sources` are paths on GitHub.
    pub(super) const fn reported(
        remedy: &'static str,
        confirmed_on: &'static [&'static str],
        sources: &'static [&'static str],
    ) -> Self {
        Self { remedy, confirmed_on, sources, ..ANY }
    }

    fn remedy_with_links(&self) -> String {
        let links = self.sources.iter().map(|path| format!("https://github.com/{path}"));
        format!("{} ({})", self.remedy, links.collect::<Vec<_>>().join(", "))
    }
}

/// How a host stands with one known problem of its GPUs, firmware or kernel.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostCheck {
    /// What was looked at, such as `mes_firmware`. It is stable; the texts are not.
    pub id: &'static str,
    /// What was found.
    pub summary: String,
    /// What to do and where that was reported, if the host has the problem.
    pub remedy: Option<String>,
}

impl HostCheck {
    /// Checks a host with these GPUs and this kernel release.
    pub fn all(gpus: &[Gpu], kernel: &str) -> Vec<Self> {
        PROBLEMS.iter().filter_map(|problem| check_host(problem, gpus, kernel)).collect()
    }
}

fn check_host(problem: &Problem, gpus: &[Gpu], kernel: &str) -> Option<HostCheck> {
    let (id, harm) = problem.check?;
    let gpus_or_none = gpus.iter().map(Some).chain(gpus.is_empty().then_some(None));
    let platforms = gpus_or_none.map(|gpu| Platform::new(gpu, gpus, Some(kernel)));
    let (has_it, platform) = platforms
        .filter(|platform| platform.has_gpu_of(problem) == Some(true))
        .filter_map(|platform| Some((platform.meets(problem.condition)?, platform)))
        .max_by_key(|(has_it, _)| *has_it)?;
    let state = platform.state(problem.condition);
    match (has_it, problem.condition) {
        (true, _) => {
            let remedy = Some(problem.remedy_with_links());
            Some(HostCheck { id, summary: format!("{state}: {harm}"), remedy })
        }
        // Nearly every kernel is fine, which is not worth a line for each problem.
        (false, Condition::Kernel(_)) => None,
        (false, _) => Some(HostCheck { id, summary: state, remedy: None }),
    }
}
