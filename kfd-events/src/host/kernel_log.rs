//! This host's own kernel log.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use nix::time::ClockId;
use nix::unistd::{Whence, lseek};

use crate::event::item::Item;
use crate::event::log::LogEntry;
use crate::event::note::{Fact, Note};
use crate::event::units::{BootTime, clock_nanos};
use crate::recording::foreign::log::Records;

/// A read fails unless there is room for a whole record.
const LONGEST_RECORD: usize = 8192;
/// A flood of messages must not keep the caller from its events.
const MOST_RECORDS_AT_ONCE: usize = 10_000;

fn open() -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")
}

/// `None` once there is no more. An empty record stands for those that were overwritten.
fn next_record<'a>(mut log: &File, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
    match log.read(buffer) {
        Ok(len) => Ok((len > 0).then_some(&buffer[..len])),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Some(&[])),
        Err(error) => Err(error),
    }
}

/// The time on the log's own clock, which leaves out sleep and is not steered by a time server.
fn log_clock_ns() -> u64 {
    clock_nanos(ClockId::CLOCK_MONOTONIC_RAW)
}

/// How far the stamps of the kernel's log are behind [`BootTime`] now, in nanoseconds.
pub fn kernel_log_lag_ns() -> i64 {
    let on_log_clock = log_clock_ns();
    BootTime::now().as_nanos().wrapping_sub(on_log_clock).cast_signed()
}

/// What the kernel still holds of this boot's log, in a form that a
/// [`Reader`](crate::recording::Reader) takes. Its stamps leave out the time that the host slept.
///
/// # Errors
/// Most hosts allow this only with `CAP_SYSLOG`.
pub fn kernel_log() -> io::Result<Vec<u8>> {
    let (log, mut buffer, mut all) = (open()?, [0; LONGEST_RECORD], Vec::new());
    // As with `dmesg`, this leaves out what `dmesg -C` has cleared.
    lseek(&log, 0, Whence::SeekData)?;
    while let Some(record) = next_record(&log, &mut buffer)? {
        all.extend(record);
    }
    // An empty record tells that the log reaches up to now.
    all.extend(format!("6,0,{},-;\n", log_clock_ns() / 1000).bytes());
    Ok(all)
}

/// Follows the log from now on.
#[derive(Debug)]
pub(crate) struct LogTail {
    log: File,
    records: Records,
    /// Every record that is still to be read was written after this.
    emptied: BootTime,
}

impl LogTail {
    pub(crate) fn open() -> Option<Self> {
        let mut log = open().ok()?;
        let emptied = BootTime::now();
        log.seek(SeekFrom::End(0)).ok()?;
        Some(Self { log, records: Records::default(), emptied })
    }

    /// Hands `sink` the messages about GPUs that have come since the last call.
    pub(crate) fn read(&mut self, is_last: bool, sink: &mut dyn FnMut(Item)) {
        let (lag_ns, now, mut buffer) = (kernel_log_lag_ns(), BootTime::now(), [0; LONGEST_RECORD]);
        for _ in 0..MOST_RECORDS_AT_ONCE {
            match next_record(&self.log, &mut buffer) {
                Ok(Some([])) => {
                    sink(Item::Note(Note::now(Fact::KernelLog(LogEntry::overrun().into()))))
                }
                Ok(Some(record)) => {
                    self.records.push(record, lag_ns, self.emptied..BootTime::now(), sink)
                }
                _ => {
                    self.emptied = now;
                    break;
                }
            }
        }
        self.records.flush(if is_last { BootTime::MAX } else { now }, sink);
    }
}
