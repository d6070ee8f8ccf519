//! Wall-clock times in a report.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::analysis::report::Report;
use crate::analysis::report::figures::LongStall;
use crate::event::units::BootTime;

#[derive(Debug, Clone)]
pub(super) struct Times {
    zone: TimeZone,
    /// A time of day is ambiguous in a report that touches more than one day.
    needs_date: bool,
    /// An hour comes twice when summer time ends.
    needs_zone: bool,
}

impl Times {
    pub(super) fn new(report: &Report, zone: &TimeZone) -> Self {
        let ends_of_inputs = report.sources.iter().filter_map(|source| {
            let start = source.start_unix_ns?;
            Some([start, start.saturating_add_unsigned(source.observed_ns)])
        });
        // A stall can lie outside those, if the wall clock was set meanwhile.
        let stalls = report.processes.iter().flat_map(|process| &process.stalls.longest);
        let times = ends_of_inputs.flatten().chain(stalls.filter_map(|stall| stall.start_unix_ns));
        let times: Vec<ZonedDateTime> = times.map(|unix_ns| local(unix_ns, zone)).collect();
        Self {
            zone: zone.clone(),
            needs_date: times.iter().any(|time| time.date() != times[0].date()),
            needs_zone: times.iter().any(|time| time.offset() != times[0].offset()),
        }
    }

    pub(super) fn start_of_input(&self, unix_ns: i64) -> String {
        local(unix_ns, &self.zone).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    }

    pub(super) fn dated(&self, unix_ns: i64) -> String {
        local(unix_ns, &self.zone).strftime("%Y-%m-%d %H:%M:%S").to_string()
    }

    /// How far the local clock is ahead of UTC at that moment.
    pub(super) fn offset_ns(&self, unix_ns: i64) -> i64 {
        i64::from(local(unix_ns, &self.zone).offset().seconds()) * 1_000_000_000
    }

    pub(super) fn start_of_stall(&self, stall: &LongStall) -> String {
        self.moment(stall.start_unix_ns, stall.start_ns)
    }

    /// An input that does not know the wall clock gets seconds since boot.
    pub(super) fn moment(&self, unix_ns: Option<i64>, since_boot: BootTime) -> String {
        let Some(unix_ns) = unix_ns else {
            return format!("{:.3}s", since_boot.as_nanos() as f64 / 1e9);
        };
        let date = if self.needs_date { "%Y-%m-%d " } else { "" };
        let zone = if self.needs_zone { " %Z" } else { "" };
        local(unix_ns, &self.zone).strftime(&format!("{date}%H:%M:%S%.3f{zone}")).to_string()
    }
}

fn local(unix_ns: i64, zone: &TimeZone) -> ZonedDateTime {
    // Every `i64` of nanoseconds is within the calendar's range.
    Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default().to_zoned_datetime(zone.clone())
}
