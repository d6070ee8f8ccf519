//! Chooses a folder for the library. Whoever can write there can run code in the job.
//!
//! It is `kfd-watch-UID`, under the first of these that is safe and not `noexec`: the user's cache folder,
//! `/var/tmp`, `/tmp`, `$TMPDIR`, `$XDG_RUNTIME_DIR`, `/dev/shm`. Root tries `/var/cache` and `/run` first. The
//! file stays there, because daemons and remote ranks inherit its path.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

pub const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;
/// A process that has changed user can load the library, but others cannot list the folder.
const FOLDER_MODE: u32 = 0o711;
/// What the kernel shows for an owner who has no number in this user namespace.
const OVERFLOW_UID: u32 = 65534;

/// A place for a folder of the tool's own.
#[derive(Debug, PartialEq)]
pub struct Folder {
    pub parent: PathBuf,
}

/// A folder that only this user can write.
pub struct Prepared {
    pub path: PathBuf,
    /// Whether another user could make the same path on another host, or after a clean-up.
    pub is_in_shared_folder: bool,
}

/// The places to try, best first.
pub fn candidates(is_root: bool, variable: impl Fn(&str) -> Option<OsString>) -> Vec<Folder> {
    let named = |name| variable(name).map(PathBuf::from);
    let fixed = |path| Some(PathBuf::from(path));
    // A home is often shared with the hosts of remote ranks, which inherit the library's path.
    let personal = [named("XDG_CACHE_HOME"), named("HOME").map(|home| home.join(".cache"))];
    let lasting = [fixed("/var/tmp"), fixed("/tmp")];
    // These may be emptied when the user logs out.
    let passing = [named("TMPDIR"), named("XDG_RUNTIME_DIR"), fixed("/dev/shm")];
    let parents = if is_root {
        // Root's job may change to a user who cannot enter root's home.
        [&[fixed("/var/cache"), fixed("/run")][..], &lasting, &passing, &personal].concat()
    } else {
        [&personal[..], &lasting, &passing].concat()
    };
    let absolute = parents.into_iter().flatten().filter(|parent| parent.is_absolute());
    absolute.map(|parent| Folder { parent }).collect()
}

impl Folder {
    /// Makes the folder if need be. Nothing is made under another user's folder, so sudo leaves
    /// nothing in its caller's home.
    pub fn prepare(&self) -> Result<Prepared> {
        // A new account has no `.cache` yet.
        if self.parent.ends_with(".cache") && !self.parent.exists() {
            let home = self.parent.parent().context("it has no parent")?;
            make(&usable(home)?.path.join(".cache"), 0o700)?;
        }
        let parent = usable(&self.parent)?;
        let path = parent.path.join(format!("kfd-watch-{}", geteuid()));
        make(&path, FOLDER_MODE)?;
        let found = fs::symlink_metadata(&path)?;
        ensure!(
            found.is_dir()
                && found.uid() == geteuid().as_raw()
                && found.mode() & WRITABLE_BY_OTHERS == 0,
            "{} is not a folder that only this user can write",
            path.display()
        );
        if found.mode() & 0o777 != FOLDER_MODE {
            // The umask took some bits away. A file system without modes is still usable.
            let _ = fs::set_permissions(&path, Permissions::from_mode(FOLDER_MODE));
        }
        Ok(Prepared { path, ..parent })
    }
}

fn make(path: &Path, mode: u32) -> Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

/// Resolves `parent`, and checks that the loader can use it and that no other user can replace it.
fn usable(parent: &Path) -> Result<Prepared> {
    let path = fs::canonicalize(parent)?;
    // The loader splits its list at the first two, and expands words such as `$LIB`.
    let is_special = |byte: &u8| byte.is_ascii_whitespace() || b":$\x0b".contains(byte);
    ensure!(
        !path.as_os_str().as_encoded_bytes().iter().any(is_special),
        "LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign"
    );
    ensure!(!statvfs(&path)?.flags().contains(FsFlags::ST_NOEXEC), "it is mounted noexec");
    let mut is_in_shared_folder = false;
    for folder in path.ancestors() {
        let found = fs::symlink_metadata(folder)?;
        let is_shared = found.mode() & WRITABLE_BY_OTHERS != 0;
        ensure!(
            is_trusted(found.uid()) && (!is_shared || found.mode() & STICKY != 0),
            "another user can change {}",
            folder.display()
        );
        is_in_shared_folder |= is_shared;
    }
    Ok(Prepared { path, is_in_shared_folder })
}

fn is_trusted(owner: u32) -> bool {
    // Inside a user namespace, the host's root has no number.
    let maps_everyone =
        || fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains("4294967295"));
    owner == 0 || owner == geteuid().as_raw() || (owner == OVERFLOW_UID && !maps_everyone())
}
