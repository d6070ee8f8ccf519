//! Remembers the state that this process was started in, and starts a command in that state.
//!
//! Before `main`, Rust ignores SIGPIPE and reopens closed standard streams, and the tool then
//! blocks signals. A command must inherit none of that.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{self, SigHandler, SigSet, Signal};

struct Inherited {
    mask: SigSet,
    ignored: SigSet,
    closed_streams: [bool; 3],
    open_files: Option<(u64, u64)>,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

// SAFETY: the loader calls each entry once, before `main`, and `capture` needs nothing but libc.
#[unsafe(link_section = ".init_array")]
#[used]
static CAPTURE: extern "C" fn() = capture;

extern "C" fn capture() {
    let is_ignored = |signal: &Signal| {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: with no new action the call only fills `action`, for which zeroes are valid too.
        unsafe {
            libc::sigaction(*signal as i32, ptr::null(), action.as_mut_ptr());
            action.assume_init().sa_sigaction == libc::SIG_IGN
        }
    };
    // SAFETY: `F_GETFD` touches no memory.
    let is_closed = |fd: RawFd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0;
    let _ = INHERITED.set(Inherited {
        mask: SigSet::thread_get_mask().unwrap_or_else(|_| SigSet::empty()),
        ignored: Signal::iterator().filter(is_ignored).collect(),
        closed_streams: [0, 1, 2].map(is_closed),
        open_files: getrlimit(Resource::RLIMIT_NOFILE).ok(),
    });
}

pub fn was_ignored(signal: Signal) -> bool {
    // Naming the entry keeps the linker from leaving it out.
    std::hint::black_box(&CAPTURE);
    INHERITED.get().is_some_and(|inherited| inherited.ignored.contains(signal))
}

fn set_ignored(signal: Signal, ignored: bool) -> nix::Result<()> {
    // SAFETY: neither disposition runs any code of ours.
    unsafe { signal::signal(signal, if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) }
        .map(drop)
}

/// With SIGCHLD ignored the kernel would discard the command's status.
pub fn hear_of_children() -> nix::Result<()> {
    set_ignored(Signal::SIGCHLD, false)
}

/// Raises the limit on open files as far as it goes, and returns it. A command gets the old one.
pub fn raise_file_limit() -> u64 {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return u64::MAX };
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard)
}

/// Makes `command` start as this process did, with `passed` as its one extra descriptor.
pub fn restore_for(command: &mut Command, passed: Option<RawFd>) {
    // SAFETY: `restore` makes only calls that are safe after a fork, and does not allocate.
    unsafe { command.pre_exec(move || restore(passed)) };
}

/// Makes `command` start with every signal blocked.
pub fn block_signals_for(command: &mut Command) {
    let signals = SigSet::all();
    // SAFETY: setting the mask is safe after a fork, and does not allocate.
    unsafe { command.pre_exec(move || Ok(signals.thread_set_mask()?)) };
}

fn restore(passed: Option<RawFd>) -> std::io::Result<()> {
    if let Some(fd) = passed {
        // SAFETY: `F_SETFD` touches no memory.
        Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) })?;
    }
    let Some(inherited) = INHERITED.get() else { return Ok(()) };
    for signal in [Signal::SIGPIPE, Signal::SIGCHLD, Signal::SIGBUS] {
        set_ignored(signal, inherited.ignored.contains(signal))?;
    }
    for fd in (0..3).filter(|&fd| inherited.closed_streams[fd as usize]) {
        // SAFETY: this is the runtime's `/dev/null`, and the process is about to be replaced.
        unsafe { libc::close(fd) };
    }
    if let Some((soft, hard)) = inherited.open_files {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft, hard);
    }
    Ok(inherited.mask.thread_set_mask()?)
}
