//! `--keep`, on the simulator. The rig's tests fill a disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use serde_json::Value;

use crate::common::*;

fn serve(options: &str, folder: &Path) -> Running {
    tool(&format!("serve --listen 0 {options} --keep")).arg(folder).watching()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    files.sort();
    files
}

/// `Null` until the first segment is there.
fn report(folder: &Path) -> Value {
    let outcome = tool("report --format json").arg(folder).finish();
    if outcome.stderr.contains("holds no recording") { Value::Null } else { outcome.document() }
}

#[test]
fn the_folder_replays_to_what_a_recording_of_the_same_watch_does() {
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &str| tool(args).current_dir(&folder).finish().expect(0);
    run("watch --simulate=ping-pong --count 400 --record one.kfd --keep kept --keep-size 256K");
    let segments = files(&folder.path().join("kept"));
    assert!(segments.len() > 1);
    assert!(segments.iter().all(|file| file.metadata().unwrap().mode() & 0o777 == 0o600));
    assert_eq!(run("replay kept").stdout, run("replay one.kfd").stdout);
}

#[test]
fn a_reset_outlives_kill_9_and_the_next_run_and_the_downtime_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let has_reset = || report(folder.path())["gpus"][0]["resets"].as_u64() > Some(0);
    let first = serve("--simulate=fault-reset", folder.path());
    eventually(has_reset);
    first.stop(Signal::SIGKILL);
    serve("--simulate=healthy", folder.path()).stop(Signal::SIGTERM).expect(0);

    assert!(has_reset());
    let sources = report(folder.path())["sources"].take();
    let [killed, stopped] = [0, 1].map(|index| &sources[index]["coverage"]);
    assert_eq!([&killed["finished"], &stopped["finished"]], [false, true]);
    assert_eq!(killed["unrecorded"][0]["reason"], "restart");
}

#[test]
fn it_stays_within_its_size_over_restarts_and_leaves_other_files_alone() {
    let folder = tempfile::tempdir().unwrap();
    let lookalike = "kfd-0000000001-20200101T000000Z.kfd.gz";
    let foreign = ["job.kfd", lookalike].map(|name| folder.path().join(name));
    tool("watch --simulate --count 1 --record").arg(&foreign[0]).finish().expect(0);
    fs::copy(&foreign[0], &foreign[1]).unwrap();
    for _ in 0..20 {
        let args = "watch --simulate=healthy --duration 0 --keep-size 64K --keep";
        tool(args).arg(folder.path()).finish().expect(0);
    }
    let (others, own): (Vec<_>, Vec<_>) =
        files(folder.path()).into_iter().partition(|file| foreign.contains(file));
    let blocks = own.iter().map(|file| file.metadata().unwrap().len().div_ceil(4096)).sum::<u64>();
    assert!((8..16).contains(&blocks), "{blocks}");
    assert!(own.last().unwrap().to_str().unwrap().contains("kfd-0000000020-"));
    assert_eq!(others.len(), 2);
}

#[test]
fn a_second_recorder_a_tiny_size_and_a_file_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |args: &str| tool(args).current_dir(&folder).finish();
    let _first = serve("--simulate=healthy", folder.path());
    refusal("watch --simulate --keep .").expect(1).says("another recorder");
    refusal("watch --simulate --keep new --keep-size 1K").expect(1).says("64.0 KiB or more");
    fs::write(folder.path().join("file"), "").unwrap();
    refusal("watch --simulate --keep file").expect(1).says("choose a folder");
    refusal("watch --simulate --keep-size 1G").expect(2).says("--keep");
}

#[test]
fn monitoring_goes_on_while_writing_fails_and_recording_resumes() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("kept");
    let server = serve("--simulate=eviction-storm", &folder);
    let metric = |name| server.scrape().sum(name).unwrap();
    eventually(|| !report(&folder).is_null());
    assert_eq!([metric("kfd_recorder_up"), metric("kfd_recorder_failures_total")], [1.0, 0.0]);

    // A file in the folder's place keeps the recorder from making it again.
    let moved = parent.path().join("moved");
    fs::rename(&folder, &moved).unwrap();
    fs::write(&folder, "").unwrap();
    fs::remove_dir_all(moved).unwrap();
    eventually(|| metric("kfd_recorder_up") == 0.0);
    let events = metric("kfd_events_total");
    eventually(|| metric("kfd_events_total") > events);

    fs::remove_file(&folder).unwrap();
    eventually(|| metric("kfd_recorder_up") == 1.0);
    assert_eq!(metric("kfd_recorder_failures_total"), 1.0);
    server.stop(Signal::SIGTERM).expect(0).says("cannot write to").says("again");
    assert_eq!(report(&folder)["sources"][0]["coverage"]["finished"], true);
}

#[test]
fn a_report_up_to_now_on_a_running_recorder_proves_a_limit_unless_that_is_stuck() {
    let folder = tempfile::tempdir().unwrap();
    let recorder = serve("--simulate=healthy --events health,queues", folder.path());
    eventually(|| !report(folder.path()).is_null());
    let check =
        || tool("report --format json --since -1s --max-resets 0").arg(folder.path()).finish();
    let asked = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let source = check().expect(0).document()["sources"][0].take();
    assert!(
        source["start_unix_ns"].as_u64().unwrap() + source["observed_ns"].as_u64().unwrap()
            >= asked
    );
    assert!(!source.to_string().contains("cut short"), "{source}");
    recorder.signal(Signal::SIGSTOP);
    check().expect(3);
    recorder.signal(Signal::SIGCONT);
}

#[test]
fn sigterm_waits_for_a_recorder_that_gets_no_time_on_a_core() {
    let folder = tempfile::tempdir().unwrap();
    let server = serve("--simulate=healthy", folder.path());
    eventually(|| !report(folder.path()).is_null());
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
    let mut writers = threads.filter(|thread| {
        fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"kfd-recorder\n")
    });
    let writer =
        Pid::from_raw(writers.next().unwrap().file_name().to_str().unwrap().parse().unwrap());
    // Only a debugger can hold up one thread of a process.
    ptrace::seize(writer, ptrace::Options::empty())
        .and_then(|()| ptrace::interrupt(writer))
        .unwrap();
    waitpid(writer, Some(WaitPidFlag::__WALL)).unwrap();
    server.signal(Signal::SIGTERM);
    std::thread::sleep(std::time::Duration::from_secs(5));
    ptrace::detach(writer, None).unwrap();
    server.wait().expect(0);
    assert_eq!(report(folder.path())["sources"][0]["coverage"]["finished"], true);
}
