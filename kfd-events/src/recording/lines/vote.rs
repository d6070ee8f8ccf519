//! Tells a text's format from its first lines, so that no stray line decides it.

use memchr::memmem;

use crate::decode::{MAX_LINE, kernel_line};
use crate::event::detail::Detail;
use crate::event::item::Item;
use crate::event::line::Origin;
use crate::event::log::ResetCause;
use crate::event::units::DEFAULT_PAGE_SIZE;
use crate::recording::decoration::without_decoration;
use crate::recording::foreign::log::{self, LogSign};
use crate::recording::foreign::{amd_smi, runtime_log};
use crate::recording::guess::looks_like_a_prompt;
use crate::recording::labels::without_labels;

/// The format is settled once it has this many more lines than all the others.
const LEAD_NEEDED: usize = 64;
const MOST_LINES: usize = 1000;
const MOST_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Winner {
    /// Lines from an event descriptor, or a runtime log.
    Events,
    AmdSmi,
    Log,
}

#[derive(Debug, Default)]
pub(super) struct FormatVote {
    /// Each line, with its number.
    pub(super) lines: Vec<(u64, Vec<u8>)>,
    bytes: usize,
    events: usize,
    /// Events of a number and a word, which a table's row or a sentence can pass for.
    weak_events: usize,
    amd_smi: usize,
    log: usize,
    weak_log: usize,
    others: usize,
    /// How many of the events, or of amd-smi's lines, stand behind a label.
    labelled: usize,
}

/// Whether it is only words after a number, such as `4 7900 XTX cards`, that read as a reset.
pub(super) fn is_a_sentence(item: &Item) -> bool {
    let Item::Event(event) = item else { return false };
    let (Detail::GpuPreReset { cause, .. } | Detail::GpuPostReset { cause, .. }) = &event.detail
    else {
        return false;
    };
    cause.as_ref().is_some_and(|cause| {
        ResetCause::from_event(cause).is_none() && !cause.as_bytes().starts_with(b"unknown")
    })
}

/// Whether the line is an event that nothing else is likely to look like. `None` if it is no event.
fn is_strong_event(line: &[u8]) -> Option<bool> {
    let item = kernel_line::decode(
        &line[..line.len().min(MAX_LINE)],
        &Origin::default(),
        DEFAULT_PAGE_SIZE,
    );
    let Item::Event(event) = &item else { return None };
    event.kind().filter(|_| !is_a_sentence(&item))?;
    Some(match &event.detail {
        Detail::GpuPreReset { cause, .. } | Detail::GpuPostReset { cause, .. } => cause.is_some(),
        Detail::ProcessStart { .. } | Detail::ProcessEnd { .. } | Detail::Dropped { .. } => false,
        _ => true,
    })
}

impl FormatVote {
    pub(super) fn push(&mut self, number: u64, line: &[u8]) {
        self.lines.push((number, line.to_vec()));
        self.bytes += line.len();
        let plain = without_decoration(line);
        let plain = plain.as_deref().unwrap_or(line).trim_ascii();
        let unlabelled = without_labels(plain);
        let event = is_strong_event(unlabelled);
        let log_sign = plain.split(|&byte| byte == b'\r').filter_map(log::sign_in).max();
        let is_amd_smis = amd_smi::is_its_line(unlabelled);
        let count = if is_strong_event(plain) == Some(true)
            || memmem::find(plain, runtime_log::PREFIX.as_bytes()).is_some()
        {
            self.labelled +=
                usize::from(unlabelled.len() < plain.len() && unlabelled.starts_with(b"ROCr"));
            &mut self.events
        } else if log_sign == Some(LogSign::Strong) {
            &mut self.log
        } else if event.is_some() || is_amd_smis {
            self.labelled += usize::from(unlabelled.len() < plain.len());
            match event {
                Some(true) => &mut self.events,
                Some(false) => &mut self.weak_events,
                None => &mut self.amd_smi,
            }
        } else if log_sign.is_some() {
            &mut self.weak_log
        } else if looks_like_a_prompt(plain) {
            return;
        } else {
            &mut self.others
        };
        *count += 1;
    }

    pub(super) fn is_over(&self) -> bool {
        let votes = [self.events, self.amd_smi, self.log];
        let has_lead =
            votes.iter().any(|&own| 2 * own >= votes.iter().sum::<usize>() + LEAD_NEEDED);
        has_lead || self.lines.len() >= MOST_LINES || self.bytes >= MOST_BYTES
    }

    /// `None` if no line speaks for any format.
    pub(super) fn winner(&self) -> Option<Winner> {
        // In a tie the last wins. It is the one that counts the other's lines as malformed.
        let votes = [
            (self.log, Winner::Log),
            (self.amd_smi, Winner::AmdSmi),
            (self.events, Winner::Events),
        ];
        match votes.into_iter().max_by_key(|(votes, _)| *votes)? {
            (1.., winner) => Some(winner),
            _ if self.weak_events > self.others + self.weak_log => Some(Winner::Events),
            _ => (self.weak_log * 4 > self.lines.len()).then_some(Winner::Log),
        }
    }

    pub(super) fn has_events(&self) -> bool {
        self.events > 0
    }

    pub(super) fn has_labels(&self) -> bool {
        self.labelled * 2 > self.events + self.weak_events + self.amd_smi
    }

    /// Whether lines of two formats are mixed.
    pub(super) fn is_mixed(&self) -> bool {
        [self.events, self.amd_smi, self.log].iter().filter(|&&votes| votes > 0).count() > 1
    }
}
