//! Counts and quotes the lines that look like trouble, and that no incident accounts for.

use std::collections::{BTreeMap, VecDeque};

use super::incident::{LONGEST_PAUSE_NS, distance};
use crate::event::gpu::PciAddress;
use crate::event::log::boot::{Boot, Host};
use crate::event::log::{LogEntry, Unexplained};
use crate::event::text::Text;
use crate::event::units::BootTime;

const MAX_QUOTES: usize = 5;
const MAX_WAITING: usize = 256;
const MAX_DEVICES: usize = 8192;

#[derive(Debug, Clone, Default)]
pub(crate) struct UnexplainedLines {
    pub(crate) count: u64,
    /// The first few that differ in more than their numbers.
    pub(crate) quotes: Vec<Text>,
    /// The latest boot in which each device of each host had one, unless it has started since.
    pub(crate) devices: BTreeMap<(Option<Host>, Option<PciAddress>), u32>,
    /// The lines that an incident may yet account for.
    waiting: VecDeque<(Unexplained, Boot, BootTime, Option<PciAddress>, Text)>,
}

/// `is_crash` is false for corrected errors, which account only for their own records.
pub(super) fn accounts_for(kind: Unexplained, is_crash: bool) -> bool {
    kind == Unexplained::ErrorRecord || (kind != Unexplained::Unknown && is_crash)
}

impl UnexplainedLines {
    pub(super) fn add(&mut self, kind: Unexplained, entry: &LogEntry, time: BootTime) {
        if kind == Unexplained::Unknown {
            return self.count(&entry.boot, entry.pci, entry.quote());
        }
        self.waiting.push_back((kind, entry.boot.clone(), time, entry.pci, entry.quote()));
        if self.waiting.len() > MAX_WAITING
            && let Some((_, boot, _, pci, quote)) = self.waiting.pop_front()
        {
            self.count(&boot, pci, quote);
        }
    }

    /// Drops the lines that led up to an incident.
    pub(super) fn on_incident(&mut self, boot: &Boot, time: BootTime, is_crash: bool) {
        self.waiting.retain(|(kind, own_boot, own_time, ..)| {
            // A task counts as hung only two minutes after it has stopped.
            let is_near =
                distance(*own_time, time) <= LONGEST_PAUSE_NS || *kind == Unexplained::KilledEntity;
            !(own_boot == boot && is_near && accounts_for(*kind, is_crash))
        });
    }

    pub(super) fn on_gpu_started(&mut self, LogEntry { boot, pci, .. }: &LogEntry) {
        // The driver complains of much while it starts a GPU. None of that speaks against one that then works.
        self.devices.retain(|(host, device), _| {
            *host != boot.host || device.is_some_and(|it| Some(it) != *pci)
        });
        self.waiting.retain(|(kind, own_boot, ..)| {
            !(*kind == Unexplained::MissingFirmware && own_boot == boot)
        });
    }

    pub(super) fn finish(&mut self) {
        std::mem::take(&mut self.waiting)
            .into_iter()
            .for_each(|(_, boot, _, pci, quote)| self.count(&boot, pci, quote));
    }

    pub(super) fn count(&mut self, boot: &Boot, pci: Option<PciAddress>, quote: Text) {
        let device = (boot.host.clone(), pci);
        let is_listed = self.devices.len() < MAX_DEVICES || self.devices.contains_key(&device);
        let latest = self.devices.entry(if is_listed { device } else { (None, None) }).or_default();
        *latest = boot.number.max(*latest);
        let words = |text: &Text| {
            Vec::from_iter(text.as_bytes().iter().copied().filter(|byte| !byte.is_ascii_hexdigit()))
        };
        self.count += 1;
        if self.quotes.len() < MAX_QUOTES
            && self.quotes.iter().all(|earlier| words(earlier) != words(&quote))
        {
            self.quotes.push(quote);
        }
    }
}
