//! What a terminal or a web page leaves in pasted text.

/// The line without colours and no-break spaces, if it has any.
pub(super) fn without_decoration(line: &[u8]) -> Option<Vec<u8>> {
    let text = memchr::memchr2(0x1b, 0xc2, line).map(|_| String::from_utf8_lossy(line))?;
    // Stripping also drops control characters, and a tab has to go on parting two words.
    let plain = strip_ansi_escapes::strip_str(text.replace(['\u{a0}', '\t'], " "));
    text.contains(['\u{a0}', '\u{1b}']).then(|| plain.into_bytes())
}
