//! What the child does before it becomes the command.
//!
//! A descriptor without privilege shows only the process that asked for it, also after `exec`. So
//! the child subscribes, hands the descriptors to its parent, and then becomes the command.
//!
//! SAFETY RULE: if a pid opens `/dev/kfd` while the driver still holds its state from before an
//! `exec`, the driver can crash the kernel. So the first stage closes `/dev/kfd` and executes a
//! second, which never opens it and waits until the driver has let go.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::DirEntryExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use kfd_events::for_kfd_watch::{Handover, has_host_pids};
use kfd_events::{Collector, EventMask, GpuId, GpuSelector, Topology};
use serde::{Deserialize, Serialize};

use super::wire::{Message, Wire};
use super::{CANNOT_COLLECT, child};
use crate::terminal::startup;

const STAGE_FLAG: &str = "--internal-stage";
/// The driver needs up to 25 ms on an idle host.
const PATIENCE: Duration = Duration::from_secs(10);
/// For entries of which some are other processes', and may never go. A new child is tried then.
const PATIENCE_WHEN_UNSURE: Duration = Duration::from_millis(500);
/// Where there is no list to watch.
const BLIND_PAUSE: Duration = Duration::from_millis(100);

/// A folder in the driver's `proc/`. Its inode tells it from a later one of the same name.
type Entry = (String, u64);

#[derive(Debug, Serialize, Deserialize)]
pub enum Stage {
    Subscribe {
        sysfs: OsString,
        events: u64,
        gpus: Vec<u32>,
    },
    /// Waits for these entries to go; `None` if the driver's list could not be read.
    Launch {
        entries: Option<Vec<Entry>>,
    },
}

impl Stage {
    /// This program again, as this stage.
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
    let farewell = match stage {
        Stage::Subscribe { sysfs, events, gpus } => {
            subscribe(&wire, sysfs.into(), events, &gpus, &words)
        }
        Stage::Launch { entries } => launch(&wire, entries.as_deref(), &words),
    };
    wire.send(&farewell);
    Some(CANNOT_COLLECT)
}

/// Always the real driver's, whatever `--sysfs` says: it is the real driver that can crash.
fn driver_entries() -> Option<HashSet<Entry>> {
    let entries = fs::read_dir(Path::new(Topology::SYSFS).join("proc")).ok()?.flatten();
    Some(
        entries
            .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.ino()))
            .collect(),
    )
}

fn subscribe(
    wire: &Wire,
    sysfs: PathBuf,
    events: u64,
    gpus: &[u32],
    words: &[OsString],
) -> Message {
    let builder = Collector::builder()
        .sysfs(sysfs)
        .events(EventMask::from_bits_retain(events))
        .gpus(gpus.iter().filter_map(|&id| GpuId::new(id)).map(GpuSelector::Id));
    let before = driver_entries();
    let opened = Handover::open(builder);
    let after = driver_entries();
    let descriptors = match opened.and_then(Handover::give) {
        Ok(descriptors) => descriptors,
        Err(error) => return Message::Failed(error.to_string()),
    };
    match wire.send_descriptors(&descriptors) {
        // A parent that has died must not take the command with it.
        Ok(()) | Err(nix::errno::Errno::EPIPE | nix::errno::Errno::ECONNRESET) => drop(descriptors),
        Err(errno) => return Message::Failed(format!("cannot pass the descriptors on: {errno}")),
    }
    // In a pid namespace ours is among those that appeared with the open.
    let own_name = has_host_pids().then(|| std::process::id().to_string());
    let entries = before.zip(after).map(|(before, after)| {
        let is_ours = |entry: &&Entry| {
            own_name.as_ref().map_or(!before.contains(entry), |name| entry.0 == *name)
        };
        after.iter().filter(is_ours).cloned().collect::<Vec<Entry>>()
    });
    let error = Stage::Launch { entries: entries.filter(|entries| !entries.is_empty()) }
        .command(wire, words)
        .exec();
    Message::Failed(format!("cannot execute the second stage: {error}"))
}

fn launch(wire: &Wire, entries: Option<&[Entry]>, words: &[OsString]) -> Message {
    match entries {
        None => thread::sleep(BLIND_PAUSE),
        Some(entries) if !wait_until_gone(entries) => return Message::Lingering,
        Some(_) => {}
    }
    wire.send(&Message::Ready);
    if wire.receive(&mut Vec::new()) == Some(Message::GiveUp) {
        return Message::GiveUp;
    }
    let error = child::command(words).exec();
    Message::NotExecuted(error.raw_os_error().unwrap_or(libc::ENOEXEC))
}

fn wait_until_gone(entries: &[Entry]) -> bool {
    let deadline =
        Instant::now() + if entries.len() == 1 { PATIENCE } else { PATIENCE_WHEN_UNSURE };

    let remains = |(name, inode): &Entry| {
        let entry = fs::metadata(Path::new(Topology::SYSFS).join("proc").join(name));
        entry.map_or_else(
            |error| error.kind() != std::io::ErrorKind::NotFound,
            |entry| std::os::unix::fs::MetadataExt::ino(&entry) == *inode,
        )
    };
    let mut pause = Duration::from_millis(1);
    while entries.iter().any(remains) {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(16));
    }
    true
}
