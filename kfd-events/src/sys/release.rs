//! Which kernel and driver this host runs.

use std::path::Path;

use super::files::read_value;

const MODULE: &str = "/sys/module/amdgpu";

/// The first two numbers of the kernel's release.
pub(crate) fn kernel_series() -> Option<(u32, u32)> {
    let release: String = read_value("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Whether the driver is known to remove a process's files from sysfs before it frees what they show.
///
/// Some drivers of 2025 and 2026 do it the other way round, AMD's DKMS driver among them. There,
/// reading the counters of a process that has just exited or executed a program can crash the kernel.
pub(crate) fn has_safe_counters() -> bool {
    let module = Path::new(MODULE);
    let is_out_of_tree = module.join("version").exists()
        || read_value::<String>(module.join("taint")).is_some_and(|flags| flags.contains('O'));
    !is_out_of_tree && kernel_series().is_some_and(is_safe_series)
}

/// These are the series whose source has been read.
fn is_safe_series(series: (u32, u32)) -> bool {
    matches!(series, (6, 1 | 12)) || series >= (7, 2)
}
