//! A comparison as one page.

use std::fmt;

use super::{Table, tables, word};
use crate::analysis::report::compare::Comparison;
use crate::analysis::report::compare::chance::Effect;
use crate::render::html::frame::{Column, Html};

/// A [`Comparison`] as one HTML page that needs no network, which [`Display`](fmt::Display) writes.
#[derive(Debug, Clone, Copy)]
pub struct ComparisonPage<'a>(&'a Comparison);

impl<'a> ComparisonPage<'a> {
    /// The page of this comparison.
    pub fn new(comparison: &'a Comparison) -> Self {
        Self(comparison)
    }
}

impl fmt::Display for ComparisonPage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Comparison { verdict, reasons, inputs: [before, after], .. } = self.0;
        let (title, tone) = match verdict {
            Effect::Better => ("The second run was better", "good"),
            Effect::Worse => ("The second run was worse", "critical"),
            Effect::Same => ("The two runs were the same", "info"),
            Effect::Unproved => ("The two runs cannot tell", "warning"),
        };
        let mut html = Html::default();
        html.mark_simulated(self.0.is_simulated);
        html.markup(format_args!("<section class=\"verdict {tone}\">\n"));
        html.element("span class=\"badge\"", word(*verdict));
        html.element("h1", title);
        reasons.iter().for_each(|reason| html.element("p", reason));
        html.markup("</section>\n");
        html.element("p class=\"note\"", format_args!("Before: {before}"));
        html.element("p class=\"note\"", format_args!("After: {after}"));
        for Table { title, rows } in tables(self.0) {
            if rows.is_empty() {
                html.element("p class=\"note\"", &title);
            }
            html.table(
                &title,
                [
                    Column::Name("What"),
                    Column::Figure("Before"),
                    Column::Figure("After"),
                    Column::Figure("Change"),
                ],
                rows,
            );
        }
        html.write_document(f, title, None)
    }
}
