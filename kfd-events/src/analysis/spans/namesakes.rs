//! Moves evictions and stalls between a number that several processes have and those processes.

use super::Stall;
use super::claims::Ruling;
use super::stalls::StallTracker;
use crate::analysis::processes::{Departure, ProcessId};
use crate::event::detail::Event;
use crate::event::process::Namesakes;
use crate::event::units::{BootTime, Location};

impl StallTracker {
    /// Whose open eviction a restore or retry is about. A number can become shared, or stop being
    /// shared, in the middle of a stall.
    pub(super) fn holder_of_eviction(
        &mut self,
        id: ProcessId,
        event: &Event,
        time: BootTime,
    ) -> ProcessId {
        let gpu = event.location();
        let is_open =
            |id: &ProcessId| self.processes.get(id).is_some_and(|queues| queues.has_track(gpu));
        if id.shared_number().is_none() {
            let number = event.namespace_pid().or(event.pid).filter(|_| !is_open(&id));
            if let Some(shared) = number.map(|number| self.table.sharing(number)).filter(is_open) {
                self.move_evictions(shared, id, gpu, 1, time);
            }
            return id;
        }
        let claims = self.processes.get(&id).and_then(|queues| queues.claims.as_ref());
        let holders: Vec<ProcessId> =
            claims.iter().flat_map(|claims| claims.watched()).filter(is_open).collect();
        match holders[..] {
            [only] if !is_open(&id) => return only,
            // This line may end any of their stalls, so those are nobody's in particular now.
            _ => holders
                .iter()
                .for_each(|&holder| self.move_evictions(holder, id, gpu, usize::MAX, time)),
        }
        id
    }

    /// Moves the newest `count` open evictions on one GPU.
    fn move_evictions(
        &mut self,
        from: ProcessId,
        to: ProcessId,
        gpu: Option<Location>,
        count: usize,
        time: BootTime,
    ) {
        let giver = self.queues(from, time);
        let open = &mut giver.track(gpu, time, 0).open;
        let moved = open.split_off(open.len().saturating_sub(count));
        giver.drop_empty_tracks();
        let track = self.queues(to, time).track(gpu, time, 0);
        moved.into_iter().for_each(|eviction| track.evict(eviction));
        track.open.sort_by_key(|eviction| eviction.start);
    }

    pub(super) fn rule_on_namesakes(&mut self, namesakes: &Namesakes, time: BootTime) {
        let (id, shows_strangers) =
            (self.table.sharing(namesakes.namespace_pid), self.shows_strangers);
        let candidates = namesakes.candidates.iter();
        let processes: Vec<ProcessId> =
            candidates.clone().map(|one| self.table.of_pid(Some(one.pid), time)).collect();
        let is_stopped = |process: &ProcessId| {
            self.processes.get(process).is_some_and(|queues| queues.may_be_stopped(time))
        };
        let has_stopped_candidate = processes.iter().any(is_stopped);
        let queues = self.queues(id, time);
        if candidates.clone().any(|candidate| candidate.gone) {
            queues.detach(Departure { noticed: time, last_seen: BootTime::BOOT });
        }
        let open = queues.open_evictions().filter(|eviction| !eviction.may_have_departed());
        let open: Vec<BootTime> = open.map(|eviction| eviction.start).collect();
        let is_idle = !has_stopped_candidate && !queues.may_be_stopped(time);
        let Some(claims) = &mut queues.claims else { return };
        // A process that was gone before it could be looked up may have been anybody.
        let is_nobody = namesakes.candidates.is_empty() && shows_strangers;
        claims.set_unknown(namesakes.has_unknown || is_nobody, shows_strangers);
        candidates
            .zip(processes)
            .for_each(|(candidate, process)| claims.update(process, candidate, time));
        let Some((ruling, stalls)) = claims.rule(time, &open, is_idle) else { return };
        for stall in stalls {
            match ruling {
                Ruling::Owner(process) => {
                    let stall = Stall { pid: process.pid(), namespace_pid: None, ..stall };
                    self.queues(process, time).add(stall);
                }
                Ruling::Stranger => {}
                Ruling::Shared | Ruling::Doubtful => self.queues(id, time).add(stall),
            }
        }
    }
}
