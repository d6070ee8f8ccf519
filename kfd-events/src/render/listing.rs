//! A stream as `watch`, `replay` and Python list it: each item that is for people to see, with the
//! names that earlier notes have given, and the alerts about long stalls.

#![allow(missing_docs, reason = "this is public only for the tool and the bindings")]

use std::time::Duration;

use serde::Serialize;

use super::clock::Clock;
use crate::analysis::track::Tracker;
use crate::analysis::track::alerts::StallAlert;
use crate::analysis::track::causes::blame::CauseBasis;
use crate::analysis::track::processes::record::ProcessRecord;
use crate::analysis::track::span::{Ending, Stall};
use crate::analysis::track::update::{Context, Update};
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::item::Item;
use crate::event::note::{Counters, Fact, Note};
use crate::event::text::Text;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::recording::header::Header;

#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    Item(&'a Item),
    StallOngoing(&'a Stall),
    StallEnded(&'a Stall),
}

/// One line of the listing.
#[derive(Debug)]
pub struct Entry<'a> {
    pub subject: Subject<'a>,
    pub time: Option<BootTime>,
    /// The same moment in nanoseconds since 1970, if the stream knows the wall clock.
    pub unix_ns: Option<i64>,
    pub pid: Option<Pid>,
    pub namespace_pid: Option<Pid>,
    pub process: Option<&'a Text>,
    pub buffer: Option<String>,
}

impl<'a> Entry<'a> {
    pub fn for_item(item: &'a Item, context: &'a Context) -> Self {
        let (pid, namespace_pid, buffer) = match item {
            Item::Event(event) => {
                (event.pid, event.namespace_pid(), context.buffers.label_for(event))
            }
            Item::Note(Note { fact: Fact::Counters(counters), .. }) => {
                (Some(counters.pid), None, None)
            }
            _ => (None, None, None),
        };
        let time = item.time();
        let process =
            pid.and_then(|pid| context.processes.name(pid, time.unwrap_or(BootTime::BOOT)));
        let unix_ns = time.and_then(|time| context.wall_clock.unix_nanos(time));
        Self { subject: Subject::Item(item), time, unix_ns, pid, namespace_pid, process, buffer }
    }

    fn for_alert(alert: &'a StallAlert, context: &'a Context) -> Self {
        let (subject, stall) = match alert {
            StallAlert::Ongoing(stall) => (Subject::StallOngoing(stall), stall),
            StallAlert::Ended(stall) => (Subject::StallEnded(stall), stall),
        };
        Self {
            subject,
            time: Some(stall.end),
            unix_ns: context.wall_clock.unix_nanos(stall.end),
            pid: stall.pid,
            namespace_pid: stall.namespace_pid,
            process: context.processes.record(stall.process).and_then(ProcessRecord::own_name),
            buffer: None,
        }
    }

    /// A short name for what it is: the `event` key in JSON.
    pub fn name(&self) -> &'static str {
        match self.subject {
            Subject::Item(item) => item.name(),
            Subject::StallOngoing(_) => "stall_ongoing",
            Subject::StallEnded(_) => "stall_ended",
        }
    }
}

#[derive(Debug)]
pub struct Listing(Tracker);

impl Listing {
    /// A stall is announced once it has lasted this long, unless the user asks for another time.
    pub const STALL_THRESHOLD: Duration = Duration::from_secs(1);

    pub fn new(header: &Header, stall_threshold: Duration) -> Self {
        Self(Tracker::new(header).with_alerts(stall_threshold))
    }

    pub fn context(&self) -> &Context {
        self.0.context()
    }

    /// Takes the next item, and hands `sink` its own entry, if it has one, and then any alerts.
    pub fn push(&mut self, item: &Item, mut sink: impl FnMut(&Entry<'_>, &Context)) {
        if is_shown(item) {
            sink(&Entry::for_item(item, self.0.context()), self.0.context());
        }
        self.0.push(item, |update, context| {
            if let Update::Alert(alert) = update {
                sink(&Entry::for_alert(alert, context), context);
            }
        });
    }
}

fn is_shown(item: &Item) -> bool {
    match item {
        Item::Note(Note { fact: Fact::Counters(counters), .. }) => {
            let Counters { stalled_ns, page_faults, bytes_to_gpu, bytes_to_system, .. } = *counters;
            [Some(stalled_ns), page_faults, bytes_to_gpu, bytes_to_system]
                .iter()
                .flatten()
                .any(|&growth| growth > 0)
        }
        Item::Note(Note { fact: Fact::KernelLog(entry), .. }) => !entry.is_background(),
        Item::Note(note) => {
            matches!(
                note.fact,
                Fact::JobError(_)
                    | Fact::Unrecorded(_)
                    | Fact::GpuAdded(_)
                    | Fact::GpuRemoved(_)
                    | Fact::RegionStart(_)
                    | Fact::RegionEnd(_)
            )
        }
        Item::Flushed(_) => false,
        _ => true,
    }
}

/// Writes entries as JSON, one object a line.
#[derive(Debug)]
pub struct JsonLines {
    clock: Clock,
    file: Option<String>,
    is_simulated: bool,
}

/// An item's or an alert's own keys, and those that take the rest of the stream.
#[derive(Serialize)]
struct Object<'a, T> {
    #[serde(flatten)]
    body: T,
    time: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<&'a Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buffer: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    simulated: bool,
}

#[derive(Serialize)]
struct Alert {
    event: &'static str,
    time_ns: BootTime,
    /// A stall is of all of its process's GPUs.
    gpu_id: Option<GpuId>,
    pid: Option<Pid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace_pid: Option<Pid>,
    since_ns: BootTime,
    duration_ns: u64,
    trigger: Option<EvictionTrigger>,
    retries: u64,
    ending: Ending,
    cause: Cause,
    basis: CauseBasis,
    by: Option<Text>,
}

impl JsonLines {
    /// `file` is added to each object, to tell several inputs apart.
    pub fn new(header: &Header, file: Option<&str>) -> Self {
        Self {
            clock: Clock::rfc_3339(),
            file: file.map(str::to_owned),
            is_simulated: header.coverage.simulated,
        }
    }

    pub fn write(&mut self, entry: &Entry<'_>, output: &mut Vec<u8>) {
        let stall = match entry.subject {
            Subject::Item(item) => return self.write_object(item, entry, output),
            Subject::StallOngoing(stall) | Subject::StallEnded(stall) => stall,
        };
        let alert = Alert {
            event: entry.name(),
            time_ns: stall.end,
            gpu_id: None,
            pid: stall.pid,
            namespace_pid: stall.namespace_pid,
            since_ns: stall.start,
            duration_ns: stall.certain_ns(),
            trigger: stall.trigger,
            retries: stall.retries,
            ending: stall.ending,
            cause: stall.blame.cause,
            basis: stall.blame.basis,
            by: stall.blame.by(),
        };
        self.write_object(alert, entry, output);
    }

    fn write_object(&mut self, body: impl Serialize, entry: &Entry<'_>, output: &mut Vec<u8>) {
        let object = Object {
            body,
            time: entry.unix_ns.map(|nanos| self.clock.format(nanos)),
            process: entry.process,
            buffer: entry.buffer.as_deref(),
            file: self.file.as_deref(),
            simulated: self.is_simulated,
        };
        // Neither these types nor a `Vec` can fail.
        let _ = serde_json::to_writer(&mut *output, &object);
        output.push(b'\n');
    }
}
