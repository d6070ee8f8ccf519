//! Waits for children, and reads their status as a shell would.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;

use kfd_events::Pid;
use nix::errno::Errno;

/// It leaves the child unreaped.
pub fn status_if_ended(pid: Pid) -> Option<u8> {
    wait(Some(pid), libc::WNOHANG | libc::WNOWAIT).map(|(_, status)| status)
}

/// nix's `waitid` fails for a child that a real-time signal killed.
pub fn wait(pid: Option<Pid>, flags: i32) -> Option<(Pid, u8)> {
    let (kind, id) = pid.map_or((libc::P_ALL, 0), |pid| (libc::P_PID, pid.get()));
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the call writes only `info`.
    while unsafe { libc::waitid(kind, id, info.as_mut_ptr(), libc::WEXITED | flags) } < 0 {
        if Errno::last() != Errno::EINTR {
            return None;
        }
    }
    // SAFETY: `info` is zeroes, which give pid 0, or a child's record, which has these fields.
    let (pid, code, value) = unsafe {
        let info = info.assume_init();
        (info.si_pid(), info.si_code, info.si_status())
    };
    Some((
        Pid::new(pid.cast_unsigned())?,
        if code == libc::CLD_EXITED { value as u8 } else { 128 + value as u8 },
    ))
}
