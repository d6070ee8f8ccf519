//! What `amd-smi event` prints, as text or as JSON. Each record is turned back into the driver's line.

use std::collections::HashMap;

use super::retries::Retries;
use crate::decode::{MAX_LINE, kernel_line};
use crate::event::detail::Detail;
use crate::event::driver_event::Event;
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

/// Some releases read the driver's lines with the wrong pattern, and print whatever was in memory. A
/// GPU's id is never 0 and has 16 bits, and only those releases print `ND`.
fn is_garbled(record: &HashMap<String, String>) -> bool {
    let node = record
        .get("node")
        .and_then(|node| u64::from_str_radix(node.trim_start_matches("0x"), 16).ok());
    record.contains_key("nd")
        || (record.contains_key("ns") && node.is_some_and(|node| !(1..=0xffff).contains(&node)))
}

/// Of such a release's events with a stamp, only that stamp is sound. It is enough for a stall, and
/// returns false for the others.
fn keep_what_is_sound(record: &mut HashMap<String, String>, name: &str) -> bool {
    let has_stamp = record.contains_key("ns") || record.contains_key("nd");
    if has_stamp {
        let unknown = [("pid", "0"), ("node", "0"), ("evict_trigger", "-1"), ("rescheduled", "0")];
        record.extend(unknown.map(|(key, value)| (key.into(), value.into())));
    }
    !has_stamp || name.starts_with("QUEUE_")
}

/// Writes an inferred retry into the event's line, so that a recording of it says the same.
fn with_retry_mark(item: Item) -> Item {
    match &item {
        Item::Event(
            event @ Event {
                detail: Detail::QueueRestore { rescheduled: true },
                time: Some(time),
                ..
            },
        ) => decode(&format!("a {} -0 0 R", time.as_nanos()), event.line.read_at()),
        _ => item,
    }
}

#[derive(Debug, Default)]
pub(crate) struct AmdSmi {
    record: HashMap<String, String>,
    /// Each line, with the wall-clock time at which amd-smi read it.
    held: Vec<(String, Option<i64>)>,
    is_ready: bool,
    /// Set once this amd-smi has shown that it misreads the driver's lines.
    garbled: Option<Retries>,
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
        let mut record = std::mem::take(&mut self.record);
        let Some(name) = &record.get("event").cloned() else { return };
        if is_garbled(&record) {
            self.garbled.get_or_insert_with(Retries::for_any_line);
        }
        if self.garbled.is_some() && !keep_what_is_sound(&mut record, name) {
            return;
        }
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
            match &mut self.garbled {
                Some(retries) => retries.push(item, &mut |item| sink(with_retry_mark(item))),
                None => sink(item),
            }
        }
    }

    pub(crate) fn finish(&mut self, sink: &mut dyn FnMut(Item)) {
        self.end_record(sink);
        self.emit(sink);
        self.garbled
            .iter_mut()
            .for_each(|retries| retries.flush(&mut |item| sink(with_retry_mark(item))));
    }

    pub(crate) fn remark(&self) -> Option<&'static str> {
        self.garbled.is_some().then_some("this amd-smi prints junk for the pid, trigger, address and size, and marks no retry: \
            stalls have no process or cause, retries are inferred, and migrations and page faults are left out; a recording has them all")
    }

    pub(crate) fn header(&self) -> Option<Header> {
        self.is_ready.then(|| Header {
            format: Format::AmdSmi,
            wall_clock_offset: self.offset,
            ..Header::default()
        })
    }
}
