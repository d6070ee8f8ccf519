//! Wall-clock times as text.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kfd_events::BootTime;

const SECOND_NS: i64 = 1_000_000_000;

/// Formats the calendar part once a second, because that costs more than all the rest of a line.
#[derive(Debug)]
pub struct Clock {
    zone: TimeZone,
    pattern: &'static str,
    decimals: u32,
    suffix: &'static str,
    second: Option<i64>,
    text: String,
    calendar_len: usize,
}

impl Clock {
    fn new(zone: TimeZone, pattern: &'static str, decimals: u32, suffix: &'static str) -> Self {
        Self { zone, pattern, decimals, suffix, second: None, text: String::new(), calendar_len: 0 }
    }

    pub fn rfc_3339() -> Self {
        Self::new(TimeZone::UTC, "%Y-%m-%dT%H:%M:%S", 9, "Z")
    }

    pub fn local(decimals: u32) -> Self {
        Self::new(TimeZone::system(), "%H:%M:%S", decimals, "")
    }

    pub fn format(&mut self, unix_ns: i64) -> &str {
        let (second, fraction) = (unix_ns.div_euclid(SECOND_NS), unix_ns.rem_euclid(SECOND_NS));
        if self.second != Some(second) {
            self.text.clear();
            // Any `i64` of nanoseconds is within the calendar's range.
            let time = Timestamp::from_second(second)
                .unwrap_or_default()
                .to_zoned_datetime(self.zone.clone());
            let _ = write!(self.text, "{}", time.strftime(self.pattern));
            (self.second, self.calendar_len) = (Some(second), self.text.len());
        }
        self.text.truncate(self.calendar_len);
        if self.decimals > 0 {
            let (digits, width) = (fraction / 10i64.pow(9 - self.decimals), self.decimals as usize);
            let _ = write!(self.text, ".{digits:0width$}{}", self.suffix);
        }
        &self.text
    }
}

pub fn unix_nanos(time: Option<BootTime>, offset: Option<i64>) -> Option<i64> {
    offset?.checked_add_unsigned(time?.as_nanos())
}

/// For an input that does not know the wall clock.
pub fn since_boot(time: BootTime, decimals: usize) -> String {
    format!("{:.decimals$}s", time.as_nanos() as f64 / 1e9)
}
