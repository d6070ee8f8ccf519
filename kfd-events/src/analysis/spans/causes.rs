//! Ties a window of clues to the stalls that began in it.

use super::stalls::StallTracker;
use crate::analysis::blame::inference::Inference;
use crate::model::cause::clue;
use crate::model::note::Evidence;
use crate::model::units::BootTime;

impl StallTracker {
    /// Every line of the window has come before its note.
    pub(super) fn take_clues(&mut self, clues: &Evidence, until: BootTime) {
        let Some(pid) = clues.pid else { return };
        let since = until.as_nanos().saturating_sub(clues.get(clue::WINDOW_NS).unwrap_or(0));
        let (id, since) = (self.table.of_pid(Some(pid), until), BootTime::from_nanos(since));
        let signs = self.stream.inference.add(id, clues, until);
        let Some(queues) = self.processes.get_mut(&id) else { return };
        let open = queues.tracks.iter_mut().flat_map(|track| &mut track.open);
        let closed = queues.held.stalls.latest_first().take_while(|stall| since < stall.start);
        open.map(|eviction| (eviction.start, &mut eviction.blame))
            .chain(closed.map(|stall| (stall.start, &mut stall.blame)))
            .filter(|(start, blame)| since < *start && *start <= until && blame.is_open_question())
            .for_each(|(_, blame)| blame.signs = signs);
    }

    pub(crate) fn into_inference(self) -> Inference {
        self.stream.inference
    }
}
