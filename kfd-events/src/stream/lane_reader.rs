//! Reads one descriptor, and proves that the kernel dropped nothing or says that it cannot.
//!
//! The kernel drops a line only when it does not fit. So if all that was read between two moments
//! at which the buffer was empty left room for the longest line, no line was dropped.

use kfd_sys::KFD_SMI_EVENT_MSG_SIZE;
use nix::errno::Errno;

use super::buffer_size::{self, BufferSize};
use crate::decode::Decoder;
use crate::driver::Port;
use crate::event::codes::Outcome;
use crate::event::detail::Detail;
use crate::event::driver_version::DriverVersion;
use crate::event::item::{Item, Loss, LossCause};
use crate::event::kind::EventMask;
use crate::event::lane::Lane;
use crate::event::units::{BootTime, GpuId};

/// Linux before 5.18 returns at most this much a call.
const OLDEST_READ: usize = 8;
const LONGEST_LINE: usize = KFD_SMI_EVENT_MSG_SIZE as usize;

/// What the streams of one subscription share.
#[derive(Debug)]
pub(super) struct Scratch {
    buffer: Box<[u8]>,
    kernel_size: BufferSize,
}

impl Scratch {
    pub(super) fn new(version: Option<DriverVersion>) -> Self {
        Self {
            buffer: vec![0; 2 * buffer_size::LARGE].into(),
            kernel_size: BufferSize::new(version),
        }
    }
}

#[derive(Debug)]
pub(super) struct LaneReader {
    gpu: GpuId,
    lane: Lane,
    decoder: Decoder,
    /// When the buffer was last read. Any line that is dropped later is dropped after this time.
    last_read: BootTime,
    longest_line: usize,
}

impl LaneReader {
    pub(super) fn new(
        gpu: GpuId,
        lane: Lane,
        page_size: u64,
        driver: Option<DriverVersion>,
    ) -> Self {
        Self {
            gpu,
            lane,
            decoder: Decoder::new().gpu(gpu).lane(lane).page_size(page_size).driver(driver),
            last_read: BootTime::now(),
            longest_line: lane.longest_line(),
        }
    }

    /// Delivers all that is queued, and then a loss item if a loss cannot be ruled out.
    pub(super) fn drain(
        &mut self,
        port: &dyn Port,
        scratch: &mut Scratch,
        wanted: EventMask,
        mut sink: impl FnMut(Item),
    ) -> nix::Result<()> {
        let mut first_stamp = None;
        let mut garbled = false;
        let mut total = 0;
        let mut now = self.last_read;
        let emptied = loop {
            let len = match port.read(&mut scratch.buffer) {
                Ok(0) => return Err(Errno::EIO),
                Ok(len) => len,
                Err(Errno::EAGAIN) => break true,
                Err(Errno::EINTR) => continue,
                Err(errno) => return Err(errno),
            };
            // Take the time after the read, so that it is never earlier than a line's own stamp.
            now = BootTime::now();
            let (longest_line, kernel_size) = (&mut self.longest_line, &mut scratch.kernel_size);
            self.decoder.feed(&scratch.buffer[..len], Some(now), |item| {
                let (line_len, is_familiar) = match &item {
                    Item::Event(event) => {
                        first_stamp = first_stamp.or(event.time.filter(|&time| time < now));
                        if let Detail::MigrateEnd { outcome: Outcome::NotReported, .. } =
                            event.detail
                        {
                            kernel_size.on_migration_without_error_field();
                        }
                        let is_known = !matches!(event.detail, Detail::Unknown { .. });
                        (event.line.as_bytes().len() + 1, is_known && event.extra_len == 0)
                    }
                    Item::Malformed(malformed) => {
                        // A line that overran the kernel's formatter swallows the next one.
                        garbled |= malformed.line.as_bytes().len() >= LONGEST_LINE - 1;
                        (0, false)
                    }
                    _ => (0, true),
                };
                if line_len > *longest_line || !is_familiar {
                    *longest_line = line_len.max(*longest_line).max(LONGEST_LINE);
                }
                sink(item);
            });
            total += len;
            scratch.kernel_size.on_read(len);
            if len != OLDEST_READ && len < scratch.buffer.len() {
                break true;
            }
            // A stream that never pauses must not starve the others. Stopping here reports a loss.
            if total >= scratch.kernel_size.bytes().max(buffer_size::LARGE) {
                break false;
            }
        };
        // The kernel queues whole lines, so no later read will finish this one.
        if emptied && let Some(unfinished) = self.decoder.finish() {
            garbled = true;
            sink(unfinished);
        }
        if garbled || total + self.longest_line > scratch.kernel_size.bytes() {
            let mut loss = self.possible_loss(wanted, now);
            // An empty buffer drops nothing, so any loss came after the first line.
            loss.since = first_stamp.unwrap_or(loss.since);
            sink(Item::Loss(loss));
        }
        self.last_read = now;
        Ok(())
    }

    pub(super) fn possible_loss(&self, wanted: EventMask, until: BootTime) -> Loss {
        Loss {
            gpu: self.gpu,
            lane: self.lane,
            events: wanted_kinds(self.lane, wanted),
            cause: LossCause::KernelBuffer,
            count: None,
            since: self.last_read,
            until,
        }
    }
}

/// The lane's kinds that are wanted, or all of them if the lane has just been switched off.
pub(super) fn wanted_kinds(lane: Lane, wanted: EventMask) -> EventMask {
    Some(lane.events() & wanted).filter(|kinds| !kinds.is_empty()).unwrap_or(lane.events())
}
