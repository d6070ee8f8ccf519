//! The text so far, and the ways to add to it that all sections share.

use std::collections::HashMap;
use std::fmt::{Display, Write};

use crate::analysis::report::Report;
use crate::analysis::report::figures::{Finding, Source};
use crate::analysis::report::step::{self, StepLine};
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
    pub(super) times: &'a Times,
    /// The findings that have been written, which nothing after them needs to repeat.
    pub(super) told: Vec<&'a Finding>,
    layout: Layout<'a>,
    /// One for each input.
    tags: Vec<String>,
}

impl<'a> Page<'a> {
    pub(super) fn new(report: &'a Report, times: &'a Times, layout: Layout<'a>) -> Self {
        Self {
            text: String::new(),
            report,
            times,
            told: Vec::new(),
            layout,
            tags: tags(&report.sources),
        }
    }

    pub(super) fn line(&mut self, line: impl Display) {
        let _ = writeln!(self.text, "{line}");
    }

    pub(super) fn blank_line(&mut self) {
        if !self.text.ends_with("\n\n") {
            self.line("");
        }
    }

    /// Writes a step of advice, with each command on a line of its own. `bullet` goes before each line of words.
    pub(super) fn step(&mut self, indent: &str, bullet: &str, step: &str) {
        for line in step::lines(step) {
            match line {
                StepLine::Words(words) => {
                    self.line(format_args!("{indent}{bullet}{}", Text::new(words)))
                }
                StepLine::Command(command) => self.line(format_args!(
                    "{indent}    {}",
                    self.paint(Tone::Info, Text::new(command))
                )),
                StepLine::Source(address) => self.line(format_args!(
                    "{indent}  {}",
                    self.paint(Tone::Faint, format!("source: {address}"))
                )),
            }
        }
    }

    /// Whether one sentence of a finding about this input has said all of these words. With every entry
    /// shown, each section is complete in itself.
    pub(super) fn has_told(&self, source: usize, words: &[&str]) -> bool {
        let findings = self.told.iter().filter(|finding| finding.source == source);
        let mut sentences = findings.flat_map(|it| it.evidence.iter().chain([&it.summary]));
        !self.shows_all() && sentences.any(|sentence| words.iter().all(|it| sentence.contains(it)))
    }

    pub(super) fn shows_all(&self) -> bool {
        self.layout.shows_all
    }

    /// What to add where something was left out.
    pub(super) fn hint(&self) -> String {
        self.layout.more_hint.map(|hint| format!("; {hint}")).unwrap_or_default()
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
            let noun = left.to_string().replacen(' ', " more ", 1);
            self.line(self.paint(Tone::Faint, format!("({noun}{})", self.hint())));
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
