//! Follows the command's descendants through the kernel's process connector, which tells of every
//! fork before the new process runs, however short its life.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kfd_events::internal::{Family, Member, process_identity, process_status};
use kfd_events::{BootTime, Identity, Pid, Text, Tid};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, MsgFlags, NetlinkAddr, sockopt};
use parking_lot::{Mutex, MutexGuard};

/// A netlink header and a connector header come before each `proc_event`.
const EVENT_OFFSET: usize = 36;
/// Its kind, CPU and time come before its ids.
const IDS_OFFSET: usize = EVENT_OFFSET + 16;
const SOCKET_BUFFER: usize = 16 << 20;
/// Beyond this many, those that ended over a minute ago are forgotten.
const ROOMY: usize = 65_536;
/// The connector is heard within this long, and a line follows an exit within this long.
const SLACK: Duration = Duration::from_secs(1);

#[derive(Debug)]
struct Process {
    member: Member,
    /// When its fork was heard of, which is a little after it happened.
    heard_at: BootTime,
    threads: u32,
}

#[derive(Debug, Default)]
pub struct Tree {
    root: Option<Pid>,
    members: HashMap<Pid, Process>,
    /// Kept after a thread ends, because a VM fault can name it later.
    threads: HashMap<Tid, Pid>,
    /// The connector dropped messages, so some descendants may be unknown.
    pub overflowed: bool,
    has_heard: bool,
    prune_at: usize,
}

#[derive(Debug, Clone)]
pub struct Descendants(Arc<(OwnedFd, Mutex<Tree>)>);

impl Descendants {
    /// Every child that `root` starts from now on counts, with all that it starts.
    pub fn follow(root: Pid) -> Result<Self> {
        let socket = listen().context(
            "the process connector needs CAP_NET_ADMIN and the host's network namespace",
        )?;
        let _ = socket::setsockopt(&socket, sockopt::RcvBufForce, &SOCKET_BUFFER)
            .or_else(|_| socket::setsockopt(&socket, sockopt::RcvBuf, &SOCKET_BUFFER));
        let this =
            Self(Arc::new((socket, Mutex::new(Tree { root: Some(root), ..Tree::default() }))));
        // The kernel ignores a request that it will not serve, so a thread's start is the test.
        let _ = thread::Builder::new().spawn(|| {})?.join();
        ensure!(
            this.tree().has_heard,
            "the process connector is silent; it needs CONFIG_PROC_EVENTS"
        );

        let listener = this.clone();
        thread::Builder::new().name("kfd-forks".into()).spawn(move || {
            while matches!(
                poll(
                    &mut [PollFd::new(listener.0.0.as_fd(), PollFlags::POLLIN)],
                    PollTimeout::NONE
                ),
                Ok(_) | Err(Errno::EINTR)
            ) {
                drop(listener.tree());
            }
        })?;
        Ok(this)
    }

    /// The tree, with everything that the kernel has told so far.
    pub fn tree(&self) -> MutexGuard<'_, Tree> {
        let (socket, tree) = &*self.0;
        let mut tree = tree.lock();
        let mut message = [0; 256];
        loop {
            match socket::recvfrom::<NetlinkAddr>(socket.as_raw_fd(), &mut message) {
                Ok((len, Some(sender))) if sender.pid() == 0 => _ = tree.hear(&message[..len]),
                Ok(_) | Err(Errno::EINTR) => {}
                Err(Errno::ENOBUFS) => tree.overflowed = true,
                Err(_) => return tree,
            }
        }
    }

    /// Older kernels go on making messages for a listener that only closes its socket.
    pub fn stop(&self) {
        let _ = request(&self.0.0, libc::PROC_CN_MCAST_IGNORE);
    }
}

/// nix has no name for this protocol.
#[allow(unsafe_code)]
fn listen() -> nix::Result<OwnedFd> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the call touches no memory.
    let fd =
        Errno::result(unsafe { libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_CONNECTOR) })?;
    // SAFETY: the descriptor is new, so it has no other owner.
    let socket = unsafe { OwnedFd::from_raw_fd(fd) };
    socket::bind(fd, &NetlinkAddr::new(0, libc::CN_IDX_PROC))?;
    request(&socket, libc::PROC_CN_MCAST_LISTEN).map(|()| socket)
}

