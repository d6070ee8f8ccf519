//! The problems that public reports describe. Findings and host checks both read this table. A
//! problem that belongs to one finding alone stands beside that finding. Open a source before citing it.

use std::collections::BTreeSet;

use crate::analysis::report::figures::Confidence;
use crate::analysis::report::step::on_one_line;
use crate::analysis::track::incidents::log_facts::BootFacts;
use crate::event::gpu::{Gpu, PciAddress, Traits};
use crate::event::log::family::Family;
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
    NullAddress,
    /// A GPU fails to start after one of its BARs found no address.
    UnassignedBar,
    /// Tasks hang after a push to a killed entity.
    KilledEntity,
}

/// What has to hold on the host, beside the GPU's architecture.
#[derive(Debug, Clone, Copy)]
enum Condition {
    None,
    MesFirmware(u32),
    MesFirmwareOtherThan(u32),
    Dkms,
    Kernel(&'static [&'static str]),
    /// The driver is older than that of this kernel release.
    DriverBefore([u32; 3]),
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
    /// The remedy in a few words, for a GPU that may or may not be one of `gpus`.
    in_short: &'static str,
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
    in_short: "",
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
        remedy: "return to firmware 0x80, which linux-firmware 20251111 has",
        confirmed_on: &["gfx1150", "gfx1151"],
        in_short: "MES firmware 0x80 in place of 0x83",
        sources: &["ROCm/legacy-rocm-build/issues/5724"],
    },
    Problem {
        signs: &[Sign::Fault, Sign::FetcherFault],
        gpus: &["gfx1150", "gfx1151"],
        condition: Condition::Dkms,
        check: Some(("dkms", "on this APU even AMD's samples can fault")),
        remedy: "remove it and its firmware package, and boot the kernel that AMD names \
            for your ROCm release (on Ubuntu, an OEM kernel from 6.14.0-1018 on), with ROCm 7.2 or later",
        confirmed_on: &["gfx1151"],
        in_short: "removing amdgpu-dkms",
        sources: &["ROCm/legacy-rocm-build/issues/6146"],
    },
    Problem {
        signs: &[Sign::Fault],
        gpus: &["gfx1100"],
        condition: Condition::Kernel(&["6.18.3", "6.18.4", "6.18.5"]),
        check: Some(("kernel", "one user had VM faults that an older kernel did not give")),
        remedy: "boot another kernel, such as 6.17.9",
        confirmed_on: &["gfx1100"],
        sources: &["ROCm/legacy-rocm-build/issues/5051"],
        ..ANY
    },
    Problem {
        signs: &[Sign::MesHang, Sign::EvictionBeforeReset],
        gpus: &["gfx1103", "gfx1151"],
        condition: Condition::MesFirmwareOtherThan(0x83),
        remedy: "as root, boot with amdgpu.cwsr_enable=0; AMD says that kernel 6.18 with a new ROCm needs no such setting",
        in_short: "amdgpu.cwsr_enable=0",
        confirmed_on: &["gfx1103", "gfx1151"],
        sources: &["ROCm/legacy-rocm-build/issues/5590", "ROCm/legacy-rocm-build/issues/6658"],
        ..ANY
    },
    Problem {
        signs: &[Sign::WholeSecondStalls],
        condition: Condition::Kernel(&["7.0.0-28"]),
        check: Some(("kernel", SLOW_COPIES)),
        remedy: "upgrade to kernel 7.0.0-30, or another that has commit 342981fff328",
        confirmed_on: &["gfx1100", "gfx1201"],
        sources: &["ROCm/legacy-rocm-build/issues/6523"],
        ..ANY
    },
    Problem {
        signs: &[Sign::WholeSecondStalls],
        condition: Condition::Kernel(&["7.0.12"]),
        check: Some(("kernel", SLOW_COPIES)),
        remedy: "load the model without mmap, or boot another kernel, such as 7.0.11",
        confirmed_on: &["gfx1200"],
        sources: &["ROCm/legacy-rocm-build/issues/6358"],
        ..ANY
    },
    Problem {
        signs: &[Sign::NullAddress],
        remedy: "first check whether HSA_OVERRIDE_GFX_VERSION is set, and unset it or make it match the GPU",
        confirmed_on: &["gfx90a"],
        sources: &["ROCm/legacy-rocm-build/issues/5238"],
        ..ANY
    },
    Problem {
        signs: &[Sign::UnassignedBar],
        remedy: "turn on Above 4G Decoding and turn off SR-IOV in the BIOS; or, as root, boot with pci=realloc=off",
        sources: &["ROCm/legacy-rocm-build/issues/6281"],
        ..ANY
    },
    Problem {
        signs: &[Sign::KilledEntity],
        condition: Condition::DriverBefore([6, 17, 8]),
        remedy: "boot Linux 6.17.8 or later, where this known bug is gone; use its own driver, and not amdgpu-dkms",
        confirmed_on: &["gfx1201"],
        sources: &["ollama/ollama/issues/12893"],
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

/// What is known of one GPU and its host.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Platform<'a> {
    gfx: Option<&'a str>,
    /// What a log shows of the architecture.
    family: Option<Family>,
    /// The GPU is one of these, if there are any.
    added: &'a [Family],
    traits: Traits,
    kernel: Option<&'a str>,
    has_several_devices: bool,
}

