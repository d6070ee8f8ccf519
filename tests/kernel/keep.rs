//! The flight recorder on a real kernel, and a GPU that comes late.
