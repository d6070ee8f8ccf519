//! NOT GENERATED: the constants that no released header has.

use crate::{KFD_SMI_EVENT_PROCESS_END, kfd_smi_event};

/// The highest id that a released driver sends. No header names it; `kfd-events` must map every id
/// up to it.
pub const KFD_SMI_EVENT_LAST: kfd_smi_event = KFD_SMI_EVENT_PROCESS_END;
/// The driver's count of lost lines, as an AMD patch numbered it before upstream took id 12.
pub const KFD_SMI_EVENT_DROPPED_EVENT: kfd_smi_event = 12;
/// The same count, as rocprofiler-sdk renumbered it.
pub const KFD_SMI_EVENT_DROPPED_EVENT_V2: kfd_smi_event = 14;
/// A proposed rival meaning of id 14: a restore that will be tried again.
pub const KFD_SMI_EVENT_QUEUE_RESTORE_RESCHEDULED: kfd_smi_event = 14;

/// The error field of a migration that succeeded. No header names these three values.
pub const KFD_MIGRATE_ERROR_NONE: i32 = 0;
/// No system page, DMA mapping or copy job could be had.
pub const KFD_MIGRATE_ERROR_NO_MEMORY: i32 = -12;
/// The copy engine is off, or the range was refused.
pub const KFD_MIGRATE_ERROR_INVALID: i32 = -22;
