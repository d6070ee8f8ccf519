//! Wall-clock times as text.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

const SECOND_NS: i64 = 1_000_000_000;
const TIME_OF_DAY: &str = "%H:%M:%S";
const DATE_AND_TIME: &str = "%Y-%m-%d %H:%M:%S";

/// Writes times. It keeps the text of the current second, because making that costs more than all
/// the rest of a line.
#[derive(Debug)]
pub struct Clock {
    zone: TimeZone,
    pattern: &'static str,
    decimals: u32,
    suffix: &'static str,
    /// The day of the first time that was written.
    first_day: Option<Date>,
    second: Option<i64>,
    text: String,
    /// How much of `text` comes before the fraction of a second.
    whole_seconds_len: usize,
}

impl Clock {
    fn new(zone: TimeZone, pattern: &'static str, decimals: u32, suffix: &'static str) -> Self {
        let text = String::new();
        Self {
            zone,
            pattern,
            decimals,
            suffix,
            first_day: None,
            second: None,
            text,
            whole_seconds_len: 0,
        }
    }

    /// Shows UTC to the nanosecond, for programs.
    pub fn rfc_3339() -> Self {
        Self::new(TimeZone::UTC, "%Y-%m-%dT%H:%M:%S", 9, "Z")
    }

    /// Shows the time of day. Once a time falls on another day than the first, it shows dates too.
    pub fn local(zone: TimeZone, decimals: u32) -> Self {
        Self::new(zone, TIME_OF_DAY, decimals, "")
    }

    /// Shows the date and the time of day, to the second.
    pub fn dated(zone: TimeZone) -> Self {
        Self::new(zone, DATE_AND_TIME, 0, "")
    }

    /// The text for a time in nanoseconds since 1970.
    pub fn format(&mut self, unix_ns: i64) -> &str {
        let (second, fraction) = (unix_ns.div_euclid(SECOND_NS), unix_ns.rem_euclid(SECOND_NS));
        if self.second != Some(second) {
            self.start_second(second);
        }
        self.text.truncate(self.whole_seconds_len);
        if self.decimals > 0 {
            let (digits, width) = (fraction / 10i64.pow(9 - self.decimals), self.decimals as usize);
            let _ = write!(self.text, ".{digits:0width$}{}", self.suffix);
        }
        &self.text
    }

    fn start_second(&mut self, second: i64) {
        // Every `i64` of nanoseconds is within the calendar's range.
        let time = self.zone.to_datetime(Timestamp::from_second(second).unwrap_or_default());
        if *self.first_day.get_or_insert(time.date()) != time.date() && self.pattern == TIME_OF_DAY
        {
            self.pattern = DATE_AND_TIME;
        }
        self.text.clear();
        let _ = write!(self.text, "{}", time.strftime(self.pattern));
        (self.second, self.whole_seconds_len) = (Some(second), self.text.len());
    }
}
