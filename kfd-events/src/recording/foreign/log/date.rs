//! The dates that `dmesg`, the journal and syslog put in front of a line.

use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};

use crate::event::units::SECOND_NS;

/// Each month's short names in English, German, French, Spanish, Italian, Portuguese, Dutch, Polish
/// and Russian.
const MONTHS: [&str; 12] = [
    "jan jän janv ene gen sty янв",
    "feb févr fev lut фев",
    "mar mär mars mrt мар",
    "apr avr avril abr kwi апр",
    "may mai mag mei maj мая май",
    "jun juin giu cze июн",
    "jul juil lug lip июл",
    "aug août ago sie авг",
    "sep sept set wrz сен",
    "oct okt ott out paź окт",
    "nov lis ноя",
    "dec déc dez dic gru дек",
];

/// The zones whose short names mean one thing, each with its hours from UTC. `CST` and `IST` do not.
const ZONES: [(&str, i8); 17] = [
    ("UTC GMT WET", 0),
    ("CET WEST BST", 1),
    ("CEST EET SAST", 2),
    ("EEST MSK", 3),
    ("HKT SGT AWST", 8),
    ("JST KST", 9),
    ("AEST", 10),
    ("AEDT", 11),
    ("NZST", 12),
    ("NZDT", 13),
    ("EDT", -4),
    ("EST CDT", -5),
    ("MDT", -6),
    ("MST PDT", -7),
    ("PST AKDT", -8),
    ("AKST", -9),
    ("HST", -10),
];
/// A log's lines are out of order by less than this, so a longer step back is the end of summer time.
const LONGEST_DISORDER: SignedDuration = SignedDuration::from_mins(1);

/// What a log leaves out of its dates.
#[derive(Debug, Clone)]
pub(crate) struct Calendar {
    /// A date without a year is the latest that is not well after this.
    pub(crate) now: Timestamp,
    /// The zone of a date that names none.
    pub(crate) zone: TimeZone,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Date {
    pub(super) year: Option<i16>,
    month: Option<i8>,
    day: Option<i8>,
    time_of_day_ns: Option<u64>,
    pub(super) utc_offset: Option<Offset>,
    pub(super) lacks_seconds: bool,
}

/// `4210.25` in nanoseconds.
pub(super) fn seconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
    let fraction = fraction.get(..9).unwrap_or(fraction);
    let nanos = number(fraction)? * 10u64.pow(9 - fraction.len() as u32);
    number(whole)?.checked_mul(SECOND_NS)?.checked_add(nanos)
}

fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn time_of_day(text: &str) -> Option<u64> {
    let mut parts = text.splitn(3, ':');
    // A PCI address also has two colons, after a longer number.
    let hour =
        number(parts.next().filter(|digits| digits.len() <= 2)?).filter(|&hour| hour < 24)?;
    let minute = number(parts.next()?).filter(|&minute| minute < 60)?;
    let nanos = parts.next().map_or(Some(0), seconds).filter(|&nanos| nanos < 61 * SECOND_NS)?;
    Some((hour * 60 + minute) * 60 * SECOND_NS + nanos)
}

/// `CET`, or `+08` and `-0330` for a zone that has no name.
pub(super) fn zone_offset(word: &str) -> Option<Offset> {
    if word.starts_with(['+', '-']) {
        return jiff::fmt::temporal::Pieces::parse(&format!("2000-01-01T00:00{word}"))
            .ok()?
            .to_numeric_offset();
    }
    let (_, hours) = ZONES.iter().find(|(names, _)| names.split(' ').any(|name| name == word))?;
    Offset::from_hours(*hours).ok()
}

impl Date {
    /// Reads words in any order, and passes over those that it does not know, such as a weekday.
    /// Returns `None` unless one is a time of day.
    pub(super) fn read(words: &[u8]) -> Option<Self> {
        memchr::memchr2(b':', b'.', words)?;
        let mut date = Self::default();
        String::from_utf8_lossy(words).split_whitespace().for_each(|word| _ = date.add_word(word));
        date.time_of_day_ns.map(|_| date)
    }

