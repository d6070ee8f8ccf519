//! Somebody else's trace, which ours is spliced into. Its own text is kept byte for byte.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::options::input;

#[derive(Debug)]
pub struct HostTrace {
    text: String,
    /// Where the bracket that closes its list of events is.
    list_end: usize,
    pub has_events: bool,
    /// The wall-clock time that its stamps count from.
    pub base_ns: i64,
    /// The processes that it already names.
    pub pids: HashSet<u64>,
    /// Its first and last stamp, in microseconds.
    extent: Option<(f64, f64)>,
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

impl HostTrace {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        input::open_bytes(path)?
            .0
            .read_to_string(&mut text)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(text).with_context(|| {
            format!(
                "{} is no Chrome JSON trace; make one with PyTorch's export_chrome_trace",
                path.display()
            )
        })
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
            has_events: !entries.is_empty(),
            base_ns: base_time_nanoseconds,
            pids: entries.iter().filter_map(|entry| number(entry.pid)).collect(),
            extent: spans.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1))),
            text,
        })
    }

    /// The text before and after the place for our events.
    pub fn halves(&self) -> (&str, &str) {
        self.text.split_at(self.list_end)
    }

    pub fn overlaps(&self, (first_ns, last_ns): (u64, u64)) -> bool {
        self.extent.is_none_or(|(first, last)| {
            first_ns as f64 / 1e3 <= last && first <= last_ns as f64 / 1e3
        })
    }
}
