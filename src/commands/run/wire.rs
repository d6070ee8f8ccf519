//! The messages between `run` and its child, before the child becomes the command.
#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use kfd_events::GpuId;
use nix::errno::Errno;
use nix::fcntl::{self, FcntlArg, FdFlag};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
};
use serde::{Deserialize, Serialize};

/// The kernel's limit on the descriptors in one message.
const MOST_AT_ONCE: usize = 253;
const PATIENCE: Duration = Duration::from_secs(10);

/// An event descriptor with no mask yet, and its GPU.
pub type Descriptor = (GpuId, OwnedFd);

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// The GPU of each descriptor that comes with this.
    Descriptors(Vec<u32>),
    /// The child could not subscribe, and is exiting.
    Failed(String),
    /// The driver may still hold the child's old state, so it must not become the command.
    Lingering,
    /// The child can safely become the command, and waits for `Go` or `GiveUp`.
    Ready {
        /// Its pid as the host numbers it, if it could tell which of the driver's entries was its own.
        host_pid: Option<u32>,
    },
    Go,
    GiveUp,
    /// The errno with which executing the command failed.
    NotExecuted(i32),
}

#[derive(Debug)]
pub struct Wire(OwnedFd);

impl Wire {
    pub fn pair() -> nix::Result<(Self, Self)> {
        let (one, other) = socket::socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        Ok((Self(one), Self(other)))
    }

    /// Takes over the descriptor that the previous stage left open, and closes it on the next `exec`.
    pub fn inherit(fd: RawFd) -> Option<Self> {
        socket::getsockname::<socket::UnixAddr>(fd).ok().filter(|_| fd > 2)?;
        // SAFETY: it is an open socket, and nothing else in this fresh process knows of it.
        let wire = Self(unsafe { OwnedFd::from_raw_fd(fd) });
        fcntl::fcntl(&wire.0, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
        Some(wire)
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Ignores a failure to send. If the peer is gone, the next `receive` says so.
    pub fn send(&self, message: &Message) {
        let _ = self.send_with(message, &[]);
    }

    pub fn send_descriptors(&self, descriptors: &[Descriptor]) -> nix::Result<()> {
        descriptors.chunks(MOST_AT_ONCE).try_for_each(|chunk| {
            let (gpus, fds): (Vec<u32>, Vec<RawFd>) =
                chunk.iter().map(|(gpu, fd)| (gpu.get(), fd.as_raw_fd())).unzip();
            let (message, began) = (Message::Descriptors(gpus), Instant::now());
            loop {
                match self.send_with(&message, &[ControlMessage::ScmRights(&fds)]) {
                    // A user may have only so many in flight, and other ranks are sending theirs.
                    Err(Errno::ETOOMANYREFS) if began.elapsed() < PATIENCE => {
                        std::thread::sleep(Duration::from_millis(5))
                    }
                    result => return result,
                }
            }
        })
    }

    fn send_with(&self, message: &Message, control: &[ControlMessage<'_>]) -> nix::Result<()> {
        let bytes = serde_json::to_vec(message).map_err(|_| Errno::EINVAL)?;
        socket::sendmsg::<()>(
            self.fd(),
            &[IoSlice::new(&bytes)],
            control,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )
        .map(drop)
    }

    /// Returns the next message, or `None` once the peer is gone. Its descriptors go to `received`.
    pub fn receive(&self, received: &mut Vec<Descriptor>) -> Option<Message> {
        let (bytes, fds) = receive_packet(&self.0)?;
        let message = serde_json::from_slice(&bytes).ok()?;
        if let Message::Descriptors(gpus) = &message {
            received.extend(gpus.iter().filter_map(|&id| GpuId::new(id)).zip(fds));
        }
        Some(message)
    }
}

/// One packet and the descriptors that came with it. The packet is empty once the peer is gone.
pub fn receive_packet(socket: &OwnedFd) -> Option<(Vec<u8>, Vec<OwnedFd>)> {
    match receive_once(socket, MsgFlags::empty()) {
        Some((bytes, fds)) if !(bytes.is_empty() && fds.is_empty()) => Some((bytes, fds)),
        // The kernel can tell of the peer's end while the peer's last packet is still in the queue.
        end => receive_once(socket, MsgFlags::MSG_DONTWAIT).or(end),
    }
}

fn receive_once(socket: &OwnedFd, flags: MsgFlags) -> Option<(Vec<u8>, Vec<OwnedFd>)> {
    let (mut bytes, mut control) = (vec![0; 16 * 1024], nix::cmsg_space!([RawFd; MOST_AT_ONCE]));
    let mut fds = Vec::new();
    let len = loop {
        let mut parts = [IoSliceMut::new(&mut bytes)];
        match socket::recvmsg::<()>(
            socket.as_raw_fd(),
            &mut parts,
            Some(&mut control),
            flags | MsgFlags::MSG_CMSG_CLOEXEC,
        ) {
            Err(Errno::EINTR) => {}
            Err(_) => return None,
            Ok(message) => {
                for part in message.cmsgs().into_iter().flatten() {
                    if let ControlMessageOwned::ScmRights(raw) = part {
                        // SAFETY: the kernel has just made these descriptors for us.
                        fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
                    }
                }
                break message.bytes;
            }
        }
    };
    bytes.truncate(len);
    Some((bytes, fds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_descriptors_than_fit_one_message_all_arrive_with_their_gpus() {
        let (giver, taker) = Wire::pair().unwrap();
        let open = |id| (GpuId::new(id).unwrap(), std::fs::File::open("/dev/null").unwrap().into());
        giver.send_descriptors(&(1..=300).map(open).collect::<Vec<Descriptor>>()).unwrap();
        drop(giver);
        let mut received = Vec::new();
        while taker.receive(&mut received).is_some() {}
        assert!(received.iter().map(|(gpu, _)| gpu.get()).eq(1..=300));
    }

    #[test]
    fn the_last_message_arrives_although_the_peers_end_is_told_first() {
        let (parent, child) = Wire::pair().unwrap();
        // A peer that leaves a message unread makes the kernel report a reset ahead of the queue.
        parent.send(&Message::Go);
        child.send(&Message::NotExecuted(libc::ENOENT));
        drop(child);
        assert_eq!(parent.receive(&mut Vec::new()), Some(Message::NotExecuted(libc::ENOENT)));
        assert_eq!(parent.receive(&mut Vec::new()), None);
    }
}
