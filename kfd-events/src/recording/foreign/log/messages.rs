//! Turns a log's whole lines, the oldest first, into notes.

use super::date::Calendar;
use super::prefix::{Prefixed, Speaker, without_quoting};
use super::stamps::{Clock, Stamps};
use super::unknown_prefix::misplaced_message;
use crate::decode::MAX_LINE;
use crate::decode::kernel_line::malformed;
use crate::event::item::{Flaw, Item};
use crate::event::line::Origin;
use crate::event::log::LogEntry;
use crate::event::log::boot::{Boot, Host};
use crate::event::note::{Fact, Note};
use crate::event::text::Text;
use crate::event::units::{BootTime, Pid};
use crate::recording::escapes::unescape;
use crate::recording::foreign::job_output::JobOutput;
use crate::recording::foreign::kernel_messages::{Entries, ParsedLine};
use crate::recording::header::{Format, Header};

/// `dmesg` and the journal indent what follows a newline in a message by at least this much.
const CONTINUATION: &[u8] = b"        ";

/// Where and when a job's line was written, and by which process.
type JobLine = (Boot, BootTime, Option<(Pid, Text)>);

#[derive(Debug)]
pub(super) struct Messages {
    pub(super) stamps: Stamps,
    entries: Entries,
    jobs: JobOutput<JobLine>,
    pub(super) header: Header,
    /// Set if the kernel's lines are all inside those of a program that ran `dmesg`.
    is_relayed: bool,
    pub(super) has_kernel_line: bool,
    pub(super) has_job_error: bool,
    has_untimed_message: bool,
}

fn split(line: &[u8], is_relayed: bool) -> Prefixed<'_> {
    let line = without_quoting(line);
    let prefixed = Prefixed::split(&line[..line.len().min(MAX_LINE)]);
    if is_relayed { prefixed.or_relayed() } else { prefixed }
}

impl Messages {
    /// Settles the clock and the header from the log's first lines, which are still to be pushed.
    pub(super) fn new(calendar: &Calendar, sample: &[Vec<u8>]) -> Self {
        let lines = |is_relayed| sample.iter().map(move |line| split(line, is_relayed));
        let has_kernel_line =
            |is_relayed| lines(is_relayed).any(|line| line.speaker == Speaker::Kernel);
        let is_relayed = !has_kernel_line(false) && has_kernel_line(true);
        let lines = Vec::from_iter(lines(is_relayed));
        let kernels = Vec::from_iter(lines.iter().filter(|line| match line.speaker {
            Speaker::Unknown => ParsedLine::read(line.message).is_some(),
            speaker => speaker == Speaker::Kernel,
        }));

        let deciding = if kernels.is_empty() { Vec::from_iter(&lines) } else { kernels.clone() };
        let has_date =
            |line: &Prefixed| line.date.is_some_and(|date| date.unix_ns(calendar, None).is_some());
        let dated = deciding.iter().filter(|line| has_date(line)).count();
        let with_uptime = deciding.iter().filter(|line| line.uptime_ns.is_some()).count();
        let clock = if dated > 0 && dated >= with_uptime { Clock::Wall } else { Clock::Uptime };

        let mut stamps = Stamps::new(calendar.clone(), clock);
        lines.iter().for_each(|line| _ = stamps.take(line, false));
        let mut hosts = Vec::from_iter(deciding.iter().filter_map(|line| line.host()));
        hosts.dedup();
        let is_syslog = lines.iter().any(|line| {
            line.speaker == Speaker::Program && line.host().is_some() && line.program().is_some()
        });
        let header = Header {
            format: if kernels.is_empty() && !is_syslog {
                Format::JobOutput
            } else {
                Format::KernelLog
            },
            host: hosts
                .pop()
                .filter(|_| hosts.is_empty())
                .and_then(|host| host.name().map(Into::into)),
            started: stamps.extent.map(|(first, _)| BootTime::from_nanos(first)),
            wall_clock_offset: (clock == Clock::Wall).then_some(0),
            assumption: stamps.gaps.assumption().filter(|_| clock == Clock::Wall),
            ..Header::default()
        };
        Self {
            stamps: Stamps::new(calendar.clone(), clock),
            entries: Entries::default(),
            jobs: JobOutput::default(),
            header,
            is_relayed,

            has_kernel_line: false,
            has_job_error: false,
            has_untimed_message: false,
        }
    }

