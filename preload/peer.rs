//! Decides whether the listener may have the job's events. Anyone can take an abstract socket's
//! name once the watcher has died.

use crate::numbers;
use crate::sys::{Descriptor, Result, call};

/// What the kernel shows by default for a user who has no number in this user namespace.
const OVERFLOW_UID: u32 = 65534;

/// Whether the listener is root, the job's own user, or a user from outside the job's namespace.
pub fn is_trusted(socket: &Descriptor) -> Result<bool> {
    const SOL_SOCKET: usize = 1;
    let mut peer = [u32::MAX; 3];
    let mut length = size_of_val(&peer) as u32;
    let (value, length) = (&raw mut peer as usize, &raw mut length as usize);
    // SAFETY: the call writes only `peer`, which has the layout of a `ucred`, and `length`.
    unsafe {
        call(numbers::GETSOCKOPT, [socket.0, SOL_SOCKET, numbers::SO_PEERCRED, value, length])
    }?;
    let [pid, uid, _] = peer;

    let mut own = [u32::MAX; 3];
    // SAFETY: the call writes one user id to each of the three addresses.
    unsafe { call(numbers::GETRESUID, own.each_mut().map(|id| &raw mut *id as usize)) }?;
    if uid == 0 || own.contains(&uid) {
        return Ok(true);
    }

    let (mut is_mapped, mut mapped_users) = (false, 0);
    for_each_mapped_range(|first, count| {
        is_mapped |= (first..first + count).contains(&u64::from(uid));
        mapped_users += count;
    })?;
    // A container may map the overflow id too. Its own processes have a pid that the job can see.
    let is_outside = uid == OVERFLOW_UID && pid == 0 && mapped_users < u64::from(u32::MAX);
    Ok(!is_mapped || is_outside)
}

/// Gives `visit` the first id and the size of each range of users that this namespace has.
fn for_each_mapped_range(mut visit: impl FnMut(u64, u64)) -> Result<()> {
    let map = Descriptor::open_to_read(c"/proc/self/uid_map")?;
    // A line has three numbers: the first id inside, the first id outside, and the size.
    let (mut first, mut number, mut buffer) = (None, None, [0; 128]);
    loop {
        let length = map.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        for &byte in buffer.iter().take(length) {
            if byte.is_ascii_digit() {
                number = Some(number.unwrap_or(0) * 10 + u64::from(byte - b'0'));
            } else if let Some(number) = number.take() {
                let start = *first.get_or_insert(number);
                if byte == b'\n' {
                    visit(start, number);
                    first = None;
                }
            }
        }
    }
}
