//! Guesses at text that is no event: a prompt, or another kind of file.

use super::foreign::log;
use crate::decode::kernel_line;

const NOT_TEXT: &str = "it is neither text nor gzip; unpack it, or save it as UTF-8 text";

/// What to do with a file whose first line shows that it cannot be read as it is.
pub(super) fn other_format(first_line: &[u8]) -> Option<&'static str> {
    // A task's name can hold any byte, and a prompt a few accented letters or colours.
    let is_control = |byte: &u8| matches!(byte, 0..=6 | 0xe..=0x1a);
    let is_binary = str::from_utf8(first_line).is_err() && first_line.iter().any(is_control);
    if is_binary
        && kernel_line::claimed_kind(first_line).is_none()
        && log::sign_in(first_line).is_none()
    {
        return Some(NOT_TEXT);
    }

    let starts_a_line = |text: &[u8]| {
        kernel_line::claimed_kind(text).is_some()
            || text.starts_with(b"ROCr")
            || text.starts_with(b"host ")
            || text.starts_with(b"GPU: ")
    };
    // A task name can hold a CR, but is short.
    let has_cr_endings = first_line.len() > 24
        && log::sign_in(first_line).is_none()
        && first_line.split(|&byte| byte == b'\r').skip(1).any(starts_a_line);
    has_cr_endings.then_some("its lines end in CR alone; convert it with `tr '\\r' '\\n'`")
}

/// What to do with a file that has no readable line, going by the first.
pub(super) fn advice(line: &[u8]) -> &'static str {
    if line.contains(&0) || str::from_utf8(line).is_err() {
        NOT_TEXT
    } else if line.starts_with(b"{") || line.starts_with(b"[{") || line == b"[" {
        "it looks like JSON, which cannot be read back; use `--record`"
    } else if line.starts_with(b"k ") || line.starts_with(b"read ") {
        "it looks like a recording without its first lines; pass the whole file"
    } else {
        "pass a recording, a kernel log, a job's output that has the ROCm runtime's error, an HSA_SVM_PROFILE \
log, amd-smi's events as text or JSON, or lines from an event descriptor"
    }
}

/// `$ cat log`, `root@n17:~# cat log`, `PS C:\> type log`, or the fence of a Markdown block.
pub(super) fn looks_like_a_prompt(line: &[u8]) -> bool {
    let mut words = line.split(|&byte| byte == b' ').take(3);
    let ends_prompt = |word: &[u8]| {
        matches!(word.last(), Some(b'$' | b'#' | b'%' | b'>')) || word.ends_with("❯".as_bytes())
    };
    kernel_line::claimed_kind(line).is_none()
        && (line.starts_with(b"```") || words.any(ends_prompt))
}
