//! A simulated event descriptor: a pipe that is never allowed to hold more than the kernel's buffer.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use kfd_sys::{KFD_SMI_EVENT_ALL_PROCESS, KFD_SMI_EVENT_MASK_FROM_INDEX};
use nix::errno::Errno;
use nix::fcntl::{self, FcntlArg, OFlag};
use nix::sys::stat::Mode;
use nix::unistd;

use super::{Dialect, Simulator};
use crate::event::coverage::{DriverVersion, Scope};
use crate::event::detail::Detail;
use crate::event::error::Error;
use crate::event::units::{BootTime, GpuId, Pid};
use crate::host::probe::Probe;
use crate::host::topology::Topology;
use crate::stream::driver::{Device, Driver, Port};
use crate::sys;

/// Enough for the largest buffer, and little enough that a user's allowance covers 64 GPUs.
const PIPE_SIZE: i32 = 16 * 1024;

#[derive(Debug)]
pub(super) struct Client {
    pipe: OwnedFd,
    gpu: GpuId,
    dialect: Dialect,
    pub(super) pid: Pid,
    pub(super) privileged: bool,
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
    pub(super) fn wants(&self, id: u32) -> bool {
        self.mask.load(SeqCst) & KFD_SMI_EVENT_MASK_FROM_INDEX(id) != 0
    }

    pub(super) fn wants_all_processes(&self) -> bool {
        self.wants(KFD_SMI_EVENT_ALL_PROCESS)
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

impl Driver for Simulator {
    fn open(&self) -> nix::Result<Box<dyn Device>> {
        if self.state().resetting { Err(Errno::EAGAIN) } else { Ok(Box::new(self.clone())) }
    }

    fn topology(&self) -> Result<Topology, Error> {
        Ok(Simulator::topology(self))
    }

    fn generation(&self) -> Option<u64> {
        Some(self.state().generation)
    }

    fn is_privileged(&self) -> bool {
        self.privileged
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn page_size(&self) -> u64 {
        crate::event::units::DEFAULT_PAGE_SIZE
    }

    fn probe(&self) -> Box<dyn Probe> {
        Box::new(self.clone())
    }
}

impl Device for Simulator {
    fn version(&self) -> nix::Result<DriverVersion> {
        Ok(self.dialect.version())
    }

    fn subscribe(&self, gpu: GpuId, scope: Scope) -> nix::Result<Box<dyn Port>> {
        let mut state = self.state();
        let node = state.nodes.iter_mut().find(|node| node.present && node.gpu.id == gpu);
        let clients = &mut node.ok_or(Errno::EINVAL)?.clients;
        let client = Arc::new(Client {
            pipe: two_way_pipe()?,
            gpu,
            dialect: self.dialect,
            pid: Pid::this(),
            privileged: self.privileged && scope == Scope::AllProcesses,
            mask: AtomicU64::new(0),
            untold_drops: AtomicU64::new(0),
        });
        clients.retain(|client| client.strong_count() > 0);
        clients.push(Arc::downgrade(&client));
        Ok(Box::new(client))
    }
}
