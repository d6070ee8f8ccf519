//! Accepts workers, hands their descriptors to the collector, and notices their exits.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use kfd_events::host::{number_in_proc, process_status};
use kfd_events::{Adopter, BootTime, Pid};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::EventFd;
use nix::sys::socket::{getsockopt, sockopt};

use super::handshake::Handshake;
use crate::commands::run::census::SharedCensus;
use crate::commands::run::lineage::Lineage;
use crate::terminal::startup;

/// The line of a process's end can follow its exit by this long.
const LINGER: Duration = Duration::from_millis(100);
/// This many descriptors are kept free for looking processes up and writing the report.
const SPARE_DESCRIPTORS: u64 = 32;

/// A process, as this one numbers it and as `/proc` does.
#[derive(Debug, Clone, Copy)]
struct Peer {
    pid: Pid,
    in_proc: Pid,
}

/// Each descriptor's number is its epoll token.
pub struct Listener {
    socket: UnixListener,
    stop_token: u64,
    epoll: Epoll,
    adopter: Adopter,
    lineage: Lineage,
    census: SharedCensus,
    file_limit: u64,
    handshakes: HashMap<u64, (Handshake, Peer, OwnedFd)>,
    /// Each followed worker, with the descriptor that tells of its exit.
    running: HashMap<u64, (Peer, OwnedFd)>,
    exited: VecDeque<(Pid, BootTime)>,
}

fn token(fd: &impl AsRawFd) -> u64 {
    fd.as_raw_fd().unsigned_abs().into()
}

impl Listener {
    pub fn new(
        socket: OwnedFd,
        stop: &EventFd,
        adopter: Adopter,
        lineage: Lineage,
        census: SharedCensus,
    ) -> nix::Result<Self> {
        let listener = Self {
            socket: socket.into(),
            stop_token: token(stop),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            adopter,
            lineage,
            census,
            file_limit: startup::raise_file_limit(),
            handshakes: HashMap::new(),
            running: HashMap::new(),
            exited: VecDeque::new(),
        };
        listener.watch(&listener.socket)?;
        listener.watch(stop)?;
        Ok(listener)
    }

