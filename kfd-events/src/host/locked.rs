//! Reads the files in `/proc` for which the kernel takes a lock that a stalled job can hold.
//!
//! `maps` needs the job's memory lock, which the driver holds while it restores the job. `stat` waits
//! for an `exec`, and `cgroup` for a move between groups; both of those need the memory lock too.
//! A helper thread does the reading, so that the caller can give up on it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::time::Duration;

use crate::event::units::Pid;
use crate::sys::threads;

const POLL: Duration = Duration::from_millis(10);
/// A helper counts as blocked once this many polls in a row have found it waiting for a lock. One
/// that only lacks a CPU is waited for.
const BLOCKED_POLLS: u32 = 4;
const MAX_BLOCKED: usize = 256;
/// A helper ends when it has had no work for this long.
const IDLE: Duration = Duration::from_secs(5);

/// The file cannot be read now without waiting for its process.
#[derive(Debug, Clone, Copy)]
pub(super) struct Blocked;

/// `None` if the file cannot be read, as when its process has gone.
type Contents = Option<Vec<u8>>;

struct Helper {
    paths: Sender<PathBuf>,
    answers: Receiver<Contents>,
    /// Its own `stat` file.
    state: Option<PathBuf>,
}

impl Helper {
    fn start() -> Option<Self> {
        let ((paths, requests), (replies, answers)) = (mpsc::channel::<PathBuf>(), mpsc::channel());
        let (introduction, folder) = mpsc::channel();
        let work = move || {
            let _ = introduction.send(fs::read_link("/proc/thread-self"));
            while let Ok(path) = requests.recv_timeout(IDLE) {
                let _ = replies.send(fs::read(path).ok());
            }
        };
        threads::spawn("kfd-proc", work).ok()?;
        let state = folder.recv().ok()?.ok().map(|task| Path::new("/proc").join(task).join("stat"));
        Some(Self { paths, answers, state })
    }

    fn is_waiting_for_a_lock(&self) -> bool {
        let stat = self.state.as_ref().and_then(|path| fs::read_to_string(path).ok());
        stat.is_none_or(|stat| stat.contains(") D "))
    }

    /// Returns `None` if the helper has ended.
    fn read(&self, path: &Path) -> Option<Result<Contents, Blocked>> {
        self.paths.send(path.into()).ok()?;
        let mut polls = 0;
        while polls < BLOCKED_POLLS {
            match self.answers.recv_timeout(POLL) {
                Ok(contents) => return Some(Ok(contents)),
                Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) if self.is_waiting_for_a_lock() => polls += 1,
                Err(RecvTimeoutError::Timeout) => polls = 0,
            }
        }
        Some(Err(Blocked))
    }
}

struct Helpers {
    /// A `fork` leaves the helpers behind in the parent.
    process: Pid,
    ready: Option<Helper>,
    /// The reads that were given up on. Each has kept its helper, which ends with it.
    blocked: HashMap<PathBuf, Receiver<Contents>>,
}

impl Helpers {
    fn new() -> Self {
        Self { process: Pid::this(), ready: None, blocked: HashMap::new() }
    }

    fn read(&mut self, path: PathBuf, takes_late_answer: bool) -> Result<Contents, Blocked> {
        if self.process != Pid::this() {
            std::mem::forget(std::mem::replace(self, Self::new()));
        }
        if let Some(answers) = self.blocked.get(&path) {
            let Some(late) = late_answer(answers) else { return Err(Blocked) };
            self.blocked.remove(&path);
            if takes_late_answer {
                return Ok(late);
            }
        }
        if self.blocked.len() >= MAX_BLOCKED {
            self.blocked.retain(|_, answers| late_answer(answers).is_none());
        }
        let mut answer = self.ready.as_ref().and_then(|helper| helper.read(&path));
        if answer.is_none() {
            self.ready = (self.blocked.len() < MAX_BLOCKED).then(Helper::start).flatten();
            answer = self.ready.as_ref().and_then(|helper| helper.read(&path));
        }
        let answer = answer.unwrap_or(Err(Blocked));
        if let Some(helper) = self.ready.take_if(|_| answer.is_err()) {
            self.blocked.insert(path, helper.answers);
        }
        answer
    }
}

/// `None` while the read is still waiting.
fn late_answer(answers: &Receiver<Contents>) -> Option<Contents> {
    match answers.try_recv() {
        Err(TryRecvError::Empty) => None,
        answer => Some(answer.ok().flatten()),
    }
}

thread_local! {
    static HELPERS: RefCell<Helpers> = RefCell::new(Helpers::new());
}

fn read_with_helper(pid: Pid, file: &str, takes_late_answer: bool) -> Result<Contents, Blocked> {
    let path = format!("/proc/{pid}/{file}").into();
    // A program can end a session from a destructor that runs after this thread's helpers have gone.
    HELPERS
        .try_with(|helpers| helpers.borrow_mut().read(path, takes_late_answer))
        .unwrap_or(Err(Blocked))
}

/// One of a process's files, as it is now.
pub(super) fn read(pid: Pid, file: &str) -> Result<Contents, Blocked> {
    read_with_helper(pid, file, false)
}

/// A process's mappings. They change slowly, so an answer that came too late for the last call will do.
pub(super) fn mappings(pid: Pid) -> Option<String> {
    let bytes = read_with_helper(pid, "maps", true).ok()??;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
