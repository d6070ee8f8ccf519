//! The `--max-*` options of `run` and `report`.

use clap::Args;
use kfd_events::analysis::{Limit, Report, Verdict};

use super::values;
use crate::status;
use crate::terminal::say;

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits (status 3 if one is exceeded, or cannot be proved)")]
pub struct LimitOptions {
    /// The most that any process may be stopped: a total time, or a share of its own time such as 5%
    #[arg(long, value_name = "TIME", value_parser = values::stall_limit)]
    max_stall: Option<Limit>,
    /// The most that may be migrated, both ways together, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    max_migrated: Option<u64>,
    /// The most recoverable page faults
    #[arg(long, value_name = "N")]
    max_page_faults: Option<u64>,
    /// The most VM faults (illegal accesses)
    #[arg(long, value_name = "N")]
    max_vm_faults: Option<u64>,
    /// The most throttling events
    #[arg(long, value_name = "N")]
    max_throttles: Option<u64>,
    /// The most GPU resets
    #[arg(long, value_name = "N")]
    max_resets: Option<u64>,
}

impl LimitOptions {
    fn limits(&self) -> impl Iterator<Item = (&'static str, Limit)> {
        [
            ("--max-stall", self.max_stall),
            ("--max-migrated", self.max_migrated.map(Limit::MigratedBytes)),
            ("--max-page-faults", self.max_page_faults.map(Limit::PageFaults)),
            ("--max-vm-faults", self.max_vm_faults.map(Limit::VmFaults)),
            ("--max-throttles", self.max_throttles.map(Limit::Throttles)),
            ("--max-resets", self.max_resets.map(Limit::Resets)),
        ]
        .into_iter()
        .filter_map(|(flag, limit)| Some((flag, limit?)))
    }

    /// The status for a run that ends without a verdict.
    pub fn status_if_unproved(&self) -> u8 {
        if self.limits().next().is_some() { status::OVER_LIMIT } else { status::DONE }
    }

    /// A sentence for each limit that did not hold.
    pub fn failures(&self, report: &Report) -> Vec<String> {
        let failure = |(flag, limit)| match report.check(limit) {
            Verdict::Met => None,
            Verdict::Broken(reason) => Some(format!("{flag} exceeded: {reason}")),
            Verdict::Unproved(reason) => Some(format!("{flag} cannot be proved: {reason}")),
        };
        self.limits().filter_map(failure).collect()
    }

    /// Tells of each limit that did not hold, and returns the exit status.
    pub fn judge(&self, report: &Report) -> u8 {
        let failures = self.failures(report);
        failures.iter().for_each(say::note);
        if failures.is_empty() { status::DONE } else { status::OVER_LIMIT }
    }
}
