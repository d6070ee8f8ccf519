//! Colour, on a terminal only.

use std::env;
use std::fmt::{self, Display};
use std::io::IsTerminal;

/// Each value is a terminal's code for a weight or a colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Wary = 33,
    Cool = 36,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub has_colour: bool,
}

impl Style {
    pub fn for_stream(stream: &impl IsTerminal) -> Self {
        let is_turned_off = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { has_colour: stream.is_terminal() && !is_turned_off }
    }

    /// Width and alignment apply to the text, not to the escape codes.
    pub fn paint(self, tone: Tone, text: impl Display) -> impl Display {
        fmt::from_fn(move |f| {
            if !self.has_colour || tone == Tone::Plain {
                return text.fmt(f);
            }
            write!(f, "\x1b[{}m", tone as u8)?;
            text.fmt(f)?;
            f.write_str("\x1b[0m")
        })
    }
}
