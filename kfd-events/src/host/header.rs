//! Fills in a header from this process and host.

use std::env;

use super::observer::wall_clock_offset;
use super::{page_size, read_value};
use crate::event::coverage::Coverage;
use crate::event::header::{Format, Header};
use crate::event::text::Text;
use crate::event::units::{BootTime, DEFAULT_PAGE_SIZE};

/// Launchers' variables, the innermost first: torchrun runs inside srun.
const RANK_VARIABLES: &[&str] =
    &["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "FLUX_TASK_RANK", "SLURM_PROCID"];
const JOB_VARIABLES: &[&str] =
    &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "TORCHELASTIC_RUN_ID"];

impl Header {
    /// Describes this process and host, now.
    pub fn capture(coverage: Coverage) -> Self {
        let lossy = |text: &std::ffi::OsStr| text.to_string_lossy().into_owned();
        let first_set = |names: &[&str]| {
            names.iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
        };
        let current = Self { counts_lines: true, ..Self::default() };
        let mut environment: Vec<(String, String)> = env::vars_os()
            .map(|(name, value)| (lossy(&name), lossy(&value)))
            .filter(|(name, _)| current.keeps_variable(name))
            .collect();
        environment.sort();
        Self {
            format: Format::Recording,
            host: nix::unistd::gethostname().ok().map(|name| lossy(&name)),
            boot_id: read_value("/proc/sys/kernel/random/boot_id"),
            kernel: read_value("/proc/sys/kernel/osrelease"),
            job: first_set(JOB_VARIABLES),
            rank: RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.parse().ok()),
            command: env::args_os().map(|word| Text::new(word.as_encoded_bytes())).collect(),
            environment,
            started: Some(BootTime::now()),
            wall_clock_offset: Some(wall_clock_offset()),
            watcher: None,
            pids: Vec::new(),
            assumption: None,
            counts_lines: true,
            segment: None,
            page_size: Some(if coverage.simulated { DEFAULT_PAGE_SIZE } else { page_size() }),
            coverage,
        }
    }
}
