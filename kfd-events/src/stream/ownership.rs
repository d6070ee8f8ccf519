//! Keeps other processes' VM faults, starts and ends out of a one-process scope. Many kernels send
//! these three kinds to every listener.

use nix::unistd;

use crate::event::detail::Detail;
use crate::event::units::{Pid, Tid};
use crate::sys;

const REMEMBERED_THREADS: usize = 64;

/// Works only where this process numbers threads as the host does.
#[derive(Debug)]
pub(super) struct Ownership {
    process: Pid,
    /// Threads whose start was ours. By its end a thread can no longer be asked about.
    attached: Vec<Tid>,
}

impl Ownership {
    pub(super) fn new(process: Pid) -> Self {
        Self { process, attached: Vec::with_capacity(REMEMBERED_THREADS) }
    }

    pub(super) fn admits(&mut self, detail: &Detail) -> bool {
        match *detail {
            // The named thread may have exited. A stranger's fault is better than losing our own.
            Detail::VmFault { tid, .. } => self.is_ours(tid) || !is_running_program(tid),
            Detail::ProcessStart { tid, .. } => {
                let is_ours = self.is_ours(tid);
                if is_ours
                    && !self.attached.contains(&tid)
                    && self.attached.len() < REMEMBERED_THREADS
                {
                    self.attached.push(tid);
                }
                is_ours
            }
            Detail::ProcessEnd { tid, .. } => self.is_ours(tid) || self.attached.contains(&tid),
            _ => true,
        }
    }

    fn is_ours(&self, thread: Tid) -> bool {
        thread.get() == self.process.get() || sys::is_thread_of(self.process, thread)
    }
}

/// Kernel threads, which never attach to a GPU, have no session.
fn is_running_program(thread: Tid) -> bool {
    let Ok(tid @ 1..) = i32::try_from(thread.get()) else { return false };
    unistd::getsid(Some(unistd::Pid::from_raw(tid))).is_ok_and(|session| session.as_raw() != 0)
}
