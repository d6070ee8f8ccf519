//! Turns the records of the journal's JSON, export and verbose forms, and of `dmesg --json` and
//! Docker's log files, into lines of text.

use std::collections::BTreeMap;
use std::io::Write;

use memchr::memmem;
use serde_json::Value;

use super::date::Date;
use super::prefix::FIRST_USER_PRIORITY;
use crate::recording::escapes::escape;
use crate::recording::labels::without_labels;

const LONGEST_RECORD: usize = 1 << 20;
/// The journal's fields that are of use.
const KEYS: [&str; 9] = [
    "MESSAGE",
    "_TRANSPORT",
    "SYSLOG_IDENTIFIER",
    "_PID",
    "_HOSTNAME",
    "_BOOT_ID",
    "__REALTIME_TIMESTAMP",
    "_SOURCE_MONOTONIC_TIMESTAMP",
    "_COMM",
];

type Fields = BTreeMap<&'static str, Vec<u8>>;

/// Whether a line shows that the text is in one of these forms.
pub(super) fn is_its_line(line: &[u8]) -> bool {
    let line = without_labels(line);
    let has = |text: &str| memmem::find(line, text.as_bytes()).is_some();
    line.starts_with(b"MESSAGE=")
        || has("\"MESSAGE\"")
        || has("\"dmesg\":")
        || line.starts_with(b"\"pri\":")
        || line.starts_with(b"{\"log\":")
}

#[derive(Debug, Default)]
pub(super) struct Structured {
    /// The JSON record so far, if it takes several lines.
    json: Vec<u8>,
    fields: Fields,
    /// The words before a verbose record, which are its date.
    date: Vec<u8>,
    boot_id: Option<Vec<u8>>,
    /// Whether any record has taken several lines.
    pub(super) spans_lines: bool,
}

impl Structured {
    /// A line that is no part of a record is passed on as it is.
    pub(super) fn push(&mut self, line: &[u8], sink: &mut dyn FnMut(&[u8])) {
        let text = without_labels(line).trim_ascii_end();
        // These come before each record of the journal's `json-sse` and `json-seq`.
        let text = ["data: ", "\x1e"]
            .iter()
            .find_map(|mark| text.strip_prefix(mark.as_bytes()))
            .unwrap_or(text);
        match text {
            [b'{'] | [b'}', ..] => {
                self.end_json(sink);
                self.json.extend(text.last().filter(|&&last| last == b'{'));
            }
            [b'"' | b'0'..=b'9' | b']', ..] if (1..LONGEST_RECORD).contains(&self.json.len()) => {
                self.json.extend(text);
                self.spans_lines = true;
            }
            [b'{' | b'[', ..]
                if let Ok(record) =
                    serde_json::from_slice(text.strip_suffix(b",").unwrap_or(text)) =>
            {
                self.on_json(&record, text, sink);
            }
            _ if let Some(at) = memmem::find(text, b" [s=") => {
                self.end_fields(sink);
                self.date = text[..at].to_vec();
            }
            _ if let Some((key, value)) = field(text) => {
                self.spans_lines = true;
                let known = KEYS.iter().find(|known| known.as_bytes() == key);
                if key == b"__CURSOR" || known.is_some_and(|key| self.fields.contains_key(key)) {
                    self.end_fields(sink);
                }
                self.fields.extend(known.map(|&key| (key, value.to_vec())));
            }
            _ => sink(line),
        }
    }

    pub(super) fn finish(&mut self, sink: &mut dyn FnMut(&[u8])) {
        self.end_json(sink);
        self.end_fields(sink);
    }

    fn end_json(&mut self, sink: &mut dyn FnMut(&[u8])) {
        let json = std::mem::take(&mut self.json);
        let text = [json.strip_suffix(b",").unwrap_or(&json), b"}"].concat();
        match serde_json::from_slice(&text) {
            Ok(record) => self.on_json(&record, &text, sink),
            Err(_) => sink(&json),
        }
    }

