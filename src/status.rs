//! The tool's own exit statuses. Wrong usage gets 2, from clap.

pub const DONE: u8 = 0;
pub const FAILED: u8 = 1;
pub const OVER_LIMIT: u8 = 3;
// These two are the statuses of `health`.
pub const NEEDS_ACTION: u8 = 1;
pub const CANNOT_TELL: u8 = 3;
/// `run` has a limit to prove and no way to collect, or the driver has made it leave early.
pub const CANNOT_COLLECT: u8 = 125;
