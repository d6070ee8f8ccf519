//! Joins the lines that a terminal, an editor or a mail program has wrapped.

use super::prefix::{Prefixed, without_quoting};
use crate::decode::MAX_LINE;
use crate::recording::foreign::kernel_messages::{DriverLine, ParsedLine};
use crate::recording::labels::first_word;

/// At these widths, one line that is exactly as long and has a sequel is enough to show a wrap.
const USUAL_WIDTHS: [usize; 5] = [72, 80, 100, 120, 132];
const WIDTHS: std::ops::RangeInclusive<usize> = 40..=300;
const TAB_STOP: usize = 8;
/// White space is dropped at a break, and the driver indents the fields of a fault by this much.
const LONGEST_SPACE: usize = 10;

fn columns(line: &[u8]) -> usize {
    line.iter().fold(0, |column, &byte| match byte {
        b'\t' => column + TAB_STOP - column % TAB_STOP,
        // The later bytes of a character take no room.
        0x80..0xc0 => column,
        _ => column + 1,
    })
}

/// In `/dev/kmsg`, these lines follow each of a device's messages.
fn is_kmsg_field(line: &[u8]) -> bool {
    [b"SUBSYSTEM=".as_slice(), b"DEVICE="]
        .iter()
        .any(|key| line.trim_ascii_start().starts_with(key))
}

/// How a text was wrapped.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wrapping {
    width: usize,
    /// Whether it was cut at that width, and not between words.
    is_hard: bool,
    /// Whether every message starts with a prefix. If not, it starts with the driver's name.
    has_prefixes: bool,
    /// Whether the width was counted in characters, with one for a tab.
    counts_characters: bool,
}

impl Wrapping {
    /// The wrapping that explains most of the lines that continue another, if there is one.
    pub(super) fn detect(sample: &[&[u8]]) -> Option<Self> {
        let count = |is_it: fn(&[u8]) -> bool| sample.iter().filter(|line| is_it(line)).count();
        let has_prefixes = count(|line| Prefixed::split(line).has_prefix()) * 2
            >= count(|line| DriverLine::split(without_quoting(line)).is_some());
        let mut attempts = Vec::new();
        for counts_characters in [true, false] {
            let any = Self { width: 0, is_hard: false, has_prefixes, counts_characters };
            let mut widths = Vec::from_iter(
                sample.iter().filter(|line| any.begins(line)).map(|line| any.measure(line)),
            );
            widths.sort_unstable();
            // A few lines can be wider than the rest, because a long word was not broken.
            let mut widest = widths.split_off(widths.len() * 9 / 10);
            widest.dedup();
            attempts.extend(
                widest.into_iter().filter_map(|width| Self { width, ..any }.try_on(sample)),
            );
        }
        attempts
            .into_iter()
            .max_by_key(|(explained, this)| (*explained, this.is_hard, this.width))
            .map(|(_, this)| {
                // Many lines can end at the width by chance, so what the joined lines say has the last word.
                let other = Self { is_hard: !this.is_hard, ..this };
                if other.count_messages(sample) > this.count_messages(sample) {
                    other
                } else {
                    this
                }
            })
    }

    fn count_messages(self, sample: &[&[u8]]) -> usize {
        let (mut wraps, mut count) = (Wraps::new(self), 0);
        let sink = &mut |line: &[u8]| {
            count += usize::from(
                ParsedLine::read(Prefixed::split(line).message)
                    .is_some_and(|parsed| parsed.is_known_message()),
            );
        };
        sample.iter().for_each(|line| wraps.push(line, sink));
        wraps.finish(sink);
        count
    }

    /// How many lines this width explains, if they are enough to show a wrap.
    fn try_on(self, sample: &[&[u8]]) -> Option<(usize, Self)> {
        let pairs = sample
            .windows(2)
            .filter(|pair| self.continues(self.measure(pair[0]), pair[1]) && self.begins(pair[0]));
        let widths = Vec::from_iter(pairs.map(|pair| self.measure(pair[0])));
        let full = widths.iter().filter(|&&width| width == self.width).count();
        // A cut can fall after a space, which is then often trimmed.
        let nearly_full = widths.iter().filter(|&&width| width + 1 >= self.width).count();
        let is_hard = nearly_full * 4 > widths.len() * 3 && full * 2 > widths.len();
        let is_wrapped = widths.len() > 1 || (full == 1 && USUAL_WIDTHS.contains(&self.width));
        (is_wrapped && WIDTHS.contains(&self.width))
            .then_some((widths.len(), Self { is_hard, ..self }))
    }

    fn measure(&self, line: &[u8]) -> usize {
        let tabs = line.split(|&byte| byte == b'\t');
        if self.counts_characters {
            tabs.map(|part| columns(part) + 1).sum::<usize>() - 1
        } else {
            columns(line)
        }
    }

    fn begins(&self, line: &[u8]) -> bool {
        let prefixed = Prefixed::split(line);
        prefixed.has_prefix()
            || (!self.has_prefixes && DriverLine::split(prefixed.message).is_some())
    }

    /// Whether `line` goes on from one that is `before` wide, because its first word did not fit there.
    fn continues(&self, before: usize, line: &[u8]) -> bool {
        let text = without_quoting(line);
        before + LONGEST_SPACE + first_word(text).0.len() > self.width
            && self.measure(line) <= self.width.max(first_word(text).0.len()) + TAB_STOP
            && !text.starts_with(b"-- ")
            && !line.starts_with(b"```")
            && !is_kmsg_field(text)
            && !self.begins(line)
    }
}

#[derive(Debug)]
pub(super) struct Wraps {
    wrapping: Wrapping,
    /// The line so far, and the width of its last piece.
    held: Option<(Vec<u8>, usize)>,
}

impl Wraps {
    pub(super) fn new(wrapping: Wrapping) -> Self {
        Self { wrapping, held: None }
    }

    pub(super) fn push(&mut self, line: &[u8], sink: &mut dyn FnMut(&[u8])) {
        let wrapping = &self.wrapping;
        if let Some((held, width)) = &mut self.held
            && held.len() < MAX_LINE
            && wrapping.continues(*width, line)
        {
            let is_cut = wrapping.is_hard && *width == wrapping.width;
            held.extend((!is_cut).then_some(b' '));
            held.extend(if held.starts_with(b">") { without_quoting(line) } else { line });
            return *width = wrapping.measure(line);
        }
        self.finish(sink);
        match self.wrapping.begins(line) {
            true => self.held = Some((line.to_vec(), self.wrapping.measure(line))),
            false => sink(line),
        }
    }

    pub(super) fn finish(&mut self, sink: &mut dyn FnMut(&[u8])) {
        self.held.take().into_iter().for_each(|(line, _)| sink(&line));
    }
}
