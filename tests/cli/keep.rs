//! `--keep`.
