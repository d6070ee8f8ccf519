//! Tells whether the driver's list has a process that is not the job's, from inside a container.
//!
//! The list has the host's pids, which cannot be looked up there. So each entry needs a process of the job
//! that can have made it and kept it for that long, and no process can explain two entries.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use super::adopted::{AdoptedProcesses, Lifetime};
use crate::event::units::{BootTime, SECOND_NS};

/// A process can stay in the driver's list for this long after its exit.
pub(super) const LISTED_AFTER_EXIT_NS: u64 = 3 * SECOND_NS;
/// A process that has opened the device connects within this long of the last one that did.
const CONNECTING: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The readings of the list that bound one entry's life.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sighting {
    pub(super) last_missing: BootTime,
    pub(super) first_listed: BootTime,
    pub(super) last_listed: BootTime,
}

#[derive(Debug, Default)]
pub(super) struct Strangers {
    /// Whether the last answer was yes. Waiting for workers is then of no use.
    were_found: bool,
}

impl Strangers {
    /// It waits for workers that have only just opened the device.
    pub(super) fn are_among(&mut self, entries: &mut [Sighting], job: &AdoptedProcesses) -> bool {
        let (began, mut last_arrival) = (Instant::now(), Instant::now());
        let mut left = unexplained(entries, job.lifetimes());
        while left > 0
            && !self.were_found
            && last_arrival.elapsed() < CONNECTING
            && began.elapsed() < LONGEST_WAIT
        {
            thread::sleep(CONNECTING / 50);
            // On a busy host, the adopter may not run for longer than a process takes to connect.
            let has_backlog = job.pending.has_backlog();
            let before = std::mem::replace(&mut left, unexplained(entries, job.lifetimes()));
            if has_backlog || left < before {
                last_arrival = Instant::now();
            }
        }
        self.were_found = left > 0;
        self.were_found
    }
}

/// At least how many entries are not those of these processes.
fn unexplained(entries: &mut [Sighting], mut lifetimes: Vec<Lifetime>) -> usize {
    entries.sort_unstable_by_key(|entry| entry.first_listed);
    lifetimes.sort_unstable_by_key(|lifetime| lifetime.started);
    let unlisted = |it: &Lifetime| it.exited.plus(LISTED_AFTER_EXIT_NS);
    let not_made = unmatched(entries, &lifetimes, |entry| entry.last_missing, |it| it.opened_by);
    not_made.max(unmatched(entries, &lifetimes, |entry| entry.last_listed, unlisted))
}

/// Gives each entry a process that had started when it was first listed, and whose `time` is its `earliest` or later.
/// Returns how many get none. Both lists are in order of time.
fn unmatched(
    entries: &[Sighting],
    lifetimes: &[Lifetime],
    earliest: fn(&Sighting) -> BootTime,
    time: fn(&Lifetime) -> BootTime,
) -> usize {
    let (mut unborn, mut free) = (lifetimes.iter().enumerate().peekable(), BTreeSet::new());
    let mut left = entries.len();
    for entry in entries {
        while let Some((index, born)) = unborn.next_if(|(_, it)| it.started <= entry.first_listed) {
            free.insert((time(born), index));
        }
        // The first that fits is of the least use to later entries.
        if let Some(&owner) = free.range((earliest(entry), 0)..).next() {
            free.remove(&owner);
            left -= 1;
        }
    }
    left
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::units::Pid;
    use crate::host::adopted::Backlog;

    const RUNNING: u64 = 1000;

    fn at(seconds: u64) -> BootTime {
        BootTime::from_nanos(seconds * SECOND_NS)
    }

    fn entry(times: &[u64; 3]) -> Sighting {
        let [last_missing, first_listed, last_listed] = times.map(at);
        Sighting { last_missing, first_listed, last_listed }
    }

    fn process(times: &[u64; 3]) -> Lifetime {
        let [started, opened_by, exited] = times.map(at);
        Lifetime { started, opened_by, exited }
    }

    #[test]
    fn an_entry_needs_a_process_of_its_own_that_fits_its_times() {
        let count = |entries: &[[u64; 3]], processes: &[[u64; 3]]| {
            let mut entries = Vec::from_iter(entries.iter().map(entry));
            unexplained(&mut entries, processes.iter().map(process).collect())
        };
        assert_eq!(count(&[[10, 11, 50]], &[[5, 11, RUNNING]]), 0);
        assert_eq!(count(&[[10, 11, 50], [10, 11, 50]], &[[5, 11, RUNNING]]), 1);
        assert_eq!(count(&[[10, 11, 14]], &[[5, 11, 12]]), 0, "it lingers after the exit");
        assert_eq!(count(&[[10, 11, 16]], &[[5, 11, 12]]), 1, "it has stayed too long for that");
        assert_eq!(count(&[[10, 11, 11]], &[[5, 9, RUNNING]]), 1, "it came after the open");
        assert_eq!(count(&[[10, 11, 50]], &[[48, 49, RUNNING]]), 1, "it is older than the process");
        assert_eq!(count(&[[10, 11, 11], [10, 11, 50]], &[[5, 10, RUNNING], [6, 11, 12]]), 0);
        assert_eq!(count(&[[10, 11, 50], [20, 21, 50]], &[[5, 21, RUNNING], [6, 11, RUNNING]]), 0);
    }

    #[derive(Debug)]
    struct OneConnection;

    impl Backlog for OneConnection {
        fn is_empty(&self) -> bool {
            false
        }
    }

    #[test]
    fn the_wait_goes_on_while_the_adopter_has_not_got_to_a_connection() {
        let job = AdoptedProcesses::default();
        let pending = job.pending.clone();
        pending.set_backlog(Box::new(OneConnection));
        thread::spawn(move || {
            thread::sleep(2 * CONNECTING);
            pending.expect(Pid::new(7).unwrap());
        });
        let now = BootTime::now();
        let entry = Sighting { last_missing: BootTime::BOOT, first_listed: now, last_listed: now };
        assert!(!Strangers::default().are_among(&mut [entry], &job));
    }
}
