//! A prefix that is not known, before lines that have no stamp. On one line it may be prose that quotes
//! the driver. On nearly every line it is a label.

use memchr::memmem;

use super::prefix::{Prefixed, Speaker};
use crate::recording::foreign::kernel_messages::{DriverLine, ParsedLine};

/// Where a message of the driver's starts that follows something other than a known prefix.
pub(super) fn misplaced_message(line: &[u8]) -> Option<usize> {
    let starts =
        memmem::find(line, b"[drm").into_iter().chain(memmem::find_iter(line, b"amdgpu").take(3));
    starts
        .filter(|&at| ParsedLine::read(&line[at..]).is_some_and(|parsed| parsed.is_trouble()))
        .min()
}

/// The text that most lines start with. A number in it stands for any.
#[derive(Debug)]
pub(super) struct CommonPrefix(Vec<u8>);

impl CommonPrefix {
    pub(super) fn detect(sample: &[&[u8]]) -> Option<Self> {
        let is_unread = |line: &[u8]| {
            let prefixed = Prefixed::split(line);
            prefixed.speaker == Speaker::Unknown && DriverLine::split(prefixed.message).is_none()
        };
        let this = sample.iter().find_map(|line| {
            Some(Self(line[..misplaced_message(line).filter(|_| is_unread(line))?].to_vec()))
        })?;
        let sharing = sample.iter().filter(|line| this.strip(line).is_some()).count();
        (sharing > 1 && sharing * 2 > sample.len()).then_some(this)
    }

    pub(super) fn strip<'a>(&self, mut line: &'a [u8]) -> Option<&'a [u8]> {
        let is_same_run = |one: &u8, next: &u8| {
            (one.is_ascii_digit() && next.is_ascii_digit()) || (*one == b' ' && *next == b' ')
        };
        for run in self.0.trim_ascii().chunk_by(is_same_run) {
            line = line.trim_ascii_start();
            line = match run[0] {
                b' ' => line,
                b'0'..=b'9' => {
                    &line[line
                        .iter()
                        .position(|byte| !byte.is_ascii_digit())
                        .filter(|&len| len > 0)?..]
                }
                _ => line.strip_prefix(run)?,
            };
        }
        Some(line.trim_ascii_start())
    }
}
