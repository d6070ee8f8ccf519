//! Histories of any length, up to well past the bounds on memory. A bound may drop detail, but every
//! view must still give the true counts, times and causes. `LONG_HISTORIES=200` tries more and longer ones.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use kfd_events::analysis::{
    Limit, Report, Severity, Stall, StallAlert, StallAlerts, Summary, Verdict,
};
use kfd_events::recording::{Header, Reader};
use kfd_events::render::{SpanTable, Trace, TraceClock};
use kfd_events::{BootTime, Item};
use serde_json::Value;

use super::world::{Dice, GPUS};
use crate::support::{MS, SECOND, Tape};

/// One thing happens in each step. Steps are too far apart to be repeats of each other.
const STEP: u64 = 20 * SECOND;
const ALERT_AFTER: u64 = 500 * MS;

/// How many stalls each cause has, and their time.
type ByCause = BTreeMap<String, (u64, u64)>;

fn add_stalls(totals: &mut ByCause, cause: &str, count: u64, nanos: u64) {
    let total = totals.entry(cause.into()).or_default();
    *total = (total.0 + count, total.1 + nanos);
}

/// What happened in the window.
#[derive(Debug, Default)]
struct Truth {
    by_cause: ByCause,
    by_process: BTreeMap<u64, u64>,
    longest_ns: u64,
    /// The throttles, VM faults and resets of each GPU.
    incidents: [[u64; 3]; 2],
    ran_hot: [bool; 2],
    fullest_vram: u64,
}

struct History {
    header: Header,
    items: Vec<Item>,
    window: (Option<BootTime>, Option<BootTime>),
    truth: Truth,
    /// The stalls that last long enough for an alert, inside the window or not.
    long_stalls: ByCause,
}

/// Writes a recording, and keeps the truth beside it.
struct Writer {
    dice: Dice,
    text: String,
    truth: Truth,
    long_stalls: ByCause,
    resets: u64,
}

impl Writer {
    fn line(&mut self, at: u64, gpu: u32, lane: &str, raw: String) {
        writeln!(self.text, "read at={at} gpu={gpu} lane={lane}\nk {raw}").unwrap();
    }

    /// Its cause shows in a stack, in a reading of VRAM, or nowhere.
    fn stall(&mut self, at: u64, pid: u64) {
        let length = self.dice.roll(2 * MS..3 * SECOND);
        let (cause, length, trigger) = match self.dice.roll(0..4) {
            0 => ("unknown", length, 0),
            1 => {
                let percent = self.dice.roll(90..100);
                writeln!(self.text, "evidence at={at} vram_used_percent={percent}").unwrap();
                self.truth.fullest_vram = self.truth.fullest_vram.max(percent);
                ("vram_pressure", length + SECOND, 2)
            }
            _ => {
                let cause = self.dice.pick(&["fork", "compaction", "reclaim"]);
                writeln!(self.text, "culprit at={at} pid={pid} cause={cause} by=task").unwrap();
                (cause, length, 0)
            }
        };
        self.line(at, 10, "queues", format!("9 {at} -{pid} a {trigger}"));
        if length > ALERT_AFTER {
            let retry = at + ALERT_AFTER;
            self.line(retry, 10, "queues", format!("a {retry} -{pid} a R"));
            writeln!(self.text, "wall_clock at={retry} offset_ns=1700000000000000000").unwrap();
            add_stalls(&mut self.long_stalls, cause, 1, length);
        }
        self.line(at + length, 10, "queues", format!("a {} -{pid} a 0", at + length));
        add_stalls(&mut self.truth.by_cause, cause, 1, length);
        *self.truth.by_process.entry(pid).or_default() += length;
        self.truth.longest_ns = self.truth.longest_ns.max(length);
    }

    /// Heat, and the second GPU's troubles, come only late.
    fn incident(&mut self, at: u64, is_late: bool) {
        let (place, kind) = (usize::from(is_late && self.dice.one_in(2)), self.dice.roll(0..3));
        let gpu = GPUS[place];
        match kind {
            0 => {
                let limits = if is_late { "200000000" } else { "1" };
                self.line(at, gpu, "device", format!("2 {limits}:0"));
                self.truth.ran_hot[place] |= is_late;
            }
            1 => self.line(at, gpu, "vm_faults", "1 7:stranger".into()),
            _ => {
                self.resets += 1;
                self.line(at, gpu, "device", format!("3 {:x} job hang", self.resets));
                self.line(at + SECOND, gpu, "device", format!(r"4 {:x}\x20", self.resets));
            }
        }
        self.truth.incidents[place][kind as usize] += 1;
    }
}

