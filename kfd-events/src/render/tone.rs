//! The weights and colours of text on a terminal.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};

/// How a piece of text stands out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    /// Not at all.
    Plain,
    /// Bold.
    Strong,
    /// Dim.
    Faint,
    /// Red.
    Critical,
    /// Green.
    Good,
    /// Yellow.
    Warning,
    /// Cyan.
    Info,
}

impl Tone {
    /// Width and alignment apply to the text, not to the escape codes.
    pub fn paint<T: Display>(self, text: T, has_colour: bool) -> impl Display + use<T> {
        let style = if has_colour { self.style() } else { Style::new() };
        fmt::from_fn(move |f| {
            write!(f, "{style}")?;
            text.fmt(f)?;
            write!(f, "{style:#}")
        })
    }

    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Critical => AnsiColor::Red.on_default(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Info => AnsiColor::Cyan.on_default(),
        }
    }
}
