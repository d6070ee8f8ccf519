//! What the programs that collect or show text put in front of every line, whatever its format.

/// A line has no more labels than this.
pub(super) const MOST_LABELS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Label<'a> {
    /// A line's number or a rank, or a container's stream.
    Plain,
    /// A pod or a container.
    Source(&'a [u8]),
    /// A date and time in the form of RFC 3339.
    Date(&'a [u8]),
}

/// The first label and what follows it.
pub(super) fn split_label(line: &[u8]) -> Option<(Label<'_>, &[u8])> {
    let line = line.trim_ascii_start();
    let (word, rest) = first_word(line);
    let digits = line.iter().take_while(|byte| byte.is_ascii_digit()).count();
    Some(match (word, &line[digits..]) {
        // From `cat -n`, `grep -n` and `srun -l`. A time of day also starts with digits and a colon.
        (_, [b':', b'0'..=b'9', _, b':', ..]) => return None,
        (_, [b'\t' | b':', after @ ..]) if digits > 0 => (Label::Plain, after),
        ([_, _, _, _, b'-', _, _, b'-', _, _, b'T', ..], _) if digits == 4 => {
            (Label::Date(word), rest)
        }
        // From a container runtime's log file.
        (b"stdout" | b"stderr", _) => (Label::Plain, rest.strip_prefix(b"F ")?),
        // From `docker compose logs`, or a viewer that numbers lines.
        ([_, ..], _) if let Some(after) = rest.strip_prefix(b"|") => {
            (if digits == word.len() { Label::Plain } else { Label::Source(word) }, after)
        }
        // From `kubectl logs --prefix`.
        ([b'[', source @ .., b']'], _) if source.contains(&b'/') => (Label::Source(source), rest),
        _ => return None,
    })
}

pub(super) fn without_labels(line: &[u8]) -> &[u8] {
    (0..MOST_LABELS)
        .fold(line, |line, _| split_label(line).map_or(line, |(_, rest)| rest))
        .trim_ascii_start()
}

/// The first word, and the rest without the space before it.
pub(super) fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let end = text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len());
    (&text[..end], text[end..].trim_ascii_start())
}
