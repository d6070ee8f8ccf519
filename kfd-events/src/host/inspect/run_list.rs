//! The driver's run list, which root can read in debugfs. It is the only thing that shows a stop which
//! began before the watch.

use std::fs;

use super::look::QueueReading;
use super::queues::WRITE_INDEX;
use crate::event::gpu::Gpu;
use crate::event::units::GpuId;
use crate::sys::files::read_value;

const FILE: &str = "/sys/kernel/debug/kfd/rls";
/// With this `sched_policy`, the driver loads queues itself and keeps no list.
const NO_SCHEDULER: u32 = 2;

/// From gfx11 on, the firmware keeps the list, and the driver's stays empty.
pub(super) fn gpus_with_one(gpus: &[Gpu]) -> Vec<GpuId> {
    let parameter = |name: &str| read_value::<u32>(format!("/sys/module/amdgpu/parameters/{name}"));
    if parameter("sched_policy").is_none_or(|policy| policy == NO_SCHEDULER)
        || parameter("mes") > Some(0)
    {
        return Vec::new();
    }
    let has_one = |gfx: &String| gfx.starts_with("gfx9") || gfx.starts_with("gfx10");
    gpus.iter().filter(|gpu| gpu.gfx.as_ref().is_some_and(has_one)).map(|gpu| gpu.id).collect()
}

/// Whether all of these queues are on the lists of their GPUs.
pub(super) fn has_all(queues: &[QueueReading]) -> Option<bool> {
    let text = fs::read_to_string(FILE).ok()?;
    queues.iter().try_fold(true, |so_far, queue| Some(so_far && has(&text, queue)?))
}

/// A list is a hex dump of packets. The one that maps a queue has the address of its write index.
fn has(text: &str, queue: &QueueReading) -> Option<bool> {
    let heading = format!("gpu_id {:x}:", queue.head.gpu_id.get());
    let list = text.split_once(&heading)?.1.split("Node").next()?;
    let words = Vec::from_iter(
        list.split_ascii_whitespace().filter_map(|word| u32::from_str_radix(word, 16).ok()),
    );
    let address = queue.address + WRITE_INDEX as u64;
    Some(words.windows(2).any(|pair| pair == [address as u32, (address >> 32) as u32]))
}
