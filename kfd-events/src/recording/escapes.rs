//! The `\xNN` escapes of a recording and of the kernel's log.

use std::borrow::Cow;
use std::io::Write;

/// Appends `bytes`, with `\xNN` for a backslash and for all that is not printable ASCII. A space
/// that is kept is still escaped at the end, where editors trim it.
pub(super) fn escape(out: &mut Vec<u8>, bytes: &[u8], keep_spaces: bool) {
    let is_plain =
        |byte: u8| (byte.is_ascii_graphic() && byte != b'\\') | (keep_spaces && byte == b' ');
    if bytes.iter().fold(true, |plain, &byte| plain & is_plain(byte)) && !bytes.ends_with(b" ") {
        return out.extend_from_slice(bytes);
    }
    for (index, &byte) in bytes.iter().enumerate() {
        if is_plain(byte) && (byte != b' ' || index + 1 < bytes.len()) {
            out.push(byte);
        } else {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
}

/// Undoes the `\xNN` escapes of a recording or of the kernel's log.
pub(crate) fn unescape(mut text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let digit = |digit: u8| char::from(digit).to_digit(16);
    let mut bytes = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        if let [b'\\', b'x', high, low, after @ ..] = text
            && let (Some(high), Some(low)) = (digit(*high), digit(*low))
        {
            bytes.push((high << 4 | low) as u8);
            text = after;
        } else {
            bytes.push(*first);
            text = rest;
        }
    }
    bytes.into()
}
