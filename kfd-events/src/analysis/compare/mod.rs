//! Says whether a remedy helped, from a report before it and one after.

pub(super) mod conditions;
