//! What the preloaded library costs a job.
#![allow(unsafe_code)]

#[allow(dead_code)]
#[path = "../preload/mock.rs"]
mod mock;

use std::env;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use mock::Watcher;

use crate::measure::{cpu_of, medians, verdict};

/// Tells a copy of this program which part of a benchmark to play.
const ROLE: &str = "KFD_BENCH_ROLE";
const DESCRIPTORS_PER_GPU: usize = 7;

type Open = unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int;

/// Returns whether this process was started to play a part.
pub fn play_role() -> bool {
    match env::var(ROLE).as_deref() {
        Ok("other-files") => open_other_files(),
        Ok("watcher") => time_handshakes(),
        Ok("job") => println!("{}", microseconds(|| File::open("/dev/kfd").unwrap())),
        _ => return false,
    }
    true
}

fn microseconds<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    let _kept = work();
    began.elapsed().as_secs_f64() * 1e6
}

fn myself(watcher: &Watcher, role: &str) -> Command {
    let mut command = watcher.job("env");
    command.arg(env::current_exe().unwrap()).env(ROLE, role);
    command
}

pub fn process_start() {
    let watcher = Watcher::listen();
    let start = |is_watched: bool| {
        let mut command = Command::new("/bin/true");
        // Cargo's library path would make the loader search, which hides the library's share.
        command.env_remove("LD_LIBRARY_PATH");
        if is_watched {
            command.env("LD_PRELOAD", &watcher.library).env("KFD_WATCH_SOCKET", &watcher.name);
        }
        microseconds(|| assert!(command.status().unwrap().success()))
    };
    let [alone, watched] = medians(3001, [&mut || start(false), &mut || start(true)]);
    let extra = (watched / alone - 1.0) * 100.0;
    println!("/bin/true: {alone:.0} us alone, {watched:.0} us with the library: {extra:+.1} %");
    verdict("at most 25 % more to start a process", extra <= 25.0);
}

pub fn other_files() {
    let watcher = Watcher::listen();
    let mut job = myself(&watcher, "other-files");
    assert!(job.stdout(Stdio::inherit()).stderr(Stdio::inherit()).status().unwrap().success());
}

/// One process calls the wrapper and the C library's own function in turns.
fn open_other_files() {
    const CALLS: u32 = 500;
    // SAFETY: the C library is loaded already, and its `open` has this type.
    let unwrapped =
        unsafe { *libloading::Library::new("libc.so.6").unwrap().get::<Open>(b"open").unwrap() };
    let wrapped: Open = libc::open;
    assert_ne!(wrapped as usize, unwrapped as usize, "the library is not preloaded");
    let nanoseconds = |open: Open, path: &CStr| {
        // SAFETY: the path is a C string, and the descriptor is closed by its only owner.
        let once = |_| assert_eq!(unsafe { libc::close(open(path.as_ptr(), libc::O_RDONLY)) }, 0);
        cpu_of(|| (0..CALLS).for_each(once)) / f64::from(CALLS)
    };
    let folder = env::current_dir().unwrap().join("lib/python3.11/site-packages/transformers");
    let module = folder.join("configuration_utils.cpython-311.pyc");
    std::fs::create_dir_all(folder).unwrap();
    File::create(&module).unwrap();
    let mut worst = 0.0;
    for path in [c"/dev/null", &CString::new(module.as_os_str().as_encoded_bytes()).unwrap()] {
        let [alone, watched] = medians(
            1001,
            [&mut || nanoseconds(unwrapped, path), &mut || nanoseconds(wrapped, path)],
        );
        let (extra, length) = ((watched / alone - 1.0) * 100.0, path.count_bytes());
        println!(
            "a path of {length} bytes: {alone:.0} ns alone, {watched:.0} ns wrapped: {extra:+.1} %"
        );
        worst = extra.max(worst);
    }
    verdict("at most 5 % more to open and close a file", worst <= 5.0);
}

pub fn handshake() {
    let program = env::current_exe().unwrap();
    let script = format!("{ROLE}=watcher {}", program.file_name().unwrap().display());
    let mut rig = Command::new("tests/rig/run");
    if !rig.arg("-f").arg(&program).arg(script).status().is_ok_and(|status| status.success()) {
        println!("not measured");
    }
}

/// Runs inside the rig, where one GPU is asked for again and again.
fn time_handshakes() {
    let watcher = Watcher::listen();
    let time = |job: &mut Command, gpus: usize| {
        let (printed, _) = watcher.run(job, |job| {
            let mut kept = Vec::new();
            for ids in vec![0x1a2b; gpus * DESCRIPTORS_PER_GPU].chunks(16) {
                let answer = job.ask(ids).unwrap();
                assert_eq!(answer.events.len(), ids.len());
                for mut events in answer.events {
                    events.write_all(&1u64.to_ne_bytes()).unwrap();
                    kept.push(events);
                }
            }
            kept
        });
        printed.trim().parse::<f64>().unwrap() / 1e3
    };
    let job = || myself(&watcher, "job");
    let [alone, eight, many] = medians(
        11,
        [&mut || time(job().env_remove("LD_PRELOAD"), 0), &mut || time(&mut job(), 8), &mut || {
            time(&mut job(), 64)
        }],
    );
    println!(
        "to open the device, under emulation and with a mock watcher: {alone:.1} ms unwatched, \
         {eight:.1} ms for 8 GPUs, {many:.1} ms for 64"
    );
}
