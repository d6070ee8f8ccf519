//! The records of Chrome's trace format, and the ids that they need.

use std::collections::HashSet;
use std::fmt;
use std::io::Write;

use serde::Serialize;
use serde_json::{Value, json};

use crate::event::units::{BootTime, Pid};
use crate::recording::wall_clock::WallClock;

/// Ids for headings start above any real pid or thread id.
const FIRST_MADE_UP_ID: u64 = 1 << 24;
/// Perfetto keeps times as signed nanoseconds, and reads them through a double.
const LATEST_NS: i128 = 1 << 62;

/// A row of the timeline.
#[derive(Debug, Clone, Copy)]
pub(super) struct Track {
    pub(super) pid: u64,
    pub(super) tid: u64,
}

#[derive(Debug, Default)]
pub(super) struct TraceWriter {
    /// The records that have not been handed to the output yet.
    pub(super) buffer: Vec<u8>,
    pub(super) needs_comma: bool,

    /// The wall-clock time that stamps count from, or `None` to use the boot clock.
    pub(super) base_ns: Option<i64>,
    /// The processes of the trace that this one is merged into.
    pub(super) other_pids: HashSet<u64>,
    /// The first and last time so far, in nanoseconds on the trace's clock.
    pub(super) extent: Option<(u64, u64)>,
    made_up_ids: u64,
    last_span: u64,
    /// One bit for each pid that a process of ours has in the trace.
    claimed_pids: Vec<u64>,
}

impl TraceWriter {
    /// An id for a process or thread that is only a heading.
    pub(super) fn made_up_id(&mut self) -> u64 {
        self.made_up_ids += 1;
        while self.other_pids.contains(&(FIRST_MADE_UP_ID + self.made_up_ids)) {
            self.made_up_ids += 1;
        }
        FIRST_MADE_UP_ID + self.made_up_ids
    }

    /// The process's own pid, unless an earlier process has taken that number.
    pub(super) fn claim(&mut self, pid: Option<Pid>) -> u64 {
        let Some(pid) = pid.map(|pid| u64::from(pid.get())).filter(|&pid| pid < FIRST_MADE_UP_ID)
        else {
            return self.made_up_id();
        };
        let (word, bit) = ((pid / 64) as usize, 1 << (pid % 64));
        self.claimed_pids.resize(self.claimed_pids.len().max(word + 1), 0);
        if self.claimed_pids[word] & bit != 0 {
            return self.made_up_id();
        }
        self.claimed_pids[word] |= bit;
        pid
    }

    pub(super) fn include_in_extent(&mut self, time: BootTime, clock: &WallClock) {
        self.stamp(self.on_trace_clock(time, clock));
    }

    /// Uses the wall clock's offset at `time`, not the latest: a stall is drawn long after it ends.
    fn on_trace_clock(&self, time: BootTime, clock: &WallClock) -> i128 {
        match self.base_ns.and_then(|base| Some((clock.unix_nanos(time)?, base))) {
            Some((unix_ns, base)) => i128::from(unix_ns) - i128::from(base),
            None => time.as_nanos().into(),
        }
    }

    /// Brings a time into the range that Perfetto can show, and includes it in the extent.
    fn stamp(&mut self, nanos: i128) -> u64 {
        let nanos = nanos.clamp(0, LATEST_NS) as u64;
        let (first, last) = self.extent.unwrap_or((nanos, nanos));
        self.extent = Some((first.min(nanos), last.max(nanos)));
        nanos
    }

    /// `head` holds the record's other keys and values, already written as JSON.
    fn record(
        &mut self,
        head: fmt::Arguments<'_>,
        name: &str,
        time: Option<i128>,
        args: &impl Serialize,
    ) {
        let nanos = time.map(|time| self.stamp(time));
        let comma = if std::mem::replace(&mut self.needs_comma, true) { "," } else { "" };
        let output = &mut self.buffer;
        let mut write = || {
            write!(output, "{comma}\n{{{head},\"name\":")?;
            serde_json::to_writer(&mut *output, name)?;
            // Microseconds, written from integers so that no digit is lost.
            nanos.iter().try_for_each(|nanos| {
                write!(output, ",\"ts\":{}.{:03}", nanos / 1000, nanos % 1000)
            })?;
            write!(output, ",\"args\":")?;
            serde_json::to_writer(&mut *output, args)?;
            write!(output, "}}")
        };
        // Neither a `Vec` nor the types in `args` can fail.
        let _ = write();
    }

    /// Writes a pair of async records. Our spans overlap, and plain spans of a thread must nest.
    pub(super) fn span(
        &mut self,
        Track { pid, tid }: Track,
        name: &str,
        (start, end): (BootTime, BootTime),
        args: &Value,
        clock: &WallClock,
    ) {
        self.last_span += 1;
        let id = self.last_span;
        // The end follows from the length, because the wall clock may have been set in between.
        let begins = self.on_trace_clock(start, clock);
        let ends = begins + i128::from(end.nanos_since(start));
        for (phase, time, args) in [('b', begins, args), ('e', ends, &json!({}))] {
            let head = format_args!(
                r#""ph":"{phase}","cat":"kfd","id2":{{"local":"{id:#x}"}},"pid":{pid},"tid":{tid}"#
            );
            self.record(head, name, Some(time), args);
        }
    }

    pub(super) fn instant(
        &mut self,
        Track { pid, tid }: Track,
        name: &str,
        time: BootTime,
        args: &impl Serialize,
        clock: &WallClock,
    ) {
        self.record(
            format_args!(r#""ph":"i","cat":"kfd","s":"t","pid":{pid},"tid":{tid}"#),
            name,
            Some(self.on_trace_clock(time, clock)),
            args,
        );
    }

    pub(super) fn counter(
        &mut self,
        Track { pid, tid }: Track,
        name: &str,
        time: BootTime,
        values: &Value,
        clock: &WallClock,
    ) {
        self.record(
            format_args!(r#""ph":"C","cat":"kfd","pid":{pid},"tid":{tid}"#),
            name,
            Some(self.on_trace_clock(time, clock)),
            values,
        );
    }

    pub(super) fn name_process(&mut self, pid: u64, name: &str) {
        if !self.other_pids.contains(&pid) {
            self.record(
                format_args!(r#""ph":"M","pid":{pid},"tid":0"#),
                "process_name",
                None,
                &json!({ "name": name }),
            );
        }
    }

    pub(super) fn name_track(&mut self, Track { pid, tid }: Track, name: &str) {
        self.record(
            format_args!(r#""ph":"M","pid":{pid},"tid":{tid}"#),
            "thread_name",
            None,
            &json!({ "name": name }),
        );
    }
}
