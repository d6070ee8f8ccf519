//! What a log says beside its incidents.

use std::collections::{BTreeMap, BTreeSet};

use super::unexplained::UnexplainedLines;
use crate::event::gpu::PciAddress;
use crate::event::log::boot::{Boot, Host};
use crate::event::log::family::Family;
use crate::event::log::{LogContext, LogEntry, Logged, Unexplained};
use crate::event::text::Text;

const MAX_BOOTS: usize = 16_384;
/// Of each list about one boot.
const MAX_DEVICES: usize = 256;
const MAX_SHORTAGES: usize = 16;

/// What holds for the whole of one boot of one host.
#[derive(Debug, Clone, Default)]
pub(crate) struct BootFacts {
    pub(crate) kernel: Option<Text>,
    pub(crate) has_dkms: bool,
    /// The family of each GPU that the driver names, where the log shows it.
    pub(crate) gpus: BTreeMap<PciAddress, Option<Family>>,
    /// The families of the GPUs that the driver took on, which it does not say the address of.
    pub(crate) added: Vec<Family>,
    pub(super) hives: BTreeMap<PciAddress, u64>,
    pub(crate) unassigned_bars: BTreeSet<PciAddress>,
    pub(crate) missing_firmware: Option<Text>,
    pub(crate) has_killed_entity: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct LogFacts {
    pub(crate) boots: BTreeMap<Boot, BootFacts>,
    /// The highest count of each worker.
    pub(crate) busy_workers: BTreeMap<&'static str, u64>,
    /// How often the log told of each shortage of queues.
    pub(crate) shortages: BTreeMap<String, u64>,
    pub(crate) unexplained: UnexplainedLines,
    pub(crate) was_overrun: bool,

    /// Whether a message was left out of the window only because it has no time.
    pub(crate) has_untimed_message: bool,
}

impl BootFacts {
    /// Adds what another log says of the same boot.
    pub(crate) fn learn_from(&mut self, other: &Self) {
        self.kernel = self.kernel.take().or(other.kernel.clone());
        self.missing_firmware = self.missing_firmware.take().or(other.missing_firmware.clone());
        self.has_dkms |= other.has_dkms;
        self.has_killed_entity |= other.has_killed_entity;
        other.gpus.iter().for_each(|(pci, family)| self.add_gpu(*pci, *family));
        self.unassigned_bars.extend(&other.unassigned_bars);
        if self.added.is_empty() {
            self.added.clone_from(&other.added);
        }
    }

    fn add_gpu(&mut self, pci: PciAddress, family: Option<Family>) {
        if self.gpus.len() < MAX_DEVICES {
            let known = self.gpus.entry(pci).or_default();
            *known = family.filter(|family| family.is_exact()).or(*known).or(family);
        }
    }
}

impl LogFacts {
    /// Takes every message, because what a host says as it boots still holds inside a later window.
    pub(super) fn on_entry(&mut self, entry: &LogEntry) {
        if !self.boots.contains_key(&entry.boot) && self.boots.len() < MAX_BOOTS {
            self.boots.insert(entry.boot.clone(), BootFacts::default());
        }
        let Some(boot) = self.boots.get_mut(&entry.boot) else { return };
        match (&entry.logged, entry.pci) {
            (Logged::Context(LogContext::KernelRelease(release)), _) => {
                boot.kernel = Some(release.clone())
            }
            (Logged::Context(LogContext::Dkms), _) => boot.has_dkms = true,
            (Logged::Context(LogContext::DeviceId(id)), Some(pci)) => {
                boot.add_gpu(pci, Some(Family::of_device(*id)))
            }
            (Logged::Context(LogContext::DeviceId(id)), None) if boot.added.len() < MAX_DEVICES => {
                boot.added.push(Family::of_device(*id))
            }
            (Logged::Context(LogContext::BarUnassigned), pci) => {
                return boot
                    .unassigned_bars
                    .extend(pci.filter(|_| boot.unassigned_bars.len() < MAX_DEVICES));
            }
            (Logged::Context(LogContext::Hive(id)), Some(pci))
                if boot.hives.len() < MAX_DEVICES =>
            {
                _ = boot.hives.insert(pci, *id)
            }
            (Logged::Unexplained(Unexplained::KilledEntity), _) => boot.has_killed_entity = true,
            (Logged::Unexplained(Unexplained::MissingFirmware), _) => {
                boot.missing_firmware = Some(entry.quote())
            }
            _ => {}
        }
        if let Some(pci) = entry.pci.filter(|pci| boot.gpus.get(pci).is_none_or(Option::is_none)) {
            boot.add_gpu(pci, Family::shown_by(&entry.lines));
        }
    }

    pub(super) fn add_shortage(&mut self, words: &str) {
        if self.shortages.len() < MAX_SHORTAGES || self.shortages.contains_key(words) {
            *self.shortages.entry(words.into()).or_default() += 1;
        }
    }

    /// `None` unless the log names the hives of both GPUs.
    pub(super) fn share_a_hive(
        &self,
        boot: &Boot,
        one: PciAddress,
        other: PciAddress,
    ) -> Option<bool> {
        let hives = &self.boots.get(boot)?.hives;
        Some(hives.get(&one)? == hives.get(&other)?)
    }

    pub(crate) fn has_several_hosts(&self) -> bool {
        let mut hosts = self.boots.keys().filter_map(|boot| boot.host.as_ref());
        let first: Option<&Host> = hosts.next();
        hosts.any(|host| Some(host) != first)
    }
}
