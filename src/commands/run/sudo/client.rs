//! The part that stays the user's: it starts the watcher, and takes its recording.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::{env, iter};

use anyhow::{Context, Result, anyhow, ensure};
use kfd_events::analysis::{Report, Summary};
use kfd_events::recording::{Header, Reader, Writer};
use kfd_events::{Coverage, Pid};
use nix::sys::socket::{getsockopt, sockopt};

use super::{Answer, Request, WATCHER_FLAG, receive, send};
use crate::commands::run::alerts::Alerts;
use crate::commands::run::child::Exit;
use crate::commands::run::family::adopt_orphans;
use crate::commands::run::options::Options;
use crate::terminal::startup;

type Items = Reader<BufReader<UnixStream>>;

/// A watcher that is ready for the command to start.
pub struct Watcher {
    items: Items,
    socket: UnixStream,
}

impl Watcher {
    pub fn start(options: &Options) -> Result<Self> {
        let socket = connect_through_sudo()?;
        // Had this come earlier, the watcher would have been adopted too.
        adopt_orphans()?;
        let request = Request {
            events: options.events.events().bits(),
            gpus: options.events.gpu.iter().map(ToString::to_string).collect(),
            wants_stacks: options.stacks.are_wanted(),
        };
        send(&socket, &request)?;
        let mut incoming = BufReader::new(socket.try_clone()?);
        let answer: Answer =
            receive(&mut incoming).context("the watcher ended before it was ready")?;
        answer.map_err(|reason| anyhow!("cannot watch as root: {reason}"))?;
        Ok(Self { items: Reader::new(incoming)?, socket })
    }

    /// The watcher's header, with what only this process knows of the job.
    pub fn header(&self, options: &Options) -> Header {
        let (mut header, own) = (self.items.header().clone(), Header::capture(Coverage::default()));
        (header.job, header.rank, header.environment) = (own.job, own.rank, own.environment);
        header.command = options.words().collect();
        header
    }

    pub fn split(self) -> (Items, ExitSender) {
        (self.items, ExitSender(self.socket))
    }
}

fn connect_through_sudo() -> Result<UnixStream> {
    let name = format!("kfd-watch-sudo-{:016x}", RandomState::new().hash_one(Pid::this()));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)
        .context("cannot listen on a socket")?;
    // sudo has a PATH of its own, which lacks a virtualenv, so it gets this program's whole path.
    let program = env::current_exe().context("cannot find this program")?;
    let mut sudo = Command::new("sudo");
    // The command's input and output are the command's alone. sudo asks for a password on the terminal.
    sudo.arg("--")
        .arg(program)
        .args([WATCHER_FLAG, &name])
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    startup::restore_for(&mut sudo, None);
    let status = sudo.status().context("cannot execute sudo; install it, or leave out --sudo")?;
    ensure!(
        status.success(),
        "sudo did not start the watcher; `sudo -v` checks that you may use it"
    );

    // The watcher has connected by now. Anyone on this host can do so too, so only root is heard.
    listener.set_nonblocking(true)?;
    let is_root = |socket: &UnixStream| {
        getsockopt(socket, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == 0)
    };
    let mut connections = iter::from_fn(|| Some(listener.accept().ok()?.0));
    connections
        .find(is_root)
        .context("sudo did not run the watcher as root; check its rules with `sudo -l`")
}

pub struct ExitSender(UnixStream);

impl ExitSender {
    /// Makes the watcher end its recording. Without an exit it ends at once.
    pub fn send(&self, exit: Option<Exit>) {
        let _ = match exit {
            Some(exit) => send(&self.0, &exit),
            None => self.0.shutdown(std::net::Shutdown::Write),
        };
    }
}

/// Does with the watcher's items what a session of this process's own would.
pub struct Relay {
    summary: Summary,
    alerts: Option<Alerts>,
    recording: io::Result<Option<Writer<Box<dyn Write + Send>>>>,
}

impl Relay {
    pub fn new(
        header: Header,
        file: Option<Box<dyn Write + Send>>,
        keeps_charts: bool,
        options: &Options,
    ) -> Self {
        let mut summary = Summary::new(&header);
        if keeps_charts {
            summary.keep_charts();
        }
        Self {
            summary,
            alerts: Alerts::new(&header, options.alerts.stall_threshold),
            recording: file.map(|file| Writer::new(file, &header)).transpose(),
        }
    }

    pub fn recording_error(&self) -> Option<&io::Error> {
        self.recording.as_ref().err()
    }

    /// Returns once the watcher has ended. If that was too early, the stream has no end, and the report says so.
    pub fn follow(&mut self, mut items: Items) {
        let mut has_more = true;
        while has_more {
            let read = items.read(|item| {
                self.record(|writer| writer.write(&item));
                self.summary.push(&item);
                self.alerts.iter_mut().for_each(|alerts| alerts.push(&item));
            });
            has_more = read.unwrap_or(false);
            self.record(Writer::flush);
        }
    }

    fn record(
        &mut self,
        action: impl FnOnce(&mut Writer<Box<dyn Write + Send>>) -> io::Result<()>,
    ) {
        if let Ok(Some(writer)) = &mut self.recording
            && let Err(error) = action(writer)
        {
            self.recording = Err(error);
        }
    }

    pub fn finish(self, on_recording_error: impl FnOnce(&io::Error)) -> Report {
        self.recording_error().map(on_recording_error);
        Report::new([self.summary])
    }
}
