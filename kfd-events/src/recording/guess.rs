//! Guesses at text that is no event: a prompt, a decorated paste, or another kind of file.

use crate::decode::{kernel_line, kernel_log};

/// First bytes of what people pass by mistake, and what to do instead.
const OTHER_FORMATS: &[(&[u8], &str)] = &[
    (b"\x1f\x8b", "it is compressed with gzip; unpack it with `zcat`"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; pipe it through `zstdcat`"),
    (b"\xfd7zXZ", "it is compressed with xz; pipe it through `xzcat`"),
    (b"BZh", "it is compressed with bzip2; pipe it through `bzcat`"),
    (b"PK\x03\x04", "it is a zip archive; unpack it first"),
    (b"\xff\xfe", "it is UTF-16; convert it with `iconv -f utf-16 -t utf-8`"),
    (b"\xfe\xff", "it is UTF-16; convert it with `iconv -f utf-16 -t utf-8`"),
];

/// What to do with a file whose first line shows that it cannot be read as it is.
pub(super) fn other_format(first_line: &[u8]) -> Option<&'static str> {
    let starts_a_line = |text: &[u8]| {
        kernel_line::claimed_kind(text).is_some()
            || text.starts_with(b"ROCr")
            || text.starts_with(b"host ")
            || text.starts_with(b"GPU: ")
            || (text.len() > 24 && kernel_log::is_log_line(text))
    };
    // A task name can hold a CR, but is short.
    let has_cr_endings =
        first_line.len() > 24 && first_line.split(|&byte| byte == b'\r').skip(1).any(starts_a_line);
    let known = OTHER_FORMATS
        .iter()
        .find(|(start, _)| first_line.starts_with(start))
        .map(|(_, advice)| *advice);
    known
        .or(has_cr_endings.then_some("its lines end in CR alone; convert it with `tr '\\r' '\\n'`"))
}

/// What to do with a file that has no readable line, going by the first.
pub(super) fn advice(line: &[u8]) -> &'static str {
    if memchr::memmem::find(line, b"__CURSOR").is_some() {
        "it looks like the journal's own export; save it as text, with `journalctl -k`"
    } else if line.starts_with(b"{") || line.starts_with(b"[{") || line == b"[" {
        "it looks like JSON, which cannot be read back; use `--record`"
    } else if line.starts_with(b"k ") || line.starts_with(b"read ") {
        "it looks like a recording without its first lines; pass the whole file"
    } else {
        "pass a recording, a kernel log, an HSA_SVM_PROFILE log, amd-smi's events as text or JSON, or \
         lines from an event descriptor"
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

/// The line without the no-break spaces of a web page and the colours of a terminal, if it has any.
pub(super) fn without_decoration(line: &[u8]) -> Option<Vec<u8>> {
    let (mut plain, mut rest) = (Vec::new(), line);
    while let [first, after @ ..] = rest {
        let colour_len =
            |codes: &[u8]| codes.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b';'));
        rest = match rest {
            [0xc2, 0xa0, after @ ..] => {
                plain.push(b' ');
                after
            }
            [0x1b, b'[', codes @ ..]
                if let Some(len) = colour_len(codes)
                    && matches!(codes[len], b'm' | b'K') =>
            {
                &codes[len + 1..]
            }
            _ => {
                plain.push(*first);
                after
            }
        };
    }
    (plain.len() < line.len()).then_some(plain)
}
