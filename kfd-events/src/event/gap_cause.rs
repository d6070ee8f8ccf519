//! The typed reasons for a gap in coverage.

/// Declares the enum together with the names that recordings use, so that the two cannot differ.
macro_rules! gap_causes {
    ($($(#[$doc:meta])* $cause:ident = $name:literal,)*) => {
        /// Why there is a [`Gap`](crate::Gap). Match on this, and never on the gap's text.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum GapCause {
            $($(#[$doc])* $cause,)*
            /// The recording does not say, or gives a cause that is newer than this crate.
            Unknown,
        }

        impl GapCause {
            pub(crate) fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$cause => Some($name),)*
                    Self::Unknown => None,
                }
            }

            pub(crate) fn from_name(name: &str) -> Self {
                match name {
                    $($name => Self::$cause,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}

gap_causes! {
    /// The driver is older than these kinds of event.
    OldDriver = "old_driver",
    /// The driver does not report these kinds for this architecture.
    Architecture = "architecture",
    /// A setting of the driver has turned these kinds off.
    TurnedOff = "turned_off",
    /// The GPU is an SR-IOV virtual function.
    VirtualFunction = "virtual_function",
    /// Only a device's first partition sends these kinds, and it is not watched.
    FirstPartitionUnwatched = "first_partition_unwatched",
    /// The driver has no shared virtual memory.
    NoSvm = "no_svm",
    /// The GPU cannot have XNACK, so it takes no recoverable page faults.
    NoXnack = "no_xnack",
    /// The GPU could have XNACK, but `amdgpu.noretry` or its default rules that out.
    RetryOff = "retry_off",
    /// Another GPU rules XNACK out for each process that has access to both.
    XnackBlockedByOtherGpu = "xnack_blocked_by_other_gpu",
    /// The GPU is an APU that works in system memory, so pages never migrate.
    NoVram = "no_vram",
    /// The process lacks a capability, or a resource limit denies it.
    NoPrivilege = "no_privilege",
    /// The process gave up `CAP_SYS_ADMIN` and then added kinds of event.
    PrivilegeDropped = "privilege_dropped",
    /// No GPU matches a selector.
    NoSuchGpu = "no_such_gpu",
    /// The device cgroup hides a GPU.
    HiddenByCgroup = "hidden_by_cgroup",
    /// A node of the topology could not be read.
    UnreadableNode = "unreadable_node",
    /// A limit on open files was reached.
    OutOfDescriptors = "out_of_descriptors",
    /// Subscribing to a GPU failed for another reason.
    SubscriptionFailed = "subscription_failed",
    /// The GPU appeared after this process had opened `/dev/kfd`.
    AddedLater = "added_later",
    /// A GPU was removed and added again.
    Replugged = "replugged",
}

impl GapCause {
    /// Whether the events are absent because the GPU does no such thing, so that nothing is hidden.
    pub fn hides_nothing(self) -> bool {
        matches!(self, Self::NoXnack | Self::RetryOff | Self::XnackBlockedByOtherGpu | Self::NoVram)
    }

    /// Whether the gap's text is about one GPU, node or selector, and so cannot stand for others.
    pub(crate) fn is_individual(self) -> bool {
        matches!(
            self,
            Self::NoSuchGpu
                | Self::HiddenByCgroup
                | Self::UnreadableNode
                | Self::SubscriptionFailed
                | Self::Unknown
        )
    }
}
