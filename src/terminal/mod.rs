//! Standard output, standard error and signals.

pub mod announce;

pub mod clock;

pub mod print;
pub mod say;
pub mod screen;
pub mod sigbus;
pub mod signals;
pub mod spool;
pub mod startup;
pub mod style;
