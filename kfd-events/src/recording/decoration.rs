//! What a terminal, a web page or a Markdown editor leaves in pasted text.

/// Markdown puts a backslash before these. No format that is read does, JSON included.
const MARKDOWN_SIGNS: &[u8] = b"[]_*<>#()!.-|+~=`";

/// The line without colours, no-break spaces and Markdown's escapes, if it has any.
pub(super) fn without_decoration(line: &[u8]) -> Option<Vec<u8>> {
    memchr::memchr3(0x1b, 0xc2, b'\\', line)?;
    let text = String::from_utf8_lossy(line);
    let plain = match text.contains(['\u{a0}', '\u{1b}']) {
        // Stripping also drops control characters, and a tab has to go on parting two words.
        true => Vec::from_iter(
            text.split('\r')
                .map(|part| strip_ansi_escapes::strip_str(part.replace(['\u{a0}', '\t'], " "))),
        )
        .join("\r")
        .into_bytes(),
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
