//! The exchange with the watcher, over an abstract `SOCK_SEQPACKET` socket.
//!
//! The watcher sends 1 to 16 GPU ids, each a native-endian `u32`. The answer has an `i32` for each,
//! which is 0 or a positive errno, and carries the descriptors of the successes in order. This
//! repeats until the watcher hangs up, so the job cannot raise an event before it is subscribed to.
//! A watcher that has other processes to serve first sends two bytes now and then, to show that it
//! is alive.

use core::ffi::c_int;
use core::mem::offset_of;

use crate::address::{AF_UNIX, Address};
use crate::device::{self, Unprivileged};
use crate::sys::{self, Deadline, Descriptor, EAGAIN, EINTR, ETOOMANYREFS, Result, call};
use crate::{numbers, peer};

const MOST_IDS: usize = 16;
const SIGN_OF_LIFE_BYTES: usize = 2;
const STEP_MILLISECONDS: u64 = 2_000;
const TOTAL_MILLISECONDS: u64 = 20_000;
const RETRY_MILLISECONDS: u64 = 5;

/// Answers the watcher's requests with descriptors from `device`, which the job has just opened.
pub fn serve_watcher(device: c_int) -> Result<()> {
    let Some(address) = Address::of_watcher() else { return Ok(()) };
    let end = Deadline::after(TOTAL_MILLISECONDS)?;
    let step = || Deadline::after(STEP_MILLISECONDS).map(|step| step.or_sooner(end));
    let socket = connect(&address, step()?)?;
    if !peer::is_trusted(&socket)? {
        return Ok(());
    }
    let mut buffer = [0; MOST_IDS];
    while let Some(gpus) = receive(&socket, &mut buffer, step()?)? {
        end.left()?;
        if !gpus.is_empty() {
            Answer::new(device, gpus).send(&socket, step()?)?;
        }
    }
    Ok(())
}

/// Repeats `attempt` while it fails for a passing reason. Between attempts it waits for `input`,
/// or else briefly: `poll` cannot wait for room in a backlog, or for descriptors in flight.
fn persist(
    deadline: Deadline,
    input: Option<&Descriptor>,
    attempt: &mut dyn FnMut() -> Result<usize>,
) -> Result<usize> {
    loop {
        match attempt() {
            Err(EAGAIN | EINTR | ETOOMANYREFS) => {}
            outcome => return outcome,
        }
        // The attempt comes first, because on a busy host this thread may be the one that is late.
        let left = deadline.left()?;
        sys::wait(input, if input.is_some() { left } else { left.min(RETRY_MILLISECONDS) })?;
    }
}

fn connect(address: &Address, deadline: Deadline) -> Result<Descriptor> {
    const SOCK_SEQPACKET: usize = 5;
    const SOCK_NONBLOCK: usize = 0o4000;
    let kind = SOCK_SEQPACKET | SOCK_NONBLOCK | sys::O_CLOEXEC;
    // SAFETY: the call takes no pointer.
    let socket = Descriptor(unsafe { call(numbers::SOCKET, [AF_UNIX.into(), kind]) }?);
    let arguments = [socket.0, &raw const *address as usize, address.length()];
    // SAFETY: the call only reads `address`, within its length.
    persist(deadline, None, &mut || unsafe { call(numbers::CONNECT, arguments) })?;
    Ok(socket)
}

/// The ids of the next request. A sign of life has none. The end of the file or a malformed
/// message gives `None`.
fn receive<'a>(
    socket: &Descriptor,
    buffer: &'a mut [u32; MOST_IDS],
    deadline: Deadline,
) -> Result<Option<&'a [u32]>> {
    /// With this flag, the call returns the full length of a message that is too long.
    const MSG_TRUNC: usize = 0x20;
    let arguments = [socket.0, buffer.as_mut_ptr() as usize, size_of_val(buffer), MSG_TRUNC];
    // SAFETY: the call writes only `buffer`.
    let mut attempt = || unsafe { call(numbers::RECVFROM, arguments) };
    let bytes = persist(deadline, Some(socket), &mut attempt)?;
    Ok(buffer
        .get(..bytes / 4)
        .filter(|_| bytes == SIGN_OF_LIFE_BYTES || bytes > 0 && bytes % 4 == 0))
}

struct Answer {
    count: usize,
    statuses: [c_int; MOST_IDS],
    events: [Option<Descriptor>; MOST_IDS],
}

/// A `cmsghdr` and its descriptors.
#[repr(C)]
struct Rights {
    length: usize,
    level: c_int,
    kind: c_int,
    descriptors: [c_int; MOST_IDS],
}

/// A `msghdr`, as the kernel lays it out.
#[repr(C)]
struct Message {
    name: usize,
    name_length: c_int,
    parts: *const [usize; 2],
    part_count: usize,
    control: *const Rights,
    control_length: usize,
    flags: c_int,
}

impl Answer {
    fn new(device: c_int, gpus: &[u32]) -> Self {
        let mut answer =
            Self { count: gpus.len(), statuses: [0; MOST_IDS], events: [const { None }; MOST_IDS] };
        let unprivileged = Unprivileged::begin();
        for ((&gpu, status), events) in
            gpus.iter().zip(&mut answer.statuses).zip(&mut answer.events)
        {
            let guard = unprivileged.as_ref().map_err(|&errno| errno);
            match guard.and_then(|guard| device::open_events(device, gpu, guard)) {
                Ok(opened) => *events = Some(opened),
                Err(errno) => *status = errno,
            }
        }
        answer
    }

    fn send(&self, socket: &Descriptor, deadline: Deadline) -> Result<usize> {
        const SOL_SOCKET: c_int = 1;
        const SCM_RIGHTS: c_int = 1;
        const MSG_NOSIGNAL: usize = 0x4000;
        const EMPTY: usize = offset_of!(Rights, descriptors);
        let mut rights = Rights {
            length: EMPTY,
            level: SOL_SOCKET,
            kind: SCM_RIGHTS,
            descriptors: [0; MOST_IDS],
        };
        for (slot, events) in rights.descriptors.iter_mut().zip(self.events.iter().flatten()) {
            *slot = events.0 as c_int;
            rights.length += size_of::<c_int>();
        }
        let part = [self.statuses.as_ptr() as usize, self.count * size_of::<c_int>()];
        let message = Message {
            name: 0,
            name_length: 0,
            parts: &raw const part,
            part_count: 1,
            control: &raw const rights,
            control_length: if rights.length == EMPTY { 0 } else { rights.length },
            flags: 0,
        };
        let arguments = [socket.0, &raw const message as usize, MSG_NOSIGNAL];
        // SAFETY: the call only reads `message` and what it points to, all of which outlive it.
        persist(deadline, None, &mut || unsafe { call(numbers::SENDMSG, arguments) })
    }
}