impl History {
    fn new(seed: u64, steps: u64, processes: u64) -> Self {
        let mut writer = Writer {
            dice: Dice(seed),
            text: Tape::new().0,
            truth: Truth::default(),
            long_stalls: ByCause::new(),
            resets: 0,
        };
        let margin = if seed.is_multiple_of(2) { 0 } else { steps / 20 };
        let (first, end) = (writer.dice.roll(0..margin), steps - writer.dice.roll(0..margin));
        let mut truth = None;
        for step in 0..steps {
            if step == first {
                writer.truth = Truth::default();
            } else if step == end {
                truth = Some(std::mem::take(&mut writer.truth));
            }
            let at = step * STEP + SECOND;
            if writer.dice.one_in(4) {
                writer.incident(at, step > steps / 10 * 9);
            } else {
                let pid = 100 + writer.dice.roll(0..processes);
                writer.stall(at, pid);
            }
        }
        writeln!(writer.text, "end at={} whole=1", steps * STEP).unwrap();
        let reader = Reader::new(writer.text.as_bytes()).unwrap();
        let edge = |step: u64| Some(BootTime::from_nanos(step * STEP)).filter(|_| margin > 0);
        Self {
            header: reader.header().clone(),
            items: reader.map(Result::unwrap).collect(),
            window: (edge(first), edge(end)),
            truth: truth.unwrap_or(writer.truth),
            long_stalls: writer.long_stalls,
        }
    }

    fn check_report(&self) {
        let (mut summary, truth) = (Summary::new(&self.header), &self.truth);
        summary.set_window(self.window.0, self.window.1);
        self.items.iter().for_each(|item| summary.push(item));
        let report = Report::new([summary]);

        let mut by_cause = ByCause::new();
        for part in report.processes.iter().flat_map(|row| &row.causes) {
            add_stalls(&mut by_cause, part.cause.name(), part.stalls, part.stopped_ns);
        }
        assert_eq!(by_cause, truth.by_cause, "the report");
        let longest = report.processes.iter().filter_map(|row| row.stalls.longest_ns).max();
        assert_eq!(longest.unwrap_or(0), truth.longest_ns);
        for row in &report.processes {
            let Some(pid) = row.pid else { continue };
            let stopped = truth.by_process.get(&pid.get().into()).copied().unwrap_or(0);
            let is_bounded = row.stalls.possible_ns.is_none_or(|possible| stopped <= possible);
            assert!(row.stalls.stopped_ns <= stopped && is_bounded, "{stopped}: {row:?}");
        }
        self.check_findings(&report);
        self.check_limits(&report);
    }

    fn check_findings(&self, report: &Report) {
        for (place, gpu) in report.gpus.iter().map(|gpu| (gpu.gpu_id.unwrap().get() - 10, gpu)) {
            let incidents = self.truth.incidents[place as usize];
            assert_eq!([gpu.throttles, gpu.vm_faults, gpu.resets], incidents);
            let title = format!("GPU {}", gpu.pci.unwrap());
            let about_it = report.findings.iter().filter(|one| one.summary.starts_with(&title));
            let found: BTreeMap<_, _> = about_it.map(|one| (one.id, one.severity)).collect();
            let heat = match self.truth.ran_hot[place as usize] {
                true => Severity::Warning,
                false => Severity::Info,
            };
            let all = [
                ("throttling", heat),
                ("vm_fault", Severity::Critical),
                ("gpu_reset", Severity::Critical),
            ];
            let expected = all.into_iter().zip(incidents).filter(|(_, count)| *count > 0);
            assert_eq!(found, expected.map(|(finding, _)| finding).collect());
        }
        let fullest = format!("VRAM was up to {} %", self.truth.fullest_vram);
        for evidence in report.findings.iter().flat_map(|finding| &finding.evidence) {
            assert!(!evidence.starts_with("VRAM was") || evidence.starts_with(&fullest));
        }
    }

    fn check_limits(&self, report: &Report) {
        let worst = self.truth.by_process.values().copied().max().unwrap_or(0);
        let [throttles, faults, resets] =
            [0, 1, 2].map(|kind| self.truth.incidents.iter().map(|gpu| gpu[kind]).sum());
        type Figure = (fn(u64) -> Limit, u64);
        let figures: [Figure; 4] = [
            (|nanos| Limit::Stall(Duration::from_nanos(nanos)), worst),
            (Limit::Throttles, throttles),
            (Limit::VmFaults, faults),
            (Limit::Resets, resets),
        ];
        for (limit, truth) in figures {
            let verdict = report.check(limit(truth));
            assert!(!matches!(verdict, Verdict::Broken(_)), "{:?}: {verdict:?}", limit(truth));
            if let Some(below) = truth.checked_sub(1).map(limit) {
                assert_ne!(report.check(below), Verdict::Met, "{below:?}");
            }
        }
    }

