//! Counts and quotes the lines that look like trouble, and that no incident accounts for.

use std::collections::VecDeque;

use super::incident::{LONGEST_PAUSE_NS, distance};
use crate::event::log::boot::Boot;
use crate::event::log::{LogEntry, Unexplained};
use crate::event::text::Text;
use crate::event::units::BootTime;

const MAX_QUOTES: usize = 5;
const MAX_WAITING: usize = 256;

#[derive(Debug, Clone, Default)]
pub(crate) struct UnexplainedLines {
    pub(crate) count: u64,
    /// The first few that differ in more than their numbers.
    pub(crate) quotes: Vec<Text>,
    /// The lines that an incident may yet account for.
    waiting: VecDeque<(Unexplained, Boot, BootTime, Text)>,
}

/// `is_crash` is false for corrected errors, which account only for their own records.
pub(super) fn accounts_for(kind: Unexplained, is_crash: bool) -> bool {
    kind == Unexplained::ErrorRecord || (kind != Unexplained::Unknown && is_crash)
}

impl UnexplainedLines {
    pub(super) fn add(&mut self, kind: Unexplained, entry: &LogEntry, time: BootTime) {
        if kind == Unexplained::Unknown {
            return self.count(entry.quote());
        }
        self.waiting.push_back((kind, entry.boot.clone(), time, entry.quote()));
        if self.waiting.len() > MAX_WAITING
            && let Some((.., quote)) = self.waiting.pop_front()
        {
            self.count(quote);
        }
    }

    /// Drops the lines that led up to an incident.
    pub(super) fn on_incident(&mut self, boot: &Boot, time: BootTime, is_crash: bool) {
        self.waiting.retain(|(kind, own_boot, own_time, _)| {
            // A task counts as hung only two minutes after it has stopped.
            let is_near =
                distance(*own_time, time) <= LONGEST_PAUSE_NS || *kind == Unexplained::KilledEntity;
            !(own_boot == boot && is_near && accounts_for(*kind, is_crash))
        });
    }

    pub(super) fn on_gpu_started(&mut self, boot: &Boot) {
        self.waiting.retain(|(kind, own_boot, ..)| {
            !(*kind == Unexplained::MissingFirmware && own_boot == boot)
        });
    }

    pub(super) fn finish(&mut self) {
        std::mem::take(&mut self.waiting).into_iter().for_each(|(.., quote)| self.count(quote));
    }

    pub(super) fn count(&mut self, quote: Text) {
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