fn request(socket: &OwnedFd, operation: u32) -> nix::Result<()> {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>();
    let halves = |first: u16| [first.to_ne_bytes(), [0; 2]].concat();
    let message = [
        // Netlink: length, type and flags, sequence, port.
        words(&[EVENT_OFFSET as u32 + 4]),
        halves(libc::NLMSG_DONE as u16),
        words(&[0, 0]),
        // Connector: index, value, sequence, acknowledgement, length and flags.
        words(&[libc::CN_IDX_PROC, libc::CN_VAL_PROC, 0, 0]),
        halves(4),
        words(&[operation]),
    ];
    socket::send(socket.as_raw_fd(), &message.concat(), MsgFlags::empty()).map(drop)
}

impl Family for Descendants {
    fn member(&self, pid: Pid) -> Option<Member> {
        self.tree().members.get(&pid).map(|process| process.member.clone())
    }

    fn numbered(&self, number: Pid, time: BootTime) -> Vec<Member> {
        let may_have_it = |Process { member, heard_at, .. }: &&Process| {
            let Identity { pid, namespace_pid, started, .. } = member.identity;
            // Only in a container can a process have another number than its pid on the host.
            let may_be_contained = started.is_none()
                && time.duration_since(*heard_at) < SLACK
                && heard_at.duration_since(time) < SLACK;
            (pid == number || namespace_pid == Some(number) || may_be_contained)
                && started.is_none_or(|started| started <= time)
                && member.exited.is_none_or(|exited| time.duration_since(exited) < SLACK)
        };
        let tree = self.tree();
        tree.members.values().filter(may_have_it).map(|process| process.member.clone()).collect()
    }

    fn process_of(&self, thread: Tid) -> Option<Pid> {
        self.tree().threads.get(&thread).copied()
    }
}

impl Tree {
    /// Whether any descendant is still running.
    pub fn has_survivors(&self) -> bool {
        self.members.values().any(|process| process.member.exited.is_none())
    }

    fn hear(&mut self, message: &[u8]) -> Option<()> {
        let word = |offset: usize| Some(u32::from_ne_bytes(*message.get(offset..)?.first_chunk()?));
        let id = |index: usize| word(IDS_OFFSET + 4 * index);
        let (thread, process) = (id(0)?, Pid::new(id(1)?)?);
        match word(EVENT_OFFSET)? {
            libc::PROC_EVENT_FORK => self.forked(process, Tid::new(id(2)?), Pid::new(id(3)?)?),
            libc::PROC_EVENT_EXEC => {
                let member = &mut self.members.get_mut(&process)?.member;
                member.name = process_status(process).map(|status| status.name);
            }
            libc::PROC_EVENT_COMM if thread == process.get() => {
                let name =
                    message.get(IDS_OFFSET + 8..)?.iter().take(16).take_while(|&&byte| byte != 0);
                self.members.get_mut(&process)?.member.name =
                    Some(Text::new(name.copied().collect::<Vec<u8>>()));
            }
            libc::PROC_EVENT_EXIT => {
                let process = self.members.get_mut(&process)?;
                process.threads = process.threads.saturating_sub(1);
                process.member.exited = (process.threads == 0).then(BootTime::now);
            }
            _ => {}
        }
        Some(())
    }

    fn forked(&mut self, parent: Pid, thread: Tid, process: Pid) {
        self.has_heard = true;
        // The number may have been one of ours before.
        self.threads.remove(&thread);
        if thread.get() == process.get() {
            let parent = self
                .members
                .get(&parent)
                .map(|parent| parent.member.name.clone())
                .or((Some(parent) == self.root).then_some(None));
            self.members.remove(&process);
            if let Some(name) = parent {
                let mut member =
                    Member::new(process_identity(process).unwrap_or(Identity::new(process)));
                member.name = name;
                self.members
                    .insert(process, Process { member, heard_at: BootTime::now(), threads: 0 });
            }
        }
        if let Some(member) = self.members.get_mut(&process) {
            member.threads += 1;
            self.threads.insert(thread, process);
        }
        if self.members.len() > self.prune_at.max(ROOMY) {
            let now = BootTime::now();
            self.members.retain(|_, Process { member, .. }| {
                member.exited.is_none_or(|exit| now.duration_since(exit).as_secs() < 60)
            });
            self.threads.retain(|_, process| self.members.contains_key(process));
            self.prune_at = 2 * self.members.len();
        }
    }
}
