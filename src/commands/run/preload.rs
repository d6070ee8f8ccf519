//! Carries the library that makes a job's processes hand over their event descriptors. Its source
//! is in `preload`.

mod file;
mod folders;
#[cfg(test)]
mod tests;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use folders::Folder;

/// Holds the name of the watcher's abstract socket, without the leading NUL.
pub const SOCKET_VARIABLE: &str = "KFD_WATCH_SOCKET";
/// The library takes at most this many GPU ids in one message.
pub const MOST_IDS: usize = 16;

/// This is empty if the library could not be built for the target.
const LIBRARY: &[u8] = include_bytes!(env!("KFD_WATCH_PRELOAD"));
/// Without this option, GCC's AddressSanitizer aborts any program that has a preloaded library.
const ASAN_OPTION: &str = "verify_asan_link_order=0";

/// The library, at a path from which the job can load it. Keep this until the job has ended.
#[derive(Debug)]
pub struct Preload {
    path: PathBuf,
    /// When no folder would do, the path leads to this descriptor.
    _memory: Option<File>,
}

impl Preload {
    /// Puts the library in the first folder that is safe and usable, or else in memory.
    pub fn install() -> Result<Self> {
        let is_root = nix::unistd::geteuid().is_root();
        Self::install_in(&folders::candidates(is_root, |name| env::var_os(name)), LIBRARY)
    }

    fn install_in(folders: &[Folder], library: &[u8]) -> Result<Self> {
        ensure!(
            !library.is_empty(),
            "this kfd-watch cannot preload, because its library could not be built for {}",
            env::consts::ARCH
        );
        let mut failures = Vec::new();
        for folder in folders {
            match file::store(folder, library) {
                Ok(path) => return Ok(Self { path, _memory: None }),
                Err(error) => failures.push(format!("{}: {error:#}", folder.parent.display())),
            }
        }
        let (path, memory) = file::keep_in_memory(library).with_context(|| {
            format!(
                "cannot put the library to preload in a folder ({}) or in memory",
                failures.join("; ")
            )
        })?;
        Ok(Self { path, _memory: Some(memory) })
    }

    /// The variables to set for the command. They keep what the user has put in them.
    pub fn variables(&self, socket_name: &str) -> Vec<(OsString, OsString)> {
        self.variables_over(socket_name, |name| env::var_os(name))
    }

    fn variables_over(
        &self,
        socket_name: &str,
        inherited: impl Fn(&str) -> Option<OsString>,
    ) -> Vec<(OsString, OsString)> {
        let extended = |name: &str, entry: &OsStr| {
            (name.into(), with_entry(inherited(name).unwrap_or_default(), entry))
        };
        vec![
            // The user's libraries stay first, where a sanitizer or an allocator needs to be.
            extended("LD_PRELOAD", self.path.as_os_str()),
            (SOCKET_VARIABLE.into(), socket_name.into()),
            extended("ASAN_OPTIONS", ASAN_OPTION.as_ref()),
        ]
    }
}

/// Appends `entry` to a list that colons or spaces separate, unless it is there already.
fn with_entry(mut list: OsString, entry: &OsStr) -> OsString {
    let mut entries = list.as_encoded_bytes().split(|byte| b": ".contains(byte));
    if !entries.any(|present| present == entry.as_encoded_bytes()) {
        if !list.is_empty() {
            list.push(":");
        }
        list.push(entry);
    }
    list
}
