//! The driver's messages that tell of trouble. `tests/log-messages` checks each text against the
//! source of the rig's kernels.

use super::pattern::{Values, first_word, fit};
use crate::event::gpu::PciAddress;
use crate::event::log::{Fault, Hang, Logged, ResetCause, RingRecovery};
use crate::event::text::Text;
use crate::event::units::Pid;

/// What one line says. A fault takes several lines, and a ring's timeout two.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Part {
    Start(Logged, Option<(Pid, Text)>),
    Process(Option<(Pid, Text)>),
    Address(Option<u64>),
    Status,
    Client(Option<Text>),
    IsWrite(Option<bool>),
}

type Row = (&'static str, fn(&Values) -> Option<Part>);

const PROCESS: [&str; 6] = [
    "Process %n pid %d thread %n pid %d",
    "in process %n pid %d thread %n pid %d",
    "in process %n pid %d thread %n pid %d)",
    "for process %n pid %d thread %n pid %d",
    "for process %n pid %d thread %n pid %d)",
    "Process information: process %n pid %d thread %n pid %d",
];

/// The messages that follow the driver's prefix. The first row that fits whole is taken.
#[rustfmt::skip]
const OF_THE_DRIVER: &[Row] = &[
    ("[%s] page fault (src_id:%d ring:%d vmid:%d pasid:%d)", |values| fault(values, 4)),
    ("[%s] %s page fault (src_id:%d ring:%d vmid:%d pasid:%d)", |values| fault(values, 5)),
    ("GPU fault detected: %d 0x%x", |values| fault(values, 2)),
    ("in page starting at address 0x%x from", |values| Some(Part::Address(values.number(0, 16)))),
    ("GCVM_L2_PROTECTION_FAULT_STATUS", |_| Some(Part::Status)),
    ("MMVM_L2_PROTECTION_FAULT_STATUS", |_| Some(Part::Status)),
    ("VM_L2_PROTECTION_FAULT_STATUS", |_| Some(Part::Status)),
    ("Faulty UTCL2 client ID: %t (0x", |values| Some(Part::Client(text(values, 0)))),
    ("RW: 0x%x", |values| Some(Part::IsWrite(values.number(0, 16).map(|bit| bit != 0)))),

    ("MES failed to respond to msg=%s", |values| hang(Hang::Mes(text(values, 0)))),
    ("MES(%d) failed to respond to msg=%s", |values| hang(Hang::Mes(text(values, 1)))),
    ("MES(%d, %d) failed to respond to msg=%s", |values| hang(Hang::Mes(text(values, 2)))),
    ("MES ring buffer is full", |_| hang(Hang::Mes(None))),
    ("MES might be in unrecoverable state", |_| hang(Hang::Mes(None))),
    ("failed to remove hardware queue from MES", |_| hang(Hang::Mes(None))),
    ("failed to remove queue from MES", |_| hang(Hang::Mes(None))),
    ("qcm fence wait loop timeout expired", |_| hang(Hang::Preemption)),
    ("The cp might be in an unrecoverable state", |_| hang(Hang::Preemption)),
    ("Queue preemption failed for queue", |_| hang(Hang::Preemption)),
    ("XCC %d: Queue preemption failed for queue", |_| hang(Hang::Preemption)),
    ("HIQ MQD's queue_doorbell_id0 is not 0", |_| hang(Hang::Preemption)),
    ("cp queue preemption time out", |_| hang(Hang::Preemption)),
    ("cp queue pipe %d queue %d preemption failed", |_| hang(Hang::Preemption)),
    ("Failed to evict process queues", |_| hang(Hang::Eviction)),
    ("Failed to evict queue", |_| hang(Hang::Eviction)),
    ("Failed to restore process queues", |_| hang(Hang::Restore)),
    ("Failed to restore queues", |_| hang(Hang::Restore)),

    ("ring %s timeout, signaled", |values| start(Logged::RingTimeout(text(values, 0)?, None))),
    ("ring %s timeout, but soft recovered", |values| start(Logged::RingTimeout(text(values, 0)?, Some(RingRecovery::Soft)))),
    ("Ring %s reset succeeded", |_| start(Logged::RingRecovery(RingRecovery::Reset))),
    ("Ring %s reset failed", |_| start(Logged::RingRecovery(RingRecovery::Failed))),

    ("GPU %s begin!. Source: %d", reset_begun),
    ("GPU %s begin!", reset_begun),
    ("MODE1 reset", |_| start(Logged::ResetMode("mode 1"))),
    ("GPU mode1 reset failed", |_| reset_ended(false)),
    ("GPU mode1 reset", |_| start(Logged::ResetMode("mode 1"))),
    ("MODE2 reset", |_| start(Logged::ResetMode("mode 2"))),
    ("BACO reset", |_| start(Logged::ResetMode("BACO"))),
    ("VRAM is lost due to GPU reset", |_| start(Logged::VramLost)),
    ("GPU reset succeeded, trying to resume", |_| reset_ended(true)),
    ("GPU reset(%d) succeeded", |_| reset_ended(true)),
    ("GPU reset(%d) failed", |_| reset_ended(false)),
    ("GPU reset end with ret = -", |_| reset_ended(false)),
    ("GPU Recovery Failed", |_| reset_ended(false)),

    ("uncorrectable hardware error(", |_| hardware("an uncorrectable hardware error")),
    ("Uncorrectable hardware error(", |_| hardware("an uncorrectable hardware error")),
    ("%d uncorrectable hardware errors detected in %s block", |values| errors_in_block(values, 0)),
    ("socket: %d, die: %d %d uncorrectable hardware errors detected in %s block", |values| errors_in_block(values, 2)),
    ("socket: %d, die: %d, %d new uncorrectable hardware errors detected in %s block", |values| errors_in_block(values, 2)),
    ("poison is consumed by", |_| hardware("corrupt (poisoned) data was used")),
    ("GPU reset for %s RAS poison consumption", |_| hardware("corrupt (poisoned) data was used")),
    ("ERROR: GPU over temperature range", |_| hardware("a critical temperature, which shuts the host down")),
    ("ERROR: GPU HW Critical Temperature Fault", |_| hardware("a critical temperature, which shuts the host down")),
    ("device lost from bus", |_| hardware("the device fell off the bus")),

    ("WARN: GPU thermal throttling temperature reached, expect performance decrease. %t", |values| throttle(values, true)),
    ("WARN: GPU is throttled, expect performance decrease. %t", |values| throttle(values, values.bytes(0) != Some(b"PPT."))),

    ("Runlist is getting oversubscribed due to%t. Expect", too_many_queues),
    ("Runlist is getting oversubscribed.", too_many_queues),
    ("No more SDMA queue to allocate", |_| start(Logged::Oversubscribed("no copy (SDMA) queue was left".into()))),

    ("added device %x:%x", |values| start(Logged::DeviceId(values.number(1, 16)?.try_into().ok()?))),
];

/// Older drivers named the process in a fault's first line.
#[rustfmt::skip]
const OF_OLDER_DRIVERS: &[Row] = &[
    ("[%s] page fault (src_id:%d ring:%d vmid:%d pasid:%d, for process %n pid %d thread %n pid %d)", |values| fault(values, 4)),
    ("[%s] %s page fault (src_id:%d ring:%d vmid:%d pasid:%d, for process %n pid %d thread %n pid %d)", |values| fault(values, 5)),
    ("[%s] page fault (src_id:%d ring:%d vmid:%d pasid:%d,", |values| fault(values, 4)),
    ("[%s] %s page fault (src_id:%d ring:%d vmid:%d pasid:%d,", |values| fault(values, 5)),
];

/// The messages that other parts of the kernel write, which have no prefix.
const OF_THE_KERNEL: &[Row] = &[
    ("workqueue: %s [amdgpu] hogged CPU for >%dus %d times", busy_worker),
    ("gmc_v%s_process_interrupt: %d callbacks suppressed", |values| {
        start(Logged::MoreFaults(values.number(1, 10)?))
    }),
    ("Linux version %d.%s", |values| {
        let release = [values.bytes(0)?, values.bytes(1)?].join(&b'.');
        start(Logged::KernelRelease(Text::new(release)))
    }),
];

/// Every line that can fit a row holds one of these.
pub(super) const NEEDLES: [&str; 4] = ["amdgpu", "gmc_v", "Linux version", "kfd kfd"];

const RESTORE_WORKERS: [&str; 4] = [
    "svm_range_restore_work",
    "svm_range_deferred_list_work",
    "amdgpu_amdkfd_restore_userptr_worker",
    "restore_process_worker",
];

fn text(values: &Values, index: usize) -> Option<Text> {
    values.bytes(index).map(Text::new)
}

fn start(logged: Logged) -> Option<Part> {
    Some(Part::Start(logged, None))
}

fn process(values: &Values, name_at: usize) -> Option<(Pid, Text)> {
    Some((Pid::new(values.number(name_at + 1, 10)?.try_into().ok()?)?, text(values, name_at)?))
}

fn fault(values: &Values, pasid_at: usize) -> Option<Part> {
    let fault = Fault { pasid: values.number(pasid_at, 10), ..Fault::default() };
    Some(Part::Start(Logged::Fault(fault), process(values, pasid_at + 1)))
}

fn hang(hang: Hang) -> Option<Part> {
    start(Logged::Hang(hang))
}

fn reset_begun(values: &Values) -> Option<Part> {
    (values.bytes(0)? == b"reset").then_some(())?;
    start(Logged::ResetBegun(values.number(1, 10).and_then(ResetCause::from_number)))
}

fn reset_ended(has_succeeded: bool) -> Option<Part> {
    start(Logged::ResetEnded { has_succeeded })
}

fn hardware(words: &str) -> Option<Part> {
    start(Logged::HardwareError(words.into()))
}

fn errors_in_block(values: &Values, count_at: usize) -> Option<Part> {
    values.number(count_at, 10).filter(|&count| count > 0)?;
    hardware(&format!("an uncorrectable error in the {} block", text(values, count_at + 1)?))
}

fn throttle(values: &Values, is_thermal: bool) -> Option<Part> {
    let limits = values.bytes(0).and_then(|limits| limits.strip_suffix(b"."));
    start(Logged::Throttle { limits: Text::new(limits.unwrap_or(b"not named")), is_thermal })
}

fn too_many_queues(values: &Values) -> Option<Part> {
    let why = text(values, 0).map(|why| format!(" ({why})")).unwrap_or_default();
    start(Logged::Oversubscribed(format!("the scheduler had more queues than fit at once{why}")))
}

fn busy_worker(values: &Values) -> Option<Part> {
    let worker = RESTORE_WORKERS.iter().find(|name| Some(name.as_bytes()) == values.bytes(0))?;
    start(Logged::BusyWorker(worker, values.number(2, 10).unwrap_or(1)))
}

/// A line that was cut short counts only if every row that it could be says the same.
fn look_up<'a>(rows: impl Iterator<Item = &'a Row>, message: &[u8]) -> Option<Part> {
    let mut if_cut = Vec::new();
    for (pattern, read) in rows {
        match fit(pattern, message) {
            Some(values) if values.is_cut => if_cut.push(read(&values)),
            Some(values) => return read(&values),
            None => {}
        }
    }
    if_cut.dedup();
    if_cut.pop().filter(|_| if_cut.is_empty())?
}

