//! What only `kfd-watch` and the bindings need. It can change in any release.

pub use crate::analysis::filter::Filter;
pub use crate::analysis::report::rules::problems::HostCheck;
pub use crate::analysis::track::Tracker;
pub use crate::analysis::track::completeness::Trust;
pub use crate::analysis::track::incidents::incident::IncidentKind;
pub use crate::analysis::track::moves::Moves;
pub use crate::analysis::track::processes::id::ProcessId;
pub use crate::analysis::track::processes::record::Life;
pub use crate::analysis::track::processes::table::ProcessTable;
pub use crate::analysis::track::span::Span;
pub use crate::analysis::track::update::{Context, TrackedEvent, Update};
#[cfg(feature = "render")]
pub use crate::render::clock::Clock;
#[cfg(feature = "render")]
pub use crate::render::listing::{Entry, JsonLines, Listing, Subject};