/// What the table says to do.
#[derive(Debug, Clone)]
pub(crate) struct Advice {
    pub(crate) steps: Vec<String>,
    /// One line for the problems that only some GPUs have, if this one may be among them.
    pub(crate) conditional: Option<String>,
    /// How far the first step can be trusted.
    pub(crate) confidence: Confidence,
}

impl<'a> Platform<'a> {
    pub(crate) fn new(gpu: Option<&'a Gpu>, all: &[Gpu], kernel: Option<&'a str>) -> Self {
        Self {
            gfx: gpu.and_then(|gpu| gpu.gfx.as_deref()),
            family: None,
            added: &[],
            traits: gpu.map(|gpu| gpu.traits).unwrap_or_default(),
            kernel,
            has_several_devices: all.iter().any(|other| other.pci != all[0].pci),
        }
    }

    /// Fills in what a log says of the boot and of the GPU at `pci`.
    pub(super) fn with_log(
        mut self,
        boot: Option<&'a BootFacts>,
        pci: Option<PciAddress>,
        marked: Option<Family>,
    ) -> Self {
        let logged = boot.zip(pci).and_then(|(boot, pci)| *boot.gpus.get(&pci)?);
        self.family = logged.filter(|family| family.is_exact()).or(marked).or(logged);
        if let Some(boot) = boot {
            self.kernel = boot
                .kernel
                .as_ref()
                .and_then(|release| str::from_utf8(release.as_bytes()).ok())
                .or(self.kernel);
            self.traits.has_dkms = self.traits.has_dkms.or(boot.has_dkms.then_some(true));
            self.added = &boot.added;
        }
        let mut fitting =
            self.added.iter().filter(|added| added.gfx().is_none_or(|gfx| self.may_be(gfx)));
        let only = fitting.next().filter(|first| fitting.all(|other| other == *first));
        Self {
            gfx: self
                .gfx
                .or(self.family.and_then(Family::gfx))
                .or(only.and_then(|only| only.gfx())),
            ..self
        }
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
            // amdgpu-dkms replaces the kernel's driver, and with it that driver's problems.
            Condition::Kernel(_) if self.traits.has_dkms == Some(true) => Some(false),
            Condition::DriverBefore(fixed) => {
                let numbers = self
                    .kernel
                    .filter(|_| self.traits.has_dkms != Some(true))?
                    .split(['.', '-', '+']);
                Some(numbers.map_while(|number| number.parse::<u32>().ok()).take(3).lt(fixed))
            }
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
            (
                Condition::None | Condition::MesFirmwareOtherThan(_) | Condition::DriverBefore(_),
                _,
            ) => String::new(),
        }
    }

    /// `None` if the problem is that of some GPUs, and this one's architecture is not known.
    fn has_gpu_of(&self, problem: &Problem) -> Option<bool> {
        match self.gfx {
            _ if problem.gpus.is_empty() => Some(true),
            Some(gfx) => Some(problem.gpus.contains(&gfx)),
            None => (!problem.gpus.iter().any(|gfx| self.may_be(gfx))).then_some(false),
        }
    }

    fn may_be(&self, gfx: &str) -> bool {
        self.family.is_none_or(|family| family.includes(gfx))
            && (self.added.is_empty() || self.added.iter().any(|family| family.includes(gfx)))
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
        let (sure, unsure): (Vec<_>, Vec<_>) =
            problems.partition(|problem| self.has_gpu_of(problem).is_some());
        let gpus = BTreeSet::from_iter(
            unsure.iter().flat_map(|problem| problem.gpus).copied().filter(|gfx| self.may_be(gfx)),
        );
        let conditional = (!unsure.is_empty()).then(|| {
            let remedies = Vec::from_iter(unsure.iter().map(|problem| problem.in_short));
            format!(
                "only on {}: also try {}",
                Vec::from_iter(gpus).join(", "),
                remedies.join(", or ")
            )
        });
        let none = conditional.is_some().then(|| Advice {
            steps: Vec::new(),
            conditional: None,
            confidence: Confidence::Experiment,
        });
        Some(Advice { conditional, ..self.advice_for(&sure).or(none)? })
    }

    pub(super) fn advice_for(&self, problems: &[&Problem]) -> Option<Advice> {
        let is_confirmed = problems.first()?.confirmed_on.contains(&self.gfx.unwrap_or(""));
        Some(Advice {
            steps: problems.iter().map(|problem| self.step(problem)).collect(),
            conditional: None,
            confidence: if is_confirmed { Confidence::Confirmed } else { Confidence::Experiment },
        })
    }

    /// A problem's remedy, after the condition under which it applies.
    fn step(&self, problem: &Problem) -> String {
        match self.state(problem.condition) {
            state if state.is_empty() => problem.remedy_with_links(),
            state if state.starts_with("if ") => {
                format!("{state}, {}", problem.remedy_with_links())
            }
            state => format!("{state}, so {}", problem.remedy_with_links()),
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
        let links = self.sources.iter().map(|path| format!("\nhttps://github.com/{path}"));
        format!("{}{}", self.remedy, String::from_iter(links))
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
            let remedy = Some(on_one_line(&problem.remedy_with_links()));
            Some(HostCheck { id, summary: format!("{state}: {harm}"), remedy })
        }
        // Nearly every kernel is fine, which is not worth a line for each problem.
        (false, Condition::Kernel(_)) => None,
        (false, _) => Some(HostCheck { id, summary: state, remedy: None }),
    }
}
