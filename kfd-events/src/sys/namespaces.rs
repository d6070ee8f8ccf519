//! Whether the kernel's numbers and privileges mean here what they mean on the host.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

/// The kernel gives its first namespaces fixed inode numbers.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

fn is_first_namespace(kind: &str, inode: u64) -> bool {
    let namespaces = Path::new("/proc/self/ns");
    match fs::metadata(namespaces.join(kind)) {
        Ok(namespace) => namespace.ino() == inode,
        // A kernel built without this kind of namespace has only the first.
        Err(error) => error.kind() == io::ErrorKind::NotFound && namespaces.exists(),
    }
}

/// Whether this process numbers processes as the host does.
pub fn has_host_pids() -> bool {
    is_first_namespace("pid", FIRST_PID_NAMESPACE)
}

/// Whether this is the host's user namespace.
pub fn has_host_users() -> bool {
    is_first_namespace("user", FIRST_USER_NAMESPACE)
}

/// Whether the driver would show this thread other processes' events.
pub fn is_privileged() -> bool {
    super::has_sys_admin() && has_host_users()
}
