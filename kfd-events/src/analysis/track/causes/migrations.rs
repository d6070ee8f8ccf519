//! Finds the evictions that a migration raised. With XNACK off, moving a range's pages stops the
//! queues of its process, from between the migration's own start and end.

use std::collections::VecDeque;

use crate::analysis::track::processes::id::ProcessId;
use crate::event::cause::Cause;
use crate::event::codes::MigrationTrigger;
use crate::event::units::BootTime;

/// Migrations and evictions have lanes of their own, so either can be read first. One read of every
/// lane holds fewer migrations than this.
const REMEMBERED: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub(crate) struct EndedMigration {
    pub(crate) process: ProcessId,
    pub(crate) start: BootTime,
    pub(crate) end: BootTime,
    pub(crate) trigger: MigrationTrigger,
}

impl EndedMigration {
    /// The cause of an eviction inside it.
    pub(crate) fn cause(&self) -> Cause {
        if self.trigger == MigrationTrigger::TtmEviction {
            Cause::VramPressure
        } else {
            Cause::Migration
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct RecentMigrations {
    migrations: VecDeque<EndedMigration>,
    last_end: Option<BootTime>,
}

impl RecentMigrations {
    pub(crate) fn add(&mut self, migration: EndedMigration) {
        if self.migrations.len() >= REMEMBERED {
            self.migrations.pop_front();
        }
        self.migrations.push_back(migration);
        self.last_end = self.last_end.max(Some(migration.end));
    }

    /// A migration of the process that began before `time`, and was still under way then.
    pub(crate) fn around(&self, process: ProcessId, time: BootTime) -> Option<&EndedMigration> {
        self.last_end.filter(|&last_end| time <= last_end)?;
        self.migrations
            .iter()
            .rev()
            .find(|one| one.process == process && one.start < time && time <= one.end)
    }
}
