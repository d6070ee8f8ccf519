//! Ties windows of clues, and migrations, to the stalls that began in them.

use super::stalls::StallTracker;
use crate::analysis::blame::Blame;
use crate::analysis::blame::inference::Inference;
use crate::analysis::blame::migrations::EndedMigration;
use crate::analysis::processes::ProcessId;
use crate::event::cause::{Cause, clue};
use crate::event::codes::EvictionTrigger;
use crate::event::note::Evidence;
use crate::event::units::BootTime;

impl StallTracker {
    /// Every line of the window has come before its note.
    pub(super) fn take_clues(&mut self, clues: &Evidence, until: BootTime) {
        let Some(pid) = clues.pid else { return };
        let since = until.as_nanos().saturating_sub(clues.get(clue::WINDOW_NS).unwrap_or(0));
        let (id, since) = (self.table.of_pid(Some(pid), until), BootTime::from_nanos(since));
        // A migration changes the process's counters much as `madvise` does, and would be taken for that.
        if self.migrations.during(id, since, until).is_some() {
            return;
        }
        let signs = self.stream.inference.add(id, clues, until);
        let Some(queues) = self.processes.get_mut(&id) else { return };
        for (start, trigger, blame) in queues.blames_since(since) {
            if start <= until
                && blame.is_open_question()
                && trigger.is_none_or(Cause::shows_in_clues)
            {
                blame.signs = signs;
            }
        }
    }

    /// Blames a migration for the evictions inside it that have been read already.
    #[inline]
    pub(super) fn take_migration(&mut self, migration: EndedMigration) {
        self.migrations.add(migration);
        if Some(migration.start) < self.last_svm_eviction
            && let Some(queues) = self.processes.get_mut(&migration.process)
        {
            for (start, trigger, blame) in queues.blames_since(migration.start) {
                if start <= migration.end
                    && trigger == Some(EvictionTrigger::Svm)
                    && blame.cause == Cause::Unknown
                {
                    *blame = Blame::inferred(migration.cause());
                }
            }
        }
    }

    /// What is known of the cause of an eviction as its line is read.
    pub(super) fn blame_for(
        &mut self,
        id: ProcessId,
        trigger: EvictionTrigger,
        time: BootTime,
    ) -> Blame {
        let culprit = self.culprit.take().filter(|(stamp, _)| *stamp == time);
        let blame = culprit.map_or(Blame::of_trigger(Some(trigger)), |(_, blame)| blame);
        if trigger != EvictionTrigger::Svm || blame.cause != Cause::Unknown {
            return blame;
        }
        self.last_svm_eviction = self.last_svm_eviction.max(Some(time));
        let around =
            self.migrations.during(id, time, time).filter(|migration| migration.start < time);
        around.map_or(blame, |migration| Blame::inferred(migration.cause()))
    }

    pub(crate) fn into_inference(self) -> Inference {
        self.stream.inference
    }
}
