//! Why an input could not be read.

use std::io;

/// A file could not be read. The items before the fault were delivered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The input failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It has text, but no line that can be read.
    #[error("no line holds an event: {advice}")]
    #[non_exhaustive]
    NotEvents {
        /// What it seems to be, and what to do.
        advice: String,
    },
    /// It is a recording in a later format.
    #[error(
        "the recording has format version {version}, and this release reads version {}: use a \
         newer release",
        super::version::VERSION
    )]
    #[non_exhaustive]
    NewerVersion {
        /// The version that it names.
        version: String,
    },
    /// A recording's header cannot be read, so nothing in it can be trusted.
    #[error("the recording's header is damaged at line {line}: copy the file again, or mend it")]
    #[non_exhaustive]
    DamagedHeader {
        /// Counted from 1.
        line: u64,
    },
    /// A recording starts in the middle of the input.
    #[error("another recording starts at line {line}: pass each one as a file of its own")]
    #[non_exhaustive]
    Joined {
        /// Counted from 1.
        line: u64,
    },
    /// A folder was given, and no file in it is a recording.
    #[error("the folder holds no recording: name logs and other inputs one by one")]
    NoRecordings,
}