    fn on_json(&mut self, record: &Value, text: &[u8], sink: &mut dyn FnMut(&[u8])) {
        if let Some(records) = record.as_array().or_else(|| record["dmesg"].as_array()) {
            records.iter().for_each(|record| self.on_json(record, &[], sink));
        } else if let Some(line) = record["log"].as_str() {
            sink(line.trim_end().as_bytes());
        } else if let Some(line) = dmesg_line(record) {
            sink(&line);
        } else if record.get("MESSAGE").is_some() {
            self.fields =
                KEYS.iter().filter_map(|&key| Some((key, bytes(&record[key])?))).collect();
            self.end_fields(sink);
        } else {
            sink(text);
        }
    }

    /// Writes the record as `journalctl -o short-unix` would.
    fn end_fields(&mut self, sink: &mut dyn FnMut(&[u8])) {
        let (fields, mut line) = (std::mem::take(&mut self.fields), std::mem::take(&mut self.date));
        let Some(message) = fields.get("MESSAGE") else { return };
        let get = |key: &str| fields.get(key).map(Vec::as_slice);
        let micros = |key: &str| str::from_utf8(get(key)?).ok()?.parse::<u64>().ok();
        if let Some(id) = get("_BOOT_ID")
            && self.boot_id.replace(id.to_vec()).is_some_and(|last| last != id)
        {
            sink(b"-- Boot --");
        }

        if let Some(micros) = micros("__REALTIME_TIMESTAMP") {
            line = format!("{:010}.{:06}", micros / 1_000_000, micros % 1_000_000).into_bytes();
        } else if Date::read(&line).is_none() {
            line.clear();
        }
        let name = get("SYSLOG_IDENTIFIER").or(get("_COMM"));
        let is_kernels = get("_TRANSPORT")
            .map_or(name.is_none_or(|name| name == b"kernel"), |transport| transport == b"kernel");
        for word in
            [get("_HOSTNAME"), if is_kernels { Some(b"kernel") } else { name.or(Some(b"unknown")) }]
                .into_iter()
                .flatten()
        {
            line.push(b' ');
            escape(&mut line, word, false);
        }
        let pid = micros("_PID").unwrap_or(0);
        let _ = match micros("_SOURCE_MONOTONIC_TIMESTAMP") {
            _ if !is_kernels => write!(line, "[{pid}]: "),
            Some(micros) => write!(line, ": [{}.{:06}] ", micros / 1_000_000, micros % 1_000_000),
            None => write!(line, ": "),
        };
        sink(&with_message(line, message));
    }
}

/// `_PID=1`.
fn field(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let len =
        text.iter().take_while(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_')).count();
    Some((&text[..len], text[len..].strip_prefix(b"=").filter(|_| len > 0)?))
}

/// The journal writes a text that has control characters as a list of bytes.
fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => Some(text.clone().into_bytes()),
        Value::Array(list) => list.iter().map(|byte| byte.as_u64()?.try_into().ok()).collect(),
        _ => None,
    }
}

fn dmesg_line(record: &Value) -> Option<Vec<u8>> {
    let message = record["msg"].as_str()?;
    // With `--decode` there is a facility's name, and the priority is a name too.
    let is_kernels = match (record["pri"].as_u64(), record["fac"].as_str()) {
        (Some(priority), _) => priority < FIRST_USER_PRIORITY,
        (None, facility) => facility? == "kern",
    };
    let stamp =
        record["time"].as_f64().map(|seconds| format!("[{seconds:.6}] ")).unwrap_or_default();
    let priority = if is_kernels { 0 } else { FIRST_USER_PRIORITY };
    Some(with_message(format!("<{priority}>{stamp}").into_bytes(), message.as_bytes()))
}

/// A newline in a message must not begin another line.
fn with_message(mut line: Vec<u8>, message: &[u8]) -> Vec<u8> {
    line.extend(
        message.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }),
    );
    line
}
