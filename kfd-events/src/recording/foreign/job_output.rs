//! Finds the fatal errors of the ROCm runtime in a job's output, wherever in a line they stand.
//!
//! The texts are those of `libhsa-runtime64` and `libamdhip64`, and a test on the null GPU checks them
//! against the real libraries.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use memchr::memmem;

use super::pattern::{Values, fit};
use crate::decode::MAX_LINE;
use crate::event::log::job_error::{JobError, JobErrorKind as Kind};
use crate::event::log::{LogEntry, Logged};
use crate::event::text::Text;
use crate::event::units::Pid;

/// Every line that is read holds one of these, and its message starts there.
pub(super) const NEEDLES: [&str; 10] = [
    "Memory access fault by GPU",
    "HW Exception by GPU",
    "Memory critical error by",
    "borting with error",
    "inactivated due to async error",
    "Queue error - ",
    "HIP error: ",
    "ROCm error: ",
    "HIP out of memory",
    LAUNCH,
];
/// With `AMD_LOG_LEVEL=3` the runtime names each kernel as it launches it.
const LAUNCH: &str = "ShaderName : ";
static FINDER: LazyLock<AhoCorasick> =
    LazyLock::new(|| AhoCorasick::new(NEEDLES).expect("the needles are few"));

/// No memory is ever mapped this low, so such an address is a null pointer with an offset.
const NULL_PAGES_END: u64 = 0x10000;
/// With more VRAM than this free, a launch lacked some other resource.
const LITTLE_VRAM_MB: u64 = 1024;
/// A message can be wrapped over this many more lines.
const MOST_CONTINUATIONS: usize = 5;

/// The part of a status's name after `HSA_STATUS_ERROR_`.
const STATUSES: [(&str, Kind); 11] = [
    ("MEMORY_FAULT", Kind::MemoryFault),
    ("MEMORY_APERTURE_VIOLATION", Kind::Aperture),
    ("EXCEPTION", Kind::Trap),
    ("ILLEGAL_INSTRUCTION", Kind::IllegalInstruction),
    ("OUT_OF_RESOURCES", Kind::OutOfResources),
    ("OUT_OF_REGISTERS", Kind::BadLaunch),
    ("INVALID_PACKET_FORMAT", Kind::BadLaunch),
    ("INVALID_ALLOCATION", Kind::BadLaunch),
    ("INVALID_ISA", Kind::BadLaunch),
    ("INCOMPATIBLE_ARGUMENTS", Kind::BadLaunch),
    ("INVALID_CODE_OBJECT", Kind::NoCodeForGpu),
];
/// How `hipGetErrorString` words the errors that frameworks pass on.
const HIP_ERRORS: [(&str, Kind); 7] = [
    ("an illegal memory access", Kind::MemoryFault),
    ("out of memory", Kind::OutOfVram),
    ("device-side assert", Kind::Trap),
    ("invalid device function", Kind::NoCodeForGpu),
    ("no kernel image is available", Kind::NoCodeForGpu),
    ("uncorrectable ECC error", Kind::Ecc),
    ("unspecified launch failure", Kind::Other),
];

/// The message in a line, after the `[pid:…]` that newer runtimes put before it.
fn find(line: &[u8]) -> Option<Vec<u8>> {
    let (before, message) = line.split_at(FINDER.find(line)?.start());
    let message = message.split(|&byte| byte == b'\r').next()?.trim_ascii_end();
    let marks = [
        after(before, "[pid:%d").map(|pid| ("[pid:", pid, "] ")),
        after(before, "Queue 0x%x").map(|queue| ("Queue 0x", queue, " ")),
    ];
    let marks = marks.into_iter().flatten().flat_map(|(start, values, end)| {
        [start.as_bytes(), values.bytes(0).unwrap_or_default(), end.as_bytes()]
    });
    let mut kept = Vec::from_iter(marks.chain([message]).flatten().copied());
    kept.truncate(MAX_LINE);
    Some(kept)
}

