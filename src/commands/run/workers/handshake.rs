//! The watcher's side of one worker's handshake. It asks for a few GPU ids at a time, and gets back
//! a status for each and a descriptor for each success.

use std::os::fd::{AsRawFd, OwnedFd};

use kfd_events::GpuId;
use nix::sys::socket::{self, MsgFlags};

use crate::commands::run::preload::MOST_IDS;
use crate::commands::run::wire::{self, Descriptor};

#[derive(Debug)]
pub struct Handshake {
    pub connection: OwnedFd,
    /// The GPUs that have not been answered for yet.
    left: Vec<GpuId>,
    pub descriptors: Vec<Descriptor>,
}

impl Handshake {
    pub fn begin(connection: OwnedFd, wanted: Vec<GpuId>) -> Option<Self> {
        let handshake = Self { connection, left: wanted, descriptors: Vec::new() };
        handshake.ask().map(|()| handshake)
    }

    fn asked(&self) -> &[GpuId] {
        &self.left[..self.left.len().min(MOST_IDS)]
    }

    fn ask(&self) -> Option<()> {
        let ids: Vec<u8> = self.asked().iter().flat_map(|gpu| gpu.get().to_ne_bytes()).collect();
        self.send(&ids)
    }

    fn send(&self, bytes: &[u8]) -> Option<()> {
        send(&self.connection, bytes)
    }

    /// Takes an answer. Returns whether that was the last, or `None` if the handshake has failed.
    pub fn read_answer(&mut self) -> Option<bool> {
        let (bytes, fds) = wire::receive_packet(&self.connection)?;
        let (asked, mut fds) = (self.asked().len(), fds.into_iter());
        let (statuses, []) = bytes.as_chunks() else { return None };
        (statuses.len() == asked).then_some(())?;
        for (gpu, status) in self.left.drain(..asked).zip(statuses) {
            match i32::from_ne_bytes(*status) {
                0 => self.descriptors.push((gpu, fds.next()?)),
                // The worker may not use this GPU, so it has no events there.
                libc::EINVAL => {}
                _ => return None,
            }
        }
        if self.left.is_empty() { Some(true) } else { self.ask().map(|()| false) }
    }

    /// Lets the worker go on. Returns whether it was still waiting, and so has had no event yet.
    pub fn finish(self) -> bool {
        self.send(&[0]).is_some()
    }
}

/// Tells a worker that is waiting for its turn not to give up yet.
pub fn show_life(connection: &OwnedFd) {
    send(connection, &[0; 2]);
}

fn send(connection: &OwnedFd, bytes: &[u8]) -> Option<()> {
    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
    socket::send(connection.as_raw_fd(), bytes, flags).ok().map(drop)
}
