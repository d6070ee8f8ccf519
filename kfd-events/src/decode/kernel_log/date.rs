//! The dates that `dmesg`, the journal and syslog put in front of a line.

use crate::event::calendar::{DAY_SECONDS, days_of, year_of};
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
#[derive(Debug, Clone, Copy)]
pub(crate) struct Calendar {
    /// Seconds since 1970. A date without a year is the latest that is not well after this.
    pub(crate) now: i64,
    /// Turns seconds since 1970 on the local clock into true ones.
    pub(crate) from_local: fn(i64) -> i64,
}

impl Default for Calendar {
    fn default() -> Self {
        Self { now: 0, from_local: |seconds| seconds }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Date {
    pub(super) year: Option<i64>,
    month: Option<usize>,
    day: Option<i64>,
    time_of_day_ns: Option<u64>,
    pub(super) utc_offset: Option<i64>,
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

/// `Z`, `+0100` or `-05:00`, in seconds.
fn utc_offset(text: &str) -> Option<i64> {
    let sign = match text.get(..1)? {
        "Z" => return Some(0),
        "-" => -1,
        _ => 1,
    };
    let digits = i64::from(text[1..].replace(':', "").parse::<u16>().ok()?);
    Some(sign * (digits / 100 * 3600 + digits % 100 * 60))
}

impl Date {
    /// Reads words in any order, and passes over those that it does not know, such as a weekday.
    /// Returns `None` unless one is a time of day.
    pub(super) fn read(words: &[u8]) -> Option<Self> {
        let mut date = Self::default();
        String::from_utf8_lossy(words).split_whitespace().for_each(|word| _ = date.take(word));
        date.time_of_day_ns.map(|_| date)
    }

    fn take(&mut self, word: &str) -> Option<()> {
        let word = word.trim_end_matches(['.', ',']);
        if let Some(nanos) = time_of_day(word) {
            self.time_of_day_ns = Some(nanos);
        } else if let Some(month) = word.strip_suffix(['月', '월']) {
            self.month = month.parse().ok();
        } else if let Some(number) = number(word.trim_end_matches(['日', '일'])) {
            match number {
                1..=31 => self.day = Some(number as i64),
                1970..=2200 => self.year = Some(number as i64),
                _ => {}
            }
        } else if word.get(4..5) == Some("-") {
            return self.take_iso(word);
        } else if let Some(unix_ns) = seconds(word).filter(|_| word.find('.') == Some(10)) {
            (self.year, self.month, self.day) = (Some(1970), Some(1), Some(1));
            (self.time_of_day_ns, self.utc_offset) = (Some(unix_ns), Some(0));
        } else if matches!(word, "UTC" | "GMT") {
            self.utc_offset = Some(0);
        } else {
            // Tuesday is `mar` in three languages, but the month comes later and so wins.
            let word = word.to_lowercase();
            let month = MONTHS.iter().position(|names| names.split(' ').any(|name| name == word));
            self.month = Some(month? + 1);
        }
        Some(())
    }

    fn take_iso(&mut self, word: &str) -> Option<()> {
        let (date, time) = word.split_once('T').unwrap_or((word, ""));
        let mut parts = date.splitn(3, '-').map(|part| part.parse::<u16>().ok());
        let [year, month, day] = [parts.next()??, parts.next()??, parts.next()??];
        (self.year, self.month, self.day) =
            (Some(year.into()), Some(month.into()), Some(day.into()));
        let (time, zone) = time.split_at(time.find(['+', '-', 'Z']).unwrap_or(time.len()));
        (self.time_of_day_ns, self.utc_offset) = (time_of_day(time), utc_offset(zone));
        Some(())
    }

    /// Nanoseconds since 1970, or `None` if the month or day could not be read.
    pub(super) fn unix_ns(&self, calendar: &Calendar) -> Option<u64> {
        let (month, day, nanos) = (self.month?, self.day?, self.time_of_day_ns?);
        // The log's host may be in a time zone that is ahead.
        let tomorrow = calendar.now / DAY_SECONDS + 1;
        let days = match self.year {
            Some(year) => days_of(year, month, day)?,
            None => (0..8)
                .filter_map(|back| days_of(year_of(tomorrow) - back, month, day))
                .find(|&days| days <= tomorrow)?,
        };
        let local = days * DAY_SECONDS + (nanos / SECOND_NS) as i64;
        let unix =
            self.utc_offset.map_or_else(|| (calendar.from_local)(local), |zone| local - zone);
        let unix_ns =
            unix.checked_mul(SECOND_NS as i64)?.checked_add((nanos % SECOND_NS) as i64)?;
        unix_ns.try_into().ok()
    }
}