/// Fits a pattern from the place where its first words stand.
fn after<'a>(text: &'a [u8], pattern: &str) -> Option<Values<'a>> {
    let start = pattern.split('%').next()?;
    fit(pattern, &text[memmem::rfind(text, start.as_bytes())?..]).filter(|values| !values.is_cut)
}

fn number(text: &[u8], pattern: &str) -> Option<u64> {
    after(text, pattern)?.number(0, if pattern.contains("%x") { 16 } else { 10 })
}

/// The error, and whether its line is all there.
fn parse(text: &[u8]) -> Option<(JobError, bool)> {
    let found = FINDER.find(text)?;
    let (needle, rest) = (NEEDLES[found.pattern().as_usize()], &text[found.end()..]);
    let node = number(text, "node-%d").and_then(|node| node.try_into().ok());
    let handle = number(text, "handle: 0x%x)").or_else(|| number(text, "Queue 0x%x"));
    let error = |kind| JobError { node, handle, ..JobError::new(kind) };
    let has = |words: &str| memmem::find(rest, words.as_bytes()).is_some();

    Some(match needle {
        "Memory access fault by GPU" | "Memory critical error by" => {
            let reason = after(rest, "Reason: %t.").and_then(|values| values.text(0));
            let is_whole = reason.is_some();
            // An address that a cut line ends in may be only the start of one.
            let address = number(rest, "address 0x%x")
                .filter(|_| has("Reason") || rest.ends_with(b"."))
                .or(has("(nil)").then_some(0));
            let kind = match address {
                _ if needle == "Memory critical error by" => Kind::HostMemory,
                _ if has("ECC failure") => Kind::Ecc,
                _ if has("hang recovery") => Kind::Hang,
                Some(..NULL_PAGES_END) => Kind::NullAddress,
                _ => Kind::MemoryFault,
            };
            let reason = reason.filter(|reason| reason.as_bytes() != b"Unknown");
            (JobError { address, reason, ..error(kind) }, is_whole)
        }
        "HW Exception by GPU" => {
            (error(if has("ECC") { Kind::Ecc } else { Kind::Hang }), has("ECC") || has("Hang"))
        }
        "borting with error" | "inactivated due to async error" | "Queue error - " => {
            let name = after(text, "HSA_STATUS_ERROR%s").and_then(|values| values.bytes(0));
            let name = name.map(|name| {
                name.split(|byte| !(byte.is_ascii_uppercase() || *byte == b'_'))
                    .next()
                    .unwrap_or_default()
            });
            // Many programs abort with an error. Only the runtime does so for a queue or a status.
            if name.is_none() && handle.is_none() && needle != "inactivated due to async error" {
                return None;
            }
            let known = STATUSES.iter().find(|(known, _)| {
                name.and_then(|name| name.strip_prefix(b"_")) == Some(known.as_bytes())
            });
            let free_mb = number(rest, "Free mem : %d MB");
            let kind = match known.map_or(Kind::Other, |row| row.1) {
                Kind::OutOfResources if free_mb.is_some_and(|mb| mb < LITTLE_VRAM_MB) => {
                    Kind::OutOfVram
                }
                kind => kind,
            };
            let code = number(rest, "ode: 0x%x");
            let reason = name.map(|name| {
                let code = code.map(|code| format!(", {code:#x}")).unwrap_or_default();
                Text::new([b"HSA_STATUS_ERROR", name, code.as_bytes()].concat())
            });
            let last_kernel = after(rest, "kernel: %t]").and_then(|values| values.text(0));
            let is_whole = match needle {
                "borting with error" => {
                    code.is_some() && (kind != Kind::OutOfResources || free_mb.is_some())
                }
                _ => name.is_some(),
            };
            (JobError { reason, free_mb, last_kernel, ..error(kind) }, is_whole)
        }
        "HIP out of memory" => {
            (JobError { is_from_framework: true, ..JobError::new(Kind::OutOfVram) }, true)
        }
        "HIP error: " | "ROCm error: " => {
            let (words, kind) =
                HIP_ERRORS.iter().find(|(words, _)| rest.starts_with(words.as_bytes()))?;
            (
                JobError {
                    reason: Some(Text::new(words)),
                    is_from_framework: true,
                    ..JobError::new(*kind)
                },
                true,
            )
        }
        _ => return None,
    })
}

