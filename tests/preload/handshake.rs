//! What the job answers, and to whom.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::mock::{Watcher, expect_success};
use crate::{GPUS, NOBODY, check, take_both};

const STRANGER: u32 = 1234;

/// A watcher whose socket belongs to `user`.
fn listen_as(user: u32) -> Watcher {
    let listen = move || {
        // SAFETY: the call takes no pointer. Unlike the C library's, it changes only this thread.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, user, user, user) }, 0);
        Watcher::listen()
    };
    std::thread::spawn(listen).join().unwrap()
}

fn pending(mut events: &File) -> String {
    let mut bytes = [0; 1024];
    let length = events.read(&mut bytes).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}

#[test]
#[ignore = "needs the rig"]
fn descriptors_come_in_order_and_show_only_the_job_even_for_root() {
    const EVICTIONS_OF_ALL_PROCESSES: u64 = 1 << 8 | 1 << 63;
    let watcher = Watcher::listen();
    let mut job = watcher.job("/job/clients/open-plain");
    job.args(["queue_eviction gpu=0xbeef", "queue_eviction gpu=0x1a2b pid=1"]);
    let (_, answers) = watcher.run(&mut job, |job| {
        let answer = job.ask(&[GPUS[1], 7, GPUS[0], GPUS[1]]).unwrap();
        for mut events in &answer.events {
            events.write_all(&EVICTIONS_OF_ALL_PROCESSES.to_ne_bytes()).unwrap();
        }
        answer
    });
    assert_eq!(answers[0].statuses, [0, libc::EINVAL, 0, 0]);
    let lines = answers[0].events.iter().map(|events| pending(events).lines().count());
    assert_eq!(lines.collect::<Vec<_>>(), [1, 0, 1]);
}

#[test]
#[ignore = "needs the rig"]
fn a_job_hands_over_far_more_descriptors_than_it_may_hold() {
    let watcher = Watcher::listen();
    let (_, served) = watcher.run(&mut watcher.job(&check("spare=18")), |job| {
        assert_eq!(job.ask(&[7]).unwrap().statuses, [libc::EINVAL]);
        (0..28).map(|_| job.ask(&[GPUS[0]; 16]).unwrap().events.len()).sum::<usize>()
    });
    assert_eq!(served, [64 * 7]);
}

#[test]
#[ignore = "needs the rig"]
fn a_job_that_is_low_on_descriptors_gets_its_own_first() {
    let watcher = Watcher::listen();
    let statuses = |spare| {
        let mut job = watcher.job(&check(&format!("spare={spare}")));
        watcher.run(&mut job, |job| job.ask(&GPUS).unwrap().statuses).1.concat()
    };
    assert_eq!(statuses(1), [0; 0]);
    assert_eq!(statuses(2), [libc::EMFILE, libc::EMFILE]);
    assert_eq!(statuses(3), [0, libc::EMFILE]);
}

#[test]
#[ignore = "needs the rig"]
fn the_job_tries_again_while_too_many_descriptors_are_in_flight() {
    // The kernel counts them by user, so no other test has this one.
    let watcher = Watcher::listen();
    let mut job = watcher.job(&check("congested"));
    assert_eq!(watcher.run(job.uid(4321), take_both).1.len(), 1);
}

#[test]
#[ignore = "needs the rig"]
fn signs_of_life_keep_a_job_waiting_for_longer_than_silence_would() {
    let watcher = Watcher::listen();
    let (_, answers) = watcher.run(&mut watcher.job(&check("once")), |job| {
        for _ in 0..15 {
            job.send(&[0; 2]).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        job.ask(&GPUS).unwrap().statuses
    });
    assert_eq!(answers, [[0, 0]]);
}

#[test]
#[ignore = "needs the rig"]
fn a_malformed_request_ends_the_handshake() {
    let watcher = Watcher::listen();
    for length in [0, 3, 5, 68] {
        let (_, answered) = watcher.run(&mut watcher.job(&check("once")), |job| {
            job.send(&vec![0; length]).unwrap();
            job.receive().is_some()
        });
        assert_eq!(answered, [false], "{length} bytes");
    }
}

#[test]
#[ignore = "needs the rig"]
fn only_root_and_the_jobs_own_user_get_descriptors() {
    for (listener, user, is_trusted) in [
        (0, NOBODY, true),
        (NOBODY, NOBODY, true),
        (STRANGER, NOBODY, false),
        (NOBODY, STRANGER, false),
        (NOBODY, 0, false),
    ] {
        let watcher = listen_as(listener);
        let mut job = watcher.job(&check("once"));
        let (_, answered) = watcher.run(job.uid(user), |job| job.ask(&GPUS).is_some());
        assert_eq!(answered, [is_trusted], "listener {listener}, job {user}");
    }
}

#[test]
#[ignore = "needs the rig"]
fn a_watcher_outside_the_jobs_user_namespace_gets_descriptors() {
    let watcher = Watcher::listen();
    let mut job = watcher.job(&format!("unshare -U -r {}", check("once")));
    assert_eq!(watcher.run(job.uid(NOBODY), take_both).1.len(), 1);
}

#[test]
#[ignore = "needs the rig"]
fn a_container_that_maps_many_users_tells_its_own_from_outsiders() {
    for (listener, is_trusted) in [(0, true), (100_000 + STRANGER, false)] {
        let watcher = listen_as(listener);
        // The job has a pid namespace too, and waits until its users have been mapped.
        let script = format!("echo; read mapped; exec {}", check("once"));
        let mut job = watcher.job("unshare -U -p -f sh -c");
        let mut child = job.arg(script).uid(100_001).stdin(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        fs::write(format!("/proc/{}/uid_map", child.id()), "0 100000 1\n1 100001 65535\n").unwrap();
        drop(child.stdin.take());
        assert_eq!(watcher.accept().ask(&GPUS).is_some(), is_trusted, "listener {listener}");
        expect_success(&job, child.wait_with_output().unwrap());
    }
}
