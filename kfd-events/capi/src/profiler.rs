//! The profiler's handle, and the calls that feed it.

use std::borrow::Cow;
use std::ffi::{OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

use kfd_events::sim::Playback;
use kfd_events::{AddressRange, Error, Pid, Profiler, RegionId, Scope};

use crate::boundary::{c_str, guard, produce};
use crate::coverage::{self, kfd_events_coverage};
use crate::options::{Choices, kfd_events_options};
use crate::status::{
    Failure, KFD_EVENTS_ERROR_RECORDING, KFD_EVENTS_ERROR_STOPPED, KFD_EVENTS_OK, kfd_events_status,
};

/// Waits for the program's GPU work, as hipDeviceSynchronize does. It is called on the thread that
/// begins or ends a region, and must not throw or jump out.
pub type kfd_events_synchronize = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

/// Attributes this process's events to regions of its work, and to named buffers. Since version 2.
#[derive(Debug)]
pub struct kfd_events_profiler {
    playback: Mutex<Option<Playback>>,
    pub(crate) profiler: Profiler,
    creator: Pid,
}

impl kfd_events_profiler {
    /// # Safety
    /// `handle` is null, or a profiler that is not freed during `'a`.
    pub(crate) unsafe fn borrow<'a>(handle: *const Self) -> Result<&'a Self, Failure> {
        // SAFETY: the caller's promise.
        let this = unsafe { handle.as_ref() }.ok_or_else(|| Failure::null("profiler"))?;
        // Asking for the pid is a system call, which a region's edge cannot afford.
        let is_ours = this.profiler.is_running() || this.creator == Pid::this();
        if is_ours { Ok(this) } else { Err(Error::Forked.into()) }
    }

    /// # Safety
    /// As for [`borrow`](Self::borrow).
    unsafe fn running<'a>(handle: *const Self) -> Result<&'a Profiler, Failure> {
        // SAFETY: the caller's promise.
        let profiler = &unsafe { Self::borrow(handle) }?.profiler;
        let message = "the profiler has been stopped: start a new one";
        profiler
            .is_running()
            .then_some(profiler)
            .ok_or_else(|| Failure::new(KFD_EVENTS_ERROR_STOPPED, message))
    }
}

/// # Safety
/// `name` is null, or a C string that lasts for `'a`.
unsafe fn name_of<'a>(name: *const c_char) -> Result<Cow<'a, str>, Failure> {
    // SAFETY: the caller's promise.
    Ok(unsafe { c_str(name) }.ok_or_else(|| Failure::null("name"))?.to_string_lossy())
}

fn range(address: *const c_void, size_bytes: usize) -> AddressRange {
    AddressRange { start: address.addr() as u64, size: size_bytes as u64 }
}

/// Starts profiling this process, whatever the options' scope. NULL options are the defaults.
///
/// With a `record_path` it also writes a recording for kfd-watch, but never over a file that has
/// content. With `synchronize`, a region covers the time in which its GPU work ran, and not only
/// the time in which that was submitted.
///
/// # Safety
/// Each pointer is NULL or valid. `user_data` is only passed to `synchronize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_start(
    options: *const kfd_events_options,
    record_path: *const c_char,
    synchronize: kfd_events_synchronize,
    user_data: *mut c_void,
    profiler: *mut *mut kfd_events_profiler,
) -> kfd_events_status {
    let start = || {
        // SAFETY: the caller's promise.
        let (choices, path) = unsafe { (Choices::read(options)?, c_str(record_path)) };
        let mut builder = Profiler::builder();
        if let Some(path) = path {
            builder = builder
                .record_to_file(OsStr::from_bytes(path.to_bytes()))
                .map_err(|error| Failure::new(KFD_EVENTS_ERROR_RECORDING, error.to_string()))?;
        }
        if let Some(synchronize) = synchronize {
            let address = user_data.expose_provenance();
            // SAFETY: the caller gave this function for this pointer, to be called on any thread.
            builder = builder.synchronize(move || unsafe {
                synchronize(std::ptr::with_exposed_provenance_mut(address));
            });
        }
        let (profiler, playback) =
            Choices { scope: Scope::ThisProcess, is_only_watching: false, ..choices }
                .start(|collector| Ok(builder.collector(collector).start()?))?;
        let (playback, creator) = (Mutex::new(playback), Pid::this());
        Ok(Box::into_raw(Box::new(kfd_events_profiler { playback, profiler, creator })))
    };
    // SAFETY: the caller's promise.
    unsafe { produce(profiler, "profiler", start) }
}

