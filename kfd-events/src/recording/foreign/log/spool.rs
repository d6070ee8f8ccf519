//! Keeps the lines of a log that has the newest first, and gives them back in the other order.

use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

/// With more than this, the lines go to a temporary file.
const MOST_IN_MEMORY: usize = 1 << 20;
const BLOCK: u64 = 64 * 1024;

#[derive(Debug)]
pub(super) struct Spool {
    file: BufWriter<SpooledTempFile>,
    /// How many bytes at the file's start have not been read back.
    unread: u64,
    /// The end of a line whose start lies in those.
    tail: Vec<u8>,
}

impl Spool {
    pub(super) fn new() -> Self {
        Self {
            file: BufWriter::new(SpooledTempFile::new(MOST_IN_MEMORY)),
            unread: 0,
            tail: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, line: &[u8]) -> io::Result<()> {
        self.unread += line.len() as u64 + 1;
        self.file.write_all(b"\n").and_then(|()| self.file.write_all(line))
    }

    /// The last lines that have not been given back, the last first. `None` once there are no more.
    pub(super) fn pop_block(&mut self) -> io::Result<Option<Vec<Vec<u8>>>> {
        if self.unread == 0 {
            return Ok(None);
        }
        let mut block = vec![0; BLOCK.min(self.unread) as usize];
        self.unread -= block.len() as u64;
        self.file.seek(SeekFrom::Start(self.unread))?;
        self.file.get_mut().read_exact(&mut block)?;
        block.append(&mut self.tail);
        let mut lines = Vec::from_iter(block.rsplit(|&byte| byte == b'\n').map(<[u8]>::to_vec));
        self.tail = lines.pop().unwrap_or_default();
        Ok(Some(lines))
    }
}
