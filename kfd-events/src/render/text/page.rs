//! The text so far, and the ways to add to it that all sections share.

use std::collections::HashMap;
use std::fmt::{Display, Write};

use jiff::tz::TimeZone;

use crate::analysis::report::Report;
use crate::analysis::report::figures::Source;
use crate::event::text::Text;
use crate::event::words::Count;
use crate::render::times::Times;
use crate::render::tone::Tone;

/// The caller's choices of how to show a report.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Layout<'a> {
    pub(super) has_colour: bool,
    pub(super) shows_all: bool,
    pub(super) more_hint: Option<&'a str>,
}

pub(super) struct Page<'a> {
    pub(super) text: String,
    pub(super) report: &'a Report,
    pub(super) times: Times,
    layout: Layout<'a>,
    /// One for each input.
    tags: Vec<String>,
}

impl<'a> Page<'a> {
    pub(super) fn new(report: &'a Report, zone: &TimeZone, layout: Layout<'a>) -> Self {
        let (times, tags) = (Times::new(report, zone), tags(&report.sources));
        Self { text: String::new(), report, times, layout, tags }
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
        if self.layout.shows_all { usize::MAX } else { usual }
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
            let hint = self.layout.more_hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            self.line(self.paint(Tone::Faint, format!("({left} more{hint})")));
        }
    }

    /// The prefix that says which input a line is about. It is empty if there is only one.
    pub(super) fn tag(&self, source: usize) -> String {
        self.tags.get(source).cloned().unwrap_or_default()
    }

    /// The prefix that says which host a line is about, if its input has several.
    pub(super) fn host_tag(&self, source: usize, host: Option<&str>) -> String {
        host_tag(&self.report.sources[source], host)
    }

    pub(super) fn paint<T: Display>(&self, tone: Tone, text: T) -> impl Display + use<T> {
        tone.paint(text, self.layout.has_colour)
    }
}

/// An input goes by its rank if no other has that rank, and otherwise by its file.
pub(crate) fn tags(sources: &[Source]) -> Vec<String> {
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

pub(crate) fn host_tag(source: &Source, host: Option<&str>) -> String {
    host.filter(|_| source.has_several_hosts)
        .map(|host| format!("{}  ", Text::new(host)))
        .unwrap_or_default()
}

/// `2 stalls`, or `None` if the count is zero or unknown.
pub(super) fn count_of(count: Option<u64>, noun: &str) -> Option<String> {
    count.filter(|&count| count > 0).map(|count| Count(count, noun).to_string())
}

/// `2 unpaired`, with the words unchanged, or `None` if the count is zero or unknown.
pub(super) fn count_then(count: Option<u64>, words: &str) -> Option<String> {
    count.filter(|&count| count > 0).map(|count| format!("{count} {words}"))
}

pub(crate) fn with_commas(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
