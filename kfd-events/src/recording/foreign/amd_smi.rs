//! What `amd-smi event` prints, as text or as JSON. Each record is turned back into the driver's line.

use std::collections::HashMap;

use crate::decode::{MAX_LINE, kernel_line};
use crate::event::item::Item;
use crate::event::line::Origin;
use crate::event::units::{BootTime, DEFAULT_PAGE_SIZE, SECOND_NS};
use crate::recording::header::{Format, Header};

const MAX_FIELDS: usize = 32;
/// How many records may wait for the first one that ties the wall clock to the driver's.
const MOST_HELD: usize = 1000;

/// Each name, with the driver's line for it. `{key}` is a field, and `{key:x}` one that was
/// printed in decimal and is hexadecimal in the line. A field that is missing is left out.
const LINES: &[(&str, &str)] = &[
    ("VMFAULT", "1 {pid:x}:{task name}"),
    ("THERMAL_THROTTLE", "2 {bitmask}:{counter}"),
    ("GPU_PRE_RESET", "3 {reset sequence number:x} {reset cause}"),
    ("GPU_POST_RESET", "4 {reset sequence number:x} "),
    (
        "MIGRATE_START",
        "5 {ns} -{pid} @{start}({size}) {from}->{to} {prefetch_loc}:{preferred_loc} {migrate_trigger}",
    ),
    ("MIGRATE_END", "6 {ns} -{pid} @{start}({size}) {from}->{to} {migrate_trigger} {error_code}"),
    ("PAGE_FAULT_START", "7 {ns} -{pid} @{addr}({node}) {rw}"),
    ("PAGE_FAULT_END", "8 {ns} -{pid} @{addr}({node}) {migrate_update}"),
    ("QUEUE_EVICTION", "9 {ns} -{pid} {node} {evict_trigger}"),
    ("QUEUE_RESTORE", "a {ns} -{pid} {node} {rescheduled}"),
    ("UNMAP_FROM_GPU", "b {ns} -{pid} @{addr}({size}) {node} {unmap_trigger}"),
    ("PROCESS_START", "c {pid:x} {task}"),
    ("PROCESS_END", "d {pid:x} {task}"),
];

/// A JSON string that `text` is inside of, and what follows it.
fn json_string(text: &str) -> (String, &str) {
    let (mut string, mut chars) = (String::new(), text.chars());
    while let Some(next) = chars.next().filter(|&next| next != '"') {
        string.push(match (next, next == '\\') {
            (_, true) => match chars.next() {
                Some('u') => {
                    let digits: String = chars.by_ref().take(4).collect();
                    let code = u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32);
                    code.unwrap_or(char::REPLACEMENT_CHARACTER)
                }
                Some('n' | 'r' | 't' | 'b' | 'f') | None => ' ',
                Some(other) => other,
            },
            _ => next,
        });
    }
    (string, chars.as_str())
}

/// The keys, in lower case, and the values of one line: `KEY: value`, or any number of JSON members.
fn fields(line: &[u8]) -> Vec<(String, String)> {
    let line = String::from_utf8_lossy(line);
    let mut rest = line.trim_start_matches(['>', ' ', '\t']);
    if !rest.starts_with(['"', '[', '{']) {
        let field =
            rest.split_once(':').map(|(key, value)| (key.to_lowercase(), value.trim().into()));
        return field.into_iter().collect();
    }
    let mut fields = Vec::new();
    while let Some((_, inside)) = rest.split_once('"') {
        let (key, after) = json_string(inside);
        let after = after.trim_start_matches([':', ' ']);
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(inside) => json_string(inside),
            None => (after.chars().take_while(char::is_ascii_digit).collect(), after),
        };
        fields.push((key.to_lowercase(), value));
    }
    fields
}

/// Whether a line shows that the text is amd-smi's.
pub(crate) fn is_its_line(line: &[u8]) -> bool {
    let names_event = |(key, value): &(String, String)| {
        key == "event" && LINES.iter().any(|(name, _)| name == value)
    };
    line.trim_ascii() == b"EVENT LISTENING:" || fields(line).iter().any(names_event)
}

