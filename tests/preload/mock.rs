//! The watcher's side of the handshake, under a test's control.

use std::fs;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
use tempfile::TempDir;

/// The library that the tool embeds.
const LIBRARY: &[u8] = include_bytes!(env!("KFD_WATCH_PRELOAD"));

pub struct Watcher {
    pub name: String,
    pub library: PathBuf,
    listener: OwnedFd,
    folder: TempDir,
}

fn new_socket() -> OwnedFd {
    socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None).unwrap()
}

impl Watcher {
    /// Its backlog holds one connection.
    pub fn listen() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        // The name is as long as a name can be.
        let name = format!("{:-<107}", format!("kfd-test-{}-{count}", std::process::id()));
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        let library = folder.path().join("preload.so");
        fs::write(&library, LIBRARY).unwrap();
        let watcher = Self { name, library, listener: new_socket(), folder };
        socket::bind(watcher.listener.as_raw_fd(), &watcher.address()).unwrap();
        socket::listen(&watcher.listener, Backlog::new(0).unwrap()).unwrap();
        watcher
    }

    fn address(&self) -> UnixAddr {
        UnixAddr::new_abstract(self.name.as_bytes()).unwrap()
    }

    /// The backlog stays full until somebody accepts.
    pub fn fill_backlog(&self) {
        socket::connect(new_socket().as_raw_fd(), &self.address()).unwrap();
    }

    /// A command that has the library, from space-separated words.
    pub fn job(&self, words: &str) -> Command {
        let mut words = words.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.env("LD_PRELOAD", &self.library).env("KFD_WATCH_SOCKET", &self.name);
        command
    }

    pub fn accept(&self) -> Connection {
        Connection(socket::accept4(&self.listener, SockFlag::SOCK_CLOEXEC).unwrap())
    }

    /// Runs `job` to a quiet and successful end, and gives `serve` each connection that it makes.
    /// Returns what the job printed and what `serve` returned.
    #[track_caller]
    pub fn run<T>(
        &self,
        job: &mut Command,
        mut serve: impl FnMut(Connection) -> T,
    ) -> (String, Vec<T>) {
        let (mut child, mut served) = (job.spawn().unwrap(), Vec::new());
        loop {
            let has_ended = child.try_wait().unwrap().is_some();
            let mut waiting = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
            if poll(&mut waiting, 20u8).unwrap() > 0 {
                served.push(serve(self.accept()));
            } else if has_ended {
                return (expect_success(job, child.wait_with_output().unwrap()), served);
            }
        }
    }
}

#[track_caller]
pub fn expect_success(job: &Command, output: Output) -> String {
    assert!(output.status.success() && output.stderr.is_empty(), "{job:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub struct Connection(OwnedFd);

#[derive(Debug)]
pub struct Answer {
    pub statuses: Vec<i32>,
    pub events: Vec<fs::File>,
}

impl Connection {
    pub fn send(&self, bytes: &[u8]) -> nix::Result<usize> {
        socket::send(self.0.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)
    }

    pub fn request(&self, gpus: &[u32]) -> nix::Result<usize> {
        self.send(&gpus.iter().flat_map(|gpu| gpu.to_ne_bytes()).collect::<Vec<_>>())
    }

    /// Gives `None` if the job has hung up.
    pub fn ask(&self, gpus: &[u32]) -> Option<Answer> {
        self.request(gpus).ok()?;
        self.receive()
    }

    pub fn receive(&self) -> Option<Answer> {
        let (mut bytes, mut control) = ([0; 128], nix::cmsg_space!([i32; 32]));
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let (socket, flags) = (self.0.as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
        let message = socket::recvmsg::<()>(socket, &mut parts, Some(&mut control), flags).ok()?;
        let mut events = Vec::new();
        for rights in message.cmsgs().unwrap() {
            let socket::ControlMessageOwned::ScmRights(rights) = rights else { panic!() };
            // SAFETY: the descriptors are new, so they have no other owner.
            events.extend(rights.into_iter().map(|raw| unsafe { fs::File::from_raw_fd(raw) }));
        }
        let length = message.bytes;
        let statuses = bytes[..length].as_chunks().0.iter().map(|&word| i32::from_ne_bytes(word));
        (length > 0).then(|| Answer { statuses: statuses.collect(), events })
    }
}
