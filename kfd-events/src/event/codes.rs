//! The small enumerations inside events. Each keeps a value from a newer driver as `Unknown`.

use std::fmt;

use kfd_sys as c;
use static_assertions::const_assert_eq;

/// Declares an enumeration from one table: variant, wire value, pinned value, name and words.
macro_rules! wire_enum {
    (
        $(#[$doc:meta])*
        $name:ident($wire:ty) {
            $($(#[$variant_doc:meta])*
              $variant:ident = $source:expr, $value:literal, $text:literal, $words:literal;)*
        }
    ) => {
        $(#[$doc])*
        ///
        /// `Display` gives the name used in JSON, or `unknown_N`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
            /// A value that is newer than this crate.
            Unknown($wire),
        }

        $(const_assert_eq!($source as $wire, $value);)*

        impl $name {
            pub(crate) const fn from_code(code: $wire) -> Self {
                match code {
                    $($value => Self::$variant,)*
                    other => Self::Unknown(other),
                }
            }

            /// The value on the wire.
            pub const fn code(self) -> $wire {
                match self {
                    $(Self::$variant => $value,)*
                    Self::Unknown(code) => code,
                }
            }

            /// What this means, in a few words for a person.
            pub const fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $words,)*
                    Self::Unknown(_) => "not known to this release",
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant => f.pad($text),)*
                    Self::Unknown(code) => f.pad(&format!("unknown_{code}")),
                }
            }
        }
    };
}

wire_enum! {
    /// Why pages moved.
    #[doc(alias = "KFD_MIGRATE_TRIGGERS")]
    MigrationTrigger(i32) {
        /// The program asked, with `hipMemPrefetchAsync` for example.
        Prefetch = c::KFD_MIGRATE_TRIGGER_PREFETCH, 0, "prefetch", "prefetch";
        /// A GPU touched the pages.
        PageFaultGpu = c::KFD_MIGRATE_TRIGGER_PAGEFAULT_GPU, 1, "pagefault_gpu", "GPU page fault";
        /// The CPU touched the pages.
        PageFaultCpu = c::KFD_MIGRATE_TRIGGER_PAGEFAULT_CPU, 2, "pagefault_cpu", "CPU page fault";
        /// The GPU's memory was needed for something else.
        TtmEviction = c::KFD_MIGRATE_TRIGGER_TTM_EVICTION, 3, "ttm_eviction", "VRAM needed elsewhere";
    }
}

wire_enum! {
    /// Why a process's queues were stopped.
    #[doc(alias = "KFD_QUEUE_EVICTION_TRIGGERS")]
    EvictionTrigger(i32) {
        /// The host changed pages that the GPU maps as shared virtual memory.
        Svm = c::KFD_QUEUE_EVICTION_TRIGGER_SVM, 0, "svm", "host changed shared (SVM) pages";
        /// The host changed the pages of a pinned buffer.
        Userptr = c::KFD_QUEUE_EVICTION_TRIGGER_USERPTR, 1, "userptr", "host changed pinned (userptr) pages";
        /// Something waited for the process's buffers: a lack of VRAM, a suspend or, before Linux 7.2, a child.
        Ttm = c::KFD_QUEUE_EVICTION_TRIGGER_TTM, 2, "ttm", "the driver needed its buffers (TTM)";
        /// The system is going to sleep, or a GPU is being reset.
        Suspend = c::KFD_QUEUE_EVICTION_TRIGGER_SUSPEND, 3, "suspend", "suspend or GPU reset";
        /// CRIU is taking a checkpoint.
        CriuCheckpoint = c::KFD_QUEUE_EVICTION_CRIU_CHECKPOINT, 4, "criu_checkpoint", "CRIU checkpoint";
        /// CRIU is restoring one.
        CriuRestore = c::KFD_QUEUE_EVICTION_CRIU_RESTORE, 5, "criu_restore", "CRIU restore";
    }
}

wire_enum! {
    /// Why a range was unmapped from a GPU.
    #[doc(alias = "KFD_SVM_UNMAP_TRIGGERS")]
    UnmapTrigger(i32) {
        /// The host changed the pages.
        MmuNotify = c::KFD_SVM_UNMAP_TRIGGER_MMU_NOTIFY, 0, "mmu_notify", "host changed the pages";
        /// The pages are being migrated.
        MmuNotifyMigrate = c::KFD_SVM_UNMAP_TRIGGER_MMU_NOTIFY_MIGRATE, 1, "mmu_notify_migrate", "pages are migrating";
        /// The process unmapped the range.
        UnmapFromCpu = c::KFD_SVM_UNMAP_TRIGGER_UNMAP_FROM_CPU, 2, "unmap_from_cpu", "process unmapped it";
    }
}

wire_enum! {
    /// What the GPU was doing when it took a page fault.
    Access(u8) {
        /// Reading.
        Read = b'R', b'R', "read", "read";
        /// Writing.
        Write = b'W', b'W', "write", "write";
    }
}

wire_enum! {
    /// How the driver served a page fault.
    Resolution(u8) {
        /// By way of a migration, which need not have moved any page.
        Migrated = b'M', b'M', "migrated", "served by migration";
        /// By updating the page tables alone.
        Updated = b'U', b'U', "updated", "served by mapping";
    }
}

/// How a migration ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The driver does not say: it is older than Linux 6.13, or the input is a runtime log.
    NotReported,
    /// No error, although fewer pages than were asked for, or none, may have moved.
    Succeeded,
    /// An error, as a positive errno.
    Failed(i32),
}

impl Outcome {
    /// Drivers send a negative errno, and one of AMD's tests a positive one.
    pub(crate) const fn from_code(code: i32) -> Self {
        match code {
            c::KFD_MIGRATE_ERROR_NONE => Self::Succeeded,
            errno => Self::Failed(errno.saturating_abs()),
        }
    }

    /// Whether the driver reported an error.
    pub const fn failed(self) -> bool {
        matches!(self, Self::Failed(_))
    }
}

static_assertions::const_assert!(matches!(
    (
        Outcome::from_code(c::KFD_MIGRATE_ERROR_NO_MEMORY),
        Outcome::from_code(c::KFD_MIGRATE_ERROR_INVALID)
    ),
    (Outcome::Failed(libc::ENOMEM), Outcome::Failed(libc::EINVAL))
));