fn decode(line: &str, read_at: Option<BootTime>) -> Item {
    let line = &line.as_bytes()[..line.len().min(MAX_LINE)];
    kernel_line::decode(line, &Origin { read_at, ..Origin::default() }, DEFAULT_PAGE_SIZE)
}

#[derive(Debug, Default)]
pub(crate) struct AmdSmi {
    record: HashMap<String, String>,
    /// Each line, with the wall-clock time at which amd-smi read it.
    held: Vec<(String, Option<i64>)>,
    pub(crate) is_ready: bool,
    /// The wall clock minus the driver's, which is known only to within a second or two.
    offset: Option<i64>,
    last_time: Option<BootTime>,
}

impl AmdSmi {
    pub(crate) fn line(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        for (key, value) in fields(line) {
            if key == "gpu" || (key == "event" && self.record.contains_key(&key)) {
                self.end_record(sink);
            }
            if self.record.len() < MAX_FIELDS {
                self.record.entry(key).or_insert(value);
            }
        }
    }

    fn driver_line(record: &HashMap<String, String>, template: &str) -> Option<String> {
        let mut pieces = template.split(['{', '}']);
        let mut line = pieces.next()?.to_owned();
        while let (Some(field), Some(after)) = (pieces.next(), pieces.next()) {
            let (key, is_decimal) =
                field.strip_suffix(":x").map_or((field, false), |key| (key, true));
            let is_words = matches!(key, "task" | "task name" | "reset cause");
            let value = record.get(key).filter(|value| is_words || *value != "N/A");
            match value.map_or("", String::as_str) {
                value if is_decimal => line += &format!("{:x}", value.parse::<u64>().ok()?),
                value if is_words => line += value,
                value => line += value.trim_start_matches("0x").trim_matches('\0'),
            }
            line += after;
        }
        Some(if template.contains("{ns}") { line.trim_end().into() } else { line })
    }

    fn end_record(&mut self, sink: &mut dyn FnMut(Item)) {
        let record = std::mem::take(&mut self.record);
        let Some(name) = record.get("event") else { return };
        let template = LINES.iter().find(|(known, _)| known == name);
        let line = template.and_then(|(_, template)| Self::driver_line(&record, template));
        // A name that is not known becomes a malformed line.
        let line = line.unwrap_or_else(|| format!("event {name}"));
        let seconds = record.get("timestamp").and_then(|seconds| seconds.parse::<i64>().ok());
        let read_at = seconds.and_then(|seconds| seconds.checked_mul(SECOND_NS as i64));
        if !self.is_ready
            && let Some(time) = decode(&line, None).time()
        {
            self.offset = read_at.and_then(|unix_ns| unix_ns.checked_sub_unsigned(time.as_nanos()));
            self.is_ready = true;
        }
        self.held.push((line, read_at));
        if self.is_ready || self.held.len() >= MOST_HELD {
            self.emit(sink);
        }
    }

    fn emit(&mut self, sink: &mut dyn FnMut(Item)) {
        if !std::mem::replace(&mut self.is_ready, true) {
            // No event has a stamp of the driver's, so the wall clock is the only one.
            self.offset = self.held.iter().find_map(|(_, read_at)| read_at.map(|_| 0));
        }
        for (line, read_at) in self.held.drain(..) {
            let on_clock =
                |(unix_ns, offset): (i64, i64)| unix_ns.checked_sub(offset)?.try_into().ok();
            let read_at = read_at.zip(self.offset).and_then(on_clock).map(BootTime::from_nanos);
            let item = decode(&line, read_at.map(|time| self.last_time.unwrap_or(time).max(time)));
            self.last_time = self.last_time.max(item.time());
            sink(item);
        }
    }

    pub(crate) fn finish(&mut self, sink: &mut dyn FnMut(Item)) {
        self.end_record(sink);
        self.emit(sink);
    }

    pub(crate) fn header(&self) -> Header {
        Header { format: Format::AmdSmi, wall_clock_offset: self.offset, ..Header::default() }
    }
}
