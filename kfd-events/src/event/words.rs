//! Sizes and times for people, as the library's own messages show them.

use std::fmt;

use nix::errno::Errno;

/// A size in bytes, shown in the largest binary unit that it fills.
#[derive(Debug, Clone, Copy)]
pub struct Bytes(pub u64);

/// A duration in nanoseconds. It is shown to three digits, and from two minutes on as `7 h 58 min` is.
#[derive(Debug, Clone, Copy)]
pub struct Nanos(pub u64);

/// An errno, shown by name and in words.
#[derive(Debug, Clone, Copy)]
pub struct ErrorNumber(pub i32);

fn scaled(f: &mut fmt::Formatter<'_>, value: u64, step: f64, units: &[&str]) -> fmt::Result {
    let (mut value, mut unit) = (value as f64, 0);
    while value >= step - 0.5 && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    f.pad(&format!("{value:.decimals$} {}", units[unit]))
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
    }
}

impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SECOND: u64 = 1_000_000_000;
        const MINUTE: u64 = 60 * SECOND;
        const HOUR: u64 = 60 * MINUTE;
        let rounded = |unit: u64| self.0.saturating_add(unit / 2) / unit;
        let (amount, per_larger, [larger, smaller]) = match self.0 {
            0 => return f.pad("0 s"),
            nanos if rounded(SECOND) < 120 => {
                return scaled(f, nanos, 1000.0, &["ns", "us", "ms", "s"]);
            }
            _ if rounded(SECOND) < 3600 => (rounded(SECOND), 60, ["min", "s"]),
            _ if rounded(MINUTE) < 48 * 60 => (rounded(MINUTE), 60, ["h", "min"]),
            _ => (rounded(HOUR), 24, ["days", "h"]),
        };
        match (amount / per_larger, amount % per_larger) {
            (whole, 0) => f.pad(&format!("{whole} {larger}")),
            (whole, rest) => f.pad(&format!("{whole} {larger} {rest} {smaller}")),
        }
    }
}

/// A part of a whole, in percent. Neither a little nor nearly all is rounded to none or all.
#[cfg(feature = "analysis")]
#[derive(Debug, Clone, Copy)]
pub(crate) struct Share(pub(crate) u64, pub(crate) u64);

#[cfg(feature = "analysis")]
impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(part, whole) = *self;
        match 100.0 * part as f64 / whole.max(1) as f64 {
            _ if part == 0 => f.write_str("0 %"),
            _ if part >= whole => f.write_str("100 %"),
            ..0.05 => f.write_str("under 0.1 %"),
            percent @ ..9.95 => write!(f, "{percent:.1} %"),
            percent @ ..99.5 => write!(f, "{percent:.0} %"),
            _ => f.write_str("over 99 %"),
        }
    }
}

impl fmt::Display for ErrorNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Errno::from_raw(self.0) {
            Errno::UnknownErrno => write!(f, "error {}", self.0),
            errno => write!(f, "{} ({errno:?})", errno.desc().to_lowercase()),
        }
    }
}

/// A number with its noun: `1 stall`, `2 stalls`.
#[derive(Debug, Clone, Copy)]
pub struct Count<'a>(pub u64, pub &'a str);

impl fmt::Display for Count<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self(1, noun) => write!(f, "1 {noun}"),
            Self(count, "retry") => write!(f, "{count} retries"),
            Self(count, noun) if noun.ends_with('s') => write!(f, "{count} {noun}es"),
            Self(count, noun) => write!(f, "{count} {noun}s"),
        }
    }
}

#[cfg(feature = "serde")]
/// A number as a `0x` string, which JavaScript cannot round.
pub(crate) struct Hex(pub(crate) u64);

#[cfg(feature = "serde")]
impl serde::Serialize for Hex {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

/// Such as `2026-03-03T10:10:10.000000000Z`.
#[cfg(feature = "analysis")]
pub(crate) fn rfc_3339(unix_ns: i64) -> String {
    // Every `i64` of nanoseconds is within the calendar's range.
    format!("{:.9}", jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_digits_in_the_largest_unit() {
        assert_eq!([1023, 3 << 19].map(|bytes| Bytes(bytes).to_string()), ["1023 B", "1.50 MiB"]);
        assert_eq!(
            [999_999, 3_530_000_000].map(|nanos| Nanos(nanos).to_string()),
            ["1.00 ms", "3.53 s"]
        );
    }

    #[test]
    fn long_times_read_as_minutes_hours_and_days() {
        for (milliseconds, words) in [
            (119_400, "119 s"),
            (119_500, "2 min"),
            (144_000, "2 min 24 s"),
            (3_599_600, "1 h"),
            (21_308_000, "5 h 55 min"),
            (172_790_000, "2 days"),
            (273_600_000, "3 days 4 h"),
        ] {
            assert_eq!(Nanos(milliseconds * 1_000_000).to_string(), words);
        }
    }

    #[test]
    fn a_share_is_none_or_all_only_if_it_is() {
        assert_eq!(
            [0, 4, 50, 996, 5890, 9990, 10_000].map(|part| Share(part, 10_000).to_string()),
            ["0 %", "under 0.1 %", "0.5 %", "10 %", "59 %", "over 99 %", "100 %"]
        );
    }
}
