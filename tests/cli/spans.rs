//! `spans`.