    fn add_word(&mut self, word: &str) -> Option<()> {
        let word = word.trim_end_matches(['.', ',']);
        if let Some(nanos) = time_of_day(word) {
            (self.time_of_day_ns, self.lacks_seconds) = (Some(nanos), word.len() <= "10:10".len());
        } else if let Some(month) = word.strip_suffix(['月', '월']) {
            self.month = month.parse().ok();
        } else if let Some(number) = number(word.trim_end_matches(['日', '일'])) {
            match number {
                1..=31 => self.day = Some(number as i8),
                1970..=2200 => self.year = Some(number as i16),
                _ => {}
            }
        } else if word.get(4..5) == Some("-") {
            return self.read_iso_date(word);
        } else if let Some(unix_ns) = seconds(word).filter(|_| word.find('.') == Some(10)) {
            (self.year, self.month, self.day) = (Some(1970), Some(1), Some(1));
            (self.time_of_day_ns, self.utc_offset) = (Some(unix_ns), Some(Offset::UTC));
        } else if let Some(offset) = self.time_of_day_ns.and(zone_offset(word)) {
            self.utc_offset = Some(offset);
        } else {
            // `dmesg -H` joins the day to the month.
            let (word, day) =
                word.split_at(word.trim_end_matches(|c: char| c.is_ascii_digit()).len());
            // Tuesday is `mar` in three languages, but the month comes later and so wins.
            let word = word.to_lowercase();
            let month = MONTHS.iter().position(|names| names.split(' ').any(|name| name == word));
            (self.month, self.day) = (Some(month? as i8 + 1), day.parse().ok().or(self.day));
        }
        Some(())
    }

    fn read_iso_date(&mut self, word: &str) -> Option<()> {
        let pieces = jiff::fmt::temporal::Pieces::parse(word).ok()?;
        let date = pieces.date();
        (self.year, self.month, self.day) =
            (Some(date.year()), Some(date.month()), Some(date.day()));
        let since_midnight = pieces.time().map(|time| time.duration_since(civil::Time::midnight()));
        self.time_of_day_ns = since_midnight.map(|duration| duration.as_nanos() as u64);
        self.utc_offset = pieces.to_numeric_offset();
        Some(())
    }

    /// Nanoseconds since 1970, or `None` if the month or day could not be read. In the hour that comes
    /// twice when summer time ends, the time of the line before tells which is meant.
    pub(super) fn unix_ns(&self, calendar: &Calendar, before_ns: Option<u64>) -> Option<u64> {
        let local = self.local(calendar)?;
        let nanos = |time: Timestamp| u64::try_from(i64::try_from(time.as_nanosecond()).ok()?).ok();
        if let Some(offset) = self.utc_offset {
            return nanos(offset.to_timestamp(local).ok()?);
        }
        let zoned = calendar.zone.to_ambiguous_timestamp(local);
        let first = nanos(zoned.compatible().ok()?)?;
        let has_passed = before_ns > first.checked_add(LONGEST_DISORDER.as_nanos() as u64);
        if has_passed { nanos(zoned.later().ok()?) } else { Some(first) }
    }

    pub(super) fn is_in_repeated_hour(&self, calendar: &Calendar) -> bool {
        let local = self.local(calendar).filter(|_| self.utc_offset.is_none());
        local.is_some_and(|local| {
            matches!(
                calendar.zone.to_ambiguous_timestamp(local).offset(),
                AmbiguousOffset::Fold { .. }
            )
        })
    }

    fn local(&self, calendar: &Calendar) -> Option<civil::DateTime> {
        let in_year = |year| civil::Date::new(year, self.month?, self.day?).ok();
        let date = match self.year {
            Some(year) => in_year(year)?,
            None => {
                // The log's host may be in a time zone that is ahead.
                let tomorrow = Offset::UTC.to_datetime(calendar.now).date().tomorrow().ok()?;
                (0..8)
                    .filter_map(|back| in_year(tomorrow.year() - back))
                    .find(|&date| date <= tomorrow)?
            }
        };
        let time_of_day = SignedDuration::from_nanos(self.time_of_day_ns?.try_into().ok()?);
        date.to_datetime(civil::Time::midnight()).checked_add(time_of_day).ok()
    }
}
