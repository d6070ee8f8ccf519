//! Messages on standard error. They never fail, and never carry a control character.

use std::fmt::Display;
use std::io::{self, Write};

use kfd_events::Text;
use parking_lot::Mutex;

/// Messages that wait to become one line.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn held<T>(action: impl FnOnce(&mut Option<Vec<String>>) -> T) -> T {
    action(&mut HELD.lock())
}

/// A line with no prefix.
pub fn plain(message: impl Display) {
    let line = format!("{}\n", Text::new(message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn note(message: impl Display) {
    let was_held = held(|held| held.as_mut().map(|held| held.push(message.to_string())));
    if was_held.is_none() {
        plain(format_args!("kfd-watch: {message}"));
    }
}

pub fn warning(message: impl Display) {
    note(format_args!("warning: {message}"));
}

pub fn error(message: impl Display) {
    note(format_args!("error: {message}"));
}

/// Keeps every message back until it is dropped, and then prints them as one line: a launcher mixes
/// the output of many ranks.
#[derive(Debug)]
pub struct OneLine(String);

impl OneLine {
    pub fn begin(speaker: String) -> Self {
        held(|held| *held = Some(Vec::new()));
        Self(speaker)
    }
}

impl Drop for OneLine {
    fn drop(&mut self) {
        if let Some(messages) = held(Option::take).filter(|messages| !messages.is_empty()) {
            note(format_args!("{}: {}", self.0, messages.join("; ")));
        }
    }
}
