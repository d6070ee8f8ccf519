//! Compile-time pins: a header or an edit that moves any of these values stops the build.

use core::mem::offset_of;

use static_assertions::const_assert_eq;

use crate::*;

const_assert_eq!(KFD_SMI_EVENT_NONE, 0);
const_assert_eq!(KFD_SMI_EVENT_VMFAULT, 1);
const_assert_eq!(KFD_SMI_EVENT_THERMAL_THROTTLE, 2);
const_assert_eq!(KFD_SMI_EVENT_GPU_PRE_RESET, 3);
const_assert_eq!(KFD_SMI_EVENT_GPU_POST_RESET, 4);
const_assert_eq!(KFD_SMI_EVENT_MIGRATE_START, 5);
const_assert_eq!(KFD_SMI_EVENT_MIGRATE_END, 6);
const_assert_eq!(KFD_SMI_EVENT_PAGE_FAULT_START, 7);
const_assert_eq!(KFD_SMI_EVENT_PAGE_FAULT_END, 8);
const_assert_eq!(KFD_SMI_EVENT_QUEUE_EVICTION, 9);
const_assert_eq!(KFD_SMI_EVENT_QUEUE_RESTORE, 10);
const_assert_eq!(KFD_SMI_EVENT_UNMAP_FROM_GPU, 11);
const_assert_eq!(KFD_SMI_EVENT_PROCESS_START, 12);
const_assert_eq!(KFD_SMI_EVENT_PROCESS_END, 13);
const_assert_eq!(KFD_SMI_EVENT_LAST, 13);
const_assert_eq!(KFD_SMI_EVENT_ALL_PROCESS, 64);

// Ids 12 and 14 have two meanings each; only the shape of a line tells them apart.
const_assert_eq!(KFD_SMI_EVENT_DROPPED_EVENT, 12);
const_assert_eq!(KFD_SMI_EVENT_DROPPED_EVENT_V2, 14);
const_assert_eq!(KFD_SMI_EVENT_QUEUE_RESTORE_RESCHEDULED, 14);

const_assert_eq!(KFD_MIGRATE_TRIGGER_PREFETCH, 0);
const_assert_eq!(KFD_MIGRATE_TRIGGER_PAGEFAULT_GPU, 1);
const_assert_eq!(KFD_MIGRATE_TRIGGER_PAGEFAULT_CPU, 2);
const_assert_eq!(KFD_MIGRATE_TRIGGER_TTM_EVICTION, 3);

const_assert_eq!(KFD_QUEUE_EVICTION_TRIGGER_SVM, 0);
const_assert_eq!(KFD_QUEUE_EVICTION_TRIGGER_USERPTR, 1);
const_assert_eq!(KFD_QUEUE_EVICTION_TRIGGER_TTM, 2);
const_assert_eq!(KFD_QUEUE_EVICTION_TRIGGER_SUSPEND, 3);
const_assert_eq!(KFD_QUEUE_EVICTION_CRIU_CHECKPOINT, 4);
const_assert_eq!(KFD_QUEUE_EVICTION_CRIU_RESTORE, 5);

const_assert_eq!(KFD_SVM_UNMAP_TRIGGER_MMU_NOTIFY, 0);
const_assert_eq!(KFD_SVM_UNMAP_TRIGGER_MMU_NOTIFY_MIGRATE, 1);
const_assert_eq!(KFD_SVM_UNMAP_TRIGGER_UNMAP_FROM_CPU, 2);

const_assert_eq!(KFD_MIGRATE_ERROR_NONE, 0);
const_assert_eq!(KFD_MIGRATE_ERROR_NO_MEMORY, -libc::ENOMEM);
const_assert_eq!(KFD_MIGRATE_ERROR_INVALID, -libc::EINVAL);

const_assert_eq!(KFD_SMI_EVENT_MASK_FROM_INDEX(KFD_SMI_EVENT_NONE), 0);
const_assert_eq!(KFD_SMI_EVENT_MASK_FROM_INDEX(KFD_SMI_EVENT_VMFAULT), 0x1);
const_assert_eq!(KFD_SMI_EVENT_MASK_FROM_INDEX(KFD_SMI_EVENT_UNMAP_FROM_GPU), 0x400);
const_assert_eq!(KFD_SMI_EVENT_MASK_FROM_INDEX(KFD_SMI_EVENT_PROCESS_END), 0x1000);
const_assert_eq!(KFD_SMI_EVENT_MASK_FROM_INDEX(KFD_SMI_EVENT_ALL_PROCESS), 1 << 63);

const_assert_eq!(KFD_IOCTL_MAJOR_VERSION, 1);
const_assert_eq!(KFD_SMI_EVENT_MSG_SIZE, 96);
const_assert_eq!(KFD_IOCTL_SVM_LOCATION_SYSMEM, 0);
const_assert_eq!(KFD_IOCTL_SVM_LOCATION_UNDEFINED, 0xffff_ffff);
const_assert_eq!(HSA_CAP_SVMAPI_SUPPORTED, 0x0800_0000);

// The numbers of the generic ioctl encoding, which x86-64, AArch64 and RISC-V use.
const_assert_eq!(AMDKFD_IOC_GET_VERSION, 0x8008_4b01);
const_assert_eq!(AMDKFD_IOC_SMI_EVENTS, 0xc008_4b1f);

const_assert_eq!(size_of::<kfd_ioctl_get_version_args>(), 8);
const_assert_eq!(align_of::<kfd_ioctl_get_version_args>(), 4);
const_assert_eq!(offset_of!(kfd_ioctl_get_version_args, major_version), 0);
const_assert_eq!(offset_of!(kfd_ioctl_get_version_args, minor_version), 4);

const_assert_eq!(size_of::<kfd_ioctl_smi_events_args>(), 8);
const_assert_eq!(align_of::<kfd_ioctl_smi_events_args>(), 4);
const_assert_eq!(offset_of!(kfd_ioctl_smi_events_args, gpuid), 0);
const_assert_eq!(offset_of!(kfd_ioctl_smi_events_args, anon_fd), 4);
