//! The one live pipeline, and the profiler on top of it.

pub(crate) mod profiler;
