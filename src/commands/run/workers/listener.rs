//! Accepts workers, hands their descriptors to the collector, and notices their exits.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kfd_events::internal::{Adopter, Backlog, Expected, number_in_proc, process_status};
use kfd_events::{BootTime, Pid};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::EventFd;
use nix::sys::socket::{getsockopt, sockopt};

use super::handshake::{Handshake, show_life};
use crate::commands::run::device_users::users::SharedDeviceUsers;
use crate::commands::run::lineage::Lineage;
use crate::terminal::{say, startup};

/// The line of a process's end can follow its exit by this long.
const LINGER: Duration = Duration::from_millis(100);
/// A worker gives up after two seconds of silence, so those who wait hear from us this often.
const SIGN_OF_LIFE: Duration = Duration::from_millis(500);
/// This many descriptors are kept free for looking processes up and writing the report.
const SPARE_DESCRIPTORS: u64 = 32;

/// A process, as this one numbers it and as `/proc` does.
#[derive(Debug, Clone, Copy)]
struct Peer {
    pid: Pid,
    in_proc: Pid,
}

/// The socket's backlog. This does not keep the socket open, so a worker that comes after the end is refused at once.
#[derive(Debug)]
struct Unaccepted(Weak<UnixListener>);

impl Backlog for Unaccepted {
    fn is_empty(&self) -> bool {
        !self.0.upgrade().is_some_and(|socket| is_readable(&socket))
    }
}

