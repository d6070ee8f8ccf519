//! The recorder on made-up streams, with a clock of its own.