pub(crate) fn error_in(line: &[u8]) -> Option<LogEntry> {
    entry(vec![find(line)?])
}

/// The error that a recording kept as these lines: perhaps a launch, and then the message.
pub(crate) fn recorded_error<'a>(lines: impl Iterator<Item = Cow<'a, [u8]>>) -> Option<LogEntry> {
    entry(lines.map(Cow::into_owned).collect())
}

fn pid_of(message: &[u8]) -> Option<Pid> {
    fit("[pid:%d]", message)?.pid(0)
}

fn entry(lines: Vec<Vec<u8>>) -> Option<LogEntry> {
    let (message, earlier) = lines.split_last()?;
    let (mut error, _) = parse(message)?;
    let launched = || after(earlier.first()?, "ShaderName : %t")?.text(0);
    error.last_kernel = error.last_kernel.or_else(launched);
    let process = pid_of(message).map(|pid| (pid, Text::new("")));
    Some(LogEntry { process, lines, ..LogEntry::new(Logged::Job(error)) })
}

/// `T` is what the caller knows of a line, and gets back with the error that began in it.
#[derive(Debug)]
pub(crate) struct JobOutput<T> {
    last_launch: Option<Vec<u8>>,
    /// A message whose end has not come yet, and the lines that have followed it.
    unfinished: Option<(T, Vec<u8>, Vec<Vec<u8>>)>,
}

impl<T> Default for JobOutput<T> {
    fn default() -> Self {
        Self { last_launch: None, unfinished: None }
    }
}

impl<T> JobOutput<T> {
    pub(crate) fn is_in_a_message(&self) -> bool {
        self.unfinished.is_some()
    }

    pub(crate) fn line(
        &mut self,
        line: &[u8],
        about: impl FnOnce() -> T,
        sink: &mut dyn FnMut(T, LogEntry),
    ) {
        let message = find(line);
        let is_new = message.as_ref().is_some_and(|message| parse(message).is_some());
        if !is_new && let Some((_, start, rest)) = &mut self.unfinished {
            rest.push(line[..line.len().min(MAX_LINE)].trim_ascii().to_vec());
            // A line can be broken inside a word or between two, and a pattern's space fits both.
            let whole = [" ", ""].into_iter().filter_map(|joint| {
                let joined =
                    find(&[std::slice::from_ref(start), rest].concat().join(joint.as_bytes()))?;
                let (error, is_whole) = parse(&joined)?;
                is_whole.then_some((
                    (
                        error.kind != Kind::Other,
                        error.node.is_some(),
                        error.handle.is_some(),
                        error.address,
                    ),
                    joined,
                ))
            });
            match whole.rev().max_by_key(|(detail, _)| *detail) {
                Some((_, joined)) => *start = joined,
                None if rest.len() < MOST_CONTINUATIONS => return,
                None => {}
            }
            return self.finish(sink);
        }
        let Some(message) = message else { return };
        if let Some((_, is_whole)) = parse(&message) {
            self.finish(sink);
            self.unfinished = Some((about(), message, Vec::new()));
            if is_whole {
                self.finish(sink);
            }
        } else if memmem::find(&message, LAUNCH.as_bytes()).is_some() {
            self.last_launch = Some(message);
        }
    }

    pub(crate) fn finish(&mut self, sink: &mut dyn FnMut(T, LogEntry)) {
        let Some((about, message, _)) = self.unfinished.take() else { return };
        let launch = self.last_launch.take_if(|launch| pid_of(launch) == pid_of(&message));
        if let Some(entry) = entry(launch.into_iter().chain([message]).collect()) {
            sink(about, entry);
        }
    }
}
