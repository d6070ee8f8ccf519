//! The dates that `dmesg`, the journal and syslog put in front of a line.

use jiff::tz::{Offset, TimeZone};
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
    let hour = number(parts.next()?).filter(|&hour| hour < 24)?;
    let minute = number(parts.next()?).filter(|&minute| minute < 60)?;
    let nanos = parts.next().map_or(Some(0), seconds).filter(|&nanos| nanos < 61 * SECOND_NS)?;
    Some((hour * 60 + minute) * 60 * SECOND_NS + nanos)
}

impl Date {
    /// Reads words in any order, and passes over those that it does not know, such as a weekday.
    /// Returns `None` unless one is a time of day.
    pub(super) fn read(words: &[u8]) -> Option<Self> {
        let mut date = Self::default();
        String::from_utf8_lossy(words).split_whitespace().for_each(|word| _ = date.add_word(word));
        date.time_of_day_ns.map(|_| date)
    }

    fn add_word(&mut self, word: &str) -> Option<()> {
        let word = word.trim_end_matches(['.', ',']);
        if let Some(nanos) = time_of_day(word) {
            self.time_of_day_ns = Some(nanos);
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
        } else if matches!(word, "UTC" | "GMT") {
            self.utc_offset = Some(Offset::UTC);
        } else {
            // Tuesday is `mar` in three languages, but the month comes later and so wins.
            let word = word.to_lowercase();
            let month = MONTHS.iter().position(|names| names.split(' ').any(|name| name == word));
            self.month = Some(month? as i8 + 1);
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

    /// Nanoseconds since 1970, or `None` if the month or day could not be read.
    pub(super) fn unix_ns(&self, calendar: &Calendar) -> Option<u64> {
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
        let local = date.to_datetime(civil::Time::midnight()).checked_add(time_of_day).ok()?;
        let time = match self.utc_offset {
            Some(offset) => offset.to_timestamp(local),
            None => calendar.zone.to_timestamp(local),
        };
        i64::try_from(time.ok()?.as_nanosecond()).ok()?.try_into().ok()
    }
}
