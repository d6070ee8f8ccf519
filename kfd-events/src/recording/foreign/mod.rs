//! The texts of other programs: kernel logs, the runtime's `HSA_SVM_PROFILE` logs and amd-smi's events.

mod amd_smi;
pub(crate) mod kernel_log;
pub(super) mod retries;
pub(super) mod runtime_log;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::decoration::without_decoration;
use super::header::Header;
use crate::event::item::Item;
use amd_smi::AmdSmi;
use kernel_log::{Calendar, KernelLog};

#[derive(Debug)]
pub(super) enum Foreign {
    KernelLog(Box<KernelLog>),
    AmdSmi(AmdSmi),
}

/// Hands `read` the line without the colours of a terminal and the no-break spaces of a web page.
fn plain<T>(line: &[u8], read: impl FnOnce(&[u8]) -> T) -> T {
    read(without_decoration(line).as_deref().unwrap_or(line))
}

impl Foreign {
    /// Whether this line alone shows that the text is one of these.
    pub(super) fn is_shown_by(line: &[u8]) -> bool {
        plain(line, |line| kernel_log::is_message(line) || amd_smi::is_its_line(line))
    }

    /// Which one a text is, if any, going by first lines that hold no event. Without a zone, a log's
    /// dates are in this host's.
    pub(super) fn detect(lines: &[Vec<u8>], zone: Option<&TimeZone>) -> Option<Self> {
        let count =
            |is_it: fn(&[u8]) -> bool| lines.iter().filter(|line| plain(line, is_it)).count();
        if count(amd_smi::is_its_line) > 0 {
            return Some(Self::AmdSmi(AmdSmi::default()));
        }

        // A paste can have a title, a prompt and a few sentences around its lines.
        let is_log =
            count(kernel_log::is_message) > 0 || count(kernel_log::is_log_line) * 4 > lines.len();
        let calendar = || Calendar {
            now: Timestamp::now(),
            zone: zone.cloned().unwrap_or_else(TimeZone::system),
        };
        is_log.then(|| Self::KernelLog(Box::new(KernelLog::new(calendar()))))
    }

    pub(super) fn line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        plain(line, |line| match self {
            Self::KernelLog(log) => log.line(line, sink),
            Self::AmdSmi(text) => text.line(line, sink),
        });
    }

    pub(super) fn finish(&mut self, sink: &mut dyn FnMut(Item)) {
        match self {
            Self::KernelLog(log) => log.finish(sink),
            Self::AmdSmi(text) => text.finish(sink),
        }
    }

    /// Whether enough has been read to know the header.
    pub(super) fn is_ready(&self) -> bool {
        match self {
            Self::KernelLog(log) => log.is_ready(),
            Self::AmdSmi(text) => text.is_ready,
        }
    }

    pub(super) fn header(&self) -> Header {
        match self {
            Self::KernelLog(log) => log.header(),
            Self::AmdSmi(text) => text.header(),
        }
    }
}
