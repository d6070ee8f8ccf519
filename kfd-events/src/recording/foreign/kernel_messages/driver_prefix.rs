//! What the driver's logging macros print before a message.

use crate::event::gpu::PciAddress;
use crate::recording::labels::first_word;

/// The modules that the driver consists of, as the kernel ships it and as amdgpu-dkms does.
pub(super) const MODULES: [&str; 5] = ["amdgpu", "amdkfd", "amd_sched", "amdttm", "amdkcl"];
/// The modules that it shares with other drivers. `drm` tells of its displays.
const SHARED_MODULES: [&str; 4] = ["gpu_sched", "ttm", "drm", "drm_kms_helper"];
/// rsyslog writes a tab as `#011`.
const MARKS: [&str; 6] = ["amdgpu:", "[drm]", "*ERROR*", "[powerplay]", "AER:", "#011"];

/// A line that is the driver's, or may be.
#[derive(Debug)]
pub(crate) struct DriverLine<'a> {
    pub(super) pci: Option<PciAddress>,
    /// False for the prefixes that other GPUs' drivers print too.
    pub(super) is_certain: bool,
    pub(super) message: &'a [u8],
}

/// `0000:2d:00.0:`.
pub(super) fn device(word: &[u8]) -> Option<PciAddress> {
    str::from_utf8(word.strip_suffix(b":")?).ok()?.parse().ok()
}

impl<'a> DriverLine<'a> {
    pub(crate) fn split(line: &'a [u8]) -> Option<Self> {
        let (first, rest) = first_word(line);
        let (second, after_second) = first_word(rest);
        let (pci, is_certain, message) = match (first, second) {
            (b"amdgpu:" | b"kfd:" | b"kfd_svm:" | b"kfd_migrate:" | b"[powerplay]", _) => {
                (None, true, rest)
            }
            (b"kfd", b"kfd:") => (None, true, after_second),
            (b"amdgpu", _) => (Some(device(second)?), true, after_second),
            (b"[drm]" | b"[TTM]", _) => (None, false, rest),
            _ => Self::after_function(line).map(|(is_certain, rest)| (None, is_certain, rest))?,
        };
        Some(Self { pci, is_certain, message })
    }

    /// Passes over `[drm:function [module]]`. A driver that is built into the kernel prints no module.
    fn after_function(text: &[u8]) -> Option<(bool, &[u8])> {
        let (function, rest) = first_word(text.strip_prefix(b"[drm:")?);
        if function.ends_with(b"]") {
            return Some((function.starts_with(b"amdgpu_"), rest));
        }
        let (module, rest) = first_word(rest);
        let module = str::from_utf8(module.strip_prefix(b"[")?.strip_suffix(b"]]")?).ok()?;
        let is_certain = MODULES.contains(&module);
        (is_certain || SHARED_MODULES.contains(&module)).then_some((is_certain, rest))
    }

    /// The message without the marks that can follow the first prefix.
    pub(super) fn bare_message(&self) -> &'a [u8] {
        let mut message = self.message;
        while let Some(rest) = (MARKS.iter().find_map(|mark| message.strip_prefix(mark.as_bytes())))
            .or_else(|| Some(Self::after_function(message)?.1))
            // `{1}` is the number of a hardware error.
            .or_else(|| message.strip_prefix(b"{")?.splitn(2, |&byte| byte == b'}').nth(1))
        {
            message = rest.trim_ascii_start();
        }
        message
    }
}
