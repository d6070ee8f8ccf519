//! What a terminal, a web page or an editor leaves in pasted text.

use memchr::{memchr3, memmem};

/// Markdown puts a backslash before these. No format that is read does, JSON included.
const MARKDOWN_SIGNS: &[u8] = b"[]_*<>#()!.-|+~=`";
const CURLY_APOSTROPHE: &str = "\u{2019}";

/// The line without colours, no-break spaces, curly apostrophes and Markdown's escapes, if it has any.
pub(super) fn without_decoration(line: &[u8]) -> Option<Vec<u8>> {
    memchr3(0x1b, 0xc2, b'\\', line).or_else(|| {
        (!line.is_ascii()).then(|| memmem::find(line, CURLY_APOSTROPHE.as_bytes()))?
    })?;
    let text = String::from_utf8_lossy(line);
    let plain = match text.contains(['\u{a0}', '\u{1b}', '\u{2019}']) {
        // Stripping also drops control characters, and a tab has to go on parting two words.
        true => {
            let text = text.replace(['\u{a0}', '\t'], " ").replace(CURLY_APOSTROPHE, "'");
            Vec::from_iter(text.split('\r').map(strip_ansi_escapes::strip_str))
                .join("\r")
                .into_bytes()
        }
        false => line.to_vec(),
    };
    Some(without_markdown_escapes(&plain)).filter(|plain| plain != line)
}

fn without_markdown_escapes(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    loop {
        let (kept, rest) = match text {
            [b'\\', b'\\', ..] => text.split_at(2),
            [b'\\', sign, ..] if MARKDOWN_SIGNS.contains(sign) => text[1..].split_at(1),
            [_, ..] => text.split_at(1),
            [] => return plain,
        };
        plain.extend(kept);
        text = rest;
    }
}
