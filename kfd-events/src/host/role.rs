//! What tells a job's workers apart, where the kernel calls them all `python3`.

use super::locked;
use super::process::process_status;
use crate::event::text::Text;
use crate::event::units::Pid;
use crate::recording::command_line::{is_interpreter, script_of};
use crate::recording::launcher::{job_in, rank_in};

/// A worker of Python's `multiprocessing` can be the child of a fork server, which is the script's child.
const MAX_ANCESTORS: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Role {
    /// The script or module that it runs, without its folder.
    pub(crate) script: Option<Text>,
    pub(crate) rank: Option<u32>,
    /// The scheduler's id of its job.
    pub(crate) job: Option<String>,
    pub(crate) is_python: bool,
}

impl Role {
    /// What to call a process that the kernel has this name for. A name that it has chosen itself is kept.
    pub(crate) fn name(&self, kernels_name: Text) -> Text {
        self.script
            .clone()
            .filter(|_| is_interpreter(kernels_name.as_bytes()))
            .unwrap_or(kernels_name)
    }
}

fn words(pid: Pid, file: &str) -> Option<Vec<Vec<u8>>> {
    let bytes = locked::read(pid, file).ok()??;
    Some(bytes.split(|&byte| byte == 0).filter(|word| !word.is_empty()).map(Vec::from).collect())
}

fn parent_of(pid: Pid) -> Option<Pid> {
    process_status(pid)?.parent
}

/// Whether `multiprocessing` has started it afresh. Its command line then has code in place of a script.
fn is_spawned_worker(command: &[Vec<u8>]) -> bool {
    command.iter().any(|word| memchr::memmem::find(word, b"from multiprocessing.").is_some())
}

fn rank_and_job(pid: Pid) -> (Option<u32>, Option<String>) {
    let environment = words(pid, "environ").unwrap_or_default();
    let variable = |name: &str| {
        let value = environment
            .iter()
            .find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(str::from_utf8(value).ok()?.to_owned())
    };
    (rank_in(&variable), job_in(&variable))
}

/// `None` while the process has no command line, as during an `exec` or after its exit.
pub(super) fn look_up(pid: Pid) -> Option<Role> {
    let command = words(pid, "cmdline").filter(|command| !command.is_empty())?;
    let ancestors =
        std::iter::successors(parent_of(pid), |&pid| parent_of(pid)).take(MAX_ANCESTORS);
    let mut commands =
        [command.clone()].into_iter().chain(ancestors.map_while(|pid| words(pid, "cmdline")));
    let script = commands.find(|command| !is_spawned_worker(command)).and_then(|it| script_of(&it));

    // A script that is started by its own name has that name, but still the interpreter as its program.
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let is_python =
        program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
    let (rank, job) = rank_and_job(pid);
    // Workers that a program starts from itself all inherit its rank, which is then not theirs.
    let is_inherited = || {
        parent_of(pid).is_some_and(|parent| {
            (is_spawned_worker(&command) || words(parent, "cmdline").as_ref() == Some(&command))
                && rank_and_job(parent).0 == rank
        })
    };
    Some(Role { script, rank: rank.filter(|_| !is_inherited()), job, is_python })
}