/// Splits off `amdgpu 0000:2d:00.0: `, or one of the driver's prefixes that name no device.
pub(super) fn driver_prefix(line: &[u8]) -> Option<(Option<PciAddress>, &[u8])> {
    let (first, rest) = first_word(line);
    let (second, after_second) = first_word(rest);
    match (first, second) {
        (b"amdgpu:", _) => Some((None, rest)),
        (b"kfd", b"kfd:") => Some((None, after_second)),
        (b"amdgpu", [pci @ .., b':']) => {
            Some((Some(str::from_utf8(pci).ok()?.parse().ok()?), after_second))
        }
        (_, b"[amdgpu]]") if first.starts_with(b"[drm:") => Some((None, after_second)),
        _ => None,
    }
}

/// Reads one line of the kernel's, which has no stamp in front.
pub(super) fn read(line: &[u8]) -> Option<(Option<PciAddress>, Part)> {
    // A pager marks a line that it has cut.
    let line = line.strip_suffix(b">").unwrap_or(line).trim_ascii_end();
    let Some((pci, mut message)) = driver_prefix(line) else {
        return Some((None, look_up(OF_THE_KERNEL.iter(), line)?));
    };
    // rsyslog writes a tab as `#011`, and `{1}` is the number of a hardware error.
    while let Some(rest) = ["amdgpu:", "[drm]", "*ERROR*", "#011"]
        .iter()
        .find_map(|mark| message.strip_prefix(mark.as_bytes()))
        .or_else(|| message.strip_prefix(b"{")?.splitn(2, |&byte| byte == b'}').nth(1))
    {
        message = rest.trim_ascii_start();
    }
    let named = PROCESS.iter().find_map(|pattern| fit(pattern, message));
    let part = named.map(|values| Part::Process(process(&values, 0)));
    Some((pci, part.or_else(|| look_up(OF_THE_DRIVER.iter().chain(OF_OLDER_DRIVERS), message))?))
}

