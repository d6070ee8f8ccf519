//! What only `kfd-watch` and the bindings need. It can change in any release.

pub use crate::analysis::filter::Filter;
pub use crate::analysis::report::health::counters::DeviceReading;
pub use crate::analysis::report::health::{GpuHealth, LiveHost, action::Action, health};
pub use crate::analysis::report::rules::problems::HostCheck;
pub use crate::analysis::track::Tracker;
pub use crate::analysis::track::completeness::Completeness;
pub use crate::analysis::track::moves::Moves;
pub use crate::analysis::track::processes::id::ProcessId;
pub use crate::analysis::track::processes::record::ProcessRecord;
pub use crate::analysis::track::processes::table::ProcessTable;
pub use crate::analysis::track::span::Span;
pub use crate::analysis::track::update::{Context, TrackedEvent, Update};
pub use crate::event::log::incident_kind::IncidentKind;
#[cfg(feature = "render")]
pub use crate::render::clock::Clock;
#[cfg(feature = "render")]
pub use crate::render::listing::{Entry, JsonLines, Listing, Subject};

pub use crate::analysis::report::figures::process_title;
pub use crate::event::progress::NO_PROGRESS_NS;
pub use crate::event::support::gpu_gaps;
pub use crate::host::adopted::Backlog;
pub use crate::host::elf::Source;
pub use crate::host::inspect::address_space::{AddressSpace, Backing};
pub use crate::host::inspect::queues::QueueReader;
pub use crate::host::kernel_log::{kernel_log, kernel_log_lag_ns};
pub use crate::host::listing::{Totals, process_totals};
pub use crate::host::mappings::Mapping;
pub use crate::host::process::{
    ProcessStatus, children_of, number_in_proc, process_identity, process_status,
};
pub use crate::host::readings::host_readings;
pub use crate::host::scope::{Family, Member};
#[cfg(feature = "files")]
pub use crate::recording::files::segments_with_resets;
pub use crate::recording::unpacked::Unpacked;
pub use crate::recording::wall_clock::WallClock;
#[cfg(feature = "render")]
pub use crate::render::tone::Tone;
pub use crate::session::adopter::{Adopter, Expected};
pub use crate::session::inspection::{InspectedProcess, Inspection};
pub use crate::stream::handover::Handover;
pub use crate::sys::namespaces::{has_host_pids, has_host_users, is_privileged};
pub use crate::topology::sysfs_root;
