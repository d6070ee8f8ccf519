//! The descriptors that other processes have made, and that a collector reads for them.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::OwnedFd;

use super::lane_reader::LaneReader;

use crate::event::lane::Lane;
use crate::event::units::{Pid, Tid};

const REMEMBERED_THREADS: usize = 256;

#[derive(Debug)]
pub(super) struct Descriptor {
    pub(super) adoptee: Pid,
    /// The slot of the same GPU and lane, under which its items and losses are counted.
    pub(super) slot: usize,
    pub(super) port: OwnedFd,
    pub(super) stream: LaneReader,
}

#[derive(Debug, Default)]
pub(super) struct Adopted {
    /// By epoll token. The tokens follow those of the slots, and are never used twice.
    pub(super) descriptors: BTreeMap<u64, Descriptor>,
    pub(super) count: u64,
    /// Many kernels send the lines that name a thread to every listener. For each such lane, this
    /// says whether this kernel does, once its first line has shown it.
    pub(super) is_broadcast: BTreeMap<Lane, bool>,
    /// The threads that the collector's own descriptors named last.
    pub(super) named_to_us: VecDeque<(Lane, Tid)>,
}

impl Adopted {
    pub(super) fn record_own_line(&mut self, lane: Lane, thread: Tid) {
        if self.named_to_us.len() == REMEMBERED_THREADS {
            self.named_to_us.pop_front();
        }
        self.named_to_us.push_back((lane, thread));
    }
}
