//! What stops a process's queues, and the notes that show it.

use std::fmt;

use super::codes::EvictionTrigger;
use super::text::Text;
use super::units::Pid;
use super::words::ErrorNumber;

macro_rules! causes {
    ($($(#[$attribute:meta])* $variant:ident = $name:literal, $words:literal;)*) => {
        /// What opened a stall. Later changes to the same pages lengthen it without a trace.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
        #[non_exhaustive]
        pub enum Cause {
            $($(#[$attribute])* $variant,)*
        }

        impl Cause {
            /// Every cause that this release knows.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name used in JSON, metrics and recordings.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The words that follow "stopped by".
            pub(crate) const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $words,)*
                }
            }
        }
    };
}

causes! {
    /// The kernel moved pages to make large free blocks.
    Compaction = "compaction", "memory compaction";
    /// The kernel took pages away because the host was short of memory.
    Reclaim = "reclaim", "memory reclaim";
    /// It did so because a control group was at its limit.
    CgroupLimit = "cgroup_limit", "a control group's memory limit";
    /// The kernel sampled or moved pages to bring them near their users.
    NumaBalancing = "numa_balancing", "NUMA balancing";
    /// The kernel joined small pages into a huge one.
    ThpCollapse = "thp_collapse", "huge pages being collapsed";
    /// The kernel merged equal pages.
    Ksm = "ksm", "same-page merging";
    /// A `fork` made the pages read-only.
    Fork = "fork", "fork";
    /// An `madvise` call discarded or changed pages.
    Madvise = "madvise", "madvise";
    /// An `mprotect` call changed their permissions.
    Mprotect = "mprotect", "mprotect";
    /// They were unmapped or remapped.
    Munmap = "munmap", "munmap";
    /// A write made the kernel copy a shared page.
    CopyOnWrite = "copy_on_write", "copy-on-write";
    /// Pages of a mapped file were written to disk.
    Writeback = "writeback", "writeback of a mapped file";
    /// Its pages moved between the host and a GPU. With XNACK off, that stops the queues.
    Migration = "migration", "page migration";
    /// A child closed the render node that it had inherited. On older drivers, that stops its parent.
    ChildProcess = "child_process", "a child process";
    /// Its GPU work made an illegal access, after which the driver never lets it run again.
    VmFault = "vm_fault", "a VM fault";
    /// Its VRAM was needed for something else.
    VramPressure = "vram_pressure", "a shortage of VRAM";
    /// The driver was suspended, as it is for a reset.
    Suspend = "suspend", "a suspend or GPU reset";
    /// The process was checkpointed or restored.
    Checkpoint = "checkpoint", "a checkpoint";
    /// Nothing shows what it was, or the stack is none of the above.
    #[default]
    Unknown = "unknown", "an unknown cause";
}

impl Cause {
    /// The cause, if the trigger leaves only one.
    pub(crate) fn from_trigger(trigger: EvictionTrigger) -> Option<Self> {
        match trigger {
            EvictionTrigger::Suspend => Some(Self::Suspend),
            EvictionTrigger::CriuCheckpoint | EvictionTrigger::CriuRestore => {
                Some(Self::Checkpoint)
            }
            _ => None,
        }
    }

    /// Whether this is something that a program does, rather than the kernel.
    pub(crate) fn is_a_call(self) -> bool {
        matches!(
            self,
            Self::Fork | Self::Madvise | Self::Mprotect | Self::Munmap | Self::CopyOnWrite
        )
    }
}

/// The task that raised an eviction, as a probe in the kernel saw it. Its note has the eviction's
/// stamp, and comes just before it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// The process that was evicted, if that could be told.
    pub pid: Option<Pid>,
    /// What the task was doing.
    pub cause: Cause,
    /// The task's name.
    pub by: Text,
    /// Its process on the host.
    pub by_pid: Option<Pid>,
    /// The kernel functions that show the cause, innermost first. For an unknown cause they are
    /// the top of the stack.
    pub frames: Vec<String>,
}

/// Why evictions come without a [`Culprit`], although stacks were asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StackGap {
    /// The probe works, but some of its samples were lost.
    Lost,
    /// The kernel refused the probe with this errno.
    Refused(i32),
    /// The host's policy hides the kernel's addresses, even from root.
    HiddenSymbols,
    /// The kernel has no probes, or lacks the driver's function.
    Unsupported,
}

impl StackGap {
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Refused(_) => "refused",
            Self::HiddenSymbols => "hidden_symbols",
            Self::Unsupported => "unsupported",
        }
    }

    pub(crate) const fn errno(self) -> Option<i32> {
        if let Self::Refused(errno) = self { Some(errno) } else { None }
    }
}

impl fmt::Display for StackGap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Lost => {
                return f.write_str("some kernel stacks were lost, so their stalls have no cause");
            }
            Self::Refused(errno) => write!(
                f,
                "the kernel refused a probe with {}; check lockdown, and that bpf and \
                 perf_event_open are allowed",
                ErrorNumber(errno)
            ),
            Self::HiddenSymbols => f.write_str(
                "kernel.kptr_restrict=2 forbids kernel stacks; set it to 1 to allow them",
            ),
            Self::Unsupported => f.write_str("this kernel's driver cannot be probed"),
        }?;
        f.write_str(". Most stalls will have no cause")
    }
}

/// Where in its own code a process was when it raised its own eviction. Its note has the eviction's
/// stamp, and comes a little later. In a storm, only some evictions have one.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Callers {
    /// The process.
    pub pid: Pid,
    /// What it was doing.
    pub cause: Cause,
    /// The name of the thread.
    pub thread: Text,
    /// Innermost first, each as `FUNCTION (FILE)`. A function with no symbol is given as its address in the file.
    pub frames: Vec<String>,
}

impl Callers {
    /// Puts a function and the name of its file together.
    pub(crate) fn frame(function: &str, file: &str) -> String {
        format!("{function} ({file})")
    }

    /// Takes them apart again.
    pub(crate) fn function_and_file(frame: &str) -> Option<(&str, &str)> {
        frame.strip_suffix(')')?.rsplit_once(" (")
    }
}