/// Begins a region and gives its id, which is never 0. Regions may nest and overlap, and each covers
/// the whole process for its time. Bytes of the name that are not UTF-8 become U+FFFD.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_begin(
    profiler: *mut kfd_events_profiler,
    name: *const c_char,
    region_id: *mut u64,
) -> kfd_events_status {
    // SAFETY: the caller's promise.
    unsafe {
        produce(region_id, "region_id", || {
            Ok(kfd_events_profiler::running(profiler)?.begin(name_of(name)?).get())
        })
    }
}

/// Ends a region, from any thread. An id that is not of an open region ends nothing.
///
/// # Safety
/// `profiler` is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_end(
    profiler: *mut kfd_events_profiler,
    region_id: u64,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { kfd_events_profiler::running(profiler) }?.end(RegionId::new(region_id));
        Ok(KFD_EVENTS_OK)
    })
}

/// Names a buffer, so that the report can say how much of it moved in which region. It replaces any
/// name that overlaps it, from now on. The memory is never touched.
///
/// # Safety
/// `profiler` and `name` are NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_name_range(
    profiler: *mut kfd_events_profiler,
    address: *const c_void,
    size_bytes: usize,
    name: *const c_char,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let (profiler, name) = unsafe { (kfd_events_profiler::running(profiler)?, name_of(name)?) };
        profiler.name_range(range(address, size_bytes), name);
        Ok(KFD_EVENTS_OK)
    })
}

/// Ends any name that overlaps the range. Call it when the buffer is freed.
///
/// # Safety
/// `profiler` is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_forget_range(
    profiler: *mut kfd_events_profiler,
    address: *const c_void,
    size_bytes: usize,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        unsafe { kfd_events_profiler::running(profiler) }?.forget_range(range(address, size_bytes));
        Ok(KFD_EVENTS_OK)
    })
}

/// What is granted now, or was at the stop. The caller frees the result.
///
/// # Safety
/// Each pointer is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_coverage(
    profiler: *mut kfd_events_profiler,
    coverage: *mut *const kfd_events_coverage,
) -> kfd_events_status {
    // SAFETY: the caller's promise.
    unsafe {
        produce(coverage, "coverage", || {
            Ok(coverage::lend(kfd_events_profiler::borrow(profiler)?.profiler.coverage()))
        })
    }
}

/// Stops collecting and ends the recording. It gives KFD_EVENTS_ERROR_RECORDING if that was not
/// written whole. Either way, the report and the regions' results can still be asked for.
///
/// # Safety
/// `profiler` is NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_stop(
    profiler: *mut kfd_events_profiler,
) -> kfd_events_status {
    guard(|| {
        // SAFETY: the caller's promise.
        let this = unsafe { kfd_events_profiler::borrow(profiler) }?;
        *this.playback.lock().unwrap_or_else(PoisonError::into_inner) = None;
        this.profiler.stop().map(|()| KFD_EVENTS_OK).map_err(|error| {
            let message = format!("the recording is incomplete: {error}; check the disk");
            Failure::new(KFD_EVENTS_ERROR_RECORDING, message)
        })
    })
}

/// Stops the profiler if need be, and frees it. In a forked child this does nothing.
///
/// # Safety
/// `profiler` is NULL, or valid, in no other thread's use, and not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_profiler_free(profiler: *mut kfd_events_profiler) {
    guard(|| {
        // SAFETY: the caller's promise; `start` made the box.
        unsafe {
            if kfd_events_profiler::borrow(profiler).is_ok() {
                drop(Box::from_raw(profiler));
            }
        }
        Ok(KFD_EVENTS_OK)
    });
}
