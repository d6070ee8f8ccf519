//! Just enough of `bpf` and `perf_event_open` to run a program at a kernel function.
//!
//! Each object lives only as long as its descriptor, so a process that is killed leaves nothing.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const PROG_RUN: u32 = 10;
const MAP_LOOKUP_AND_DELETE_ELEM: u32 = 21;
const MAP_FREEZE: u32 = 22;
const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_QUEUE: u32 = 22;
const READ_ONLY_FOR_PROGRAMS: u32 = 1 << 7;
const PROG_TYPE_KPROBE: u32 = 2;
const PROG_TYPE_RAW_TRACEPOINT: u32 = 17;
const PERF_FLAG_FD_CLOEXEC: u64 = 8;
/// What `bpftool` shows an administrator.
const NAME: [u8; 16] = *b"kfd_events\0\0\0\0\0\0";
/// The kernel gives stacks only to a program that may be used under the GPL, as MIT allows.
const LICENCE: &CStr = c"Dual MIT/GPL";

nix::ioctl_write_int!(set_program, b'$', 8);

/// The starts of four members of `union bpf_attr`. The kernel takes the rest to be zero.
#[repr(C)]
struct CreateMap {
    kind: u32,
    key_size: u32,
    value_size: u32,
    capacity: u32,
    flags: u32,
    unused: [u32; 2],
    name: [u8; 16],
}

#[repr(C)]
struct LoadProgram {
    kind: u32,
    length: u32,
    instructions: u64,
    licence: u64,
    unused: [u32; 6],
    name: [u8; 16],
}

#[repr(C)]
struct Element {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
}

#[repr(C)]
struct RunProgram {
    program: u32,
    unused: [u32; 9],
    context_size: u32,
    padding: u32,
    context: u64,
}

/// `struct perf_event_attr`, second version.
#[repr(C)]
struct ProbeEvent {
    kind: u32,
    size: u32,
    config: u64,
    unused: [u64; 5],
    function: u64,
    offset: u64,
}

static_assertions::const_assert_eq!(size_of::<CreateMap>(), 44);
static_assertions::const_assert_eq!(size_of::<LoadProgram>(), 64);
static_assertions::const_assert_eq!(size_of::<RunProgram>(), 56);
static_assertions::const_assert_eq!(size_of::<ProbeEvent>(), 72);

/// # Safety
/// `request` must be the member for `command`, and each address in it must be valid for that.
unsafe fn bpf<T>(command: u32, mut request: T) -> nix::Result<libc::c_long> {
    // SAFETY: the call stays within `request`, and the caller vouches for what that points to.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_bpf, command, &raw mut request, size_of::<T>())
    })
}

fn create_map(
    kind: u32,
    key_size: u32,
    value_size: u32,
    capacity: u32,
    flags: u32,
) -> nix::Result<OwnedFd> {
    let request =
        CreateMap { kind, key_size, value_size, capacity, flags, unused: [0; 2], name: NAME };
    // SAFETY: the request holds no address, and the descriptor that it returns is new.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(MAP_CREATE, request)? as RawFd) })
}

pub(crate) fn array(value_size: u32, capacity: u32) -> nix::Result<OwnedFd> {
    create_map(MAP_TYPE_ARRAY, 4, value_size, capacity, 0)
}

/// A map with one value that can never change, which is how a program is given a string.
pub(crate) fn constant(bytes: [u8; 8]) -> nix::Result<OwnedFd> {
    let constant = create_map(MAP_TYPE_ARRAY, 4, 8, 1, READ_ONLY_FOR_PROGRAMS)?;
    let (map, index) = (constant.as_raw_fd().cast_unsigned(), 0u32);
    let (key, value) = (&raw const index as u64, bytes.as_ptr() as u64);
    // SAFETY: the first call reads a key and a value of the sizes above. The second has no address.
    unsafe {
        bpf(MAP_UPDATE_ELEM, Element { map, padding: 0, key, value })?;
        bpf(MAP_FREEZE, map)?;
    }
    Ok(constant)
}

fn load(kind: u32, instructions: &[[u8; 8]]) -> nix::Result<OwnedFd> {
    let request = LoadProgram {
        kind,
        length: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        licence: LICENCE.as_ptr() as u64,
        unused: [0; 6],
        name: NAME,
    };
    // SAFETY: the call reads `length` instructions and a C string, and its descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, request)? as RawFd) })
}

/// A program that is attached to nothing, and runs only when it is called.
#[derive(Debug)]
pub(crate) struct Function(OwnedFd);

impl Function {
    pub(crate) fn new(instructions: &[[u8; 8]]) -> nix::Result<Self> {
        load(PROG_TYPE_RAW_TRACEPOINT, instructions).map(Self)
    }

    pub(crate) fn call(&self, argument: u64) -> nix::Result<()> {
        let (program, context) = (self.0.as_raw_fd().cast_unsigned(), &raw const argument as u64);
        let request = RunProgram { program, unused: [0; 9], context_size: 8, padding: 0, context };
        // SAFETY: the call reads the eight bytes of `argument`.
        unsafe { bpf(PROG_RUN, request) }.map(drop)
    }
}

/// A first-in, first-out queue in the kernel, of records that are `WORDS` long.
#[derive(Debug)]
pub(crate) struct Queue<const WORDS: usize>(OwnedFd);

impl<const WORDS: usize> Queue<WORDS> {
    pub(crate) fn new(capacity: u32) -> nix::Result<Self> {
        create_map(MAP_TYPE_QUEUE, 0, size_of::<[u64; WORDS]>() as u32, capacity, 0).map(Self)
    }

    pub(crate) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub(crate) fn pop(&self) -> Option<[u64; WORDS]> {
        let mut record = [0u64; WORDS];
        let (map, value) = (self.descriptor().cast_unsigned(), record.as_mut_ptr() as u64);
        // SAFETY: the call writes one value, and the queue was made with the size of `record`.
        unsafe { bpf(MAP_LOOKUP_AND_DELETE_ELEM, Element { map, padding: 0, key: 0, value }) }
            .ok()?;
        Some(record)
    }
}

/// Where a program runs. `source` and `config` are the numbers that sysfs gives for kernel probes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) function: &'a CStr,
    pub(crate) source: u32,
    pub(crate) config: u64,
}

/// Runs a program at a place, on every CPU, until the result is dropped.
pub(crate) fn attach(instructions: &[[u8; 8]], place: Place) -> nix::Result<OwnedFd> {
    let program = load(PROG_TYPE_KPROBE, instructions)?;
    let event = ProbeEvent {
        kind: place.source,
        size: size_of::<ProbeEvent>() as u32,
        config: place.config,
        unused: [0; 5],
        function: place.function.as_ptr() as u64,
        offset: 0,
    };
    // The event needs a CPU, but its program runs on all of them.
    let (any_process, cpu, no_group) = (-1, 0, -1);
    // SAFETY: the call reads `size` bytes and a C string, and its descriptor is new.
    let probe = unsafe {
        let fd = libc::syscall(
            libc::SYS_perf_event_open,
            &raw const event,
            any_process,
            cpu,
            no_group,
            PERF_FLAG_FD_CLOEXEC,
        );
        OwnedFd::from_raw_fd(Errno::result(fd)? as RawFd)
    };
    // SAFETY: the request passes no memory.
    unsafe { set_program(probe.as_raw_fd(), program.as_raw_fd() as _) }?;
    Ok(probe)
}
