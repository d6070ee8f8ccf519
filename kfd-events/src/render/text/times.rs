//! Wall-clock times in a report.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::analysis::report::figures::LongStall;

pub(super) struct Times {
    zone: TimeZone,
}

impl Times {
    pub(super) fn new(zone: &TimeZone) -> Self {
        Self { zone: zone.clone() }
    }

    pub(super) fn start_of_input(&self, unix_ns: i64) -> String {
        local(unix_ns, &self.zone).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    }

    /// An input that does not know the wall clock gets seconds since boot.
    pub(super) fn start_of_stall(&self, stall: &LongStall) -> String {
        match stall.start_unix_ns {
            Some(unix_ns) => local(unix_ns, &self.zone).strftime("%H:%M:%S%.3f").to_string(),
            None => format!("{:.3}s", stall.start_ns.as_nanos() as f64 / 1e9),
        }
    }
}

fn local(unix_ns: i64, zone: &TimeZone) -> ZonedDateTime {
    // Every `i64` of nanoseconds is within the calendar's range.
    Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default().to_zoned_datetime(zone.clone())
}
