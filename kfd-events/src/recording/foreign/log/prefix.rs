//! What `dmesg`, the journal, syslog and mail programs put in front of the kernel's words.

use memchr::memchr;

use super::date::{Date, seconds, zone_offset};
use crate::event::log::boot::Host;
use crate::event::text::Text;
use crate::event::units::Pid;
use crate::recording::foreign::kernel_messages::DriverLine;
use crate::recording::foreign::pattern::fit;
use crate::recording::labels::{Label, MOST_LABELS, first_word, split_label};

/// A date, a host and a tag come to no more words than this.
const MOST_WORDS: usize = 9;
/// A stamp is looked for this far into a line whose prefix is not known.
const LONGEST_PREFIX: usize = 200;
/// Priorities from here on are those of programs.
pub(super) const FIRST_USER_PRIORITY: u64 = 8;
const LEVELS: [&str; 8] = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Speaker {
    Kernel,
    Program,
    /// The line has no prefix, or none that is understood.
    #[default]
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Prefixed<'a> {
    pub(super) speaker: Speaker,
    host: Option<&'a [u8]>,
    /// The pod, container or file that the line is labelled with.
    source: Option<&'a [u8]>,
    /// A program's `name[pid]`.
    tag: &'a [u8],
    pub(super) date: Option<Date>,
    pub(super) uptime_ns: Option<u64>,
    /// The time since the line before, which `dmesg -H` prints.
    pub(super) delta_ns: Option<u64>,
    pub(super) message: &'a [u8],
}

fn split_once(text: &[u8], at: u8) -> Option<(&[u8], &[u8])> {
    memchr(at, text).map(|index| (&text[..index], &text[index + 1..]))
}

fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The line without the marks of a quotation, and the zeros that a host's crash leaves in a log file.
pub(super) fn without_quoting(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| b"> \t`\0".contains(byte)).count()..]
}

/// `kern.err`, which BusyBox writes after the host.
fn is_facility_and_level(word: &[u8]) -> bool {
    split_once(word, b'.')
        .is_some_and(|(_, level)| LEVELS.iter().any(|name| name.as_bytes() == level))
}

impl<'a> Prefixed<'a> {
    /// Whatever stands before a stamp is passed over, unless it says that a program is speaking. After
    /// the stamp every step is anchored, so nothing inside a message can pass for a prefix.
    pub(super) fn split(line: &'a [u8]) -> Self {
        Self::split_labelled(line, MOST_LABELS)
    }

    fn split_labelled(line: &'a [u8], mut labels_left: usize) -> Self {
        let mut this = Self { message: without_quoting(line).trim_ascii_end(), ..Self::default() };
        if this.strip_record().is_some() {
            return this;
        }
        this.strip_priority();
        this.strip_facility();
        if this.strip_rfc_5424().is_some() {
            return this;
        }
        let mut outer_date = None;
        while labels_left > 0
            && let Some((label, rest)) = split_label(this.message)
        {
            (this.message, labels_left) = (rest.trim_ascii_start(), labels_left - 1);
            match label {
                Label::Plain => {}
                Label::Source(source) => this.source = Some(source),
                // Only `dmesg --time-format iso` puts a comma before the fraction.
                Label::Date(word) if word.get(19) == Some(&b',') => {
                    (this.date, labels_left) = (Date::read(word), 0);
                    this.set_speaker(true, this.message);
                }
                Label::Date(word) => outer_date = Date::read(word),
            }
        }
        if this.speaker == Speaker::Unknown {
            this.strip_record().or_else(|| this.strip_priority()).or_else(|| this.strip_facility());
        }
        this.strip_brackets();
        // A date before the kernel's own stamp tells when the line was copied, and not when it was written.
        let outer_date = outer_date.filter(|_| this.uptime_ns.is_none());
        if this.speaker != Speaker::Program && DriverLine::split(this.message).is_none() {
            let is_dated = outer_date.is_some() && this.date.is_none();
            if let Some(inner) = this.after_name(labels_left) {
                return inner;
            }
            this.strip_syslog(is_dated).or_else(|| this.find_stamp());
        }
        Self { date: this.date.or(outer_date), ..this }
    }

    /// The kernel's line inside that of a program which has run `dmesg`, or else this one.
    pub(super) fn or_relayed(self) -> Self {
        let inner = (self.speaker == Speaker::Program).then(|| Self::split(self.message));
        let inner = inner.filter(|inner| inner.speaker == Speaker::Kernel && inner.has_stamp());
        inner.map(|inner| Self { host: inner.host.or(self.host), ..inner }).unwrap_or(self)
    }

