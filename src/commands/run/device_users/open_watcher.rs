//! Counts opens of the device on a thread of its own, and looks for whoever made them.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::Result;
use kfd_events::Pid;
use kfd_events::internal::has_host_pids;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::holders;
use super::users::SharedDeviceUsers;
use crate::commands::run::entries::{self, Entry};
use crate::commands::run::lineage::Lineage;

/// After a search, the next one waits this many times as long, so that searching stays cheap.
const REST_PER_SEARCH: u32 = 4;

#[derive(Debug)]
pub struct OpenWatcher {
    stop: Arc<EventFd>,
    thread: JoinHandle<()>,
}

struct Watch {
    inotify: Inotify,
    device: WatchDescriptor,
    device_users: SharedDeviceUsers,
    lineage: Lineage,
    listed_at_start: HashSet<Entry>,
    /// The entries of the driver's list that are known not to be the job's.
    strangers: HashSet<Entry>,
}

impl OpenWatcher {
    /// Call it before the command starts.
    pub fn start(device_users: SharedDeviceUsers, lineage: Lineage) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let kinds = AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE;
        let device = inotify.add_watch(holders::DEVICE, kinds)?;
        // inotify merges equal events that follow each other. The folder's copies keep them apart.
        inotify.add_watch("/dev", kinds)?;
        let listed_at_start = entries::list().unwrap_or_default();
        let strangers = listed_at_start.clone();
        let mut watch = Watch {
            inotify,
            device,
            device_users: Arc::clone(&device_users),
            lineage,
            listed_at_start,
            strangers,
        };
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let stopped = Arc::clone(&stop);
        let mut device_users = device_users.lock();
        let thread =
            thread::Builder::new().name("kfd-opens".into()).spawn(move || watch.run(&stopped))?;
        device_users.is_counting = true;
        Ok(Self { stop, thread })
    }

    /// Returns once the counts are final.
    pub fn stop(self) {
        if self.stop.write(1).is_ok() {
            let _ = self.thread.join();
        }
    }
}

impl Watch {
    fn run(&mut self, stop: &EventFd) {
        let (mut next_search, mut is_search_due) = (Instant::now(), false);
        loop {
            let rest = next_search.saturating_duration_since(Instant::now()).as_millis() + 1;
            let timeout = if is_search_due {
                PollTimeout::try_from(rest).unwrap_or(PollTimeout::MAX)
            } else {
                PollTimeout::NONE
            };
            let mut sources =
                [stop.as_fd(), self.inotify.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut sources, timeout);
            let is_stopping = sources[0].any() == Some(true);
            let has_opens = self.count();
            if is_stopping || (is_search_due || has_opens) && next_search <= Instant::now() {
                let began = Instant::now();
                self.search();
                next_search = Instant::now() + began.elapsed() * REST_PER_SEARCH;
                // The driver lists a process, and `/proc` shows its descriptor, just after the open.
                is_search_due = has_opens;
            } else {
                is_search_due |= has_opens;
            }
            if is_stopping {
                let listed = entries::list().unwrap_or_default();
                self.device_users.lock().departed_strangers =
                    self.listed_at_start.difference(&listed).count() as u64;
                return;
            }
        }
    }

    /// Returns whether the device was opened.
    fn count(&self) -> bool {
        let mut has_opens = false;
        while let Ok(events) = self.inotify.read_events() {
            let mut device_users = self.device_users.lock();
            for event in events {
                // The watch ends if the node is removed.
                let is_lost =
                    event.mask.intersects(AddWatchFlags::IN_Q_OVERFLOW | AddWatchFlags::IN_IGNORED);
                device_users.is_counting &= !is_lost;
                if event.wd == self.device {
                    has_opens |= event.mask.contains(AddWatchFlags::IN_OPEN);
                    device_users.opens += u64::from(event.mask.contains(AddWatchFlags::IN_OPEN));
                    device_users.closes +=
                        u64::from(event.mask.intersects(AddWatchFlags::IN_CLOSE));
                }
            }
        }
        has_opens
    }

    fn search(&mut self) {
        match entries::list().filter(|_| has_host_pids()) {
            Some(listed) => self.search_list(listed),
            None if self.device_users.lock().unexplained() > 0 => self.search_descendants(),
            None => {}
        }
    }

    fn search_list(&mut self, listed: HashSet<Entry>) {
        self.strangers.retain(|entry| listed.contains(entry));
        for entry in listed {
            let is_known = |pid: &Pid| {
                self.strangers.contains(&entry) || self.device_users.lock().followed.contains(pid)
            };
            let Some(pid) = Pid::new(entry.host_pid).filter(|pid| !is_known(pid)) else { continue };
            match self.lineage.includes(pid) {
                Some(true) => self.device_users.lock().on_holder(pid, true),
                Some(false) => {
                    self.device_users.lock().new_strangers +=
                        u64::from(holders::shares_our_node(pid) == Some(true));
                    self.strangers.insert(entry);
                }
                None => {}
            }
        }
    }

    fn search_descendants(&self) {
        let is_followed = |pid: Pid| self.device_users.lock().followed.contains(&pid);
        for pid in self.lineage.all().into_iter().filter(|&pid| !is_followed(pid)) {
            let has_inherited = || holders::forked_from(pid).is_some_and(holders::holds_device);
            if holders::holds_device(pid) && !has_inherited() {
                self.device_users.lock().on_holder(pid, false);
            }
        }
    }
}
