//! Cuts a byte stream into lines, in constant memory.

/// Takes lines, without their newlines.
pub(crate) trait LineSink {
    /// Takes the line that `bytes` start with, if it can without being told where that ends, and
    /// returns its length.
    fn try_ahead(&mut self, bytes: &[u8]) -> Option<usize>;
    fn line(&mut self, line: &[u8]);
    /// Takes the start of a line that is over the limit. The rest of it is skipped.
    fn too_long(&mut self, start: &[u8]);

    /// Whether it wants such a line in pieces instead, each as a line of its own.
    fn takes_pieces(&self) -> bool {
        false
    }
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
    pub(crate) fn feed(&mut self, mut bytes: &[u8], sink: &mut impl LineSink) {
        while !bytes.is_empty() {
            let is_line_start = !self.skipping && self.partial.is_empty();
            let taken = if is_line_start { sink.try_ahead(bytes) } else { None };
            let len = taken.unwrap_or_else(|| self.take(bytes, sink));
            bytes = bytes.get(len + 1..).unwrap_or_default();
        }
    }

    /// Takes `bytes` up to their first newline, or all of them, and returns how many that is.
    #[inline(never)]
    fn take(&mut self, bytes: &[u8], sink: &mut dyn LineSink) -> usize {
        let end = memchr::memchr(b'\n', bytes);
        let text = &bytes[..end.unwrap_or(bytes.len())];
        let room = self.limit - self.partial.len();
        if !self.skipping && end.is_some() && self.partial.is_empty() && text.len() <= room {
            sink.line(text);
        } else if !self.skipping {
            self.partial.extend_from_slice(&text[..text.len().min(room)]);
            if text.len() > room && sink.takes_pieces() {
                let last_return =
                    memchr::memrchr(b'\r', &self.partial).filter(|&at| at > self.limit / 2);
                let piece: Vec<u8> =
                    self.partial.drain(..last_return.unwrap_or(self.limit)).collect();
                sink.line(&piece);
                return room + self.take(&bytes[room..], sink);
            } else if text.len() > room {
                sink.too_long(&self.partial);
                self.skipping = true;
            } else if end.is_some() {
                sink.line(&self.partial);
            }
        }
        if end.is_some() || self.skipping {
            self.partial.clear();
        }
        self.skipping &= end.is_none();
        text.len()
    }

    /// Ends the stream, and returns the last line if it had no newline.
    pub(crate) fn finish(&mut self) -> Option<Vec<u8>> {
        self.skipping = false;
        (!self.partial.is_empty()).then(|| std::mem::take(&mut self.partial))
    }
}
