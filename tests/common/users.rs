//! The users and namespaces that tests in the rig run programs as.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::tool_path;

/// Who runs a program, and where.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Nobody,
    /// Privileged, but with other pids than the host's.
    RootInPidNamespace,
    /// Root in name only, with a `/proc` of its own.
    InContainer,
    /// The same, with the host's `/proc`.
    InNamespaces,
}

impl User {
    pub const ALL: [Self; 5] =
        [Self::Root, Self::Nobody, Self::RootInPidNamespace, Self::InContainer, Self::InNamespaces];

    /// Those for whom `run` has to preload its library to see a job's workers.
    pub const PRELOADING: [Self; 4] =
        [Self::Nobody, Self::RootInPidNamespace, Self::InContainer, Self::InNamespaces];

    pub fn command(self, program: &str) -> Command {
        let wrapper: &[&str] = match self {
            Self::Root | Self::Nobody => &[],
            Self::RootInPidNamespace => &["unshare", "-p", "-f", "--mount-proc"],
            Self::InContainer => &["unshare", "-U", "-r", "-p", "-f", "--mount-proc"],
            Self::InNamespaces => &["unshare", "-U", "-r", "-p", "-f"],
        };
        let words = [wrapper, &[program]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        if !matches!(self, Self::Root | Self::RootInPidNamespace) {
            command.uid(65534).gid(65534);
        }
        command
    }

    pub fn tool(self, args: &str) -> Command {
        let mut command = self.command(&tool_path());
        command.args(args.split_whitespace());
        command
    }
}

/// A temporary folder that any user may write.
pub fn open_folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    folder
}
