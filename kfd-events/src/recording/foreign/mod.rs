//! The texts of other programs: kernel logs, jobs' output, the runtime's `HSA_SVM_PROFILE` logs and
//! amd-smi's events.

pub(super) mod amd_smi;
pub(super) mod job_output;
pub(super) mod kernel_messages;
pub(crate) mod log;
mod pattern;
pub(super) mod retries;
pub(super) mod runtime_log;

use super::error::ReadError;
use super::header::Header;
use crate::event::item::Item;
use amd_smi::AmdSmi;
use log::Log;

#[derive(Debug)]
pub(super) enum Foreign {
    Log(Box<Log>),
    AmdSmi(Box<AmdSmi>),
}

impl Foreign {
    pub(super) fn line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        match self {
            Self::Log(log) => log.line(line, sink),
            Self::AmdSmi(text) => text.line(line, sink),
        }
    }

    /// Call it after the last line, until it returns false. `is_whole` is false if the input broke off.
    pub(super) fn finish_some(
        &mut self,
        is_whole: bool,
        sink: &mut dyn FnMut(Item),
    ) -> Result<bool, ReadError> {
        match self {
            Self::Log(log) => log.finish_some(is_whole, sink),
            Self::AmdSmi(text) => {
                text.finish(sink);
                Ok(false)
            }
        }
    }

    /// `None` until enough has been read to know it.
    pub(super) fn header(&self) -> Option<Header> {
        match self {
            Self::Log(log) => log.header().cloned(),
            Self::AmdSmi(text) => text.header(),
        }
    }

    pub(super) fn remarks(&self) -> Vec<&'static str> {
        match self {
            Self::Log(log) => log.remarks().collect(),
            Self::AmdSmi(text) => text.remark().into_iter().collect(),
        }
    }
}
