//! Cuts a byte stream into lines, in constant memory.

/// One line, or what could be kept of it.
pub(crate) enum Piece<'a> {
    /// The first `len` bytes are a whole line. The rest start with its newline.
    Line { bytes: &'a [u8], len: usize },
    /// The start of a line that is over the limit. The rest of it is skipped.
    TooLong(&'a [u8]),
}

#[derive(Debug, Clone)]
pub(crate) struct Splitter {
    limit: usize,
    partial: Vec<u8>,
    skipping: bool,
}

impl Splitter {
    pub(crate) const fn new(limit: usize) -> Self {
        Self { limit, partial: Vec::new(), skipping: false }
    }

    #[inline(always)]
    pub(crate) fn feed(&mut self, bytes: &[u8], mut sink: impl FnMut(Piece<'_>)) {
        let mut start = 0;
        if self.skipping || !self.partial.is_empty() {
            start = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
            self.carry(&bytes[..start], &mut sink);
        }
        let whole = &bytes[start..];
        start = 0;
        for end in memchr::memchr_iter(b'\n', whole) {
            let (bytes, len) = (&whole[start..], end - start);
            sink(match len <= self.limit {
                true => Piece::Line { bytes, len },
                false => Piece::TooLong(&bytes[..self.limit]),
            });
            start = end + 1;
        }
        if start < whole.len() {
            self.carry(&whole[start..], &mut sink);
        }
    }

    /// Takes part of a line that is split over reads. Only its last byte can be a newline.
    #[inline(never)]
    fn carry(&mut self, part: &[u8], sink: &mut dyn FnMut(Piece<'_>)) {
        let text = part.strip_suffix(b"\n").unwrap_or(part);
        let ends = text.len() < part.len();
        if !self.skipping {
            let room = self.limit - self.partial.len();
            self.partial.extend_from_slice(&text[..text.len().min(room)]);
            if text.len() > room {
                sink(Piece::TooLong(&self.partial));
                self.skipping = true;
            } else if ends {
                sink(Piece::Line { bytes: &self.partial, len: self.partial.len() });
            }
        }
        if ends || self.skipping {
            self.partial.clear();
        }
        self.skipping &= !ends;
    }

    /// Ends the stream, and returns the last line if it had no newline.
    #[inline]
    pub(crate) fn finish(&mut self) -> Option<Vec<u8>> {
        self.skipping = false;
        (!self.partial.is_empty()).then(|| std::mem::take(&mut self.partial))
    }
}
