//! The page so far, and what all its sections need.

use std::fmt;

use super::frame::Html;
use crate::analysis::report::Report;
use crate::render::times::Times;

pub(super) struct Page<'a> {
    pub(super) html: Html,
    pub(super) report: &'a Report,
    pub(super) times: Times,
    /// For each input, the prefix that says that a text is about it.
    pub(super) tags: Vec<String>,
}

impl Page<'_> {
    pub(super) fn tagged(&self, source: usize, text: impl fmt::Display) -> String {
        format!("{}{text}", self.tags.get(source).map_or("", String::as_str))
    }
}
