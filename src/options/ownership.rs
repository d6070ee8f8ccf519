//! Makes a file private to the person who ran the tool, also under sudo.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::{env, io};

use nix::unistd::geteuid;

use crate::terminal::say;

pub const OWNER_ONLY: u32 = 0o600;
/// The kernel follows no more links than this in one path.
const MAX_LINKS: u32 = 40;

/// The user and group that called sudo. Anyone can set these variables, so only root heeds them.
fn sudo_caller() -> Option<(u32, Option<u32>)> {
    let id = |name| env::var(name).ok()?.parse().ok();
    geteuid().is_root().then(|| Some((id("SUDO_UID")?, id("SUDO_GID"))))?
}

/// Makes the regular `file`, which was opened as `path`, readable only by its owner, and gives it
/// to the caller of sudo. Whatever cannot be done safely costs a warning.
pub fn make_private(file: &File, path: &Path) -> io::Result<()> {
    let caller = sudo_caller();
    let users = [0, geteuid().as_raw(), caller.map_or(0, |(user, _)| user)];
    if is_reached_directly(file, path, &users) {
        // Some file systems have no modes or owners. The outcome is checked below.
        let _ = file.set_permissions(Permissions::from_mode(OWNER_ONLY));
        // A second hard link means that this is also some other file, which is not ours to give.
        if let Some((user, group)) = caller
            && file.metadata()?.nlink() == 1
        {
            let _ = fchown(file, Some(user), group);
        }
    }
    let (outcome, path) = (file.metadata()?, path.display());
    if outcome.mode() & 0o044 != 0 {
        say::warning(format_args!(
            "other users can read {path}, which names processes and their addresses: use chmod 600 on it"
        ));
    }
    if caller.is_some_and(|(user, _)| user != outcome.uid()) {
        say::warning(format_args!(
            "{path} does not belong to the user who ran sudo: use chown on it"
        ));
    }
    Ok(())
}

/// Whether `path` is not a symbolic link, and every link to a folder above it belongs to one of
/// `users`. It is compared with the file that is really open, so swapping a link cannot fool it.
fn is_reached_directly(file: &File, path: &Path, users: &[u32]) -> bool {
    let expected = || {
        let (folder, mut links_left) = (std::path::absolute(path).ok()?, MAX_LINKS);
        Some(resolve(folder.parent()?, users, &mut links_left)?.join(path.file_name()?))
    };
    let opened = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
    opened.is_ok_and(|opened| Some(opened) == expected())
}

/// The absolute `path` with its links followed, or `None` if one belongs to somebody else.
fn resolve(path: &Path, users: &[u32], links_left: &mut u32) -> Option<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
            continue;
        }
        let next = resolved.join(component);
        let entry = fs::symlink_metadata(&next).ok()?;
        resolved = if !entry.is_symlink() {
            next
        } else if users.contains(&entry.uid()) {
            *links_left = links_left.checked_sub(1)?;
            resolve(&resolved.join(fs::read_link(next).ok()?), users, links_left)?
        } else {
            return None;
        };
    }
    Some(resolved)
}
