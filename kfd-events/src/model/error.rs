//! What can go wrong, each with its remedy.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::model::units::GpuId;

/// Collection could not start or be changed. Each message names the cause and a remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no `/dev/kfd`.
    #[error(
        "there is no /dev/kfd: load the `amdgpu` module on a host with an AMD GPU, or pass \
         /dev/kfd and /dev/dri into the container"
    )]
    #[non_exhaustive]
    NoDriver {
        /// What `open` returned.
        source: io::Error,
    },
    /// The file mode of `/dev/kfd` shuts this user out.
    #[error(
        "no permission to open /dev/kfd: join the group that owns it (usually `render`) and log \
         in again"
    )]
    #[non_exhaustive]
    DeviceAccess {
        /// What `open` returned.
        source: io::Error,
    },
    /// A device cgroup forbids `/dev/kfd`, or this is a 32-bit process.
    #[error(
        "/dev/kfd is forbidden to this process: allow it in the device cgroup (`--device \
         /dev/kfd`, or ask the scheduler for a GPU), and use a 64-bit build"
    )]
    #[non_exhaustive]
    DeviceForbidden {
        /// What `open` returned.
        source: io::Error,
    },
    /// The driver kept refusing to be opened.
    #[error("the driver is busy with a reset, suspend or partition switch: try again shortly")]
    #[non_exhaustive]
    DriverBusy {
        /// What the last `open` returned.
        source: io::Error,
    },
    /// The device has no event interface.
    #[error(
        "/dev/kfd has no SMI events: they need KFD interface 1.3, so use Linux 5.10 or later, and \
         check that the node is the driver's"
    )]
    NoEventInterface,
    /// The list of GPUs could not be read.
    #[error(
        "cannot read the GPU topology in {path:?}: load the `amdgpu` module, and check that sysfs \
         is mounted there"
    )]
    #[non_exhaustive]
    Topology {
        /// The folder that was tried.
        path: PathBuf,
        /// What reading it returned.
        source: io::Error,
    },
    /// The driver lists no GPU that this process may use.
    #[error(
        "the driver lists no GPU that this process may use: check `dmesg` for amdgpu errors, and \
         that the container or job was given a /dev/dri/renderD* node{}",
        skipped.iter().map(|node| format!("; {node}")).collect::<String>()
    )]
    #[non_exhaustive]
    NoGpu {
        /// The nodes that could not be read, and why.
        skipped: Vec<String>,
    },
    /// No GPU matches a [`GpuSelector`](crate::GpuSelector).
    #[error("no GPU matches {selector}: choose from {available}")]
    #[non_exhaustive]
    UnknownGpu {
        /// What was asked for.
        selector: String,
        /// The GPUs that there are, in words.
        available: String,
    },
    /// The driver refused a subscription to a GPU.
    #[error(
        "the driver refuses GPU id {gpu}: allow its render node in the device cgroup, or restart \
         this process if the GPU was added or repartitioned since it first opened /dev/kfd"
    )]
    #[non_exhaustive]
    GpuRefused {
        /// The GPU.
        gpu: GpuId,
        /// What the request returned.
        source: io::Error,
    },
    /// The call was made in a process other than the one that subscribed.
    #[error("this subscription belongs to another process: after `fork`, start a new one")]
    Forked,
    /// A limit on open files was reached.
    #[error(
        "out of file descriptors (up to 8 are needed for each GPU): raise `ulimit -n`, or ask for \
         fewer GPUs or kinds of event"
    )]
    #[non_exhaustive]
    OutOfDescriptors {
        /// What the call returned.
        source: io::Error,
    },
    /// The kernel had no memory for a subscription.
    #[error("the kernel is out of memory: free some, or raise this cgroup's limit")]
    #[non_exhaustive]
    OutOfMemory {
        /// What the call returned.
        source: io::Error,
    },
    /// A system call failed in a way that the driver is not known to.
    #[error("cannot {action}: check `dmesg` and any seccomp filter or limit on this process")]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// What the call returned.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn from_open(errno: Errno) -> Self {
        let source = errno.into();
        match errno {
            Errno::ENOENT | Errno::ENXIO | Errno::ENODEV => Self::NoDriver { source },
            Errno::EACCES => Self::DeviceAccess { source },
            Errno::EPERM => Self::DeviceForbidden { source },
            Errno::EAGAIN | Errno::EINVAL => Self::DriverBusy { source },
            _ => Self::system("open /dev/kfd")(errno),
        }
    }

    pub(crate) fn from_version(errno: Errno) -> Self {
        match errno {
            Errno::ENOTTY | Errno::EINVAL => Self::NoEventInterface,
            _ => Self::system("ask the driver for its version")(errno),
        }
    }

    pub(crate) fn from_subscribe(gpu: GpuId, errno: Errno) -> Self {
        match errno {
            Errno::EINVAL => Self::GpuRefused { gpu, source: errno.into() },
            Errno::EBADF => Self::Forked,
            Errno::ENOTTY => Self::NoEventInterface,
            _ => Self::system("subscribe to a GPU")(errno),
        }
    }

    /// For `map_err`. Running out of something has the same remedy whatever the call.
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |error| {
            let source: io::Error = error.into();
            match source.raw_os_error() {
                Some(libc::EMFILE | libc::ENFILE) => Self::OutOfDescriptors { source },
                Some(libc::ENOMEM) => Self::OutOfMemory { source },
                _ => Self::System { action, source },
            }
        }
    }
}

/// Text that names no event kind, GPU or scenario. The message lists what would do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    pub(crate) fn new(message: String) -> Self {
        Self(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_of_the_driver_has_its_own_remedy() {
        let gpu = GpuId::new(7).unwrap();
        for (error, remedy) in [
            (Error::from_open(Errno::ENOENT), "load the `amdgpu` module"),
            (Error::from_open(Errno::EACCES), "`render`"),
            (Error::from_open(Errno::EPERM), "device cgroup"),
            (Error::from_open(Errno::EAGAIN), "try again"),
            (Error::from_open(Errno::EINVAL), "try again"),
            (Error::from_open(Errno::EMFILE), "ulimit -n"),
            (Error::from_version(Errno::ENOTTY), "1.3"),
            (Error::from_subscribe(gpu, Errno::EINVAL), "render node"),
            (Error::from_subscribe(gpu, Errno::EBADF), "fork"),
            (Error::from_subscribe(gpu, Errno::ENOTTY), "1.3"),
            (Error::from_subscribe(gpu, Errno::EMFILE), "ulimit -n"),
            (Error::from_subscribe(gpu, Errno::ENOMEM), "free some"),
        ] {
            assert!(error.to_string().contains(remedy), "{error}");
        }
    }
}
