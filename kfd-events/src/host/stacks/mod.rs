//! Asks the kernel who raises each eviction.
//!
//! The driver raises one in the context of the task that changed the pages, so a probe there sees
//! the culprit. One BPF program serves all CPUs. Sampling with `perf` would need a probe for each,
//! and the kernel takes tens of milliseconds to remove every one.
//!
//! - A small BPF program runs at the entry to `kfd_smi_event_queue_eviction` and at its return, and reads no
//!   argument. A line belongs to the task that was inside at its stamp. If two were, it gets no cause.
//! - Three more, at `kgd2kfd_schedule_evict_and_restore_process`, `amdgpu_evict_flags` and `amdgpu_bo_move`, show
//!   what led to a TTM eviction. The last reads an argument, so it is placed only on x86-64 and arm64.
//! - The probes belong to descriptors, so they go with the process, even after `kill -9`.
//! - The thread that reads events takes no part.
//! - The kernel's queue holds the stacks of 4,096 eviction lines. If it overflows, the tool says so, and those
//!   stalls are `unknown`.
//! - Recordings hold the names of tasks and functions, and no kernel address.
//!
//! - For a stall that a job caused itself, the probe copies the registers and the top 16 to 20 KiB of the stack, at
//!   most once in 20 ms for a process. A thread unwinds the copy with the binaries' own tables, so no frame
//!   pointers are needed. Only the names are kept.
//! - It needs x86-64, Linux 5.15 with BTF, and the host's pid namespace. The process must still be there a moment
//!   later.
//! - A stripped function is left out, and Python's own frames are not shown. The walk ends at generated code or a
//!   signal handler.

mod assembler;
mod calls;
mod frames;
mod program;
mod symbols;
mod ttm;
mod user;

use std::collections::HashMap;
use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;

use crate::event::cause::{Cause, Culprit, StackGap};
use crate::event::codes::EvictionTrigger;
use crate::event::note::Note;
use crate::event::units::{BootTime, Pid};
use crate::sys::bpf::{self, Place, Queue};
use crate::sys::files::read_value;
use crate::topology::Topology;
use calls::{Calls, Inside};
use program::{Kind, Record, StackSample};
use symbols::Symbols;
use ttm::TtmActions;
use user::UserStacks;

/// Its arguments differ between kernels, so none is read.
const RAISES: &CStr = c"kfd_smi_event_queue_eviction";
/// This asks a worker to raise a TTM eviction.
const CLAIMS: &CStr = c"kgd2kfd_schedule_evict_and_restore_process";
/// TTM calls this for each buffer that it pushes out, in the task that needs the room.
const EVICTS_BUFFER: &CStr = c"amdgpu_evict_flags";
/// The same task calls this once it has host memory for the buffer. The second argument is `evict`.
const MOVES_BUFFER: &CStr = c"amdgpu_bo_move";
const PROBES: &str = "/sys/bus/event_source/devices/kprobe";
/// Each line takes two records.
const CAPACITY: u32 = 8192;
/// A call whose entry was lost is over within this long.
const AFTER_LOSS_NS: u64 = 10_000_000;
const MAX_VERDICTS: usize = 1024;

type Verdict = Option<(Cause, Vec<String>)>;

#[derive(Debug)]
pub(crate) struct Stacks {
    queue: Queue<{ program::WORDS }>,
    _probes: Vec<OwnedFd>,
    attached: BootTime,
    /// How many records have been taken since the queue was last empty.
    in_a_row: u32,
    calls: Calls,
    ttm: TtmActions,
    symbols: Symbols,
    /// `None` where the kernel cannot copy a job's own stack.
    user: Option<UserStacks>,
    verdicts: HashMap<Kind, HashMap<Vec<u64>, Verdict>>,
}

impl Stacks {
    pub(crate) fn attach() -> Result<Self, StackGap> {
        let source =
            read_value(format!("{PROBES}/type")).filter(|_| Path::new(Topology::SYSFS).exists());
        let format: Option<String> = read_value(format!("{PROBES}/format/retprobe"));
        let on_return =
            format.and_then(|bit| 1u64.checked_shl(bit.strip_prefix("config:")?.parse().ok()?));
        let (source, on_return) = source.zip(on_return).ok_or(StackGap::Unsupported)?;
        if read_value("/proc/sys/kernel/kptr_restrict") >= Some(2) {
            return Err(StackGap::HiddenSymbols);
        }
        let gap = |errno| match errno {
            Errno::ENOENT | Errno::ENOSYS | Errno::EINVAL => StackGap::Unsupported,
            errno => StackGap::Refused(errno as i32),
        };
        let (queue, symbols) = (Queue::new(CAPACITY).map_err(gap)?, Symbols::new().map_err(gap)?);
        let attach_with = |kind, function, config, captures| {
            bpf::attach(
                &program::assemble(kind, queue.descriptor(), captures),
                Place { function, source, config },
            )
            .map_err(gap)
        };
        let attach = |kind, function, config| attach_with(kind, function, config, None);
        let mut probes = vec![attach(Kind::Return, RAISES, on_return)?];
        // The copy needs Linux 5.15 with its type information, and the kernel's stack is worth having without it.
        let user = UserStacks::start();
        let copying = user
            .as_ref()
            .and_then(|user| attach_with(Kind::Entry, RAISES, 0, Some(&user.captures)).ok());
        let is_copying = copying.is_some();
        probes.push(copying.map_or_else(|| attach(Kind::Entry, RAISES, 0), Ok)?);
        // Without these, the cause of a TTM stall is inferred.
        probes.extend(attach(Kind::Claim, CLAIMS, 0));
        probes.extend(attach(Kind::BufferEviction, EVICTS_BUFFER, 0));
        if program::SECOND_ARGUMENT.is_some() {
            probes.extend(attach(Kind::BufferMove, MOVES_BUFFER, 0));
        }
        let (calls, ttm, verdicts) = Default::default();
        let (attached, user) = (BootTime::now(), user.filter(|_| is_copying));
        Ok(Self {
            queue,
            _probes: probes,
            attached,
            in_a_row: 0,
            calls,
            ttm,
            symbols,
            user,
            verdicts,
        })
    }

