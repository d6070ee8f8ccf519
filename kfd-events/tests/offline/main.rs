//! Decoding, files and analysis: everything that needs no descriptor.

mod decoding;
mod findings;
mod histories;
mod inputs;
mod jobs;
mod properties;
mod recordings;
mod reports;
mod stalls;
mod support;
mod topology;
mod verdicts;
