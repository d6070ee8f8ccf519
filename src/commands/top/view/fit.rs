//! Makes text fit a width or a number of lines.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

/// Breaks safe text into lines that fit. A line after the first is indented.
pub fn wrap(text: &str, width: usize, style: Style) -> Vec<Line<'static>> {
    let options = textwrap::Options::new(width.max(4))
        .subsequent_indent("  ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(text, options)
        .into_iter()
        .map(|line| Line::styled(line.into_owned(), style))
        .collect()
}

/// Safe text cut to a width, with a mark if some is missing.
pub fn cut(text: &str, width: usize) -> String {
    if Span::raw(text).width() <= width {
        return text.into();
    }
    let mut kept: String = text.chars().take(width).collect();
    while Span::raw(&kept).width() >= width && kept.pop().is_some() {}
    kept + "…"
}

/// Keeps the first lines, and says on the last of them that there are more.
pub fn shorten(mut lines: Vec<Line<'static>>, most: usize, width: usize) -> Vec<Line<'static>> {
    const MORE: &str = " (Enter shows all)";
    if lines.len() > most {
        lines.truncate(most);
        if let Some(last) = lines.last_mut() {
            let start = cut(&format!("{last}…"), width.saturating_sub(MORE.len()));
            last.spans = vec![start.into(), MORE.dim()];
        }
    }
    lines
}
