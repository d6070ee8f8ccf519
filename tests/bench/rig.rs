//! Runs a benchmark's script in the rig.

use std::process::Command;

use crate::processes::common::{Run, tool_path};

/// The `N` numbers that the script prints on lines of their own. If it fails, this says so.
pub fn figures<const N: usize>(options: &str, script: &str) -> Option<[f64; N]> {
    let mut rig = Command::new("tests/rig/run");
    let outcome = rig.args(options.split_whitespace()).args(["-f", &tool_path(), script]).finish();
    let figures = Vec::from_iter(outcome.stdout.lines().filter_map(|line| line.parse().ok()));
    figures.try_into().inspect_err(|_| println!("not measured: {}", outcome.stderr.trim())).ok()
}
