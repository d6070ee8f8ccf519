//! Decoding, files and analysis: everything that needs no descriptor.

mod causes;
mod decoding;
mod findings;
mod histories;
mod inference;
mod inputs;
mod jobs;
mod properties;
mod recordings;
mod reports;
mod stalls;
mod support;
mod topology;
mod verdicts;