impl Part {
    /// Its usual place among the messages of a crash, which tells a log's order where the stamps do not.
    pub(super) fn place(&self) -> u8 {
        match self {
            Self::Start(Logged::Hang(_) | Logged::RingRecovery(_), _) => 6,
            Self::Start(Logged::ResetBegun(_), _) => 7,
            Self::Start(Logged::ResetMode(_), _) => 8,
            Self::Start(Logged::ResetEnded { .. }, _) => 9,
            Self::Start(..) => 0,
            Self::Process(_) => 1,
            Self::Address(_) => 2,
            Self::Status => 3,
            Self::Client(_) => 4,
            Self::IsWrite(_) => 5,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const ONLY_AFTER_6_12: [&str; 8] = [
        "MES(%d, %d) failed to respond to msg=%s",
        "failed to remove queue from MES",
        "Ring %s reset succeeded",
        "Ring %s reset failed",
        "GPU %s begin!. Source: %d",
        "Uncorrectable hardware error(",
        "Runlist is getting oversubscribed due to%t. Expect",
        "Process %n pid %d thread %n pid %d",
    ];

    /// The text without white space, the joints of string literals, and the letters after a `%`.
    fn outline(text: &str) -> String {
        let text: String = text.replace("\\t", "").split_whitespace().collect();
        let text = text.replace("\"\"", "").replace("%ps", "%s").replace("%s%s%s%s", "%s");
        let is_modifier = |c: char| c.is_ascii_digit() || c == 'l';
        let mut pieces = text.split('%');
        let first = pieces.next().unwrap().to_owned();
        pieces.fold(first, |all, piece| {
            let mut rest = piece.trim_start_matches(is_modifier).chars();
            rest.next();
            all + "%" + rest.as_str()
        })
    }

    /// The lines with a string literal or a worker's name. A mark for each other keeps literals apart.
    fn quotes(source: &str) -> String {
        let is_wanted = |line: &str| line.contains('"') || line.contains("_work");
        source.lines().map(|line| if is_wanted(line) { line } else { ";" }).collect()
    }

    fn sources(folder: &Path) -> String {
        let read = |path: &Path| match path.is_dir() {
            true => sources(path),
            false if path.extension().is_none_or(|extension| extension != "c") => String::new(),
            false => outline(&quotes(&String::from_utf8_lossy(&std::fs::read(path).unwrap()))),
        };
        folder.read_dir().unwrap().map(|entry| read(&entry.unwrap().path())).collect()
    }

    #[test]
    #[ignore = "needs the kernels' source: run tests/log-messages"]
    fn every_text_is_in_the_kernels_source() {
        let folders = std::env::var("KFD_KERNEL_SOURCES").unwrap();
        let kernels: Vec<_> = folders.lines().map(|folder| sources(Path::new(folder))).collect();
        // A pattern can end with the sign of a number, which the source has only as `%d`.
        let has = |source: &String, pattern: &str| {
            source.contains(&format!("\"{}", outline(pattern.trim_end_matches('-'))))
        };
        let anywhere = |pattern: &str| {
            // Some messages start with the number of a hardware error.
            let numbered = format!("{{%d}} {pattern}");
            kernels.iter().any(|source| has(source, pattern) || has(source, &numbered))
        };
        let others = ["workqueue: %s hogged CPU for >%dus %d times", "%s: %d callbacks suppressed"];
        let patterns = OF_THE_DRIVER.iter().map(|row| row.0).chain(PROCESS).chain(others);
        // The two kernels from later Debian suites can be out of reach. Then only their own texts are excused.
        let excused: &[&str] = if kernels.len() < 4 { &ONLY_AFTER_6_12 } else { &[] };
        let missing: Vec<_> =
            patterns.filter(|pattern| !anywhere(pattern) && !excused.contains(pattern)).collect();
        assert!(missing.is_empty(), "no kernel has {missing:#?}");

        for (source, folder) in kernels.iter().zip(folders.lines()) {
            let parts = OF_THE_DRIVER.iter().filter(|row| has(source, row.0));
            let parts: Vec<_> = parts.filter_map(|row| (row.1)(&Values::default())).collect();
            let says = |is_it: fn(&Logged) -> bool| {
                parts.iter().any(|part| matches!(part, Part::Start(logged, _) if is_it(logged)))
            };
            assert!(
                says(|logged| matches!(logged, Logged::Fault(_)))
                    && says(|logged| matches!(logged, Logged::Hang(Hang::Mes(_))))
                    && says(|logged| matches!(logged, Logged::Hang(Hang::Preemption)))
                    && says(|logged| matches!(logged, Logged::ResetEnded { .. }))
                    && says(|logged| matches!(logged, Logged::HardwareError(_)))
                    && says(|logged| matches!(logged, Logged::Throttle { .. }))
                    && says(|logged| matches!(logged, Logged::Oversubscribed(_)))
                    && PROCESS.iter().any(|pattern| has(source, pattern))
                    && ["GPU %s begin!", "ring %s timeout, signaled"]
                        .iter()
                        .all(|one| has(source, one))
                    && RESTORE_WORKERS.iter().all(|name| source.contains(&format!("void{name}("))),
                "{folder} words one kind of message in a new way"
            );
        }
    }
}
