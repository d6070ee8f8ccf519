//! Fits a message to a format string of the driver or the runtime.
//!
//! `%d` and `%x` are numbers, `%s` is a word, `%t` is any short text, and `%n` is a task name.
//! A space stands for any run of white space, since pasting changes those.

use crate::event::text::Text;
use crate::event::units::Pid;

/// A line that a pager has cut still counts once this many fixed bytes have fitted. A task name
/// cannot hold that many after the driver's prefix.
const ENOUGH_OF_A_CUT_LINE: usize = 12;
const LONGEST_NAME: usize = 15;
const LONGEST_TEXT: usize = 200;

/// The parts of a message that vary. A cut line has only the first few.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Values<'a> {
    values: Vec<&'a [u8]>,
    pub(super) is_cut: bool,
}

impl<'a> Values<'a> {
    pub(super) fn bytes(&self, index: usize) -> Option<&'a [u8]> {
        self.values.get(index).copied()
    }

    pub(super) fn without_first(&self) -> Self {
        Self { values: self.values.iter().skip(1).copied().collect(), is_cut: self.is_cut }
    }

    pub(super) fn pid(&self, index: usize) -> Option<Pid> {
        Pid::new(self.number(index, 10)?.try_into().ok()?)
    }

    pub(super) fn text(&self, index: usize) -> Option<Text> {
        self.bytes(index).map(Text::new)
    }

    pub(super) fn number(&self, index: usize, radix: u32) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(self.bytes(index)?).ok()?, radix).ok()
    }
}

/// What follows the pattern's end is ignored, unless the pattern has a task name. A name can imitate
/// the words around it, so such a message has to fit whole and in only one way.
pub(super) fn fit<'a>(pattern: &str, message: &'a [u8]) -> Option<Values<'a>> {
    let start = pattern.as_bytes()[0];
    if start != b'%' && message.first() != Some(&start) {
        return None;
    }
    let has_name = pattern.contains("%n");
    let attempt = |is_greedy| {
        let mut fitting = Fitting { found: Values::default(), has_name, is_greedy };
        fitting.rest(pattern.as_bytes(), message, 0).then_some(fitting.found)
    };
    attempt(false).filter(|found| !has_name || attempt(true).as_ref() == Some(found))
}

struct Fitting<'a> {
    found: Values<'a>,
    has_name: bool,
    is_greedy: bool,
}

impl<'a> Fitting<'a> {
    /// `fixed` counts the pattern's own bytes that have fitted so far.
    fn rest(&mut self, mut pattern: &[u8], mut text: &'a [u8], mut fixed: usize) -> bool {
        loop {
            (pattern, text) = match (pattern, text) {
                ([], _) => return !self.has_name || text.is_empty(),
                (_, []) => {
                    self.found.is_cut = !self.has_name && fixed >= ENOUGH_OF_A_CUT_LINE;
                    return self.found.is_cut;
                }
                ([b'%', kind, after @ ..], _) => return self.value(*kind, after, text, fixed),
                ([b' ', after @ ..], _) => (after, text.trim_ascii_start()),
                ([expected, after @ ..], [found, rest @ ..]) if expected == found => (after, rest),
                _ => return false,
            };
            fixed += 1;
        }
    }

    fn value(&mut self, kind: u8, pattern: &[u8], text: &'a [u8], fixed: usize) -> bool {
        let run = |is_part: fn(&u8) -> bool| {
            text.iter().take(LONGEST_TEXT).take_while(|byte| is_part(byte)).count()
        };
        let longest = match kind {
            b'd' => run(u8::is_ascii_digit),
            b'x' => run(u8::is_ascii_hexdigit),
            b's' => run(|byte| !byte.is_ascii_whitespace()),
            b'n' => text.len().min(LONGEST_NAME),
            _ => text.len().min(LONGEST_TEXT),
        };
        let shortest = match kind {
            b'n' => 0,
            b's' | b't' if !pattern.is_empty() => 1,
            _ => longest.max(1),
        };
        let kept = self.found.values.len();
        (shortest..=longest).any(|step| {
            let len = if self.is_greedy { longest + shortest - step } else { step };
            let (value, rest) = text.split_at(len);
            self.found.values.truncate(kept);
            // A value that a cut line ends in may be only the start of one.
            if !rest.is_empty() || pattern.is_empty() {
                self.found.values.push(value.trim_ascii());
            }
            self.rest(pattern, rest, fixed)
        })
    }
}
