//! Builds `workload.hip`, and runs it under `kfd-watch run`.

use std::env;
use std::fs::File;
use std::process::Command;

use kfd_events::recording::Reader;
use kfd_events::{AddressRange, BootTime, Event, EventMask, Item, Pid};

use crate::stdout_of;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rocm/workload.hip");

pub struct Run {
    pub buffer: AddressRange,
    /// The workload's events of the kinds asked for, from after it had set up.
    pub events: Vec<Event>,
}

/// Fails if no event of `kinds` arrived, or if one may have been lost.
pub fn run(mode: &str, environment: &[(&str, &str)], kinds: EventMask) -> Run {
    // Without a GPU, hipcc's complaint would hide the real one.
    crate::topology();
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (program, recording) = (folder.path().join("workload"), folder.path().join("run.kfd"));

    let mut hipcc = Command::new(env::var_os("HIPCC").unwrap_or_else(|| "hipcc".into()));
    stdout_of(hipcc.args(["-O2", SOURCE, "-o"]).arg(&program), "install hipcc or set HIPCC");

    let mut watch = Command::new(env!("CARGO_BIN_EXE_kfd-watch"));
    watch.args(["run", "--record"]).arg(&recording).arg("--").arg(&program).arg(mode);
    // These pick among the runtime's GPUs, and could hide the one that a test has chosen.
    for name in ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"] {
        watch.env_remove(name);
    }
    let stdout = stdout_of(watch.envs(environment.iter().copied()), "see `kfd-watch doctor`");
    let value = |key: &str| -> u64 {
        let text = stdout.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        text.and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("no {key} in {stdout:?}"))
    };
    let pid = u32::try_from(value("pid")).ok().and_then(Pid::new).expect("a valid pid");
    let since = BootTime::from_nanos(value("since_ns"));

    let file = File::open(recording).expect("kfd-watch leaves a recording");
    let reader = Reader::new(file).expect("the recording has a header");
    let gaps: Vec<_> = reader.header().coverage.gaps.iter().map(ToString::to_string).collect();
    let mut events = Vec::new();
    for item in reader {
        match item.expect("the recording can be read") {
            Item::Event(event) if event.kind().is_some_and(|kind| kinds.contains(kind.mask())) => {
                events.push(event);
            }
            Item::Loss(loss) if loss.events.intersects(kinds) => {
                panic!("events may be missing: {loss}")
            }
            Item::Malformed(line) => panic!("this driver sends what cannot be decoded: {line}"),
            _ => {}
        }
    }
    assert!(!events.is_empty(), "no {kinds} events came; the host's gaps are {gaps:#?}");
    assert!(
        events.iter().any(|event| event.pid == Some(pid)),
        "no event has the workload's pid {pid}; in a container before Linux 7.2, share the host's pids"
    );
    events.retain(|event| event.pid == Some(pid) && event.time >= Some(since));
    Run { buffer: AddressRange { start: value("address"), size: value("size") }, events }
}
