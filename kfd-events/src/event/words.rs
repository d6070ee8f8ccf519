//! Sizes and times for people, as the library's own messages show them.

use std::fmt;

use nix::errno::Errno;

/// A size in bytes, shown in the largest binary unit that it fills.
#[derive(Debug, Clone, Copy)]
pub struct Bytes(pub u64);

/// A duration in nanoseconds, shown to three digits.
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
        match self.0 {
            0 => f.pad("0 s"),
            nanos => scaled(f, nanos, 1000.0, &["ns", "us", "ms", "s"]),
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
}