    fn watch(&self, fd: &(impl AsFd + AsRawFd)) -> nix::Result<()> {
        self.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token(fd)))
    }

    pub fn run(mut self) {
        // One at a time, because handling one can close a descriptor and reuse its number.
        let mut ready = [EpollEvent::empty()];
        loop {
            let timeout =
                if self.exited.is_empty() { EpollTimeout::NONE } else { EpollTimeout::from(20u8) };
            match self
                .epoll
                .wait(&mut ready, timeout)
                .map(|count| (count > 0).then(|| ready[0].data()))
            {
                Ok(Some(ready)) if ready == self.stop_token => break,
                Ok(Some(ready)) if ready == token(&self.socket) => self.accept(),
                Ok(Some(ready)) if self.running.contains_key(&ready) => self.note_exit(ready),
                Ok(Some(ready)) => self.go_on_with(ready),
                Ok(None) | Err(Errno::EINTR) => {}
                Err(_) => break,
            }
            let now = BootTime::now();
            while let Some((pid, exit)) =
                self.exited.pop_front_if(|(_, exit)| now.duration_since(*exit) >= LINGER)
            {
                self.adopter.release(pid, exit);
            }
        }
        self.release_exited();
        self.handshakes
            .values()
            .for_each(|(_, peer, _)| self.census.lock().note_failure(peer.in_proc));
    }

    /// Releases every worker that has exited, at once.
    fn release_exited(&mut self) {
        let exited = self.running.iter().filter(|(_, (_, process))| has_exited(process));
        exited
            .map(|(token, _)| *token)
            .collect::<Vec<u64>>()
            .into_iter()
            .for_each(|token| self.note_exit(token));
        self.exited.drain(..).for_each(|(pid, exit)| self.adopter.release(pid, exit));
    }

    fn note_exit(&mut self, token: u64) {
        if let Some((peer, _)) = self.running.remove(&token) {
            self.census.lock().followed.remove(&peer.in_proc);
            self.exited.push_back((peer.pid, BootTime::now()));
        }
    }

    fn accept(&mut self) {
        let Ok((connection, _)) = self.socket.accept() else {
            // The connection stays queued, so without a pause this thread would spin.
            return std::thread::sleep(Duration::from_millis(10));
        };
        let Some(peer) = self.descendant_behind(&connection) else { return };
        self.census.lock().note_connection(peer.in_proc);
        if Some(peer.in_proc) == self.lineage.command {
            return;
        }
        let known = self.running.values().find(|(known, _)| known.pid == peer.pid);
        let is_followed = known.is_some_and(|(_, process)| !has_exited(process));
        if is_followed {
            // Its descriptors survive an `exec`, but its name may not have.
            return drop(self.adopter.adopt(peer.pid, Vec::new()));
        }
        if known.is_some() || self.exited.iter().any(|(pid, _)| *pid == peer.pid) {
            self.release_exited();
        }
        if connection
            .set_nonblocking(true)
            .ok()
            .and_then(|()| self.begin(connection.into(), peer))
            .is_none()
        {
            self.census.lock().note_failure(peer.in_proc);
        }
    }

    /// Anyone on this host can find the socket, so only descendants are served.
    fn descendant_behind(&self, connection: &impl AsFd) -> Option<Peer> {
        let pid = Pid::new(
            getsockopt(connection, sockopt::PeerCredentials).ok()?.pid().try_into().ok()?,
        )?;
        let in_proc = number_in_proc(pid)?;
        // A zombie gave up waiting long ago, so its open stays unexplained.
        let is_running = process_status(in_proc)?.running;
        (is_running && self.lineage.includes(in_proc)?).then_some(Peer { pid, in_proc })
    }

    fn has_room_beyond(&self, fd: &OwnedFd) -> bool {
        // The kernel hands out the lowest number that is free.
        token(fd) + SPARE_DESCRIPTORS < self.file_limit
    }

    fn begin(&mut self, connection: OwnedFd, peer: Peer) -> Option<()> {
        let process = open_process(peer.pid).filter(|process| self.has_room_beyond(process))?;
        let handshake = Handshake::begin(connection, self.adopter.wanted())?;
        self.watch(&handshake.connection).ok()?;
        self.handshakes.insert(token(&handshake.connection), (handshake, peer, process));
        Some(())
    }

    fn go_on_with(&mut self, ready: u64) {
        let Some((mut handshake, peer, process)) = self.handshakes.remove(&ready) else { return };
        let answer = handshake.take_answer();
        let has_room = handshake.descriptors.last().is_none_or(|(_, fd)| self.has_room_beyond(fd));
        let is_followed = match answer.filter(|_| has_room) {
            Some(false) => return drop(self.handshakes.insert(ready, (handshake, peer, process))),
            Some(true) => self.adopt(handshake, peer, process),
            None => false,
        };
        if !is_followed {
            self.census.lock().note_failure(peer.in_proc);
        }
    }

    fn adopt(&mut self, mut handshake: Handshake, peer: Peer, process: OwnedFd) -> bool {
        // Two threads of one process can open the device at once, and one set is enough.
        if !self.census.lock().followed.contains(&peer.in_proc) {
            let descriptors = std::mem::take(&mut handshake.descriptors);
            if self.watch(&process).is_err() || self.adopter.adopt(peer.pid, descriptors).is_err() {
                return false;
            }
            self.census.lock().note_followed(peer.in_proc);
            self.running.insert(token(&process), (peer, process));
        }
        handshake.finish()
    }
}

/// A descriptor that becomes readable when the process has exited. nix has no call for it.
#[allow(unsafe_code)]
fn open_process(pid: Pid) -> Option<OwnedFd> {
    // SAFETY: no memory is passed.
    let fd = i32::try_from(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.get(), 0) }).ok()?;
    // SAFETY: the descriptor is new, so it has no other owner.
    (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn has_exited(process: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}
