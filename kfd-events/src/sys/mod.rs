//! What the library asks of the operating system, with the calls that nix has no safe form of.
#![allow(unsafe_code)]

#[cfg(feature = "analysis")]
pub(crate) mod bpf;
pub(crate) mod child;
pub(crate) mod clock;
pub(crate) mod files;
pub(crate) mod namespaces;
pub(crate) mod origin;
pub(crate) mod release;
pub(crate) mod threads;

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use kfd_sys as c;
use nix::errno::Errno;
use nix::fcntl::{self, FcntlArg, FdFlag, OFlag};
use nix::sys::stat::Mode;

use crate::event::units::{GpuId, Pid, Tid};

mod ioctl {
    use kfd_sys as c;

    nix::ioctl_read_bad!(get_version, c::AMDKFD_IOC_GET_VERSION, c::kfd_ioctl_get_version_args);
    nix::ioctl_readwrite_bad!(smi_events, c::AMDKFD_IOC_SMI_EVENTS, c::kfd_ioctl_smi_events_args);
}

/// An open `/dev/kfd`. It is close-on-exec from the start: one that outlives an `exec` can crash
/// the kernel.
#[derive(Debug)]
pub(crate) struct KfdNode(OwnedFd);

impl KfdNode {
    pub(crate) const PATH: &str = "/dev/kfd";

    pub(crate) fn open() -> nix::Result<Self> {
        fcntl::open(Self::PATH, OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::empty()).map(Self)
    }

    pub(crate) fn version(&self) -> nix::Result<(u32, u32)> {
        let mut args = c::kfd_ioctl_get_version_args::default();
        // SAFETY: the request writes only `args`, whose layout is pinned and which outlives it.
        unsafe { ioctl::get_version(self.0.as_raw_fd(), &raw mut args) }?;
        Ok((args.major_version, args.minor_version))
    }

    pub(crate) fn open_events(&self, gpu: GpuId) -> nix::Result<OwnedFd> {
        let mut args = c::kfd_ioctl_smi_events_args { gpuid: gpu.get(), anon_fd: u32::MAX };
        // SAFETY: the request touches only `args`, whose layout is pinned and which outlives it.
        unsafe { ioctl::smi_events(self.0.as_raw_fd(), &raw mut args) }?;
        let raw = i32::try_from(args.anon_fd).map_err(|_| Errno::ENOTTY)?;
        // SAFETY: the driver has just made this descriptor for us, so it has no other owner.
        let events = unsafe { OwnedFd::from_raw_fd(raw) };
        fcntl::fcntl(&events, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Ok(events)
    }
}

/// The calling thread's capability sets: effective, permitted and inheritable, low word first.
#[derive(Clone, Copy)]
struct Capabilities([[u32; 3]; 2]);

impl Capabilities {
    const SYS_ADMIN: u32 = 1 << 21;
    /// `_LINUX_CAPABILITY_VERSION_3`, and pid 0 for the calling thread.
    const HEADER: [u32; 2] = [0x2008_0522, 0];

    fn get() -> nix::Result<Self> {
        let (mut header, mut sets) = (Self::HEADER, [[0; 3]; 2]);
        // SAFETY: with this version the call uses a header of two words and writes six.
        Errno::result(unsafe { libc::syscall(libc::SYS_capget, &raw mut header, &raw mut sets) })?;
        Ok(Self(sets))
    }

    fn set(self) -> nix::Result<()> {
        let mut header = Self::HEADER;
        // SAFETY: with this version the call uses a header of two words and reads six.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_capset, &raw mut header, &raw const self.0)
        })
        .map(drop)
    }

    fn has_sys_admin(self) -> bool {
        self.0[0][0] & Self::SYS_ADMIN != 0
    }
}

/// Whether this thread has `CAP_SYS_ADMIN` in its own user namespace.
pub(crate) fn has_sys_admin() -> bool {
    Capabilities::get().is_ok_and(Capabilities::has_sys_admin)
}

/// Runs `work` with `CAP_SYS_ADMIN` out of this thread's effective set. No other thread is affected.
pub(crate) fn without_sys_admin<T>(work: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    let held = Capabilities::get()?;
    if !held.has_sys_admin() {
        return work();
    }
    let mut lowered = held;
    lowered.0[0][0] &= !Capabilities::SYS_ADMIN;
    lowered.set()?;
    let result = work();
    held.set()?;
    result
}

/// Gives this thread the lowest real-time priority, which no child inherits.
pub(crate) fn take_real_time_priority() -> nix::Result<()> {
    let (policy, priority): (_, libc::c_int) = (libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, 1);
    // SAFETY: the call reads one `int`, which is all of the kernel's `sched_param`. musl's wrapper always fails.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const priority)
    })
    .map(drop)
}

/// Whether `thread` is, at this moment, one of `process`'s.
pub(crate) fn is_thread_of(process: Pid, thread: Tid) -> bool {
    // SAFETY: no memory is passed, and signal 0 is only a look-up.
    let status = unsafe { libc::syscall(libc::SYS_tgkill, process.get(), thread.get(), 0) };
    matches!(Errno::result(status), Ok(_) | Err(Errno::EPERM))
}

/// A descriptor that stands for a process, and becomes readable when that has exited.
pub(crate) fn open_process(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: no memory is passed.
    let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.get(), 0) })?;
    // SAFETY: the descriptor is new, so it has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// How many bytes a pipe holds.
#[cfg(feature = "simulator")]
pub(crate) fn queued_bytes(pipe: &impl AsRawFd) -> nix::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: `FIONREAD` writes one `int`.
    Errno::result(unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut bytes) })?;
    Ok(bytes as usize)
}

pub(crate) fn page_size() -> u64 {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().map_or(crate::event::units::DEFAULT_PAGE_SIZE, |size| size as u64)
}