/// Each descriptor's number is its epoll token.
pub struct Listener {
    socket: Arc<UnixListener>,
    stop_token: u64,
    epoll: Epoll,
    adopter: Adopter,
    lineage: Lineage,
    device_users: SharedDeviceUsers,
    file_limit: u64,
    has_run_out_of_files: bool,
    /// Connections that wait for their turn.
    queue: VecDeque<(OwnedFd, Expected)>,
    last_sign_of_life: Instant,
    handshakes: HashMap<u64, (Handshake, Peer, OwnedFd, Expected)>,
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
        device_users: SharedDeviceUsers,
    ) -> nix::Result<Self> {
        let listener = Self {
            socket: Arc::new(socket.into()),
            stop_token: token(stop),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            adopter,
            lineage,
            device_users,
            file_limit: startup::raise_file_limit(),
            has_run_out_of_files: false,
            queue: VecDeque::new(),
            last_sign_of_life: Instant::now(),
            handshakes: HashMap::new(),
            running: HashMap::new(),
            exited: VecDeque::new(),
        };
        listener.watch(&listener.socket)?;
        listener.watch(stop)?;
        listener.adopter.set_backlog(Unaccepted(Arc::downgrade(&listener.socket)));
        Ok(listener)
    }

    fn watch(&self, fd: &(impl AsFd + AsRawFd)) -> nix::Result<()> {
        self.epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token(fd)))
    }

    pub fn run(mut self) {
        // One at a time, because handling one can close a descriptor and reuse its number.
        let mut ready = [EpollEvent::empty()];
        loop {
            let timeout = match (self.queue.is_empty(), self.exited.is_empty()) {
                (false, _) => EpollTimeout::ZERO,
                (true, false) => EpollTimeout::from(20u8),
                (true, true) => EpollTimeout::NONE,
            };
            match self
                .epoll
                .wait(&mut ready, timeout)
                .map(|count| (count > 0).then(|| ready[0].data()))
            {
                Ok(Some(ready)) if ready == self.stop_token => break,
                Ok(Some(ready)) if ready == token(&self.socket) => self.on_socket_ready(),
                Ok(Some(ready)) if self.running.contains_key(&ready) => self.on_exit(ready),
                Ok(Some(ready)) => self.go_on_with(ready),
                Ok(None) => self.serve_next(),
                Err(Errno::EINTR) => {}
                Err(_) => break,
            }
            if self.last_sign_of_life.elapsed() >= SIGN_OF_LIFE {
                // On a busy host the socket's turn can be seconds away, and new workers wait there.
                self.accept_waiting();
                let served = self.handshakes.values().map(|(handshake, ..)| &handshake.connection);
                let queued = self.queue.iter().map(|(connection, _)| connection);
                queued.chain(served).for_each(show_life);
                self.last_sign_of_life = Instant::now();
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
            .for_each(|(_, peer, ..)| self.device_users.lock().on_failure(peer.in_proc));
        if self.has_run_out_of_files {
            say::warning(format_args!(
                "some workers were not followed, because a process may have only {} files open; \
                 raise `ulimit -Hn`, or watch less with --gpu or --events",
                self.file_limit
            ));
        }
    }

    /// Releases every worker that has exited, at once.
    fn release_exited(&mut self) {
        let exited = self.running.iter().filter(|(_, (_, process))| has_exited(process));
        exited
            .map(|(token, _)| *token)
            .collect::<Vec<u64>>()
            .into_iter()
            .for_each(|token| self.on_exit(token));
        self.exited.drain(..).for_each(|(pid, exit)| self.adopter.release(pid, exit));
    }

    fn on_exit(&mut self, token: u64) {
        if let Some((peer, _)) = self.running.remove(&token) {
            self.device_users.lock().followed.remove(&peer.in_proc);
            self.exited.push_back((peer.pid, BootTime::now()));
        }
    }

    fn accept_waiting(&mut self) {
        // A crowd must leave room for the descriptors of those who are being served.
        while self.queue.len() as u64 <= self.file_limit / 4
            && let Ok((connection, _)) = self.socket.accept()
        {
            if let Some(pid) = pid_behind(&connection) {
                self.queue.push_back((connection.into(), self.adopter.expect(pid)));
            }
        }
    }

    fn on_socket_ready(&mut self) {
        self.accept_waiting();
        if self.queue.is_empty() {
            // With no descriptor left, the connection stays pending, and this thread would spin.
            std::thread::sleep(Duration::from_millis(10));
        }
        self.serve_next();
    }

    fn serve_next(&mut self) {
        let Some((connection, expected)) = self.queue.pop_front() else { return };
        let Some(peer) = self.descendant(expected.pid) else { return };
        self.device_users.lock().on_connection(peer.in_proc);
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
        if self.begin(connection, peer, expected).is_none() {
            self.device_users.lock().on_failure(peer.in_proc);
        }
    }

    /// Anyone on this host can find the socket, so only descendants are served.
    fn descendant(&self, pid: Pid) -> Option<Peer> {
        let in_proc = number_in_proc(pid)?;
        // A zombie gave up waiting long ago, so its open stays unexplained.
        let is_running = process_status(in_proc)?.running;
        (is_running && self.lineage.includes(in_proc)?).then_some(Peer { pid, in_proc })
    }

    fn has_room_beyond(&mut self, fd: &OwnedFd) -> bool {
        // The kernel hands out the lowest number that is free.
        let has_room = token(fd) + SPARE_DESCRIPTORS < self.file_limit;
        self.has_run_out_of_files |= !has_room;
        has_room
    }

    fn begin(&mut self, connection: OwnedFd, peer: Peer, expected: Expected) -> Option<()> {
        let process = open_process(peer.pid).filter(|process| self.has_room_beyond(process))?;
        let handshake = Handshake::begin(connection, self.adopter.wanted())?;
        self.watch(&handshake.connection).ok()?;
        self.handshakes.insert(token(&handshake.connection), (handshake, peer, process, expected));
        Some(())
    }

    fn go_on_with(&mut self, ready: u64) {
        let Some((mut handshake, peer, process, expected)) = self.handshakes.remove(&ready) else {
            return;
        };
        let answer = handshake.read_answer();
        let has_room = handshake.descriptors.last().is_none_or(|(_, fd)| self.has_room_beyond(fd));
        let is_followed = match answer.filter(|_| has_room) {
            Some(false) => {
                return drop(self.handshakes.insert(ready, (handshake, peer, process, expected)));
            }
            Some(true) => self.adopt(handshake, peer, process),
            None => false,
        };
        if !is_followed {
            self.device_users.lock().on_failure(peer.in_proc);
        }
    }

    fn adopt(&mut self, mut handshake: Handshake, peer: Peer, process: OwnedFd) -> bool {
        // Two threads of one process can open the device at once, and one set is enough.
        if !self.device_users.lock().followed.contains(&peer.in_proc) {
            let descriptors = std::mem::take(&mut handshake.descriptors);
            if self.watch(&process).is_err() || self.adopter.adopt(peer.pid, descriptors).is_err() {
                return false;
            }
            self.device_users.lock().on_followed(peer.in_proc);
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

/// `None` for a process outside this pid namespace.
fn pid_behind(connection: &impl AsFd) -> Option<Pid> {
    Pid::new(getsockopt(connection, sockopt::PeerCredentials).ok()?.pid().try_into().ok()?)
}

fn has_exited(process: &OwnedFd) -> bool {
    is_readable(process)
}

fn is_readable(fd: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(fd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}
