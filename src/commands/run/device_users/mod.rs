//! Who has opened the device: followed workers, descendants that escaped, and strangers.
//!
//! Every GPU process has to open `/dev/kfd`, and inotify counts that without privilege. An open
//! that nobody accounts for may be that of a worker whose events were not seen.
//!
//! That count is strong evidence and not proof, because the kernel can merge two opens that come at once.

mod holders;
pub mod open_watcher;
pub mod users;
