//! What the child does before it becomes the command.
//!
//! A descriptor without privilege shows only the process that asked for it, also after `exec`. So
//! the child subscribes, hands the descriptors to its parent, and then becomes the command.
//!
//! SAFETY RULE: if a pid opens `/dev/kfd` while the driver still holds its state from before an
//! `exec`, the driver can crash the kernel. So the first stage closes `/dev/kfd` and executes a
//! second, which never opens it and waits until the driver has let go.
//!
//! Never pass a `/dev/kfd` descriptor on, or keep one across `exec`. In a pid namespace the child waits for every
//! entry that appeared with its open. If they do not go in time it is replaced by a new child, and in the end the
//! command runs unwatched.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use kfd_events::internal::Handover;
use kfd_events::{Collector, EventMask, GpuId, GpuSelector};
use serde::{Deserialize, Serialize};

use super::child;
use super::entries::{self, Entry};
use super::wire::{Message, Wire};
use crate::status;
use crate::terminal::startup;

const STAGE_FLAG: &str = "--internal-stage";
/// How long to wait for an entry that is known to be ours. An idle host needs up to 25 ms.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long to pause instead, where the driver's list cannot be read.
const BLIND_PAUSE: Duration = Duration::from_millis(100);

/// What to add to the environment of the command, but not to that of a stage.
pub type Variables = Vec<(OsString, OsString)>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Stage {
    Subscribe {
        sysfs: OsString,
        events: u64,
        gpus: Vec<u32>,
        /// How long to wait if the child cannot tell which of several new entries is its own.
        patience_when_unsure: Duration,
        variables: Variables,
    },
    Launch {
        /// The child's entry is one of these. There are none if the driver's list cannot be read.
        candidates: Vec<Entry>,
        patience: Duration,
        variables: Variables,
    },
}

impl Stage {
    /// The command that executes this program again, to run this stage.
    pub fn command(&self, wire: &Wire, words: &[OsString]) -> Command {
        let mut command = Command::new("/proc/self/exe");
        let stage = serde_json::to_string(self).unwrap_or_default();
        command.arg0("kfd-watch").args([STAGE_FLAG, &wire.fd().to_string(), &stage]).args(words);
        startup::restore_for(&mut command, Some(wire.fd()));
        command
    }
}

/// Runs a stage if that is what this process was started for. It returns only if the stage failed.
pub fn enter() -> Option<u8> {
    let mut args = env::args_os().skip(1);
    args.next().filter(|flag| flag == STAGE_FLAG)?;
    let wire = Wire::inherit(args.next()?.to_str()?.parse().ok()?)?;
    let stage = serde_json::from_str(args.next()?.to_str()?).ok()?;
    let words: Vec<OsString> = args.collect();
    let failure = match stage {
        Stage::Subscribe { sysfs, events, gpus, patience_when_unsure, variables } => {
            subscribe(&wire, sysfs.into(), events, &gpus, patience_when_unsure, variables, &words)
        }
        Stage::Launch { candidates, patience, variables } => {
            launch(&wire, &candidates, patience, variables, &words)
        }
    };
    wire.send(&failure);
    Some(status::CANNOT_COLLECT)
}

fn subscribe(
    wire: &Wire,
    sysfs: PathBuf,
    events: u64,
    gpus: &[u32],
    patience_when_unsure: Duration,
    variables: Variables,
    words: &[OsString],
) -> Message {
    let builder = Collector::builder()
        .sysfs(sysfs)
        .events(EventMask::from_bits_retain(events))
        .gpus(gpus.iter().filter_map(|&id| GpuId::new(id)).map(GpuSelector::Id));
    startup::raise_file_limit();
    let before = entries::list();
    let opened = Handover::open(builder);
    let after = entries::list();
    let descriptors = match opened.and_then(Handover::subscribe) {
        Ok(descriptors) => descriptors,
        Err(error) => return Message::Failed(error.to_string()),
    };
    match wire.send_descriptors(&descriptors) {
        // A parent that has died must not take the command with it.
        Ok(()) | Err(nix::errno::Errno::EPIPE | nix::errno::Errno::ECONNRESET) => drop(descriptors),
        Err(errno) => return Message::Failed(format!("cannot pass the descriptors on: {errno}")),
    }
    let candidates = before
        .zip(after)
        .map(|(before, after)| entries::candidates(&before, &after))
        .unwrap_or_default();
    let patience = if candidates.len() > 1 { patience_when_unsure } else { PATIENCE };
    let error = Stage::Launch { candidates, patience, variables }.command(wire, words).exec();
    Message::Failed(format!("cannot execute the second stage: {error}"))
}

fn launch(
    wire: &Wire,
    candidates: &[Entry],
    patience: Duration,
    variables: Variables,
    words: &[OsString],
) -> Message {
    if candidates.is_empty() {
        thread::sleep(BLIND_PAUSE);
    } else if !entries::wait_until_gone(candidates, patience) {
        return Message::Lingering;
    }
    let host_pid = if let [own] = candidates { Some(own.host_pid) } else { None };
    wire.send(&Message::Ready { host_pid });
    if wire.receive(&mut Vec::new()) == Some(Message::GiveUp) {
        return Message::GiveUp;
    }
    let error = child::command(words).envs(variables).exec();
    Message::NotExecuted(error.raw_os_error().unwrap_or(libc::ENOEXEC))
}
