//! Standard output, standard error and signals.

pub mod clock;
pub mod print;
pub mod say;
pub mod signals;
pub mod sleep;
pub mod startup;
pub mod style;
