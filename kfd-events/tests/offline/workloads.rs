//! What a control group says of a process.
