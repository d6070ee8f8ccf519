//! Plumbing that `kfd-watch` shares with this crate. It is not part of the API, and can change in
//! any release; the tool depends on this crate's exact version.

pub use crate::host::identity::{has_host_pids, has_host_users, is_privileged};
pub use crate::host::procfs::{
    ProcessStatus, Totals, children_of, host_readings, process_status, process_totals,
};
pub use crate::live::handover::{Descriptor, Handover};
pub use crate::live::threads::lock;
pub use crate::model::words::{Bytes, Count, ErrorNumber, Nanos};
