//! Whether to use colour.

use std::fmt::Display;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use kfd_events::internal::Tone;

#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub has_colour: bool,
}

impl Style {
    pub fn for_stream(stream: &impl RawStream) -> Self {
        Self { has_colour: AutoStream::choice(stream) != ColorChoice::Never }
    }

    pub fn paint(self, tone: Tone, text: impl Display) -> impl Display {
        tone.paint(text, self.has_colour)
    }
}
