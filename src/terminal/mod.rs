//! Standard output, standard error and signals.

pub mod announce;
pub mod blindness;
pub mod clock;
pub mod experiment;
pub mod print;
pub mod say;
pub mod screen;
pub mod signals;
pub mod spool;
pub mod startup;
pub mod style;
pub mod unbinding;
