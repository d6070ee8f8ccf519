//! Parsers for the values of options. Each error gives an example of a valid value.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use kfd_events::Pid;
use kfd_events::analysis::Limit;

/// Longer durations are cut to this, so that adding one to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub fn duration(text: &str) -> Result<Duration, String> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let span = text.parse::<jiff::Span>().ok();
    let signed =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let signed = text.parse::<SignedDuration>().ok().or(signed);
    // The parser reads `10:30` as ten and a half hours, but a person means a time of day.
    let duration =
        signed.filter(|_| !text.contains(':')).and_then(|signed| Duration::try_from(signed).ok());
    duration
        .map(|duration| duration.min(LONGEST))
        .ok_or_else(|| "give a time with its unit, such as 500ms, 2s or 1h".into())
}

/// A time, or a share of the process's own time such as `5%`.
pub fn stall_limit(text: &str) -> Result<Limit, String> {
    let limit = match text.strip_suffix('%') {
        Some(percent) => percent
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|it| (0.0..=100.0).contains(it))
            .map(|percent| Limit::StallShare { millionths: (percent * 1e4).round() as u32 }),
        None => duration(text).ok().map(Limit::Stall),
    };
    limit.ok_or_else(|| {
        "give a time with its unit, such as 500ms or 2s, or a percentage up to 100, such as 5%"
            .into()
    })
}

pub fn pid(text: &str) -> Result<Pid, String> {
    text.trim()
        .parse()
        .ok()
        .and_then(Pid::new)
        .ok_or_else(|| "give a process id, such as 4242".into())
}

/// `2K`, `2Ki` and `2KiB` are 2048 bytes, and `2KB` is 2000. `M`, `G` and `T` work alike.
pub fn bytes(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let (prefix, rest) = unit.split_at_checked(1).unwrap_or_default();
    let power = ["k", "m", "g", "t"]
        .iter()
        .position(|&known| known == prefix)
        .map(|index| index as i32 + 1);
    let scale = match (power, rest) {
        (None, _) if matches!(&*unit, "" | "b") => Some(1.0),
        (Some(power), "" | "i" | "ib") => Some(1024f64.powi(power)),
        (Some(power), "b") => Some(1000f64.powi(power)),
        _ => None,
    };
    let size = number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    size.filter(|size| *size >= 0.0)
        .map(|size| size as u64)
        .ok_or_else(|| "give a size, such as 4096, 512MiB or 2GB".into())
}

/// A moment in a file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Moment {
    FromStart(Duration),
    Wall(Timestamp),
    /// In the local time zone. Which day is meant depends on the file.
    TimeOfDay(civil::Time),
}

/// A [`Moment`] after any time of day has been given its date.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Edge {
    FromStart(Duration),
    /// Nanoseconds since 1970.
    Wall(i128),
}

pub fn moment(text: &str) -> Result<Moment, String> {
    let local = || text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
    let wall = || text.parse().ok().or_else(|| local().map(|zoned| zoned.timestamp()));
    let before_now = || match text {
        "now" => Some(Timestamp::now()),
        _ => Timestamp::now().checked_sub(duration(text.strip_prefix('-')?).ok()?).ok(),
    };
    let time_of_day = || text.parse().ok().filter(|_| text.contains(':'));
    duration(text.strip_prefix('+').unwrap_or(text))
        .ok()
        .map(Moment::FromStart)
        .or_else(|| before_now().or_else(wall).map(Moment::Wall))
        .or_else(|| time_of_day().map(Moment::TimeOfDay))
        .ok_or_else(|| {
            "give a time before now (-8h), one from the file's start (90s), a local time of day (08:15:00) or a date and \
             time (2026-12-25T08:15:00Z)"
                .into()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_cannot_be_negative() {
        for (text, milliseconds) in [
            ("500ms", 500),
            ("1.5s", 1500),
            ("1h", 3_600_000),
            ("2m", 120_000),
            ("1d", 86_400_000),
            ("0", 0),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["5", "-1s", "soon", "", "10:30:00"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_binary_unless_spelled_as_decimal() {
        for (text, size) in
            [("0", 0), ("7B", 7), ("1.5k", 1536), ("2 MiB", 2 << 20), ("2GB", 2_000_000_000)]
        {
            assert_eq!(bytes(text), Ok(size), "{text}");
        }
        for text in ["", "-1", "1x", "MiB", "1é", "nan"] {
            assert!(bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_moment_is_relative_absolute_or_a_time_of_day() {
        assert_eq!(moment("+2s"), Ok(Moment::FromStart(Duration::from_secs(2))));
        assert_eq!(
            moment("1970-01-01T01:00:07+01:00"),
            Ok(Moment::Wall(Timestamp::constant(7, 0)))
        );
        assert_eq!(moment("08:15:00"), Ok(Moment::TimeOfDay(civil::time(8, 15, 0, 0))));
        assert!(moment("12").is_err());
    }
}
