//! One step of advice, as a text of several lines.
//!
//! A line that starts with `$ ` is a command, and one that starts with `https://` is a source. Users' text has
//! its line ends escaped and never starts a line, so it cannot pass for either.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepLine<'a> {
    Words(&'a str),
    Command(&'a str),
    Source(&'a str),
}

pub(crate) fn lines(step: &str) -> impl Iterator<Item = StepLine<'_>> {
    step.lines().map(|line| match line.strip_prefix("$ ") {
        Some(command) => StepLine::Command(command),
        None if line.starts_with("https://") => StepLine::Source(line),
        None => StepLine::Words(line),
    })
}

/// The step for a place that has room for one line only, such as a JSON string.
pub(crate) fn on_one_line(step: &str) -> String {
    let mut text = String::new();
    for line in lines(step) {
        let joint = match text.chars().last() {
            None => "",
            Some(':') => " ",
            Some(_) => "; ",
        };
        text += &match line {
            StepLine::Words(words) => format!("{joint}{words}"),
            StepLine::Command(command) => format!("{joint}`{command}`"),
            StepLine::Source(address) => format!(" ({address})"),
        };
    }
    text
}