    fn check_spans(&self) {
        let (mut table, mut rows) = (SpanTable::new(&self.header), Vec::new());
        table.set_window(self.window.0, self.window.1);
        self.items.iter().for_each(|item| table.push(item, |row| rows.push(row)));
        let _omissions = table.finish(|row| rows.push(row));
        let (mut by_cause, mut by_process) = (ByCause::new(), BTreeMap::new());
        for row in rows {
            let nanos = row.duration_ns.unwrap();
            add_stalls(&mut by_cause, row.cause.unwrap().name(), 1, nanos);
            *by_process.entry(row.pid.unwrap().get().into()).or_default() += nanos;
        }
        assert_eq!(by_cause, self.truth.by_cause, "the spans");
        assert!(by_process == self.truth.by_process, "the spans of each process");
    }

    fn check_trace(&self) {
        let mut trace = Trace::new(Vec::new(), TraceClock::Boot).unwrap();
        trace.begin_input(&self.header, None);
        trace.set_window(self.window.0, self.window.1);
        self.items.iter().for_each(|item| trace.push(item).unwrap());
        let trace = String::from_utf8(trace.finish().unwrap()).unwrap();
        let named = |name: &str| {
            let name = format!(r#""name":"{name}""#);
            trace.lines().filter(move |line| line.contains(&name))
        };

        // A float would round the stamps of a long history.
        let nanos = |line: &str| -> u64 {
            let micros = line.split(r#""ts":"#).nth(1).unwrap().split(',').next().unwrap();
            micros.replace('.', "").parse().unwrap()
        };
        let mut by_cause = ByCause::new();
        for [begin, end] in Vec::from_iter(named("stall")).as_chunks().0 {
            let record: Value = serde_json::from_str(begin.trim_end_matches(',')).unwrap();
            let cause = record["args"]["cause"].as_str().unwrap();
            add_stalls(&mut by_cause, cause, 1, nanos(end) - nanos(begin));
        }
        assert_eq!(by_cause, self.truth.by_cause, "the trace");
        let drawn = [
            named("thermal_throttle").count(),
            named("vm_fault").count(),
            named("reset").count() / 2,
        ];
        let incidents = [0, 1, 2].map(|kind| self.truth.incidents.map(|gpu| gpu[kind] as usize));
        assert_eq!(drawn, incidents.map(|counts| counts.iter().sum::<usize>()));
    }

    fn check_alerts(&self) {
        let mut alerts = StallAlerts::new(&self.header, Duration::from_nanos(ALERT_AFTER));
        let mut ended: Vec<Stall> = Vec::new();
        for item in &self.items {
            alerts.push(item, |alert| {
                if let StallAlert::Ended(stall) = alert {
                    ended.push(stall);
                }
            });
        }
        let mut by_cause = ByCause::new();
        for stall in ended {
            add_stalls(&mut by_cause, stall.blame.cause.name(), 1, stall.certain_ns());
        }
        assert_eq!(by_cause, self.long_stalls, "the alerts");
    }

    fn check_every_view(&self) {
        self.check_report();
        self.check_spans();
        self.check_trace();
        self.check_alerts();
    }
}

#[test]
fn every_view_tells_the_truth_about_a_history_of_any_length() {
    let asked = std::env::var("LONG_HISTORIES").ok().map(|count| count.parse().unwrap());
    let (count, length_bits) = asked.map_or((24, 12), |count| (count, 18));
    for seed in 0..count {
        let dice = &mut Dice(seed);
        let mut up_to = |most_bits: u64| {
            let bits = dice.roll(0..most_bits);
            dice.roll(1 << bits..2 << bits)
        };
        let (steps, processes) = (up_to(length_bits), up_to(16));
        println!("seed {seed}: {steps} steps, {processes} processes");
        History::new(seed, steps, processes).check_every_view();
    }
}

#[test]
fn every_view_tells_the_truth_about_more_stalls_and_incidents_than_are_kept() {
    History::new(1, 60_000, 3).check_every_view();
}

#[test]
fn every_view_tells_the_truth_about_more_processes_than_are_kept() {
    History::new(2, 40_000, 100_000).check_every_view();
}