    pub(super) fn push(&mut self, line: &[u8], sink: &mut dyn FnMut(Item)) {
        let prefixed = split(line, self.is_relayed);
        let is_continued = prefixed.speaker == Speaker::Unknown
            && line.starts_with(CONTINUATION)
            && self.stamps.extent.is_some();
        let may_be_kernels = prefixed.speaker != Speaker::Program && !is_continued;
        let parsed =
            may_be_kernels.then(|| ParsedLine::read(&unescape(prefixed.message))).flatten();
        // Without the kernel's prefix, prose that names the driver is no line of the kernel's.
        let parsed = parsed.filter(|parsed| {
            prefixed.speaker == Speaker::Kernel || !parsed.only_names_the_driver()
        });
        let (boot, stamp) =
            self.stamps.take(&prefixed, parsed.as_ref().is_some_and(ParsedLine::begins_a_boot));
        let time = BootTime::from_nanos(stamp.unwrap_or(0));
        self.has_kernel_line |= prefixed.speaker == Speaker::Kernel;

        if let Some(parsed) = parsed {
            self.has_kernel_line |= parsed.is_known_message() || parsed.has_driver_prefix();
            self.has_untimed_message |= stamp.is_none() && parsed.is_known_message();
            self.entries.push(&boot, time, parsed, sink);
        } else if may_be_kernels
            && prefixed.speaker == Speaker::Unknown
            && misplaced_message(prefixed.message).is_some()
        {
            self.has_kernel_line = true;
            sink(malformed(
                &line[..line.len().min(MAX_LINE)],
                Origin::default(),
                Flaw::UnknownLogPrefix,
            ));
        } else {
            // Ranks have labels of their own, which must not keep their copies of an error apart.
            let boot = || {
                if matches!(boot.host, Some(Host::Name(_))) {
                    boot.clone()
                } else {
                    Boot::default()
                }
            };
            let mut sink = job_sink(&mut self.entries, &mut self.has_job_error, sink);
            self.jobs.line(line, || (boot(), time, prefixed.program()), &mut sink);
        }
    }

    /// Whether the next line is needed even if it has no needle.
    pub(super) fn needs_next_line(&self) -> bool {
        self.stamps.has_deltas || self.jobs.is_in_a_message()
    }

    /// `is_whole` is false if the input broke off, so that the log has no end.
    pub(super) fn finish(&mut self, is_whole: bool, sink: &mut dyn FnMut(Item)) {
        self.jobs.finish(&mut job_sink(&mut self.entries, &mut self.has_job_error, sink));
        self.entries.flush(sink);
        if is_whole {
            let time = BootTime::from_nanos(self.stamps.extent.map_or(0, |(_, last)| last));
            sink(Item::Note(Note { time, fact: Fact::End }));
        }
    }

    pub(super) fn remarks(&self) -> impl Iterator<Item = &'static str> {
        let remarks = [
            (
                self.stamps.gaps.is_unreadable && self.has_untimed_message,
                "some dates could not be read; save the log with LC_ALL=C",
            ),
            (
                self.has_untimed_message && self.stamps.extent.is_some(),
                "some messages have no time, or another kind of stamp than the rest",
            ),
        ];
        remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark))
    }
}

fn job_sink(
    entries: &mut Entries,
    has_job_error: &mut bool,
    sink: &mut dyn FnMut(Item),
) -> impl FnMut(JobLine, LogEntry) {
    |(boot, time, program), entry| {
        *has_job_error = true;
        // The runtime's own pid is of the job's namespace, and the journal's is of the host.
        let entry = LogEntry { process: program.or(entry.process.clone()), ..entry };
        entries.push_whole(&boot, time, entry, sink);
    }
}