    pub(super) fn has_stamp(&self) -> bool {
        self.date.is_some() || self.uptime_ns.or(self.delta_ns).is_some()
    }

    pub(super) fn has_prefix(&self) -> bool {
        self.has_stamp() || self.speaker != Speaker::Unknown
    }

    /// The host's name, or else the label that stands for it.
    pub(super) fn host(&self) -> Option<Host> {
        let text = |bytes| String::from_utf8_lossy(bytes).into();
        self.host
            .map(|name| Host::Name(text(name)))
            .or_else(|| Some(Host::Label(text(self.source?))))
    }

    /// The process that wrote the line, if the prefix names one.
    pub(super) fn program(&self) -> Option<(Pid, Text)> {
        let values = fit("%s[%d]", self.tag).filter(|values| !values.is_cut)?;
        values.pid(1).zip(values.text(0))
    }

    fn set_speaker(&mut self, is_kernel: bool, message: &'a [u8]) {
        if self.speaker != Speaker::Program {
            self.speaker = if is_kernel { Speaker::Kernel } else { Speaker::Program };
        }
        self.message = message.trim_ascii_start();
    }

    /// `3,1234,4210250007,-;`, as read from `/dev/kmsg`.
    fn strip_record(&mut self) -> Option<()> {
        let (priority, rest) = split_once(self.message.get(..4)?, b',')
            .and_then(|_| split_once(self.message, b','))?;
        let (fields, message) = split_once(rest, b';')?;
        let (priority, micros) =
            (number(priority)?, number(fields.split(|&byte| byte == b',').nth(1)?)?);
        self.uptime_ns = micros.checked_mul(1000);
        self.set_speaker(priority < FIRST_USER_PRIORITY, message);
        Some(())
    }

    /// The stamped line after the file that `grep` names, the host that `pdsh` does, or any other name.
    fn after_name(&self, labels_left: usize) -> Option<Self> {
        let word = first_word(self.message).0;
        let (name, _) =
            split_once(word, b':').or_else(|| word.starts_with(b"[").then_some((word, word)))?;
        if self.speaker != Speaker::Unknown || name == b"kernel" || number(name).is_some() {
            return None;
        }
        let inner =
            Self::split_labelled(self.message.get(name.len() + 1..)?, labels_left.checked_sub(1)?);
        let is_file = name.contains(&b'/') || name.ends_with(b".log") || name.ends_with(b".txt");
        let is_drivers =
            inner.speaker == Speaker::Unknown && DriverLine::split(inner.message).is_some();
        let is_program = name.ends_with(b"]") && !name.starts_with(b"[");
        if is_program || !(is_drivers || (inner.has_stamp() && inner.speaker != Speaker::Unknown)) {
            return None;
        }
        Some(match is_file || name.ends_with(b"]") {
            true => Self { source: Some(name), ..inner },
            false => Self { host: inner.host.or(Some(name)), ..inner },
        })
    }

    /// Looks for the kernel's stamp behind a prefix that is not known.
    fn find_stamp(&mut self) -> Option<()> {
        let start = &self.message[..self.message.len().min(LONGEST_PREFIX)];
        let mut brackets =
            memchr::memchr_iter(b'[', start).filter(|_| self.speaker == Speaker::Unknown);
        *self = brackets.find_map(|at| {
            let mut found =
                Self { message: &self.message[at..], source: self.source, ..Self::default() };
            let has_microseconds =
                split_once(found.message, b']')?.0.iter().rev().nth(6) == Some(&b'.');
            found.strip_brackets();
            let is_stamp =
                found.speaker == Speaker::Kernel && (has_microseconds || found.date.is_some());
            (is_stamp && !found.message.is_empty()).then_some(found)
        })?;
        Some(())
    }

    /// `1 2026-03-03T10:10:10Z node7 kernel - - - `, which follows a priority.
    fn strip_rfc_5424(&mut self) -> Option<()> {
        let mut rest =
            self.message.strip_prefix(b"1 ").filter(|_| self.speaker != Speaker::Unknown)?;
        let [date, host, program, _pid, _kind] = [(); 5].map(|()| {
            let word;
            (word, rest) = first_word(rest);
            word
        });
        (self.date, self.host) = (Some(Date::read(date)?), Some(host).filter(|&host| host != b"-"));
        let message = match rest.strip_prefix(b"-") {
            Some(message) => message,
            None => &rest[memchr::memmem::find(rest, b"] ").map_or(0, |at| at + 1)..],
        };
        self.set_speaker(
            program == b"kernel",
            message.trim_ascii_start().strip_prefix("\u{feff}".as_bytes()).unwrap_or(message),
        );
        self.strip_brackets();
        Some(())
    }

