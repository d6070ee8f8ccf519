//! The one struct that the caller owns, and so the one that carries its size.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{ptr, slice};

use kfd_events::sim::{Playback, Scenario, Simulator};
use kfd_events::{Builder, Collector, EventMask, GpuSelector, Pid, Scope, Topology};

use crate::boundary::{c_str, guard};
use crate::codes::KFD_EVENTS_MASK_ALL;
use crate::status::{Failure, KFD_EVENTS_ERROR_UNSUPPORTED, KFD_EVENTS_OK, kfd_events_status};

/// Every process's events. Without CAP_SYS_ADMIN only this one's arrive, and the coverage says so.
pub const KFD_EVENTS_SCOPE_ALL_PROCESSES: u32 = 0;
/// Only this process's, whatever its privileges. Resets and throttling always arrive.
pub const KFD_EVENTS_SCOPE_THIS_PROCESS: u32 = 1;
/// Gives the reading thread the lowest real-time priority, if that is allowed.
pub const KFD_EVENTS_FLAG_REAL_TIME: u32 = 1u32 << 0;
/// Says that this process does no GPU work, and needs none of its own events. Without privilege, that
/// keeps the driver of Linux 6.1 from crashing when the host resumes. A profiler ignores it.
pub const KFD_EVENTS_FLAG_ONLY_WATCHING: u32 = 1u32 << 1;
/// The library's choice of capacity.
pub const KFD_EVENTS_CAPACITY_DEFAULT: u32 = 0u32;

/// What to collect. Fill it with kfd_events_options_init, then change what you need. The library
/// keeps no pointer to it or to its strings.
// A new field must default to zero and leave no padding: older libraries check that it is unset.
#[repr(C)]
#[derive(Debug)]
pub struct kfd_events_options {
    /// The size of the caller's struct. Fields beyond it take their defaults.
    pub size_bytes: u32,
    /// KFD_EVENTS_SCOPE_*. By default, all processes.
    pub scope: u32,
    /// KFD_EVENTS_MASK_* bits. By default, all.
    pub events: u64,
    /// How many items may wait before events count as lost, or KFD_EVENTS_CAPACITY_DEFAULT. More
    /// than 2^24 counts as 2^24.
    pub capacity_items: u32,
    /// KFD_EVENTS_FLAG_* bits. By default, none.
    pub flags: u32,
    /// A comma-separated list of PCI addresses, indexes ("3") and ids ("id:6699"), or NULL for all.
    /// A device's address picks all of its partitions.
    pub gpus: *const c_char,
    /// The driver's folder in sysfs, or NULL for /sys/class/kfd/kfd.
    pub sysfs_path: *const c_char,
    /// A scenario to simulate instead of reading the driver, such as "tour", or NULL.
    pub scenario: *const c_char,
}

const DEFAULTS: kfd_events_options = kfd_events_options {
    size_bytes: OUR_SIZE as u32,
    scope: KFD_EVENTS_SCOPE_ALL_PROCESSES,
    events: KFD_EVENTS_MASK_ALL,
    capacity_items: KFD_EVENTS_CAPACITY_DEFAULT,
    flags: 0,
    gpus: ptr::null(),
    sysfs_path: ptr::null(),
    scenario: ptr::null(),
};
const OUR_SIZE: usize = size_of::<kfd_events_options>();
const MIN_SIZE: usize = offset_of!(kfd_events_options, capacity_items);
/// Anything larger is a size that was never set.
const MAX_SIZE: usize = 4096;

/// Sets the defaults. Pass `sizeof *options`.
///
/// # Safety
/// `options` is NULL, or points to `size_bytes` writable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kfd_events_options_init(
    options: *mut kfd_events_options,
    size_bytes: usize,
) -> kfd_events_status {
    guard(|| {
        if options.is_null() {
            return Err(Failure::null("options"));
        }
        check_size(size_bytes)?;
        let ours = kfd_events_options { size_bytes: size_bytes as u32, ..DEFAULTS };
        let theirs = options.cast::<u8>();
        // SAFETY: neither write goes beyond `size_bytes`, nor the read beyond `ours`.
        unsafe {
            theirs.write_bytes(0, size_bytes);
            theirs.copy_from((&raw const ours).cast(), size_bytes.min(OUR_SIZE));
        }
        Ok(KFD_EVENTS_OK)
    })
}

fn check_size(size: usize) -> Result<(), Failure> {
    // Any other size could end inside a pointer.
    if (MIN_SIZE..=MAX_SIZE).contains(&size) && size.is_multiple_of(size_of::<usize>()) {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "the options cannot be {size} bytes long: call kfd_events_options_init(&options, sizeof \
         options)"
    )))
}

fn unsupported(what: &str) -> Failure {
    let message = format!("the options set {what} that this release lacks: upgrade kfd-events");
    Failure::new(KFD_EVENTS_ERROR_UNSUPPORTED, message)
}

