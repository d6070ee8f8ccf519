//! A simulated event descriptor: a pipe that is never allowed to hold more than the kernel's buffer.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use kfd_sys::{KFD_SMI_EVENT_ALL_PROCESS, KFD_SMI_EVENT_MASK_FROM_INDEX};
use nix::fcntl::{self, FcntlArg, OFlag};
use nix::sys::stat::Mode;
use nix::unistd;

use super::dialect::Dialect;
use crate::driver::Port;
use crate::event::detail::Detail;
use crate::event::kind::EventKind;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::sys;

/// Enough for the largest buffer, and little enough that a user's allowance covers 64 GPUs.
const PIPE_SIZE: i32 = 16 * 1024;

#[derive(Debug)]
pub(super) struct Client {
    pipe: OwnedFd,
    gpu: GpuId,
    dialect: Dialect,
    pid: Pid,
    privileged: bool,
    mask: AtomicU64,
    untold_drops: AtomicU64,
}

/// One descriptor for both ends, which like the driver's never reports a hang-up.
fn two_way_pipe() -> nix::Result<OwnedFd> {
    let (reader, _) = unistd::pipe2(OFlag::O_CLOEXEC)?;
    let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
    let pipe =
        fcntl::open(&*path, OFlag::O_RDWR | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC, Mode::empty())?;
    fcntl::fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE))?;
    Ok(pipe)
}

impl Client {
    pub(super) fn new(gpu: GpuId, dialect: Dialect, privileged: bool) -> nix::Result<Self> {
        let (mask, untold_drops) = Default::default();
        Ok(Self {
            pipe: two_way_pipe()?,
            gpu,
            dialect,
            pid: Pid::this(),
            privileged,
            mask,
            untold_drops,
        })
    }

    pub(super) fn wants(&self, id: u32) -> bool {
        self.mask.load(SeqCst) & KFD_SMI_EVENT_MASK_FROM_INDEX(id) != 0
    }

    /// Whether it may see this kind of event of process `pid`.
    pub(super) fn sees(&self, kind: Option<EventKind>, pid: Pid) -> bool {
        let asks_for_all =
            self.dialect.shows_all_unasked() || self.wants(KFD_SMI_EVENT_ALL_PROCESS);
        self.dialect.is_public(kind) || (self.privileged && asks_for_all) || self.pid == pid
    }

    /// Queues the bytes whole, or drops them whole and returns `false`.
    pub(super) fn offer(&self, bytes: &[u8]) -> bool {
        let fits = sys::queued_bytes(&self.pipe)
            .is_ok_and(|queued| queued + bytes.len() <= self.dialect.fifo_size());
        let queued = fits && unistd::write(&self.pipe, bytes) == Ok(bytes.len());
        if !queued {
            self.untold_drops.fetch_add(1, SeqCst);
        }
        queued
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

impl Port for Arc<Client> {
    fn set_mask(&self, mask: u64) -> nix::Result<()> {
        self.mask.store(mask, SeqCst);
        Ok(())
    }

    fn read(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        let limit = buffer.len().min(self.dialect.longest_read());
        let len = unistd::read(&self.pipe, &mut buffer[..limit])?;
        if self.dialect.counts_drops()
            && let count @ 1.. = self.untold_drops.swap(0, SeqCst)
            && let Some(line) =
                self.dialect.encode(BootTime::now(), self.gpu, self.pid, &Detail::Dropped { count })
        {
            unistd::write(&self.pipe, &line)?;
        }
        Ok(len)
    }
}
