//! Bytes that somebody else chose, kept verbatim and escaped only on the way out.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::Arc;

/// A byte string that allocates only when it is longer than `N`.
// Not an enum, which the compiler copies piece by piece at a third of the cost of decoding.
#[derive(Clone)]
pub(crate) struct SmallBytes<const N: usize> {
    /// Boxed twice, to be one word, and shared, because several tables hold each control group.
    long: Option<Arc<Box<[u8]>>>,
    short: [u8; N],
    short_len: u8,
}

impl<const N: usize> SmallBytes<N> {
    /// Keeps the first `len` bytes of `window`, with a copy of fixed size.
    pub(crate) fn prefix_of(window: &[u8; N], len: usize) -> Self {
        const { assert!(N <= u8::MAX as usize) };
        Self { long: None, short: *window, short_len: len.min(N) as u8 }
    }

    pub(crate) fn new(source: &[u8]) -> Self {
        let mut this = Self::prefix_of(&[0; N], source.len());
        match this.short.get_mut(..source.len()) {
            Some(short) => short.copy_from_slice(source),
            None => this.long = Some(Arc::new(source.into())),
        }
        this
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        match &self.long {
            None => &self.short[..usize::from(self.short_len)],
            Some(long) => long,
        }
    }
}

impl<const N: usize> PartialEq for SmallBytes<N> {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl<const N: usize> Eq for SmallBytes<N> {}

impl<const N: usize> fmt::Debug for SmallBytes<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.as_bytes().escape_ascii())
    }
}

/// A task name, reset cause or other text that need not be UTF-8 and must not be trusted.
///
/// `Display` is safe for a terminal: control characters, direction overrides and bytes that are not
/// UTF-8 appear as escapes.
///
/// ```
/// let name = kfd_events::Text::new(b"evil\x1b[2J\xff");
/// assert_eq!(name.to_string(), r"evil\x1b[2J\xff");
/// assert_eq!(name.as_bytes().len(), 9);
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Text(SmallBytes<31>);

impl Text {
    /// Copies the bytes.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(SmallBytes::new(bytes.as_ref()))
    }

    /// The bytes, unchanged.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The text, unescaped, with U+FFFD for what is not UTF-8.
    pub fn to_string_lossy(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.as_bytes())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printable = Printable(self.as_bytes());
        if f.width().is_some() { f.pad(&printable.to_string()) } else { printable.fmt(f) }
    }
}

/// Shows borrowed bytes as [`Text`] does.
pub(crate) struct Printable<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\0'..='\x1f' | '\x7f' => write!(f, "{}", (character as u8).escape_ascii())?,
                    '\u{80}'..='\u{9f}'
                    | '\u{61c}'
                    | '\u{200e}'
                    | '\u{200f}'
                    | '\u{2028}'..='\u{202e}'
                    | '\u{2066}'..='\u{2069}' => write!(f, "{}", character.escape_unicode())?,
                    _ => f.write_char(character)?,
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}