pub(crate) fn mask(bits: u64) -> Result<EventMask, Failure> {
    EventMask::from_bits(bits).ok_or_else(|| {
        Failure::invalid(
            "bit 63 is not a kind of event: use KFD_EVENTS_MASK_ALL, and set the scope",
        )
    })
}

/// The options, checked and copied.
#[derive(Debug)]
pub(crate) struct Choices {
    pub(crate) scope: Scope,
    pub(crate) events: EventMask,
    pub(crate) capacity: Option<usize>,
    pub(crate) real_time: bool,
    pub(crate) is_only_watching: bool,
    pub(crate) gpus: Vec<GpuSelector>,
    pub(crate) sysfs: PathBuf,
    pub(crate) scenario: Option<Scenario>,
}

impl Choices {
    /// # Safety
    /// `options` is null, or has `size_bytes` readable bytes in which each string is null or valid.
    pub(crate) unsafe fn read(options: *const kfd_events_options) -> Result<Self, Failure> {
        // SAFETY: the caller's promise.
        let options = unsafe { resize(options) }?;
        let [gpus, sysfs, scenario] = [options.gpus, options.sysfs_path, options.scenario]
            // SAFETY: the same.
            .map(|text| unsafe { c_str(text) });
        if sysfs.is_some() && scenario.is_some() {
            return Err(Failure::invalid(
                "the simulator has no sysfs: set `sysfs_path` or `scenario`",
            ));
        }
        if options.flags & !(KFD_EVENTS_FLAG_REAL_TIME | KFD_EVENTS_FLAG_ONLY_WATCHING) != 0 {
            return Err(unsupported("a flag"));
        }
        Ok(Self {
            scope: match options.scope {
                KFD_EVENTS_SCOPE_ALL_PROCESSES => Scope::AllProcesses,
                KFD_EVENTS_SCOPE_THIS_PROCESS => Scope::ThisProcess,
                _ => return Err(unsupported("a scope")),
            },
            events: mask(options.events)?,
            capacity: (options.capacity_items != KFD_EVENTS_CAPACITY_DEFAULT)
                .then_some(options.capacity_items as usize),
            real_time: options.flags & KFD_EVENTS_FLAG_REAL_TIME != 0,
            is_only_watching: options.flags & KFD_EVENTS_FLAG_ONLY_WATCHING != 0,
            gpus: match gpus.map(CStr::to_string_lossy) {
                Some(list) => list.split(',').map(str::parse).collect::<Result<_, _>>()?,
                None => Vec::new(),
            },
            sysfs: sysfs.map_or(Topology::SYSFS.into(), |p| OsStr::from_bytes(p.to_bytes()).into()),
            scenario: scenario.map(|name| name.to_string_lossy().parse()).transpose()?,
        })
    }

    /// Has `start` subscribe as chosen, and then plays the scenario if there is one.
    pub(crate) fn start<T>(
        self,
        start: impl FnOnce(Builder) -> Result<T, Failure>,
    ) -> Result<(T, Option<Playback>), Failure> {
        let mut builder = Collector::builder()
            .events(self.events)
            .scope(self.scope)
            .gpus(self.gpus)
            .real_time(self.real_time);
        if self.is_only_watching {
            builder = builder.only_watching();
        }
        if let Some(items) = self.capacity {
            builder = builder.capacity(items);
        }
        let Some(scenario) = self.scenario else {
            return Ok((start(builder.sysfs(self.sysfs))?, None));
        };
        let (simulator, pid) =
            (Simulator::new(), (self.scope == Scope::ThisProcess).then(Pid::this));
        Ok((start(builder.simulator(&simulator))?, Some(simulator.play(scenario, pid)?)))
    }
}

/// Brings an older or newer caller's struct to this release's size.
///
/// # Safety
/// `theirs` is null, or has `size_bytes` readable bytes.
unsafe fn resize(theirs: *const kfd_events_options) -> Result<kfd_events_options, Failure> {
    let mut ours = DEFAULTS;
    if theirs.is_null() {
        return Ok(ours);
    }
    // SAFETY: the size comes first in every version.
    let size = unsafe { theirs.cast::<u32>().read_unaligned() } as usize;
    check_size(size)?;
    // SAFETY: the caller's promise.
    let bytes = unsafe { slice::from_raw_parts(theirs.cast::<u8>(), size) };
    let (known, newer) = bytes.split_at(size.min(OUR_SIZE));
    if newer.iter().any(|&byte| byte != 0) {
        return Err(unsupported("a field"));
    }
    // SAFETY: `known` is no longer than `ours`, whose fields take any bits.
    unsafe { (&raw mut ours).cast::<u8>().copy_from(known.as_ptr(), known.len()) };
    Ok(ours)
}
