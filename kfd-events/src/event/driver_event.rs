//! One line of the driver's, typed.

use super::codes::Outcome;
use super::detail::Detail;
use super::encode::{Wording, encode, usual_id};
use super::kind::EventKind;
use super::lane::Lane;
use super::line::{Line, Origin};
use super::text::Text;
use super::units::{BootTime, GpuId, Location, Pid, Tid};

/// Something that the driver reported.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The driver's stamp, or the moment of reading for the kinds that have none. `None` only for
    /// those kinds in a file of bare lines.
    pub time: Option<BootTime>,
    /// The GPU that the line names, else the one whose descriptor delivered it. `None` only in a
    /// file that does not say.
    pub gpu: Option<GpuId>,
    /// The process, as the line numbers it. A [`Session`](crate::Session) makes this the pid on
    /// the host, also where the driver names only a thread, or `None` if it cannot tell which
    /// process is meant.
    pub pid: Option<Pid>,
    /// What happened.
    pub detail: Detail,
    pub(crate) line: Line,
    /// How many bytes at the end of the line were not understood.
    pub(crate) extra_len: u16,
    /// A runtime log's own number for the GPU.
    pub(crate) local_gpu: Option<u16>,
    /// Whether an observer has replaced the line's own number in `pid`.
    pub(crate) is_renumbered: bool,
    /// Whether it was read from an adopted descriptor, whose owner is then in `pid`.
    pub(crate) is_adopted: bool,
}

impl Event {
    /// The kind, or `None` for [`Detail::Dropped`] and [`Detail::Unknown`].
    pub fn kind(&self) -> Option<EventKind> {
        self.detail.kind()
    }

    /// The line that this was decoded from.
    pub fn line(&self) -> &Line {
        &self.line
    }

    /// Trailing fields from a driver that is newer than this crate. Normally empty.
    pub fn extra(&self) -> &[u8] {
        let line = self.line.as_bytes();
        &line[line.len().saturating_sub(self.extra_len.into())..]
    }

    /// The GPU, also where only a runtime log's number for it is known.
    pub fn location(&self) -> Option<Location> {
        self.gpu.map(Location::Gpu).or(self.local_gpu.map(|n| Location::LocalGpu(n.into())))
    }

    /// The thread and its name, for the kinds that name one instead of a process.
    pub fn task(&self) -> Option<(Tid, &Text)> {
        match &self.detail {
            Detail::VmFault { tid, task }
            | Detail::ProcessStart { tid, task }
            | Detail::ProcessEnd { tid, task } => Some((*tid, task)),
            _ => None,
        }
    }

    /// The line's own number for the process, where a [`Session`](crate::Session) found that it
    /// is not, or may not be, the pid on the host.
    pub fn namespace_pid(&self) -> Option<Pid> {
        self.is_renumbered.then(|| self.number_in_line()).flatten()
    }

    fn number_in_line(&self) -> Option<Pid> {
        let word = self.line.as_bytes().split(|&byte| byte == b' ').nth(2)?;
        Pid::new(str::from_utf8(word.strip_prefix(b"-")?).ok()?.parse().ok()?)
    }

    /// Says whose event this is. `None` means that it cannot be told.
    pub(crate) fn set_owner(&mut self, owner: Option<Pid>) {
        self.is_renumbered |= self.pid.is_some() && self.pid != owner && self.task().is_none();
        self.pid = owner;
    }

    /// Puts the line's own number back in `pid`, and returns the adopted process that stood there.
    pub(crate) fn take_adoptee(&mut self) -> Option<Pid> {
        let adoptee = self.pid.filter(|_| std::mem::take(&mut self.is_adopted))?;
        self.pid = self.namespace_pid().or(self.pid).filter(|_| self.task().is_none());
        self.is_renumbered = false;
        Some(adoptee)
    }

    /// A number that differs between the runs that wrote to one runtime log, and is otherwise 0.
    /// It is the GPU's handle, which is a pointer.
    pub(crate) fn run_tag(&self) -> u64 {
        let handle = || {
            let line = self.local_gpu.and_then(|_| str::from_utf8(self.line.as_bytes()).ok())?;
            u64::from_str_radix(line.split_once("(0x")?.1.split_once(')')?.0, 16).ok()
        };
        handle().unwrap_or(0)
    }

    /// Whether this came from an `HSA_SVM_PROFILE` log, which drops some of the driver's fields.
    pub(crate) fn is_from_runtime_log(&self) -> bool {
        self.line.as_bytes().starts_with(b"ROCr")
    }

    /// A short name for what this is: the `event` key in JSON.
    pub fn name(&self) -> &'static str {
        match (self.kind(), &self.detail) {
            (Some(kind), _) => kind.name(),
            (None, Detail::Dropped { .. }) => "dropped",
            (None, _) => "unknown",
        }
    }

    /// An event for your own tests. It needs no simulator.
    ///
    /// Its [`line`](Self::line) is the one that a recent driver would write. A recording keeps that
    /// line, so it replays with whole 4096-byte pages, and with names cut as the driver cuts them.
    ///
    /// ```
    /// use kfd_events::{BootTime, Detail, Event, EvictionTrigger, GpuId, Pid};
    ///
    /// let (time, gpu) = (BootTime::from_nanos(7), GpuId::new(0xbeef).unwrap());
    /// let event = Event::new(time, gpu, Pid::new(42), Detail::queue_eviction(EvictionTrigger::Ttm));
    /// assert_eq!(event.line().as_bytes(), b"9 7 -42 beef 2");
    /// ```
    pub fn new(time: BootTime, gpu: GpuId, pid: Option<Pid>, detail: Detail) -> Self {
        let is_retry = matches!(detail, Detail::QueueRestore { rescheduled: true });
        let lacks_outcome =
            matches!(detail, Detail::MigrateEnd { outcome: Outcome::NotReported, .. });
        let wording = Wording {
            id: usual_id(&detail),
            has_reset_cause: true,
            has_migration_error: !lacks_outcome,
            restore_flag: if is_retry { " R" } else { " 0" },
        };
        let lane = detail.kind().and_then(|kind| {
            Lane::ALL.into_iter().find(|lane| lane.events().contains(kind.mask()))
        });
        let origin = Origin { gpu: Some(gpu), lane, read_at: Some(time) };
        Self {
            line: Line::new(&encode(&wording, time, gpu, pid, &detail), origin),
            time: Some(time),
            gpu: Some(gpu),
            pid,
            detail,
            extra_len: 0,
            local_gpu: None,
            is_renumbered: false,
            is_adopted: false,
        }
    }
}
