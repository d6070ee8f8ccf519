//! Decoding, files and analysis: everything that needs no descriptor.

mod bytes;
mod causes;
mod compare;
mod decoding;
mod driver;
mod episodes;
mod findings;
mod histories;
mod hives;
mod host_readings;

mod inputs;
mod job_output;
mod jobs;
mod log_forms;
mod log_verdicts;
mod other_tools;
mod page;
mod problems;
mod properties;
mod recordings;
mod reports;
mod segments;
mod stalls;
mod support;
mod topology;
mod verdicts;
mod workloads;
