//! Reads the kernel's own words, once their stamp is gone, and puts a message's lines together.

mod driver_prefix;
mod entries;
mod line;
mod part;
#[cfg(test)]
mod source_check;
mod table;
mod traces;
mod trouble;

pub(super) use driver_prefix::DriverLine;
pub(super) use entries::Entries;
pub(crate) use entries::recorded_entry;
pub(super) use line::ParsedLine;
pub(super) use table::NEEDLES;
