//! The records of `/dev/kmsg`, as they arrive.

use std::ops::Range;

use super::prefix::{Prefixed, Speaker};
use crate::event::item::Item;
use crate::event::log::boot::Boot;
use crate::event::units::BootTime;
use crate::recording::escapes::unescape;
use crate::recording::foreign::kernel_messages::{Entries, ParsedLine};

/// The driver has written all the lines of a message within this long.
const WRITING_NS: u64 = 100_000_000;

#[derive(Debug)]
pub(crate) struct Records {
    entries: Entries,
    /// What the stamps have shown to be missing from the caller's estimate of their lag.
    correction_ns: i64,
}

impl Default for Records {
    fn default() -> Self {
        Self { entries: Entries::for_known_gpus(), correction_ns: 0 }
    }
}

impl Records {
    /// The log has a clock of its own, which is about `lag_ns` behind. A stamp is moved further if
    /// it would fall outside the time in which the record must have been `written`.
    pub(crate) fn push(
        &mut self,
        record: &[u8],
        lag_ns: i64,
        written: Range<BootTime>,
        sink: &mut dyn FnMut(Item),
    ) {
        let first_line = record.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let prefixed = Prefixed::split(first_line);
        if let (Speaker::Kernel, Some(uptime_ns)) = (prefixed.speaker, prefixed.uptime_ns)
            && let Some(parsed) = ParsedLine::read(&unescape(prefixed.message))
        {
            let estimate = uptime_ns.cast_signed().saturating_add(lag_ns + self.correction_ns);
            let time = BootTime::from_nanos(estimate.try_into().unwrap_or(0))
                .max(written.start)
                .min(written.end);
            self.correction_ns += time.as_nanos().cast_signed() - estimate;
            self.entries.push(&Boot::default(), time, parsed, sink);
        }
    }

    /// Gives out what has been pushed, unless more of it may be on its way at `now`.
    pub(crate) fn flush(&mut self, now: BootTime, sink: &mut dyn FnMut(Item)) {
        if !self
            .entries
            .has_open_since(BootTime::from_nanos(now.as_nanos().saturating_sub(WRITING_NS)))
        {
            self.entries.flush(sink);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_has_drifted_is_pulled_into_the_time_of_writing_and_keeps_its_intervals() {
        let second = |count: u64| BootTime::from_nanos(count * 1_000_000_000);
        for (first_stamp, expected) in [(40, [100, 101]), (100, [100, 101]), (160, [102, 102])] {
            let (mut records, mut times) = (Records::default(), Vec::new());
            let sink = &mut |item: Item| times.extend(item.time());
            for stamp in [first_stamp, first_stamp + 1] {
                let record = format!("3,1,{stamp}000000,-;amdgpu 0000:05:00.0: GPU reset begin!");
                records.push(record.as_bytes(), 0, second(100)..second(102), sink);
            }
            records.flush(BootTime::MAX, sink);
            assert_eq!(times, expected.map(second));
        }
    }
}
