//! The lines around a report that name the tool's own commands and options.

pub mod coverage_advice;
pub mod next_steps;
pub mod sudo;
