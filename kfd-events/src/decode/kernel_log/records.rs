//! The records of `/dev/kmsg`, as they arrive.

use super::entries::{Entries, Said};
use super::prefix::{Prefixed, Speaker};
use crate::decode::unescape;
use crate::model::item::Item;
use crate::model::units::BootTime;

/// The driver has written all the lines of a message within this long.
const WRITING_NS: u64 = 100_000_000;

#[derive(Debug, Default)]
pub(crate) struct Records(Entries);

impl Records {
    /// The log's clock stands still while the host sleeps, so it is `slept_ns` behind.
    pub(crate) fn push(&mut self, record: &[u8], slept_ns: u64, sink: &mut dyn FnMut(Item)) {
        let first_line = record.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let prefixed = Prefixed::split(first_line);
        if let (Speaker::Kernel, Some(uptime_ns)) = (prefixed.speaker, prefixed.uptime_ns)
            && let Some(said) = Said::read(&unescape(prefixed.message))
        {
            self.0.push(BootTime::from_nanos(uptime_ns).plus(slept_ns), said, sink);
        }
    }

    /// Gives out what has been pushed, unless more of it may be on its way at `now`.
    pub(crate) fn flush(&mut self, now: BootTime, sink: &mut dyn FnMut(Item)) {
        if !self.0.has_open_since(BootTime::from_nanos(now.as_nanos().saturating_sub(WRITING_NS))) {
            self.0.flush(sink);
        }
    }
}
