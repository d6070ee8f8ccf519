//! Adds the time and the bytes of migrations to the totals of their processes, regions and buffers.

use super::charts::strip::Cell;
use super::ledger::Ledger;
use super::names::RangeNames;
use super::totals::Sum;
use crate::analysis::moved::{Move, Moves, asked_by};
use crate::analysis::processes::{ProcessId, ProcessTable};
use crate::analysis::spans::MigrationSpan;
use crate::analysis::trust::WHOLE;
use crate::event::codes::MigrationTrigger;
use crate::event::units::BootTime;

/// No link between a host and a GPU comes near this speed, which is a terabyte a second.
const FASTEST_BYTES_PER_NS: u64 = 1000;

/// What a summary keeps of a migration until its bytes are known.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Migrated {
    pub(super) process: ProcessId,
    /// `None` if its start was missed.
    pub(super) start: Option<BootTime>,
}

impl Ledger {
    #[inline(always)]
    pub(super) fn add_migration_time(&mut self, span: &MigrationSpan) {
        if span.outcome.failed() || !self.includes(span.end) {
            return;
        }
        let totals = self.rows.get(span.process);
        // Threads migrate at once, so only the part after the last one's end is new time.
        let counted_until = totals.migrating_until.unwrap_or(self.window.0);
        let new_ns = span.end.nanos_since(span.start.max(counted_until));
        totals.migrating_until = Some(span.end.max(counted_until));
        totals.add(Sum::MigratingNanos, new_ns);
        match span.migration.trigger {
            MigrationTrigger::PageFaultCpu => totals.add(Sum::CpuFaultNanos, new_ns),
            MigrationTrigger::Prefetch => totals.add(Sum::PrefetchNanos, new_ns),
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn add_moves(
        &mut self,
        moves: &Moves<Migrated>,
        names: &RangeNames,
        table: &mut ProcessTable,
    ) {
        let process = match moves.migrations.last() {
            Some(last) => last.kept.process,
            None => table.of_pid(moves.pid, moves.time),
        };
        let window = self.window;
        let inside =
            || moves.migrations.iter().filter(|one| window.0 <= one.end && one.end <= window.1);
        let asked = asked_by(inside());
        // A reading cannot be cut at the edge of a window, so there only the lines inside it count.
        let moved = if window == WHOLE { moves.added } else { moves.part(asked) };
        if moved.certain == 0 && moved.possible == 0 && moves.part(asked).possible == 0 {
            return;
        }
        let totals = self.rows.get(process);
        totals.add_bytes(moves.is_to_gpu, moved);
        let (bytes, nanos) = match moves.is_to_gpu {
            true => (Sum::TimedBytesToGpu, Sum::NanosToGpu),
            false => (Sum::TimedBytesToSystem, Sum::NanosToSystem),
        };
        let mut timed = 0u64;
        for (one, took) in inside().filter_map(|one| Some((one, duration_ns(one)?))) {
            timed = timed.saturating_add(one.asked);
            totals.add(nanos, took);
        }
        totals.add(bytes, moves.part(timed).possible);

        // Nothing tells which of them moved less than it asked for, so the charts scale them alike.
        for one in inside().filter(|one| one.asked > 0 && moved.possible > 0) {
            let drawn = match moved.possible == asked {
                true => one.asked,
                false => {
                    (u128::from(one.asked) * u128::from(moved.possible) / u128::from(asked)) as u64
                }
            };
            self.migrated.add(one.end, drawn);
            if let Some(charting) = &mut self.charting {
                charting.add_move(
                    &mut self.rows,
                    process,
                    &one.migration,
                    Cell::moment(one.end, drawn),
                );
            }
        }
        if !self.regions.is_unused() {
            self.regions.add_moves(moves, inside());
        }
        if !names.is_unused() {
            self.buffers.add((names, &self.regions), moves, inside());
        }
    }
}

/// How long a migration took, unless that says nothing about the speed of moving pages.
#[inline(always)]
fn duration_ns(one: &Move<Migrated>) -> Option<u64> {
    let took = one.end.nanos_since(one.kept.start?);
    // A prefetch that is this quick cannot have moved what it asked for.
    let is_too_fast = one.migration.trigger == MigrationTrigger::Prefetch
        && one.asked > took.saturating_mul(FASTEST_BYTES_PER_NS);
    (one.asked > 0 && !is_too_fast).then_some(took)
}
