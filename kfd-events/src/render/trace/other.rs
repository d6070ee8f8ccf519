//! Another program's trace, which our events are added to. Its own bytes are not changed.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::value::RawValue;

/// Why bytes cannot be used as an [`OtherTrace`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OtherTraceError {
    /// They are not JSON with a list of trace events.
    #[error("it is not a trace in Chrome's JSON format")]
    NotATrace,
}

/// A trace in Chrome's JSON format that another program wrote, such as PyTorch's profiler.
#[derive(Debug)]
pub struct OtherTrace {
    pub(super) bytes: Vec<u8>,
    /// Where our events go.
    pub(super) list_end: usize,
    pub(super) needs_comma: bool,
    /// The wall-clock time that its stamps count from.
    pub(super) base_ns: i64,
    pub(super) pids: HashSet<u64>,
    /// Its first and last stamp, in microseconds.
    pub(super) extent: Option<(f64, f64)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    #[serde(borrow)]
    trace_events: &'a RawValue,
    #[serde(default)]
    base_time_nanoseconds: i64,
}

/// Kineto writes pids as numbers and as strings.
#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    pid: Option<&'a RawValue>,
    #[serde(borrow)]
    ts: Option<&'a RawValue>,
    #[serde(borrow)]
    dur: Option<&'a RawValue>,
}

fn number<T: std::str::FromStr>(value: Option<&RawValue>) -> Option<T> {
    value?.get().trim_matches('"').parse().ok()
}

impl OtherTrace {
    /// Finds the trace's clock, its processes and the end of its list of events.
    pub fn new(bytes: Vec<u8>) -> Result<Self, OtherTraceError> {
        let text = String::from_utf8(bytes).map_err(|_| OtherTraceError::NotATrace)?;
        Self::parse(text).map_err(|_| OtherTraceError::NotATrace)
    }

    fn parse(mut text: String) -> serde_json::Result<Self> {
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        let Document { trace_events, base_time_nanoseconds } =
            match text.trim_start().starts_with('[') {
                true => Document {
                    trace_events: serde_json::from_str(&text)?,
                    base_time_nanoseconds: 0,
                },
                false => serde_json::from_str(&text)?,
            };
        let list = trace_events.get();
        let entries: Vec<Entry> = serde_json::from_str(list)?;
        let spans = entries.iter().filter_map(|entry| {
            let start: f64 = number(entry.ts)?;
            Some((start, start + number(entry.dur).unwrap_or(0.0)))
        });
        Ok(Self {
            list_end: list.as_ptr().addr() - text.as_ptr().addr() + list.len() - 1,
            needs_comma: !entries.is_empty(),
            base_ns: base_time_nanoseconds,
            pids: entries.iter().filter_map(|entry| number(entry.pid)).collect(),
            extent: spans.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))),
            bytes: text.into_bytes(),
        })
    }
}
