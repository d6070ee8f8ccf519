//! Tells gzip from plain text.

use flate2::read::MultiGzDecoder;
use std::io::{self, Chain, Cursor, Read};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The bytes of an input, unpacked if they are gzipped.
#[derive(Debug)]
pub struct Unpacked<R>(Content<Chain<Cursor<Vec<u8>>, R>>);

#[derive(Debug)]
enum Content<R> {
    Plain(R),
    Gzip(Box<MultiGzDecoder<R>>),
}

impl<R: Read> Unpacked<R> {
    /// Reads the first bytes, to tell which they are.
    pub fn new(mut input: R) -> io::Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut start)?;
        let is_gzip = start == GZIP_MAGIC;
        let whole = Cursor::new(start).chain(input);
        Ok(Self(match is_gzip {
            true => Content::Gzip(MultiGzDecoder::new(whole).into()),
            false => Content::Plain(whole),
        }))
    }

    /// Whether the input is gzipped.
    pub fn is_gzip(&self) -> bool {
        matches!(self.0, Content::Gzip(_))
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Content::Plain(input) => input.read(buffer),
            Content::Gzip(input) => input.read(buffer),
        }
    }
}
