//! Reads one line of the kernel's, which has no stamp in front.

use super::driver_prefix::{DriverLine, MODULES};
use super::part::Part;
use super::table::{
    DeviceRow, NAMING_A_DEVICE, NAMING_ANY_DEVICE, OF_GIM, OF_THE_DEVICE, OF_THE_DRIVER,
    OF_THE_KERNEL, PROCESS, look_up, process,
};
use super::{traces, trouble};
use crate::event::gpu::PciAddress;
use crate::event::log::{LogContext, Logged, Unexplained};
use crate::recording::foreign::pattern::fit;

/// These lines name the driver among much else, and say nothing of how it is doing.
const LISTS: [&str; 9] = [
    "Command line:",
    "Kernel command line:",
    "Unknown kernel command",
    "Modules linked in:",
    "audit:",
    "systemd",
    "Workqueue:",
    "Unloaded tainted modules:",
    "task:",
];

#[derive(Debug, Clone)]
pub(crate) struct ParsedLine {
    pub(super) pci: Option<PciAddress>,
    pub(super) part: Part,
    /// Whether the kernel says this of any device, so that `pci` may be no GPU.
    pub(super) is_about_any_device: bool,
    pub(super) line: Vec<u8>,
}

impl ParsedLine {
    /// `None` if the line has nothing to do with the GPUs.
    pub(crate) fn read(line: &[u8]) -> Option<Self> {
        let parsed = |(pci, part), is_about_any_device| Self {
            pci,
            part,
            is_about_any_device,
            line: line.to_vec(),
        };
        // A pager marks a line that it has cut.
        let text = line.strip_suffix(b">").unwrap_or(line).trim_ascii_end();
        if let Some(found) = with_device(NAMING_ANY_DEVICE, text) {
            return Some(parsed(found, true));
        }
        let found = with_device(NAMING_A_DEVICE, text).or_else(|| match DriverLine::split(text) {
            Some(driver) => Some((driver.pci, read_drivers(text, &driver)?)),
            None => read_gims(text).or_else(|| Some((None, read_kernels(text)?))),
        });
        Some(parsed(found?, false))
    }

    /// Whether a row knows it as a message about a GPU, which a stray line is unlikely to be.
    pub(crate) fn is_known_message(&self) -> bool {
        !matches!(
            self.part,
            Part::Trace(_)
                | Part::Start(
                    Logged::Unexplained(Unexplained::Unknown)
                        | Logged::Context(LogContext::Routine),
                    _
                )
        )
    }

    pub(crate) fn has_driver_prefix(&self) -> bool {
        DriverLine::split(&self.line).is_some()
    }

    /// Whether it tells of trouble, and starts as the driver's lines do.
    pub(crate) fn is_trouble(&self) -> bool {
        self.has_driver_prefix() && !matches!(self.part, Part::Start(Logged::Context(_), _))
    }

    /// Whether all that speaks for it is the driver's name and a word of trouble, as prose can have.
    pub(crate) fn only_names_the_driver(&self) -> bool {
        matches!(self.part, Part::Start(Logged::Unexplained(_), _))
            && !self.has_driver_prefix()
            && !traces::is_warning(&self.line)
            && !self.line.starts_with(b"gim ")
    }

    pub(crate) fn place(&self) -> Option<u8> {
        self.part.place()
    }

    pub(crate) fn begins_a_boot(&self) -> bool {
        matches!(self.part, Part::Start(Logged::Context(LogContext::KernelRelease(_)), _))
    }
}

fn with_device(rows: &[DeviceRow], text: &[u8]) -> Option<(Option<PciAddress>, Part)> {
    rows.iter().find_map(|((pattern, read), pci_at)| {
        let values = fit(pattern, text).filter(|values| !values.is_cut)?;
        let pci = str::from_utf8(values.bytes(*pci_at)?).ok()?.parse().ok()?;
        Some((Some(pci), read(&values)?))
    })
}

fn unexplained(text: &[u8]) -> Option<Part> {
    trouble::judge(text).map(|kind| Part::Start(Logged::Unexplained(kind), None))
}

fn routine() -> Part {
    Part::Start(Logged::Context(LogContext::Routine), None)
}

fn names_the_driver(text: &[u8]) -> bool {
    let words = text.split(|byte| !byte.is_ascii_alphanumeric());
    words
        .into_iter()
        .any(|word| word == b"kfd" || MODULES.iter().any(|module| module.as_bytes() == word))
}

fn read_drivers(text: &[u8], driver: &DriverLine) -> Option<Part> {
    let message = driver.bare_message();
    let named = PROCESS.iter().find_map(|pattern| fit(pattern, message));
    (named.map(|values| Part::Process(process(&values, 0, 1))))
        .or_else(|| look_up(OF_THE_DRIVER.iter().chain(OF_THE_DEVICE), message))
        .or_else(|| unexplained(text))
        .or_else(|| (driver.is_certain || names_the_driver(text)).then(routine))
}

/// `gim error libgv: [0:9d:0:0][PF][amdgv_reset_gpu:150] Issuing Whole GPU reset.`
fn read_gims(text: &[u8]) -> Option<(Option<PciAddress>, Part)> {
    let Some(values) = fit("gim %s libgv: [%x:%x:%x:%x][%s][%s] %t", text) else {
        return Some((None, unexplained(text.strip_prefix(b"gim ")?)?));
    };
    let [domain, bus, device, function] = [1, 2, 3, 4].map(|at| values.number(at, 16));
    let pci = format!("{:x}:{:x}:{:x}.{:x}", domain?, bus?, device?, function?).parse().ok();
    let part = look_up(OF_GIM, values.bytes(7)?).or_else(|| unexplained(text));
    Some((pci, part.unwrap_or_else(routine)))
}

fn read_kernels(text: &[u8]) -> Option<Part> {
    if LISTS.iter().any(|start| text.starts_with(start.as_bytes())) {
        return None;
    }
    // The list of modules goes on over several lines, which have no punctuation.
    let is_about_it =
        || names_the_driver(text) && text.contains(&b':') && !text.starts_with(b"workqueue:");
    look_up(OF_THE_KERNEL, text)
        .or_else(|| traces::read(text, names_the_driver))
        .or_else(|| is_about_it().then(|| unexplained(text))?)
}
