//! Recordings that continue one another.