    /// `<3>`, from `dmesg -r`.
    fn strip_priority(&mut self) -> Option<()> {
        let (priority, rest) = split_once(self.message.strip_prefix(b"<")?, b'>')?;
        self.set_speaker(number(priority)? < FIRST_USER_PRIORITY, rest);
        Some(())
    }

    /// `kern  :err   : `, from `dmesg -x`.
    fn strip_facility(&mut self) -> Option<()> {
        let (facility, rest) =
            split_once(self.message, b':').filter(|(name, _)| name.len() <= 8)?;
        let (level, rest) = split_once(rest, b':')?;
        LEVELS.iter().find(|name| name.as_bytes() == level.trim_ascii_end())?;
        self.set_speaker(facility.trim_ascii_end() == b"kern", rest);
        Some(())
    }

    /// `[ 4210.250007]`, `[Tue Mar  3 10:10:10 2026]`, `[  +0.000007]` and a caller's `[ T123]`.
    fn strip_brackets(&mut self) -> Option<()> {
        loop {
            let (inside, rest) = split_once(self.message, b']')?;
            // A paste often starts one character late.
            let (inside, has_opening) =
                inside.strip_prefix(b"[").map_or((inside, false), |rest| (rest, true));
            let word = str::from_utf8(first_word(inside.trim_ascii_start()).0).ok()?;
            // The kernel's stamps have microseconds, and `mpirun` labels a rank as `[1,3]`.
            let nanos = |text: &str| {
                seconds(text).filter(|_| {
                    text.contains('.')
                        || text.split_once(',').is_some_and(|(_, fraction)| fraction.len() >= 6)
                })
            };
            if let Some(uptime_ns) =
                nanos(word).filter(|_| has_opening || word.len() == inside.len())
            {
                self.uptime_ns = Some(uptime_ns);
            } else if !has_opening {
                return None;
            } else if let Some(delta_ns) = word.strip_prefix('+').and_then(nanos) {
                self.delta_ns = Some(delta_ns);
            } else if word.strip_prefix(['T', 'C']).and_then(|id| number(id.as_bytes())).is_none() {
                self.date = Some(Date::read(inside)?);
                // A program's logger writes the year first. `dmesg` starts with a name.
                if word.starts_with(|first: char| first.is_ascii_digit()) {
                    self.message = rest.trim_ascii_start();
                    continue;
                }
            }
            self.set_speaker(true, rest);
        }
    }

    /// `Aug 03 10:10:10 node7 kernel: `, with a date in any form or with none. `is_dated` says that
    /// one has just been taken off.
    fn strip_syslog(&mut self, is_dated: bool) -> Option<()> {
        let (mut rest, mut last_word, mut date_words) = (self.message, &[][..], &[][..]);
        for _ in 0..MOST_WORDS {
            let head = self.message[..self.message.len() - rest.len()].trim_ascii_end();
            if DriverLine::split(rest).is_some() {
                break;
            }
            let (word, after) = first_word(rest);
            let Some(tag) = word.strip_suffix(b":") else {
                if !is_facility_and_level(word) {
                    (last_word, date_words) = (word, head);
                }
                rest = after;
                continue;
            };

            // A line without a host can end its date with the zone.
            let is_zone = last_word.iter().all(|byte| !byte.is_ascii_lowercase())
                && zone_offset(&String::from_utf8_lossy(last_word)).is_some();
            let before_host =
                Date::read(date_words).filter(|date| !is_zone || date.utc_offset.is_some());
            let date = before_host.or_else(|| Date::read(head));
            if tag != b"kernel" && date.is_none() && !is_dated && !tag.ends_with(b"]") {
                break;
            }
            // The kernel too starts some of its own lines with a program's name and pid.
            let is_kernels_own =
                self.speaker == Speaker::Kernel && tag != b"kernel" && head.is_empty();
            if !is_kernels_own {
                let has_host = !last_word.is_empty() && (before_host.is_some() || date.is_none());
                (self.date, self.host, self.tag) =
                    (date.or(self.date), has_host.then_some(last_word), tag);
                self.set_speaker(tag == b"kernel", after);
                if self.speaker == Speaker::Kernel {
                    self.strip_brackets();
                }
            }
            return Some(());
        }
        None
    }
}
