//! `--format html`.
