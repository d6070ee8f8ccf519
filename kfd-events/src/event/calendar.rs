//! Dates in the Gregorian calendar. The library's default features have no crate for them.

pub(crate) const DAY_SECONDS: i64 = 86_400;
const MONTH_DAYS: [i64; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];

fn days_before_year(year: i64) -> i64 {
    let leap_days = |year: i64| year / 4 - year / 100 + year / 400;
    (year - 1970) * 365 + leap_days(year - 1) - leap_days(1969)
}

fn month_lengths(year: i64) -> [i64; 12] {
    let mut lengths = MONTH_DAYS;
    lengths[1] += days_before_year(year + 1) - days_before_year(year) - 365;
    lengths
}

/// Days since 1970, or `None` if there is no such date. Months and days count from 1.
pub(crate) fn days_of(year: i64, month: usize, day: i64) -> Option<i64> {
    let lengths = month_lengths(year);
    let (length, earlier) = lengths.get(..month)?.split_last()?;
    (1..=*length)
        .contains(&day)
        .then(|| days_before_year(year) + earlier.iter().sum::<i64>() + day - 1)
}

/// The year that holds a day, which counts from 1970.
pub(crate) fn year_of(days: i64) -> i64 {
    let latest = 1971 + days.div_euclid(365);
    (0..latest).rev().find(|&year| days_before_year(year) <= days).unwrap_or(0)
}

/// Such as `2026-03-03T10:10:10.000000000Z`.
pub(crate) fn rfc_3339(unix_ns: i64) -> String {
    let (seconds, nanos) = (unix_ns.div_euclid(1_000_000_000), unix_ns.rem_euclid(1_000_000_000));
    let (days, second) = (seconds.div_euclid(DAY_SECONDS), seconds.rem_euclid(DAY_SECONDS));
    let year = year_of(days);
    let (mut month, mut day) = (1, days - days_before_year(year) + 1);
    for length in month_lengths(year) {
        if day <= length {
            break;
        }
        (month, day) = (month + 1, day - length);
    }
    let (hour, minute, second) = (second / 3600, second / 60 % 60, second % 60);
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{nanos:09}Z")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_agree_with_the_date_command() {
        for (seconds, (year, month, day), text) in [
            (0, (1970, 1, 1), "1970-01-01T00:00:00"),
            (951_868_799, (2000, 2, 29), "2000-02-29T23:59:59"),
            (1_772_532_610, (2026, 3, 3), "2026-03-03T10:10:10"),
            (4_133_980_799, (2100, 12, 31), "2100-12-31T23:59:59"),
        ] {
            assert_eq!(days_of(year, month, day), Some(seconds / DAY_SECONDS));
            assert_eq!(rfc_3339(seconds * 1_000_000_000 + 7), format!("{text}.000000007Z"));
        }
        assert_eq!([days_of(2100, 2, 29), days_of(2026, 0, 1), days_of(2026, 13, 1)], [None; 3]);
    }
}
