//! What a profiler answers: a region's figures, and the report.

use std::ffi::{CString, c_char};

use kfd_events::analysis::RegionReport;
use kfd_events::render::{ReportPage, TimeZone};
use kfd_events::{Error, RegionId};

use crate::boundary::{guard, produce};
use crate::owned::{Arena, Owned};
use crate::profiler::kfd_events_profiler;
use crate::status::{
    Failure, KFD_EVENTS_ERROR_INTERNAL, KFD_EVENTS_ERROR_NO_RESULT, KFD_EVENTS_OK,
    kfd_events_status,
};

/// Text for people, with every entry and with times in UTC. It is safe for a terminal.
pub const KFD_EVENTS_FORMAT_TEXT: u32 = 0;
/// The JSON of `kfd-watch report --format json`.
pub const KFD_EVENTS_FORMAT_JSON: u32 = 1;
/// One page with charts that needs no network, with times in UTC.
pub const KFD_EVENTS_FORMAT_HTML: u32 = 2;
/// Nothing bounds the time.
pub const KFD_EVENTS_UNBOUNDED: u64 = 0xffff_ffff_ffff_ffff_u64;

/// What happened during a region. Since version 2.
#[repr(C)]
#[derive(Debug)]
pub struct kfd_events_region {
    /// The name that it was begun with.
    pub name: *const c_char,
    /// How long it lasted.
    pub total_ns: u64,
    /// For how much of that the process's queues were provably stopped, on one GPU or more.
    pub stall_ns: u64,
    /// For how much that cannot be ruled out, or KFD_EVENTS_UNBOUNDED.
    pub possible_stall_ns: u64,
    /// Events of any kind.
    pub events: u64,
    /// Page faults that began inside.
    pub page_faults: u64,
    /// Migrations that ended inside.
    pub migrations: u64,
    /// The most that can have moved to a GPU. A migration that crosses an edge is split by time once it ends.
    pub bytes_to_gpu: u64,
    /// The same, to the host.
    pub bytes_to_system: u64,
    /// 1 if no event or stall is in doubt, or 0 if the figures may be too low.
    pub complete: u32,
    /// The part of `bytes_to_gpu` that the driver's counters prove. Since version 3.
    pub certain_bytes_to_gpu: u64,
    /// The same, to the host. Since version 3.
    pub certain_bytes_to_system: u64,
    /// Why it is not complete, for a person, or NULL if it is. Since version 4.
    pub why_incomplete: *const c_char,
}

type OwnedRegion = Owned<kfd_events_region, RegionReport>;

fn view(region: &RegionReport, arena: &mut Arena) -> kfd_events_region {
    kfd_events_region {
        name: arena.string(&region.name),
        total_ns: region.total_ns,
        stall_ns: region.stall_ns,
        possible_stall_ns: region.possible_stall_ns.unwrap_or(KFD_EVENTS_UNBOUNDED),
        events: region.events,
        page_faults: region.page_faults,
        migrations: region.migrations,
        bytes_to_gpu: region.bytes_to_gpu,
        bytes_to_system: region.bytes_to_system,
        complete: region.complete.into(),
        certain_bytes_to_gpu: region.certain_bytes_to_gpu,
        certain_bytes_to_system: region.certain_bytes_to_system,
        why_incomplete: region
            .why_incomplete
            .as_ref()
            .map_or(std::ptr::null(), |why| arena.string(why)),
    }
}

/// What happened in one of the latest 32,768 regions to end. It first waits for all that the kernel
/// has queued. The caller frees the result.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_result(
    profiler: *mut kfd_events_profiler,
    region_id: u64,
    region: *mut *const kfd_events_region,
) -> kfd_events_status {
    let ask = || {
        // SAFETY: the caller's promise.
        let this = unsafe { kfd_events_profiler::borrow(profiler) }?;
        let result = this.profiler.result(RegionId::new(region_id)).ok_or_else(|| {
            let message = "there is no result for this region: end it while its profiler runs, and \
                           ask before 32,768 more have ended";
            Failure::new(KFD_EVENTS_ERROR_NO_RESULT, message)
        })?;
        Ok(OwnedRegion::new(result, view).lend())
    };
    // SAFETY: the caller's promise.
    unsafe { produce(region, "region", ask) }
}

/// Frees a region's result, before or after its profiler.
///
/// # Safety
/// `region` is NULL, or came from kfd_events_profiler_result and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_region_free(region: *const kfd_events_region) {
    // SAFETY: the caller's promise.
    unsafe { OwnedRegion::free(region) }
}

/// The report so far, or the last one after a stop, in a KFD_EVENTS_FORMAT_*. The caller frees it
/// with kfd_events_report_free.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_report(
    profiler: *mut kfd_events_profiler,
    format: u32,
    report: *mut *const c_char,
) -> kfd_events_status {
    let write = || {
        // SAFETY: the caller's promise.
        let this = unsafe { kfd_events_profiler::borrow(profiler) }?;
        let report = this.profiler.report().ok_or(Error::ReaderStopped)?;
        let text = match format {
            KFD_EVENTS_FORMAT_TEXT => Some(format!("{report:#}")),
            KFD_EVENTS_FORMAT_JSON => serde_json::to_string(&report).ok(),
            KFD_EVENTS_FORMAT_HTML => Some(ReportPage::new(&report, TimeZone::UTC).to_string()),
            _ => return Err(Failure::invalid("`format` must be a KFD_EVENTS_FORMAT_*")),
        };
        // Every format escapes any NUL.
        let text = text.and_then(|text| CString::new(text).ok()).ok_or_else(|| {
            Failure::new(
                KFD_EVENTS_ERROR_INTERNAL,
                "cannot write the report; please report this bug",
            )
        })?;
        Ok(text.into_raw().cast_const())
    };
    // SAFETY: the caller's promise.
    unsafe { produce(report, "report", write) }
}

/// Frees a report, before or after its profiler.
///
/// # Safety
/// `report` is NULL, or came from kfd_events_profiler_report, is unchanged and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_report_free(report: *const c_char) {
    guard(|| {
        if !report.is_null() {
            // SAFETY: the caller's promise.
            drop(unsafe { CString::from_raw(report.cast_mut()) });
        }
        Ok(KFD_EVENTS_OK)
    });
}
