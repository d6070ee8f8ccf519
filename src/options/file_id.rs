//! Tells whether two names, or a name and a standard stream, are the same file.

use std::fs::{self, File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A regular file, by whichever name or link it is reached. Pipes and devices have none, because
/// writing to them replaces nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn new(file: &Metadata) -> Option<Self> {
        file.is_file().then(|| Self { device: file.dev(), inode: file.ino() })
    }

    pub fn from_path(path: &Path) -> Option<Self> {
        Self::new(&fs::metadata(path).ok()?)
    }

    pub fn from_stream(stream: impl AsFd) -> Option<Self> {
        Self::new(&File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()?)
    }
}
