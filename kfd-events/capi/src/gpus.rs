//! The list of GPUs.

use std::ffi::c_char;

use kfd_events::sim::Simulator;
use kfd_events::{Gpu, GpuSelector, Topology};

use crate::boundary::{c_str, produce};
use crate::options::{Choices, kfd_events_options};
use crate::owned::{Arena, Owned};
use crate::status::{Failure, KFD_EVENTS_ERROR_UNKNOWN_GPU, kfd_events_status};

/// The driver names no render node for the GPU.
pub const KFD_EVENTS_RENDER_MINOR_NONE: u32 = 0xffff_ffff_u32;
/// The GPU has no serial number.
pub const KFD_EVENTS_UNIQUE_ID_NONE: u64 = 0u64;

/// A GPU, or one partition of it.
#[repr(C)]
#[derive(Debug)]
pub struct kfd_events_gpu {
    /// The id that items carry.
    pub id: u32,
    /// Its place among the host's GPUs. This is not HIP's ordinal: match those by PCI address.
    pub index: u32,
    /// Its folder under topology/nodes.
    pub node: u32,
    /// Which partition of the device, from 0.
    pub partition: u32,
    /// The number in /dev/dri/renderD*, or KFD_EVENTS_RENDER_MINOR_NONE.
    pub render_minor: u32,
    /// A serial number that partitions may share, or KFD_EVENTS_UNIQUE_ID_NONE.
    pub unique_id: u64,
    /// The device's address, such as "0000:c5:00.0", which its partitions share.
    pub pci_address: *const c_char,
    /// Such as "gfx942". Empty if the driver does not say.
    pub architecture: *const c_char,
}

/// The GPUs that the driver lists.
#[repr(C)]
#[derive(Debug)]
pub struct kfd_events_gpu_list {
    /// The length of `gpus`, which may be 0.
    pub gpu_count: usize,
    /// Every GPU and partition, in the driver's order.
    pub gpus: *const *const kfd_events_gpu,
    /// The length of `skipped`.
    pub skipped_count: usize,
    /// For each node that could not be read: why, and what to do.
    pub skipped: *const *const c_char,
}

type OwnedList = Owned<kfd_events_gpu_list, Topology>;

/// An array of pointers, so that the struct can grow.
pub(crate) fn array(gpus: &[Gpu], arena: &mut Arena) -> *const *const kfd_events_gpu {
    let pointers = gpus.iter().map(|gpu| {
        let view = kfd_events_gpu {
            id: gpu.id.get(),
            index: gpu.index as u32,
            node: gpu.node,
            partition: gpu.partition.into(),
            render_minor: gpu.render_minor.unwrap_or(KFD_EVENTS_RENDER_MINOR_NONE),
            unique_id: gpu.unique_id.unwrap_or(KFD_EVENTS_UNIQUE_ID_NONE),
            pci_address: arena.string(gpu.pci.to_string()),
            architecture: arena.string(gpu.gfx.as_deref().unwrap_or_default()),
        };
        arena.one(view)
    });
    let pointers = pointers.collect();
    arena.array(pointers)
}

fn view(topology: &Topology, arena: &mut Arena) -> kfd_events_gpu_list {
    let skipped = topology.skipped.iter().map(|node| arena.string(node.to_string())).collect();
    kfd_events_gpu_list {
        gpu_count: topology.gpus.len(),
        gpus: array(&topology.gpus, arena),
        skipped_count: topology.skipped.len(),
        skipped: arena.array(skipped),
    }
}

/// Lists the GPUs that the options' `gpus`, `sysfs_path` and `scenario` pick, without opening
/// /dev/kfd. NULL options are the defaults.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_gpu_list_read(
    options: *const kfd_events_options,
    list: *mut *const kfd_events_gpu_list,
) -> kfd_events_status {
    let read = || {
        // SAFETY: the caller's promise.
        let choices = unsafe { Choices::read(options) }?;
        let mut topology = match choices.scenario {
            Some(_) => Simulator::new().topology(),
            None => Topology::read_from(&choices.sysfs)?,
        };
        topology.gpus = topology.select(&choices.gpus)?;
        Ok(OwnedList::new(topology, view).lend())
    };
    // SAFETY: the caller's promise.
    unsafe { produce(list, "list", read) }
}

/// Finds a GPU by its address as hipDeviceGetPCIBusId gives it, in either letter case. On a
/// partitioned device, function N is partition N, and function 0 the lowest partition in the list.
/// The result belongs to the list.
///
/// # Safety
/// Each pointer is NULL or valid, and `list` came from kfd_events_gpu_list_read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_gpu_list_find(
    list: *const kfd_events_gpu_list,
    pci_address: *const c_char,
    gpu: *mut *const kfd_events_gpu,
) -> kfd_events_status {
    let find = || {
        // SAFETY: the caller's promise.
        let (list, address) = unsafe { (OwnedList::borrow(list), c_str(pci_address)) };
        let list = list.ok_or_else(|| Failure::null("list"))?;
        let address = address.ok_or_else(|| Failure::null("pci_address"))?;
        let selector = GpuSelector::Pci(address.to_string_lossy().parse()?);
        let matches = list.source.gpus.iter().enumerate().filter(|(_, gpu)| selector.matches(gpu));
        let Some((place, _)) = matches.min_by_key(|(_, gpu)| gpu.partition) else {
            let message = format!("no GPU in the list has the PCI address {selector}");
            return Err(Failure::new(KFD_EVENTS_ERROR_UNKNOWN_GPU, message));
        };
        // SAFETY: the view has one pointer for each GPU of the source.
        Ok(unsafe { *list.view.gpus.add(place) })
    };
    // SAFETY: the caller's promise.
    unsafe { produce(gpu, "gpu", find) }
}

/// Frees a list and its GPUs.
///
/// # Safety
/// `list` is NULL, or came from kfd_events_gpu_list_read and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_gpu_list_free(list: *const kfd_events_gpu_list) {
    // SAFETY: the caller's promise.
    unsafe { OwnedList::free(list) }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    /// The index and partition that `address` finds among two devices of four partitions.
    fn find(address: &CStr, hidden: usize) -> Result<(u32, u32), kfd_events_status> {
        let mut topology = Simulator::builder().gpus(8).partitions(4).build().topology();
        topology.gpus.retain(|gpu| gpu.index != hidden);
        let (list, mut gpu) = (OwnedList::new(topology, view).lend(), std::ptr::null());
        // SAFETY: the list is freed last, and `gpu` is null or one of its GPUs.
        unsafe {
            let status = kfd_events_gpu_list_find(list, address.as_ptr(), &mut gpu);
            let found = gpu.as_ref().map(|gpu| (gpu.index, gpu.partition));
            kfd_events_gpu_list_free(list);
            found.ok_or(status)
        }
    }

    #[test]
    fn the_function_of_an_address_is_the_partition() {
        assert_eq!(find(c"0000:25:00.0", 0), Ok((4, 0)));
        assert_eq!(find(c"0000:25:00.3", 0), Ok((7, 3)));
        assert_eq!(find(c"0000:25:00.4", 0), Err(KFD_EVENTS_ERROR_UNKNOWN_GPU));
    }

    #[test]
    fn a_device_is_found_when_its_first_partition_is_hidden() {
        assert_eq!(find(c"0000:25:00.0", 4), Ok((5, 1)));
    }
}
