//! What every page shares: its head, its style, its tables and the escaping of its text.

use std::fmt::{self, Display, Write};

use crate::analysis::report::step::{self, StepLine};
use crate::event::text::Printable;
use crate::event::words::Count;

const STYLE: &str = include_str!("frame.css");
/// A recording can hold a name of 128 KiB, so texts are cut to keep the page small.
const MAX_NAME_BYTES: usize = 160;
const MAX_PROSE_BYTES: usize = 1500;
const MAX_TABLE_ROWS: usize = 100;

/// Text that stays text inside an element or a quoted attribute. A long one ends in an ellipsis.
pub(crate) fn escaped(text: impl Display) -> String {
    escaped_up_to(text, MAX_PROSE_BYTES)
}

/// Like [`escaped`], for the little room that a label or a table's cell has.
pub(crate) fn escaped_name(text: impl Display) -> String {
    escaped_up_to(text, MAX_NAME_BYTES)
}

/// Like [`escaped`], for our own words. What stands between two backticks becomes code.
pub(crate) fn with_code(text: &str) -> String {
    let (mut markup, safe) = (String::new(), escaped(text));
    let mut rest = safe.as_str();
    while let [before, code, after] = Vec::from_iter(rest.splitn(3, '`'))[..] {
        markup += &format!("{before}<code>{code}</code>");
        rest = after;
    }
    markup + rest
}

fn escaped_up_to(text: impl Display, max_bytes: usize) -> String {
    let mut safe = String::new();
    for character in Printable(text.to_string().as_bytes()).to_string().chars() {
        match character {
            _ if safe.len() >= max_bytes => return safe + "…",
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '"' => safe.push_str("&quot;"),
            '\'' => safe.push_str("&#39;"),
            _ => safe.push(character),
        }
    }
    safe
}

/// What a page adds to the frame. The browser runs no script but the one with this hash.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Assets {
    pub(crate) style: &'static str,
    /// Modules that become one, each after those that it imports.
    pub(crate) modules: &'static [&'static str],
    /// In base 64.
    pub(crate) script_sha256: &'static str,
}

/// A table's column. Only one of prose has room for whole sentences.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Column {
    Name(&'static str),
    Prose(&'static str),
    Figure(&'static str),
}

impl Column {
    fn heading(self) -> &'static str {
        let (Self::Name(heading) | Self::Prose(heading) | Self::Figure(heading)) = self;
        heading
    }

    fn class(self) -> &'static str {
        if matches!(self, Self::Figure(_)) { " class=\"figure\"" } else { "" }
    }
}

/// The body of a page so far. Every method but [`markup`](Self::markup) escapes its text.
#[derive(Debug, Default)]
pub(crate) struct Html(String);

impl Html {
    /// Adds tags as they are. Any text in them must have been [`escaped`].
    pub(crate) fn markup(&mut self, markup: impl Display) {
        let _ = write!(self.0, "{markup}");
    }

    /// `tag` may go on with attributes, as `p class="note"` does.
    pub(crate) fn element(&mut self, tag: &'static str, text: impl Display) {
        let name = tag.split(' ').next().unwrap_or(tag);
        self.markup(format_args!("<{tag}>{}</{name}>\n", escaped(text)));
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// A step of advice, with its commands as code and its sources as links. `lead` goes before its first words.
    pub(crate) fn step(&mut self, mut lead: &str, step: &str) {
        for line in step::lines(step) {
            match line {
                StepLine::Words(words) => match std::mem::take(&mut lead) {
                    "" => self.element("p", words),
                    lead => self.markup(format_args!(
                        "<p class=\"remedy\"><b>{}</b> {}</p>\n",
                        escaped(lead),
                        escaped(words)
                    )),
                },
                StepLine::Command(command) => self.markup(format_args!(
                    "<pre class=\"command\"><code>{}</code></pre>\n",
                    escaped(command)
                )),
                StepLine::Source(address) => self.markup(format_args!(
                    "<p class=\"note\">Source: <a href=\"{0}\" rel=\"noreferrer\">{0}</a></p>\n",
                    escaped(address)
                )),
            }
        }
    }

    /// Says so, if any of the events come from the simulator.
    pub(crate) fn mark_simulated(&mut self, is_simulated: bool) {
        if is_simulated {
            self.markup("<p><span class=\"badge info\">Simulated</span> These events come from the simulator, not from a GPU.</p>\n");
        }
    }

    /// Lines as a terminal would show them. It adds nothing if there are none.
    pub(crate) fn preformatted(&mut self, lines: impl Iterator<Item = impl Display>) {
        let lines: Vec<String> = lines.map(escaped).collect();
        if !lines.is_empty() {
            self.markup(format_args!("<pre>{}</pre>\n", lines.join("\n")));
        }
    }

    /// Says how many entries were left out, if any were.
    pub(crate) fn more(&mut self, left: usize, noun: &str) {
        if left > 0 {
            let left = Count(left as u64, noun);
            self.element("p class=\"note\"", format_args!("Not shown: {left}."));
        }
    }

    /// A heading and the first rows, or nothing if there are none. Empty columns are left out.
    pub(crate) fn table<const N: usize>(
        &mut self,
        heading: &str,
        columns: [Column; N],
        rows: Vec<[String; N]>,
    ) {
        let (shown, left) = rows.split_at(rows.len().min(MAX_TABLE_ROWS));
        if shown.is_empty() {
            return;
        }
        let is_used = |(place, _): &(usize, _)| shown.iter().any(|row| !row[*place].is_empty());
        let columns: Vec<(usize, Column)> =
            columns.into_iter().enumerate().filter(is_used).collect();
        self.element("h2", heading);
        self.markup("<table><thead><tr>");
        for (_, column) in &columns {
            self.markup(format_args!("<th{}>{}</th>", column.class(), escaped(column.heading())));
        }
        self.markup("</tr></thead><tbody>\n");
        for row in shown {
            self.markup("<tr>");
            columns.iter().for_each(|&(place, column)| self.cell(column, &row[place]));
            self.markup("</tr>\n");
        }
        self.markup("</tbody></table>\n");
        self.more(left.len(), "row");
    }

    /// A phone stacks the cells of a row, so each carries its heading.
    fn cell(&mut self, column: Column, text: &str) {
        let text = match column {
            Column::Prose(_) => escaped(text),
            _ => escaped_name(text),
        };
        let (class, heading) = (column.class(), escaped(column.heading()));
        self.markup(format_args!("<td{class} data-heading=\"{heading}\">{text}</td>"));
    }

    /// Writes the whole document. Its policy forbids the browser to load anything.
    pub(crate) fn write_document(
        &self,
        f: &mut fmt::Formatter<'_>,
        title: &str,
        assets: Option<Assets>,
    ) -> fmt::Result {
        let (style, policy, script) = assets.map_or_else(Default::default, |assets| {
            let policy = format!("; script-src 'sha256-{}'", assets.script_sha256.trim());
            let lines = assets.modules.iter().flat_map(|module| module.split_inclusive('\n'));
            let script = String::from_iter(lines.filter(|line| !line.starts_with("import ")));
            (assets.style, policy, format!("<script type=\"module\">{script}</script>\n"))
        });
        write!(
            f,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; \
             base-uri 'none'; form-action 'none'; img-src data:; style-src 'unsafe-inline'{policy}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{}</title>\n<style>\n{STYLE}{style}</style>\n\
             </head>\n<body>\n<main>\n{}</main>\n{script}</body>\n</html>\n",
            escaped_name(title),
            self.0
        )
    }
}
