//! Runs a few system calls in a short-lived child that shares this process's descriptors.

use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{self, Pid};

/// Returns what `work` gave in a child, which has exited by then.
///
/// The child is a copy of one thread. So `work` must only make system calls: another thread may
/// have held the allocator's lock.
pub(crate) fn run(work: impl FnOnce() -> nix::Result<u32>) -> nix::Result<u32> {
    let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    // The flags name no exit signal, so the program gets no SIGCHLD and its own waits miss this child.
    // SAFETY: without `CLONE_VM` the child has its own copy of the memory, as after `fork`.
    let child =
        Errno::result(unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_FILES, 0, 0, 0, 0) })?;
    if child == 0 {
        let answer = work().map_or_else(|errno| -(errno as i64), i64::from);
        let _ = unistd::write(&writer, &answer.to_ne_bytes());
        // SAFETY: this ends the child without running any destructor, which would close our descriptors.
        unsafe { libc::_exit(0) }
    }
    while waitpid(Pid::from_raw(child as i32), Some(WaitPidFlag::__WALL)) == Err(Errno::EINTR) {}
    let mut answer = [0; 8];
    // The pipe is empty if a signal ended the child.
    unistd::read(&reader, &mut answer).map_err(|_| Errno::ECANCELED)?;
    let answer = i64::from_ne_bytes(answer);
    u32::try_from(answer).map_err(|_| Errno::from_raw(-answer as i32))
}

/// Like [`run`], for work that opens a descriptor.
pub(crate) fn open(work: impl FnOnce() -> nix::Result<OwnedFd>) -> nix::Result<OwnedFd> {
    let raw = run(|| work().map(|descriptor| descriptor.into_raw_fd().cast_unsigned()))?;
    // SAFETY: the child opened it in the table that we share, and left it for us.
    Ok(unsafe { OwnedFd::from_raw_fd(raw.cast_signed()) })
}
