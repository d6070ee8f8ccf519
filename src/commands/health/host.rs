//! Gathers what this host says about its GPUs, within a fixed time and without opening the driver.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use kfd_events::internal::{GpuHealth, LiveHost, health, segments_with_resets, sysfs_root};
use kfd_events::{Gpu, PciAddress, Topology};

use super::device::Readers;
use crate::options::input::{Input, open_all};
use crate::options::summary::whole_and_part;
use crate::options::values::Moment;
use crate::options::window::WindowOptions;

const LONGEST: Duration = Duration::from_secs(10);
/// This much of the recorder's folder takes about a second to read.
const RECORDED_BYTES: u64 = 8 << 20;

pub(super) fn check(
    sysfs: &Path,
    recorder: &Path,
    since: Option<Moment>,
) -> Result<Vec<GpuHealth>> {
    let (sysfs, recorder) = (sysfs.to_owned(), recorder.to_owned());
    let (answer, answered) = crossbeam_channel::bounded(1);
    thread::Builder::new()
        .name("kfd-health".into())
        .spawn(move || answer.send(gather(&sysfs, &recorder, since)).is_ok())?;
    answered
        .recv_timeout(LONGEST)
        .ok()
        .with_context(|| format!("sysfs or the recorder's folder gave no answer in {LONGEST:?}"))?
}

fn gather(sysfs: &Path, recorder: &Path, since: Option<Moment>) -> Result<Vec<GpuHealth>> {
    let gpus = Topology::read_from(sysfs).map(|topology| topology.gpus).unwrap_or_default();
    let root = sysfs_root(sysfs).unwrap_or(sysfs);
    let readers = Readers::start(root, devices(root, &gpus));

    let log = Input::from_kernel_log(gpus);
    let is_refused = fs::read_dir(recorder).is_err_and(|error| error.kind() != ErrorKind::NotFound);
    let doubt = match log {
        Err(_) => Some("the kernel's log cannot be read; run this as root".into()),
        Ok(_) => {
            is_refused.then(|| format!("{} cannot be read; run this as root", recorder.display()))
        }
    };
    let segments = segments_with_resets(recorder, RECORDED_BYTES);
    // The recorder can delete a segment meanwhile.
    let recorded = open_all(&segments, false, false).filter(Result::is_ok);
    let [whole, recent] =
        whole_and_part(recorded.chain(log.ok().map(Ok)), &WindowOptions::since(since))?;
    let live =
        LiveHost { devices: readers.finish(), doubt, counts_undated_errors: since.is_none() };
    Ok(health(&whole, &recent, Some(&live)))
}

/// A control group can hide a GPU from the topology, but not from the PCI driver's list.
fn devices(root: &Path, gpus: &[Gpu]) -> BTreeSet<PciAddress> {
    let bound = fs::read_dir(root.join("bus/pci/drivers/amdgpu")).into_iter().flatten().flatten();
    let bound = bound.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    gpus.iter().map(|gpu| gpu.pci).chain(bound).collect()
}
