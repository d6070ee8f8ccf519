//! Copies a piped log to a file without a name, so that it can be read twice.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kfd_events::recording::Reader;

pub enum Piped {
    /// All of a log. It can be opened by this path for as long as the file is held.
    Log(File, PathBuf),
    /// Any other input, from its start. It may be a live stream, whose end must not be waited for.
    Other(Box<dyn Read + Send>),
}

struct Tee<'a, R>(&'a mut R, &'a mut File);

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1.write_all(&buffer[..len]).map(|()| len)
    }
}

pub fn copy_if_log(mut pipe: impl Read + Send + 'static) -> Result<Piped> {
    const CANNOT_COPY: &str =
        "cannot copy it to a temporary file; set TMPDIR, or give --since and --until a date";
    let mut copy = tempfile::tempfile().context(CANNOT_COPY)?;
    if !Reader::new(Tee(&mut pipe, &mut copy))?.header().format.is_log() {
        copy.rewind()?;
        return Ok(Piped::Other(Box::new(copy.chain(pipe))));
    }
    io::copy(&mut pipe, &mut copy).context(CANNOT_COPY)?;
    let path = format!("/proc/self/fd/{}", copy.as_raw_fd()).into();
    Ok(Piped::Log(copy, path))
}
