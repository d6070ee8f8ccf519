//! The text so far, and the ways to add to it that all sections share.

use std::collections::HashMap;
use std::fmt::{self, Display, Write};

use super::ReportText;
use crate::analysis::report::Report;
use crate::analysis::report::figures::Source;
use crate::event::text::Text;
use crate::event::words::Count;
use crate::render::times::Times;

/// Each value is a terminal's code for a weight or a colour.
#[derive(Debug, Clone, Copy)]
pub(super) enum Tone {
    Strong = 1,
    Faint = 2,
    Critical = 31,
    Remedy = 32,
    Warning = 33,
    Info = 36,
}

pub(super) struct Page<'a> {
    pub(super) text: String,
    pub(super) report: &'a Report,
    pub(super) times: Times,
    options: &'a ReportText<'a>,
    /// One for each input.
    tags: Vec<String>,
}

impl<'a> Page<'a> {
    pub(super) fn new(options: &'a ReportText<'a>) -> Self {
        let ReportText { report, zone, .. } = options;
        let (times, tags) = (Times::new(report, zone), tags(&report.sources));
        Self { text: String::new(), report, times, options, tags }
    }

    pub(super) fn line(&mut self, line: impl Display) {
        let _ = writeln!(self.text, "{line}");
    }

    pub(super) fn blank_line(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.line("");
        }
    }

    /// Writes nothing if the value is empty.
    pub(super) fn row(&mut self, label: &str, value: &str) {
        if !value.is_empty() {
            self.line(format_args!("  {label:<12} {value}"));
        }
    }

    /// How many entries to show of a section that usually gets `usual`.
    pub(super) fn room_for(&self, usual: usize) -> usize {
        if self.options.shows_all { usize::MAX } else { usual }
    }

    /// Shows the entries that there is room for, and says how many are left.
    pub(super) fn list<T>(
        &mut self,
        entries: &[T],
        usual: usize,
        noun: &str,
        show: impl Fn(&mut Self, &T),
    ) {
        let (shown, left) = entries.split_at(entries.len().min(self.room_for(usual)));
        shown.iter().for_each(|entry| show(self, entry));
        self.more(Count(left.len() as u64, noun));
    }

    /// Says how many entries were left out, if any were.
    pub(super) fn more(&mut self, left: Count) {
        if left.0 > 0 {
            let hint = self.options.more_hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            self.line(self.paint(Tone::Faint, format!("({left} more{hint})")));
        }
    }

    /// The prefix that says which input a line is about. It is empty if there is only one.
    pub(super) fn tag(&self, source: usize) -> String {
        self.tags.get(source).cloned().unwrap_or_default()
    }

    /// Width and alignment apply to the text, not to the escape codes.
    pub(super) fn paint<T: Display>(&self, tone: Tone, text: T) -> impl Display + use<T> {
        let has_colour = self.options.has_colour;
        fmt::from_fn(move |f| {
            if !has_colour {
                return text.fmt(f);
            }
            write!(f, "\x1b[{}m", tone as u8)?;
            text.fmt(f)?;
            f.write_str("\x1b[0m")
        })
    }
}

/// An input goes by its rank if no other has that rank, and otherwise by its file.
pub(in crate::render) fn tags(sources: &[Source]) -> Vec<String> {
    let mut inputs_by_rank = HashMap::new();
    for source in sources {
        *inputs_by_rank.entry(source.rank).or_insert(0) += 1;
    }
    let tag = |source: &Source| match source.rank {
        _ if sources.len() == 1 => String::new(),
        Some(rank) if inputs_by_rank[&source.rank] == 1 => format!("[rank {rank}] "),
        _ => format!("[{}] ", Text::new(source.file.as_deref().unwrap_or("live"))),
    };
    sources.iter().map(tag).collect()
}

/// `2 stalls`, or `None` if the count is zero or unknown.
pub(super) fn count_of(count: Option<u64>, noun: &str) -> Option<String> {
    count.filter(|&count| count > 0).map(|count| Count(count, noun).to_string())
}

/// `2 unpaired`, with the words unchanged, or `None` if the count is zero or unknown.
pub(super) fn count_then(count: Option<u64>, words: &str) -> Option<String> {
    count.filter(|&count| count > 0).map(|count| format!("{count} {words}"))
}

pub(in crate::render) fn with_commas(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
