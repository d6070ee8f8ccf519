//! Finds where JSON values begin and end, without checking what is in them.
//!
//! Profilers write `inf`, `NaN`, raw bytes in strings and stray commas, and Perfetto loads all of
//! that. A JSON parser would refuse it.

/// A place in the text.
#[derive(Debug)]
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    pub(super) at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// Moves past spaces, commas and colons, and returns the byte that it stops at.
    pub(super) fn peek(&mut self) -> Option<u8> {
        while is_separator(*self.bytes.get(self.at)?) {
            self.at += 1;
        }
        Some(self.bytes[self.at])
    }

    /// Moves past the next value and returns its text, or `None` if the text ends inside it.
    pub(super) fn value(&mut self) -> Option<&'a [u8]> {
        self.peek()?;
        let rest = &self.bytes[self.at..];
        let len = match rest[0] {
            b'"' => string_len(rest)?,
            b'{' => nested_len(rest, b'{', b'}')?,
            b'[' => nested_len(rest, b'[', b']')?,
            _ => {
                let ends_word = |&byte: &u8| is_separator(byte) || b"\"{}[]".contains(&byte);
                1 + rest[1..].iter().position(ends_word)?
            }
        };
        self.at += len;
        Some(&rest[..len])
    }
}

fn is_separator(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b',' || byte == b':'
}

/// `text` starts with the opening quote.
fn string_len(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// `text` starts with `open`. As in Perfetto, brackets of the other kind need not match.
fn nested_len(text: &[u8], open: u8, close: u8) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        at += memchr::memchr3(b'"', open, close, &text[at..])?;
        if text[at] == b'"' {
            at += string_len(&text[at..])?;
            continue;
        }
        depth = if text[at] == open { depth + 1 } else { depth - 1 };
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// A number, which may be written as a string.
pub(super) fn number<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.trim_matches('"').parse().ok()
}
