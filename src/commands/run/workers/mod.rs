//! Follows a job's workers without privilege. A preloaded library makes each process that opens
//! `/dev/kfd` connect here, and hand over event descriptors of its own.
//!
//! 1. The watcher becomes a subreaper, and listens on an abstract socket with a random name.
//! 2. The library wraps `open` and its relatives. After the job has opened `/dev/kfd`, it connects.
//! 3. The watcher serves descendants only. It names GPU ids, 16 at a time, and the library asks the job's own
//!    descriptor for an event descriptor for each, and sends those back.
//! 4. The watcher writes their masks, and only then lets `open` return, so no event comes too early.
//! 5. When the worker exits, the watcher drains its descriptors and closes them, because pids are reused.
//!
//! `HSA_TOOLS_LIB` would be simpler, but the runtime skips it when a profiler is attached. `LD_AUDIT` misses
//! eagerly bound calls on old glibc, and `ptrace` would shut out debuggers.

mod handshake;
mod listener;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use kfd_events::Pid;
use kfd_events::internal::Adopter;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

use super::device_users::users::SharedDeviceUsers;
use super::lineage::Lineage;
use super::preload::Preload;
use listener::Listener;

/// What has to exist before the command starts.
#[derive(Debug)]
pub struct Invitation {
    preload: Preload,
    name: String,
    socket: OwnedFd,
}

impl Invitation {
    pub fn new() -> Result<Self> {
        let name = format!("kfd-watch-{:016x}", RandomState::new().hash_one(Pid::this()));
        let listen = || {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket::socket(AddressFamily::Unix, SockType::SeqPacket, flags, None)?;
            socket::bind(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
            socket::listen(&socket, Backlog::MAXALLOWABLE).map(|()| socket)
        };
        let socket = listen().context("cannot listen on a socket")?;
        Ok(Self { preload: Preload::install()?, name, socket })
    }

    /// The variables that make the command's processes take part.
    pub fn variables(&self) -> Vec<(OsString, OsString)> {
        self.preload.variables(&self.name)
    }
}

#[derive(Debug)]
pub struct Workers {
    _preload: Preload,
    stop: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl Workers {
    /// Takes workers on a thread of its own, so that the job never waits for the session.
    pub fn follow(
        invitation: Invitation,
        adopter: Adopter,
        lineage: Lineage,
        device_users: SharedDeviceUsers,
    ) -> Result<Self> {
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let listener = Listener::new(invitation.socket, &stop, adopter, lineage, device_users)?;
        let thread =
            thread::Builder::new().name("kfd-workers".into()).spawn(move || listener.run())?;
        Ok(Self { _preload: invitation.preload, stop, thread: Some(thread) })
    }

    /// Releases the workers that have exited, and takes no more.
    pub fn stop(&mut self) {
        if let (Ok(_), Some(thread)) = (self.stop.write(1), self.thread.take()) {
            let _ = thread.join();
        }
    }
}
