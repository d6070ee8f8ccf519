//! Tells from one look and the next how a process's work stands.

use super::look::{Look, QueueReading, Queues};
use crate::event::progress::{Progress, Unreadable, WorkState};
use crate::event::units::{BootTime, Pid, SECOND_NS};

/// Looks that are further apart say nothing of the time between, in which the host may have slept.
pub(super) const LONGEST_PAUSE_NS: u64 = 5 * SECOND_NS;

pub(super) struct Sampler {
    pid: Pid,
    pub(super) queues: Box<dyn Queues>,
    last_look: Option<(BootTime, Look)>,
    was_off_run_list: bool,
    state: Option<(WorkState, BootTime)>,
}

impl Sampler {
    pub(super) fn new(pid: Pid, queues: Box<dyn Queues>) -> Self {
        Self { pid, queues, last_look: None, was_off_run_list: false, state: None }
    }

    /// Takes a look, whose time `now` gives once it is over. `None` if it takes another to tell.
    pub(super) fn sample(
        &mut self,
        now: impl FnOnce() -> BootTime,
    ) -> Option<(BootTime, Progress)> {
        let (look, now) = (self.queues.look(), now());
        let last = self.last_look.take().filter(|last| now.nanos_since(last.0) <= LONGEST_PAUSE_NS);
        let look = match look {
            Ok(look) => look,
            Err(reason) => {
                return Some((
                    now,
                    Progress { unreadable: Some(reason), ..self.enter(WorkState::Unknown, now) },
                ));
            }
        };
        let has_advanced = last.as_ref().is_some_and(|(_, last)| has_advanced(last, &look));
        let on_run_list =
            if has_advanced { None } else { self.queues.are_on_run_list(&look.queues) };
        let was_off = std::mem::replace(&mut self.was_off_run_list, on_run_list == Some(false));
        let look = &self.last_look.insert((now, look)).1;
        let Some((then, last)) = last else {
            self.state = None;
            return None;
        };

        let has_work = |look: &Look| look.queues.iter().any(|queue| queue.head.waiting > 0);
        let state = match (has_work(&last), has_work(look)) {
            _ if has_advanced => WorkState::Running,
            _ if was_off && self.was_off_run_list => WorkState::Stopped,
            // A queue that was not found may be the busy one.
            _ if last.lacks_some && look.lacks_some => WorkState::Unknown,
            _ if last.lacks_some || look.lacks_some => return None,
            (true, true) => WorkState::NoProgress,
            (false, false) => WorkState::Idle,
            _ => {
                self.state = None;
                return None;
            }
        };
        let progress = Progress {
            unreadable: (state == WorkState::Unknown).then_some(Unreadable::UnknownLayout),
            is_on_run_list: on_run_list == Some(true),
            queues: look.queues.iter().map(|queue| queue.head.clone()).collect(),
            ..self.enter(state, then)
        };
        Some((now, progress))
    }

    fn enter(&mut self, state: WorkState, time: BootTime) -> Progress {
        let since = self.state.filter(|old| old.0 == state).map_or(time, |old| old.1);
        self.state = Some((state, since));
        Progress::new(self.pid, state, since, None)
    }
}

fn has_advanced(before: &Look, after: &Look) -> bool {
    let has_moved =
        |queue: &QueueReading| match before.queues.iter().find(|it| it.address == queue.address) {
            Some(earlier) => earlier.read_index != queue.read_index,
            // A queue that is new has counted up from zero.
            None => queue.read_index > 0 && !before.lacks_some,
        };
    after.queues.iter().any(has_moved)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::progress::QueueHead;
    use crate::event::units::GpuId;

    /// Each look is the read index and the waiting packets of each queue.
    struct Script {
        looks: std::vec::IntoIter<&'static [(u64, u64)]>,
        lacks_some: bool,
        on_run_list: Option<bool>,
    }

    impl Queues for Script {
        fn look(&mut self) -> Result<Look, Unreadable> {
            let queue = |(&(read_index, waiting), address)| {
                let gpu_id = GpuId::new(1).unwrap();
                let head =
                    QueueHead { gpu_id, waiting, head: None, kernel: None, previous_kernel: None };
                QueueReading { address, read_index, head }
            };
            let queues = self.looks.next().unwrap().iter().zip(0..).map(queue).collect();
            Ok(Look { queues, lacks_some: self.lacks_some })
        }

        fn are_on_run_list(&self, _: &[QueueReading]) -> Option<bool> {
            self.on_run_list
        }
    }

    /// Each look has its second. The answer has each state with the second since which it has held.
    fn states(
        looks: &[(u64, &'static [(u64, u64)])],
        lacks_some: bool,
        on_run_list: Option<bool>,
    ) -> String {
        let script = Vec::from_iter(looks.iter().map(|look| look.1)).into_iter();
        let mut sampler =
            Sampler::new(Pid::this(), Box::new(Script { looks: script, lacks_some, on_run_list }));
        let states = looks.iter().map(|(second, _)| {
            match sampler.sample(|| BootTime::from_nanos(second * SECOND_NS)) {
                Some((_, it)) => format!("{}@{}", it.state.name(), it.since.as_nanos() / SECOND_NS),
                None => "-".into(),
            }
        });
        Vec::from_iter(states).join(" ")
    }

    #[test]
    fn work_has_waited_only_since_the_first_look_that_found_it() {
        let looks: [(u64, &[_]); 6] = [
            (0, &[(5, 0)]),
            (1, &[(5, 0)]),
            (2, &[(5, 2)]),
            (3, &[(5, 3)]),
            (4, &[(5, 3)]),
            (5, &[(6, 2)]),
        ];
        assert_eq!(states(&looks, false, None), "- idle@0 - no_progress@2 no_progress@2 running@4");
    }

    #[test]
    fn one_queue_that_advances_is_progress_whatever_the_others_do() {
        let looks: [(u64, &[_]); 3] =
            [(0, &[(5, 1)]), (1, &[(5, 1), (9, 0)]), (2, &[(5, 1), (10, 0)])];
        assert_eq!(states(&looks, false, None), "- running@0 running@0");
    }

    #[test]
    fn a_queue_that_was_not_found_leaves_only_progress_known() {
        let looks: [(u64, &[_]); 3] = [(0, &[(5, 1)]), (1, &[(5, 1)]), (2, &[(6, 0)])];
        assert_eq!(states(&looks, true, None), "- unknown@0 running@1");
    }

    #[test]
    fn the_hosts_sleep_is_no_lack_of_progress_and_neither_is_a_stop() {
        let looks: [(u64, &[_]); 4] =
            [(0, &[(5, 1)]), (1, &[(5, 1)]), (900, &[(5, 1)]), (901, &[(5, 1)])];
        assert_eq!(states(&looks, false, Some(true)), "- no_progress@0 - no_progress@900");
        assert_eq!(states(&looks[..2], false, Some(false)), "- stopped@0");
    }
}
