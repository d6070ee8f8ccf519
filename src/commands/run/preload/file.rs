//! Writes the library where the loader can map it.
#![allow(unsafe_code)]

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::geteuid;

use super::folders::{Folder, WRITABLE_BY_OTHERS};

const READABLE_BY_ALL: u32 = 0o444;

/// Returns the path of a verified copy of `library` in `folder`. The copy is never deleted, because
/// daemons and remote ranks inherit its path, and the loader warns at every `exec` if it is gone.
pub fn store(folder: &Folder, library: &[u8]) -> Result<PathBuf> {
    let folder = folder.prepare()?;
    let mut hasher = DefaultHasher::new();
    hasher.write(library);
    let stem = format!("preload-{:016x}", hasher.finish());
    let path = if folder.is_in_shared_folder {
        // With a secret in the name, nobody can plant a file at this path where ours is missing.
        let entries = fs::read_dir(&folder.path)?.filter_map(|entry| entry.ok());
        let earlier = entries
            .map(|entry| entry.file_name())
            .filter(|name| name.as_encoded_bytes().starts_with(stem.as_bytes()))
            .min();
        folder.path.join(earlier.unwrap_or_else(|| format!("{stem}-{}.so", random_word()).into()))
    } else {
        folder.path.join(format!("{stem}.so"))
    };
    if open_if_intact(&path, library).is_none() {
        let draft = folder.path.join(format!("draft-{}", random_word()));
        let published = publish(&draft, &path, library);
        let _ = fs::remove_file(draft);
        published?;
    }
    let file = open_if_intact(&path, library).context("the library is not as it was written")?;
    check_executable(&file)?;
    Ok(path)
}

fn random_word() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}

/// Gives `path` the whole library at once, so that other ranks never see a part of it.
fn publish(draft: &Path, path: &Path, library: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
    file.write_all(library)?;
    file.set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
    drop(file);
    // A link spares a copy that another rank has just made. On NFS, replacing that copy would
    // break the processes that have it mapped on other hosts.
    if fs::hard_link(draft, path).is_err() && open_if_intact(path, library).is_none() {
        fs::rename(draft, path)?;
    }
    Ok(())
}

fn open_if_intact(path: &Path, library: &[u8]) -> Option<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    let (found, mut bytes) = (file.metadata().ok()?, Vec::new());
    let is_intact = found.is_file()
        && found.uid() == geteuid().as_raw()
        && found.mode() & (WRITABLE_BY_OTHERS | READABLE_BY_ALL) == READABLE_BY_ALL
        && found.len() == library.len() as u64
        && file.read_to_end(&mut bytes).is_ok()
        && bytes == library;
    is_intact.then_some(file)
}

/// Maps the file as the loader will, which a mount option or a security module may forbid.
fn check_executable(file: &File) -> Result<()> {
    let (anywhere, protection) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_EXEC);
    // SAFETY: the kernel picks an unused address, and nothing reads the mapping.
    let mapping =
        unsafe { libc::mmap(anywhere, 1, protection, libc::MAP_PRIVATE, file.as_raw_fd(), 0) };
    if mapping == libc::MAP_FAILED {
        return Err(io::Error::last_os_error()).context("code cannot be loaded from there");
    }
    // SAFETY: this is the mapping that was just made.
    unsafe { libc::munmap(mapping, 1) };
    Ok(())
}

/// Returns a path to a copy in memory, which lasts as long as the returned file is open.
pub fn keep_in_memory(library: &[u8]) -> Result<(PathBuf, File)> {
    let create = |flags| memfd_create("kfd-watch-preload", flags);
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    // Some hosts demand this flag, which still lets a library load. Linux 6.2 does not know it.
    let not_a_program = MFdFlags::from_bits_retain(libc::MFD_NOEXEC_SEAL);
    let mut file = File::from(create(flags | not_a_program).or_else(|_| create(flags))?);
    file.write_all(library)?;
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    // The mounted /proc may belong to an outer pid namespace, where `getpid` means somebody else.
    let watcher = fs::canonicalize("/proc/self").context("/proc does not show this process")?;
    let path = watcher.join(format!("fd/{}", file.as_raw_fd()));
    check_executable(&File::open(&path)?)?;
    Ok((path, file))
}
