//! What can go wrong, each with its remedy.

use std::path::PathBuf;
use std::{fmt, io};

use nix::errno::Errno;

use super::units::GpuId;

/// Collection could not start or be changed.
///
/// It displays as its [`problem`](Self::problem) and then its [`remedy`](Self::remedy). Those are
/// for people; code should match on the variant.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no `/dev/kfd`.
    #[non_exhaustive]
    NoDriver {
        /// What `open` returned.
        source: io::Error,
    },
    /// The file mode of `/dev/kfd` does not let this user open it.
    #[non_exhaustive]
    DeviceAccess {
        /// What `open` returned.
        source: io::Error,
    },
    /// A device cgroup forbids `/dev/kfd`, or this is a 32-bit process.
    #[non_exhaustive]
    DeviceForbidden {
        /// What `open` returned.
        source: io::Error,
    },
    /// The driver kept refusing to be opened.
    #[non_exhaustive]
    DriverBusy {
        /// What the last `open` returned.
        source: io::Error,
    },
    /// The device has no event interface.
    NoEventInterface,
    /// The list of GPUs could not be read.
    #[non_exhaustive]
    Topology {
        /// The folder that was tried.
        path: PathBuf,
        /// What reading it returned.
        source: io::Error,
    },
    /// The driver lists no GPU that this process may use.
    #[non_exhaustive]
    NoGpu {
        /// The nodes that could not be read, and why.
        skipped: Vec<String>,
    },
    /// No GPU matches a [`GpuSelector`](crate::GpuSelector).
    #[non_exhaustive]
    UnknownGpu {
        /// What was asked for.
        selector: String,
        /// The available GPUs, in words.
        available: String,
    },
    /// The driver refused a subscription to a GPU.
    #[non_exhaustive]
    GpuRefused {
        /// The GPU.
        gpu: GpuId,
        /// What the request returned.
        source: io::Error,
    },
    /// The call was made in a process other than the one that subscribed.
    Forked,
    /// A limit on open files was reached.
    #[non_exhaustive]
    OutOfDescriptors {
        /// What the call returned.
        source: io::Error,
    },
    /// The kernel had no memory for a subscription.
    #[non_exhaustive]
    OutOfMemory {
        /// What the call returned.
        source: io::Error,
    },
    /// A system call failed unexpectedly.
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// What the call returned.
        source: io::Error,
    },
    /// The reading thread has stopped, because its descriptors were closed under it.
    ReaderStopped,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.problem(), self.remedy())?;
        match self {
            Self::NoGpu { skipped } => skipped.iter().try_for_each(|node| write!(f, "; {node}")),
            _ => Ok(()),
        }
    }
}

impl Error {
    /// What went wrong, in words and without the remedy.
    pub fn problem(&self) -> String {
        match self {
            Self::NoDriver { .. } => "there is no /dev/kfd".into(),
            Self::DeviceAccess { .. } => "no permission to open /dev/kfd".into(),
            Self::DeviceForbidden { .. } => "/dev/kfd is forbidden to this process".into(),
            Self::DriverBusy { .. } => {
                "the driver is busy with a reset, suspend or partition switch".into()
            }
            Self::NoEventInterface => "/dev/kfd has no SMI events".into(),
            Self::Topology { path, .. } => format!("cannot read the GPU topology in {path:?}"),
            Self::NoGpu { .. } => "the driver lists no GPU that this process may use".into(),
            Self::UnknownGpu { selector, .. } => format!("no GPU matches {selector}"),
            Self::GpuRefused { gpu, .. } => format!("the driver refuses GPU id {gpu}"),
            Self::Forked => "this subscription belongs to another process".into(),
            Self::ReaderStopped => "the reading thread has stopped".into(),
            Self::OutOfDescriptors { .. } => {
                "out of file descriptors (up to 8 are needed for each GPU)".into()
            }
            Self::OutOfMemory { .. } => "the kernel is out of memory".into(),
            Self::System { action, .. } => format!("cannot {action}"),
        }
    }

    /// What to do about it, in words.
    pub fn remedy(&self) -> String {
        let remedy = match self {
            Self::NoDriver { .. } => {
                "load the `amdgpu` module on a host with an AMD GPU, or pass /dev/kfd and \
                 /dev/dri into the container"
            }
            Self::DeviceAccess { .. } => {
                "join the group that owns it (usually `render`) and log in again"
            }
            Self::DeviceForbidden { .. } => {
                "allow it in the device cgroup (pass it into the container as a device, or ask \
                 the scheduler for a GPU), and use a 64-bit build"
            }
            Self::DriverBusy { .. } => "try again shortly",
            Self::NoEventInterface => {
                "use Linux 5.10 or later (KFD interface 1.3), and check that /dev/kfd really is \
                 the driver's device"
            }
            Self::Topology { .. } => {
                "load the `amdgpu` module, and check that sysfs is mounted there"
            }
            Self::NoGpu { .. } => {
                "check `dmesg` for amdgpu errors, and that the container or job was given a \
                 /dev/dri/renderD* node"
            }
            Self::UnknownGpu { available, .. } => return format!("choose from {available}"),
            Self::GpuRefused { .. } => {
                "allow its render node in the device cgroup, or restart this process if the GPU \
                 was added or repartitioned since it first opened /dev/kfd"
            }
            Self::Forked => "after `fork`, start a new one",
            Self::ReaderStopped => "do not close the collector's descriptors, and start a new one",
            Self::OutOfDescriptors { .. } => {
                "raise `ulimit -n`, or ask for fewer GPUs or kinds of event"
            }
            Self::OutOfMemory { .. } => "free some, or raise this cgroup's limit",
            Self::System { .. } => "check `dmesg` and any seccomp filter or limit on this process",
        };
        remedy.into()
    }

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

    /// Makes a converter for `map_err`. A shortage has the same remedy whichever call met it.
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

/// The text is not a valid event kind, GPU or scenario. The message says what is accepted.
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
            assert!(error.remedy().contains(remedy), "{error}");
            assert!(!error.problem().contains(remedy), "{error}");
            assert_eq!(error.to_string(), format!("{}: {}", error.problem(), error.remedy()));
        }
    }
}
