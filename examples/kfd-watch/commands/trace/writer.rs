//! The records of Chrome's trace format, and the ids that they need.

use std::collections::HashSet;
use std::io::{self, Write};

use kfd_events::{BootTime, Pid};
use serde::Serialize;
use serde_json::{Value, json};

use super::host_trace::HostTrace;

/// Above any real pid or thread id.
const FIRST_MADE_UP_ID: u64 = 1 << 24;
/// Perfetto keeps times as signed nanoseconds, and reads them through a double.
const LATEST_NS: i128 = 1 << 62;

#[derive(Debug, Clone, Copy)]
pub enum Timebase {
    /// The driver's own clock, which rocprofv3 uses too.
    Boot,
    /// The wall clock, counted from `base`.
    Wall { offset: i64, base: i64 },
}

/// A row of the timeline.
#[derive(Debug, Clone, Copy)]
pub struct Track {
    pub pid: u64,
    pub tid: u64,
}

pub struct TraceWriter<'a> {
    output: &'a mut dyn Write,
    host: Option<&'a HostTrace>,
    needs_comma: bool,
    timebase: Timebase,
    last_id: u64,
    last_span: u64,
    claimed_pids: HashSet<Pid>,
    extent: Option<(u64, u64)>,
    result: io::Result<()>,
}

impl<'a> TraceWriter<'a> {
    pub fn new(output: &'a mut dyn Write, host: Option<&'a HostTrace>) -> Self {
        Self {
            output,
            host,
            needs_comma: host.is_some_and(|host| host.has_events),
            timebase: Timebase::Boot,
            last_id: FIRST_MADE_UP_ID,
            last_span: 0,
            claimed_pids: HashSet::new(),
            extent: None,
            result: Ok(()),
        }
    }

    pub fn begin(&mut self, timebase: Timebase) {
        self.timebase = timebase;
    }

    /// Follows a step of the wall clock.
    pub fn set_offset(&mut self, new: i64) {
        if let Timebase::Wall { offset, .. } = &mut self.timebase
            && offset.abs_diff(new) > 100_000
        {
            *offset = new;
        }
    }

    pub fn is_writable(&self) -> bool {
        self.result.is_ok()
    }

    /// An id for a process or thread that is only a heading.
    pub fn made_up_id(&mut self) -> u64 {
        self.last_id += 1;
        while self.host.is_some_and(|host| host.pids.contains(&self.last_id)) {
            self.last_id += 1;
        }
        self.last_id
    }

    /// The process's own pid, unless another input has taken that number.
    pub fn claim(&mut self, pid: Option<Pid>) -> u64 {
        pid.filter(|&pid| self.claimed_pids.insert(pid))
            .map_or_else(|| self.made_up_id(), |pid| pid.get().into())
    }

    /// Places a time, and counts it in the extent of the trace.
    pub fn place(&mut self, time: BootTime) -> u64 {
        let shift = match self.timebase {
            Timebase::Boot => 0,
            Timebase::Wall { offset, base } => i128::from(offset) - i128::from(base),
        };
        let nanos = (i128::from(time.as_nanos()) + shift).clamp(0, LATEST_NS) as u64;
        self.extent = Some(
            self.extent.map_or((nanos, nanos), |(first, last)| (first.min(nanos), last.max(nanos))),
        );
        nanos
    }

    /// `head` is the record's other keys, already as JSON.
    fn record(
        &mut self,
        head: std::fmt::Arguments<'_>,
        name: &str,
        time: Option<BootTime>,
        args: &impl Serialize,
    ) {
        let nanos = time.map(|time| self.place(time));
        let comma = if std::mem::replace(&mut self.needs_comma, true) { "," } else { "" };
        let output = &mut *self.output;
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
        if self.result.is_ok() {
            self.result = write();
        }
    }

    /// As a pair of async records, because spans overlap and those of one thread must nest.
    pub fn span(
        &mut self,
        Track { pid, tid }: Track,
        name: &str,
        (start, end): (BootTime, BootTime),
        args: &Value,
    ) {
        self.last_span += 1;
        let id = self.last_span;
        for (phase, time, args) in [('b', start, args), ('e', end, &json!({}))] {
            let head = format_args!(
                r#""ph":"{phase}","cat":"kfd","id2":{{"local":"{id:#x}"}},"pid":{pid},"tid":{tid}"#
            );
            self.record(head, name, Some(time), args);
        }
    }

    pub fn instant(
        &mut self,
        Track { pid, tid }: Track,
        name: &str,
        time: BootTime,
        args: &impl Serialize,
    ) {
        self.record(
            format_args!(r#""ph":"i","cat":"kfd","s":"t","pid":{pid},"tid":{tid}"#),
            name,
            Some(time),
            args,
        );
    }

    pub fn counter(
        &mut self,
        Track { pid, tid }: Track,
        name: &str,
        time: BootTime,
        values: &Value,
    ) {
        self.record(
            format_args!(r#""ph":"C","cat":"kfd","pid":{pid},"tid":{tid}"#),
            name,
            Some(time),
            values,
        );
    }

    pub fn name_process(&mut self, pid: u64, name: &str) {
        if self.host.is_none_or(|host| !host.pids.contains(&pid)) {
            self.record(
                format_args!(r#""ph":"M","pid":{pid},"tid":0"#),
                "process_name",
                None,
                &json!({ "name": name }),
            );
        }
    }

    pub fn name_track(&mut self, Track { pid, tid }: Track, name: &str) {
        self.record(
            format_args!(r#""ph":"M","pid":{pid},"tid":{tid}"#),
            "thread_name",
            None,
            &json!({ "name": name }),
        );
    }

    /// The first and last time that was placed.
    pub fn finish(self) -> io::Result<Option<(u64, u64)>> {
        self.result?;
        writeln!(self.output)?;
        Ok(self.extent)
    }
}