    /// Empties the kernel's queue, which evictions that nobody watches fill too.
    pub(crate) fn read_records(&mut self) {
        for _ in 0..2 * CAPACITY {
            let Some(record) = self.queue.pop().map(Record) else {
                if std::mem::take(&mut self.in_a_row) >= CAPACITY {
                    self.on_loss();
                }
                return;
            };
            // Only a full queue drops records, so the first `CAPACITY` have no gap among them.
            self.in_a_row = self.in_a_row.saturating_add(1);
            match record.kind() {
                _ if self.in_a_row > CAPACITY => {}
                Kind::Entry => {
                    self.user.iter_mut().for_each(|user| user.read_captures(record.time()));
                    self.calls.change(record.time(), record.thread(), Some(record.sample()))
                }
                Kind::Return => self.calls.change(record.time(), record.thread(), None),
                kind @ (Kind::Claim | Kind::BufferEviction) => {
                    let sample = record.sample();
                    if let Some(verdict) = self.verdict(kind, &sample.stack) {
                        let action = culprit(None, &sample, verdict);
                        if kind == Kind::BufferEviction {
                            self.ttm.expect_move(record.thread(), action.clone());
                        }
                        self.ttm.add(record.time(), action);
                    }
                }
                Kind::BufferMove => self.ttm.add_move(record.time(), record.thread()),
            }
        }
        self.on_loss();
    }

    fn on_loss(&mut self) {
        let until = BootTime::now().plus(AFTER_LOSS_NS);
        self.calls.lose_until(until);
        self.ttm.lose_until(until);
    }

    /// Who raised the eviction with this stamp. `None` for an exit, or if two tasks may have.
    pub(crate) fn culprit(
        &mut self,
        time: BootTime,
        trigger: EvictionTrigger,
        pid: Option<Pid>,
    ) -> Result<Option<Culprit>, StackGap> {
        if !self.calls.reaches_past(time) {
            self.read_records();
        }
        match (Cause::from_trigger(trigger), self.calls.at(time).clone()) {
            _ if trigger == EvictionTrigger::Ttm => Ok(self.ttm.culprit(time, pid)),
            (Some(cause), Inside::One(sample)) => {
                Ok(Some(culprit(pid, &sample, (cause, Vec::new()))))
            }
            (None, Inside::One(sample)) => {
                let found = self
                    .verdict(Kind::Entry, &sample.stack)
                    .map(|verdict| culprit(pid, &sample, verdict));
                if let Some((user, culprit)) = self.user.as_mut().zip(found.as_ref()) {
                    user.on_eviction(time, culprit, &sample, &self.calls);
                }
                Ok(found)
            }
            (None, Inside::Nobody) if time >= self.attached => Err(StackGap::Lost),
            _ => Ok(None),
        }
    }

    /// The notes of the jobs' own callers that have been found since the last call.
    pub(crate) fn callers(&self) -> impl Iterator<Item = Note> {
        self.user.iter().flat_map(UserStacks::notes)
    }

    /// Those that are still to come.
    pub(crate) fn last_callers(&mut self) -> Vec<Note> {
        self.user.take().map(UserStacks::finish).unwrap_or_default()
    }

    fn verdict(&mut self, kind: Kind, stack: &[u64]) -> Verdict {
        let verdicts = self.verdicts.entry(kind).or_default();
        if let Some(known) = verdicts.get(stack) {
            return known.clone();
        }
        if verdicts.len() >= MAX_VERDICTS {
            verdicts.clear();
        }
        // The first address is the probe's own.
        let names: Vec<_> =
            stack.iter().skip(1).filter_map(|&address| self.symbols.caller(address)).collect();
        let names = Vec::from_iter(names.iter().map(String::as_str));
        let verdict = match kind {
            Kind::Entry | Kind::Return | Kind::BufferMove => frames::classify(&names),
            Kind::Claim => frames::classify_claim(&names),
            Kind::BufferEviction => Some(frames::classify_buffer_eviction(&names)),
        };
        verdicts.insert(stack.to_vec(), verdict.clone());
        verdict
    }
}

fn culprit(
    pid: Option<Pid>,
    sample: &StackSample,
    (cause, frames): (Cause, Vec<String>),
) -> Culprit {
    Culprit { pid, cause, by: sample.name.clone(), by_pid: sample.pid, frames }
}
