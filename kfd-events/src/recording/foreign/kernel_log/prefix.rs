//! What `dmesg`, the journal, syslog and mail programs put in front of the kernel's words.

use memchr::memchr;

use super::date::{Date, seconds};
use super::messages::driver_prefix;
use super::pattern::first_word;

/// A date, a host and a tag come to no more words than this.
const MOST_WORDS: usize = 9;
/// Priorities from here on are those of programs.
const FIRST_USER_PRIORITY: u64 = 8;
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
    pub(super) host: Option<&'a [u8]>,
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

impl<'a> Prefixed<'a> {
    /// Every step is anchored at the start, so nothing inside a message can pass for a prefix.
    pub(super) fn split(line: &'a [u8]) -> Self {
        let quoting = line.iter().take_while(|byte| b"> \t`".contains(byte)).count();
        let mut this = Self { message: line[quoting..].trim_ascii_end(), ..Self::default() };
        if this.strip_record().is_none() {
            this.strip_label();
            this.strip_priority();
            this.strip_facility();
            this.strip_brackets();
            if this.speaker != Speaker::Program && driver_prefix(this.message).is_none() {
                this.strip_syslog().or_else(|| this.read_iso_date());
            }
        }
        this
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

    /// The file that `grep` names, or the host that `pdsh` does.
    fn strip_label(&mut self) -> Option<()> {
        let (label, _) = split_once(first_word(self.message).0, b':')?;
        let rest = self.message[label.len() + 1..].trim_ascii_start();
        let mut stamped = Self { message: rest, ..Self::default() };
        stamped.strip_brackets();
        if label.contains(&b'/') && !label.starts_with(b"[") {
            self.message = rest;
        } else if stamped.speaker == Speaker::Kernel && label != b"kernel" {
            (self.host, self.message) = (Some(label).filter(|_| number(label).is_none()), rest);
        }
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
            let nanos = |text: &str| seconds(text).filter(|_| text.contains(['.', ',']));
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
            }
            self.set_speaker(true, rest);
        }
    }

    /// `Aug 03 10:10:10 node7 kernel: `, with a date in any form or with none.
    fn strip_syslog(&mut self) -> Option<()> {
        let (mut rest, mut last_word) = (self.message, &[][..]);
        for _ in 0..MOST_WORDS {
            let head = self.message[..self.message.len() - rest.len()].trim_ascii_end();
            if driver_prefix(rest).is_some() {
                break;
            }
            let (word, after) = first_word(rest);
            let Some(tag) = word.strip_suffix(b":") else {
                (rest, last_word) = (after, word);
                continue;
            };
            let before_host = Date::read(&head[..head.len() - last_word.len()]);
            let date = before_host.or_else(|| Date::read(head));
            if tag != b"kernel" && date.is_none() && !tag.ends_with(b"]") {
                break;
            }
            // The kernel too starts some of its own lines with a program's name and pid.
            let is_kernels_own =
                self.speaker == Speaker::Kernel && tag != b"kernel" && head.is_empty();
            if !is_kernels_own {
                let has_host = !last_word.is_empty() && (before_host.is_some() || date.is_none());
                (self.date, self.host) = (date.or(self.date), has_host.then_some(last_word));
                self.set_speaker(tag == b"kernel", after);
                self.strip_brackets();
            }
            return Some(());
        }
        None
    }

    /// `2026-03-03T10:10:10,123456+00:00 `, from `dmesg --time-format iso`.
    fn read_iso_date(&mut self) -> Option<()> {
        let (word, rest) = first_word(self.message);
        self.date = Some(Date::read(word).filter(|date| date.utc_offset.is_some())?);
        self.message = rest;
        Some(())
    }
}
